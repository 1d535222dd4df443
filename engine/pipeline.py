"""From a loaded model and the names of rule sets to a rewritten model."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from rewrite.engine.graph.editor import MECHANISMS
from rewrite.engine.graph.prepare import convert_opset, set_input_shapes
from rewrite.engine.language.load import RuleSource, load_rules
from rewrite.engine.language.rule import RuleSet
from rewrite.engine.rewriting.driver import Observer, Report, run_rules
from rewrite.grammar.errors import RewriteError, did_you_mean

FOR_THE_BACKEND = ("fold", "fuse", "lower")


@dataclass(frozen=True)
class Options:
    disable: Collection[str] = ()
    opset: int | None = None
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    stop_after: int | None = None


def prepare_model(model: ir.Model, options: Options) -> ir.Model:
    """Fix the input shapes and convert the opset, as `options` ask."""
    if options.input_shapes:
        set_input_shapes(model, options.input_shapes)
    return model if options.opset is None else convert_opset(model, options.opset)


def rewrite_model(
    model: ir.Model, rules: RuleSet, options: Options, observer: Observer | None = None
) -> Report:
    """Run every phase before placement, in place, on a prepared model."""
    known = [*(rule.name for rule in rules.rules), *MECHANISMS]
    for name in options.disable:
        if name not in known:
            raise RewriteError(f"no loaded rule is named '{name}'{did_you_mean(name, known)}")
    return run_rules(
        model,
        rules.rules,
        disabled=frozenset(options.disable),
        stop_after=options.stop_after,
        observer=observer,
    )


def optimise(model: ir.Model, rules: RuleSet | Iterable[RuleSource] = FOR_THE_BACKEND) -> ir.Model:
    """Rewrite `model` in place with default options, and return it."""
    rewrite_model(model, rules if isinstance(rules, RuleSet) else load_rules(rules), Options())
    return model
