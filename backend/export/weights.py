"""The file `model.weights`: a header, a description in JSON, the packed weights, and a trailer.

The object compares the start of the header and the trailer with its own copies, and maps the rest
unread. The description, and a seal over it and the object, are for `Session`.
"""

import json
import struct
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

from rewrite.backend.body import Array
from rewrite.backend.export.interface import OBJECT
from rewrite.backend.kernel import SLACK
from rewrite.backend.runtime.memory import aligned
from rewrite.grammar.errors import RewriteError

MAGIC = b"\x89rewrite"
VERSION = 1
IDENTITY_BYTES = 16
# The magic, the version, the identity, the seal, and the bytes of the description.
_HEADER = struct.Struct("<8sQ16s16sQ")
_PAGE = 4096


class WeightsFile:
    def __init__(self, description: dict[str, Any], slabs: Sequence[Array], code: bytes) -> None:
        """Other `slabs` or other `code` give it another identity."""
        self._description, self._slabs = json.dumps(description).encode(), slabs
        start = aligned(_HEADER.size + len(self._description), _PAGE)
        *self.offsets, end = accumulate((aligned(slab.size) for slab in slabs), initial=start)
        self.size = end + SLACK + IDENTITY_BYTES
        state = xxhash.xxh3_128(self._description + code)
        for slab in slabs:
            state.update(slab.data)
        self.identity = state.digest()
        self.start = MAGIC + struct.pack("<Q", VERSION) + self.identity

    def write(self, file: BinaryIO, object_file: bytes) -> None:
        seal = xxhash.xxh3_128_digest(self._description + object_file)
        file.write(_HEADER.pack(MAGIC, VERSION, self.identity, seal, len(self._description)))
        file.write(self._description)
        parts: list[bytes | memoryview] = [*(slab.data for slab in self._slabs), self.identity]
        for offset, part in zip([*self.offsets, self.size - IDENTITY_BYTES], parts, strict=True):
            file.write(bytes(offset - file.tell()))
            file.write(part)


def description_in(path: Path, object_file: bytes) -> Any:
    """Raises RewriteError unless the two files were made together, and are as they were."""
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
        if not header.startswith(MAGIC) or len(header) < _HEADER.size:
            raise RewriteError(f"{path}: it is not a file of compiled weights, or is cut short")
        _, version, _, seal, length = _HEADER.unpack(header)
        if version != VERSION:
            raise RewriteError(
                f"{path}: it has format version {version}, and this release reads {VERSION}"
            )
        description = file.read(min(length, path.stat().st_size))
    if seal != xxhash.xxh3_128_digest(description + object_file):
        raise RewriteError(f"{path}: it belongs to another {OBJECT}, or one of them is damaged")
    return json.loads(description)
