"""A finished plan, with all that its reports say."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from rewrite.engine.placement.devices import Device


class Decision(NamedTuple):
    name: str
    op: str
    device: str
    reason: str
    pinned: bool
    costs: dict[str, float]  # on each device that can run it; nodes that move together share theirs


class Transfer(NamedTuple):
    tensor: str
    source: str
    targets: tuple[str, ...]
    bytes: int
    seconds: float


class Flow(NamedTuple):
    """A tensor that is no constant. Nodes go by their places in `Plan.decisions`, or OUTSIDE."""

    tensor: str
    producer: int
    readers: tuple[int, ...]


class Misfits(NamedTuple):
    """Nodes that a required device refuses for one cause."""

    op: str
    cause: str
    where: str | None  # the file, line and column of the clause
    nodes: dict[str, str]  # by name, what each has instead

    def lines(self, most: int) -> list[str]:
        lines = [f"{len(self.nodes):,} {self.op}: {self.cause}"]
        lines[0] += f" ({self.where})" if self.where else ""
        shown = islice(self.nodes.items(), most)
        lines += [f"  {name}: {detail}" if detail else f"  {name}" for name, detail in shown]
        return lines + [f"  and {len(self.nodes) - most:,} more"] * (len(self.nodes) > most)

    def as_json(self) -> dict[str, Any]:
        return {**self._asdict(), "nodes": list(self.nodes), "details": list(self.nodes.values())}


@dataclass(frozen=True)
class Plan:
    strategy: str
    seconds: float
    gap: float  # of the search for `optimal`: the share that more time might still save
    totals: dict[str, float]  # by strategy
    devices: tuple[Device, ...]
    assumptions: list[str]
    decisions: list[Decision]
    transfers: list[Transfer]
    after: str | None  # the last phase that rewrote the graph before it was placed
    flows: list[Flow]
    required: str | None
    misfits: list[Misfits]

    @property
    def session_options(self) -> dict[str, str]:
        """What makes ONNX Runtime follow the nodes' `layer_ann`."""
        used = {decision.device for decision in self.decisions}
        kinds: dict[str, list[str]] = {}
        for device in (device for device in reversed(self.devices) if device.name in used):
            kinds.setdefault(device.kind, []).append(f"={device.name}")
        text = "; ".join(f"{kind}({', '.join(names)})" for kind, names in kinds.items())
        return {"session.layer_assignment_settings": text}

    def by_device(self) -> dict[str, dict[str, Any]]:
        nodes = Counter(decision.device for decision in self.decisions)
        seconds = {device.name: 0.0 for device in self.devices}
        for decision in self.decisions:
            seconds[decision.device] += decision.costs[decision.device]
        return {
            d.name: {"costs": d.costs, "nodes": nodes[d.name], "seconds": seconds[d.name]}
            for d in self.devices
        }

    def as_json(self) -> dict[str, Any]:
        return {
            "seconds": self.seconds,
            "strategy": self.strategy,
            "gap": self.gap,
            "totals": self.totals,
            "devices": self.by_device(),
            "assumptions": self.assumptions,
            "nodes": {
                name: {"op": op, "device": on, "reason": why, "pinned": pinned, "costs": costs}
                for name, op, on, why, pinned, costs in self.decisions
            },
            "transfers": [
                {"tensor": tensor, "from": source, "to": list(to), "bytes": size, "seconds": time}
                for tensor, source, to, size, time in self.transfers
            ],
            "onnxruntime": self.session_options,
            "required": self.required,
            "misfits": [each.as_json() for each in self.misfits],
        }


def duration(seconds: float) -> str:
    for unit, name in ((1.0, "s"), (1e-3, "ms"), (1e-6, "us")):
        if seconds >= 0.9995 * unit:
            return f"{seconds / unit:{'.3g' if seconds < 999 else ',.0f'}} {name}"
    return f"{seconds * 1e9:.3g} ns"
