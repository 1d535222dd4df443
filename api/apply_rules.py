"""`rewrite.apply`."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

from rewrite import arguments
from rewrite.backend import native_check
from rewrite.engine.interface.surgery import Surgery
from rewrite.engine.io.files import to_proto
from rewrite.engine.io.paths import checked_path
from rewrite.engine.language.load import RuleSource, listed_sources, load_rules
from rewrite.engine.pipeline import Options
from rewrite.engine.placement.part_folder import check_folder, manifest_of, write_parts
from rewrite.engine.placement.partitions import partition
from rewrite.engine.placement.pin_file import read_pins
from rewrite.engine.placement.request import Request
from rewrite.engine.resources import reporting_memory
from rewrite.engine.workbench.apply_job import Job, Outcome, run_job
from rewrite.grammar.errors import RewriteError
from rewrite.verify_models import Comparison, comparison


@dataclass(frozen=True)
class Result:
    model: onnx.ModelProto
    fired: dict[str, int]
    placement: dict[str, Any] | None = None  # as `rewrite apply --json` has it
    assumptions: list[dict[str, Any]] = field(default_factory=list)  # likewise
    check: Comparison | None = None
    mended: dict[str, str] = field(default_factory=dict)  # the nodes that held old input sizes
    partitions: dict[str, Any] | None = None  # the manifest
    warnings: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        parts = [f"{len(self.model.graph.node):,} nodes", f"{sum(self.fired.values()):,} rewrites"]
        parts += ["placed"] * (self.placement is not None)
        parts += [] if self.check is None else [f"check {'passed' if self.check else 'failed'}"]
        parts += [f"warnings: {len(self.warnings)}"] * bool(self.warnings)
        return f"<Result: {', '.join(parts)}>"


class CheckFailed(RewriteError):
    """`check`, `forbid` or `require` is not met. `result` is what `apply` would have returned."""

    result: Result


@reporting_memory()
def apply(
    model: str | os.PathLike[str] | onnx.ModelProto,
    rules: RuleSource | Iterable[RuleSource] = ("fold",),
    *,
    disable: Collection[str] = (),
    opset: int | None = None,
    force_opset: bool = False,
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    cut_inputs: Sequence[str] = (),
    cut_outputs: Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
    freeze: bool = False,
    inline: bool = False,
    placement: str = "optimal",
    pin: str | os.PathLike[str] | None = None,
    assume_shapes: Mapping[str, Sequence[int]] | None = None,
    require: str | None = None,
    partitions: str | os.PathLike[str] | None = None,
    params: Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    check: bool = False,
    inputs: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    max_error: float | None = None,
    forbid: Collection[str] = (),
) -> Result:
    """Rewrite a model, which is left unchanged. Bad input raises `rewrite.RewriteError`.

    Each of `rules` is a built-in set, a rule file, a folder of them or `Rules`. `params` sets
    their parameters, and they may call `functions`. If they declare devices, the nodes are placed.
    The other arguments are the flags of `rewrite apply`; where that exits 1, this raises
    `rewrite.CheckFailed`.
    """
    renames = arguments.by_name("rename", rename, "new names")
    surgery = Surgery(
        arguments.texts("cut_inputs", cut_inputs),
        arguments.texts("cut_outputs", cut_outputs),
        arguments.flag("freeze", freeze),
        arguments.shapes("input_shapes", input_shapes, named=True),
        {old: arguments.text("rename", new) for old, new in renames.items()},
    )
    request = Request(
        arguments.text("placement", placement),
        None if pin is None else read_pins(checked_path(pin)),
        arguments.shapes("assume_shapes", assume_shapes),
        native_check=native_check,
        require=None if require is None else arguments.text("require", require),
    )
    options = Options(
        arguments.texts("disable", disable),
        None if opset is None else arguments.whole("opset", opset),
        surgery,
        placement=request,
        inline=arguments.flag("inline", inline),
    )
    job = Job(
        model,
        load_rules(listed_sources(rules), params, functions),
        options,
        check=arguments.flag("check", check) or inputs is not None or max_error is not None,
        inputs=arguments.inputs(inputs),
        max_error=None if max_error is None else arguments.bound("max_error", max_error),
        forbid=arguments.texts("forbid", forbid),
        force_opset=arguments.flag("force_opset", force_opset),
    )
    if folder := None if partitions is None else checked_path(partitions):
        check_folder(folder, [checked_path(model)] if isinstance(model, str | os.PathLike) else [])
    outcome = run_job(job, lambda _: None)
    if outcome.plan is None and (placement != "optimal" or assume_shapes or folder):
        wishes = "placement, assume_shapes and partitions"
        raise RewriteError(f"{wishes} need a device file among the rules")
    result = _result(outcome)
    if not outcome.passed:
        raise _failure(outcome, result)
    if folder:
        write_parts(parts := partition(outcome.model), folder)
        return replace(result, partitions=manifest_of(parts))
    return result


def _result(outcome: Outcome) -> Result:
    return Result(
        to_proto(outcome.model),
        dict(outcome.report.fired),
        outcome.plan.as_json() if outcome.plan else None,
        outcome.report.assumptions(outcome.job.rules.rules),
        None if outcome.verdict is None else comparison(outcome.verdict),
        outcome.mended,
        warnings=outcome.warnings,
    )


def _failure(outcome: Outcome, result: Result) -> CheckFailed:
    lines = ["; ".join(outcome.failures())]
    lines += [result.check.failure] if result.check is not None and result.check.failure else []
    lines += [line for each in outcome.misfits for line in each.lines(most=1)]
    error = CheckFailed("\n".join(lines))
    error.result = result
    return error
