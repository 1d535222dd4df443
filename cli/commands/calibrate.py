"""`rewrite calibrate`: measure what ops cost on this machine."""

from pathlib import Path
from typing import Annotated

import typer

from rewrite.cli import options, running
from rewrite.cli.output import print_json, progress, say

POOR_FIT = 0.25  # median error


def command(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DEVICES.yaml", help="Where to write the costs."),
    ],
    threads: running.Threads = 1,
    isa: running.Isa = None,
    json: options.Json = False,
) -> None:
    """Time ops natively and on the host, and write a device file with the fitted costs."""
    options.check_writable(output)
    from rewrite.backend.calibration.calibrate import calibrate
    from rewrite.backend.calibration.probes import probes
    from rewrite.backend.runtime.opening import check_threads
    from rewrite.backend.target import target_for
    from rewrite.engine.io.atomic import atomic_write

    check_threads(threads)
    target = target_for(isa, threads)
    target.require_runnable()
    with progress() as display:
        result = calibrate(
            list(probes()), target, lambda items, what: display.track(items, description=what)
        )
    with atomic_write(output) as file:
        file.write(result.text.encode())
    fit = result.fit
    if json:
        print_json({"fit": fit})
        return
    say(f"{fit['cpu']}, {fit['isa']}, threads = {threads}: {fit['samples']} timings")
    say(
        f"error of a timing that is left out of the fit: {fit['median_error']:.0%} at the median,"
        f" under {fit['p90_error']:.0%} for nine in ten"
    )
    if fit["median_error"] > POOR_FIT:
        say("that is a poor fit; was the machine busy?", "yellow")
    say(f"wrote {output}; name it with -r, or in Session(rules=[...])")
