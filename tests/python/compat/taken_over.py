"""Cases that test_openvino_takeover.py runs under the redirect, in strict mode."""

import io
import warnings

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest
from openvino.utils.data_helpers import OVDict

from inferq.errors import FallbackWarning
from openvino_support import keep_for_peer, random, relu_model, two_port_onnx

hint = ov.properties.hint
NARROW = ["u4", "i4", "nf4", "f4e2m1", "f8e4m3", "f8e5m2", "bf16"]


@pytest.fixture
def engines(monkeypatch, capfd):
    """Gives the engines that have loaded a model since the last call."""
    monkeypatch.setenv("INFERQ_LOG_LOADS", "1")

    def read():
        lines = capfd.readouterr().err.splitlines()
        return [line.partition(": engine ")[2].partition(",")[0] for line in lines]

    return read


@pytest.fixture
def lenient(monkeypatch):
    monkeypatch.delenv("INFERQ_STRICT")


def refused_model():
    data = ops.parameter([1, 2, 3, 3], np.float32, name="data")
    return ov.Model(ops.lrn(data, np.int64([2, 3]), size=3), [data])


def conversion(source, target, shape=(-1,)):
    data = ops.parameter(shape, source)
    levels = ops.convert(data, np.float16) if target == ov.Type.nf4 else data
    return ov.Model(ops.convert(levels, target), [data])


def evaluated(model, tensor):
    result = ov.Tensor(model.output().element_type, tensor.shape)
    assert model.evaluate([result], [tensor])
    return result


@pytest.mark.parametrize("form", ["model", "ir", "onnx"])
def test_values_are_the_real_packages(form, tmp_path, engines):
    core, source = ov.Core(), two_port_onnx()
    model = core.read_model(source)
    ov.save_model(model, tmp_path / "ir.xml")
    (tmp_path / "onnx.onnx").write_bytes(source)
    given = {"model": model, "ir": tmp_path / "ir.xml", "onnx": tmp_path / "onnx.onnx"}[form]
    compiled = core.compile_model(given, "CPU")
    assert engines() == ["inferq"]
    request, port = compiled.create_infer_request(), compiled.output("difference")
    results = request.infer({compiled.input(0): random(2, 3), "b": ov.Tensor(random(2, 3) * 2)})
    np.testing.assert_array_equal(results[port], -random(2, 3))
    assert list(results) == compiled.outputs
    assert isinstance(compiled, ov.CompiledModel) and isinstance(request, ov.InferRequest)
    assert isinstance(port, ov.ConstOutput) and isinstance(results, OVDict)
    assert (port.element_type, port.partial_shape) == (ov.Type.f32, ov.PartialShape([2, 3]))
    assert ov.Tensor(port).shape == ov.Shape([2, 3])
    constant = ops.constant(request.get_tensor(model.output(1)))
    np.testing.assert_array_equal(constant.data, results[1])
    assert {step.status for step in request.profiling_info} == {ov.ProfilingInfo.EXECUTED}


def test_properties_are_the_real_packages():
    core = ov.Core()
    assert core.get_property("CPU", hint.inference_precision) == ov.Type.f32
    core.set_property("CPU", hint.inference_precision(ov.Type.bf16))
    config = {
        hint.execution_mode: hint.ExecutionMode.ACCURACY,
        ov.properties.streams.num(): ov.properties.streams.Num(1),
        hint.kv_cache_precision: ov.Type.u8,
    }
    compiled = core.compile_model(relu_model(ov), "CPU", config)
    assert compiled.get_property(hint.inference_precision) == ov.Type.bf16
    assert compiled.get_property(hint.execution_mode) == hint.ExecutionMode.ACCURACY
    assert compiled.get_property(hint.kv_cache_precision) == ov.Type.u8


def test_a_real_tensor_is_resized_from_either_side():
    request = ov.compile_model(relu_model(ov, [-1])).create_infer_request()
    given, taken = request.get_input_tensor(), request.get_output_tensor()
    for size in (3, 5000, 0, 2):
        given.shape = [size]
        given.data[:] = random(size)
        request.infer()
        np.testing.assert_array_equal(taken.data, np.maximum(random(size), 0), strict=True)


def test_results_feed_another_model_by_position():
    compiled = ov.compile_model(ov.Core().read_model(two_port_onnx()))
    again = compiled(compiled([random(2, 3), random(2, 3, seed=1)]))
    np.testing.assert_allclose(again["sum"], 2 * random(2, 3), atol=1e-6)


def test_later_edits_do_not_reach_a_compiled_model():
    model = relu_model(ov)
    compiled = ov.compile_model(model)
    model.reshape([4])
    assert (compiled.input().shape, compiled(np.ones(10))[0].shape) == ([10], (10,))


