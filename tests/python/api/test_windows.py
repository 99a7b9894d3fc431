"""What Windows users do. Most of it holds on Linux too, and runs there as well."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import inferq
from command_support import COMMAND, DIGITS, IMAGES, command
from programs import run_python
from support import make_model

only_on_windows = pytest.mark.skipif(sys.platform != "win32", reason="these are Windows' rules")
X = np.float32([1, 2, 3])


def adding(weight):
    nodes = [make_node("Add", ["x", "w"], ["y"])]
    return make_model(nodes, {"x": X}, ["y"], {"w": np.full(3, weight, np.float32)})


def save_external(path, location):
    """Only the entry is written, so the location may be anything."""
    model = onnx.load_from_string(adding(0))
    (weights,) = model.graph.initializer
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=location)
    path.write_bytes(model.SerializeToString())


@pytest.fixture
def folder(tmp_path):
    made = tmp_path / "мои модели (x86) 模型 𝛑"
    made.mkdir()
    return made


@pytest.mark.parametrize("device", ["cpu", "cpu(isolate=1)", "ort:cpu", "ort:cpu(isolate=0)"])
def test_paths_of_any_script(folder, device, monkeypatch):
    save_external(folder / "ü.onnx", "ß.bin")
    X.tofile(folder / "ß.bin")
    monkeypatch.chdir(folder.parent)
    path = folder / "ü.onnx"
    for given in path, path.as_posix(), os.path.relpath(path):
        assert inferq.load(given, device)(X)[0].tolist() == [2, 4, 6]


@pytest.mark.parametrize("device", ["cpu", "cpu(isolate=1)", "ort:cpu"])
def test_a_loaded_file_can_be_replaced_and_deleted(folder, device):
    path = folder / "model.onnx"
    path.write_bytes(adding(1))
    model = inferq.load(path, device)
    (folder / "new").write_bytes(adding(2))
    os.replace(folder / "new", path)
    assert inferq.load(path)(X)[0].tolist() == [3, 4, 5]
    path.unlink()
    if device != "cpu":
        os.kill(model.devices()[0].helper, signal.SIGTERM)
    assert model(X)[0].tolist() == [2, 3, 4]


@only_on_windows
def test_external_data_stays_in_its_folder(folder):
    (folder / "inner").mkdir()
    for path in folder / "w.bin", folder / "inner/w.bin", folder.parent / "secret.bin":
        X.tofile(path)
    secret = str(folder.parent / "secret.bin")
    ways_out = [
        *(
            r"..\secret.bin",
            r"inner\..\..\secret.bin",
            "inner/..\\../secret.bin",
            r".. \secret.bin",
        ),
        *(secret, secret[2:], secret[:2] + "secret.bin", "\\\\?\\" + secret),
        *("w.bin:stream", "w.bin::$DATA", "NUL", "inner/con.bin"),
    ]
    for location in ways_out:
        save_external(folder / "model.onnx", location)
        with pytest.raises(inferq.InvalidModelError, match="outside the model's folder"):
            inferq.load(folder / "model.onnx")
    save_external(folder / "model.onnx", r".\inner\W.BIN")
    assert inferq.load(folder / "model.onnx")(X)[0].tolist() == [2, 4, 6]


def test_a_path_in_a_devices_setting_needs_no_escapes(tmp_path):
    library = COMMAND.parent / "fake_provider"
    assert inferq._core.check_device(f"ort:cuda(library={library},log={tmp_path / 'log'})") is None
    assert (tmp_path / "log").read_text().startswith("session")


@only_on_windows
def test_cuda_points_to_the_provider():
    with pytest.raises(inferq.UnsupportedError, match=r'onnxruntime-gpu .* "ort:cuda"'):
        inferq.load(DIGITS, "cuda")


def test_asyncios_default_loop():
    async def add_all(model):
        return await asyncio.gather(*(model.submit(X * i) for i in range(50)))

    results = asyncio.run(add_all(inferq.load(adding(1))))
    assert [outputs[0][0] for outputs in results] == list(range(1, 51))


@pytest.mark.parametrize("kind", [np.intc, np.int32, np.uintc, np.longlong, np.ulonglong])
def test_each_name_of_an_integer_type(kind):
    x = np.arange(3, dtype=kind)
    model = inferq.load(make_model([make_node("Identity", ["x"], ["y"])], {"x": x}, ["y"]))
    assert model(x)[0].tolist() == [0, 1, 2]


def test_the_command_takes_any_script_and_binary_input(folder):
    x = np.frombuffer(b"\r\n\x1a\n" * 3, np.float32)
    (folder / "ü.onnx").write_bytes(adding(0))
    np.save(folder / "ß.npy", x)
    words = [COMMAND, "run", folder / "ü.onnx", "-", "-o", folder / "結果" / "y.npy"]
    subprocess.run(words, input=(folder / "ß.npy").read_bytes(), capture_output=True, check=True)
    assert np.load(folder / "結果" / "y.npy").tobytes() == x.tobytes()
    shown = subprocess.run([COMMAND, "run", folder / "ü.onnx", folder], capture_output=True).stdout
    assert "ß.npy" in shown.decode() and b"\r" not in shown


@only_on_windows
def test_the_command_expands_wildcards_and_saves_no_result_to_a_device(folder):
    nodes = [make_node("Neg", ["x"], [name]) for name in ("nul", "con.1")]
    (folder / "m.onnx").write_bytes(make_model(nodes, {"x": X}, ["nul", "con.1"]))
    np.save(folder / "a.npy", X)
    # Microsoft's C library expands them and Wine's does not, so the command gets Python's copy.
    libraries = COMMAND.with_suffix(".dll"), *Path(sys.base_prefix).glob("ucrtbase.dll")
    for path in COMMAND, *libraries:
        shutil.copy(path, folder)
    words = ["run", folder / "m.onnx", folder / "*.npy", "-o", folder / "out"]
    subprocess.run([folder / COMMAND.name, *words], check=True)
    assert [np.load(path).tolist() for path in (folder / "out").iterdir()] == [[-1, -2, -3]] * 2


@only_on_windows
def test_benchmark_apps_files_may_name_a_drive(tmp_path):
    np.save(tmp_path / "x.npy", np.load(IMAGES)[:1])
    for files in tmp_path / "x.npy", f"image:{tmp_path / 'x.npy'}":
        assert "Throughput" in command("bench", "-m", DIGITS, "-i", files, "-niter", "2")


def test_the_package_starts_the_command():
    assert run_python("-m", "inferq", "version")[0] == f"inferq {inferq.__version__}\n"
    assert "nonsense" in run_python("-m", "inferq", "nonsense", status=2)[1]


@only_on_windows
def test_onnx_runtimes_library_takes_wide_paths(folder):
    shutil.copy(DIGITS, folder / "ü.onnx")
    program = """
