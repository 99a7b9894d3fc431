"""Each way of calling inferq, beside the like way of calling ONNX Runtime."""

import importlib
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime

from bench import drivers
from bench.breadth.case import Case, Size, fed, graph, weights
from bench.breadth.measure import Call, check, in_turns, seconds_per_call
from bench.limit import built_program
from bench.method import Method
from bench.setups import Setup
from bench.worker import EngineError

Interface = Callable[[Size, int | None, Method], list[float]]


def _network(size: Size) -> Case:
    """Its input and its output are large enough for a needless copy to show."""
    rows, width, hidden = size((1, 8, 8), (1501, 520, 72))
    text = "wide = MatMul(x0, x1) bent = Relu(wide) back = MatMul(bent, x2) y0 = Add(back, x0)"
    layers = weights("f32", (width, hidden)), weights("f32", (hidden, width))
    return graph("network", text, fed("f32", (rows, width)), *layers)


@contextmanager
def _saved(case: Case) -> Iterator[Path]:
    """Gives a folder with model.onnx and x0.npy."""
    model, feed = case.build()
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.onnx").write_bytes(model)
        np.save(folder / "x0.npy", feed["x0"])
        yield folder


def _python(module: str, size: Size, threads: int | None, method: Method) -> list[float]:
    case = _network(size)
    with _saved(case) as folder:
        feed = {"x0": np.load(folder / "x0.npy")}

        def load(name: str) -> Call:
            setup = Setup(name, threads=threads, hint="LATENCY")
            driver = drivers.load(
                importlib.import_module(name), setup, folder / "model.onnx", False
            )
            return partial(driver.run, feed)

        check(load(module)(), load("onnxruntime")(), case.error)
        engines = [partial(load, name) for name in (module, "onnxruntime")]
        return in_turns(method, *(partial(seconds_per_call, engine) for engine in engines))


def _run(folder: Path, *command: object) -> str:
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        raise EngineError(done.stderr.strip())
    return done.stdout


def _calls(folder: Path, library: object, threads: int | None, seconds: float) -> float:
    files = "model.onnx", "x0.npy", "y0.npy"
    return float(_run(folder, built_program("bench_calls"), library, *files, threads or 0, seconds))


def _peer_library() -> Path:
    return next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))


def _check_programs(folder: Path, case: Case, ours: Call, theirs: Call) -> None:
    outputs = []
    for program in (ours, theirs):
        program()
        outputs.append([np.load(folder / "y0.npy")])
        (folder / "y0.npy").unlink()
    check(outputs[0], outputs[1], case.error)


def _c(library: object, size: Size, threads: int | None, method: Method) -> list[float]:
    case = _network(size)
    with _saved(case) as folder:
        ours, theirs = (
            partial(_calls, folder, each, threads) for each in (library, _peer_library())
        )
        _check_programs(folder, case, partial(ours, 0), partial(theirs, 0))
        return in_turns(method, ours, theirs)


def _command(size: Size, threads: int | None, method: Method) -> list[float]:
    """A whole process, from files to a file. ONNX Runtime has none, so a C program calls it."""
    case = _network(size)
    with _saved(case) as folder:
        command = [built_program("inferq"), "run", "model.onnx", "x0.npy", "-o", "."]
        ours = partial(_run, folder, *command, *(["--threads", threads] if threads else []))
        theirs = partial(_calls, folder, _peer_library(), threads, 0)
        _check_programs(folder, case, ours, theirs)
        rounds = partial(seconds_per_call, lambda: ours), partial(seconds_per_call, lambda: theirs)
        return in_turns(method, *rounds)


INTERFACES: dict[str, Interface] = {
    "C": partial(_c, "inferq"),
    "ONNX Runtime's C API": partial(_c, built_program("compat/libonnxruntime.so")),
    "the command": _command,
    "Python": partial(_python, "inferq"),
    "ONNX Runtime's Python API": partial(_python, "inferq.onnxruntime"),
    "OpenVINO's Python API": partial(_python, "inferq.openvino"),
}
