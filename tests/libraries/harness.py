"""Runs a program of programs/ on its peer or on inferq. See programs/stages.py."""

import ast
import os
import pickle
import re
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).with_name("programs")
BUILD = Path(os.environ.get("INFERQ_COMMAND", FOLDER.parents[2] / "build/release/inferq")).parent
STAND_IN = BUILD / "compat/libonnxruntime.so"
PEERS = re.compile(r"(onnxruntime|openvino)(\.libs|-.*\.dist-info)?")
LOAD = re.compile(r"inferq: loaded .*: engine (\w+), device \S+, precision (\w+)")

# No library may report to its makers, look for updates or install anything.
QUIET = {
    "CI": "true",  # OpenVINO and NNCF send nothing then
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
}


@dataclass(frozen=True)
class Program:
    path: Path
    packages: tuple[str, ...]
    peer: str
    tolerance: float
    launch: str = "module"


@dataclass(frozen=True)
class Outcome:
    results: dict
    seconds: float | None
    loads: list[tuple[str, str]]  # the engine and the precision of each


def read_program(path):
    constants = {
        node.targets[0].id.lower(): ast.literal_eval(node.value)
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.Assign)
        and getattr(node.targets[0], "id", "").lower() in Program.__annotations__
    }
    return Program(path, **constants) if "peer" in constants else None


PROGRAMS = {path.stem: each for path in sorted(FOLDER.glob("*.py")) if (each := read_program(path))}


def python_without_peers(folder):
    """Makes an environment with all of this one's packages but the peers."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not PEERS.fullmatch(entry.name):
            (packages / entry.name).symlink_to(entry)
    return folder / "bin/python"


def switch(program):
    """The interpreter's arguments and the variables that move the program to inferq."""
    return {
        "module": (["-m", "inferq"], {}),
        "variable": ([], {"INFERQ_REDIRECT": "1"}),
        "preload": ([], {"LD_PRELOAD": str(STAND_IN.absolute())}),
    }[program.launch]


def run(program, cache, *, on_inferq, python=sys.executable, seconds=0.0):
    folder = cache / program.path.stem
    folder.mkdir(parents=True, exist_ok=True)
    report = folder / "report.pickle"
    report.unlink(missing_ok=True)
    arguments, variables = switch(program) if on_inferq else ([], {})
    variables |= {"INFERQ_LOG_LOADS": "1", "INFERQ_STRICT": "1", "YOLO_CONFIG_DIR": str(folder)}
    ended = subprocess.run(
        [python, *arguments, program.path, folder, report, str(seconds)],
        cwd=folder,
        env=os.environ | QUIET | variables,
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert ended.returncode == 0, ended.stdout[-2000:] + ended.stderr[-6000:]
    return Outcome(*pickle.loads(report.read_bytes()), LOAD.findall(ended.stderr))
