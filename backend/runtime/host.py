"""What has no kernel, or is quicker without, runs in ONNX Runtime."""

import ctypes
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakSet

from rewrite.backend.runtime.host_optimisers import WITHHELD
from rewrite.engine.ort import on_cpu, ort, plain_options, plain_session
from rewrite.engine.resources import is_out_of_memory
from rewrite.grammar.errors import RewriteError

# Such as "/src/math.h:540 void ns::Iterator::Init(int, int) const [with T = float] ".
_SOURCE_LOCATION = re.compile(
    r"\S+\.(?:cc|h|cpp):\d+ (?:[\w:<>,&* ]+\([^()]*\)(?: const)? (?:\[with [^]]*\] )?)?"
)
_threaded: "WeakSet[HostSession]" = WeakSet()


class HostSettings(NamedTuple):
    threads: int = 1
    level: int = 99  # of graph optimisation, as ONNX Runtime numbers them
    withheld: Sequence[str] = ()  # optimisers, beyond those that are not trusted
    config: Mapping[str, str] = {}
    given: Any = None  # the caller's SessionOptions, which may bring ops of their own

    def without(self, optimisers: Sequence[str]) -> "HostSettings":
        return self._replace(withheld=(*self.withheld, *optimisers))


class HostSession:
    """It opens on first use.

    A part of a model has `nodes`: the name and the op of each node that is called "#i#".
    """

    def __init__(
        self,
        model: Callable[[], bytes | str],
        settings: HostSettings,
        nodes: Sequence[tuple[str, str]] = (),
    ) -> None:
        self._model, self._settings, self._nodes = model, settings, nodes
        self._opened: Any = None
        self._run: Any = None
        if settings.threads > 1 or settings.given is not None:
            _threaded.add(self)

    def run(self, names: Sequence[str], feeds: Mapping[str, Any]) -> list[Any]:
        try:
            results: list[Any] = (self._run or self.opened()._sess.run)(names, feeds, None)
        except RewriteError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no other root
            kind = MemoryError if is_out_of_memory(error) else RewriteError
            raise kind(self._explain(error)) from error
        return results

    def opened(self) -> Any:
        """ONNX Runtime's session."""
        if (session := self._opened) is None:
            session = self._opened = self._open()
            self._run = session._sess.run  # past its wrapper's checks, which ours have made
        return session

    def abandon(self) -> None:
        """Leak a session whose threads were lost in a fork: freeing it would wait for them."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._opened))
        self._opened = self._run = None

    def _open(self) -> Any:
        model, settings = self._model(), self._settings
        withheld = WITHHELD.union(settings.withheld)
        with suppress(Exception):  # an optimiser may refuse what runs as it is written
            return plain_session(model, options=self._options(settings.level), withheld=withheld)
        try:
            return plain_session(model, options=self._options(0))
        except Exception:
            if settings.given is None:
                raise
        if isinstance(model, str):  # `plain_session` would write its folder into the options
            return on_cpu(model, settings.given, withheld)
        return plain_session(model, options=settings.given, withheld=withheld)

    def _options(self, level: int) -> Any:
        options = plain_options(self._settings.threads)
        options.graph_optimization_level = ort.GraphOptimizationLevel(level)
        options.enable_mem_pattern = False  # it would keep a plan for every shape that it meets
        config = dict(self._settings.config)
        if self._nodes:
            # Its threads must not spin on the cores that the next native dispatch needs.
            config["session.force_spinning_stop"] = "1"
            options.enable_cpu_mem_arena = False  # an arena for each part would hoard memory
        for key, value in config.items():
            options.add_session_config_entry(key, value)
        return options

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
