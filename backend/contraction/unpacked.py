"""A few rows of floats times a matrix that is known only at run time, and is read in place."""

import operator
from collections.abc import Callable
from typing import Any, cast

from rewrite.backend.codegen.addressing import Parameters
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.row_products import LINES, Reader, add_lines, dot_lines
from rewrite.backend.codegen.tail import Row, Tail
from rewrite.backend.codegen.types import F32
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.contraction.few_rows import FEW_ROWS
from rewrite.backend.contraction.form import Contraction, Form
from rewrite.backend.kernel import Kernel, Read
from rewrite.backend.layout import Layout
from rewrite.backend.sizes import ceil_div, is_fixed, least, round_up
from rewrite.backend.target import Target
from rewrite.backend.tensorize.unify import Match
from rewrite.engine.graph.symbols import product

MOST_COLUMNS = 2048  # of the result in one task


def unpacked_kernel(
    found: Contraction, match: Match, given: Layout, tail: Tail, target: Target
) -> Kernel | None:
    """None unless the matrix's rows or its columns are runs of memory."""
    form, rows = found.form, found.form.columns.out
    *set_strides, across, down, _, _ = found.arrange(given).strides
    sets = found.arrange(given).shape[:-4]
    plain = found.name == "matmul" and not found.is_integer and match.depth == 1
    plain = plain and match.intrinsic.is_lanewise
    if not plain or match.lanes * 4 != target.vector_bytes or 1 not in (across, down):
        return None
    if is_fixed(rows) and rows > FEW_ROWS:
        return None
    by_dots = down == 1 and (across != 1 or form.outputs == 1)
    part = least(round_up(ceil_div(form.outputs, target.threads), match.lanes), MOST_COLUMNS)
    batches = tuple((each.size, each.data_stride, each.weight_stride) for each in found.batches)
    parameters = Parameters(
        (form, across if by_dots else down, part, batches, tuple(sets), tuple(set_strides))
    )
    args = (
        *parameters.args,
        Read(found.data, found.data_layout),
        Read(found.weights, given),
        *tail.args,
    )

    def generate() -> str:
        b = Builder(target)
        with b.kernel(args) as frame, b.loop(frame.first, frame.end) as task:
            sizes, (data, matrix, *rest) = parameters.bound(frame.args)
            form, stride, part, batches, sets, steps = cast(list[Any], sizes)
            _, *batch, number = b.unravel(
                task.index, [1, *(n for n, _, _ in batches), ceil_div(form.outputs, part)]
            )
            placed = list(zip(batch, batches, strict=True))
            _, *chosen = b.unravel(sum(at * each[2] for at, each in placed), [1, *sets])
            matrix = b.offset(matrix, sum(map(operator.mul, chosen, steps)), F32)
            data = b.offset(data, sum(at * each[1] for at, each in placed), F32)
            first, out = number * part, tail.bind(b, rest)
            matrix = b.offset(matrix, first * stride if by_dots else first, F32)
            width, vector = least(form.outputs - first, part), F32.x(b.lanes)

            def line(number: Index, at: Index, left: Index | None) -> Value:
                return b.load(vector, matrix, number * stride + at, left)

            def store(row: Index, at: Index, sums: Value) -> None:
                out.store([Row((*batch, 0, row, first + at), [sums], width - at)])

            (_by_dots if by_dots else _by_lines)(
                b, match, form, data, line, width, store, frame.scratch
            )
        return b.module()

    tasks = product(each.size for each in found.batches) * ceil_div(form.outputs, part)
    scratch = 4 * FEW_ROWS * ((form.inputs if by_dots else part) + 2 * match.lanes)
    key = "unpacked", parameters.key, match, by_dots, tail.key
    loops = f"parallel for part in {tasks}:\n  for row in {rows}: {match.intrinsic.name}\n  {tail}"
    return Kernel("matmul, few rows", key, generate, args, lambda: loops, tasks, scratch)


Store = Callable[[Index, Index, Value], None]


def _by_dots(
    b: Builder,
    match: Match,
    form: Form,
    data: Value,
    line: Reader,
    width: Index,
    store: Store,
    scratch: Value,
) -> None:
    room, vector = round_up(form.inputs, b.lanes), F32.x(b.lanes)
    with b.loop(0, form.columns.out) as row, b.loop(0, form.inputs, b.lanes) as at:
        x = b.load(vector, data, row.index * form.column_stride + at.index, form.inputs - at.index)
        b.store(x, scratch, row.index * room + at.index)
    with b.loop(0, width, b.lanes) as at, b.loop(0, form.columns.out) as row:
        own = b.offset(scratch, row.index * room, F32)
        store(row.index, at.index, dot_lines(b, match, line, at.index, width, own, form.inputs))


def _by_lines(
    b: Builder,
    match: Match,
    form: Form,
    data: Value,
    line: Reader,
    width: Index,
    store: Store,
    scratch: Value,
) -> None:
    room = round_up(width, b.lanes)
    b.memset(scratch, 0, 4 * room * form.columns.out)
    with b.loop(0, form.inputs, LINES) as first, b.loop(0, form.columns.out) as row:
        own, sums = (
            b.offset(data, row.index * form.column_stride, F32),
            b.offset(scratch, row.index * room, F32),
        )
        add_lines(
            b, match, line, first.index, least(first.index + LINES, form.inputs), own, sums, width
        )
    with b.loop(0, form.columns.out) as row, b.loop(0, width, b.lanes) as at:
        store(row.index, at.index, b.load(F32.x(b.lanes), scratch, row.index * room + at.index))
