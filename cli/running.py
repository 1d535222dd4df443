"""What `run` and `bench` share: their options, and where their inputs come from."""

from pathlib import Path
from typing import Annotated, Any

import typer

Model = Annotated[Path, typer.Argument(help="The model: .onnx or .onnxtxt.")]
Inputs = Annotated[
    Path | None,
    typer.Option("--input", metavar="X.npz", help="An array for each input; generated if absent."),
]
Threads = Annotated[int, typer.Option(help="How many threads may work on one run.")]
Isa = Annotated[
    str | None,
    typer.Option(help="A target, such as avx2 or generic; by default the CPU's best."),
]
Placement = Annotated[str, typer.Option(help="optimal, faster or qualifying.")]
Rules = Annotated[
    list[str] | None,
    typer.Option("--rules", "-r", help="A rule file or folder to apply with the built-in rules."),
]


def feeds_for(model: Path, inputs: Path | None) -> dict[str, Any]:
    from rewrite.engine.inputs.generation import generate_inputs
    from rewrite.engine.inputs.npz import load_inputs
    from rewrite.engine.io.files import load_model

    loaded = load_model(model)
    return generate_inputs(loaded) if inputs is None else load_inputs(inputs, loaded)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.4f}"


def share_of_peak(isa: str, cores: int, integer_ops: int, float_ops: int, seconds: float) -> float:
    """The time that the arithmetic would take at this CPU's measured peak, over the time taken."""
    from rewrite.backend.peak import peak_ops

    counts = {True: integer_ops, False: float_ops}
    ideal = sum(count / peak_ops(isa, integer) for integer, count in counts.items() if count)
    return ideal / cores / seconds
