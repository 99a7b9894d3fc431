"""The place in which the manual's samples run, with the files that they name."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import openvino
import openvino.opset13 as ops
import pytest
from huggingface_hub import hf_hub_download
from openvino import opset6

ROOT = Path(__file__).resolve().parents[2]
SECONDS_UNTIL_HUNG = 300


def running_total():
    x = ops.parameter([1, 4], np.float32, name="x")
    zeros = ops.constant(np.zeros((1, 4), np.float32))
    total = opset6.read_value(zeros, "total", np.float32, [1, 4]) + x
    return openvino.Model([ops.result(total * x)], [opset6.assign(total, "total")], [x])


def logarithm():
    probabilities = ops.parameter([1, 10], np.float32)
    return openvino.Model([ops.log(probabilities)], [probabilities])


def decoder():
    """Its next token is the length of its cache."""
    return onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (int64[b,n] input_ids, int64[b,t] attention_mask, int64[b,p] past)
            => (float[1,1,10] logits, int64[b,t] present)
            <int64 depth = {10}, int64[1] axes = {0}, float[2] levels = {0, 1}> {
            present = Concat<axis = 1>(past, input_ids)
            length = Shape<start = 1>(present)
            index = Unsqueeze(length, axes)
            logits = OneHot(index, depth, levels)
        }""")


def save_arrays(folder):
    images = np.load(ROOT / "demo/images.npy")[:2, None]
    ids = np.int64([[[101, 7592, 102]], [[101, 2088, 102]]])
    np.save(folder / "image.npy", images[0])
    np.save(folder / "zeros.npy", np.zeros_like(ids[0]))
    for name, arrays in {"images": images, "ids": ids, "masks": np.ones_like(ids)}.items():
        (folder / name).mkdir()
        for number, array in enumerate(arrays):
            np.save(folder / name / f"{number}.npy", array)


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name in ("demo", "docs", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "demo/digits.onnx", folder / "model.onnx")
    openvino.save_model(openvino.Core().read_model(folder / "model.onnx"), folder / "model.xml")
    openvino.save_model(running_total(), folder / "running_total.xml")
    openvino.save_model(logarithm(), folder / "next.xml")
    onnx.save(decoder(), folder / "decoder.onnx")
    save_arrays(folder)
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    (folder / "minilm.onnx").symlink_to(minilm)
    return folder


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """That of a user who has installed both the wheel and the C library."""
    prefix = tmp_path_factory.mktemp("prefix")
    subprocess.run(["cmake", "--install", ROOT / "build/release", "--prefix", prefix], check=True)
    (library,) = prefix.rglob("libinferq.so")
    return os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(Path(__file__).parent),
        "CMAKE_PREFIX_PATH": str(prefix),
        "PKG_CONFIG_PATH": str(library.parent / "pkgconfig"),
        "LD_LIBRARY_PATH": str(library.parent),
        "HEADERS": str(ROOT / ".cache/onnxruntime/include/onnxruntime/core/session"),
    }


@pytest.fixture
def run(files, environment, tmp_path):
    """Runs a command in `tmp_path`, among a copy of the files, and returns what it printed."""
    shutil.copytree(files, tmp_path, symlinks=True, dirs_exist_ok=True)

    def run(*command):
        process = subprocess.run(
            command,
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=SECONDS_UNTIL_HUNG,
        )
        assert process.returncode == 0, process.stdout[-1000:] + process.stderr
        # Python only prints an exception that it cannot raise, such as a callback's.
        assert "Traceback" not in process.stderr, process.stderr
        return process.stdout

    return run
