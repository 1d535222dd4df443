"""`rewrite quantize`: fold a float model, and quantize it to int8."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from rewrite.cli import options
from rewrite.cli.output import complain, print_json, print_table, say, working


def command(
    model: options.Model,
    calibration: Annotated[
        Path,
        typer.Option(metavar="X.npz", help="An array for each input, with one sample a row."),
    ],
    output: options.Output,
    test: Annotated[
        Path | None,
        typer.Option(metavar="X.npz", help="Measure the error on these samples instead."),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE", help="Leave this node, or every node of this op, in float."),
    ] = None,
    rules: options.Rules = None,
    params: options.Set = None,
    functions: options.Functions = None,
    disable: options.Disable = None,
    opset: options.Opset = None,
    input_shape: options.InputShape = None,
    json: options.Json = False,
) -> None:
    """Fold a float model, calibrate it on samples, and quantize it to int8 (QDQ)."""
    options.check_writable(output, calibration, test, *map(Path, rules or ()), replaces=model)
    with working("loading") as step:
        from rewrite.engine.inputs.npz import load_samples
        from rewrite.engine.interface.surgery import freeze
        from rewrite.engine.io.files import load_model, save_model
        from rewrite.engine.language.load import load_rules
        from rewrite.engine.pipeline import prepare_model
        from rewrite.engine.verify.oracle import weight_bytes
        from rewrite.engine.workbench.quantize import drift, quantizing

        loaded = load_rules(rules or options.DEFAULT_RULES, **options.for_rules(params, functions))
        settings = options.pipeline_options(disable, opset, input_shape, inline=True)
        graph = prepare_model(load_model(model), settings)
        freeze(graph)  # a weight is to be stored as int8, so callers cannot override it
        samples = load_samples(calibration, graph)
        measured = drift.spread(samples) if test is None else load_samples(test, graph)
        want, float_bytes = drift.results(graph, "float", measured, step), weight_bytes(graph)
        nodes = quantizing.quantize(graph, loaded, settings, samples, exclude or (), step)
        errors = drift.drifts(graph, want, drift.results(graph, "int8", measured, step))
        step(f"writing {output}")
        save_model(graph, output)
    document = {
        "samples": {"calibration": len(samples), "test": len(measured)},
        "quantized": dict(Counter(node.op_type for node in nodes).most_common()),
        "weight_bytes": {"before": float_bytes, "after": weight_bytes(graph)},
        "outputs": {name: asdict(each) for name, each in errors.items()},
    }
    if json:
        print_json(document)
    else:
        _print(document, test or calibration)
        say(f"wrote {output}")
    advice = "calibrate on samples like the real inputs, or --exclude sensitive nodes"
    for name in [name for name, each in errors.items() if each.far_off][:3]:
        complain(f"warning: '{name}' is far from the float model's; {advice}", "yellow")


def _print(document: dict[str, Any], measured_on: Path) -> None:
    samples, sizes = document["samples"], document["weight_bytes"]
    say(f"calibrated on {samples['calibration']} sample{'s' * (samples['calibration'] > 1)}")
    say("quantized " + ", ".join(f"{count} {op}" for op, count in document["quantized"].items()))
    say(f"weights: {sizes['before'] / 1e6:.3g} MB became {sizes['after'] / 1e6:.3g} MB")
    say(f"\nerror against float, on {samples['test']} of the samples in {measured_on}:")
    rows = [
        (name, _shown(e["relative_l2"]), _shown(e["max_abs"]), _shown(e["same_top"], ".0%"))
        for name, e in document["outputs"].items()
    ]
    print_table(("output", "relative L2", "max abs error", "same top class"), rows)


def _shown(figure: float | None, form: str = ".3g") -> str:
    return "-" if figure is None else format(figure, form)
