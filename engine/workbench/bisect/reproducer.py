"""Make sure that `apply --check` fails on an excerpt, and for the same rule."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import onnx

from rewrite.engine.io.files import load_model, to_proto
from rewrite.engine.language.rule import Rule, RuleSet
from rewrite.engine.pipeline import Options, rewrite_model
from rewrite.engine.verify.models import Verifier
from rewrite.engine.verify.oracle import Feed
from rewrite.engine.verify.promise import PromiseKeeper
from rewrite.engine.workbench.bisect.excerpt import Excerpt
from rewrite.grammar.errors import RewriteError


@dataclass(frozen=True)
class Reproducer:
    model: onnx.ModelProto
    feed: Feed | None  # none: generated inputs show it
    disable: tuple[str, ...]  # the rules that would get there first, or blur the tolerance
    max_error: float | None


def reproduce(
    excerpt: Excerpt,
    rules: RuleSet,
    culprit: Rule,
    disable: Collection[str],
    max_error: float | None,
) -> Reproducer | None:
    with suppress(RewriteError):  # the nodes do not run alone
        proto, disabled = to_proto(excerpt.model), tuple(disable)
        while True:
            keeper = PromiseKeeper(model := load_model(proto))
            report = rewrite_model(model, rules, Options(disabled), keeper)
            promise = keeper.promise(rules.rules, report, max_error)
            for feed in (excerpt.feed, None) if report.fired[culprit.name] else ():
                if not Verifier(load_model(proto), promise, feed).verify(model).matches:
                    return Reproducer(proto, feed, disabled, max_error)
            if not (others := [name for name in report.fired if name != culprit.name]):
                break
            disabled += tuple(others)
    return None
