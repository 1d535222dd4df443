"""`rewrite prove`"""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from rewrite.cli import options
from rewrite.cli.output import print_json, progress, say
from rewrite.engine.prove.limits import DEFAULT_SECONDS, MOST_SECONDS
from rewrite.engine.resources import usable_cores
from rewrite.grammar.errors import RewriteError

if TYPE_CHECKING:
    from rewrite.engine.prove.verdicts import Proof

_STYLES = {"proved": "green", "proved-real": "green", "refuted": "red", "unknown": "yellow"}


def command(
    rules: Annotated[
        list[str] | None,
        typer.Argument(help="Rule sets, files or folders. Default: all built-in rules."),
    ] = None,
    rule: Annotated[
        list[str] | None, typer.Option("--rule", metavar="NAME", help="Prove only this rule.")
    ] = None,
    seconds: Annotated[
        float, typer.Option(metavar="S", help="CPU time for the proof of each rule.")
    ] = DEFAULT_SECONDS,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Rules to prove at once. Default: one a core.")
    ] = None,
    witnesses: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write each refuted rule's model and inputs here."),
    ] = None,
    params: options.Set = None,
    functions: options.Functions = None,
    as_json: options.Json = False,
) -> None:
    """Prove that rules keep their promises at every size, or show a model where one does not."""
    from rewrite.engine.prove.verdicts import prove_rules
    from rewrite.subjects import load_rewrites

    if not 0 < seconds <= MOST_SECONDS:
        raise RewriteError(f"--seconds takes a number above 0 and up to {MOST_SECONDS:g}")
    chosen, fusions = load_rewrites(rules or [], rule or [], **options.for_rules(params, functions))
    if witnesses:
        witnesses.mkdir(parents=True, exist_ok=True)
    with progress() as display:
        bar = display.add_task("proving", total=2 * len(chosen))
        jobs = jobs or usable_cores()
        proofs = prove_rules(chosen, jobs, seconds, lambda n: display.update(bar, completed=n))
    for proof in proofs if witnesses else ():
        _save(proof, Path(witnesses or ""))
    if as_json:
        print_json({"rules": list(map(_entry, proofs)), "skipped": [x.name for x in fusions]})
    else:
        _print(proofs, len(fusions))
    if any(proof.verdict == "refuted" for proof in proofs):
        raise typer.Exit(options.CHECK_FAILED)


def _entry(proof: Proof) -> dict[str, Any]:
    entry = {key: getattr(proof, key) for key in ("name", "verdict", "scope", "reason")}
    return entry | {"counterexample": proof.counterexample and asdict(proof.counterexample)}


def _save(proof: Proof, folder: Path) -> None:
    import numpy as np

    from rewrite.engine.io.atomic import atomic_write

    if proof.model is not None:
        stem = quote(proof.name, safe="")
        with atomic_write(folder / f"{stem}.onnx") as file:
            file.write(proof.model.SerializeToString())
        arrays: Any = {
            k: x.astype(str) if x.dtype == object else x for k, x in proof.inputs.items()
        }
        with atomic_write(folder / f"{stem}.npz") as file:
            np.savez(file, **arrays)


def _print(proofs: list[Proof], fusions: int) -> None:
    width = max((len(proof.name) for proof in proofs), default=0)
    for proof in proofs:
        line = f"{proof.name:{width}}  {proof.verdict:11}  {proof.reason}"
        say(line.rstrip(), _STYLES[proof.verdict])
    for proof in (proof for proof in proofs if proof.counterexample):
        say(f"\n{proof.name}: refuted: {proof.reason}\n{indent(str(proof.counterexample), '  ')}")
    counts = Counter((proof.verdict, proof.scope) for proof in proofs)
    say("" if proofs else "There is no rule with a `rewrite:` to prove.")
    for (verdict, scope), count in sorted(counts.items()):
        say(f"{count} {verdict}" + f": {scope}" * (verdict != "unknown"))
    if fusions:
        say(f"{fusions} skipped: a fusion keeps the ops that it matches")