import ctypes, sys
from ctypes import CFUNCTYPE, POINTER, byref, c_void_p, c_wchar_p
library = ctypes.CDLL(sys.argv[1])
library.OrtGetApiBase.restype = POINTER(CFUNCTYPE(POINTER(c_void_p), ctypes.c_uint32))
table = library.OrtGetApiBase()[0](16)
def call(index, *arguments):
    assert CFUNCTYPE(c_void_p)(table[index])(*arguments) is None, index
CREATE_ENV, CREATE_SESSION, CREATE_OPTIONS, SET_OPTIMIZED_PATH, ENABLE_PROFILING = 3, 7, 10, 11, 14
environment, options, session = c_void_p(), c_void_p(), c_void_p()
call(CREATE_ENV, 3, b"test", byref(environment))
call(CREATE_OPTIONS, byref(options))
call(SET_OPTIMIZED_PATH, options, c_wchar_p(sys.argv[2] + ".copy"))
call(ENABLE_PROFILING, options, c_wchar_p(sys.argv[2]))
call(CREATE_SESSION, environment, c_wchar_p(sys.argv[2]), options, byref(session))
"""
    run_python("-c", program, COMMAND.with_name("onnxruntime.dll"), folder / "ü.onnx")
    assert (folder / "ü.onnx.copy").read_bytes() == DIGITS.read_bytes()
    assert len(list(folder.glob("ü.onnx_*.json"))) == 1
