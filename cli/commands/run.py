"""`rewrite run`: run a model once, and look inside."""

import zipfile
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rewrite.cli import options, running
from rewrite.cli.output import print_table, say
from rewrite.grammar.errors import RewriteError, did_you_mean

if TYPE_CHECKING:
    from rewrite.backend.runtime.runner import CountedDispatch, Runner


class Listing(StrEnum):
    LOOPS = "loops"
    IR = "ir"
    ASM = "asm"


def command(
    model: running.Model,
    inputs: running.Inputs = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="Y.npz", help="Save the outputs.")
    ] = None,
    threads: running.Threads = 1,
    isa: running.Isa = None,
    placement: running.Placement = "optimal",
    rules: running.Rules = None,
    params: options.Set = None,
    functions: options.Functions = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Time each dispatch, and show where it runs.")
    ] = False,
    show: Annotated[
        list[Listing] | None,
        typer.Option(help="Print kernels as loop nests, LLVM IR or assembly."),
    ] = None,
    dispatch: Annotated[
        str | None,
        typer.Option(help="The dispatch to --show, by its name or its number in --profile."),
    ] = None,
) -> None:
    """Run a model on kernels generated for it and for this CPU."""
    from rewrite.backend.runtime.opening import open_model

    options.check_writable(output, model, inputs, *map(Path, rules or ()))
    listings = show or ([] if dispatch is None else [Listing.LOOPS])
    feeds = running.feeds_for(model, inputs)
    runner = open_model(
        model,
        threads,
        isa,
        placement,
        rules or (),
        inspect=profile or bool(listings),
        **options.for_rules(params, functions),
    )
    names = [arg.name for arg in runner.signature.outputs]
    results = dict(zip(names, runner.run(None, feeds), strict=True))
    chosen = _chosen(runner.steps, dispatch) if listings else []
    if output is not None:
        _save(results, output)
    print_table(("output", "type", "values"), map(_summary, results.items()), left=3)
    devices = [step.dispatch.device for step in runner.steps]
    native, host = devices.count("native"), devices.count("host")
    say(f"\ndispatches: {native} native ({runner.target.isa}), {host} on the host")
    if profile:
        _print_profile(runner, feeds)
    for step in chosen:
        _print_kernels(runner, step, listings)


def _summary(output: tuple[str, Any]) -> tuple[str, str, str]:
    import numpy as np

    name, value = output
    if not isinstance(value, np.ndarray):
        return name, "absent" if value is None else f"sequence of {len(value)}", ""
    text = " ".join(f"{x:.6g}" if value.dtype.kind == "f" else str(x) for x in value.flat[:4])
    return name, f"{value.dtype}{list(value.shape)}", text + (" ..." if value.size > 4 else "")


def _save(results: dict[str, Any], path: Path) -> None:
    """Not `numpy.savez`, which takes outputs named "file" or "allow_pickle" for its options."""
    import numpy as np

    from rewrite.engine.io.atomic import atomic_write

    for name, value in results.items():
        if not isinstance(value, np.ndarray):
            raise RewriteError(f"{path}: output '{name}' is no tensor, so an .npz cannot hold it")
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in results.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array)


def _print_profile(runner: "Runner", feeds: dict[str, Any]) -> None:
    from rewrite.backend.runtime.pool import cores_used

    timed = runner.profile(feeds)
    total = sum(seconds for _, seconds in timed)
    isa, cores = runner.target.isa, cores_used(runner.target.threads)
    rows = []
    for number, (step, seconds) in enumerate(timed):
        ops, dispatch = step.integer_ops + step.float_ops, step.dispatch
        speed = ["", ""]
        if ops and seconds:
            share = running.share_of_peak(isa, cores, step.integer_ops, step.float_ops, seconds)
            speed = [f"{ops / seconds / 1e9:.0f}", f"{share:.0%}"]
        times = running.milliseconds(seconds), f"{seconds / (total or 1):.1%}"
        rows.append(
            (number, dispatch.name, dispatch.device, ", ".join(dispatch.kinds), *times, *speed)
        )
    rows.append(("", "total", "", "", running.milliseconds(total), "", "", ""))
    say()
    print_table(("#", "dispatch", "device", "kernels", "ms", "time", "GOPS", "peak"), rows, left=4)


def _chosen(steps: list["CountedDispatch"], wanted: str | None) -> list["CountedDispatch"]:
    if wanted is None:
        return [step for step in steps if step.kernels]
    if wanted in map(str, range(len(steps))):
        return [steps[int(wanted)]]
    if found := [s for s in steps if s.dispatch.name == wanted]:
        return found
    names = [step.dispatch.name for step in steps]
    hint = did_you_mean(wanted, names) or "; --profile lists them"
    raise RewriteError(f"there is no dispatch {wanted!r}{hint}")


def _print_kernels(runner: "Runner", step: "CountedDispatch", listings: list[Listing]) -> None:
    from rewrite.backend import jit

    if not step.kernels:
        say(f"\n{step.dispatch.name} runs on the host, so it has no kernel")
    for kernel in step.kernels:
        for listing in listings:
            say(f"\n; {step.dispatch.name}: {kernel.name} ({listing})", style="bold")
            match listing:
                case Listing.LOOPS:
                    say(kernel.loops())
                case Listing.IR:
                    say(kernel.generate())
                case Listing.ASM:
                    say(jit.assembly(kernel, runner.target).expandtabs())
