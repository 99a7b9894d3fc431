"""Names, Core and properties."""

import importlib
import io
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from openvino_support import compile_f32, ov, random, relu_model, submodule, two_port_onnx

__all__ = ["ov"]

OPTIMAL = "OPTIMAL_NUMBER_OF_INFER_REQUESTS"


def test_modules_can_be_imported(ov):
    for number in (1, 8, 13, 16):
        assert submodule(ov, f"opset{number}").relu
    assert submodule(ov, "preprocess").PrePostProcessor
    assert submodule(ov, "properties.hint").performance_mode() == "PERFORMANCE_HINT"
    assert submodule(ov, "tools.benchmark.utils.constants").CPU_DEVICE_NAME == "CPU"
    assert submodule(ov, "utils.types").get_dtype(ov.Type.u8) == np.uint8
    assert submodule(ov, "utils.data_helpers").OVDict
    assert int(ov.get_version().split(".")[0]) >= 2026
    core = ov.Core()  # the peer's versions point into a plugin, which is unloaded with the Core
    assert core.get_versions("CPU")["CPU"].build_number == ov.get_version()


@pytest.mark.differs("removed the runtime module")
def test_runtime_is_an_alias(ov):
    runtime = submodule(ov, "runtime")
    assert (runtime.Core, runtime.get_version) == (ov.Core, ov.get_version)
    assert submodule(ov, "runtime.opset8").parameter is runtime.opset8.parameter
    assert submodule(ov, "runtime.utils.types").get_element_type(np.uint8) is ov.Type.u8


@pytest.mark.parametrize("form", ["str", "path", "bytes", "stream", "empty weights"])
def test_read_model_sources(ov, tmp_path, form):
    path = tmp_path / "model.onnx"
    path.write_bytes(two_port_onnx())
    arguments = {
        "str": [str(path)],
        "path": [path],
        "bytes": [path.read_bytes()],
        "stream": [io.BytesIO(path.read_bytes())],
        "empty weights": [str(path), ""],
    }
    model = ov.Core().read_model(*arguments[form])
    assert [port.any_name for port in model.inputs] == ["a", "b"]


@pytest.fixture(scope="module")
def saved_ir(tmp_path_factory):
    """The path of an IR that OpenVINO wrote, which adds its weights, 0 to 9, to its input."""
    peer = importlib.import_module("openvino")
    data = peer.opset13.parameter([10], name="data")
    path = tmp_path_factory.mktemp("ir") / "model.xml"
    peer.save_model(peer.Model(peer.opset13.add(data, np.arange(10, dtype="f")), [data]), path)
    return path


@pytest.mark.parametrize("form", ["path", "empty weights", "paths", "bytes", "streams", "tensor"])
def test_read_model_sources_of_ir(ov, saved_ir, form):
    xml, weights = saved_ir, saved_ir.with_suffix(".bin")
    arguments = {
        "path": [xml],
        "empty weights": [str(xml), ""],
        "paths": [str(xml), str(weights)],
        "bytes": [xml.read_bytes(), weights.read_bytes()],
        "streams": [io.BytesIO(xml.read_bytes()), io.BytesIO(weights.read_bytes())],
        "tensor": [xml.read_text(), ov.Tensor(np.fromfile(weights, np.uint8))],
    }
    compiled = compile_f32(ov, ov.Core().read_model(*arguments[form]))
    assert compiled({"data": np.ones(10)})[0].tolist() == list(range(1, 11))


@pytest.mark.differs("says only that the weights are empty")
def test_missing_weights_are_named(ov, saved_ir, tmp_path):
    (tmp_path / "alone.xml").write_bytes(saved_ir.read_bytes())
    with pytest.raises(RuntimeError, match=r"alone\.bin"):
        ov.Core().read_model(tmp_path / "alone.xml")


def test_unreadable_models(ov, tmp_path):
    with pytest.raises(RuntimeError, match="Could not open the file"):
        ov.Core().read_model(tmp_path / "absent.xml")
    (tmp_path / "notes.txt").write_text("no model")
    with pytest.raises(RuntimeError, match="Unable to read the model"):
        ov.Core().read_model(tmp_path / "notes.txt")


