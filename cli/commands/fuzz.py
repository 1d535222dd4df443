"""`rewrite fuzz`"""

from __future__ import annotations

import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rewrite.cli import options
from rewrite.cli.fuzz_report import mend_json, print_mends, print_reports
from rewrite.cli.output import print_json, progress, working
from rewrite.engine.resources import usable_cores
from rewrite.grammar.errors import RewriteError, did_you_mean

if TYPE_CHECKING:
    from rewrite.engine.fuzz.campaign import Task
    from rewrite.engine.fuzz.mend.search import Mend
    from rewrite.engine.fuzz.report import Report
    from rewrite.engine.language.rule import Rule, Steering
    from rewrite.engine.prove.verdicts import Proof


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
    sizes: Annotated[
        list[str] | None, typer.Option(metavar="N,...", help="Also try axes of these sizes.")
    ] = None,
    dtypes: Annotated[
        list[str] | None, typer.Option(metavar="TYPE,...", help="Try these types most often.")
    ] = None,
    values: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=LOW:HIGH", help="Also try values in this range; NAME= is optional."
        ),
    ] = None,
    mend: Annotated[
        Path | None,
        typer.Option(
            metavar="OUT.yaml", help="Write refuted rules with a condition that mends them."
        ),
    ] = None,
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
    from rewrite.engine.language.read_steering import steering_of_options
    from rewrite.engine.language.rule import Rule
    from rewrite.subjects import fuzz_instruction, load_subjects

    share = _share(shard)
    steering = steering_of_options(sizes or [], dtypes or [], values or [])
    given = options.for_rules(params, functions)
    subjects = load_subjects(rules or [], rule or [], **given)
    chosen = _steered([each for each in subjects if isinstance(each, Rule)], steering)
    subjects = subjects[share]
    chosen = [each for each in chosen if each.name in {subject.name for subject in subjects}]
    files = {Path(each.span.source.name) for each in chosen}
    options.check_writable(mend, model, functions, *files)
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
    flags = {"--sizes": sizes, "--dtypes": dtypes, "--values": values}
    sources = [*(rules or []), *options.rule_flags(params, functions)]
    sources += [f"{flag}={text}" for flag, texts in flags.items() for text in texts or ()]
    replays = {
        report.name: replay_command(sources, report.name, cases, seed, model)
        for report in reports
        if report.verdict == "refuted"
    }
    if not as_json:
        brief = [each.name for each in chosen if each.built_in and not rule]
        print_reports(reports, absent, replays, brief)
    refuted = [task for task in tasks if task.rule.name in replays]
    mends = _mended(refuted, mend, given, jobs) if mend else {}
    if as_json:
        entries = [{**asdict(report), "replay": replays.get(report.name)} for report in reports]
        for entry in (entry for entry in entries if entry["name"] in mends):
            entry["mend"] = mend_json(*mends[entry["name"]])
        print_json({"rules": entries, "skipped": [report.name for report in absent]})
    elif mend:
        print_mends(mends, mend)
    if any(report.verdict != "passed" for report in reports):
        raise typer.Exit(1)


def _share(shard: str) -> slice:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", shard)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise RewriteError(f"--shard {shard}: write K/N with K from 1 to N, as in 2/4")
    return slice(int(found[1]) - 1, None, int(found[2]))


def _steered(rules: list[Rule], steering: Steering) -> list[Rule]:
    names = {name for rule in rules for name in rule.variables}
    for name in (name for name, *_ in steering.values if name and name not in names):
        raise RewriteError(f"--values: no rule has a value '{name}'{did_you_mean(name, names)}")
    return [replace(rule, steering=rule.steering + steering) for rule in rules]


def _mended(
    tasks: list[Task], path: Path, given: dict[str, Any], jobs: int
) -> dict[str, tuple[Mend, Proof | None]]:
    from rewrite.engine.fuzz.mend.drafts import Loader, file_text
    from rewrite.engine.fuzz.mend.search import mend_rules
    from rewrite.engine.io.atomic import atomic_write
    from rewrite.engine.prove.mends import checked_mends

    mends: dict[Rule, Mend] = {}
    with working("mending") as describe:
        for task, mend in zip(tasks, mend_rules(tasks, Loader(**given), jobs), strict=True):
            mends[task.rule] = mend
            describe(f"mending, {len(mends)} of {len(tasks)} done")
        describe("proving the mends")
        checked = checked_mends(mends, Loader(**given), jobs)
    drafts = [(rule, mend.draft) for rule, (mend, _) in checked.items() if mend.draft]
    text = file_text(drafts, path.parent)
    with atomic_write(path) as file:
        file.write(text.encode())
    return {rule.name: each for rule, each in checked.items()}
