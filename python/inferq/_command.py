"""Starting the inferq command, which is a program of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn


def find_command() -> Path | None:
    """It is beside the helper, or else in bin/ of pip's target or of the prefix."""
    package = Path(__file__).parent
    build = (package / "inferq-helper").resolve().parent
    folders = [build, package.parent / "bin", package / "../../../../bin"]
    name = "inferq.exe" if sys.platform == "win32" else "inferq"
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def run_command(command: Path, arguments: list[str]) -> NoReturn:
    if sys.platform != "win32":
        os.execv(command, [str(command), *arguments])
    # There execv would hand the console back to the shell at once. Ctrl-C is the command's affair.
    signal.signal(signal.SIGINT, lambda *_: None)
    status = subprocess.call([command, *arguments])
    sys.exit(status - 2**32 * (status >= 2**31))


def main() -> NoReturn:
    """The command's entry point on Windows, where a program must lie beside its library."""
    run_command(Path(__file__).with_name("inferq.exe"), sys.argv[1:])
