"""Running Python programs in processes of their own, on the inferq that the tests import."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import inferq

ROOT = Path(__file__).resolve().parents[2]
SECONDS_UNTIL_HUNG = 60

# A shell starts its background jobs with Ctrl-C ignored, and children inherit that.
_OWN_CTRL_C = (
    {}
    if sys.platform == "win32"
    else {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
)

# For a program's text. On Windows, os.kill would end the process.
SIGNAL_LATER = """
def signal_later(seconds, number=signal.SIGINT):
    send = signal.raise_signal if os.name == "nt" else lambda n: os.kill(os.getpid(), n)
    threading.Timer(seconds, send, (number,)).start()
"""


def start_python(*arguments):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(Path(inferq.__file__).resolve().parents[1])},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **_OWN_CTRL_C,
    )


def finish(process, status=0):
    """The process's output and errors, once it has ended with `status`."""
    try:
        output, errors = process.communicate(timeout=SECONDS_UNTIL_HUNG)
    finally:
        process.kill()
    assert process.returncode == status, errors
    return output, errors


def run_python(*arguments, status=0):
    return finish(start_python(*arguments), status)
