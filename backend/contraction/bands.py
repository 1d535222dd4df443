"""Cut a loop into bands that fit a cache and keep all threads equally busy."""

import math

BAND_COST = 0.02  # of the whole time, for having twice the bands that the cache asks for


def band_size(total: int, most: int, blocks: int, threads: int) -> int:
    """At most `most` of the `total` steps. Each band is `blocks` tasks, and each thread has one
    run of the tasks."""
    fewest = math.ceil(total / most)

    def longest_share(size: int) -> float:
        bands = math.ceil(total / size)
        steps = min(math.ceil(bands * blocks / threads) * size, total * blocks)
        return steps * (1 + BAND_COST * bands / fewest)

    counts = range(fewest, min(total, fewest + 2 * threads) + 1)
    return min((math.ceil(total / count) for count in counts), key=longest_share)
