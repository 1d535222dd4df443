"""Calibrate and quantize with ONNX Runtime's own tool."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from rewrite.engine.graph.finish import finish_model
from rewrite.engine.io.atomic import scratch_folder
from rewrite.engine.io.files import load_model, save_model
from rewrite.engine.io.loading import ORIGIN
from rewrite.engine.ort import quantization
from rewrite.engine.verify.oracle import Feed, one_line
from rewrite.engine.workbench.check.running import weight_bytes
from rewrite.engine.workbench.check.verify import Step
from rewrite.engine.workbench.quantize.selection import MATRIX_PRODUCTS
from rewrite.grammar.errors import RewriteError

_ONE_FILE_BYTES = 1 << 30


@contextmanager
def quantized(
    model: ir.Model, nodes: Sequence[ir.Node], samples: Sequence[Feed], step: Step
) -> Iterator[ir.Model]:
    """The quantized model, whose weights lie in a temporary folder."""
    tools = quantization()
    with scratch_folder() as folder, _quiet():
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        save_model(model, source)
        try:
            tools.quantize_static(
                source,
                target,
                _Reader(samples, step),
                per_channel=True,
                activation_type=tools.QuantType.QUInt8,
                weight_type=tools.QuantType.QInt8,
                op_types_to_quantize=sorted({node.op_type for node in nodes}),
                nodes_to_quantize=[node.name for node in nodes],
                use_external_data_format=weight_bytes(model) > _ONE_FILE_BYTES,
                # A product's tail then works on floats, and the next product quantizes them.
                extra_options={"OpTypesToExcludeOutputQuantization": list(MATRIX_PRODUCTS)},
            )
        except Exception as error:  # it raises all kinds
            raise RewriteError(f"ONNX Runtime's quantizer failed: {one_line(error)}") from error
        result = load_model(target)
        result.meta.pop(ORIGIN, None)
        result.metadata_props.clear()
        result.metadata_props.update(model.metadata_props)
        finish_model(result)
        yield result


class _Reader:
    """ONNX Runtime's CalibrationDataReader."""

    def __init__(self, samples: Sequence[Feed], step: Step) -> None:
        self._samples, self._step, self._given = samples, step, 0

    def get_next(self) -> Feed | None:
        if self._given == len(self._samples):
            self._step("quantizing the weights")
            return None
        self._given += 1
        self._step(f"calibrating: {self._given}/{len(self._samples)}")
        return self._samples[self._given - 1]


@contextmanager
def _quiet() -> Iterator[None]:
    """The quantizer advises, through the root logger, the folding that is done already."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
