"""`rewrite bench`: time a model beside other runtimes."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rewrite.cli import options, running
from rewrite.cli.output import complain, print_json, print_table, say
from rewrite.grammar.errors import RewriteError

if TYPE_CHECKING:
    from rewrite.backend.peers import Run

CHECK_FAILED = 1
# The relative L2 error that is never a failure. A quantized model's roundings drift by themselves.
FLOAT_ERROR, QUANTIZED_ERROR = 1e-3, 5e-2


def command(
    model: running.Model,
    inputs: running.Inputs = None,
    threads: running.Threads = 1,
    isa: running.Isa = None,
    placement: running.Placement = "optimal",
    rules: running.Rules = None,
    params: options.Set = None,
    functions: options.Functions = None,
    against: Annotated[
        str | None,
        typer.Option(help="onnxruntime, openvino, both with a comma, or none. Default: all found."),
    ] = None,
    seconds: Annotated[float, typer.Option(help="How long to time each runtime.")] = 2.0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Time a model beside ONNX Runtime and OpenVINO, and check that all give the same outputs."""
    from rewrite.backend import peers
    from rewrite.backend.runtime.opening import open_model
    from rewrite.backend.runtime.pool import cores_used
    from rewrite.backend.target import cpu_name

    if not 0 < seconds < math.inf:
        raise RewriteError(f"--seconds must be positive, not {seconds}")
    names = peers.installed_peers() if against is None else against.replace(",", " ").split()
    names = [name for name in dict.fromkeys(names) if name != "none"]
    peers.check_peers(names)
    feeds = running.feeds_for(model, inputs)
    runner = open_model(
        model, threads, isa, placement, rules or (), **options.for_rules(params, functions)
    )
    runs: dict[str, Run] = {"rewrite": lambda given: runner.run(None, given)}
    outputs = {"rewrite": runner.run(None, feeds)}
    oracle, wanted = _opened("onnxruntime", model, None, feeds)
    for name in names:
        try:
            runs[name], outputs[name] = _opened(name, model, threads, feeds)
        except RewriteError as error:
            complain(error)

    errors = {name: peers.relative_error(found, wanted) for name, found in outputs.items()}
    others = [errors[name] for name in errors if name != "rewrite"]
    others.append(peers.relative_error(oracle(feeds), wanted))  # not 0 if the model is random
    floor = QUANTIZED_ERROR if runner.quantizes else FLOAT_ERROR
    allowed = max(floor, *(2 * error for error in others if error < 1 or error == others[-1]))
    timings = peers.interleaved(runs, feeds, seconds)

    ours = timings["rewrite"].median
    counts = sum(s.integer_ops for s in runner.steps), sum(s.float_ops for s in runner.steps)
    devices = [step.dispatch.device for step in runner.steps]
    report = {
        "cpu": cpu_name(),
        "isa": runner.target.isa,
        "threads": threads,
        "dispatches": {device: devices.count(device) for device in ("native", "host")},
        "gops": sum(counts) / ours / 1e9,
        "peak_share": running.share_of_peak(runner.target.isa, cores_used(threads), *counts, ours),
        "runtimes": {
            name: {
                "seconds": timing.median,
                "spread": timing.spread,
                "runs": len(timing.seconds),
                "speedup": timing.median / ours,
                "error": errors[name] if math.isfinite(errors[name]) else None,
            }
            for name, timing in timings.items()
        },
        "passed": errors["rewrite"] <= allowed,
    }
    (print_json if as_json else _print_report)(report)
    if note := peers.caveat():
        complain(note)
    if not report["passed"]:
        complain(f"the outputs are off by {errors['rewrite']:.2g}; at most {allowed:.2g} is fine")
        raise typer.Exit(CHECK_FAILED)


def _opened(
    name: str, model: Path, threads: int | None, feeds: dict[str, Any]
) -> tuple["Run", Any]:
    """A peer, or the oracle if `threads` is None, with its outputs."""
    from rewrite.backend import peers

    try:
        run = peers.open_oracle(model) if threads is None else peers.PEERS[name](model, threads)
        return run, run(feeds)
    except Exception as error:  # the peers' errors share no other root
        reason = " ".join(str(error).split())[:300]
        raise RewriteError(f"{model}: {name} cannot run this model: {reason}") from error


def _print_report(report: dict[str, Any]) -> None:
    say(f"{report['cpu']}, {report['isa']}, threads: {report['threads']}\n")
    rows = [
        (
            name,
            running.milliseconds(found["seconds"]),
            f"{found['spread']:.1%}",
            found["runs"],
            "" if name == "rewrite" else f"{found['speedup']:.2f}x",
            "differs" if found["error"] is None else f"{found['error']:.1e}",
        )
        for name, found in report["runtimes"].items()
    ]
    print_table(("runtime", "median ms", "spread", "runs", "our speed", "error"), rows)
    native, host = report["dispatches"].values()
    say(f"\n{report['gops']:.0f} GOPS, {report['peak_share']:.0%} of this CPU's measured peak")
    say(f"dispatches: {native} native, {host} on the host")
