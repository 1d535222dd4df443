"""A planned model as data: all that it takes to run it, and nothing of rules or graphs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rewrite.backend.body import Array
from rewrite.backend.runtime.signature import Signature


class Pins(NamedTuple):
    """What a plan is told, where the usual one has met something that it did not expect."""

    sizes: Mapping[str, int]
    ranks: Mapping[str, int]
    off: Mapping[str, bool] = {}  # the switches that are false


NO_PINS = Pins({}, {})


class Inlet(NamedTuple):
    """A tensor from the caller or the host. Its address and then its sizes go into registers."""

    name: str
    dtype: str
    rank: int | None  # None: the program was planned without it
    first: int
    is_read: bool  # or else only its sizes are


class Outlet(NamedTuple):
    """A tensor for the caller or the host, which is row-major in one of the blocks."""

    name: str
    dtype: str
    block: int
    offset: int  # a register, like the sizes
    sizes: Sequence[int]


class Guard(NamedTuple):
    """A check of what the plan has taken for granted."""

    place: str
    sizes: Mapping[str, int]  # the registers of those that it is about, by name


class Need(NamedTuple):
    """A check that a block is large enough."""

    block: int
    size: int  # a register


class KernelCall(NamedTuple):
    dispatch: int
    kind: str
    tasks: int  # a register, like the operations
    ops: int
    integer: bool
    faults: Sequence[str]
    weight_bytes: int  # packed


class HostPart(NamedTuple):
    """A model for ONNX Runtime, which runs at a pause."""

    model: Array  # serialized
    constants: Mapping[str, Array]  # those that did not fit into it
    inputs: Sequence[str]
    outputs: Sequence[str]
    given: Sequence[Outlet]  # the inputs that kernels make
    results: Sequence[Inlet]  # the outputs that kernels read
    done: Sequence[str]  # earlier outputs that nothing needs any more
    nodes: Sequence[tuple[str, str]]  # the name and the op of each, for messages
    kinds: Sequence[tuple[int, str]]  # dispatches, with their ops
    withheld: Sequence[str]  # optimisers that it cannot be trusted to


class WholeModel(NamedTuple):
    """The model for one session of ONNX Runtime, where that is quicker than the program."""

    model: Array  # serialized
    nodes: Sequence[tuple[str, str]]  # the name and the op of each
    below: float  # it serves inputs with fewer elements in all; at infinity there is no program
    withheld: Sequence[str]  # as for a part


def _empty() -> Array:
    return np.zeros(0, np.int64)


@dataclass
class Executable:
    """The dictionaries say, by position, what an instruction is for."""

    signature: Signature = field(default_factory=Signature)
    instructions: Array = field(default_factory=_empty)  # see `machine.Opcode`
    arguments: Array = field(default_factory=_empty)
    registers: Array = field(default_factory=_empty)  # as a run finds them
    kernels: list[str] = field(default_factory=list)  # their symbols
    objects: list[bytes] = field(default_factory=list)  # their code
    weights: list[Array] = field(default_factory=list)
    slabs: list[int] = field(default_factory=list)  # the register with the address of each of those
    # Memory that the caller gives: a register for the address, and the next for the size.
    blocks: list[int] = field(default_factory=list)
    inputs: list[Inlet] = field(default_factory=list)
    outputs: list[Outlet] = field(default_factory=list)
    constant_outputs: dict[str, Array] = field(default_factory=dict)
    guards: dict[int, Guard] = field(default_factory=dict)
    needs: dict[int, Need] = field(default_factory=dict)
    calls: dict[int, KernelCall] = field(default_factory=dict)
    hosts: dict[int, HostPart] = field(default_factory=dict)
    dispatches: list[tuple[str, str]] = field(default_factory=list)  # names and devices
    whole: WholeModel | None = None
    switches: list[str] = field(default_factory=list)  # inputs that it serves one setting of
    is_random: bool = False
    quantizes: bool = False  # it rounds to a grid, so that tiny differences can grow to whole steps
