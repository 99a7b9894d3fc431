"""Providers and helpers from Python: on the installed ONNX Runtime, and on a made-up GPU."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import parser

import inferq
import inferq.onnxruntime as ort
import inferq.openvino as ov
from command_support import COMMAND
from inferq import _devices
from support import assert_same, operator_model

ROOT = Path(__file__).parents[3]
DEMO = ROOT / "demo"
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
ISOLATED = "cpu(isolate=1)"
X = np.array([1, 2, 3])


def parse(text):
    header = '<ir_version: 9, opset_import: ["": 19, "com.microsoft": 1, "ai.onnx.ml": 1]>'
    return parser.parse_model(header + text).SerializeToString()


NEGATION = parse("g (int64[n] x) => (int64[n] y) { y = Neg(x) }")
# The made-up GPU negates whatever the model is, so this one's result tells what ran it.
IDENTITY = parse("g (int64[n] x) => (int64[n] y) { y = Identity(x) }")
ENDLESS = parse("""g (int64 n) => (int64 y) {
    yes = Constant<value = bool {1}>()
    y = Loop(n, yes, n) <body = b (int64 i, bool c, int64 a) => (bool d, int64 e) {
        d = Identity(c)
        e = Neg(a)
    }>
}""")


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setenv("INFERQ_ORT_LIBRARY", str(COMMAND.parent / "fake_provider"))
    _devices.why_unusable.cache_clear()
    yield
    _devices.why_unusable.cache_clear()


@pytest.mark.parametrize("device", ["ort:cpu", "ort:cpu(isolate=0)", ISOLATED, "ort:cpu,cpu"])
def test_a_real_model_gives_the_same_results(device):
    images = np.load(DEMO / "images.npy")[:40, None]
    peer = onnxruntime.InferenceSession(DEMO / "digits.onnx", providers=[CPU])
    model, own = inferq.load(DEMO / "digits.onnx", device), inferq.load(DEMO / "digits.onnx")
    for image, outputs in zip(images, model.map(images), strict=True):
        assert_same(list(outputs), peer.run(None, {"image": image}))
    assert (model.inputs, model.metadata) == (own.inputs, own.metadata)
    assert sum(report.runs for report in model.devices()) == model.statistics()["runs"] == 40
    assert [step.kind for step in model.profile(images[0])] == ["device"]


def test_an_unsupported_operator_names_the_way_out():
    text = "g (float[3] x) => (float[2,2] y) { y = com.microsoft.UnfoldTensor<size = 2>(x) }"
    model = parse(text)
    with pytest.raises(inferq.UnsupportedError, match=r'UnfoldTensor.*device="ort:cpu"'):
        inferq.load(model)
    x, windows = np.float32([1, 2, 3]), np.float32([[1, 2], [2, 3]])
    assert_same(list(inferq.load(model, "ort:cpu")(x)), [windows])
    options = ort.SessionOptions()
    options.add_session_config_entry("inferq.device", "ort:cpu")
    assert_same(ort.InferenceSession(model, options).run(None, {"x": x}), [windows])


def test_a_provider_takes_ports_as_they_are_declared():
    text = "g (int64[n] x, int64[1] k) => (int64[n] x, int64[1] k, int64[n] y) <int64[1] k = {2}>"
    model = inferq.load(parse(text + "{ y = Mul(x, k) }"), "ort:cpu")
    assert [port.name for port in model.inputs] == ["x"]
    assert_same(list(model(X)), [X, np.array([2]), 2 * X])
    untyped, inputs = operator_model("Neg", [X])
    assert_same(list(inferq.load(untyped, "ort:cpu")(inputs)), [-X])


def test_what_a_provider_cannot_take_is_refused():
    with pytest.raises(inferq.UnsupportedError, match=r'port "x".*only tensors of numbers'):
        inferq.load(parse("g (string[1] x) => (string[1] y) { y = Identity(x) }"), "ort:cpu")
    with pytest.raises(inferq.UnsupportedError, match="not an ONNX model"):
        inferq.load(b"<net/>", "ort:cpu")
    with pytest.raises(inferq.Error, match=r"ort:cpu: .*Imagined"):
        inferq.load(parse("g (float[1] x) => (float[1] y) { y = Imagined(x) }"), "ort:cpu")
    with pytest.raises(inferq.InvalidModelError):
        inferq.load(NEGATION[:-20], "ort:cpu")


@pytest.mark.parametrize("device", ["ort:cpu", ISOLATED])
def test_external_data_is_found_again_after_a_restart(device, tmp_path, monkeypatch):
    model = onnx.load_from_string(parse("g (int64[3] x) => (int64[3] y) { y = Add(x, k) }"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "k"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    monkeypatch.chdir(tmp_path)
    loaded = inferq.load("m.onnx", device)
    monkeypatch.chdir("/")
    os.kill(loaded.devices()[0].helper, signal.SIGTERM)
    assert_same(list(loaded(X)), [2 * X])
    assert loaded.devices()[0].restarts == 1


def test_strings_sequences_and_maps_cross_to_a_helper():
    model = parse("""g (string[n] s, seq(int64[]) q, float[1,2] p)
        => (string[n] t, seq(int64[]) r, seq(map(int64, float[])) m) {
        t = Identity(s)
        r = Identity(q)
        m = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 5]>(p)
    }""")
    feed = {"s": np.array(["a", "", "ü"], object), "q": [X, X[:0]], "p": np.ones((1, 2), "f")}
    strings, sequence, maps = inferq.load(model, ISOLATED)(feed)
    assert (strings.tolist(), maps) == (["a", "", "ü"], [{4: 1.0, 5: 1.0}])
    assert_same(sequence, feed["q"])


@pytest.mark.parametrize("device", ["ort:cpu", "ort:cpu(isolate=0)", ISOLATED])
def test_a_run_that_can_stop_costs_no_helper(device):
    model = inferq.load(ENDLESS, device)
    with pytest.raises(inferq.TimedOutError, match=r"timed out$"):
        model.run(np.array(1 << 60), timeout=0.05)
    assert model(np.array(3))[0] == -3
    assert model.devices()[0].restarts == 0


def test_a_provider_gets_its_options_whatever_they_hold(gpu, tmp_path):
    log = tmp_path / (" a,b=(c)" if sys.platform == "win32" else " a,b=(c)\\ ")
    model = inferq.load(IDENTITY, inferq.device("ort:cuda", log=log, lanes=5, isolate=True))
    assert_same(list(model(X)), [-X])
    assert log.read_text() == "session 0\n"
    assert (model.devices()[0].lanes, model.default_depth) == (5, (5 + 1) * 32)


def test_onnxruntime_provider_lists(gpu):
    def result(*providers):
        session = ort.InferenceSession(IDENTITY, providers=providers)
        return session.get_providers(), session.run(None, {"x": X})[0].tolist()

    assert ort.get_available_providers() == [CUDA, "OpenVINOExecutionProvider", CPU]
    assert ort.get_device() == "GPU"
    assert result((CUDA, {"serial": 0}), CPU) == ([CUDA, CPU], [-1, -2, -3])
    assert result(("OpenVINOExecutionProvider", {"device_type": "GPU"}))[1] == [-1, -2, -3]
    assert result(CPU, CUDA) == result() == ([CPU], [1, 2, 3])
    with pytest.warns(UserWarning, match="install onnxruntime-gpu"):
        assert result("TensorrtExecutionProvider", CUDA)[0] == [CUDA, CPU]
    with pytest.warns(UserWarning, match="its own engine"):
        assert result("OpenVINOExecutionProvider") == ([CPU], [1, 2, 3])
    with pytest.raises(Exception, match="no such option"):
        result((CUDA, {"colour": "red"}))
    with pytest.raises(Exception, match="provider is fixed"):
        ort.InferenceSession(IDENTITY).set_providers([CUDA])


def test_the_cuda_provider_is_our_own_device_where_that_takes_the_model(gpu, monkeypatch):
    def run(model, **options):
        session = ort.InferenceSession(model, providers=[(CUDA, options)])
        return session.get_providers()[0], session.run(None, {"x": X})[0].tolist()

    monkeypatch.setenv("INFERQ_CUDA_LIBRARY", str(COMMAND.parent / "tests/c/libhost_gpu.so"))
    split = parse("g (int64[n] x) => (int64[1, m] y) { y = NonZero(x) }")
    own = (CUDA, [1, 2, 3])
    assert run(IDENTITY) == run(IDENTITY, use_tf32=1, gpu_mem_limit=1 << 30) == own
    assert run(split) == (CUDA, [[0, 1, 2]])
    monkeypatch.delenv("INFERQ_ORT_LIBRARY")
    _devices.why_unusable.cache_clear()
    assert ort.get_available_providers() == [CUDA, CPU]
    assert run(split) == (CUDA, [[0, 1, 2]])


def test_openvino_device_names(gpu):
    def result(model, name):
        compiled = core.compile_model(model, name)
        return compiled.get_property("EXECUTION_DEVICES"), compiled(X)[0].tolist()

    core = ov.Core()
    model = core.read_model(IDENTITY)
    assert core.available_devices == ["CPU", "GPU"]
    assert result(model, "GPU") == result(model, "AUTO:NPU,GPU,CPU") == (["GPU"], [-1, -2, -3])
    assert result(model, "AUTO") == result(model, "CPU") == (["CPU"], [1, 2, 3])
    assert result(core.read_model(NEGATION), "MULTI:GPU,CPU") == (["GPU", "CPU"], [-1, -2, -3])
    with pytest.raises(RuntimeError, match="no such option"):
        result(model, "NPU")
    model.reshape([3])
    assert result(model, "AUTO:GPU,CPU") == (["CPU"], [1, 2, 3])
    with pytest.raises(RuntimeError, match="not been reshaped or edited"):
        result(model, "GPU")


def test_openvino_properties_that_choose_a_device_or_its_precision(gpu, monkeypatch):
    core, loaded, load = ov.Core(), [], inferq._core.Model
    model = core.read_model(IDENTITY)
    compiled = core.compile_model(model, "AUTO", {"MULTI_DEVICE_PRIORITIES": "GPU,CPU"})
    assert compiled(X)[0].tolist() == [-1, -2, -3]
    monkeypatch.setattr(
        inferq._core, "Model", lambda *given: loaded.append(given[1]) or load(IDENTITY)
    )
    core.compile_model(model, "GPU", {"EXECUTION_MODE_HINT": "ACCURACY"})
    core.set_property("GPU", {"INFERENCE_PRECISION_HINT": "f32", "GPU_QUEUE_THROTTLE": "LOW"})
    core.compile_model(model, "GPU")
    own = {"GPU": {"INFERENCE_PRECISION_HINT": "f16"}}
    core.compile_model(model, "AUTO:GPU", {"DEVICE_PROPERTIES": own})
    assert [text.partition("precision=")[2] for text in loaded] == ["ACCURACY)", "FP32)", "FP16)"]


def test_the_command_finds_the_wheel_and_the_helper():
    def lines(*arguments):
        environment = {"VIRTUAL_ENV": sys.prefix}
        done = subprocess.run(
            [COMMAND, *arguments], env=environment, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    listed = dict(line.split(maxsplit=1) for line in lines("devices"))
    assert [listed[name] for name in ("cpu", ISOLATED, "ort:cpu")] == ["yes"] * 3
    assert listed["ort:cuda"].endswith("install onnxruntime-gpu")
    assert {name: not why for name, why in inferq.devices().items()} == {
        name: answer == "yes" for name, answer in listed.items()
    }
    assert lines("check", DEMO / "digits.onnx", "--device", "ort:cpu")[-1] == "The model runs."


def test_the_shared_library_finds_the_helper():
    library = "./inferq.dll" if sys.platform == "win32" else "./libinferq.so"
    program = f"import ctypes; exit(ctypes.CDLL({library!r}).iq_device_check(b'cpu(isolate=1)'))"
    subprocess.run([sys.executable, "-c", program], cwd=COMMAND.parent, env={}, check=True)


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)", "interrupt()"])
def test_the_helper_ends_with_its_parent(ending):
    program = f"""
