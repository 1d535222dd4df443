"""Cut a loop into bands that fit a cache and keep all threads equally busy."""

import math

from rewrite.backend.sizes import Extent, ceil_div, exceeds, greatest, is_fixed, round_up

BAND_COST = 0.02  # of the whole time, for having twice the bands that the cache asks for


def band_size(total: Extent, most: Extent, blocks: Extent, threads: int) -> Extent:
    """At most `most` of the `total` steps. Each band is `blocks` tasks, and each thread has one
    run of the tasks."""
    fewest = ceil_div(total, most)
    if not is_fixed(total, most, blocks):  # whole bands for each thread, unless they share blocks
        shared = exceeds(blocks, 1)
        return greatest(ceil_div(total, round_up(fewest, threads - shared * (threads - 1))), 1)

    def longest_share(size: int) -> float:
        bands = math.ceil(total / size)
        steps = min(math.ceil(bands * blocks / threads) * size, total * blocks)
        return float(steps * (1 + BAND_COST * bands / fewest))

    counts = range(fewest, min(total, fewest + 2 * threads) + 1)
    return min((math.ceil(total / count) for count in counts), key=longest_share)
