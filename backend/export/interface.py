"""What `model.h` declares, as numbers. Stored folders rely on them, so they never change."""

from enum import IntEnum

import onnx_ir as ir

OBJECT, HEADER, WEIGHTS, EXAMPLE = "model.o", "model.h", "model.weights", "run.c"

# A tensor is a record of 64-bit words, which ends in room for the sizes.
NAME, DATA, CAPACITY, OWNED, TYPE, RANK, SHAPE = range(7)
LEAST_MAX_RANK = 8
MESSAGE_BYTES = 512
MAX_THREADS = 1024

# A tensor's type is ONNX's number for it.
TYPES = frozenset(
    ir.DataType[name]
    for name in (
        *("BOOL", "FLOAT16", "FLOAT", "DOUBLE"),
        *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)),
    )
)


class Status(IntEnum):
    OK = 0
    ARGUMENT = 1
    CPU = 2
    FILE = 3
    WEIGHTS = 4
    MEMORY = 5
    TYPE = 6
    SHAPE = 7
    CAPACITY = 8
    UNSUPPORTED = 9
    VALUE = 10
