"""Packed constants: each made once, and all laid end to end in the order of their use."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from rewrite.backend.body import Array
from rewrite.backend.kernel import Packed
from rewrite.backend.runtime.memory import aligned, allocate, return_freed_memory

_SMALLEST_SLAB = 64 << 10
_LARGEST_SLAB = 256 << 20
_RETURNED_AT_ONCE = 4 << 20  # bytes


class Block(NamedTuple):
    slab: int
    offset: int
    size: int


class Constants:
    def __init__(self, expected_bytes: int) -> None:
        self._slab_bytes = min(_SMALLEST_SLAB + expected_bytes * 3 // 2, _LARGEST_SLAB)
        self._slabs: list[Array] = []
        self._used: list[int] = []
        self._blocks: dict[Hashable, Block] = {}
        self._made = 0

    def block(self, recipe: Packed) -> Block:
        tokens = (value.facts.setdefault(Constants, object()) for value in recipe.sources)
        if (key := (recipe.key, *tokens)) not in self._blocks:
            array = np.asarray(recipe.make())
            if not self._slabs or self._used[-1] + array.nbytes > self._slabs[-1].size:
                self._slabs.append(allocate(max(array.nbytes, self._slab_bytes)))
                self._used.append(0)
            block = self._blocks[key] = Block(len(self._slabs) - 1, self._used[-1], array.nbytes)
            place = self._slabs[-1][block.offset :][: block.size]
            place.view(array.dtype).reshape(array.shape)[...] = array
            self._used[-1] += aligned(block.size)
            self._made += block.size
            if self._made > _RETURNED_AT_ONCE:
                return_freed_memory()
                self._made = 0
        return self._blocks[key]

    def slabs(self) -> list[Array]:
        return [slab[:used] for slab, used in zip(self._slabs, self._used, strict=True)]
