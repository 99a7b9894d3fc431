"""Unedited libraries give the peer's results on inferq, with and without the peer installed.

INFERQ_LIBRARY_CACHE names a folder in which to keep what the programs export.
"""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.libraries import harness


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    return harness.python_without_peers(tmp_path_factory.mktemp("bare"))


def assert_alike(ours, theirs, tolerance):
    assert ours.keys() == theirs.keys()
    for key, expected in theirs.items():
        assert np.size(np.asarray(expected, object)) > 0, key
        if isinstance(expected, np.ndarray):
            limit = tolerance * np.abs(expected).max()
            np.testing.assert_allclose(ours[key], expected, 0, limit, err_msg=key, strict=True)
        else:
            assert ours[key] == expected, key


@pytest.mark.parametrize("name", harness.PROGRAMS)
def test_same_results(name, bare_python, tmp_path):
    program = harness.PROGRAMS[name]
    cache = Path(os.environ.get("INFERQ_LIBRARY_CACHE") or tmp_path).absolute()
    # The first run also exports, so that happens under the redirect and in the same process.
    ours = harness.run(program, cache, on_inferq=True)
    theirs = harness.run(program, cache, on_inferq=False)
    assert ours.loads and set(ours.loads) == {("inferq", "f32")}
    assert not theirs.loads
    assert_alike(ours.results, theirs.results, program.tolerance)
    # The same bits with no peer to be had show that it computed none of the above.
    alone = harness.run(program, cache, on_inferq=True, python=bare_python)
    assert alone.loads
    assert_alike(alone.results, ours.results, 0)
