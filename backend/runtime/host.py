"""Operations that have no kernel run in ONNX Runtime, with its optimisations off."""

import ctypes
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakSet

from rewrite.engine.ort import plain_options, plain_session
from rewrite.engine.resources import is_out_of_memory
from rewrite.grammar.errors import RewriteError

# Such as "/src/math.h:540 void ns::Iterator::Init(int, int) const [with T = float] ".
_SOURCE_LOCATION = re.compile(
    r"\S+\.(?:cc|h|cpp):\d+ (?:[\w:<>,&* ]+\([^()]*\)(?: const)? (?:\[with [^]]*\] )?)?"
)
_threaded: "WeakSet[HostSession]" = WeakSet()


class HostSession:
    """It opens on first use. `nodes` have the name and the op of each node that is called "#i#"."""

    def __init__(
        self, model: Callable[[], bytes | str], nodes: Sequence[tuple[str, str]], threads: int
    ) -> None:
        self._model, self._nodes, self._threads = model, nodes, threads
        self._opened: Any = None
        if threads > 1:
            _threaded.add(self)

    def run(self, names: Sequence[str], feeds: Mapping[str, Any]) -> list[Any]:
        try:
            self._opened = session = self._opened or self._open()
            return list(session.run(names, feeds))
        except RewriteError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no other root
            kind = MemoryError if is_out_of_memory(error) else RewriteError
            raise kind(self._explain(error)) from error

    def abandon(self) -> None:
        """Leak a session whose threads were lost in a fork: freeing it would wait for them."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._opened))
        self._opened = None

    def _open(self) -> Any:
        options = plain_options(self._threads)
        # Its threads must not spin on the cores that the next native dispatch needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_cpu_mem_arena = False  # an arena for each session would hoard memory
        return plain_session(self._model(), options=options)

    def _explain(self, error: Exception) -> str:
        """ONNX Runtime's complaint, about the user's node and without its source locations."""
        text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
        cause = _SOURCE_LOCATION.sub("", text.rpartition("Status Message: ")[2])
        if not self._nodes:
            named = re.search(r"running (\w+) node\. Name:'(.*?)' Status", text)
            return f"node '{named[2] or named[1]}' ({named[1]}): {cause}" if named else cause
        number = re.search(r"#(\d+)#", text)
        index = int(number[1]) if number else 0
        name, op = self._nodes[min(index, len(self._nodes) - 1)]
        cause = cause.replace(f"#{index}#", name)
        if number is None and len({name for name, _ in self._nodes}) > 1:
            return f"ONNX Runtime cannot run the nodes from '{name}' on: {cause}"
        return f"node '{name}' ({op}): {cause}"


def _after_fork() -> None:
    for run in _threaded:
        run.abandon()


os.register_at_fork(after_in_child=_after_fork)
