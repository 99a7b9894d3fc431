"""Fixtures that the Python tests share."""

import os
import sys

import numpy as np
import pytest

from linux_only import reason_to_skip
from rewrites import Net

# No result may depend on whether the machine has a GPU. A test that wants one names a module.
os.environ["INFERQ_CUDA_LIBRARY"] = "/no/libinferq-cuda.so"


# The benchmarks are for Linux, and their modules ask it about the machine as they are imported.
collect_ignore = ["benchmarks"] if sys.platform == "win32" else []


def pytest_collection_modifyitems(items):
    for item in items:
        if sys.platform == "win32" and (reason := reason_to_skip(item.nodeid)):
            item.add_marker(pytest.mark.skip(reason))


@pytest.fixture
def seed():
    """Tests that want several seeds override this by parametrizing it."""
    return 0


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def net(capfd, monkeypatch):
    return Net(capfd, monkeypatch)


@pytest.fixture
def static_ir(tmp_path, rng):
    from ir_support import Ir  # Only the tests of IR wait for OpenVINO to load.

    return Ir(tmp_path, rng)


@pytest.fixture(params=["static", "dynamic"])
def ir(request, static_ir):
    static_ir.dynamic = request.param == "dynamic"
    return static_ir
