"""Compare a body's kernels with ONNX Runtime."""

import numpy as np
import onnx
from hypothesis import strategies as st

from rewrite.backend import ops
from rewrite.backend.layout import Layout
from rewrite.engine.ort import plain_session
from tests.backend.harness import run_body
from tests.support import parse

# Around the widths of one vector and of four.
widths = st.sampled_from([1, 2, 3, 5, 8, 15, 16, 17, 33, 64, 70])
seeds = st.integers(0, 2**16).map(np.random.default_rng)


def model_of(text, feeds, constants=None, outputs="y", dynamic=False, opset=23):
    """The nodes in `text` as a model. With `dynamic`, every size is a named one, or those of
    these axes are.
    """
    model = parse(f"g() => () {{ {text} }}", opset)
    for name, array in feeds.items():
        named = range(array.ndim) if dynamic is True else dynamic or ()
        shape = [f"{name}{axis}" if axis in named else n for axis, n in enumerate(array.shape)]
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, shape))
    for name, array in (constants or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    return model


def check(
    text, feeds, constants=None, *, outputs="y", dynamic=False, opset=23, rtol=0, atol=0, **options
):
    """With guard pages, and each task on its own. Equal, unless a tolerance is given."""
    model = model_of(text, feeds, constants, outputs, dynamic, opset)
    wanted = plain_session(model.SerializeToString()).run(None, feeds)
    found = run_body(model, feeds, ops.lower, guard=True, threads=2, **options)
    for have, want in zip(found, wanted, strict=True):
        assert (have.dtype, have.shape) == (want.dtype, want.shape)
        if rtol or atol:
            np.testing.assert_allclose(have.astype(float), want.astype(float), rtol, atol)
        else:
            np.testing.assert_array_equal(have, want)
    return found


def sample(rng, shape, dtype="float32"):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    limits = np.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def scrambled(rng, feeds):
    """A layout for each feed: any order of the axes, sometimes with gaps."""
    layouts = {}
    for name, array in feeds.items():
        room = [size + (rng.random() < 0.15) for size in array.shape]
        order = rng.permutation(array.ndim).tolist() if rng.random() < 0.6 else None
        layouts[name] = Layout(array.shape, Layout.dense(room, order).strides)
    return layouts


def grid(prefix, scale, zero, dtype="uint8"):
    return {f"{prefix}s": np.array(scale, "f4"), f"{prefix}z": np.array(zero, dtype)}
