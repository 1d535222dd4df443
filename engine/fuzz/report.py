"""The verdict on one rule, and its counterexample in words."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any, Literal

import numpy as np
import onnx

from rewrite.engine.fuzz.coverage import Extent
from rewrite.engine.language.load import Rules
from rewrite.engine.verify.oracle import Array, CannotRun, Feed, Oracle

Verdict = Literal["passed", "refuted", "vacuous", "unsupported"]

DEFAULT_CASES = 200
_SHOWN = 200  # elements of one array


@dataclass(frozen=True)
class Counterexample:
    """Models are in ONNX text. There is no `rewritten` if the rule gave no model at all."""

    original: str
    rewritten: str | None
    inputs: dict[str, str]
    original_outputs: dict[str, str]
    rewritten_outputs: dict[str, str]

    def __str__(self) -> str:
        def listed(arrays: dict[str, str]) -> str:
            return "\n".join(f"{name} = {text}" for name, text in arrays.items())

        parts = {
            "original": self.original,
            "rewritten": self.rewritten,
            "inputs": listed(self.inputs),
            "original gives": listed(self.original_outputs),
            "rewritten gives": listed(self.rewritten_outputs),
        }
        return "\n".join(f"{title}:\n{indent(text, '  ')}" for title, text in parts.items() if text)


@dataclass(frozen=True)
class Report:
    name: str
    verdict: Verdict
    cases: int  # in which the rule fired and was judged
    reason: str = ""
    counterexample: Counterexample | None = None
    notes: tuple[str, ...] = ()  # what a pass does not cover
    covered: Extent = field(default_factory=Extent)
    unreached: Extent = field(default_factory=Extent)

    def coverage(self) -> str:
        parts = {"covered": self.covered, "never reached": self.unreached}
        texts = {title: "\n".join(extent.lines()) for title, extent in parts.items()}
        return "\n".join(f"{title}:\n{indent(text, '  ')}" for title, text in texts.items() if text)

    def __str__(self) -> str:
        head = f"{self.name}: {self.verdict}" + (f": {self.reason}" if self.reason else "")
        parts = [str(self.counterexample or ""), *(f"note: {note}" for note in self.notes)]
        return "\n".join([head, *(indent(part, "  ") for part in parts if part)])


def replay_command(
    sources: Iterable[object], name: str, cases: int, seed: int, model: object
) -> str:
    files = (each.name if isinstance(each, Rules) else str(each) for each in sources)
    words = ["rewrite", "fuzz", *files, "--rule", name, "--seed", str(seed)]
    words += ["--cases", str(cases)] if cases != DEFAULT_CASES else []
    return shlex.join([*words, *(["--from", str(model)] if model else [])])


def counterexample(
    original: onnx.ModelProto, rewritten: onnx.ModelProto | None, feed: Feed, run: bool
) -> Counterexample:
    """With `run` false, the rewritten model is one that must not be run."""
    return Counterexample(
        _model_text(original),
        _model_text(rewritten) if rewritten else None,
        {name: _array_text(array) for name, array in feed.items()},
        _outputs(original, feed),
        _outputs(undeclared(rewritten), feed) if rewritten and run else {},
    )


def undeclared(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that claims no types or shapes, so that it runs even where they have changed."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.value_info[:]
    for output in copy.graph.output:
        output.ClearField("type")
    return copy


def _outputs(model: onnx.ModelProto, feed: Feed) -> dict[str, str]:
    try:
        arrays = Oracle(model).run(feed)
    except CannotRun:
        return {}
    return {o.name: _array_text(array) for o, array in zip(model.graph.output, arrays, strict=True)}


def _elements(array: Array) -> str:
    items = array.ravel()[:_SHOWN]
    spell: Callable[[Any], str] = json.dumps if array.dtype.kind == "O" else str
    shown = list(map(spell, items.astype(int) if array.dtype == bool else items))
    return "{" + ", ".join(shown + ["..."] * (array.size > _SHOWN)) + "}"


def _type_text(array: Array) -> str:
    name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))
    return name.lower() + (str(list(array.shape)).replace(" ", "") if array.ndim else "")


def _array_text(array: Array) -> str:
    return f"{_type_text(array)} {_elements(np.asarray(array))}"


def _model_text(model: onnx.ModelProto) -> str:
    """Without metadata; and large weights, of a match from a real model, are shown as inputs."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    del graph.value_info[:]
    for node in graph.node:
        node.ClearField("name")
        node.ClearField("metadata_props")
    for tensor in [tensor for tensor in graph.initializer if np.prod(tensor.dims) > _SHOWN]:
        graph.input.append(
            onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        )
        graph.initializer.remove(tensor)
    head, _, rest = onnx.printer.to_text(copy).partition(">\n")
    return f"<{' '.join(head[1:].split())}>\n{rest}".strip()
