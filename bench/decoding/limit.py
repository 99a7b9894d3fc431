"""The most tokens a second that the memory and the arithmetic allow SmolLM2-135M."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from bench.setups import core_count

LAYERS, WIDTH, KV_WIDTH, FEED_FORWARD, VOCABULARY = 30, 576, 192, 1536, 49152
WEIGHTS = WIDTH * (LAYERS * (2 * WIDTH + 2 * KV_WIDTH + 3 * FEED_FORWARD) + VOCABULARY)
ELEMENT_BYTES = {"f32": 4, "f16": 2, "bf16": 2, "u8": 1}

# No target asks for more than these shares.
BANDWIDTH_SHARE = 0.8
ARITHMETIC_SHARE = 0.9

READ_BYTES = 512 << 20  # far more than the caches hold
READ_PASSES = 4
READ_TRIALS = 8


@dataclass(frozen=True)
class Limit:
    """Tokens a second, if only the one or the other took time."""

    bandwidth: float
    arithmetic: float

    @property
    def speed(self) -> float:
        return min(self.bandwidth, self.arithmetic)

    @property
    def highest_target(self) -> float:
        return min(BANDWIDTH_SHARE * self.bandwidth, ARITHMETIC_SHARE * self.arithmetic)


@dataclass(frozen=True)
class Machine:
    """What all the cores do in a second."""

    read_bytes: float
    operations: float = math.inf  # in f32, two for each multiplication

    def limit(
        self, weight_bytes: int, cache: str, batch: int, context: float, new: int = 1
    ) -> Limit:
        """Returns the limit of a run that adds `new` tokens to each of `batch` contexts."""
        cache_bytes = batch * (context + new) * LAYERS * 2 * KV_WIDTH * ELEMENT_BYTES[cache]
        attended = context + (new + 1) / 2
        multiplications = WEIGHTS + attended * LAYERS * 2 * WIDTH
        return Limit(
            batch * new * self.read_bytes / (weight_bytes + cache_bytes),
            self.operations / (2 * multiplications),
        )


def measure_bandwidth() -> float:
    """Returns the bytes a second that all cores read, at best. NumPy's maximum frees the GIL."""
    cores = core_count()
    parts = [np.ones(READ_BYTES // cores // 4, np.int32) for _ in range(cores)]
    best = math.inf
    with ThreadPoolExecutor(cores) as pool:
        for _ in range(READ_TRIALS):
            start = perf_counter()
            list(pool.map(lambda part: [part.max() for _ in range(READ_PASSES)], parts))
            best = min(best, perf_counter() - start)
    return READ_PASSES * READ_BYTES / best
