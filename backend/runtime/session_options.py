"""What a caller's `onnxruntime.SessionOptions` ask for.

Much of it cannot be read back, so ONNX Runtime is given a small model with the same names, and
shows what the options do to it.
"""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx import helper
from onnx.external_data_helper import uses_external_data

from rewrite.backend.runtime.host import HostSettings
from rewrite.backend.runtime.host_optimisers import WITHHELD
from rewrite.engine.io.files import load_model, to_proto
from rewrite.engine.io.loading import TEXT_SUFFIX
from rewrite.engine.io.storage import DataFile
from rewrite.engine.io.wire import read_apart
from rewrite.engine.ort import on_cpu, ort, plain_session, session_module
from rewrite.engine.resources import physical_cores
from rewrite.grammar.errors import RewriteError

CPU = "CPUExecutionProvider"
_HARMLESS = [CPU, "AzureExecutionProvider"]  # every build lists the second, which runs no node
_PASSED_ON = ("session.set_denormal_as_zero", "session.intra_op.allow_spinning")
_STAND_IN = [0, 7, 11]  # the shape of each weight in the small model

Sizes = Mapping[str, Mapping[int, int]]  # by input and axis


class Wishes(NamedTuple):
    host: HostSettings
    sizes: Sizes

    def as_options(self) -> Any:
        if self.host.given is not None:
            return self.host.given
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.host.threads
        options.graph_optimization_level = ort.GraphOptimizationLevel(self.host.level)
        return options


class OnlyForOnnxRuntime(Exception):
    """Its text is the reason."""


def check_providers(providers: Any, provider_options: Any, options: Any = None) -> None:
    """Warns, in ONNX Runtime's words, of each that is not the CPU."""
    try:
        session_module().check_and_normalize_provider_args(providers, provider_options, _HARMLESS)
    except ValueError as error:
        raise RewriteError(str(error)) from error
    if options is not None and options.has_providers():
        warnings.warn(f"the providers in sess_options are ignored; {CPU} is used", stacklevel=5)


def threads_of(options: Any) -> int:
    """As in ONNX Runtime, 0 stands for one on each physical core."""
    if not isinstance(options, ort.SessionOptions):
        raise RewriteError(f"sess_options are SessionOptions, not {type(options).__name__}")
    return max(int(options.intra_op_num_threads), 0) or physical_cores()


def wishes_of(options: Any, source: object, host: HostSettings) -> Wishes:
    """`source` is a model, its bytes or its path. Raises OnlyForOnnxRuntime."""
    if _first_bytes(source)[4:] == b"ORTM":
        raise OnlyForOnnxRuntime("the model is in ONNX Runtime's own format")
    if options is None or (graph := _outline(source)) is None:
        return Wishes(host, {})
    if not isinstance(source, Path) and any(map(uses_external_data, graph.initializer)):
        raise OnlyForOnnxRuntime("only the options can tell where the model's external data is")
    for name in ("enable_profiling", "optimized_model_filepath"):
        if getattr(options, name):
            raise OnlyForOnnxRuntime(f"{name} asks about ONNX Runtime's own work")
    config = {}
    for key in _PASSED_ON:
        with suppress(RuntimeError):  # it is not set
            config[key] = options.get_session_config_entry(key)
    level = int(options.graph_optimization_level)
    return Wishes(host._replace(level=level, config=config, given=options), _probed(options, graph))


def _first_bytes(source: object) -> bytes:
    with suppress(OSError):  # the loader explains it
        if isinstance(source, Path) and source.is_file():
            with source.open("rb") as file:
                return file.read(8)
    return source[:8] if isinstance(source, bytes) else b""


def _outline(source: object) -> onnx.GraphProto | None:
    """The graph, which may lack its weights. None for what the loader is going to refuse."""
    with suppress(OSError, DecodeError):
        match source:
            case Path() if source.suffix.lower() == TEXT_SUFFIX:
                return to_proto(load_model(source)).graph
            case Path():
                return read_apart(DataFile(source), bare=True)[0].graph
            case bytes():
                return onnx.ModelProto.FromString(source).graph
            case onnx.ModelProto():
                return source.graph
    return None


def _probed(options: Any, graph: onnx.GraphProto) -> Sizes:
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [v for v in graph.input if v.name not in weights and v.type.HasField("tensor_type")]
    names = [*(weights | _inner_weights(graph)).difference(v.name for v in inputs), "rewrite::one"]
    stand_ins = [helper.make_tensor(name, onnx.TensorProto.FLOAT, _STAND_IN, []) for name in names]
    nodes = [
        helper.make_node("Concat", names, ["rewrite::all"], axis=0),
        helper.make_node("Shape", ["rewrite::all"], ["rewrite::shape"]),
    ]
    shape = onnx.ValueInfoProto(name="rewrite::shape")
    probe = helper.make_graph(nodes, "probe", inputs, [shape], stand_ins)
    model = helper.make_model(probe, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    try:
        session = on_cpu(model.SerializeToString(), options, WITHHELD)
        (found,) = session._sess.run([shape.name], {}, None)
    except Exception:  # ONNX Runtime's errors share no other root
        found = None
    if found is None or found.tolist() != _STAND_IN:
        raise OnlyForOnnxRuntime("the options bring weights of their own, or another model format")
    sizes = {}
    for declared, seen in zip(inputs, session.get_inputs(), strict=True):
        dims = enumerate(zip(declared.type.tensor_type.shape.dim, seen.shape, strict=True))
        if fixed := {axis: n for axis, (dim, n) in dims if type(n) is int and n != dim.dim_value}:
            sizes[declared.name] = fixed
    return sizes


def _inner_weights(graph: onnx.GraphProto) -> set[str]:
    names: set[str] = set()
    for body in (a.g for node in graph.node for a in node.attribute if a.type == a.GRAPH):
        names.update((tensor.name for tensor in body.initializer), _inner_weights(body))
    return names


def fix_sizes(model: ir.Model, sizes: Sizes) -> None:
    """In the inputs, and in the outputs that have sizes of the same names."""
    named: dict[str | None, int] = {}
    for value in (each for each in model.graph.inputs if each.name in sizes):
        dims, fixed = list(value.shape or ()), sizes[value.name or ""]
        named |= {dim.value: n for a, n in fixed.items() if not isinstance(dim := dims[a], int)}
        value.shape = ir.Shape([fixed.get(axis, dim) for axis, dim in enumerate(dims)])
    named.pop(None, None)
    for value in (each for each in model.graph.outputs if named and each.shape is not None):
        value.shape = ir.Shape([named.get(getattr(d, "value", None), d) for d in value.shape or ()])


def has_adapter(run_options: Any) -> bool:
    """An active LoRA adapter feeds its weights to every model, and this one takes none."""
    try:
        _without_inputs().run(None, {}, run_options)
    except ort.capi.onnxruntime_pybind11_state.InvalidArgument:
        return True
    return False


@cache
def _without_inputs() -> Any:
    text = """<ir_version: 10, opset_import: ["" : 21]>
        g () => (int64 y) { y = Constant<value_int = 0>() }"""
    return plain_session(onnx.parser.parse_model(text).SerializeToString())
