"""python -m bench.windows: the Windows build under Wine, beside the peer and the Linux build."""

import argparse
import json
import os
import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from bench.method import Method, parse_with_method
from bench.models import REPOSITORY, model_path

WINE = REPOSITORY / "scripts/wine.sh"
PYTHON = REPOSITORY / ".cache/windows/python-3.11/python.exe"
EXAMPLES = REPOSITORY / "examples"
COMMANDS = (
    [WINE, REPOSITORY / "build/windows/inferq.exe"],
    [REPOSITORY / "build/release/inferq"],
)
SHAPES = {"resnet50": [], "minilm": ["--shape", "1,64"]}
OVER_THE_PEER = 2.5
OF_LINUX = 0.9


def _output(*words: str | Path, **variables: str) -> str:
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"} | variables
    return subprocess.run(
        words, input="", capture_output=True, text=True, env=environment, check=True
    ).stdout


def _program_rate(program: Path, runs: int) -> float:
    model = model_path("mobilenet-small.onnx")
    printed = _output(WINE, PYTHON, program, model, "--runs", str(runs), PYTHONPATH=f"Z:{EXAMPLES}")
    return float(re.findall(r"(\d+) a second", printed)[0])


def _command_rate(command: list[Path], name: str, method: Method) -> float:
    options = ["--json", "--depth", "4", "--seconds", str(method.seconds), *SHAPES[name]]
    printed = _output(*command, "bench", model_path(f"{name}.onnx"), *options)
    return float(json.loads(printed)["trials"][0]["throughput"])


def _report(title: str, rounds: list[list[float]], target: float) -> None:
    own, other = map(median, rounds)
    verdict = "met" if own >= target * other else "MISSED"
    print(f"{verdict:8}{title}: {own:.4g} / {other:.4g} = {own / other:.2f} (at least {target})")


def main() -> None:
    _, method = parse_with_method(argparse.ArgumentParser(description=__doc__), seconds=2)
    own = EXAMPLES / "onnxruntime_async.py"
    with tempfile.TemporaryDirectory() as folder:
        peer = Path(folder, own.name)
        peer.write_text(own.read_text().replace("import inferq.onnxruntime", "import onnxruntime"))
        runs = int(2000 * method.seconds)
        rounds = method.alternate([partial(_program_rate, each, runs) for each in (own, peer)])
    _report("four run_async calls, over ONNX Runtime's wheel", rounds, OVER_THE_PEER)
    for name in SHAPES:
        rounds = method.alternate([partial(_command_rate, each, name, method) for each in COMMANDS])
        _report(f"{name}, over the Linux build", rounds, OF_LINUX)


if __name__ == "__main__":
    main()
