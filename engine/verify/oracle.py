"""The oracle: ONNX Runtime with its optimisations off."""

import re
from collections.abc import Mapping
from typing import Any

import onnx
from numpy.typing import NDArray

from rewrite.engine.ort import plain_session

Array = NDArray[Any]
Feed = Mapping[str, Array]


class CannotRun(Exception):
    """ONNX Runtime refuses a model, or fails on an input."""

    @property
    def lacks_kernel(self) -> bool:
        """The model is valid, but an op of it is not implemented for its types."""
        return "NOT_IMPLEMENTED" in str(self)


class Oracle:
    """A model, loaded so that each node runs as written."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        try:
            self._session = plain_session(model.SerializeToString())
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise CannotRun(one_line(error)) from error

    def run(self, feed: Feed) -> list[Array]:
        """The model's outputs, in order."""
        try:
            outputs: list[Array] = self._session.run(None, dict(feed))
        except Exception as error:
            raise CannotRun(one_line(error)) from error
        return outputs


def one_line(error: Exception) -> str:
    """The message without the C++ file and signature that ONNX Runtime puts before its cause."""
    return re.sub(r"/\S+\.(?:h|cc):\d+ [^(]*\(.*?\) ", "", " ".join(str(error).split()))[:400]
