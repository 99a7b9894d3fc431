"""INFERQ_PRECISION, and what a program states instead."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from onnx.helper import make_node

import inferq
import inferq.onnxruntime as ort
import inferq.openvino as ov
from command_support import BRIEFLY, COMMAND, command
from support import make_model

HINT = "INFERENCE_PRECISION_HINT"
INPUT = np.random.default_rng(0).standard_normal((48, 128), np.float32)
WEIGHTS = np.random.default_rng(1).standard_normal((128, 64), np.float32)
MODEL = make_model([make_node("MatMul", ["x", "w"], ["y"])], {"x": INPUT}, ["y"], {"w": WEIGHTS})


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    return str(tmp_path / "model.onnx")


def native(path, precision=None):
    return inferq.load(path, precision=precision)


def by_entry(path, precision=None):
    options = ort.SessionOptions()
    if precision:
        options.add_session_config_entry("inferq.precision", precision)
    return ort.InferenceSession(path, options)


def by_provider(path, precision=None):
    options = {"precision": precision} if precision else {}
    return ort.InferenceSession(path, providers=[("CPUExecutionProvider", options)])


def by_hint(path, precision=None):
    return ov.Core().compile_model(path, "CPU", {HINT: precision} if precision else {})


def by_command(path, precision=None):
    options = ["--precision", precision] if precision else []
    subprocess.run([COMMAND, "check", path, *options], stdout=subprocess.DEVNULL, check=True)


@pytest.mark.parametrize("load", [native, by_entry, by_provider, by_hint, by_command])
def test_the_variable_chooses_unless_the_program_does(load, path, monkeypatch, capfd):
    def used(*precision):
        load(path, *precision)
        return capfd.readouterr().err.split()[-1]

    lower = inferq.load(path, precision="i16").precision
    monkeypatch.setenv("INFERQ_LOG_LOADS", "1")
    assert (used(), used("i16"), used("f16")) == ("f32", lower, lower)
    monkeypatch.setenv("INFERQ_PRECISION", "i16")
    assert (used(), used("f32")) == (lower, "f32")
    monkeypatch.setenv("INFERQ_PRECISION", "")
    assert used() == "f32"


@pytest.mark.parametrize("load", [native, by_entry, by_hint])
def test_a_bad_value_is_named(load, path, monkeypatch):
    monkeypatch.setenv("INFERQ_PRECISION", "fast")
    with pytest.raises(Exception, match='INFERQ_PRECISION: there is no precision "fast"'):
        load(path)
    load(path, "f32")


def test_a_bad_value_is_no_reason_to_fall_back(path, monkeypatch):
    monkeypatch.setenv("INFERQ_PRECISION", "fast")
    program = (
        "import sys, inferq, pytest; inferq.install(); import onnxruntime, openvino\n"
        "for load in onnxruntime.InferenceSession, openvino.Core().compile_model:\n"
        "    with pytest.raises(Exception, match='INFERQ_PRECISION'): load(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", program, path], check=True)


def test_openvino_reports_the_choice_and_accuracy_mode_states_f32(path, monkeypatch):
    monkeypatch.setenv("INFERQ_PRECISION", "i16")
    expected = ov.Type.f16 if inferq.load(path).precision == "i16" else ov.Type.f32
    assert by_hint(path).get_property(HINT) == expected
    exact = ov.Core().compile_model(path, "CPU", {"EXECUTION_MODE_HINT": "ACCURACY"})
    assert exact.get_property(HINT) == ov.Type.f32


def test_a_pickled_model_keeps_its_precision(path, monkeypatch):
    with inferq.load(path) as model:
        pickled = pickle.dumps(model)
    monkeypatch.setenv("INFERQ_PRECISION", "i16")
    assert pickle.loads(pickled).precision == "f32"


def test_check_compares_the_precisions(path, tmp_path, monkeypatch):
    monkeypatch.setenv("INFERQ_PRECISION", "bf16")
    np.save(tmp_path / "x.npy", INPUT)
    table = command("check", path, tmp_path / "x.npy", "--precisions", *BRIEFLY)
    rows = {line.split()[0]: line.split()[1:] for line in table.splitlines()[-5:]}
    assert rows.pop("f32")[2:] == ["1.00"]
    assert list(rows) == ["i16", "bf16", "tf32", "f16"]
    (exact,) = inferq.load(path, precision="f32")(INPUT)
    for name, row in rows.items():
        model = inferq.load(path, precision=name)
        if model.precision != name:
            assert " ".join(row) == f"means {model.precision} on this machine"
            continue
        error = model(INPUT)[0] - exact
        expected = [np.linalg.norm(error) / np.linalg.norm(exact), np.abs(error).max()]
        np.testing.assert_allclose([float(word) for word in row[3:]], expected, rtol=0.06)


def test_check_says_when_a_precision_changes_nothing(tmp_path):
    path = tmp_path / "relu.onnx"
    path.write_bytes(make_model([make_node("Relu", ["x"], ["y"])], {"x": INPUT}, ["y"]))
    table = command("check", path, "--precisions", "--device", "cpu,cpu", *BRIEFLY)
    assert table.count("the same outputs as f32") == 4
    assert "no --precision" in command(
        "check", path, "--precisions", "--precision", "f32", status=2
    )
