"""Packed constants: made once for a session, and laid end to end in the order of their use."""

from collections.abc import Hashable
from weakref import WeakValueDictionary

import numpy as np

from rewrite.backend.body import Array, Value
from rewrite.backend.kernel import Packed
from rewrite.backend.layout import Layout
from rewrite.backend.runtime.memory import aligned, allocate, window

_SMALLEST_SLAB = 64 << 10
_LARGEST_SLAB = 256 << 20
_ALREADY = object()


class Constants:
    """Each block lasts as long as some plan holds it."""

    def __init__(self, expected_bytes: int) -> None:
        self._expected_bytes = expected_bytes
        self._slab_bytes = min(_SMALLEST_SLAB + expected_bytes * 3 // 2, _LARGEST_SLAB)
        self._free = allocate(0)
        self._blocks: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()

    def __reduce__(self) -> tuple[type["Constants"], tuple[int]]:
        """A copy starts empty: the plans that are copied with it bring their own blocks."""
        return Constants, (self._expected_bytes,)

    def packed(self, recipe: Packed) -> Array:
        if recipe.key is _ALREADY:
            return recipe.make()
        key = recipe.key, *map(token_of, recipe.sources)
        block = self._blocks.get(key)
        if block is None:
            array = np.asarray(recipe.make())
            block = self._take(array.nbytes) if recipe.sources else allocate(array.nbytes)
            block.view(array.dtype).reshape(array.shape)[...] = array
            self._blocks[key] = block
        return block

    def laid_out(self, value: Value, layout: Layout) -> Array:
        """A constant as it is, for a kernel that reads it like any other tensor."""
        key = layout, token_of(value)
        block = self._blocks.get(key)
        if block is None:
            size = layout.span * value.dtype.itemsize
            block = self._blocks[key] = allocate(size) if size < 256 else self._take(size)
            window(block, 0, value.dtype, layout)[...] = value.constant
        return block

    def _take(self, size: int) -> Array:
        if self._free.size < aligned(size):
            self._free = allocate(max(aligned(size), self._slab_bytes))
        block, self._free = self._free[:size], self._free[aligned(size) :]
        return block


def already_packed(block: Array) -> Packed:
    """The recipe for a block that `Constants.packed` has returned before."""
    return Packed(_ALREADY, (), lambda: block)


def token_of(value: Value) -> Hashable:
    """Stands for a constant without keeping its contents alive."""
    token: Hashable = value.facts.setdefault(Constants, object())
    return token
