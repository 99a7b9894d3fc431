"""ONNX Runtime's Python interface, on ONNX Runtime and on inferq."""

import concurrent.futures
import importlib
import json
import queue
import re
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from programs import run_python
from support import make_model, operator_model
from texts import parse

WAIT = 30
X = np.arange(-3, 3, dtype=np.float32).reshape(1, 2, 3)
CPU = "CPUExecutionProvider"
NODES = [make_node("Relu", ["x"], ["y"], "relu"), make_node("Neg", ["x"], ["z"], "neg")]
MODEL = make_model(NODES, {"x": X}, ["y", "z"], shapes={"x": ["batch", None, 3]})
Y, Z = np.maximum(X, 0), -X
GATHER = operator_model("Gather", [X, np.array([0])], constant=[0])[0]

BAD_CALLS = [
    (None, {"x": X.astype("f8")}, "Actual: (tensor(double)) , expected: (tensor(float))"),
    (None, {"x": X[0]}, "Invalid rank for input: x Got: 2 Expected: 3"),
    (None, {"x": X[..., :2]}, "x for the following indices\n index: 2 Got: 2 Expected: 3"),
    (None, {"x": X, "w": X}, "Invalid input name: w"),
    (["w"], {"x": X}, "Invalid output name:"),
]


@pytest.fixture(params=["peer", "inferq"])
def ort(request):
    return importlib.import_module({"peer": "", "inferq": "inferq."}[request.param] + "onnxruntime")


@pytest.fixture
def state(ort):
    return importlib.import_module(f"{ort.__name__}.capi.onnxruntime_pybind11_state")


def open_session(ort, model=MODEL, **settings):
    options = ort.SessionOptions()
    for name, value in {"intra_op_num_threads": 2, **settings}.items():
        setattr(options, name, value)
    return ort.InferenceSession(model, options, [CPU])


@pytest.fixture
def session(ort):
    return open_session(ort)


def run_async(session, names, feed, options=None):
    """What the callback received."""
    calls = queue.SimpleQueue()
    assert session.run_async(names, feed, lambda *call: calls.put(call), "data", options) is None
    return calls.get(timeout=WAIT)


def test_module_functions(ort):
    assert ort.get_device() == "CPU"
    assert CPU in set(ort.get_available_providers()) & set(ort.get_all_providers())
    assert re.fullmatch(r"1\.\d+\.\d+", ort.__version__)


def test_option_defaults(ort):
    defaults = {
        0: "intra_op_num_threads inter_op_num_threads log_verbosity_level",
        -1: "log_severity_level",
        "": "logid optimized_model_filepath",
        "onnxruntime_profile_": "profile_file_prefix",
        True: "enable_cpu_mem_arena enable_mem_pattern enable_mem_reuse use_per_session_threads",
    }
    options = ort.SessionOptions()
    for value, names in defaults.items():
        assert {getattr(options, name) for name in names.split()} == {value}
    assert options.enable_profiling is options.use_deterministic_compute is False
    assert options.execution_mode == ort.ExecutionMode.ORT_SEQUENTIAL
    assert options.graph_optimization_level == ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    assert int(options.graph_optimization_level) == 99
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(RuntimeError, match="does not have configuration with key: a"):
        options.get_session_config_entry("a")


def test_enumerations_and_run_options(ort):
    names = ["DISABLE_ALL", "ENABLE_BASIC", "ENABLE_EXTENDED", "ENABLE_LAYOUT"]
    assert [int(getattr(ort.GraphOptimizationLevel, f"ORT_{name}")) for name in names] == [
        0,
        1,
        2,
        3,
    ]
    assert int(ort.ExecutionMode.ORT_PARALLEL) == 1
    options = ort.RunOptions()
    assert (options.terminate, options.only_execute_path_to_fetches) == (False, False)
    assert (options.log_severity_level, options.log_verbosity_level, options.logid) == (-1, 0, "")
    options.add_run_config_entry("key", "value")
    assert options.get_run_config_entry("key") == "value"


