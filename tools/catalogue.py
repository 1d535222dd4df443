"""Write docs/rules.md from the built-in rule files, after proving those that have changed.

Usage: python -m tools.catalogue [--all] [--jobs N]
"""

import argparse
from collections import Counter
from itertools import groupby
from pathlib import Path

from rewrite.engine.language.load import load_rules
from rewrite.engine.language.rule import Rule
from rewrite.engine.resources import usable_cores
from rewrite.engine.workbench.catalogue import contract_of
from tools import proofs

PAGE = Path(__file__).parent.parent / "docs/rules.md"

HEAD = """\
# The built-in rules

`python -m tools.catalogue` writes this page from the rule files. [Fuzzing](fuzzing.md) tells what
each equivalence promises. The rules of the set `place` are costs: see [placement](placement.md).

The column Proof has the [verdict](proving.md#verdicts) of `rewrite prove`: of the {all} rules
with a `rewrite:`, {proved} are `proved` and {real} `proved-real`. The others are only fuzzed.
A fusion needs no proof, as it keeps the ops that it matches.

```sh
rewrite rules fold                    # this list, for one set
rewrite rules --rule conv-batchnorm   # one rule, as it is written
rewrite apply examples/net.onnx -o out.onnx --disable conv-batchnorm
```

To change a rule, copy it into a file of your own. It replaces the built-in one of its name.
"""
SETS = {
    "fold": "The default of `rewrite apply`. Standard ops become fewer standard ops.",
    "fuse": "Ops that can run as one dispatch become one model-local function.",
    "lower": "For the native backend: quantized ops become integer ops, and ops with no kernel "
    "are spelt out.",
    "unroll": "Off by default: add `-r unroll` to `-r fold`. The graph grows, and loses its loops.",
    "drop-casts": "Off by default: add `-r drop-casts` to `-r fold`. Results change, as they are "
    "no longer rounded to 16 bits.",
}


def row(rule: Rule, verdict: str) -> str:
    doc = " ".join(rule.doc.split()).translate({ord(c): f"\\{c}" for c in "|*<"})
    return f"| `{rule.name}` | {contract_of(rule)} | {verdict} | {doc} |"


def page() -> str:
    verdicts = {name: entry["verdict"] for name, entry in proofs.recorded().items()}
    counts = Counter(verdicts.values())
    lines = [HEAD.format(all=len(verdicts), proved=counts["proved"], real=counts["proved-real"])]
    for name, about in SETS.items():
        lines += [f"## {name}", "", about, ""]
        for file, rules in groupby(load_rules([name]).rules, lambda rule: rule.span.source.name):
            lines += [f"### [{Path(file).stem}](../{file})", ""]
            lines += ["| Rule | Equivalence | Proof | What it does |", "| --- | --- | --- | --- |"]
            lines += [*(row(rule, verdicts.get(rule.name, "")) for rule in rules), ""]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="prove every rule again")
    parser.add_argument("--jobs", type=int, default=usable_cores())
    options, rules = parser.parse_args(), proofs.rewrites()
    proofs.renew(rules if options.all else proofs.changed(rules), options.jobs)
    PAGE.write_text(page(), "utf-8")


if __name__ == "__main__":
    main()
