"""Just enough of protobuf's wire format to move large weights around the protobuf library.

Parsing or serializing a whole model holds every weight two or three times over.
"""

from collections.abc import Iterator

import onnx
from google.protobuf.message import DecodeError

from rewrite.engine.graph.constants import Array
from rewrite.engine.io.storage import DataFile

LARGE_BYTES = 16 * 1024

GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_WINDOW = 64 * 1024


def field_header(number: int, length: int) -> bytes:
    """What precedes `length` bytes of the field `number`."""
    header = bytearray()
    for value in (number << 3 | _DELIMITED, length):
        while value > 0x7F:
            header.append(value & 0x7F | 0x80)
            value >>= 7
        header.append(value)
    return bytes(header)


def read_apart(file: DataFile, bare: bool = False) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """A model without the data of its main graph's large initializers, and that data by name.

    With `bare`, the data is not read.
    """
    reader = _Reader(file)
    model = onnx.ModelProto()
    weights = {}
    rest, graphs = reader.split(0, file.size, GRAPH, 0)
    model.MergeFromString(rest)
    for graph in graphs:
        rest, tensors = reader.split(*graph, INITIALIZER, LARGE_BYTES)
        model.graph.MergeFromString(rest)
        for tensor in tensors:
            rest, data = reader.split(*tensor, RAW_DATA, 0)
            header = model.graph.initializer.add()
            header.MergeFromString(rest)
            for start, end in () if bare else data:
                weights[header.name] = file.read(start, end - start)
    return model, weights


class _Reader:
    def __init__(self, file: DataFile) -> None:
        self._file = file
        self._window = b""
        self._window_start = 0

    def split(
        self, start: int, end: int, number: int, least: int
    ) -> tuple[bytes, list[tuple[int, int]]]:
        """A message without its fields `number` of `least` bytes or more, and where those lie."""
        kept, taken = [], []
        for tag, field_start, content, field_end in self._fields(start, end):
            if tag == number << 3 | _DELIMITED and field_end - content >= least:
                kept.append(self._file.read(start, field_start - start).data)
                taken.append((content, field_end))
                start = field_end
        kept.append(self._file.read(start, end - start).data)
        return b"".join(kept), taken

    def _fields(self, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        while position < end:
            start = position
            tag, content = self._varint(position)
            kind = tag & 7
            if kind == _DELIMITED:
                length, content = self._varint(content)
                position = content + length
            elif kind == _VARINT:
                position = self._varint(content)[1]
            else:
                position = content + (8 if kind == _FIXED64 else 4)
            if position > end or tag < 8 or kind not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
                raise DecodeError
            yield tag, start, content, position

    def _varint(self, position: int) -> tuple[int, int]:
        index = position - self._window_start
        if not 0 <= index <= len(self._window) - 10:
            length = min(_WINDOW, self._file.size - position)
            self._window = self._file.read(position, length).tobytes()
            self._window_start, index = position, 0
        value = 0
        for count, byte in enumerate(self._window[index : index + 10]):
            value |= (byte & 0x7F) << 7 * count
            if byte < 0x80:
                return value, position + count + 1
        raise DecodeError