import os, signal, threading, numpy, inferq
model = inferq.load({ENDLESS!r}, "ort:cpu(lanes=2)")
print(model.devices()[0].helper, flush=True)
future = model.submit(numpy.array(1 << 60))
def interrupt():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    send = signal.raise_signal if os.name == "nt" else lambda number: os.killpg(0, number)
    threading.Timer(0.1, send, (signal.SIGINT,)).start()
    try:
        model(numpy.array(1 << 60))
    except KeyboardInterrupt:
        print(model(numpy.array(1))[0], model.devices()[0].restarts)
{ending}
"""
    command = [sys.executable, "-c", program]
    # The helper holds the pipe too, so this returns only once it has closed it.
    done = subprocess.run(command, stdout=subprocess.PIPE, timeout=60, start_new_session=True)
    helper, *rest = done.stdout.split()
    assert abs(done.returncode) == (9 if "kill" in ending else 0)
    assert rest == ([b"-1", b"0"] if "interrupt" in ending else [])
    deadline = time.monotonic() + 60
    while is_running(int(helper)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(process):
    if sys.platform == "win32":
        system, synchronize = ctypes.windll.kernel32, 0x100000
        handle = system.OpenProcess(synchronize, False, process)
        is_alive = handle and system.WaitForSingleObject(handle, 0) != 0
        system.CloseHandle(handle)
        return is_alive
    try:
        return Path(f"/proc/{process}/cmdline").read_bytes() != b""
    except OSError:
        return False