def test_ports_and_metadata(ort, tmp_path):
    model = onnx.load_from_string(MODEL)
    model.producer_name, model.domain, model.doc_string, model.model_version = "p", "d", "text", 7
    onnx.helper.set_model_props(model, {"names": "cat,dog"})
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    onnx.save(model, tmp_path / "model.onnx")
    session = ort.InferenceSession(tmp_path / "model.onnx")
    assert str(session.get_inputs()[0]) == (
        "NodeArg(name='x', type='tensor(float)', shape=['batch', None, 3])"
    )
    assert [port.name for port in session.get_outputs()] == ["y", "z"]
    assert session.get_outputs()[0].shape == ["batch", None, 3]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.description) == ("p", "d", "text")
    assert (meta.version, meta.graph_name) == (7, "test")
    assert meta.custom_metadata_map == {"names": "cat,dog"}


@pytest.mark.parametrize(
    ("declared", "body", "expected"),
    [
        ("[n,6]", "y = Reshape(x, s)", ["n", 6]),
        ("[n,?,2]", "y = Reshape(x, open)", ["n", None, 2]),
        ("[1,width]", "y = Neg(x)", [1, 3]),
        ("[rows,3]", "y = Neg(x)", ["rows", 3]),
    ],
)
def test_declared_sizes_stand_where_none_are_inferred(ort, declared, body, expected):
    text = f"g (float[b,3] x, int64[2] s, int64[k] open) => (float{declared} y) {{ {body} }}"
    assert open_session(ort, parse(text)).get_outputs()[0].shape == expected


def test_an_unoptimized_session_shows_the_sizes_that_an_exporter_left_open(ort):
    text = """g (float[b,6] x) => (float[b,Reshapey_dim_1,unk__7] y) {
        rows = Shape<end=1>(x)
        rest = Constant<value_ints=[2,3]>()
        target = Concat<axis=0>(rows, rest)
        y = Reshape(x, target)
    }"""
    level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = open_session(ort, parse(text), graph_optimization_level=level)
    assert session.get_outputs()[0].shape == ["b", "Reshapey_dim_1", "unk__7"]


