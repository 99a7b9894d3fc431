"""INFERQ_LOG_LOADS says what runs each model."""

import numpy as np
import pytest

import inferq
from support import operator_model

MODEL, _ = operator_model("Relu", [np.zeros(3, np.float32)])


@pytest.mark.parametrize("setting", ["", "0"])
def test_silent_unless_asked(setting, monkeypatch, capfd):
    monkeypatch.setenv("INFERQ_LOG_LOADS", setting)
    inferq.load(MODEL)
    assert capfd.readouterr().err == ""


def test_a_line_names_the_precision_that_is_used(monkeypatch, capfd, tmp_path):
    monkeypatch.setenv("INFERQ_LOG_LOADS", "1")
    monkeypatch.setenv("INFERQ_ISA", "portable")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a\x1b[2J.onnx").write_bytes(MODEL)
    inferq.load("a\x1b[2J.onnx", precision="bf16")
    line = "inferq: loaded a%1B[2J.onnx: engine inferq, device cpu, precision f32\n"
    assert capfd.readouterr().err == line


def test_a_provider_is_not_taken_for_the_engine(monkeypatch, capfd):
    monkeypatch.setenv("INFERQ_LOG_LOADS", "1")
    inferq.load(MODEL, device="ort:cpu")
    assert "engine onnxruntime, device ort:cpu" in capfd.readouterr().err
