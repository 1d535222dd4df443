"""Check what Python callers pass, so that a slip is a RewriteError and not a deep traceback."""

import os
import reprlib
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from rewrite.engine.io.paths import checked_path
from rewrite.grammar.errors import RewriteError


def wrong(name: str, wanted: str, given: object) -> RewriteError:
    return RewriteError(f"{name} takes {wanted}, not {reprlib.repr(given)}")


def flag(name: str, given: object) -> bool:
    if not isinstance(given, int | np.bool_) or given not in (0, 1):
        raise wrong(name, "True or False", given)
    return bool(given)


def text(name: str, given: object) -> str:
    if not isinstance(given, str):
        raise wrong(name, "text", given)
    return given


def texts(name: str, given: object) -> list[str]:
    """One, several or none."""
    listed = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if given is not None and not all(isinstance(each, str) for each in listed):
        raise wrong(name, "text, or a list of texts", given)
    return [each for each in listed if isinstance(each, str)]


def whole(name: str, given: object, least: int = 0) -> int:
    if isinstance(given, bool) or not isinstance(given, Integral) or int(given) < least:
        raise wrong(name, f"a whole number, {least} or more", given)
    return int(given)


def bound(name: str, given: object, below: float | None = None) -> float:
    number = float(given) if isinstance(given, Real) and not isinstance(given, bool) else -1
    if not number >= 0 or (below is not None and number >= below):
        raise wrong(name, f"a {'finite ' * (below is not None)}number, 0 or more", given)
    return number


def by_name(name: str, given: object, wanted: str) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise wrong(name, f"a dict from names to {wanted}", given)
    return dict(given)


def shapes(name: str, given: object, named: bool = False) -> dict[str, list[Any]]:
    """With `named`, a size may be text, or None for a dynamic one with no name."""

    def size(each: object) -> int | str:
        if named and (each is None or isinstance(each, str)):
            return "?" if each is None else each
        if isinstance(each, bool) or not isinstance(each, Integral):
            raise wrong(name, f"sizes that are whole numbers{' or names' * named}", each)
        return int(each)

    found = by_name(name, given, "lists of sizes")
    for sizes in found.values():
        if not isinstance(sizes, Iterable) or isinstance(sizes, str | bytes | Mapping):
            raise wrong(name, "a list of sizes for each name", sizes)
    return {key: [*map(size, sizes)] for key, sizes in found.items()}


def inputs(given: object) -> Path | dict[str, Any] | None:
    if isinstance(given, str | os.PathLike):
        return checked_path(given)
    return None if given is None else by_name("inputs", given, "arrays, or an .npz file")
