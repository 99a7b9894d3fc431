"""What the tests of the inferq command share. They run in an empty folder."""

import contextlib
import os
import subprocess
from pathlib import Path

import numpy as np
from onnx.helper import make_node

from support import make_model

ROOT = Path(__file__).parents[2]
COMMAND = Path(os.environ.get("INFERQ_COMMAND", ROOT / "build/release/inferq")).resolve()
DIGITS = ROOT / "demo/digits.onnx"
IMAGES = ROOT / "demo/images.npy"
BRIEFLY = ("--seconds", "0.02")


def command(*arguments, status=0, **options):
    """What the command printed: its output on success, and otherwise its error."""
    result = subprocess.run(
        [COMMAND, *arguments], capture_output=True, encoding="utf-8", timeout=60, **options
    )
    assert result.returncode == status, result.stderr
    assert bool(result.stderr) == bool(status)
    return result.stderr if status else result.stdout


def save_model(*arguments, **options):
    Path("model.onnx").write_bytes(make_model(*arguments, **options))
    return "model.onnx"


def save_identity(array, outputs=("y",)):
    nodes = [make_node("Identity", ["x"], [name]) for name in outputs]
    return save_model(nodes, {"x": array.astype(array.dtype.newbyteorder("="))}, outputs)


def save_pair():
    """A model with two dynamic inputs."""
    inputs = {"ids": np.int64([[0]]), "mask": np.int64([[0]])}
    shapes = dict.fromkeys(inputs, ("batch", "length"))
    return save_model([make_node("Mul", ["ids", "mask"], ["y"])], inputs, ["y"], shapes=shapes)


@contextlib.contextmanager
def on_terminal(*arguments):
    """Starts the command with its errors on a terminal, and waits for its first progress."""
    screen, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm"}
    # A shell starts a background job with SIGINT ignored, and the command would leave it so.
    words = ["env", "--default-signal=INT", COMMAND, *arguments]
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=terminal, text=True, env=environment
    ) as process:
        os.close(terminal)
        try:
            yield process, screen, os.read(screen, 1000).decode()
        finally:
            process.kill()
            os.close(screen)


def read_rest(screen):
    shown = b""
    with contextlib.suppress(OSError):  # A terminal ends with an error.
        while part := os.read(screen, 1000):
            shown += part
    return shown.decode()
