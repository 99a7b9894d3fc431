"""The real openvino under the redirect, which needs a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent


def test_the_real_package_behaves_as_before_on_inferq():
    """What the other suites ask of the peer must hold with inferq behind its classes."""
    suites = [f"test_openvino_{name}.py" for name in ("buffers", "core", "queue", "request")]
    files = [FOLDER / name for name in (*suites, "test_openvino_preprocess.py", "taken_over.py")]
    choice = ["-k", "peer or taken_over", "-m", "not differs", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [sys.executable, "-m", "inferq", "-m", "pytest", "-q", "--tb=short", *choice, *files],
        env=os.environ | {"INFERQ_STRICT": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
