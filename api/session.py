"""Run a model on kernels generated for it and for this CPU."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Self

import onnx

from rewrite.backend.runtime.opening import open_model
from rewrite.backend.runtime.runner import Dispatch, Runner
from rewrite.backend.runtime.signature import NodeArg
from rewrite.engine.language.load import RuleSource
from rewrite.engine.resources import reporting_memory
from rewrite.grammar.errors import RewriteError


class Session:
    """A model that is ready to run. It is called as ONNX Runtime's `InferenceSession` is.

    The built-in rules are applied, and with them any `rules`, which take `params` and `functions`
    as in `apply`. `isa` is "avx512vnni", "avx512bw", "avx2" or "generic"; None takes the best that
    the CPU has. `placement="qualifying"` runs natively all that can be. Bad arguments raise
    `RewriteError`.

    Several threads may call one session at once.
    """

    @reporting_memory()
    def __init__(
        self,
        model: str | os.PathLike[str] | bytes | onnx.ModelProto,
        *,
        threads: int = 1,
        isa: str | None = None,
        placement: str = "optimal",
        rules: Sequence[RuleSource] = (),
        params: Mapping[str, Any] | None = None,
        functions: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        self._opened: Runner | None = open_model(
            model, threads, isa, placement, rules, params=params, functions=functions
        )

    @property
    def _runner(self) -> Runner:
        if self._opened is None:
            raise RewriteError("the session is closed")
        return self._opened

    def close(self) -> None:
        """Free the kernels, the weights and the working memory, once no run is using them."""
        self._opened = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Session cannot be pickled or copied; open another, or fork")

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        """The named outputs, or all for None. They are new arrays. `run_options` is ignored."""
        try:
            return self._runner.run(output_names, input_feed)
        except Exception:
            with reporting_memory():  # not around the run, where it would cost time
                raise

    @property
    def dispatches(self) -> list[Dispatch]:
        """The steps of the last run, each with a `name` and a `device`: "native" or "host"."""
        return [step.dispatch for step in self._runner.steps]

    def get_inputs(self) -> list[NodeArg]:
        return [p.arg for p in self._runner.signature.inputs.values() if p.default is None]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [p.arg for p in self._runner.signature.inputs.values() if p.default is not None]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._runner.signature.outputs)