def test_the_private_names_that_libraries_read(ort, session, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(MODEL)
    assert open_session(ort, path)._model_path == str(path)
    assert (session._model_path, session._model_bytes) == (None, MODEL)
    assert (session._providers, session._provider_options) == ([CPU], {CPU: {}})
    assert [port.name for port in session._inputs_meta + session._outputs_meta] == ["x", "y", "z"]
    assert session._sess_options.intra_op_num_threads == 2


def test_type_helper(ort):
    pytest.importorskip("torch")
    module = importlib.import_module(f"{ort.__name__}.transformers.io_binding_helper")
    helper = module.TypeHelper
    session = open_session(ort, parse("g (int64[2] x) => (bool[2] y) { y = Equal(x, x) }"))
    assert helper.get_input_type(session, "x") == "tensor(int64)"
    assert helper.get_io_onnx_type_map(session) == {"x": 7, "y": 9}
    assert helper.get_io_numpy_type_map(session) == {"x": np.int64, "y": bool}
    for name, kind in helper.get_io_torch_type_map(session).items():
        in_numpy = helper.torch_type_to_numpy_type(kind)
        assert in_numpy is helper.get_io_numpy_type_map(session)[name]
        assert helper.numpy_type_to_torch_type(in_numpy) is kind
    with pytest.raises(ValueError, match="not found"):
        helper.ort_type_to_numpy_type("seq(tensor(float))")


@pytest.mark.parametrize(
    ("element", "name"),
    [
        ("FLOAT16", "float16"),
        ("DOUBLE", "double"),
        ("UINT8", "uint8"),
        ("BOOL", "bool"),
        ("STRING", "string"),
        ("BFLOAT16", "bfloat16"),
    ],
)
def test_names_of_element_types(ort, element, name):
    model = onnx.load_from_string(operator_model("Identity", [X])[0])
    model.graph.input[0].type.tensor_type.elem_type = getattr(onnx.TensorProto, element)
    assert open_session(ort, model.SerializeToString()).get_inputs()[0].type == f"tensor({name})"


def test_sequences_and_maps(ort):
    nodes = [
        make_node("SequenceConstruct", ["x", "x"], ["list"]),
        make_node("ZipMap", ["x"], ["maps"], domain="ai.onnx.ml", classlabels_int64s=[7, 8, 9]),
    ]
    session = open_session(ort, make_model(nodes, {"x": X[0]}, ["list", "maps"]))
    types = [port.type for port in session.get_outputs()]
    assert types == ["seq(tensor(float))", "seq(map(int64,tensor(float)))"]
    feed = {"x": X[0]}
    for arrays, maps in (session.run(None, feed), run_async(session, None, feed)[0]):
        np.testing.assert_array_equal(arrays, [X[0], X[0]])
        assert maps == [{7: -3, 8: -2, 9: -1}, {7: 0, 8: 1, 9: 2}]


def test_an_optional_input_may_be_left_out(ort):
    text = "g (optional(float[2]) x) => (bool y) { y = OptionalHasElement (x) }"
    session = open_session(ort, parse(text))
    assert session.get_inputs()[0].type == "optional(tensor(float))"
    for options in None, ort.RunOptions():
        assert not session.run(None, {}, options)[0]
        assert session.run(None, {"x": np.ones(2, np.float32)}, options)[0]


def test_free_dimension_override(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 1)
    session = ort.InferenceSession(MODEL, options)
    assert session.get_inputs()[0].shape == [1, None, 3]
    np.testing.assert_array_equal(session.run(None, {"x": X}), [Y, Z])


def test_free_dimension_override_by_denotation(ort):
    model = onnx.load_from_string(MODEL)
    for axis in model.graph.input[0].type.tensor_type.shape.dim[:2]:
        axis.denotation = "DATA_BATCH"
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_denotation("data_batch", 2)
    assert ort.InferenceSession(model.SerializeToString(), options).get_inputs()[0].shape == [
        2,
        2,
        3,
    ]


def test_an_input_with_a_default(ort, state):
    model = make_model([make_node("Add", ["x", "w"], ["y"])], {"x": X, "w": X}, ["y"], {"w": X})
    session = open_session(ort, model)
    [port] = session.get_overridable_initializers()
    assert (port.name, port.type, port.shape) == ("w", "tensor(float)", [1, 2, 3])
    assert [port.name for port in session.get_inputs()] == ["x"]
    for feed, expected in (
        ({"x": X, "w": Y}, X + Y),
        ({"x": X}, X + X),
        ({"x": X, "w": None}, X + X),
    ):
        np.testing.assert_array_equal(session.run(None, feed), [expected])
    np.testing.assert_array_equal(run_async(session, ["y"], {"x": X, "w": Y})[0], [X + Y])
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_input("w", ort.OrtValue.ortvalue_from_numpy(Y))
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [X + Y])
    with pytest.raises(state.InvalidArgument, match="Invalid rank for input: w"):
        session.run(None, {"x": X, "w": X[0]})


@pytest.mark.parametrize(("fed", "bound"), [((), (1,)), ((), (1, 1)), ((1,), ()), ((1,), (1,))])
def test_a_scalar_may_have_axes_of_one(ort, fed, bound):
    session = open_session(ort, parse("g (float x) => (float y) { y = Neg(x) }"))
    x, y = np.full(fed, 2, np.float32), np.zeros(bound, np.float32)
    assert session.run(None, {"x": x})[0].shape == fed
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(y))
    session.run_with_iobinding(binding)
    assert y == -2


