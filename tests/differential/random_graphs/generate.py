"""Grows a graph from a seed, by applying idioms to the values that it has so far."""

import contextlib

import numpy as np

from . import control, images, layers, tensors  # noqa: F401 (they fill the catalogue)
from .bounded import Unfit
from .catalogue import IDIOMS
from .graph import Graph


def image(g):
    channels = g.pick(1, 3, 3, 4, 8, 16, 17, 24, 32, 40)
    return g.input([g.pick(1, 1, g.size(1, 3)), channels, g.size(3, 20), g.size(3, 20)]), "image"


def large_image(g):
    """Large enough for Winograd's method, and for layers that run depth first."""
    return g.input([1, g.pick(16, 16, 24, 32), g.size(18, 44), g.size(18, 44)]), "large image"


def signal(g):
    return g.input([g.pick(1, g.size(1, 2)), g.pick(1, 5, 32, 32, 40), g.size(4, 120)]), "image"


def volume(g):
    return g.input([g.size(1, 2), g.pick(1, 3, 8, 19), *(g.size(2, 8) for _ in range(3))]), "image"


def rows(g):
    leading = [g.size(1, 3) for _ in range(g.pick(0, 1, 1, 1, 2))]
    return g.input([*leading, g.size(1, 50), g.pick(4, 8, 12, 16, 32, 33, 48, 64)]), "rows"


def tensor(g):
    rank = g.pick(0, 1, 1, 2, 2, 3, 3, 4, 5)
    largest = [0, 3000, 70, 20, 9, 5][rank]
    others = [np.float64, np.float16, np.int64, np.int32, np.uint8, np.int8, bool]
    dtype = g.pick(*[np.float32] * 7, *others, np.int16, np.uint32, np.uint64)
    return g.input([g.size(1, g.pick(4, largest)) for _ in range(rank)], dtype), "tensor"


STARTS = [image] * 5 + [large_image] * 2 + [signal] * 2 + [volume] + [rows] * 5 + [tensor] * 8


def is_informative(value):
    """Whether most of it is known well enough that an error after it would show."""
    runs = [run for run in value.runs if run.value.size]
    return not runs or any(run.radius.mean() <= 1e-3 * run.size.mean() + 1e-6 for run in runs)


def grow(g, values, theme):
    """Returns the name, operand and result of one idiom. Misfits leave nodes that nothing uses."""
    weights = [idiom.weight * (4 if theme in idiom.themes else 1) for idiom in IDIOMS]
    for _ in range(20):
        (idiom,) = g.random.choices(IDIOMS, weights)
        x = values[-1] if g.chance(0.75) else g.pick(*values)
        if idiom.takes(x):
            with contextlib.suppress(Unfit):
                return idiom.name, x, idiom.build(g, x)
    return None, None, values[-1]


def generate(seed):
    """A graph, its outputs, and the names of its idioms."""
    g = Graph(seed)
    first, theme = g.pick(*STARTS)(g)
    g.values, outputs, names = [first], [], []
    for _ in range(g.between(1, 4 if theme == "large image" else 7)):
        name, source, y = grow(g, g.values, theme)
        if name and y is not source:
            names.append(name)
            # An output must be stored, which stops fusions, so most values that are used are none.
            if is_informative(y):
                g.values.append(y)
                outputs = [x for x in outputs if x is not source or g.chance(0.15)]
            outputs += [] if y in outputs else [y]
    return g, outputs or [g.Identity(first)], names
