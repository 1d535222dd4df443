"""The one place that imports ONNX Runtime, so that its telemetry is off before it loads."""

import importlib
import os
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = ["on_cpu", "op_schemas", "ort", "plain_options", "plain_session", "session_module"]

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class _OnFirstUse:
    """It takes 20 MB, and many commands never need it."""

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
    return options


def plain_session(
    model: bytes | str, threads: int = 1, options: Any = None, withheld: Collection[str] = ()
) -> Any:
    """A CPU session on a serialized model or a model's path, exact on every CPU.

    It is unoptimised, unless `options` ask for optimisers that are not `withheld`.
    """
    options = options or plain_options(threads)
    if saturates():
        from rewrite.engine.exact_products import without_saturation

        if isinstance(model, str):
            options.add_session_config_entry(_DATA_FOLDER, str(Path(model).absolute().parent))
        serialized = Path(model).read_bytes() if isinstance(model, str) else model
        model = without_saturation(serialized) or model
    return on_cpu(model, options, withheld)


def on_cpu(model: bytes | str, options: Any, withheld: Collection[str] = ()) -> Any:
    return session_module().InferenceSession(
        model, options, ["CPUExecutionProvider"], disabled_optimizers=withheld, enable_fallback=0
    )


def session_module() -> Any:
    """Where its own classes are, even once `rewrite.Session` has been put in their place."""
    return ort.capi.onnxruntime_inference_collection


@cache
def saturates() -> bool:
    """Whether it sums pairs of uint8 x int8 products in 16 bits, as it does without VNNI.

    Its own cure, `session.x64quantprecision`, is a graph optimisation, and is off with the rest.
    """
    import numpy as np
    import onnx

    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 13]>
        probe (uint8[4,16] a, int8[16,16] b) => (int32[4,16] y) { y = MatMulInteger(a, b) }""")
    feed = {"a": np.full((4, 16), 255, np.uint8), "b": np.full((16, 16), 127, np.int8)}
    (sums,) = on_cpu(model.SerializeToString(), plain_options()).run(None, feed)
    return bool((sums != 16 * 255 * 127).any())


def op_schemas() -> Any:
    """The schemas of all its ops, its own among them."""
    return ort.capi.onnxruntime_pybind11_state.get_all_operator_schema()
