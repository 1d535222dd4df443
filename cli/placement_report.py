"""The placement options of `rewrite apply`: reading them, printing the plan and exporting it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rewrite.cli.options import parse_shapes
from rewrite.cli.output import print_table, say
from rewrite.engine.io.atomic import atomic_write
from rewrite.engine.placement.request import ASSUMED_SIZE, STRATEGIES, TIME_LIMIT, Request
from rewrite.grammar.errors import RewriteError

if TYPE_CHECKING:
    import onnx_ir as ir

    from rewrite.engine.placement.plan import Plan

MAX_ROWS = 12  # of nodes and of transfers, unless all are asked for
MAX_MISFITS = 5  # of one cause


def _option(name: str, metavar: str | None, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Placement")


Strategy = Annotated[
    str | None,
    _option(
        "--placement",
        "optimal|faster|qualifying",
        "The least total with transfers, which is the default; "
        "each op where it is fastest; or all that is legal.",
    ),
]
Pin = Annotated[
    Path | None, _option("--pin", "FILE", "JSON or YAML that forces nodes or ops onto devices.")
]
SavePlan = Annotated[
    Path | None, _option("--save-plan", "FILE", "Write the plan as a pin file, .yaml or .json.")
]
OnnxMlir = Annotated[
    Path | None, _option("--onnx-mlir", "FILE", "Write the plan as onnx-mlir's JSON.")
]
AssumeShape = Annotated[
    list[str] | None,
    _option("--assume-shape", "NAME:1,128", "Compute costs at this shape, which stays dynamic."),
]
AssumeSize = Annotated[
    int | None,
    _option("--assume-size", "N", f"What costs take other dynamic sizes for; {ASSUMED_SIZE}."),
]
TimeLimit = Annotated[
    float | None,
    _option("--time-limit", "SECONDS", f"End the search for the best plan; {TIME_LIMIT:g}."),
]
Require = Annotated[
    str | None,
    _option("--require", "DEVICE", "Put every node there; if one cannot go, say why and exit 1."),
]
Partitions = Annotated[
    Path | None, _option("--partitions", "DIR", "Write a model for each part, and manifest.json.")
]
ShowPlan = Annotated[bool, _option("--show-plan", None, "Print every node and every transfer.")]


def request(
    strategy: str | None,
    pin: Path | None,
    assume_shape: Sequence[str] | None,
    assume_size: int | None,
    time_limit: float | None,
    require: str | None,
) -> Request:
    from rewrite.backend import native_check
    from rewrite.engine.placement.pin_file import read_pins

    return Request(
        "optimal" if strategy is None else strategy,
        None if pin is None else read_pins(pin),
        parse_shapes(assume_shape, "--assume-shape"),
        ASSUMED_SIZE if assume_size is None else assume_size,
        TIME_LIMIT if time_limit is None else time_limit,
        native_check,
        require,
    )


def refuse_without_plan(plan: "Plan | None", **flags: object) -> None:
    """`flags` are the placement options by name, None or False unless they were given."""
    for name, value in flags.items():
        if plan is None and value is not None and value is not False:
            flag, verb = name.replace("_", "-"), "write" if isinstance(value, Path) else "make"
            raise RewriteError(f"--{flag}: there is no plan to {verb}; name a device file with -r")


def exports(
    plan: "Plan | None", model: "ir.Model", save_plan: Path | None, onnx_mlir: Path | None
) -> dict[Path, str]:
    """The text of each file that was asked for. `model` is as it will be saved."""
    from rewrite.engine.placement.onnx_mlir import onnx_mlir_config
    from rewrite.engine.placement.pin_file import plan_as_pins

    files = {}
    if plan and save_plan:
        files[save_plan] = plan_as_pins(plan, as_json=save_plan.suffix.lower() == ".json")
    if plan and onnx_mlir:
        files[onnx_mlir] = onnx_mlir_config(model, plan)
    return files


def write(files: Mapping[Path, str]) -> None:
    for path, text in files.items():
        with atomic_write(path) as file:
            file.write(text.encode())


def print_plan(plan: "Plan | None", everything: bool = False) -> None:
    from rewrite.engine.placement.plan import duration

    if plan is None:
        return
    if plan.misfits and not everything:  # they are what matters now
        _print_misfits(plan, MAX_MISFITS)
        return
    say(f"placement: {plan.strategy}, predicted {duration(plan.seconds)}", "bold")
    say(", ".join(f"{name} {duration(plan.totals[name])}" for name in STRATEGIES))
    if plan.gap:
        say(f"the time limit ended the search; optimal may be up to {plan.gap:.2%} less", "yellow")
    for assumption in plan.assumptions:
        say(f"assumed: {assumption}")
    say()
    rows = [
        [name, about["costs"], about["nodes"], duration(about["seconds"])]
        for name, about in plan.by_device().items()
    ]
    moving = duration(sum(transfer.seconds for transfer in plan.transfers))
    rows.append(["transfers", "", len(plan.transfers), moving])
    print_table(["device", "costs", "count", "time"], rows, left=2)
    _print_nodes(plan, everything)
    _print_transfers(plan, everything)
    say()
    if any(device.kind != "cpu" for device in plan.devices):
        for name, value in plan.session_options.items():
            say(f"for ONNX Runtime, set the session option {name} to: {value}")
    _print_misfits(plan, sum(len(each.nodes) for each in plan.misfits))


def _print_misfits(plan: "Plan", most: int) -> None:
    if plan.required:
        say(
            f"{plan.required} cannot take:"
            if plan.misfits
            else f"{plan.required} takes every node",
            "bold",
        )
    for line in (line for each in plan.misfits for line in each.lines(most)):
        say(line)
    if any(len(each.nodes) > most for each in plan.misfits):
        say("--show-plan or --json gives all")


def _print_nodes(plan: "Plan", everything: bool) -> None:
    from rewrite.engine.placement.plan import duration

    shown = plan.decisions
    if not everything and len(shown) > MAX_ROWS:
        candidates = [each for each in shown if len(each.costs) > 1 or each.pinned]
        costliest = sorted(candidates, key=lambda each: -max(each.costs.values()))[:MAX_ROWS]
        names = {each.name for each in costliest}
        shown = [each for each in candidates if each.name in names]
    devices = [device.name for device in plan.devices]
    headers = ["node", "op", "device", *(f"on {name}" for name in devices), "reason"]
    rows = [
        [name, op, on, *(duration(costs[d]) if d in costs else "-" for d in devices), reason]
        for name, op, on, reason, _, costs in shown
    ]
    _print_some(headers, rows, len(plan.decisions), "nodes")


def _print_transfers(plan: "Plan", everything: bool) -> None:
    from rewrite.engine.placement.plan import duration

    shown = plan.transfers
    if not everything and len(shown) > MAX_ROWS:
        shown = sorted(shown, key=lambda each: -each.seconds)[:MAX_ROWS]
    rows = [
        [tensor, source, ", ".join(targets), f"{size:,}", duration(seconds)]
        for tensor, source, targets, size, seconds in shown
    ]
    _print_some(["tensor", "from", "to", "bytes", "time"], rows, len(plan.transfers), "transfers")


def _print_some(headers: list[str], rows: list[list[str]], count: int, what: str) -> None:
    if rows:
        say()
        print_table(headers, rows, left=len(headers))
    if count > len(rows):
        say(f"and {count - len(rows):,} more {what}; --show-plan or --json gives all")
