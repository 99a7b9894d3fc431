"""Compares an engine's outputs with a reference."""

import math
from collections.abc import Sequence

import numpy as np

from bench.inputs import Array

Outputs = Sequence[Sequence[Array]]  # for each feed, for each output

F32_ERROR = 1e-4
# An 8-bit model may be this much further from the float model than it is on the peer.
INT8_ERROR_FACTOR = 1.1
# bf16 keeps 8 bits of each operand. This allows for their loss over many layers, and is still far
# below what a wrong kernel gives.
BF16_ERROR = 5e-2
I16_ERROR = BF16_ERROR / 4


def relative_error(actual: Outputs, expected: Outputs) -> float:
    """Returns the RMS difference over the reference's RMS: of the worst output, over all feeds.

    Other shapes, and values that are not finite, give infinity.
    """
    if _shapes(actual) != _shapes(expected):
        return math.inf
    worst = 0.0
    for position in range(len(expected[0])):
        ours, theirs = _joined(actual, position), _joined(expected, position)
        if not np.isfinite(ours).all():
            return math.inf
        if difference := np.square(ours - theirs).sum():
            worst = max(worst, math.sqrt(difference / np.square(theirs).sum()))
    return worst


def _shapes(results: Outputs) -> list[list[tuple[int, ...]]]:
    return [[output.shape for output in outputs] for outputs in results]


def _joined(results: Outputs, position: int) -> Array:
    return np.concatenate([outputs[position].ravel() for outputs in results], dtype=np.float64)
