"""Pin files, which force nodes onto devices: reading one, and writing a plan as one."""

import json
from dataclasses import dataclass
from pathlib import Path

import yaml

from rewrite.engine.placement.plan import Plan
from rewrite.grammar.document import Mapping, Node, Scalar, as_mapping, as_scalar, read_document
from rewrite.grammar.errors import RewriteError, did_you_mean

VERSION = 1
_KEYS = ("version", "after", "nodes", "ops")
_FORMS = (
    "a pin file is lines of 'NODE: DEVICE' and 'OP: DEVICE', or has them under 'nodes:' and 'ops:'"
)


@dataclass(frozen=True, eq=False)
class Pin:
    key: Scalar  # a node's name, or an op type
    device: Scalar


@dataclass(frozen=True)
class Pins:
    nodes: dict[str, Pin]
    ops: dict[str, Pin]
    after: Scalar | None = None  # they hold once this phase has ended; None: from the start


def read_pins(path: Path) -> Pins:
    file = read_document(path)
    if not isinstance(file, Mapping):
        raise RewriteError(_FORMS, file.span)
    if "fired" in file.entries and "placement" in file.entries:
        raise RewriteError("this is a report; --save-plan writes a plan as pins", file.span)
    if file.entries.keys().isdisjoint(_KEYS) and all(map(_is_device, file.entries.values())):
        pins = _pins(file)
        return Pins(pins, pins)
    for key, written in file.keys.items():
        if key not in _KEYS:
            hint = did_you_mean(key, _KEYS) or f"; {_FORMS}"
            raise RewriteError(f"unknown key '{key}'{hint}", written.span)
    version, after = (file.entries.get(key) for key in ("version", "after"))
    if version and (number := as_scalar(version, "version").value) != str(VERSION):
        message = f"this release reads pin files of version {VERSION}, not '{number}'"
        raise RewriteError(message, version.span)
    return Pins(
        _section(file, "nodes"), _section(file, "ops"), as_scalar(after, "after") if after else None
    )


def _section(file: Mapping, name: str) -> dict[str, Pin]:
    return _pins(as_mapping(file.entries[name], f"'{name}:'")) if name in file.entries else {}


def _pins(section: Mapping) -> dict[str, Pin]:
    return {text: Pin(key, _device(section.entries[text])) for text, key in section.keys.items()}


def _is_device(node: Node) -> bool:
    return isinstance(node, Scalar) or (isinstance(node, Mapping) and "device" in node.entries)


def _device(node: Node) -> Scalar:
    """A device's name, or an entry of the JSON report, which has it under `device`."""
    if isinstance(node, Mapping):
        node = node.require("device", "a pin")
    if not isinstance(node, Scalar) or not node.value:
        raise RewriteError("a pin names one device", node.span)
    return node


def plan_as_pins(plan: Plan, as_json: bool) -> str:
    document = {
        "version": VERSION,
        **({"after": str(plan.after)} if plan.after else {}),
        "nodes": {decision.name: decision.device for decision in plan.decisions},
    }
    if as_json:
        return json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    return yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)
