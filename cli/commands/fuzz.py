"""`rewrite fuzz`"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rewrite.cli import options
from rewrite.cli.output import print_json, progress, say
from rewrite.engine.resources import usable_cores
from rewrite.grammar.errors import RewriteError

if TYPE_CHECKING:
    from rewrite.engine.fuzz.report import Report

_STYLES = {"passed": "green", "refuted": "red", "vacuous": "yellow", "unsupported": "yellow"}


def command(
    rules: Annotated[
        list[str] | None,
        typer.Argument(
            help="Rule sets, files or folders. Default: all built-in rules and intrinsics."
        ),
    ] = None,
    rule: Annotated[
        list[str] | None, typer.Option("--rule", metavar="NAME", help="Test only this rule.")
    ] = None,
    cases: Annotated[int, typer.Option(min=1, help="Cases in which each rule should fire.")] = 200,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same cases.")] = 0,
    model: Annotated[
        Path | None,
        typer.Option("--from", metavar="MODEL", help="Also try the rules' matches in this model."),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Rules to test at once. Default: one a core.")
    ] = None,
    shard: Annotated[
        str, typer.Option(metavar="K/N", help="Test only the Kth of N shares of the rules.")
    ] = "1/1",
    params: options.Set = None,
    functions: options.Functions = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Test that rules keep their promises, and show a small counterexample where one does not."""
    from rewrite.engine.fuzz.campaign import Task
    from rewrite.engine.fuzz.report import replay_command
    from rewrite.engine.fuzz.samples import real_samples
    from rewrite.engine.fuzz.workers import fuzz_rules
    from rewrite.engine.io.files import load_model
    from rewrite.engine.language.rule import Rule
    from rewrite.subjects import fuzz_instruction, load_subjects

    share = _share(shard)
    subjects = load_subjects(rules or [], rule or [], **options.for_rules(params, functions))[share]
    chosen = [subject for subject in subjects if isinstance(subject, Rule)]
    samples = real_samples(load_model(model), chosen) if model else {}
    tasks = [Task(each, cases, seed, samples.get(each.name, ())) for each in chosen]
    reports: list[Report] = []
    with progress() as display:
        bar = display.add_task("fuzzing", total=len(tasks) * cases)
        jobs = jobs or usable_cores()
        reports += fuzz_rules(tasks, jobs, lambda done: display.update(bar, completed=done))
    intrinsics = [fuzz_instruction(s, cases, seed) for s in subjects if not isinstance(s, Rule)]
    # A built-in instruction that this CPU lacks cannot be run here, and is never used here.
    absent = [r for r in intrinsics if r.verdict == "unsupported" and not rules and not rule]
    reports += [report for report in intrinsics if report not in absent]
    sources = [*(rules or []), *options.rule_flags(params, functions)]
    replays = {
        report.name: replay_command(sources, report.name, cases, seed, model)
        for report in reports
        if report.verdict == "refuted"
    }
    if as_json:
        entries = [{**asdict(report), "replay": replays.get(report.name)} for report in reports]
        print_json({"rules": entries, "skipped": [report.name for report in absent]})
    else:
        _show(reports, absent, replays)
    if any(report.verdict != "passed" for report in reports):
        raise typer.Exit(1)


def _share(shard: str) -> slice:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", shard)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise RewriteError(f"--shard {shard}: write K/N with K from 1 to N, as in 2/4")
    return slice(int(found[1]) - 1, None, int(found[2]))


def _show(reports: list[Report], absent: list[Report], replays: dict[str, str]) -> None:
    width = max((len(report.name) for report in (*reports, *absent)), default=0)
    for report in reports:
        line = f"{report.name:{width}}  {report.verdict:11}  {report.cases} case"
        say(line + "s" * (report.cases != 1), _STYLES[report.verdict])
    for report in absent:
        say(f"{report.name:{width}}  skipped      {report.reason}")
    for report in reports:
        if report.verdict != "passed" or report.notes:
            say(f"\n{report}")
        if report.name in replays:
            say(f"  replay: {replays[report.name]}")
    counts = Counter(report.verdict for report in reports)
    summary = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    say(
        f"\n{summary}" if summary else "There is no rewrite rule, fusion rule or intrinsic to test."
    )
