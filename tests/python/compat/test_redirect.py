"""The redirect: how it is turned on, whom it reaches, and what it offers without the peers."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import inferq
from programs import ROOT, run_python

PACKAGE = Path(inferq.__file__).parent
DIGITS = ROOT / "demo/digits.onnx"

FAMILY = """
    import multiprocessing, subprocess, sys

    def load():
        import onnxruntime
        onnxruntime.InferenceSession(sys.argv[1])

    if __name__ == "__main__":
        for method in "spawn", "spawn" if sys.platform == "win32" else "forkserver":
            child = multiprocessing.get_context(method).Process(target=load)
            child.start()
            child.join()
        line = "import onnxruntime, sys; onnxruntime.InferenceSession(sys.argv[1])"
        subprocess.run([sys.executable, "-c", line, sys.argv[1]], check=True)
"""


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.delenv("INFERQ_REDIRECT", raising=False)
    monkeypatch.setenv("INFERQ_STRICT", "1")


@pytest.fixture(scope="module")
def run_alone(tmp_path_factory):
    """Runs a program under the redirect where only inferq and NumPy are installed."""
    folder = tmp_path_factory.mktemp("packages")
    own = [PACKAGE, PACKAGE.with_name("_inferq_redirect.py")]
    for path in [*own, *Path(np.__file__).parents[1].glob("numpy*")]:
        if sys.platform != "win32":
            (folder / path.name).symlink_to(path)
        else:
            (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
    (folder / "openvino").mkdir()  # a folder of models is no package

    def run(text):
        program = "import inferq; inferq.install()\n" + textwrap.dedent(text)
        command = [sys.executable, "-S", "-c", program]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(folder)}, check=True)

    return run


@pytest.mark.parametrize("way", ["module", "function", "variable"])
def test_children_are_redirected(way, tmp_path, monkeypatch):
    script = tmp_path / "family.py"
    call = "if __name__ == '__main__': import inferq; inferq.install('onnxruntime')"
    script.write_text((call if way == "function" else "") + textwrap.dedent(FAMILY))
    monkeypatch.setenv("INFERQ_LOG_LOADS", "1")
    if way == "variable":
        monkeypatch.setenv("INFERQ_REDIRECT", "1")
    _, errors = run_python(*["-m", "inferq"] * (way == "module"), script, DIGITS)
    assert errors.count("engine inferq, device cpu") == 3, errors


def test_starting_python_stays_light(monkeypatch):
    def modules():
        return set(run_python("-c", "import sys; print(*sys.modules)")[0].split())

    plain = modules()
    monkeypatch.setenv("INFERQ_REDIRECT", "1")
    assert not [name for name in plain if "inferq" in name]
    added = {name.partition(".")[0] for name in modules() - plain}
    assert added - {"__future__", "importlib", "warnings"} == {"_inferq_redirect"}


@pytest.mark.parametrize("value", ["0", "openvino", "yes"])
def test_other_values_leave_onnxruntime_alone(value, monkeypatch):
    monkeypatch.setenv("INFERQ_REDIRECT", value)
    output, errors = run_python("-c", "import onnxruntime; print(onnxruntime.InferenceSession)")
    assert "inferq" not in output
    assert ("INFERQ_REDIRECT=yes is ignored" in errors) == (value == "yes")


def test_a_script_gets_its_arguments_and_its_siblings(tmp_path):
    (tmp_path / "sibling.py").write_text("import onnxruntime")
    (tmp_path / "script.py").write_text(
        "import sys, sibling, inferq; inferq.install(); print(__name__, sys.argv[1:]); sys.exit(3)"
    )
    output, _ = run_python("-m", "inferq", tmp_path / "script.py", "-h", "--", "-m", status=3)
    assert output == "__main__ ['-h', '--', '-m']\n"


def test_other_words_go_to_the_command(monkeypatch):
    monkeypatch.chdir(ROOT)  # which has a folder named demo
    assert "of 360 correct" in run_python("-m", "inferq", "demo")[0]
    assert "probabilities" in run_python("-m", "inferq", "info", DIGITS)[0]
    assert "there is no script 'demo.py'" in run_python("-m", "inferq", "demo.py", status=2)[1]


def test_install_is_refused_after_the_real_package():
    program = "import sys, inferq; sys.modules['onnxruntime'] = sys; inferq.install()"
    assert "onnxruntime is already imported" in run_python("-c", program, status=1)[1]


def test_inferq_stands_in_for_absent_peers(run_alone):
    run_alone(f"""
        from importlib import metadata, util
        from pathlib import Path
        for peer in "onnxruntime", "openvino":
            assert Path(util.find_spec(peer).origin).match(f"inferq/{{peer}}/__init__.py")
            assert __import__(peer) is getattr(inferq, peer)
            assert __import__(peer).__version__.startswith(metadata.version(peer))
            assert metadata.distribution(peer).metadata["Name"] == peer
            assert metadata.packages_distributions()[peer] == [peer]
        assert not list(metadata.distributions(name="onnxruntime-gpu"))
        assert not list(metadata.distributions(name="onnxruntime", path=["."]))
        metadata.entry_points()

        import onnxruntime
        from onnxruntime.capi._pybind_state import Fail, SessionOptions
        from onnxruntime.transformers.io_binding_helper import TypeHelper
        assert Fail is inferq.onnxruntime.capi.onnxruntime_pybind11_state.Fail
        session = onnxruntime.InferenceSession({str(DIGITS)!r}, SessionOptions())
        assert TypeHelper.get_output_type(session, "probabilities") == "tensor(float)"
    """)


def test_what_needs_the_real_package_says_so(run_alone):
    run_alone(f"""
        import importlib.util, onnxruntime
        assert importlib.util.find_spec("onnxruntime.quantization") is None
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = "optimized.onnx"
        for line in (
            "import onnxruntime.quantization",
            "from onnxruntime import tools",
            "from onnxruntime.transformers.optimizer import optimize_model",
            "onnxruntime.SparseTensor",
            "onnxruntime.InferenceSession({str(DIGITS)!r}, options)",
        ):
            try:
                exec(line)
            except Exception as error:
                assert "pip install onnxruntime" in str(error), error
            else:
                raise SystemExit(line)
    """)


@pytest.mark.parametrize(
    "tests",
    [
        ["test_onnxruntime.py", "-k", "peer and not type_helper", "-m", "not differs"],
        ["under_redirect.py"],
    ],
    ids=["interface", "fallback"],
)
def test_inside_the_real_onnxruntime(tests, monkeypatch):
    """The takeover changes the real package for good, so these need a process of their own."""
    monkeypatch.chdir(Path(__file__).parent)
    run_python("-m", "inferq", "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests)
