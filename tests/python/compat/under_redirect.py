"""The real onnxruntime under the redirect. test_redirect.py runs this with `python -m inferq`."""

import gc
import importlib.metadata
import warnings

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx.helper import make_node
from onnxruntime.capi import onnxruntime_pybind11_state as state
from onnxruntime.quantization import quantize_dynamic

import inferq
import inferq.onnxruntime
from support import make_model
from texts import parse

CPU = "CPUExecutionProvider"
X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)
W = np.linspace(-2, 2, 12, dtype=np.float32).reshape(4, 3)
NODES = [make_node("Identity", ["x"], ["v"]), make_node("MatMul", ["v", "w"], ["y"])]
MODEL = make_model(NODES, {"x": X}, ["y"], {"w": W})


@pytest.fixture
def engines(monkeypatch, capfd):
    """Gives the engine of each load since the last call. No warning may go unchecked."""
    monkeypatch.setenv("INFERQ_LOG_LOADS", "1")
    monkeypatch.delenv("INFERQ_STRICT", raising=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield lambda: [part.split(",")[0] for part in capfd.readouterr().err.split(": engine ")[1:]]


def replacing(weight):
    options = ort.SessionOptions()
    options.add_initializer("w", weight)
    return options


def test_the_package_is_the_real_one(engines):
    assert ort.__version__ == importlib.metadata.version("onnxruntime")
    session = ort.InferenceSession(MODEL, providers=ort.get_available_providers())
    assert session.get_providers() == [CPU]
    assert engines() == ["inferq"]


def test_quantize_optimize_and_run(engines, tmp_path):
    model = onnx.load_from_string(MODEL)
    model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(1, [2, 3]))
    quantize_dynamic(model, tmp_path / "int8.onnx")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    first = ort.InferenceSession(tmp_path / "int8.onnx", options)
    second = ort.InferenceSession(tmp_path / "optimized.onnx")
    assert "Identity" not in [node.op_type for node in onnx.load(second._model_path).graph.node]
    for session in first, second:
        np.testing.assert_allclose(session.run(None, {"x": X})[0], X @ W, atol=0.05)
    assert engines() == ["inferq", "inferq"]


def test_a_refused_format_goes_to_the_peer(engines, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = path = str(tmp_path / "model.ort")
    ort.InferenceSession(MODEL, options)
    with pytest.warns(inferq.FallbackWarning, match="onnxruntime runs .*model.ort") as caught:
        session = ort.InferenceSession(path)
    assert [warning.filename for warning in caught] == [__file__]
    np.testing.assert_allclose(session.run(None, {"x": X})[0], X @ W, atol=1e-6)
    assert engines() == ["inferq", "onnxruntime"]


def test_a_refused_option_goes_to_the_peer_with_the_rest(engines):
    weight = ort.OrtValue.ortvalue_from_numpy(2 * W)
    options = replacing(weight)
    options.intra_op_num_threads = 1
    for _ in range(2):
        with pytest.warns(inferq.FallbackWarning, match="replacing weights"):
            session = ort.InferenceSession(MODEL, options)
        np.testing.assert_allclose(session.run(None, {"x": X})[0], 2 * X @ W, atol=1e-6)
        assert session._sess.session_options.intra_op_num_threads == 1
        options = session.get_session_options()
    assert engines() == ["onnxruntime"] * 2


def test_strict_mode_and_inferqs_own_module_never_fall_back(engines, monkeypatch):
    own = inferq.onnxruntime
    with pytest.raises(own.capi.onnxruntime_pybind11_state.NotImplemented):
        own.SessionOptions().add_initializer("w", own.OrtValue.ortvalue_from_numpy(W))
    monkeypatch.setenv("INFERQ_STRICT", "1")
    weight = ort.OrtValue.ortvalue_from_numpy(W)
    with pytest.raises(state.NotImplemented, match="replacing weights"):
        ort.InferenceSession(MODEL, replacing(weight))
    assert engines() == []


def test_what_both_refuse_is_the_peers_error(engines):
    with pytest.raises(state.InvalidProtobuf):
        ort.InferenceSession(b"not a model")
    assert engines() == []


def test_an_adapter_moves_a_running_session_and_its_binding(engines, tmp_path):
    file = ort.AdapterFormat()
    file.set_parameters({"w": ort.OrtValue.ortvalue_from_numpy(2 * W)})
    file.export_adapter(str(tmp_path / "adapter"))
    adapter = ort.LoraAdapter()
    adapter.Load(str(tmp_path / "adapter"))
    options = ort.RunOptions()
    options.add_active_adapter(adapter)
    session = ort.InferenceSession(make_model(NODES, {"x": X, "w": W}, ["y"], {"w": W}))
    binding, y = session.io_binding(), np.zeros((2, 3), np.float32)
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output(name="y", ortvalue=ort.OrtValue.ortvalue_from_numpy(y))
    with pytest.warns(inferq.FallbackWarning, match="LoRA"):
        np.testing.assert_allclose(session.run(None, {"x": X}, options)[0], 2 * X @ W, atol=1e-6)
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(y, X @ W, atol=1e-6)
    assert engines() == ["inferq", "onnxruntime"]


def test_a_value_or_a_method_that_inferq_lacks_moves_the_session(engines):
    model = parse("g (float[2,4] x) => (seq(float[2,4]) y) { y = SequenceConstruct(x) }")
    binding = (session := ort.InferenceSession(model)).io_binding()
    binding.bind_cpu_input("x", X)
    with pytest.warns(inferq.FallbackWarning, match="cannot hold 'y'"):
        binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].is_tensor_sequence()
    with pytest.warns(inferq.FallbackWarning, match="get_input_memory_infos"):
        assert len(ort.InferenceSession(MODEL).get_input_memory_infos()) == 1
    assert engines() == ["inferq", "onnxruntime"] * 2


def test_outputs_are_the_peers_values_and_outlive_their_binding(engines):
    session = ort.InferenceSession(MODEL)
    binding = ort.IOBinding(session)
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(X.copy()))
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32))
    session.run_with_iobinding(binding)
    (value,), (bare,) = binding.get_outputs(), binding.get_outputs_as_ortvaluevector()
    (fresh,) = session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert type(value) is type(fresh) is ort.OrtValue
    arrays = [value.numpy(), bare.numpy(), fresh.numpy()]
    del binding, session, value, bare, fresh
    gc.collect()
    ort.InferenceSession(MODEL).run(None, {"x": -X})
    np.testing.assert_allclose(arrays, [X @ W] * 3, atol=1e-6)
    assert engines() == ["inferq"] * 2


def test_a_sessions_options_are_its_own(engines):
    options = ort.SessionOptions()
    options.add_session_config_entry("key", "value")
    copy = ort.InferenceSession(MODEL, options).get_session_options()
    copy.intra_op_num_threads = 3
    assert (copy.get_session_config_entry("key"), options.intra_op_num_threads) == ("value", 0)


def test_a_provider_device_still_finds_the_peers_library():
    outputs = inferq.load(MODEL, "ort:cpu")({"x": X})
    np.testing.assert_allclose(outputs[0], X @ W, atol=1e-6)
