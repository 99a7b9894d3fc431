"""`make test-install` runs these tests on what `make dist` and the release build have made."""

import os
import subprocess
from pathlib import Path

import pytest

# Each could lead a program back to the checkout.
HINTS = ("PYTHONPATH", "VIRTUAL_ENV", "LD_LIBRARY_PATH", "INFERQ_HELPER")


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Runs a command in an empty folder, with further variables, and returns what it printed."""
    folder = tmp_path_factory.mktemp("empty")
    inherited = {name: value for name, value in os.environ.items() if name not in HINTS}

    def run(*command, **variables):
        process = subprocess.run(
            [str(word) for word in command],
            cwd=folder,
            env=inherited | {name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    return run
