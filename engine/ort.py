"""The one place that imports ONNX Runtime, so that its telemetry is off before it loads."""

import importlib
import os
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = ["op_schemas", "ort", "plain_options", "plain_session", "quantization"]


class _OnFirstUse:
    """It takes 20 MB, and a model that runs natively throughout may never need it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("onnxruntime"), name)


ort = _OnFirstUse()


def plain_options(threads: int = 1) -> Any:
    """Options under which each node runs as written: ONNX Runtime's own fusions can be wrong."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # Without VNNI, u8 x s8 products saturate unless this is set.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return options


def plain_session(model: bytes | str, threads: int = 1) -> Any:
    """An unoptimised CPU session on a serialized model or a model's path."""
    return ort.InferenceSession(model, plain_options(threads), ["CPUExecutionProvider"])


def op_schemas() -> Any:
    """The schemas of all its ops, its own among them."""
    return ort.capi.onnxruntime_pybind11_state.get_all_operator_schema()


def quantization() -> Any:
    """ONNX Runtime's quantizer, which is slow to import."""
    from onnxruntime import quantization  # noqa: TID251

    return quantization
