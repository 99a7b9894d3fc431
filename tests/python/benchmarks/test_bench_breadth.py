"""The cases of the benchmark in breadth give ONNX Runtime's outputs. Nothing here is timed."""

import numpy as np
import pytest

from bench.breadth import __main__ as command
from bench.breadth.case import SIZES
from bench.breadth.measure import Timing, WrongOutputError, check, checked_engines


@pytest.mark.parametrize("family", command.FAMILIES)
def test_tiny_cases_agree_with_onnxruntime(family):
    cases = list(command.FAMILIES[family](SIZES[0]))
    assert len({case.name for case in cases}) == len(cases) > 0
    for case in cases:
        try:
            checked_engines(case, threads=1)
        except WrongOutputError as error:
            pytest.fail(f"{case.name}: {error}")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (np.float32([1, 2.01]), np.float32([1, 2])),
        (np.float32([1, np.nan]), np.float32([1, 2])),
        (np.float32([1, 0]), np.float32([0, 0])),
        (np.int64([100_000, 1]), np.int64([100_000, 2])),
        (np.int32([1]), np.int64([1])),
        (np.float32([[1]]), np.float32([1])),
        ([{1: 0.5}], [{2: 0.5}]),
    ],
)
def test_wrong_outputs_are_refused(ours, theirs):
    check([theirs], [theirs], 1e-4)
    with pytest.raises(WrongOutputError):
        check([ours], [theirs], 1e-4)


def test_summary_has_geometric_means_and_the_worst():
    timings = [Timing("f", "a", "large", 4, 1), Timing("f", "b", "large", 1, 4)]
    row = command.family_table(timings).splitlines()[-1]
    assert [cell.strip() for cell in row.split("|")[1:-1]] == [
        "f",
        "2",
        "-",
        "1.00",
        "1",
        "4.00, a",
    ]
