"""Map an instruction's loops and operands onto an anchor's, or say why they do not fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rewrite.backend.codegen.builder import Builder
from rewrite.backend.codegen.types import I16, U16, Type
from rewrite.backend.codegen.values import Value
from rewrite.backend.tensorize.intrinsic import Intrinsic, Operand, spell
from rewrite.backend.tensorize.nest import Access, Loop, Nest


@dataclass(frozen=True)
class Conversion:
    """How an anchor's elements become an instruction's, with no change to `x - zero_point`."""

    source: Type
    target: Type

    @property
    def kind(self) -> Literal["same", "shift", "widen"]:
        """A shift adds `offset` to elements and zero point alike. Widening subtracts the latter."""
        if self.source == self.target:
            return "same"
        return "shift" if self.source.bits == self.target.bits else "widen"

    @property
    def offset(self) -> int:
        return self.target.limits[0] - self.source.limits[0] if self.kind == "shift" else 0


@dataclass(frozen=True)
class Match:
    """The loops of the anchor that an instruction covers. Blocking and packing follow from it."""

    intrinsic: Intrinsic
    lane_loops: tuple[str, ...]  # fused, then split by `lanes`
    depth_loop: str  # split by `depth`
    # How many different places in the data the lanes read. With 1 the data is broadcast.
    spread: int
    interleaved: bool  # each lane has data of its own, gathered along `depth_loop` beforehand
    swapped: bool  # whether the weights are the instruction's first factor
    data: Conversion
    weights: Conversion
    row_sums: bool  # whether a weight zero point is left over, to be multiplied by sums of data
    exact: Intrinsic | None = None  # on 16-bit elements, if `intrinsic` may saturate on these bytes

    @property
    def lanes(self) -> int:
        return self.intrinsic.lanes

    @property
    def depth(self) -> int:
        return self.intrinsic.depth

    @property
    def extra_work(self) -> tuple[bool, bool]:
        """Beside the products, the costlier kind first."""
        return self.row_sums, self.data.kind != "same"

    @property
    def by_lane(self) -> bool:
        """Whether one register of data serves several steps, a lane at a time."""
        alike = self.spread == 1 and not self.interleaved and self.intrinsic.tile is None
        return self.intrinsic.by_lane and alike

    @property
    def columns(self) -> int:
        """Whose data one use of the instruction takes. Only a tile takes more than one."""
        tile = self.intrinsic.tile
        return 1 if tile is None else tile[not self._data_picks_rows]

    @property
    def steps_a_load(self) -> int:
        """That one load of a column's data serves."""
        return self.lanes if self.by_lane else self.columns

    @property
    def _data_picks_rows(self) -> bool:
        return self.intrinsic.lane_loop in self.intrinsic.factors[self.swapped].loops

    def to_tiles(self, b: Builder, totals: Sequence[Value]) -> list[Value]:
        """From a vector of channels for each of `columns`, as many tiles of all those columns."""
        joined, places = b.concat(totals), self._places()
        order = sorted(range(len(places)), key=places.__getitem__)
        return [b.shuffle(joined, None, part) for part in _parts(order, self.lanes)]

    def from_tiles(self, b: Builder, tiles: Sequence[Value]) -> list[Value]:
        joined = b.concat(tiles)
        return [b.shuffle(joined, None, part) for part in _parts(self._places(), self.lanes)]

    def _places(self) -> list[int]:
        """Where each channel of each column is in those tiles."""
        channels = self.lanes // self.columns
        across, along = (channels, 1) if self._data_picks_rows else (1, self.columns)
        return [
            tile * self.lanes + column * across + channel * along
            for column in range(self.columns)
            for tile in range(self.columns)
            for channel in range(channels)
        ]

    def accumulate(self, b: Builder, total: Value, data: Value, weights: Value) -> Value:
        """One column's step, on a vector of channels."""
        if self.columns > 1:  # every column of the tiles is this one
            size = self.lanes // self.columns * self.depth
            data = b.slice(b.bitcast(data, self.data.target), 0, self.columns * self.depth)
            weights = b.bitcast(weights, self.weights.target)
            tiles = [
                self.apply(b, tile, data, b.slice(weights, n * size, size))
                for n, tile in enumerate(self.to_tiles(b, [total] * self.columns))
            ]
            return self.from_tiles(b, tiles)[0]
        if self.exact is not None:
            x, w = b.bitcast(data, U16), b.bitcast(weights, I16)
            total = self.exact.apply(b, total, x & 0xFF, w << 8 >> 8)
            return self.exact.apply(b, total, x >> 8, w >> 8)
        return self.apply(b, total, data, weights)

    def apply(self, b: Builder, total: Value, data: Value, weights: Value) -> Value:
        factors = (weights, data) if self.swapped else (data, weights)
        return self.intrinsic.apply(b, total, *factors)

    def __str__(self) -> str:
        depth = f", {self.depth} of '{self.depth_loop}' in each" if self.depth > 1 else ""
        over = f"over '{', '.join(self.lane_loops)}'{depth}"
        if self.columns > 1:
            return f"{self.columns} columns x {self.lanes // self.columns} lanes {over}"
        return f"{self.lanes} lanes {over}{', the input by lane' * self.by_lane}"


