"""Random PyTorch modules and their inputs."""

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from .pytorch_catalogue import ABRUPT, EXPORT_ONLY, SMOOTH, TRACE_ONLY, Draw

STEPS = SMOOTH | ABRUPT
COMPANIONS = sorted(set(SMOOTH) - EXPORT_ONLY)
# What follows a step of convolutions' and products' fusions is commoner in real models.
COMPANIONS += ["conv2d", "linear", "relu", "add", "mul", "batch_norm", "permute", "pad"] * 8

# On these the engines' rounding errors have no bound, so they go through one step only.
EXTREME_DATA = ["huge", "tiny", "offset", "no data"]
ORDINARY_DATA = ["normal", "normal", "counts", "mask"]


def random_shape(rng):
    large = rng.random() < 0.1
    channels = rng.choice([32, 34] if large else [2, 4, 6, 16])
    return (
        int(rng.integers(1, 4)),
        int(channels),
        *rng.integers(4, 20 if large else 12, 2).tolist(),
    )


def random_data(rng, kind, shape):
    x = rng.standard_normal(shape)
    if kind == "no data":
        x.flat[rng.integers(0, x.size, 3)] = np.nan, np.inf, -np.inf
    others = {
        "counts": np.round(2 * x),
        "mask": x > 0.5,
        "huge": x * 1e12,
        "tiny": x * 1e-12,
        "offset": x + 50,
    }
    return others.get(kind, x).astype(np.float32)


def is_image(y):
    if not (y.ndim == 4 and y.dtype == torch.float32 and 0 < y.numel() < 50_000):
        return False
    return y.shape[1] % 2 == 0 and min(y.shape[2:]) >= 4 and bool(y.abs().max() < 1000)


class Chain(torch.nn.Module):
    """Steps in a row. Each takes the first result of the one before, and the others are outputs."""

    def __init__(self):
        super().__init__()
        self.links = []

    def extend(self, rng, name, x, needs_image):
        """Adds a step for the present result `x`, and returns its own. None if it does not suit."""
        for _ in range(10):
            draw = Draw(int(rng.integers(1 << 30)), x.shape)
            try:
                y = tree_leaves(STEPS[name](x, draw.rewind()))[0]
            except (RuntimeError, ValueError, IndexError):
                continue  # PyTorch refuses these attributes
            if needs_image and not is_image(y):
                return None
            adds_input = name in SMOOTH and y.shape == x.shape and rng.random() < 0.2
            self.links.append((str(name), draw, adds_input))
            return x + y if adds_input else y
        return None

    @property
    def names(self):
        return [name for name, _, _ in self.links]

    def forward(self, x):
        outputs = []
        for name, draw, adds_input in self.links:
            y, *others = tree_leaves(STEPS[name](x, draw.rewind()))
            x = x + y if adds_input else y
            outputs += others
        return (x, *outputs)


def random_chain(rng, name, x, companions):
    """The named step, with up to that many others before it and after it."""
    chain = Chain().eval()
    choices = [c for c in COMPANIONS if not (name in EXPORT_ONLY and c in TRACE_ONLY)]
    for _ in range(rng.integers(companions + 1) if name in SMOOTH else 0):
        y = chain.extend(rng, rng.choice(choices), x, needs_image=True)
        x = x if y is None else y
    x = chain.extend(rng, name, x, needs_image=False)
    if x is None:
        return None
    for _ in range(rng.integers(companions + 1)):
        y = chain.extend(rng, rng.choice(choices), x, needs_image=False) if is_image(x) else None
        x = x if y is None else y
    return chain
