"""An engine's process. Unlike those of multiprocessing, it may be another environment's Python."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from bench.models import REPOSITORY
from bench.worker import EXIT_SECONDS, EngineError, wait_until_quiet

QUIET = {"TRANSFORMERS_VERBOSITY": "error"}


class Process:
    """Calls functions in a process that `python`, a command with its options, starts."""

    def __init__(self, python: Sequence[str]) -> None:
        self._connection, far_end = Pipe()
        paths = filter(None, [os.environ.get("PYTHONPATH"), str(REPOSITORY)])
        with far_end:
            self._process = subprocess.Popen(
                [*python, "-m", __name__, str(far_end.fileno())],
                pass_fds=[far_end.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), **QUIET},
                stdout=sys.stderr,
            )

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def call(self, function: Callable[..., object], *arguments: object) -> Any:
        """Returns the result once the process is idle again."""
        try:
            self._connection.send((function, arguments))
            result = self._connection.recv()
        except (EOFError, ConnectionError):
            result = EngineError(f"its process ended with code {self._process.wait()}")
        if isinstance(result, EngineError):
            raise result
        return result

    def close(self) -> None:
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        self._process.kill()
        self._process.wait()


def _answer(function: Callable[..., object], arguments: Sequence[object]) -> object:
    try:
        result = function(*arguments)
        wait_until_quiet()
    except Exception as error:  # engines raise classes of their own; the parent reports it
        return EngineError(f"{type(error).__name__}: {error}")
    return result


if __name__ == "__main__":
    with Connection(int(sys.argv[1])) as parent, suppress(EOFError, KeyboardInterrupt):
        while True:
            parent.send(_answer(*parent.recv()))
