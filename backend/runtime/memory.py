"""Aligned memory, with the slack that kernels may read, on huge pages where that pays."""

import ctypes
import mmap
from contextlib import suppress
from typing import Any

import numpy as np

from rewrite.backend.body import Array
from rewrite.backend.kernel import ALIGNMENT, SLACK
from rewrite.backend.layout import Layout

HUGE_PAGE = 2 << 20
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc only


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def address(array: Array) -> int:
    return int(array.ctypes.data)


def has_slack(end: int) -> bool:
    """Kernels may read a little past a tensor's end, which is safe within its last page."""
    return -end % mmap.PAGESIZE >= SLACK


def allocate(size: int) -> Array:
    """`size` zero bytes. Large blocks take no memory until they are touched."""
    if size < HUGE_PAGE // 2:
        alignment, block = ALIGNMENT, np.zeros(size + SLACK + ALIGNMENT, np.uint8)
    else:
        length = aligned(size + SLACK, HUGE_PAGE) + HUGE_PAGE
        try:
            pages = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError) as error:
            raise MemoryError(f"cannot allocate {size:,} bytes") from error
        with suppress(OSError, AttributeError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        alignment, block = HUGE_PAGE, np.frombuffer(pages, np.uint8)
    start = -address(block) % alignment
    return block[start : start + size]


def uninitialised(size: int) -> Array:
    """From the C library, which hands back warm pages that an earlier result has freed."""
    block = np.empty(size + SLACK + ALIGNMENT, np.uint8)
    return block[-address(block) % ALIGNMENT :][:size]


def return_freed_memory() -> None:
    """The C library keeps freed weights for reuse, but packed ones go to pages of their own."""
    if _malloc_trim is not None:
        _malloc_trim(0)


def window(memory: Array, offset: int, dtype: np.dtype[np.generic], layout: Layout) -> Array:
    """The tensor that lies `offset` bytes into `memory`."""
    shape: Any = layout.shape
    strides: Any = [step * dtype.itemsize for step in layout.strides]
    return np.ndarray(shape, dtype, memory.data, offset, strides)
