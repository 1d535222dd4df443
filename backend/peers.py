"""Other runtimes at their fastest, and timing them side by side with ours."""

import importlib.util
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rewrite.backend.target import cpu_features
from rewrite.engine.graph.prepare import inline_functions
from rewrite.engine.io.files import load_model, to_proto
from rewrite.engine.io.loading import TEXT_SUFFIX
from rewrite.engine.ort import on_cpu, ort, plain_session
from rewrite.grammar.errors import RewriteError

Feeds = Mapping[str, Any]
Run = Callable[[Feeds], Sequence[Any]]

# A runtime's idle threads spin for a while, on the cores that the next one is about to need.
_SETTLE_SECONDS = 0.03
_BURST_SECONDS = 0.1


def _source(path: Path) -> str | bytes:
    """A model in a form that the peers read."""
    if path.suffix.lower() == TEXT_SUFFIX:
        return to_proto(load_model(path)).SerializeToString()
    return str(path)


def open_oracle(path: Path) -> Run:
    """ONNX Runtime with its optimisations off."""
    session = plain_session(_source(path))
    return lambda feeds: session.run(None, feeds)


def fastest_session(source: str | bytes, threads: int) -> Any:
    """ONNX Runtime with its optimisations on."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs only
    return on_cpu(source, options)


def open_onnxruntime(path: Path, threads: int) -> Run:
    session = fastest_session(_source(path), threads)
    return lambda feeds: session.run(None, feeds)


def open_openvino(path: Path, threads: int) -> Run:
    os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX512_CORE_BF16")  # VNNI, but no AMX
    # OpenVINO reports its import over the network, unless it fails to import this package.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    try:
        model = core.read_model(_source(path))
    except RuntimeError:  # it refuses local functions
        flat = load_model(path)
        inline_functions(flat)
        model = core.read_model(to_proto(flat).SerializeToString())
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,  # it would pin the calling thread for everyone
    }
    compiled = core.compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    names = {name for port in compiled.inputs for name in port.get_names()}

    def run(feeds: Feeds) -> Sequence[Any]:
        used = {name: array for name, array in feeds.items() if name in names}
        return list(request.infer(used, share_inputs=True).to_tuple())

    return run


PEERS: dict[str, Callable[[Path, int], Run]] = {
    "onnxruntime": open_onnxruntime,
    "openvino": open_openvino,
}


def installed_peers() -> list[str]:
    return [name for name in PEERS if importlib.util.find_spec(name)]


def check_peers(names: Sequence[str]) -> None:
    for name in names:
        if name not in PEERS:
            raise RewriteError(f"unknown runtime {name!r}; choose from {', '.join(PEERS)}")
        if name not in installed_peers():
            raise RewriteError(f"{name} is not installed")


def caveat() -> str | None:
    """What makes a comparison on this CPU unlike others."""
    if "amx-int8" in cpu_features():
        return "This CPU has AMX. OpenVINO is held to VNNI; ONNX Runtime has no such setting."
    return None


@dataclass(frozen=True)
class Timing:
    seconds: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        """The distance between the quartiles, as a share of the median."""
        low, high = np.percentile(self.seconds, [25, 75])
        return float(high - low) / self.median


def interleaved(runs: Mapping[str, Run], feeds: Feeds, seconds: float) -> dict[str, Timing]:
    """Time each runtime for about `seconds`, in short turns, so that all meet the same noise."""
    found: dict[str, list[float]] = {name: [] for name in runs}
    turns = max(3, round(seconds / _BURST_SECONDS))
    for _ in range(turns):
        for name, run in runs.items():
            settled = time.perf_counter() + min(_SETTLE_SECONDS, seconds / turns)
            while time.perf_counter() < settled:  # also brings its weights back into the caches
                run(feeds)
            began = now = time.perf_counter()
            while now - began < seconds / turns:
                before = now
                run(feeds)
                now = time.perf_counter()
                found[name].append(now - before)
    return {name: Timing(times) for name, times in found.items()}


def relative_error(outputs: Sequence[Any], wanted: Sequence[Any]) -> float:
    """The largest relative L2 distance of any output; infinite if one differs in kind or shape."""
    if len(outputs) != len(wanted):
        return float("inf")
    return max(map(_distance, outputs, wanted), default=0.0)


def _distance(have: Any, want: Any) -> float:
    if isinstance(want, list):
        return relative_error(have, want) if isinstance(have, list) else float("inf")
    if isinstance(want, dict) and isinstance(have, dict) and list(have) == list(want):
        have, want = list(have.values()), list(want.values())
    have, want = np.asarray(have), np.asarray(want)
    if have.shape != want.shape or want.dtype.kind not in "biuf":
        return 0.0 if np.array_equal(have, want) else float("inf")
    have, want = have.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want)
    if not np.array_equal(have[~finite], want[~finite], equal_nan=True):
        return float("inf")
    gap = np.linalg.norm(have[finite] - want[finite])
    return float(np.nan_to_num(gap / (np.linalg.norm(want[finite]) or 1.0), nan=np.inf))