def test_compile_model_forms(ov, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(two_port_onnx())
    core, ones = ov.Core(), np.ones((2, 3), np.float32)
    for compiled in (
        core.compile_model(model=core.read_model(path), device_name="CPU", config=None),
        core.compile_model(path, "AUTO:CPU"),
        core.compile_model(str(path)),
        ov.compile_model(path, "CPU"),
    ):
        np.testing.assert_array_equal(compiled([ones, ones])["sum"], 2 * ones)


def test_later_edits_do_not_reach_a_compiled_model(ov):
    model = relu_model(ov)
    compiled = compile_f32(ov, model)
    model.reshape([4])
    assert compiled.input().shape == [10]
    assert compiled(random(10))[0].shape == (10,)


def test_unknown_device(ov):
    with pytest.raises(RuntimeError, match='Device with "TPU" name is not registered'):
        ov.Core().compile_model(relu_model(ov), "TPU")
    assert "CPU" in ov.Core().available_devices


def test_settings_belong_to_one_core_and_become_defaults(ov):
    hint = ov.properties.hint
    core = ov.Core()
    core.set_property("CPU", hint.performance_mode(hint.PerformanceMode.THROUGHPUT))
    core.set_property({"PERF_COUNT": "YES"})
    assert core.get_property("CPU", hint.performance_mode) == hint.PerformanceMode.THROUGHPUT
    assert core.get_property("CPU", "PERF_COUNT") is True
    assert ov.Core().get_property("CPU", "PERFORMANCE_HINT") == hint.PerformanceMode.LATENCY
    assert ov.Core().get_property("CPU", "PERF_COUNT") is False
    compiled = core.compile_model(relu_model(ov), "CPU")
    assert compiled.get_property("PERFORMANCE_HINT") == "THROUGHPUT"


def test_every_listed_property_of_a_compiled_model_can_be_read(ov):
    model = relu_model(ov)
    compiled = compile_f32(ov, model, INFERENCE_NUM_THREADS=1)
    values = {
        key: compiled.get_property(key) for key in compiled.get_property("SUPPORTED_PROPERTIES")
    }
    assert set(values["SUPPORTED_PROPERTIES"].values()) == {"RO"}
    assert values["NETWORK_NAME"].startswith("Model")
    assert values["EXECUTION_DEVICES"] == ["CPU"]
    assert values["INFERENCE_PRECISION_HINT"] == ov.Type.f32
    assert values["INFERENCE_NUM_THREADS"] == 1
    with pytest.raises(RuntimeError, match="already compiled model"):
        compiled.set_property({"NUM_STREAMS": 2})


def test_device_properties(ov):
    core = ov.Core()
    access = core.get_property("CPU", "SUPPORTED_PROPERTIES")
    assert (access["FULL_DEVICE_NAME"], access["NUM_STREAMS"]) == ("RO", "RW")
    assert core.get_property("CPU", ov.properties.device.full_name)
    assert "FP32" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    assert core.get_property("CPU", "RANGE_FOR_STREAMS")[0] == 1
    assert core.get_property("CPU", "INFERENCE_NUM_THREADS") == 0
    assert core.get_property("CPU", "NUM_STREAMS") == 1
    assert core.get_property("CPU", "PERFORMANCE_HINT_NUM_REQUESTS") == 0


def test_tuning_keys_are_accepted_and_read_back(ov):
    settings = {
        "CPU_DENORMALS_OPTIMIZATION": True,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 64,
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": False,
        "ENABLE_TENSOR_PARALLEL": False,
        "EXECUTION_MODE_HINT": ov.properties.hint.ExecutionMode.ACCURACY,
        "KEY_CACHE_GROUP_SIZE": 32,
        "LOG_LEVEL": ov.properties.log.Level.ERR,
        "VALUE_CACHE_PRECISION": ov.Type.f16,
    }
    core = ov.Core()
    for setting in settings.items():
        core.set_property(setting)
    assert {key: core.get_property("CPU", key) for key in settings} == settings
    # The peer leaves the compiling thread flushing denormals, which would spoil later tests.
    with ThreadPoolExecutor(1) as thread:
        compiled = thread.submit(core.compile_model, relu_model(ov), "CPU").result()
        assert thread.submit(compiled, np.ones(10)).result()[0].tolist() == [1] * 10


@pytest.mark.parametrize(
    ("config", "streams", "requests"),
    [
        ({}, 1, 1),
        ({"NUM_STREAMS": "1", "PERFORMANCE_HINT": "THROUGHPUT"}, 1, 1),
        ({"NUM_STREAMS": 0}, 0, 1),
        ({"NUM_STREAMS": "-2"}, 1, 1),
        ({"PERFORMANCE_HINT": "THROUGHPUT", "PERFORMANCE_HINT_NUM_REQUESTS": "1"}, 1, 1),
    ],
)
def test_one_request_is_optimal(ov, config, streams, requests):
    compiled = compile_f32(ov, relu_model(ov), **config)
    assert compiled.get_property("NUM_STREAMS") == streams
    assert compiled.get_property(OPTIMAL) == requests


@pytest.mark.parametrize(
    "config",
    [
        {"PERFORMANCE_HINT": "THROUGHPUT"},
        {"PERFORMANCE_HINT": "CUMULATIVE_THROUGHPUT"},
        {"NUM_STREAMS": "-1"},
        {"NUM_STREAMS": "AUTO"},
        {"NUM_STREAMS": "-1", "PERFORMANCE_HINT": "THROUGHPUT"},
        {"NUM_STREAMS": 1000},
    ],
)
def test_throughput_has_a_request_for_every_stream(ov, config):
    compiled = compile_f32(ov, relu_model(ov), **config)
    streams = compiled.get_property("NUM_STREAMS")
    assert min(2, compiled.get_property("INFERENCE_NUM_THREADS")) <= streams <= os.cpu_count()
    assert len(ov.AsyncInferQueue(compiled)) == compiled.get_property(OPTIMAL) >= streams


@pytest.mark.differs("picks bf16 where the CPU has it", run=False)
def test_f32_is_the_default_and_bf16_a_choice(ov):
    key = "INFERENCE_PRECISION_HINT"
    assert ov.compile_model(relu_model(ov), "CPU").get_property(key) == ov.Type.f32
    assert ov.compile_model(relu_model(ov), "CPU", {key: "bf16"}).get_property(key) == ov.Type.bf16


def test_unknown_keys_and_values(ov):
    core = ov.Core()
    with pytest.raises(RuntimeError, match="Unsupported property COLOUR by CPU plugin"):
        core.set_property("CPU", {"COLOUR": "red"}), core.compile_model(relu_model(ov), "CPU")
    with pytest.raises(RuntimeError, match="Cannot get unsupported property: COLOUR"):
        ov.Core().get_property("CPU", "COLOUR")
    with pytest.raises(RuntimeError, match="Unsupported property: COLOUR"):
        compile_f32(ov, relu_model(ov)).get_property("COLOUR")
    with pytest.raises(RuntimeError, match="Wrong value FAST"):
        compile_f32(ov, relu_model(ov), PERFORMANCE_HINT="FAST")


@pytest.mark.differs("refuses the older keys and lacks the older methods")
def test_legacy_keys_and_methods(ov):
    core = ov.Core()
    legacy = {"CPU_THROUGHPUT_STREAMS": "CPU_THROUGHPUT_AUTO", "CPU_BIND_THREAD": "YES"}
    core.set_config(legacy, "CPU")
    core.set_property("GPU", {"GPU_THROUGHPUT_STREAMS": "GPU_THROUGHPUT_AUTO"})
    compiled = core.compile_model(relu_model(ov), "CPU", legacy)
    modern = compile_f32(ov, relu_model(ov), NUM_STREAMS="AUTO")
    assert compiled.get_metric(OPTIMAL) == modern.get_property(OPTIMAL)
    assert compiled.get_property("CPU_THROUGHPUT_STREAMS") == modern.get_property("NUM_STREAMS")
    assert int(core.get_property("CPU", "CPU_THREADS_NUM")) == 0


@pytest.mark.differs("takes one argument, and loads the library")
def test_extensions_are_refused_in_the_older_form_too(ov):
    with pytest.raises(RuntimeError, match="does not load"):
        ov.Core().add_extension("libcustom.so", "CPU")
