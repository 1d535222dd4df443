"""At new shapes, a model's repeated layers are lowered once between them.

Two bodies are twins if they differ only in their weights, and last had the same shapes, kernels
and Params. If one keeps its kernels and packed data at the new shapes, then so does the other, and
it needs only the first one's sizes and layouts.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from rewrite.backend import jit
from rewrite.backend.body import Array, Body, Value
from rewrite.backend.kernel import Arg, Kernel, Packed, Param, Read, Unsupported, Write
from rewrite.backend.layout import Layout
from rewrite.backend.runtime.constants import Constants, already_packed, token_of
from rewrite.backend.target import Target

Lowered = Sequence[Kernel] | Unsupported

_MOST_STEERING = 64  # elements of a constant such as axes or pads


@dataclass(frozen=True)
class Precedent:
    """How a body was last lowered. It keeps no unpacked weight alive."""

    situation: Hashable  # shapes, layouts and steering constants
    code: tuple[str, ...]
    params: tuple[int, ...]  # which may follow from any constant, such as Resize's scales
    packed: tuple[Hashable, ...]  # what identifies each block
    blocks: tuple[Array, ...]


Precedents = dict[Hashable, Precedent]


class Twins:
    """Stands before a lowerer for the length of one plan."""

    def __init__(self, precedents: Precedents, constants: Constants, target: Target) -> None:
        self._precedents, self._constants, self._target = precedents, constants, target
        self._leaders: dict[Hashable, tuple[Sequence[Value], Sequence[Kernel]]] = {}

    def lower(
        self, body: Body, layouts: Mapping[Value, Layout], afresh: Callable[[], Lowered]
    ) -> Lowered:
        if not any(value.varying for value in body.inputs):
            return afresh()
        values = [*body.operands, *(value for node in body.nodes for value in node.outputs)]
        constants = [value for value in body.operands if value.constant is not None]
        identity = body.structure, *(token_of(v) for v in constants if not _steers(v))
        situation = (
            *((value.shape, value.varying) for value in values),
            *(layout.strides for layout in layouts.values()),
            *(v.constant.tobytes() for v in constants if v.constant is not None and _steers(v)),
        )
        last = self._precedents.get(identity)
        move = last and (body.structure, last.situation, last.code, last.params, situation)
        if last and (leader := self._leaders.get(move)):
            self._precedents[identity] = replace(
                last, situation=situation, params=_params(leader[1])
            )
            return _followed(*leader, values, last.blocks)

        kernels = afresh()
        if isinstance(kernels, Unsupported) or _invents_constants(kernels, constants):
            return kernels
        now = self._precedents[identity] = self._precedent(situation, kernels)
        if last and (last.code, last.packed) == (now.code, now.packed):
            self._leaders[move] = values, kernels
        self._leaders[body.structure, situation, now.code, now.params, situation] = values, kernels
        return kernels

    def _precedent(self, situation: Hashable, kernels: Sequence[Kernel]) -> Precedent:
        recipes = [arg for kernel in kernels for arg in kernel.args if isinstance(arg, Packed)]
        return Precedent(
            situation,
            tuple(jit.digest_of(kernel, self._target) for kernel in kernels),
            _params(kernels),
            tuple((recipe.key, *map(token_of, recipe.sources)) for recipe in recipes),
            tuple(map(self._constants.packed, recipes)),
        )


def _params(kernels: Sequence[Kernel]) -> tuple[int, ...]:
    return tuple(arg.value for kernel in kernels for arg in kernel.args if isinstance(arg, Param))


def _steers(constant: Value) -> bool:
    """Whether sizes may follow from its contents. One without a name was made for this plan."""
    is_index = constant.dtype.kind == "i" and constant.dtype.itemsize >= 4
    return not constant.name or (is_index and constant.size <= _MOST_STEERING)


def _invents_constants(kernels: Sequence[Kernel], constants: Sequence[Value]) -> bool:
    read = (arg.value for kernel in kernels for arg in kernel.args if isinstance(arg, Read))
    return any(value.constant is not None and value not in constants for value in read)


def _followed(
    theirs: Sequence[Value], kernels: Sequence[Kernel], ours: Sequence[Value], own: Sequence[Array]
) -> list[Kernel]:
    """A twin's kernels, on our values and our `own` packed data."""
    mapped, blocks = dict(zip(theirs, ours, strict=True)), iter(own)

    def value(their: Value) -> Value:
        if their not in mapped:  # passed from one kernel to the next
            mapped[their] = replace(their, facts={})
        return mapped[their]

    def argument(arg: Arg) -> Arg:
        match arg:
            case Read():
                return Read(value(arg.value), arg.layout)
            case Write():
                return Write(value(arg.value), arg.layout, tuple(map(value, arg.over)))
            case Packed():
                return already_packed(next(blocks))
        return arg

    return [replace(kernel, args=tuple(map(argument, kernel.args))) for kernel in kernels]
