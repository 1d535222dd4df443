"""Contractions that skip the zeros which a ReLU leaves in their data.

The kernel samples its data on every call, and goes this way only if enough of it is zero. One pixel
at a time then runs through its other elements, against a panel of weights that stays in the
first-level cache. The weights, the order of the sums and so the results are those of `dense`.
"""

import operator
from collections.abc import Sequence
from functools import partial

from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.emitter import Emitter, Row
from rewrite.backend.codegen.types import BOOL, I32, I64, U64
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.contraction.sparse_plan import CHUNK, MIN_PIXELS, WORD, SparsePlan
from rewrite.backend.contraction.staging import within
from rewrite.backend.contraction.tiles import LINE

SAMPLES = 128  # vectors of data
PIXELS_AHEAD = 4
_SCATTER = 0x9E3779B1  # a prime, so that the samples follow no row or channel


class SparseTasks:
    def __init__(
        self,
        b: Builder,
        plan: SparsePlan,
        operands: Sequence[Value],
        params: Sequence[Value],
        out: Emitter,
        scratch: Value,
    ) -> None:
        self.b, self.plan, self.out = b, plan, out
        self.form, self.match = plan.dense.form, plan.dense.match
        self.vector, self.lanes = self.match.intrinsic.vector, self.match.lanes
        # A word of zero points. Flipping these bits also converts a word for the instruction.
        self.blank = 0x80808080 if self.match.data.kind == "shift" else 0
        self.data, self.weights = operands
        self.pixels, self.band, self.tasks, self.stride, self.size = params
        self.in_columns: Index = self.form.columns.size
        self.out_columns: Index = self.form.columns.out
        self.sums, self.origins = scratch, b.offset(scratch, plan.sums_bytes)
        self.masks = b.offset(self.origins, plan.band, I64)

    def are_faster(self) -> Value:
        """All threads take the same sample, so they agree."""
        b, lanes = self.b, self.lanes
        with b.loop(0, SAMPLES, carry=[b.const(I32.x(lanes), 0)]) as sample:
            at = b.index(sample.index) * _SCATTER % (self.size // lanes) * lanes
            present = b.compare("!=", b.load(WORD.x(lanes), self.data, at), self.blank)
            sample.carried = [sample.carried[0] + b.convert(present, I32)]
        count = b.reduce(sample.carried[0], operator.add)
        return (count < int(self.plan.density * SAMPLES * lanes)) & (self.pixels >= MIN_PIXELS)

    def emit(self, share: tuple[Value, Value], dense_tasks: Value) -> None:
        """Do the same part of these tasks as `share` is of the dense kernel's."""
        b, plan = self.b, self.plan
        first, end = (bound * self.tasks // dense_tasks for bound in share)
        with b.loop(first, end) as task:
            band, block = b.unravel(task.index, [1, plan.dense.blocks // plan.blocks])
            self.first = band * self.band
            self.count = b.minimum(self.pixels - self.first, self.band)
            is_new = b.compare("==", task.index, first) | b.compare("==", block, 0)
            with b.when(is_new), b.loop(0, self.count, nonempty=True) as pixel:
                self._survey(pixel.index)
            with b.loop(0, plan.panels) as panel:
                self._sweep(block, panel.index)

    def _place(self, pixel: Index) -> list[Index]:
        """The image, row and column of a pixel of the result."""
        return self.b.unravel(self.first + pixel, [1, self.form.rows.out, self.out_columns])

    def _tap(self, panel: Index) -> tuple[Index, Index, Index]:
        """How far down, how far across and at which word a panel's data starts."""
        rows, columns = self.form.rows, self.form.columns
        row, column, chunk = self.b.unravel(panel, [rows.taps, columns.taps, self.plan.chunks])
        return row * rows.dilation, column * columns.dilation, chunk * CHUNK

    def _survey(self, pixel: Index) -> None:
        """Note which of the pixel's inputs are not zero. None in the padding is."""
        b, plan, form = self.b, self.plan, self.form
        image, row, column = self._place(pixel)
        top = row * form.rows.stride - form.rows.before
        left = column * form.columns.stride - form.columns.before
        origin = image * self.stride + (top * self.in_columns + left) * plan.words
        b.store(b.index(origin), self.origins, pixel)
        with b.loop(0, plan.panels) as panel:
            down, across, word = self._tap(panel.index)
            at = origin + (down * self.in_columns + across) * plan.words + word
            inside: Value | bool = True
            if form.rows.padded or form.columns.padded:
                inside = within(b, top + down, form.rows.size)
                inside &= within(b, left + across, self.in_columns)
            (mask,) = b.choose(inside, partial(self._mask, at, word), lambda: [b.index(0)])
            b.store(mask, self.masks, panel.index * plan.band + pixel)

    def _mask(self, at: Index, word: Index) -> list[Value]:
        b, words = self.b, self.plan.words
        count = words - word if words % CHUNK else CHUNK
        starts = range(0, CHUNK, self.lanes)
        parts = [b.load(WORD.x(self.lanes), self.data, at + n, count - n) for n in starts]
        mask = b.bitcast(b.concat([b.compare("!=", part, self.blank) for part in parts]), U64)
        existing = b.const(U64, 2**CHUNK - 1) >> b.convert(b.maximum(CHUNK - count, 0), U64)
        return [b.convert(mask & existing, I64)]

    def _panel(self, block: Index, panel: Index) -> Value:
        """Its first weights. The panel after a task's last is the next task's first."""
        b, plan, dense = self.b, self.plan, self.plan.dense
        later, tap, chunk = b.unravel(panel, [1, plan.taps, plan.chunks])
        step = tap * plan.words + chunk * CHUNK
        start = (block + later) * plan.blocks * dense.block_bytes + dense.header_bytes
        return b.offset(self.weights, start + step * dense.tile.vectors * dense.weight_bytes)

    def _row(self, start: Value) -> list[Value]:
        """One vector of weights, or of biases, for each accumulator."""
        b, dense = self.b, self.plan.dense
        blocks = (b.offset(start, n * dense.block_bytes) for n in range(self.plan.blocks))
        offsets = [n * self.lanes for n in range(dense.tile.vectors)]
        return [b.load(self.vector, block, offset) for block in blocks for offset in offsets]

    def _sweep(self, block: Index, panel: Index) -> None:
        b, plan, dense = self.b, self.plan, self.plan.dense
        down, across, word = self._tap(panel)
        shift = (down * self.in_columns + across) * plan.words + word
        weights, upcoming = self._panel(block, panel), self._panel(block, panel + 1)
        biases = b.offset(self.weights, block * plan.blocks * dense.block_bytes)
        lines = b.index(CHUNK * dense.tile.vectors * dense.weight_bytes // LINE) // self.count + 1
        offsets = range(0, plan.vectors * self.lanes, self.lanes)
        with b.loop(0, self.count, nonempty=True) as pixel:
            with b.loop(pixel.index * lines, (pixel.index + 1) * lines, nonempty=True) as line:
                for n in range(plan.blocks):
                    b.prefetch(upcoming, line.index * LINE + n * dense.block_bytes, level=2)
            sums = b.offset(self.sums, pixel.index * offsets.stop, self.vector)
            starts = b.choose(
                b.compare("==", panel, 0),
                partial(self._row, biases),
                lambda: [b.load(self.vector, sums, offset) for offset in offsets],
            )
            data = b.offset(self.data, b.load(I64, self.origins, pixel.index) + shift, WORD)
            mask = b.load(I64, self.masks, panel * plan.band + pixel.index)
            totals = self._multiply(starts, data, mask, weights)

            def keep() -> None:
                for offset, total in zip(offsets, totals, strict=True):
                    b.store(total, sums, offset)

            is_last = b.compare("==", panel, plan.panels - 1)
            b.choose(is_last, partial(self._finish, block, pixel.index, totals), keep)

    def _multiply(self, starts: list[Value], data: Value, mask: Value, panel: Value) -> list[Value]:
        b, dense = self.b, self.plan.dense
        with b.loop(0, b.intrinsic("ctpop", mask), carry=[mask, *starts]) as step:
            rest, *totals = step.carried
            at = b.call("llvm.cttz.i64", I64, rest, b.const(BOOL, 1))
            value = b.splat(b.load(WORD, data, at), self.lanes) ^ self.blank
            row = self._row(b.offset(panel, at * dense.tile.vectors * dense.weight_bytes))
            pairs = zip(totals, row, strict=True)
            totals = [self.match.accumulate(b, total, value, each) for total, each in pairs]
            step.carried = [rest & rest - 1, *totals]
        return step.carried[1:]

    def _finish(self, block: Index, pixel: Index, totals: Sequence[Value]) -> None:
        outputs, width = self.form.outputs, self.plan.vectors * self.lanes
        places = (self._place(pixel + n)[1 - self.form.batch_axes :] for n in (0, PIXELS_AHEAD))
        here, later = ((*place, block * width) for place in places)
        self.out.prefetch(later, width)
        self.out.store([Row(here, totals, outputs - block * width if outputs % width else None)])
