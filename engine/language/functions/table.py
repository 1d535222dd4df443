"""The table of functions that expressions can call."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Function:
    name: str
    run: Callable[..., Any]

    @cached_property
    def signature(self) -> inspect.Signature:
        try:
            return inspect.signature(self.run)
        except ValueError:  # a caller's function that is written in C
            return inspect.signature(lambda *arguments, **keywords: None)

    @property
    def usage(self) -> str:
        """Such as "along(vector, axis, rank)"; `?` marks what may be left out."""
        parameters = (
            "*" * (each.kind == each.VAR_POSITIONAL) + name + "?" * (each.default is not each.empty)
            for name, each in self.signature.parameters.items()
        )
        return f"{self.name}({', '.join(parameters)})"


FUNCTIONS: dict[str, Function] = {}


def function(run: F) -> F:
    """Enter `run` in the table, under its name without a trailing underscore."""
    name = run.__name__.rstrip("_")
    FUNCTIONS[name] = Function(name, run)
    return run
