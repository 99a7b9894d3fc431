"""Runs a Python program with inferq in place of the engines of onnxruntime and openvino.

A PROGRAM such as "demo" or "bench", which names no script, goes to the inferq command.
"""

import argparse
import runpy
import sys
from pathlib import Path

from . import __version__
from ._command import find_command, run_command
from ._redirect import install


def _is_script(program: str) -> bool:
    return Path(program).is_file() or Path(program, "__main__.py").is_file()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m inferq", description=__doc__)
    parser.add_argument("--version", action="version", version=f"inferq {__version__}")
    parser.add_argument("-m", dest="is_module", action="store_true", help="PROGRAM is a module")
    parser.add_argument(
        "command", nargs=argparse.PARSER, metavar="PROGRAM", help="a script and its arguments"
    )
    options = parser.parse_args()
    program = options.command[0]
    sys.argv = sys.argv[-len(options.command) :]
    if options.is_module:
        install()
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    elif _is_script(program):
        install()
        sys.path[0] = str(Path(program).resolve().parent)
        runpy.run_path(program, run_name="__main__")
    elif not program.isalpha():
        parser.error(f"there is no script {program!r}")
    elif command := find_command():
        run_command(command, sys.argv)
    else:
        parser.error(f"there is no script {program!r}, and the inferq command is not installed")


if __name__ == "__main__":
    main()