def test_an_edited_model_of_version_10_keeps_its_types(tmp_path):
    ov.serialize(relu_model(ov), tmp_path / "old.xml", tmp_path / "old.bin", "IR_V10")
    steps = ov.preprocess.PrePostProcessor(ov.Core().read_model(tmp_path / "old.xml"))
    steps.output().tensor().set_element_type(ov.Type.u8)
    assert ov.compile_model(steps.build())(np.ones(10))[0].dtype == np.uint8


def test_state():
    step = ops.parameter([-1], np.float32)
    total = ops.read_value(step - step, "total", np.float32, ov.PartialShape([-1])) + step
    compiled = ov.compile_model(ov.Model([ops.result(total)], [ops.assign(total, "total")], [step]))
    compiled([1, 2])
    (state,) = compiled.query_state()
    assert isinstance(state, ov._pyopenvino.VariableState) and type(state.state) is ov.Tensor
    state.state = ov.Tensor(state.state.data * 10)
    assert compiled([1, 2])[0].tolist() == [11, 22]


@pytest.mark.parametrize("name", NARROW)
def test_ports_of_types_that_numpy_lacks(name):
    """As in the graphs with which NNCF packs and unpacks weights."""
    narrow, values = getattr(ov.Type, name), ov.Tensor(np.abs(random(6, 7) * 16).round() / 8)
    packing = conversion(ov.Type.f32, narrow, [-1, -1])
    request, expected = ov.compile_model(packing).create_infer_request(), evaluated(packing, values)
    np.testing.assert_array_equal(request.infer(values)[0], expected.data, strict=True)
    packed = request.get_output_tensor()
    assert (packed.element_type, packed.shape) == (narrow, [6, 7])
    unpacking = conversion(narrow, ov.Type.f32, [6, 7])
    for given in (packed, packed.data):
        actual = ov.compile_model(unpacking)(given)[0]
        np.testing.assert_array_equal(actual, evaluated(unpacking, expected).data, strict=True)


def test_a_file_with_a_bf16_port(tmp_path, engines):
    ov.save_model(conversion(ov.Type.bf16, ov.Type.f32), tmp_path / "model.xml")
    bits = np.uint16([0x3FC0, 0xC000]).view(np.float16)
    assert ov.compile_model(tmp_path / "model.xml")(bits)[0].tolist() == [1.5, -2]
    assert engines() == ["inferq"]


def test_an_extension_changes_how_a_file_is_read(tmp_path, engines):
    (tmp_path / "model.onnx").write_bytes(two_port_onnx())
    core = ov.Core()
    core.add_extension(ov.frontend.OpExtension("Multiply", "Add", {}, {"auto_broadcast": "numpy"}))
    result = core.compile_model(tmp_path / "model.onnx")([np.full((2, 3), 3)] * 2)["sum"]
    assert (result.max(), engines()) == (9, ["inferq"])


def test_strict_mode_raises_the_refusal():
    with pytest.raises(RuntimeError, match="LRN"):
        ov.compile_model(refused_model())
    with pytest.raises(RuntimeError, match="ENABLE_STARTUP_FALLBACK"):
        ov.compile_model(relu_model(ov), "AUTO", {"ENABLE_STARTUP_FALLBACK": False})


def test_a_refused_model_runs_on_the_peer(lenient, engines):
    with pytest.warns(FallbackWarning, match="LRN") as caught:
        compiled = ov.compile_model(refused_model(), "CPU")
    assert (len(caught), engines(), type(compiled)) == (1, ["openvino"], ov.CompiledModel)
    queue, results = keep_for_peer(ov, ov.AsyncInferQueue(compiled, 2)), {}
    queue.set_callback(lambda request, key: results.update({key: request.get_output_tensor().data}))
    queue.start_async(random(1, 2, 3, 3), "only")
    queue.wait_all()
    np.testing.assert_array_equal(results["only"], compiled(random(1, 2, 3, 3))[0])
    assert isinstance(queue, ov.AsyncInferQueue) and len(queue) == 2


def test_a_property_of_the_core_that_inferq_lacks(lenient, engines):
    core = ov.Core()
    core.set_property("CPU", {"SNIPPETS_MODE": "DISABLE"})
    with pytest.warns(FallbackWarning, match="SNIPPETS_MODE"):
        core.compile_model(relu_model(ov), "CPU")
    assert engines() == ["openvino"]


def test_exported_models_are_the_peers(lenient, engines):
    blob = io.BytesIO()
    with pytest.warns(FallbackWarning):
        ov.compile_model(relu_model(ov), "CPU").export_model(blob)
        imported = ov.Core().import_model(blob, "CPU")
    assert engines() == ["inferq", "openvino", "openvino"]
    np.testing.assert_array_equal(imported(random(10))[0], np.maximum(random(10), 0))


def test_what_both_refuse_is_the_peers_error(lenient, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        with pytest.raises(RuntimeError, match="Exception from"):
            ov.compile_model(tmp_path / "absent.xml")
