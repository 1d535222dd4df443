"""Pin files, which force nodes onto devices: reading one, and writing a plan as one."""

import json
from dataclasses import dataclass
from pathlib import Path

import yaml

from rewrite.engine.language.rule import Phase
from rewrite.engine.placement.plan import Plan
from rewrite.grammar.document import Mapping, Node, Scalar, as_mapping, as_scalar, read_document
from rewrite.grammar.errors import RewriteError

VERSION = 1
_PHASES = [phase.value for phase in Phase if phase != Phase.PLACE]


@dataclass(frozen=True, eq=False)
class Pin:
    key: Scalar  # a node's name, or an op type
    device: Scalar


@dataclass(frozen=True)
class Pins:
    nodes: dict[str, Pin]
    ops: dict[str, Pin]
    after: Phase | None = None  # they hold once this phase has ended; None: from the start


def read_pins(path: Path) -> Pins:
    file = as_mapping(read_document(path), "a pin file")
    file.allow(("version", "after", "nodes", "ops"), "a pin file")
    version, after = (file.entries.get(key) for key in ("version", "after"))
    if version and (number := as_scalar(version, "version").value) != str(VERSION):
        message = f"this release reads pin files of version {VERSION}, not '{number}'"
        raise RewriteError(message, version.span)
    phase = after and as_scalar(after, "after").value
    if after and phase not in _PHASES:
        raise RewriteError(f"'after:' is one of {', '.join(_PHASES)}, not '{phase}'", after.span)
    return Pins(_section(file, "nodes"), _section(file, "ops"), Phase(phase) if phase else None)


def _section(file: Mapping, name: str) -> dict[str, Pin]:
    if name not in file.entries:
        return {}
    section = as_mapping(file.entries[name], f"'{name}:'")
    return {text: Pin(key, _device(section.entries[text])) for text, key in section.keys.items()}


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
        **({"after": plan.after.value} if plan.after else {}),
        "nodes": {decision.name: decision.device for decision in plan.decisions},
    }
    if as_json:
        return json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    return yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)
