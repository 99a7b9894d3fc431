"""Unmodified packages and exported models give the same answers on inferq as on ONNX Runtime."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench.models import REPOSITORY

PROGRAMS = Path(__file__).with_name("programs.py")

# The largest difference allowed in any number. Texts, labels and spans must be equal.
TOLERANCES = {
    "silero": 1e-4,
    "magika": 1e-4,
    "rapidocr": 1e-4,
    "forest": 1e-6,
    # Samples between -1 and 1.
    "piper": 1e-3,
    # Logits of up to about 100.
    "whisper": 1e-3,
    "gpt": 1e-3,
}


def run(name, result, *, launcher=(), speech=""):
    command = [sys.executable, *launcher, PROGRAMS, name, result, speech]
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(REPOSITORY)])
    variables = {"PYTHONPATH": os.pathsep.join(paths), "INFERQ_STRICT": "1"}
    subprocess.run(command, check=True, env=os.environ | variables)
    return pickle.loads(result.read_bytes())


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    path = tmp_path_factory.mktemp("speech") / "piper"
    run("piper", path)
    return path


@pytest.mark.parametrize("name", TOLERANCES)
def test_same_answers(name, speech, tmp_path):
    theirs = run(name, tmp_path / "theirs", speech=speech)
    ours = run(name, tmp_path / "ours", launcher=["-m", "inferq"], speech=speech)
    assert theirs.pop("engine").startswith("onnxruntime.")
    assert ours.pop("engine").startswith("inferq.")
    for key, expected in theirs.items():
        assert np.size(expected) > 0, key
        if isinstance(expected, np.ndarray):
            np.testing.assert_allclose(ours[key], expected, 0, TOLERANCES[name], strict=True)
        else:
            assert ours[key] == expected, key
