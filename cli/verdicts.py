"""How `verify`, `apply --check` and `bisect` word a comparison of two models."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rewrite.cli.output import print_table, say

if TYPE_CHECKING:
    from rewrite.engine.verify.bounds import Difference
    from rewrite.engine.verify.models import Verdict
    from rewrite.engine.verify.oracle import Feed
    from rewrite.engine.verify.promise import Promise

MAX_OUTPUTS = 20
_MEANING = {
    "exact": "equal values, but for the roundings of kernels that sum or approximate",
    "rounding": "twice what a few roundings in every op do to this model",
    "quantized": "twice what a few roundings, and a step in 1 of 16 quantized values, do to it",
}


def some(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def tolerance_text(promise: "Promise") -> str:
    because = f", from {some(promise.because)}" if promise.because else ""
    extra = {"each element": promise.extra} if promise.extra else {}
    stated = "".join(
        f"; rtol {each.rtol:g} and atol {each.atol:g} for {name}"
        for name, each in {**promise.approximate, **extra}.items()
    )
    return f"{promise.level}{because}: {_MEANING[promise.level]}{stated}"


def bound_text(verdict: "Verdict") -> str:
    most = verdict.promise.max_error
    limit = f", of at most {most:g} (--max-error)" if most < float("inf") else ""
    return f"a relative L2 error of {verdict.bound:.2g} is allowed{limit}"


def print_verdict(verdict: "Verdict", generated: bool) -> None:
    from rewrite.engine.rewriting.miss import label
    from rewrite.engine.rewriting.origin import RULES_KEY

    if verdict.feeds:
        count = len(verdict.feeds)
        source = f"{count} generated input{'s' * (count > 1)}" if generated else "your input"
        say(f"compared on {source}: {some(list(dict.fromkeys(map(_shapes, verdict.feeds))))}")
        say(f"tolerance: {tolerance_text(verdict.promise)}")
    if verdict.outputs:
        say(f"bound: {bound_text(verdict)}")
        shown = list(verdict.outputs)
        if len(shown) > MAX_OUTPUTS:
            shown = sorted(shown, key=lambda each: -each.excess)[:MAX_OUTPUTS]
            say(f"the {MAX_OUTPUTS} worst of {len(verdict.outputs)} outputs:")
        headers = ("output", "max abs error", "relative L2", "allowed", "worst element", "allowed")
        print_table((*headers, ""), map(_row, shown))
    if found := verdict.divergence:
        say(f"first value that diverges: '{found.difference.name}', from {label(found.old)}")
        say(f"  {difference_text(found.difference)}")
        rules = found.new.metadata_props.get(RULES_KEY, "").split("\n")
        by = f", written by {some(rules[::-1])}" if any(rules) else ""
        say(f"  in the new model it comes from {label(found.new)}{by}")
    elif verdict.inner_values and verdict.matches:
        say(f"{verdict.inner_values} inner values, each computed from the original's, match too")
    if verdict.failure:
        say(verdict.failure)
    if verdict.failing is not None and len(verdict.feeds) > 1:
        say(f"the mismatch shows on {_shapes(verdict.failing)}")


def difference_text(difference: "Difference") -> str:
    error, allowed = difference.error, difference.allowed
    if error.problem:
        return error.problem
    if error.l2 > allowed.l2:
        return f"relative L2 error {error.l2:.2g}, where {allowed.l2:.2g} is allowed"
    if error.peak > allowed.peak:
        return f"an element is off by {error.peak:.2g}, where {allowed.peak:.2g} is allowed"
    return f"{error.lean:.0%} more of its values move one way than the other"


def _row(difference: "Difference") -> list[str]:
    error, allowed = difference.error, difference.allowed
    figures = error.absolute, error.l2, allowed.l2, error.peak, allowed.peak
    if error.problem:
        return [difference.name, *[""] * len(figures), f"MISMATCH: {error.problem}"]
    outcome = "ok" if difference.matches else "MISMATCH"
    return [difference.name, *(f"{figure:.2g}" for figure in figures), outcome]


def _shapes(feed: "Feed") -> str:
    shapes = [list(data.shape) for data in feed.values() if hasattr(data, "shape")]
    return (
        " ".join(list(dict.fromkeys(str(shape).replace(" ", "") for shape in shapes))[:4]) or "[]"
    )


def _finite(number: float) -> float | None:
    return number if number < float("inf") else None


def verdict_json(verdict: "Verdict") -> dict[str, Any]:
    def figures(difference: "Difference") -> dict[str, Any]:
        error, allowed = difference.error, difference.allowed
        numbers = {
            "max_abs": error.absolute,
            "relative_l2": error.l2,
            "allowed_l2": allowed.l2,
            "worst_element": error.peak,
            "allowed_element": allowed.peak,
        }
        finite = {key: _finite(x) for key, x in numbers.items()}
        return {"passed": difference.matches, **finite, "problem": error.problem or None}

    first = verdict.divergence and verdict.divergence.difference
    return {
        "passed": verdict.matches,
        "equivalence": verdict.promise.level,
        "tolerance": tolerance_text(verdict.promise),
        "bound": _finite(verdict.bound),
        "max_error": _finite(verdict.promise.max_error),
        "inputs": len(verdict.feeds),
        "outputs": {each.name: figures(each) for each in verdict.outputs},
        "diverges": first and {"value": first.name, **figures(first)},
        "failure": verdict.failure or None,
    }
