"""`rewrite apply`: rewrite a model with rules."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from rewrite.cli import apply_summary, options, verdicts
from rewrite.cli import placement_report as placing
from rewrite.cli import surgery_options as cutting
from rewrite.cli.output import complain, print_json, say, working

_CHECKS = "Checks"


def command(
    model: options.Model,
    output: options.Output,
    rules: options.Rules = None,
    params: options.Set = None,
    functions: options.Functions = None,
    disable: options.Disable = None,
    opset: options.Opset = None,
    force_opset: Annotated[
        bool,
        typer.Option("--force-opset", help="Keep to --opset even if ONNX Runtime cannot run that."),
    ] = False,
    input_shape: options.InputShape = None,
    cut_input: cutting.CutInput = None,
    cut_output: cutting.CutOutput = None,
    rename: cutting.Rename = None,
    freeze: cutting.Freeze = False,
    inline: Annotated[
        bool,
        typer.Option(
            "--inline", help="Replace functions, fused ones too, and defined ops by theirs."
        ),
    ] = False,
    stop_after: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Stop after this many rewrites.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="OUT.html", help="Write a page that shows each rewrite.")
    ] = None,
    json: options.Json = False,
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help="Run both models; on a mismatch, write no model and exit 1.",
            rich_help_panel=_CHECKS,
        ),
    ] = False,
    inputs: Annotated[
        Path | None,
        typer.Option(
            "--input",
            metavar="X.npz",
            help="Check on these inputs, not on generated ones. Implies --check.",
            rich_help_panel=_CHECKS,
        ),
    ] = None,
    max_error: options.MaxError = None,
    forbid: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OP",
            help="If this op remains, write no model and exit 1.",
            rich_help_panel=_CHECKS,
        ),
    ] = None,
    require: placing.Require = None,
    partitions: placing.Partitions = None,
    placement: placing.Strategy = None,
    pin: placing.Pin = None,
    assume_shape: placing.AssumeShape = None,
    assume_size: placing.AssumeSize = None,
    time_limit: placing.TimeLimit = None,
    show_plan: placing.ShowPlan = False,
    save_plan: placing.SavePlan = None,
    onnx_mlir: placing.OnnxMlir = None,
) -> None:
    """Rewrite a model with rules, and say what changed."""
    read = [model, inputs, functions, *map(Path, rules or ())]
    options.check_writable(output, *read[1:], pin, replaces=model)
    written = [output, Path(f"{output}.data")]
    options.check_writable(report, *read, *written, pin)
    options.check_writable(save_plan, *read, *written, report)
    options.check_writable(onnx_mlir, *read, *written, report, save_plan, pin)
    with working("loading") as step:
        from rewrite.engine.io.files import save_model
        from rewrite.engine.language.load import load_rules
        from rewrite.engine.placement.part_folder import check_folder, manifest_of, write_parts
        from rewrite.engine.placement.partitions import partition
        from rewrite.engine.workbench.apply_job import Job, run_job

        if partitions is not None:
            check_folder(partitions, [*read, *written, pin, report, save_plan, onnx_mlir])
        settings = options.pipeline_options(disable, opset, input_shape, stop_after, inline)
        request = placing.request(placement, pin, assume_shape, assume_size, time_limit, require)
        surgery = replace(
            settings.surgery,
            cut_inputs=cut_input or (),
            cut_outputs=cut_output or (),
            freeze=freeze,
            renames=cutting.parse_renames(rename),
        )
        job = Job(
            model,
            load_rules(rules or options.DEFAULT_RULES, **options.for_rules(params, functions)),
            replace(settings, surgery=surgery, placement=request),
            check=check or inputs is not None or max_error is not None,
            max_error=max_error,
            inputs=inputs,
            forbid=forbid or (),
            keep_journal=report is not None,
            force_opset=force_opset,
        )
        for path in (output, report, save_plan, onnx_mlir) if job.rules.imported else ():
            options.check_writable(path, *map(Path, job.rules.imported), replaces=model)
        outcome = run_job(job, step)
        placing.refuse_without_plan(
            outcome.plan,
            placement=placement,
            assume_shape=assume_shape or None,
            assume_size=assume_size,
            time_limit=time_limit,
            show_plan=show_plan,
            save_plan=save_plan,
            onnx_mlir=onnx_mlir,
            partitions=partitions,
        )
        parts = partition(outcome.model) if partitions and outcome.passed else []
        if report is not None:
            step(f"writing {report}")
            apply_summary.write_report(outcome, model.name, report)
        if outcome.passed:
            step(f"writing {output}")
            exports = placing.exports(outcome.plan, outcome.model, save_plan, onnx_mlir)
            if partitions:  # first, since the output may replace the file that holds the weights
                write_parts(parts, partitions)
            save_model(outcome.model, output)
            placing.write(exports)
    if json:
        manifest = {"partitions": manifest_of(parts)} if parts else {}
        print_json(apply_summary.as_json(outcome) | manifest)
    else:
        apply_summary.print_summary(outcome)
        placing.print_plan(outcome.plan, show_plan)
    for warning in outcome.warnings:
        complain(f"warning: {warning}", "yellow")
    if report is not None and not json:
        say(f"wrote {report}")
    if not outcome.passed:
        complain("; ".join([*outcome.failures(), f"{output} was not written"]), "red")
        raise typer.Exit(options.CHECK_FAILED)
    if parts and not json:
        devices = verdicts.some([part.device for part in parts], most=8)
        say(f"wrote {len(parts):,} part{'s' * (len(parts) > 1)} to {partitions}: {devices}")
    if not json:
        say(f"wrote {output}")