def _parts(numbers: list[int], size: int) -> list[list[int]]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


@dataclass(frozen=True)
class Mismatch:
    reason: str


def unify(intrinsic: Intrinsic, nest: Nest) -> Match | Mismatch:
    """The better of the two ways to assign the factors."""
    total = intrinsic.accumulator
    if total.element != nest.result.element:
        return Mismatch(
            f"operand '{total.name}' is {spell(total.element)}, but {nest.result.label} is summed "
            f"in {spell(nest.result.element)}; an accumulator of that type would fit"
        )
    # A factor that all lanes share can only be the data, so that order has the telling mismatch.
    first = intrinsic.lane_loop not in intrinsic.factors[1].loops
    tried = [_assign(intrinsic, nest, swapped) for swapped in (first, not first)]
    matches = [match for match in tried if isinstance(match, Match)]
    return min(matches, key=lambda m: m.extra_work, default=tried[0])


def _assign(intrinsic: Intrinsic, nest: Nest, swapped: bool) -> Match | Mismatch:
    for_data, for_weights = reversed(intrinsic.factors) if swapped else intrinsic.factors
    for operand, access in ((for_data, nest.data), (for_weights, nest.weights)):
        if mismatch := _check_element(operand, access):
            return mismatch
    data = Conversion(nest.data.element, for_data.element)
    weights = Conversion(nest.weights.element, for_weights.element)

    is_tile = intrinsic.tile is not None
    lanewise = intrinsic.lane_loop in for_data.loops and not is_tile
    lane_loops, spread = _lane_loops(intrinsic, nest, lanewise)
    inner = lane_loops[-1]
    if is_tile and inner.name in nest.data.strides:
        return Mismatch(
            f"the channels of a tile share their input, but {nest.data.label} varies along "
            f"'{inner.name}'; an accumulator with one subscript would fit"
        )
    for operand, access in ((for_data, nest.data), (for_weights, nest.weights)):
        if (
            inner.name in access.strides
            and not is_tile
            and intrinsic.lane_loop not in operand.loops
        ):
            return Mismatch(
                f"loop '{intrinsic.lane_loop}' must cover '{inner.name}', along which "
                f"{access.label} varies, but operand '{operand.name}' is the same in every lane; "
                f"it would fit if '{intrinsic.lane_loop}' indexed '{operand.name}' too"
            )
    interleaved = inner.name in nest.data.strides
    depth_loop = _depth_loop(intrinsic, nest, interleaved)
    if isinstance(depth_loop, Mismatch):
        return depth_loop

    row_sums = weights.kind != "widen" and nest.weight_zero != -weights.offset
    if row_sums and interleaved:
        return Mismatch(
            f"operand '{for_weights.name}' is {spell(weights.target)}, which can't hold depthwise "
            "weights less their zero point; int16 would fit"
        )
    if mismatch := _check_saturation(intrinsic, nest, data, weights):
        return mismatch
    names = tuple(loop.name for loop in lane_loops)
    return Match(
        intrinsic, names, depth_loop.name, spread, interleaved, swapped, data, weights, row_sums
    )


