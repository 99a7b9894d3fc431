"""Whether a build from source includes the CUDA module, with made-up toolkits that are unfit."""

import os
import shutil
import subprocess

import pytest

# This much of the real project is quick to configure.
PROJECT = """cmake_minimum_required(VERSION 3.20)
project(choice C)
include({root}/cmake/cuda.cmake)
"""


def make_toolkit(folder, version, cudnn, libraries):
    """Its nvcc tells its version, and compiles nothing."""
    names = [f"lib/{name}" for name in ("libcudart.so", "libcudart_static.a", *libraries)]
    files = dict.fromkeys([*names, "include/cuda_runtime.h", "include/cublas_v2.h"], "")
    files["bin/nvcc"] = f"#!/bin/sh\necho 'release {version}, V{version}.1'\n"
    if cudnn:
        files[f"lib/libcudnn.so.{cudnn}"] = ""
        files["include/cudnn_version.h"] = f"#define CUDNN_MAJOR {cudnn}\n"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "bin/nvcc").chmod(0o755)


WHOLE = ["libcublasLt.so", "stubs/libcuda.so"]


@pytest.mark.parametrize(
    ("toolkit", "problem"),
    [
        (None, "no CUDA toolkit was found"),
        (("12.8", 9, WHOLE), "the toolkit is CUDA 12.8.1, not 13"),
        (("13.0", 9, WHOLE[1:]), "the toolkit lacks the library cublasLt"),
        (("13.0", None, WHOLE), "cuDNN 9 was not found"),
        (("13.0", 8, WHOLE), "cuDNN 9 was not found"),
        (("13.0", 9, WHOLE), "nvcc has no C++ compiler that it accepts"),
    ],
)
def test_an_unfit_toolkit_costs_one_line_unless_it_is_demanded(root, tmp_path, toolkit, problem):
    def configure(choice):
        options = {
            "INFERQ_CUDA": choice,
            "CUDAToolkit_ROOT": tmp_path / "toolkit",
            # The machine's own toolkit is hidden, and with it these three.
            "CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH": "OFF",
            "CMAKE_FIND_USE_CMAKE_SYSTEM_PATH": "OFF",
            "CUDAToolkit_rt_LIBRARY": "rt",
            "CMAKE_MAKE_PROGRAM": shutil.which("make"),
            "CMAKE_C_COMPILER": shutil.which("cc"),
        }
        command = ["cmake", "--no-warn-unused-cli", "-S", tmp_path, "-B", tmp_path / "build"]
        command += [f"-D{name}={value}" for name, value in options.items()]
        environment = {"PATH": os.environ["PATH"]}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    (tmp_path / "CMakeLists.txt").write_text(PROJECT.format(root=root))
    if toolkit:
        make_toolkit(tmp_path / "toolkit", *toolkit)
    for choice, count in (("AUTO", 1), ("OFF", 0)):
        done = configure(choice)
        assert (done.returncode, done.stderr) == (0, "")
        lines = [line for line in done.stdout.splitlines() if "CUDA" in line]
        assert len(lines) == count
        assert all(f"The CUDA module is left out: {problem}" in line for line in lines)
    if "nvcc" not in problem:
        done = configure("ON")
        assert done.returncode != 0
        assert problem in " ".join(done.stderr.split())
