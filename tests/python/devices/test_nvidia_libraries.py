"""Which of NVIDIA's libraries are loaded, and lists of providers. The libraries are made up."""

import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import inferq
import inferq.onnxruntime as ort
from command_support import COMMAND
from inferq import _devices
from support import operator_model

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
X = np.array([1, 2, 3])

# No machine has CUDA 99, so the system's libraries never stand in for these.
MODULE_NEEDS = {"cu99/lib": "libcublasLt.so.99", "cudnn/lib": "libcudnn.so.99"}
DRIVER = """
#include <stdlib.h>
int cuDriverGetVersion(int *version) { *version = atoi(getenv("DRIVER_VERSION")); return 0; }
int cuInit(unsigned flags) { return atoi(getenv("DRIVER_ERROR")); }
int cuGetErrorString(int error, const char **text) { *text = "it is unwell"; return 0; }
"""
LOADED = "print(*sorted({line.split()[-1] for line in open('/proc/self/maps') if %r in line}))"


def link(path, *needed, source=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{path.name},--no-as-needed", "-o", path]
    subprocess.run(["cc", *flags, *needed, "-x", "c", "-"], input=source.encode(), check=True)
    return path


def python(program, packages, **variables):
    """Runs it with a further folder in sys.path alone, where no helper would look by itself."""
    start = f"import sys, inferq, inferq.onnxruntime as ort; sys.path[:0] = [{str(packages)!r}]\n"
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        [sys.executable, "-c", start + program], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """A driver, an environment with NVIDIA's wheels, and a module that needs all of them."""
    root = tmp_path_factory.mktemp("machine")
    packages = root / "venv/lib/python3.99/site-packages"
    (packages / "nvidia_cudnn_cu99-9.0.dist-info").mkdir(parents=True)
    wheels = [link(packages / "nvidia" / folder / name) for folder, name in MODULE_NEEDS.items()]
    driver = link(root / "driver/libcuda.so.1", source=DRIVER)
    stand_in = COMMAND.parent / "tests/c/libhost_gpu.so"
    variables = {
        "INFERQ_CUDA_LIBRARY": link(root / "libinferq-cuda.so", driver, *wheels, stand_in),
        "LD_LIBRARY_PATH": driver.parent,
        "DRIVER_VERSION": 99000,
        "DRIVER_ERROR": 0,
    }
    return root, packages, variables


def test_the_module_gets_the_wheels_and_a_list_of_providers_loads_only_the_driver(machine):
    root, packages, variables = machine
    program = f"""
print(ort.get_available_providers()[0], ort.get_device())
{LOADED % str(root)}
print(inferq.devices()["cuda"])
{LOADED % str(packages)}
"""
    assert python(program, packages, **variables) == [
        f"{CUDA} GPU",
        f"{root}/driver/libcuda.so.1",
        "None",
        " ".join(f"{packages}/nvidia/{folder}/{name}" for folder, name in MODULE_NEEDS.items()),
    ]


@pytest.mark.parametrize("device", ["cuda", "cuda(isolate=1)"])
def test_the_command_finds_the_wheels_of_its_environment(machine, device):
    root, _, variables = machine
    command = [COMMAND, "check", Path(__file__).parents[3] / "demo/digits.onnx", "--device", device]
    environment = {name: str(value) for name, value in variables.items()}
    without = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "pip install 'inferq[cuda]'" in without.stdout + without.stderr
    environment["VIRTUAL_ENV"] = str(root / "venv")
    subprocess.run(command, env=environment, capture_output=True, check=True)


@pytest.mark.parametrize(
    ("changes", "has_wheels", "reason"),
    [
        ({"DRIVER_VERSION": 12080}, True, "supports CUDA 12.8, but 99 is needed"),
        ({"DRIVER_ERROR": 100}, True, "finds no GPU"),
        ({"DRIVER_ERROR": 803}, True, "failed to start: it is unwell"),
        ({}, False, r"libcublasLt\.so\.99.*pip install 'inferq\[cuda\]'"),
    ],
)
def test_what_is_missing_is_named_and_nothing_but_the_driver_is_loaded(
    machine, changes, has_wheels, reason
):
    root, packages, variables = machine
    model, _ = operator_model("Neg", [X])
    program = f"""
import warnings
warnings.showwarning = lambda message, *_: print(message)
print(inferq.devices()["cuda"])
session = ort.InferenceSession({model!r}, providers=[{CUDA!r}])
print(*ort.get_available_providers(), *session.get_providers(), ort.get_device())
{LOADED % str(root)}
"""
    lines = python(program, packages if has_wheels else "", **variables | changes)
    assert re.search(reason, lines[0]) and re.search(reason, lines[1])
    assert lines[2:] == [f"{CPU} {CPU} CPU", f"{root}/driver/libcuda.so.1"]


def install_runtime(packages):
    """The simulated ONNX Runtime as a wheel, with both of NVIDIA's providers."""
    folder = packages / "onnxruntime/capi"
    shutil.copytree(COMMAND.parent / "fake_provider", folder, dirs_exist_ok=True)
    (folder / "libonnxruntime_providers_tensorrt.so").touch()
    return folder


WHEELS = {
    12: [
        "nvidia/cublas/lib/libcublas.so.12",
        "nvidia/cuda_runtime/lib/libcudart.so.12",
        "nvidia/curand/lib/libcurand.so.10",
        "nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
        "nvidia/cufft/lib/libcufft.so.11",
    ],
    13: [
        "nvidia/cu13/lib/libcublas.so.13",
        "nvidia/cu13/lib/libcudart.so.13",
        "nvidia/cu13/lib/libcurand.so.10",
        "nvidia/cu13/lib/libnvrtc.so.13",
        "nvidia/cu13/lib/libcufft.so.12",
    ],
}
CUDNN = "nvidia/cudnn/lib/libcudnn.so.9"
TENSORRT_WHEEL = [f"tensorrt_libs/lib{name}.so.10" for name in ("nvinfer", "nvinfer_plugin")]
OLDER = ["nvidia/cublas/lib/libcublas.so.11", "nvidia/cuda_nvrtc/lib/libnvrtc.so.11.2"]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Wheels for three versions of CUDA, of which cuDNN's and TensorRT's are for 12."""
    packages = tmp_path_factory.mktemp("packages[1]")
    for name in [*WHEELS[12], *WHEELS[13], CUDNN, *TENSORRT_WHEEL, *OLDER]:
        link(packages / name)
    for record in ("nvidia_cudnn_cu12-9.1", "tensorrt_cu12_libs-10.3"):
        (packages / f"{record}.dist-info").mkdir()
    return packages


@pytest.mark.parametrize(
    ("version", "tensorrt", "more"),
    [(12, 10, [CUDNN, *TENSORRT_WHEEL]), (12, 8, [CUDNN]), (13, 10, [])],
)
@pytest.mark.parametrize("is_beside", [True, False], ids=["beside", "in_sys_path"])
def test_providers_get_the_wheels_of_their_own_version(
    mixed, tmp_path, version, tensorrt, more, is_beside
):
    runtime = install_runtime(mixed if is_beside else tmp_path)
    listed = [mixed / name for name in WHEELS[version][:3]]
    link(runtime / "libonnxruntime_providers_cuda.so", *listed)
    nvinfer = link(tmp_path / f"libnvinfer.so.{tensorrt}")
    link(runtime / "libonnxruntime_providers_tensorrt.so", *listed[:2], nvinfer)
    model, _ = operator_model("Neg", [X])
    program = f"""
model = inferq.load({model!r}, "ort:tensorrt+ort:cuda")
maps = open(f"/proc/{{model.devices()[0].helper}}/maps")
print(*{{line.split()[-1] for line in maps if {str(mixed)!r} in line and "capi" not in line}})
"""
    (loaded,) = python(program, "" if is_beside else mixed, INFERQ_ORT_LIBRARY=runtime)
    assert set(loaded.split()) == {f"{mixed}/{name}" for name in WHEELS[version] + more}


def test_a_damaged_provider_is_left_for_onnxruntime_to_report(tmp_path):
    runtime = install_runtime(tmp_path)
    provider = runtime / "libonnxruntime_providers_cuda.so"
    whole = link(provider, link(tmp_path / "libcublas.so.99")).read_bytes()
    device = inferq.device("ort:cuda", library=runtime, isolate=False, lanes=1)
    generator = random.Random(0)
    for _ in range(100):
        damaged = bytearray(whole[: generator.choice([len(whole), generator.randrange(16000)])])
        for place in generator.sample(range(16, 600), 30):
            damaged[place : place + 1] = generator.choice([b"\0", b"\x7f", b"\xff"])
        provider.write_bytes(damaged)
        assert inferq._core.check_device(device) is None


@pytest.fixture
def runtime(tmp_path, monkeypatch):
    monkeypatch.setenv("INFERQ_ORT_LIBRARY", str(install_runtime(tmp_path)))
    _devices.why_unusable.cache_clear()
    yield
    _devices.why_unusable.cache_clear()


@pytest.mark.parametrize("isolate", [False, True])
def test_joined_providers_share_one_session_and_keep_their_options(runtime, tmp_path, isolate):
    log = tmp_path / "log+"
    device = "+".join(
        [
            inferq.device("ort:tensorrt", tag=1, log=log, isolate=isolate),
            inferq.device("ort:cuda", tag=2, log=log, lanes=3),
            "ort:cpu",
        ]
    )
    model = inferq.load(operator_model("Neg", [X])[0], device)
    assert log.read_text() == "TensorRT 1\nCUDA 2\nsession 0\n"
    assert model(X)[0].tolist() == [-1, -2, -3]
    (report,) = model.devices()
    assert (report.name, report.lanes, bool(report.helper)) == (device, 3, isolate)


def test_a_session_keeps_its_list_of_providers(runtime, tmp_path, monkeypatch):
    def appended(*names):
        log = tmp_path / "log"
        log.write_text("")
        options = [{"tag": str(tag + 1), "log": str(log)} for tag in range(len(names))]
        session = ort.InferenceSession(model, None, names, options)
        for name in session.get_providers()[:-1]:
            assert session.get_provider_options()[name] == options[names.index(name)]
        session.set_providers(names, options)
        return session.get_providers(), log.read_text().splitlines()[:-1]

    model, _ = operator_model("Neg", [X])
    whole = [TENSORRT, CUDA, CPU], ["TensorRT 1", "CUDA 2"]
    assert ort.get_available_providers()[:2] == [TENSORRT, CUDA]
    assert appended(TENSORRT, CUDA, CPU) == appended(TENSORRT, CUDA, TENSORRT) == whole
    assert appended(CUDA, TENSORRT) == ([CUDA, TENSORRT, CPU], ["CUDA 1", "TensorRT 2"])
    assert appended(TENSORRT, CPU, CUDA) == ([TENSORRT, CPU], ["TensorRT 1"])
    with pytest.raises(Exception, match="provider is fixed"):
        ort.InferenceSession(model, providers=[TENSORRT, CUDA]).set_providers([TENSORRT])

    # Our own device stands in only where CUDA's provider comes first.
    monkeypatch.setenv("INFERQ_CUDA_LIBRARY", str(COMMAND.parent / "tests/c/libhost_gpu.so"))
    _devices.why_unusable.cache_clear()
    assert appended(TENSORRT, CUDA) == whole
    assert appended(CUDA, TENSORRT) == ([CUDA, CPU], [])


def test_a_session_that_forbids_the_cpu_gets_no_split_model(runtime, monkeypatch):
    monkeypatch.setenv("INFERQ_CUDA_LIBRARY", str(COMMAND.parent / "tests/c/libhost_gpu.so"))
    model, _ = operator_model("NonZero", [X])
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = ort.InferenceSession(model, options, [CUDA, TENSORRT])
    assert session.get_providers() == [CUDA, TENSORRT, CPU]
    monkeypatch.delenv("INFERQ_ORT_LIBRARY")
    _devices.why_unusable.cache_clear()
    with (
        pytest.warns(UserWarning, match="is not used.*NonZero"),
        pytest.raises(Exception, match="explicitly disabled"),
    ):
        ort.InferenceSession(model, options, [CUDA])