def _check_element(operand: Operand, access: Access) -> Mismatch | None:
    have, want = access.element, operand.element
    if have == want or (have.is_integer and (want.bits == have.bits or want.kind == "int")):
        return None
    return Mismatch(
        f"operand '{operand.name}' is {spell(want)}, which can't hold {access.label} "
        f"({spell(have)}) less its zero point; uint8, int8, int16 or int32 would fit"
    )


def _lane_loops(intrinsic: Intrinsic, nest: Nest, lanewise: bool) -> tuple[list[Loop], int]:
    """The lanes take the parallel loops that index the weights and run along the result's rows."""
    candidates = [loop for loop in nest.parallel if loop.name in nest.weights.strides]
    inner = candidates[-1]
    if len(candidates) == 1 or candidates[-2].extent == 1:
        return [inner], 1
    outer = candidates[-2]
    if nest.result.strides[outer.name] != inner.extent:
        return [inner], 1
    if inner.extent == 1 and nest.data.strides.get(outer.name) == 1:
        return [outer], intrinsic.lanes
    # A short loop would leave lanes idle, so they take several steps of the next one too.
    spread, rest = divmod(intrinsic.lanes, inner.extent)
    if lanewise and not rest and spread > 1 and outer.extent % spread == 0:
        return [outer, inner], spread
    return [inner], 1


def _depth_loop(intrinsic: Intrinsic, nest: Nest, interleaved: bool) -> Loop | Mismatch:
    """Broadcast data is read in place, so its products must be neighbours in memory."""
    loop = min(reversed(nest.summed), key=lambda loop: nest.data.strides[loop.name])
    depth, stride = intrinsic.depth, nest.data.strides[loop.name]
    if interleaved:  # whole rows are interleaved, so it is the outermost, which steps over them
        loop = nest.summed[0]
    elif depth > 1 and loop.extent > 1 and stride != 1:
        return Mismatch(
            f"it sums {depth} neighbouring elements, but '{loop.name}' steps over {stride} of "
            f"{nest.data.label}; a stride of 1 would fit"
        )
    # Integers past the end meet zero weights. A float there might be infinite.
    if nest.data.element.is_float and loop.extent % depth:
        return Mismatch(
            f"it sums {depth} products at once, but '{loop.name}' has {loop.extent} steps, and "
            f"floats are not padded; a multiple of {depth} would fit"
        )
    return loop


def _check_saturation(
    intrinsic: Intrinsic, nest: Nest, data: Conversion, weights: Conversion
) -> Mismatch | None:
    if (saturation := intrinsic.saturation) is None:
        return None
    inputs = _converted_range(data, data.source.limits)
    factors = _converted_range(weights, nest.weight_range())
    # Row sums multiply by ones.
    sums = [saturation.products * x * w for x in inputs for w in (*factors, 1)]
    low, high = saturation.to.limits
    if low <= min(sums) and max(sums) <= high:
        return None
    bound = high // (saturation.products * max(map(abs, inputs)))
    return Mismatch(
        f"sums of {saturation.products} products saturate at {spell(saturation.to)}, and with "
        f"weights from {factors[0]} to {factors[1]} they may reach {max(sums, key=abs)}; "
        f"constant weights within -{bound} to {bound} would fit"
    )


def _converted_range(conversion: Conversion, limits: tuple[int, int]) -> tuple[int, int]:
    low, high = limits
    if conversion.kind == "widen":
        least, greatest = conversion.source.limits
        return low - greatest, high - least
    return low + conversion.offset, high + conversion.offset
