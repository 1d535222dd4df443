"""The `devices:` sections of rule files."""

import re
from dataclasses import dataclass

from rewrite.engine.language.check_expression import check_expression
from rewrite.engine.language.expand import Expander
from rewrite.engine.language.load import load_rules
from rewrite.engine.language.rule import Kind, Place, RuleSet
from rewrite.grammar.document import Node, Scalar, as_mapping, as_scalar
from rewrite.grammar.errors import RewriteError, Span, raise_all
from rewrite.grammar.parser import parse_expression
from rewrite.grammar.syntax import Number, Syntax

HOST_NAME = "host"
MAX_DEVICES = 64
KEYS = ("doc", "costs", "in", "out", "kind", "fit")
_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_KIND = re.compile(r"[A-Za-z0-9_:.-]+")


@dataclass(frozen=True)
class Device:
    name: str
    costs: str  # where its figures come from: "assumed", "measured", or "estimated" by the engine
    kind: str  # as ONNX Runtime knows it: "npu", "gpu", "gpu:1"...
    enter: Syntax | None = None
    leave: Syntax | None = None


def is_built_in(span: Span) -> bool:
    if not span.source.name.startswith("rules/place/"):
        return False
    return any(span.source is each.section.span.source for each in load_rules(["place"]).devices)


def read_devices(rules: RuleSet) -> tuple[Device, ...]:
    """The host, then the others. A user's device replaces the built-in one of its name."""
    errors: list[RewriteError] = []
    written: dict[str, tuple[Scalar, Node, Expander]] = {}
    for each in sorted(dict.fromkeys(rules.devices), key=lambda d: not is_built_in(d.section.span)):
        mapping = as_mapping(each.section, "devices")
        for name, key in mapping.keys.items():
            if name in written and not is_built_in(first := written[name][0].span):
                errors.append(RewriteError(f"the device '{name}' is already at {first}", key.span))
            written[name] = key, mapping.entries[name], each.expander
            if len(written) > MAX_DEVICES:
                raise RewriteError(f"there are more than {MAX_DEVICES} devices", key.span)
    places = [rule.action for rule in rules.rules if isinstance(rule.action, Place)]
    priced = any(place.device.value == HOST_NAME for place in places)
    devices = {HOST_NAME: Device(HOST_NAME, "assumed" if priced else "estimated", "cpu")}
    for name, entry in written.items():
        try:
            devices[name] = _device(*entry)
        except RewriteError as error:
            errors.append(error)
    for place in places:
        if place.device.value not in (known := [HOST_NAME, *written]):
            errors.append(unknown_device(place.device, known))
    raise_all(errors)
    return tuple(devices.values())


def unknown_device(name: Scalar, known: list[str]) -> RewriteError:
    return RewriteError(f"unknown device '{name.value}'{devices_hint(known)}", name.span)


def devices_hint(known: list[str]) -> str:
    if len(set(known)) > 1:
        return f"; the devices are {', '.join(dict.fromkeys(known))}"
    return "; no loaded rule file declares it under 'devices:'"


def _device(key: Scalar, node: Node, expander: Expander) -> Device:
    name, what = key.value, f"the device '{key.value}'"
    if not _WORD.fullmatch(name):
        raise RewriteError("a device's name is letters, digits, '_', '.' and '-'", key.span)
    written = as_mapping(node, what)
    written.allow(KEYS, what)
    costs = as_scalar(written.entries.get("costs", Scalar("assumed", key.span)), "costs")
    if costs.value not in ("assumed", "measured"):
        raise RewriteError(f"costs are 'assumed' or 'measured', not '{costs.value}'", costs.span)
    basis = "assumed" if is_built_in(key.span) else costs.value  # measured on another machine
    usual = Scalar("cpu" if name == HOST_NAME else name, key.span)
    kind = as_scalar(written.entries.get("kind", usual), "kind")
    if not _KIND.fullmatch(kind.value):
        raise RewriteError("a kind is one word, such as npu, gpu or gpu:1", kind.span)
    if name == HOST_NAME:
        for way in ("in", "out"):
            if way in written.keys and not _is_zero(as_scalar(written.entries[way], way)):
                message = f"the host charges no '{way}:'; add it to the other devices"
                raise RewriteError(message, written.keys[way].span)
        return Device(name, basis, kind.value)
    texts = [as_scalar(written.require(way, what), way) for way in ("in", "out")]
    prices = [expander.expression(parse_expression(text), ["t"]) for text in texts]
    for price in prices:
        check_expression(price, {"t": Kind.VALUE})
    return Device(name, basis, kind.value, *prices)


def _is_zero(price: Scalar) -> bool:
    return isinstance(tree := parse_expression(price), Number) and tree.value == 0
