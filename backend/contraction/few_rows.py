"""A few rows times a constant matrix, whose weights go from memory straight into the products."""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from rewrite.backend.codegen.addressing import Parameters
from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.tail import Row, Tail
from rewrite.backend.codegen.types import F32, Type
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.contraction.dense import first_sums
from rewrite.backend.contraction.dense_plan import DensePlan
from rewrite.backend.contraction.form import Contraction
from rewrite.backend.contraction.narrow import Narrow, is_plain_product
from rewrite.backend.contraction.staging import Converter, optional_read
from rewrite.backend.contraction.tiles import LINE, Tile, resident_bytes
from rewrite.backend.kernel import Kernel, Packed, Read
from rewrite.backend.sizes import is_fixed, least, round_up
from rewrite.backend.target import Target

FEW_ROWS = 4
WIDTHS = (2, 1)
CHAINS = 8  # accumulators that hide the instruction's latency
PREFETCH_LEVEL = 2
AHEAD = 2048  # bytes of weights that are on their way


def few_rows_kernel(
    found: Contraction, plan: DensePlan, weights: Packed, tail: Tail, target: Target
) -> Kernel | None:
    """It reads the blocks that `plan` packs. None if it would gain nothing."""
    rows = plan.form.columns.out
    if not is_plain_product(found, plan.match) or (is_fixed(rows) and rows > FEW_ROWS):
        return None
    if plan.narrow is None and plan.blocks * plan.block_bytes <= resident_bytes(target):
        return None
    plan = replace(plan, band_columns=1, tile=Tile((1,), plan.tile.vectors))
    parameters, has_zero = Parameters(plan), found.data_zero is not None
    operands = Read(found.data, found.data_layout), weights, optional_read(found.data_zero)
    args = (*parameters.args, *operands, *tail.args)

    def generate() -> str:
        b = Builder(target)
        with b.kernel(args) as frame:
            own, rest = parameters.bound(frame.args)
            rows = _Rows(b, own, tail, has_zero, rest, frame.scratch)
            rows.stage()
            with b.loop(frame.first, frame.end) as block:
                rows.multiply(block.index)
        return b.module()

    def loops() -> str:
        stored = f", stored as {plan.narrow.kind}" if plan.narrow else ""
        return (
            f"parallel for block in {plan.blocks}:  # {plan.tile.vectors} vectors{stored}\n"
            f"  for row in {rows}, step in {plan.steps}:\n"
            f"    {plan.match.intrinsic.name}  # {plan.match}\n  {tail}"
        )

    key = "few rows", parameters.key, has_zero, tail.key
    scratch = FEW_ROWS * _row_bytes(plan)
    return Kernel("matmul, few rows", key, generate, args, loops, plan.blocks, scratch)


def _steps(plan: DensePlan) -> int:
    return plan.narrow.padded(plan.steps) if plan.narrow else int(plan.steps)


def _data_bytes(plan: DensePlan) -> int:
    """Of a staged row, with room for a vector past its end."""
    return int(
        round_up(_steps(plan) * plan.match.depth * plan.match.data.target.itemsize, LINE) + LINE
    )


def _row_bytes(plan: DensePlan) -> int:
    """After the data comes its sum over each group of codes."""
    groups = _steps(plan) // plan.narrow.group if plan.narrow and plan.narrow.group else 0
    return _data_bytes(plan) + int(round_up(4 * groups, LINE))