def test_external_data_from_a_named_folder(ort, tmp_path):
    model = make_model([make_node("Add", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": Y})
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load_from_string(model), path, save_as_external_data=True, size_threshold=0)
    options = ort.SessionOptions()
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(tmp_path)
    )
    session = ort.InferenceSession(path.read_bytes(), options)
    np.testing.assert_array_equal(session.run(None, {"x": X}), [X + Y])


def test_the_cpu_may_be_forbidden(ort, state):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(state.Fail, match="explicitly disabled"):
        ort.InferenceSession(MODEL, options)


@pytest.mark.parametrize("provider", ["CUDAExecutionProvider", ("Imagined", {"device_id": 0})])
def test_a_missing_provider_warns_and_passes_to_the_cpu(ort, provider):
    with pytest.warns(UserWarning, match="is not in available provider names"):
        session = ort.InferenceSession(MODEL, providers=[provider])
    assert session.get_providers() == [CPU]
    assert session.get_provider_options() == {CPU: {}}
    session.set_providers([CPU], [{"arena_extend_strategy": "kSameAsRequested"}])
    np.testing.assert_array_equal(session.run(None, {"x": X}), [Y, Z])


@pytest.mark.differs('also prints an "EP Error" notice')
def test_an_unknown_provider_prints_nothing(ort, capsys):
    with pytest.warns(UserWarning, match="Imagined"):
        ort.InferenceSession(MODEL, providers=["Imagined"])
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("names", "expected"),
    [(None, [Y, Z]), ([], [Y, Z]), (["z"], [Z]), (["z", "y"], [Z, Y]), (("z", "z"), [Z, Z])],
)
def test_output_selection(session, names, expected):
    outputs = session.run(output_names=names, input_feed={"x": X})
    assert type(outputs) is list
    np.testing.assert_array_equal(outputs, expected)
    outputs, user_data, error = run_async(session, (names and list(names)) or [], {"x": X})
    np.testing.assert_array_equal(outputs, expected)
    assert (type(outputs), user_data, error) == (list, "data", "")


def test_lists_strided_arrays_and_values(ort, session):
    for x in (X.tolist(), np.asfortranarray(X), ort.OrtValue.ortvalue_from_numpy(X)):
        np.testing.assert_array_equal(session.run(["y"], {"x": x})[0], Y, strict=True)


def test_threads_share_a_session(session):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda i: session.run(["z"], {"x": X + i})[0], range(60)))
    np.testing.assert_array_equal(results, [Z - i for i in range(60)])


@pytest.mark.parametrize(("names", "feed", "message"), BAD_CALLS)
def test_bad_calls(session, state, names, feed, message):
    with pytest.raises(state.InvalidArgument, match=re.escape(message)) as caught:
        session.run(names, feed)
    assert str(caught.value).startswith("[ONNXRuntimeError] : 2 : INVALID_ARGUMENT : ")
    assert not isinstance(caught.value, RuntimeError)
    outputs, _, error = run_async(session, names, feed)
    assert outputs == []
    assert message in error
    assert "[ONNXRuntimeError]" not in error


def test_a_missing_input_is_raised_at_once(session):
    message = re.escape("Required inputs (['x']) are missing from input feed ([]).")
    with pytest.raises(ValueError, match=message):
        session.run(None, {})
    with pytest.raises(ValueError, match=message):
        session.run_async(None, {}, pytest.fail, None)


def test_an_error_in_the_run(ort, state):
    session, feed = open_session(ort, GATHER), {"x1": np.array([5])}
    with pytest.raises(state.InvalidArgument, match="indices element out of data bounds"):
        session.run(None, feed)
    assert "indices element out of data bounds" in run_async(session, None, feed)[2]


def test_load_errors(ort, state, tmp_path):
    with pytest.raises(state.NoSuchFile, match=r" 3 : NO_SUCHFILE : .*File doesn't exist"):
        ort.InferenceSession(str(tmp_path / "absent.onnx"))
    with pytest.raises(state.InvalidProtobuf, match=r" 7 : INVALID_PROTOBUF : .*parsing failed"):
        ort.InferenceSession(b"not a model")
    with pytest.raises(TypeError, match="Unable to load from type"):
        ort.InferenceSession(3)


