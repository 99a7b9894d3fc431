"""The list of idioms. Each adds a few nodes after a value, and returns the last one's result."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

IDIOMS = []
F32 = (np.float32,)
FLOATS = (np.float32, np.float64, np.float16)
NUMBERS = (*FLOATS, np.int64, np.int32, np.int16, np.int8, np.uint8, np.uint32, np.uint64)
ALL = (*NUMBERS, bool)


@dataclass
class Idiom:
    name: str
    build: Callable
    weight: float
    types: tuple
    ranks: range
    # The kinds of first input after which it is more likely.
    themes: tuple

    def takes(self, x):
        return x.dtype in self.types and x.rank in self.ranks


def idiom(weight=1, types=ALL, ranks=(0, 6), themes=()):
    def register(build):
        allowed = range(ranks[0], ranks[1] + 1)
        IDIOMS.append(Idiom(build.__name__, build, weight, types, allowed, themes))
        return build

    return register


def any_axis(g, x):
    return g.between(-x.rank, x.rank - 1)


def some_axes(g, x):
    return [
        axis - g.pick(0, x.rank) for axis in g.random.sample(range(x.rank), g.between(1, x.rank))
    ]


def broadcasts(a, b):
    pairs = zip(a.shape[::-1], b.shape[::-1], strict=False)
    return all(first == second or 1 in (first, second) for first, second in pairs)


def partner(g, x, dtype=None):
    """An operand that broadcasts with `x`: an earlier value, a constant or a new input."""
    dtype = dtype or x.dtype
    earlier = [y for y in g.values if y.dtype == dtype and y.rank <= x.rank and broadcasts(x, y)]
    if earlier and g.chance(0.35):
        return g.pick(*earlier)
    kept = g.pick(0, 0.4, 1)
    shape = [size if g.chance(kept) else 1 for size in x.shape][g.pick(0, g.between(0, x.rank)) :]
    if g.chance(0.5):
        return g.input(shape, dtype)
    return g.constant(g.weights([size if isinstance(size, int) else 1 for size in shape], dtype))


def number(g, x):
    if x.dtype.kind != "f":
        return g.pick(1, 2, 3, 7, 100)
    if g.mood.startswith("odd") and g.chance(0.25):
        return g.pick(1e-45, 1e-38, 1e-12, 1e9, -1e9, 1.7e9, 3e38, np.inf, -np.inf, -0.0)
    return g.pick(0, 1, -1, 2, 3, 0.5, 0.1, 6, 9, 255, -2.5)
