"""From probes to a device file."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rewrite.backend.calibration.fitting import fit
from rewrite.backend.calibration.formulas import Formulas
from rewrite.backend.calibration.probes import Probe
from rewrite.backend.calibration.samples import samples
from rewrite.backend.target import Target, cpu_name

_ROUNDS = 5  # far apart, so that a busy moment spoils no sample

Track = Callable[[Sequence[Any], str], Iterable[Any]]


@dataclass(frozen=True)
class Calibration:
    text: str  # a rule file that replaces the built-in `place` set
    fit: dict[str, Any]  # as the file has it


def calibrate(probes: Sequence[Probe], target: Target, track: Track) -> Calibration:
    """`track` is given each long loop with its name, to show progress."""
    formulas = Formulas()
    timed = [each for p in track(probes, "compiling") for each in samples(p, formulas, target)]
    for sample in track(timed * _ROUNDS, "timing"):
        sample.measure()
    fitted = fit(timed)
    quality = {
        "cpu": cpu_name(),
        "isa": target.isa,
        "threads": target.threads,
        "samples": len(timed),
        "median_error": round(fitted.median_error, 3),
        "p90_error": round(fitted.p90_error, 3),
    }
    lines = (f"      {key}: {json.dumps(value)},\n" for key, value in quality.items())
    return Calibration(formulas.rewritten(fitted.numbers, f"{{\n{''.join(lines)}    }}"), quality)