def test_terminate(ort, session, state):
    options = ort.RunOptions()
    options.terminate = True
    message = "Exiting due to terminate flag being set to true."
    with pytest.raises(state.Fail, match=f" 1 : FAIL : {message}"):
        session.run(None, {"x": X}, options)
    assert run_async(session, None, {"x": X}, options) == ([], "data", message)
    options.terminate = False
    np.testing.assert_array_equal(session.run(None, {"x": X}, options), [Y, Z])
    np.testing.assert_array_equal(run_async(session, ["z"], {"x": X}, options)[0], [Z])


def test_another_thread_terminates_a_run(ort, state):
    """The timer can fire only because the run releases the GIL."""
    x = np.eye(768, dtype=np.float32)
    nodes = [make_node("MatMul", [f"v{i}", "v0"], [f"v{i + 1}"]) for i in range(2000)]
    session, options = open_session(ort, make_model(nodes, {"v0": x}, ["v2000"])), ort.RunOptions()
    threading.Timer(0.01, setattr, (options, "terminate", True)).start()
    with pytest.raises(state.Fail, match="terminate flag"):
        session.run(None, {"v0": x}, options)


def test_ort_values(ort, session):
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.data_type(), value.element_type()) == ("tensor(float)", 1)
    assert (value.device_name(), value.shape(), value.is_tensor()) == ("cpu", [1, 2, 3], True)
    assert (value.data_ptr(), value.tensor_size_in_bytes()) == (x.ctypes.data, x.nbytes)
    value.update_inplace(Z)
    np.testing.assert_array_equal(x, Z)
    np.testing.assert_array_equal(session.run_with_ort_values(["z"], {"x": value})[0].numpy(), X)
    with pytest.raises(RuntimeError, match="Can't allocate memory on the device"):
        ort.OrtValue.ortvalue_from_numpy(x, "cuda")


def test_io_binding(ort, session):
    x, z = X.copy(), np.empty_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [Z, Y])
    x *= 2
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal([z, binding.get_outputs()[1].numpy()], [2 * Z, 2 * Y])


def test_io_binding_with_one_buffer_for_an_input_and_an_output(ort, session):
    value = ort.OrtValue.ortvalue_from_numpy(X.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal([value.numpy(), *binding.copy_outputs_to_cpu()], [Y, Y])


def test_io_binding_errors(ort, session):
    binding = session.io_binding()
    with pytest.raises(RuntimeError, match="Failed to find NodeArg with name: w"):
        binding.bind_cpu_input("w", X)
    binding.bind_cpu_input("x", X)
    with pytest.raises(RuntimeError, match="At least one output should be requested"):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32))
    with pytest.raises(RuntimeError, match="Invalid rank for output: y Got: 2 Expected: 3"):
        session.run_with_iobinding(binding)


def test_profiling(ort, session, tmp_path):
    assert session.end_profiling() == ""
    session = open_session(ort, enable_profiling=True, profile_file_prefix=str(tmp_path / "trace"))
    np.testing.assert_array_equal(session.run(None, {"x": X}), [Y, Z])
    path = Path(session.end_profiling())
    assert path.name.startswith("trace_")
    events = {event["name"]: event for event in json.loads(path.read_text())}
    assert {"session_initialization", "model_run"} <= set(events)
    assert events["relu_kernel_time"]["args"]["provider"] == CPU
    np.testing.assert_array_equal(session.run(None, {"x": X}), [Y, Z])


@pytest.mark.differs("reads the bytes as if they were in native order")
def test_byte_order(session):
    np.testing.assert_array_equal(session.run(["z"], {"x": X.astype(">f4")}), [Z])