class _Rows:
    def __init__(
        self,
        b: Builder,
        plan: DensePlan,
        tail: Tail,
        has_zero: bool,
        args: Sequence[Value],
        scratch: Value,
    ) -> None:
        self.b, self.plan, self.match, self.scratch = b, plan, plan.match, scratch
        self.data, self.weights, zero = args[:3]
        self.out = tail.bind(b, args[3:])
        point = b.load(self.match.data.source, zero) if has_zero else None
        self.convert = Converter(b, self.match.data, point)
        self.codes = plan.narrow if plan.narrow and plan.narrow.group else None

    def _row(self, row: Index) -> Value:
        return self.b.offset(self.scratch, row * _row_bytes(self.plan))

    def stage(self) -> None:
        """Convert the rows, with zeros to meet the padding of the weights."""
        b, form, convert, codes = self.b, self.plan.form, self.convert, self.codes
        with b.loop(0, form.columns.out, nonempty=True) as row:
            staged = self._row(row.index)
            source = b.offset(self.data, row.index * form.column_stride, convert.source)
            convert.copy(staged, source, 0, form.inputs)
            convert.fill(staged, form.inputs, _steps(self.plan) * self.match.depth)
            if codes is not None:
                self._scale(staged, codes)

    def _scale(self, staged: Value, codes: Narrow) -> None:
        """Sum each group, and make up for the places in which codes are masked."""
        b = self.b
        lanes = math.gcd(codes.group, max(b.lanes, codes.word_steps))
        factors = b.vector(F32, [codes.factor(n % codes.word_steps) for n in range(lanes)])
        with b.loop(0, _steps(self.plan) // codes.group) as group:
            total = b.const(factors.type, 0)
            for at in (group.index * codes.group + n for n in range(0, codes.group, lanes)):
                total += (x := b.load(factors.type, staged, at))
                b.store(x * factors, staged, at)
            sums = b.offset(staged, _data_bytes(self.plan))
            b.store(b.reduce(total, operator.add), sums, group.index)

    def multiply(self, block: Index) -> None:
        b, plan, count = self.b, self.plan, self.plan.form.columns.out
        weights, width = (
            b.offset(self.weights, block * plan.stored_bytes),
            plan.tile.vectors * self.match.lanes,
        )
        channels = (
            width if plan.outputs % width == 0 else least(plan.outputs - block * width, width)
        )
        start: Index = 0
        for rows in WIDTHS:
            if not is_fixed(count, start) or count - start >= rows:
                with b.loop(start, count - (rows - 1), rows) as first:
                    staged = [self._row(first.index + n) for n in range(rows)]
                    totals = self._sums(weights, staged)
                    places = [(0, first.index + n, block * width) for n in range(rows)]
                    self.out.store(
                        [Row(*pair, channels) for pair in zip(places, totals, strict=True)]
                    )
            start = count - (count - start) % rows

    def _sums(self, block: Value, staged: list[Value]) -> list[list[Value]]:
        b, plan, codes, pitch = self.b, self.plan, self.codes, self.plan.tile.vectors
        totals = first_sums(b, plan, block, pitch, self.convert) * len(staged)
        weights = b.offset(block, plan.header_bytes)
        if codes is None:
            totals = self._products(weights, staged, 0, _steps(plan), totals)
            return [totals[n : n + pitch] for n in range(0, len(totals), pitch)]
        with b.loop(0, _steps(plan) // codes.group, carry=totals) as group:
            first = b.offset(weights, group.index * pitch * codes.size(codes.group, self.match))
            words = b.offset(first, codes.header_rows * pitch * codes.word_bytes(self.match))
            self._prefetch(first, codes.header_rows * pitch * codes.word_bytes(self.match))
            zeros = [b.const(self.match.intrinsic.vector, 0)] * len(totals)
            parts = self._products(words, staged, group.index * codes.group, codes.group, zeros)
            for n, part in enumerate(parts):
                scale, zero = codes.grids(b, self.match, pitch, first, n % pitch)
                total = b.load(F32, b.offset(staged[n // pitch], _data_bytes(plan)), group.index)
                group.carried[n] = b.fma(b.fma(-zero, total, part), scale, group.carried[n])
        return [group.carried[n : n + pitch] for n in range(0, len(totals), pitch)]

    def _prefetch(self, address: Value, size: int) -> None:
        for line in range(0, size, LINE):
            self.b.prefetch(address, AHEAD + line, level=PREFETCH_LEVEL)

    def _products(
        self, weights: Value, staged: list[Value], first: Index, steps: int, totals: list[Value]
    ) -> list[Value]:
        b, match, narrow, pitch = self.b, self.match, self.plan.narrow, self.plan.tile.vectors
        element = match.data.target
        lane = element if match.depth == 1 else Type("uint", element.bits * match.depth)
        vector = match.weights.target.x(match.lanes * match.depth)
        each, size = (
            (narrow.word_steps, narrow.word_bytes(match)) if narrow else (1, self.plan.weight_bytes)
        )
        ways = max(1, min(CHAINS // len(totals), each))
        zeros = [b.const(match.intrinsic.vector, 0)] * len(totals) * (ways - 1)
        with b.loop(0, steps // each, carry=[*totals, *zeros]) as word:
            address, sums = b.offset(weights, word.index * pitch * size), word.carried
            self._prefetch(address, pitch * size)
            places = [b.offset(address, n * size) for n in range(pitch)]
            loaded = [
                narrow.unpack(b, match, at) if narrow else [b.load(vector, at)] for at in places
            ]
            for step, (number, row) in itertools.product(range(each), enumerate(staged)):
                x = b.load(lane, row, first + word.index * each + step)
                data = b.bitcast(b.splat(x, match.lanes), element)
                for n in range(pitch):
                    at = (step % ways * len(staged) + number) * pitch + n
                    sums[at] = match.accumulate(b, sums[at], data, loaded[n][step])
        return [reduce(operator.add, word.carried[n :: len(totals)]) for n in range(len(totals))]
