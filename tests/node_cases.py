"""ONNX's own node test cases, and whether a way of running a model passes one."""

import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper

from rewrite.engine.ort import plain_session


@dataclass(frozen=True)
class NodeCase:
    name: str
    model: onnx.ModelProto
    feed: dict
    expected: list
    rtol: float
    atol: float

    def mismatch(self, outputs):
        """None if `outputs` are the expected ones, else a one-line reason."""
        if len(outputs) != len(self.expected):
            return f"{len(outputs)} outputs for {len(self.expected)}"
        reasons = (self._differs(*pair) for pair in zip(outputs, self.expected, strict=True))
        return next(filter(None, reasons), None)

    def failure(self, model):
        """None if unoptimised ONNX Runtime gets the expected outputs from `model`, else why not."""
        try:
            session = plain_session(model.SerializeToString())
            names = {value.name for value in model.graph.input}
            outputs = session.run(None, {k: v for k, v in self.feed.items() if k in names})
        except Exception as error:
            return "does not run: " + " ".join(str(error).split())[:300]
        return self.mismatch(outputs)

    def _differs(self, have, want):
        if want is None or have is None:
            return None if want is have else "an optional differs"
        if isinstance(want, list):
            if not isinstance(have, list) or len(have) != len(want):
                return "a sequence differs in length"
            return next(filter(None, map(self._differs, have, want)), None)
        have = np.asarray(have)
        if have.shape != want.shape:
            return f"shape {have.shape} for {want.shape}"
        if want.dtype.kind in "OSU":
            return None if (have.astype(str) == want.astype(str)).all() else "strings differ"
        if have.dtype != want.dtype:
            return f"dtype {have.dtype} for {want.dtype}"
        if want.dtype.kind in "biu":
            close = have == want
        else:
            close = np.isclose(have, want, self.rtol, self.atol, equal_nan=True)
        return None if close.all() else f"{have[~close][0]} for {want[~close][0]}"


@cache
def all_cases():
    """Every case, by name. ONNX computes their expected outputs now, which takes some seconds."""
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = load_model_tests(kind="node")
    cases = []
    for test in sorted(tests, key=lambda test: test.name):
        inputs, outputs = test.data_sets[0]
        names = [value.name for value in test.model.graph.input]
        feed = dict(zip(names, map(_plain, inputs), strict=False))
        expected = list(map(_plain, outputs))
        cases.append(NodeCase(test.name, test.model, feed, expected, test.rtol, test.atol))
    return cases


@cache
def passing_cases(every=1):
    """Of every `every`th case, those that ONNX Runtime itself passes."""
    return [case for case in all_cases()[::every] if case.failure(case.model) is None]


def with_constant_inputs(case):
    """The case's model with its tensor inputs as constants, so that it can be folded."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    del model.graph.input[:]
    model.ir_version = max(model.ir_version, 4)
    for value in case.model.graph.input:
        if value.type.HasField("tensor_type") and value.name in case.feed:
            model.graph.initializer.append(
                numpy_helper.from_array(case.feed[value.name], value.name)
            )
        else:
            model.graph.input.append(value)
    return model


def with_dynamic_sizes(case):
    """The case's model with a name for each size of its float inputs, and integers as constants."""
    model = with_constant_inputs(case)
    for value in case.model.graph.input:
        array = case.feed.get(value.name)
        if value.type.HasField("tensor_type") and array.dtype.kind == "f" and array.ndim > 1:
            model.graph.initializer.remove(
                next(t for t in model.graph.initializer if t.name == value.name)
            )
            model.graph.input.append(value)
            index = len(model.graph.input)
            for axis, dim in enumerate(model.graph.input[-1].type.tensor_type.shape.dim):
                dim.dim_param = f"d{index}_{axis}"
    return model


def _plain(item):
    if isinstance(item, onnx.TensorProto):
        return numpy_helper.to_array(item)
    if isinstance(item, list):
        return list(map(_plain, item))
    return None if item is None else np.asarray(item)