@pytest.mark.differs("refuses run_async without a second thread")
def test_run_async_with_one_thread(ort):
    session = open_session(ort, intra_op_num_threads=1)
    np.testing.assert_array_equal(run_async(session, None, {"x": X})[0], [Y, Z])


@pytest.mark.differs("reads the caller's array when the run starts", run=False)
def test_run_async_copies_its_inputs(session):
    x, results = X.copy(), queue.SimpleQueue()
    for i in range(2000):
        x[...] = i
        session.run_async(["y"], {"x": x}, lambda outputs, i, _: results.put(outputs[0] - i), i)
    assert not any(results.get(timeout=WAIT).any() for _ in range(2000))


@pytest.mark.differs("some releases lose the exception and every later run", run=False)
def test_a_callbacks_exception_is_reported(session, monkeypatch):
    reports = queue.SimpleQueue()
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reports.put(report.exc_type))
    session.run_async(None, {"x": X}, lambda *_: 1 / 0, None)
    assert reports.get(timeout=WAIT) is ZeroDivisionError
    assert run_async(session, None, {"x": X})[2] == ""


@pytest.mark.differs("may crash when a run ends after the interpreter", run=False)
def test_exit_with_runs_in_flight(ort):
    program = f"""
import numpy as np, {ort.__name__} as ort
session = ort.InferenceSession({MODEL!r})
for _ in range(40):
    session.run_async(None, {{"x": np.ones((10, 1000, 3), "f")}}, lambda *_: None, None)
print("leaving")
"""
    assert run_python("-c", program) == ("leaving\n", "")


@pytest.mark.differs("refuses the input")
def test_an_overridden_size_is_not_enforced(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 5)
    np.testing.assert_array_equal(ort.InferenceSession(MODEL, options).run(None, {"x": X}), [Y, Z])


@pytest.mark.differs("writes the file")
@pytest.mark.parametrize("entry", [None, "session.collect_node_memory_stats_to_file"])
def test_a_file_that_would_not_be_written_is_an_error(ort, state, tmp_path, entry):
    options = ort.SessionOptions()
    if entry:
        options.add_session_config_entry(entry, "memory.csv")
    else:
        options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    (tmp_path / "model.onnx").write_bytes(MODEL)
    with pytest.raises(state.NotImplemented, match="writes no file"):
        ort.InferenceSession(tmp_path / "model.onnx", options)


@pytest.mark.differs("has no such options")
def test_precision(ort, state):
    session = ort.InferenceSession(MODEL, providers=[(CPU, {"precision": "bf16"})])
    assert session.get_provider_options() == {CPU: {"precision": "bf16"}}
    options = ort.SessionOptions()
    options.add_session_config_entry("inferq.precision", "f8")
    with pytest.raises(state.InvalidArgument, match='no precision "f8"'):
        ort.InferenceSession(MODEL, options)


@pytest.mark.differs("seeds the random operators")
def test_a_global_seed_is_refused(ort, state):
    with pytest.raises(state.NotImplemented, match="a global seed"):
        ort.set_seed(1)


@pytest.mark.differs("replaces the weight")
def test_replacing_a_weight_is_refused(ort, state):
    with pytest.raises(state.NotImplemented, match="replacing weights"):
        ort.SessionOptions().add_initializer("x0", ort.OrtValue.ortvalue_from_numpy(X))


def test_a_failure_is_run_once_and_worded_whatever_the_input():
    from inferq import onnxruntime as ort

    table = np.arange(3, dtype=np.float32)
    session = ort.InferenceSession(operator_model("Gather", [table, [0]], constant=[0])[0])
    refusal = ort.capi.onnxruntime_pybind11_state.InvalidArgument
    with pytest.raises(refusal, match="out of data bounds"):
        session.run(None, {"x1": [7]})
    assert session._model.statistics()["failed"] == 1
    with pytest.raises(refusal, match="inhomogeneous"):
        session.run(None, {"x1": [[0], [1, 2]]})
