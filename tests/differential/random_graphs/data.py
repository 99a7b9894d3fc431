"""Seeded arrays, of the kinds that real programs feed and tests usually do not."""

import numpy as np

SPECIALS = [np.nan, np.inf, -np.inf, 1e20, -1e30, 3e38, -9999, 1e-30, 1e-40, 1e-45, 0.0, -0.0]


def mask(rng, shape):
    """Ones with a hole, zeros with a patch, or noise."""
    if rng.random() < 0.3:
        return rng.random(shape) < rng.choice([0.05, 0.5, 0.95])
    array = np.zeros(shape, bool)
    box = [slice(*sorted(rng.integers(0, size + 1, 2))) for size in shape[-2:]]
    array[(..., *box)] = True
    return array ^ (rng.random() < 0.6)


def sprinkled(rng, shape):
    array = np.array(rng.standard_normal(shape))
    for special in rng.choice(SPECIALS, rng.integers(1, 4)) if array.size else []:
        array.flat[rng.integers(0, array.size, rng.integers(1, 4))] = special
    return array


def no_data(rng, shape):
    return np.where(mask(rng, shape), rng.standard_normal(shape), rng.choice(SPECIALS))


def offset(rng, shape):
    mean, deviation = [(100, 1), (1e4, 1), (-3e5, 100), (1.7e9, 1e4)][rng.integers(4)]
    return mean + deviation * rng.standard_normal(shape)


KINDS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "positive": lambda rng, shape: rng.uniform(0.1, 4, shape),
    "mask": mask,
    "counts": lambda rng, shape: rng.integers(0, rng.choice([3, 10, 256]), shape),
    "whole": lambda rng, shape: rng.integers(-4, 5, shape),
    "halves": lambda rng, shape: rng.integers(-12, 13, shape) / 2,
    "constant": lambda rng, shape: np.full(shape, rng.choice([0, 1, -1, 0.1, 255, -0.0])),
    "offset": offset,
    "scaled": lambda rng, shape: (
        rng.standard_normal(shape) * rng.choice([30, 1e4, 1e15, 1e-6, 1e-20])
    ),
    "denormal": lambda rng, shape: rng.integers(-3, 4, shape) * rng.choice([1e-39, 1.4e-45]),
    "mixed": lambda rng, shape: rng.standard_normal(shape) * 10.0 ** rng.integers(-8, 9, shape),
    "specials": lambda rng, shape: rng.choice([*SPECIALS, 1, -1, 2.5], shape),
    "sprinkled": sprinkled,
    "no data": no_data,
}

# A graph has one mood, which lists the kinds of its inputs and those of its weights.
MOODS = {
    "typical": (["normal", "normal", "positive"], ["normal"]),
    "exact": (["mask", "mask", "counts", "whole", "halves"], ["whole", "mask", "ones"]),
    "odd inputs": ([*KINDS, "sprinkled", "sprinkled"], ["normal"]),
    "odd weights": (["normal", *KINDS], ["normal"] * 12 + ["ones", *KINDS]),
}


def draw(rng, kind, shape, dtype):
    dtype = np.dtype(dtype)
    if kind == "ones":
        return np.ones(shape, dtype)
    if dtype.kind == "b":
        return np.asarray(mask(rng, shape))
    if dtype.kind == "f":
        return np.asarray(KINDS[kind](rng, shape)).astype(dtype)
    limits = np.iinfo(dtype)
    if kind == "specials":
        return np.asarray(rng.choice(np.array([limits.min, limits.max, 0, 1], dtype), shape))
    if kind in ("mixed", "offset") or (kind == "normal" and dtype.itemsize == 1):
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    if kind in ("mask", "counts"):
        return np.asarray(KINDS[kind](rng, shape)).astype(dtype)
    return np.asarray(rng.integers(max(limits.min, -9), 10, shape, dtype))
