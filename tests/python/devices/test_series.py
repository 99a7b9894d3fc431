"""The kernels' logarithms and waves, over the whole range of f32 and on every instruction set."""

import platform

import numpy as np
import pytest

from support import operator_model, run_inferq

LOWER_TABLES = {"x86_64": ["avx2"], "aarch64": ["neon"]}.get(platform.machine(), [])
SPECIAL = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e5, 99_999.99, np.pi, np.pi / 2])

# Each function in f64, and the absolute error allowed beside a relative one of 1e-6.
FUNCTIONS = {
    "Log": (np.log, 0),
    "Sin": (np.sin, 1e-11),
    "Cos": (np.cos, 1e-11),
    # The exponential's error grows with its argument, and denormals count as zero.
    "Softplus": (lambda x: np.logaddexp(x, 0), 1e-12),
    "Elu": (lambda x: np.where(x < 0, np.expm1(x), x), 1e-37),
}


@pytest.mark.parametrize("table", [None, *LOWER_TABLES, "portable"])
@pytest.mark.parametrize("op", FUNCTIONS)
def test_accuracy(rng, monkeypatch, op, table):
    if table:
        monkeypatch.setenv("INFERQ_ISA", table)
    anything = rng.integers(0, 2**32, 20_000, np.uint32).view(np.float32)
    usual = rng.standard_normal(20_000) * 10.0 ** rng.integers(-2, 6, 20_000)
    x = np.concatenate([SPECIAL, anything, usual.astype(np.float32)])
    function, error = FUNCTIONS[op]
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.float64))
    (actual,) = run_inferq(*operator_model(op, [x]))
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=error)
