"""Finding the libraries that a provider needs."""

import shutil
from pathlib import Path

import pytest

import inferq
from command_support import COMMAND, DIGITS


@pytest.mark.parametrize("folder", ["plain", "work[1]"])
def test_nvidias_wheels_are_loaded_from_beside_onnxruntime(tmp_path, folder):
    wheel = tmp_path / folder / "onnxruntime/capi"
    shutil.copytree(COMMAND.parent / "fake_provider", wheel)
    runtime = tmp_path / folder / "nvidia/cuda_runtime/lib/libcudart.so.12"
    runtime.parent.mkdir(parents=True)
    shutil.copy(wheel / "libonnxruntime.so", runtime)
    inferq.load(DIGITS, inferq.device("ort:cuda", isolate=0, library=str(wheel)))
    assert str(runtime) in Path("/proc/self/maps").read_text()
