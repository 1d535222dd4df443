"""`rewrite bisect`: the first rewrite that changes the outputs."""

import itertools
import shlex
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rewrite.cli import options, verdicts
from rewrite.cli.output import print_json, say, working

if TYPE_CHECKING:
    from rewrite.engine.workbench.bisect.reproducer import Reproducer
    from rewrite.engine.workbench.bisect.search import Bisection

NODES_SHOWN = 12


def command(
    model: options.Model,
    rules: options.Rules = None,
    params: options.Set = None,
    functions: options.Functions = None,
    inputs: options.Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="Where to write the small model; its input goes beside it, as .npz. "
            "By default repro.onnx, with a number if that name is taken.",
        ),
    ] = None,
    disable: options.Disable = None,
    opset: options.Opset = None,
    input_shape: options.InputShape = None,
    max_error: options.MaxError = None,
    json: options.Json = False,
) -> None:
    """Find the first rewrite that changes the outputs, and cut out a model that shows it."""
    output = output or _unused_name()
    read = [model, inputs, *map(Path, rules or ())]
    options.check_writable(output, *read)
    options.check_writable(output.with_suffix(".npz"), output, *read)
    with working("loading") as step:
        from rewrite.engine.language.load import load_rules
        from rewrite.engine.workbench.bisect.search import bisect

        settings = options.pipeline_options(disable, opset, input_shape)
        loaded = load_rules(rules or options.DEFAULT_RULES, **options.for_rules(params, functions))
        found = bisect(model, loaded, settings, inputs, max_error, step)
    reproducer = found.culprit and found.culprit.reproducer
    flags = [word for each in rules or () for word in ("-r", each)]
    flags += options.rule_flags(params, functions)
    files = _write(reproducer, output, flags) if reproducer else None
    if json:
        print_json(_as_json(found, files))
    else:
        _print(found, files, generated=inputs is None)
    if not found.verdict.matches:
        raise typer.Exit(options.CHECK_FAILED)


def _unused_name() -> Path:
    paths = (Path(f"repro{number if number > 1 else ''}.onnx") for number in itertools.count(1))
    return next(path for path in paths if not (path.exists() or path.with_suffix(".npz").exists()))


def _write(reproducer: "Reproducer", path: Path, flags: list[str]) -> dict[str, str | None]:
    from rewrite.engine.inputs.npz import save_inputs
    from rewrite.engine.io.files import load_model, save_model

    save_model(load_model(reproducer.model), path)
    words = ["rewrite", "apply", str(path), "-o", str(path.with_suffix(".out.onnx"))]
    words += flags
    words += [word for each in reproducer.disable for word in ("--disable", each)]
    arrays = str(path.with_suffix(".npz")) if reproducer.feed else None
    if arrays and reproducer.feed:
        save_inputs(Path(arrays), reproducer.feed)
    words += [] if reproducer.max_error is None else ["--max-error", str(reproducer.max_error)]
    words += ["--input", arrays] if arrays else ["--check"]
    return {"model": str(path), "input": arrays, "command": shlex.join(words)}


def _print(found: "Bisection", files: dict[str, str | None] | None, generated: bool) -> None:
    from rewrite.engine.workbench.catalogue import source_of

    verdicts.print_verdict(found.verdict, generated)
    say()
    if found.verdict.matches:
        say(f"no rewrite changes the outputs; there were {found.rewrites}", "green")
    elif (culprit := found.culprit) is None:
        say("the outputs change before any rule fires", "red")
        say("try without --opset, and --disable constant-folding or common-subexpressions")
    else:
        which = f"rewrite {culprit.number} of {found.rewrites}"
        say(f"{which} is the first to change the outputs: rule '{culprit.rule.name}'", "red")
        say(f"  {culprit.rule.span}\n{indent(source_of(culprit.rule.written.span), '  ')}")
        say(f"its nodes: {verdicts.some(culprit.nodes, NODES_SHOWN)}")
        if files is None:
            say("cut out of the model, these nodes pass the check, so no small model was written")
            say(f"apply --stop-after {culprit.number - 1} gives the last model that is right")
        else:
            also = f", and the values that reach them to {files['input']}" * bool(files["input"])
            say(f"wrote these nodes to {files['model']}{also}; to see it fail:")
            say(f"  {files['command']}")


def _as_json(found: "Bisection", files: dict[str, str | None] | None) -> dict[str, Any]:
    culprit = found.culprit
    return {
        "rewrites": found.rewrites,
        "culprit": culprit
        and {"rewrite": culprit.number, "rule": culprit.rule.name, "nodes": culprit.nodes},
        "reproducer": files,
        "check": verdicts.verdict_json(found.verdict),
    }
