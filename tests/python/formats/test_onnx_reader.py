"""The ONNX reader: old opsets, the ways to store a tensor, names, and files that are wrong."""

import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

import inferq
from support import assert_same, check_model, make_model, operator_model, run_inferq

X = np.random.default_rng(0).standard_normal((2, 4, 5, 6)).astype(np.float32)
ROW = np.float32([1, 2, 3])
WEIGHTS = np.float32([10, 20, 30])
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def adder():
    """y = x + w, as a message that a test can edit."""
    nodes = [make_node("Add", ["x", "w"], ["y"])]
    return onnx.load_from_string(make_model(nodes, {"x": ROW}, ["y"], {"w": WEIGHTS}))


def load(model):
    return inferq.load(model.SerializeToString())


def assert_adds(model):
    np.testing.assert_array_equal(model(ROW)[0], ROW + WEIGHTS)


# ---- Opsets ----

OLD_FORMS = [
    (7, "Clip", [X], {"min": -0.5, "max": 0.25}),
    (10, "Clip", [X], {"max": 0.25}),
    (7, "Dropout", [X], {"ratio": 0.3}),
    (7, "Pad", [X], {"pads": [0, 0, 1, 2, 0, 1, 0, 3], "value": 1.5}),
    (10, "Pad", [X], {"pads": [0, 0, 1, 2, 0, 0, 2, 1], "mode": "reflect"}),
    (9, "Slice", [X], {"starts": [1, -4], "ends": [3, 100], "axes": [1, 3]}),
    (7, "Slice", [X], {"starts": [1, 0], "ends": [2, -1]}),
    (11, "Split", [X], {"axis": 2, "split": [2, 3], "outputs": 2}),
    (7, "Split", [X], {"axis": 3, "outputs": 3}),
    (13, "Split", [X], {"axis": 1, "outputs": 2}),
    (13, "Split", [X, np.int64([1, 3])], {"axis": 1, "outputs": 2}),
    (12, "Squeeze", [X[:1, :1]], {"axes": [1]}),
    (12, "Unsqueeze", [X], {"axes": [0, -1]}),
    (9, "TopK", [X], {"k": 2, "outputs": 2}),
    (12, "ReduceSum", [X], {"axes": [1, 3], "keepdims": 0}),
    (12, "ReduceSum", [X], {}),
    *[
        (17, f"Reduce{kind}", [np.abs(X)], {"axes": [-2]})
        for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
    ],
    *[
        (opset, op, [X], attributes)
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for opset, attributes in [(7, {}), (12, {"axis": -2}), (12, {"axis": 3}), (13, {"axis": 1})]
    ],
    (7, "Upsample", [X], {"scales": [1.0, 1.0, 2.0, 2.5]}),
    (9, "Upsample", [X, np.float32([1, 1, 2, 3])], {"mode": "linear"}),
    (10, "Resize", [X, np.float32([1, 1, 1.5, 2])], {}),
    (10, "Resize", [X, np.float32([1, 1, 0.7, 1.7])], {}),
    (10, "Resize", [X, np.float32([1, 1, 0.7, 1.7])], {"mode": "linear"}),
    (11, "Resize", [X, np.float32([]), np.float32([]), np.int64([2, 4, 7, 3])], {}),
    (9, "Scatter", [X[0, 0], np.int64([[1, 0], [3, 2]]), np.float32([[1, 2], [3, 4]])], {}),
    (7, "BatchNormalization", [X, *np.abs(X[0, :, :4, 0])], {"spatial": 1}),
]


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("opset", "op", "operands", "attributes"), OLD_FORMS, ids=[f"{f[1]}-{f[0]}" for f in OLD_FORMS]
)
def test_old_forms_keep_their_meaning(opset, op, operands, attributes, stored):
    constant = range(1, len(operands)) if stored else ()
    check_model(
        *operator_model(op, operands, constant=constant, dynamic=stored, opset=opset, **attributes)
    )


def test_group_normalization_18_scales_whole_groups():
    scale, bias = np.float32([2, 3]), np.float32([-1, 1])
    model = operator_model("GroupNormalization", [X, scale, bias], opset=18, num_groups=2)
    groups = X.reshape(2, 2, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    assert_same(run_inferq(*model), [(normal * scale[:, None] + bias[:, None]).reshape(X.shape)])


@pytest.mark.parametrize(
    "value",
    [
        {"value": numpy_helper.from_array(np.int8([[1, -2]]))},
        {"value_int": -3},
        {"value_ints": [4]},
        {"value_float": 0.5},
        {"value_floats": [0.5, 2.0]},
    ],
)
def test_constant(value):
    check_model(make_model([make_node("Constant", [], ["y"], **value)], {}, ["y"]), {})


@pytest.mark.parametrize("name", ["value_int", "value_ints", "value_floats"])
@pytest.mark.parametrize("text", ["a", ["a"]])
def test_a_constant_of_numbers_that_holds_strings_is_refused(name, text):
    model = make_model([make_node("Constant", [], ["y"], **{name: text})], {}, ["y"])
    with pytest.raises(inferq.InvalidModelError, match="exactly one value"):
        inferq.load(model)


@pytest.mark.parametrize("shape", [[], [2, 3], [0]])
@pytest.mark.parametrize("value", [{}, {"value": numpy_helper.from_array(np.int32([7]))}])
def test_constant_of_shape(shape, value):
    check_model(*operator_model("ConstantOfShape", [np.int64(shape)], **value))


@pytest.mark.parametrize("opset", [-1, 1000])
def test_opsets_out_of_range_are_refused(opset):
    with pytest.raises(inferq.UnsupportedError, match=f"uses opset {opset} "):
        inferq.load(operator_model("Relu", [X], opset=opset)[0])


# ---- Stored tensors ----


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "code", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
)
def test_raw_and_listed_elements(code, raw):
    dtype = np.dtype(code)
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo("u1" if code == "?" else dtype)
    array = np.array([[limits.min, 0], [1, limits.max]], dtype)
    model = onnx.load_from_string(make_model([], {}, ["w"]))
    number = helper.np_dtype_to_tensor_dtype(dtype)
    elements = array.tobytes() if raw else array.ravel()
    model.graph.initializer.append(helper.make_tensor("w", number, array.shape, elements, raw))
    np.testing.assert_array_equal(load(model)({})[0], array, strict=True)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [4], "raw_data": bytes(12)}, r"holds 12 bytes but f32 \[4\] needs 16"),
        ({"dims": [3], "float_data": [1.0]}, "holds 4 bytes"),
        ({"dims": [2**39]}, "holds 0 bytes"),
        ({"dims": [2**62, 4]}, "past the limit"),
        ({"dims": [-3]}, "size -3"),
        ({"dims": [1] * 9}, "9 axes"),
    ],
)
def test_sizes_that_do_not_fit(fields, message):
    model = adder()
    model.graph.initializer[0].CopyFrom(TensorProto(name="w", data_type=1, **fields))
    with pytest.raises(inferq.Error, match=f'initializer "w": .*{message}'):
        load(model)


def test_an_initializer_listed_as_an_input_is_a_constant():
    model = adder()
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [3]))
    assert [port.name for port in load(model).inputs] == ["x"]
    assert_adds(load(model))


def save_external(folder, **entries):
    """The path of an adder whose weights lie where `entries` say."""
    model = adder()
    weights = model.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        weights.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("one_file", [False, True])
def test_external_data_as_onnx_saves_it(tmp_path, one_file):
    big = np.arange(3 * 400_000, dtype=np.float32).reshape(-1, 3)
    nodes = [make_node("Sum", ["x", "a", "b"], ["y"])]
    model = onnx.load_from_string(make_model(nodes, {"x": ROW}, ["y"], {"a": WEIGHTS, "b": big}))
    path = tmp_path / "model.onnx"
    onnx.save(
        model, path, save_as_external_data=True, all_tensors_to_one_file=one_file, size_threshold=0
    )
    assert path.stat().st_size < 1000
    np.testing.assert_array_equal(inferq.load(path)(ROW)[0], ROW + WEIGHTS + big)


def test_external_data_in_a_subfolder_by_a_relative_path(tmp_path, monkeypatch):
    save_external(tmp_path, location="data/w.bin", offset=1)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(b"-" + WEIGHTS.tobytes() + b"more")
    monkeypatch.chdir(tmp_path)
    assert_adds(inferq.load("model.onnx"))


def test_external_data_in_the_hugging_face_cache(tmp_path):
    save_external(tmp_path / "blobs", location="w.bin").rename(tmp_path / "blobs/aa")
    (tmp_path / "blobs/bb").write_bytes(WEIGHTS.tobytes())
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/aa")
    (snapshot / "w.bin").symlink_to("../../blobs/bb")
    assert_adds(inferq.load(snapshot / "model.onnx"))


@pytest.mark.parametrize("location", ["../model2/w.bin", "{outside}", "link.bin", "folder/w.bin"])
def test_external_data_stays_in_the_models_folder(tmp_path, location):
    outside = tmp_path / "model2/w.bin"
    outside.parent.mkdir()
    outside.write_bytes(WEIGHTS.tobytes())
    path = save_external(tmp_path / "model", location=location.format(outside=outside))
    (path.parent / "link.bin").symlink_to(outside)
    (path.parent / "folder").symlink_to(outside.parent)
    with pytest.raises(inferq.InvalidModelError, match="outside the model's folder"):
        inferq.load(path)


@pytest.mark.parametrize(
    ("content", "entries", "message"),
    [
        (bytes(12), {"location": "gone.bin"}, 'external data "gone.bin": No such file'),
        (bytes(12), {"location": "w.bin\0"}, "not a file name"),
        (bytes(11), {}, "has 11 bytes .* truncated"),
        (bytes(12), {"offset": 2**64 - 1}, "has 12 bytes"),
        (bytes(12), {"offset": 2**64}, "offset is not a valid"),
        (bytes(12), {"length": -1}, "length is not a valid"),
        (bytes(12), {"length": 8}, "holds 8 bytes"),
        (LFS_POINTER, {}, "Git LFS pointer"),
    ],
)
def test_bad_external_data(tmp_path, content, entries, message):
    (tmp_path / "w.bin").write_bytes(content)
    with pytest.raises(inferq.Error, match=message):
        inferq.load(save_external(tmp_path, **{"location": "w.bin", **entries}))


def test_external_data_needs_a_path(tmp_path):
    with pytest.raises(inferq.NotFoundError, match="load it from its path"):
        inferq.load(save_external(tmp_path, location="w.bin").read_bytes())


def test_one_file_cannot_be_read_without_end(tmp_path):
    (tmp_path / "w.bin").write_bytes(WEIGHTS.tobytes())
    path = save_external(tmp_path, location="w.bin")
    model = onnx.load(path, load_external_data=False)
    for index in range(16):
        model.graph.initializer.append(model.graph.initializer[0])
        model.graph.initializer[-1].name = model.graph.output.add(name=f"w{index}").name
    path.write_bytes(model.SerializeToString())
    with pytest.raises(inferq.UnsupportedError, match="more than 16 times"):
        inferq.load(path)


# ---- The graph ----


def test_a_long_chain_in_reverse_order():
    length = 100_001
    nodes = [make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(length))]
    model = make_model(nodes, {"v0": ROW}, [f"v{length}"])
    assert_same(run_inferq(model, {"v0": ROW}, device="reference"), [-ROW])


def test_sizes_with_one_name_may_differ():
    nodes = [make_node("Shape", ["b"], ["size"]), make_node("Add", ["a", "b"], ["sum"])]
    inputs = {"a": ROW, "b": ROW[:1]}
    model = make_model(nodes, inputs, ["size", "sum"], shapes={"a": ["n"], "b": ["n"]})
    check_model(model, inputs)


def test_ports_keep_the_files_names_for_sizes():
    model = adder()
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", 1, ["batch", None, -1, 3]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, ["rows", None, "n", 3]))
    assert load(model).inputs[0].shape == ("batch", None, None, 3)
    assert load(model).outputs[0].shape == ("rows", None, "n", 3)


def test_metadata():
    model = adder()
    model.MergeFrom(
        onnx.ModelProto(
            producer_name="maker", producer_version="1.2", domain="org", model_version=7
        )
    )
    model.doc_string, model.graph.doc_string = "about", "a\0b"
    helper.set_model_props(model, {"labels": "猫"})
    assert load(model).metadata == {
        "onnx.producer_name": "maker",
        "onnx.producer_version": "1.2",
        "onnx.domain": "org",
        "onnx.model_version": "7",
        "onnx.doc_string": "about",
        "onnx.graph_doc_string": "a\\x00b",
        "labels": "猫",
    }


NOT_TEXT = [b"\0ab", b"\xffab", b"\xe0\x80\x80", b"\xed\xa0\x80", b"ab\xc3"]


@pytest.mark.parametrize("ending", NOT_TEXT)
def test_inner_names_may_be_any_bytes(ending):
    nodes = [make_node("Sub", ["w???", "w"], ["y"])]
    model = make_model(nodes, {}, ["y"], {"w": ROW, "w???": WEIGHTS}).replace(b"???", ending)
    assert_same(run_inferq(model, {}), [WEIGHTS - ROW])


@pytest.mark.parametrize("ending", NOT_TEXT)
def test_names_that_callers_see_must_be_text(ending):
    model = make_model([], {"x???": ROW}, ["x???"]).replace(b"???", ending)
    with pytest.raises(inferq.InvalidModelError, match=r'input "x.*\\x.*not UTF-8'):
        inferq.load(model)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([("Relu", ["z"], ["y"])], 'nothing defines "z"'),
        ([("Relu", ["x"], ["z"])], 'output "y": nothing defines'),
        ([("Relu", ["z"], ["y"]), ("Relu", ["y"], ["z"])], "depends on itself"),
        ([("Relu", ["x"], ["y"]), ("Neg", ["x"], ["y"])], '"y" is defined twice'),
        ([("Add", ["x"], ["y"])], "input 1 is missing"),
        ([("Add", ["x", "w"], ["y"])], r'node "y" \(Add\): .*\[3\] and \[2\]'),
        ([("Constant", [], ["y"])], "needs exactly one value"),
    ],
)
def test_a_graph_that_contradicts_itself(nodes, message):
    model = make_model([make_node(*node) for node in nodes], {"x": ROW}, ["y"], {"w": ROW[:2]})
    with pytest.raises(inferq.InvalidModelError, match=message):
        inferq.load(model)


def test_all_missing_operators_are_listed_before_any_other_fault():
    body = helper.make_graph([make_node("Glow", [], ["g"])], "body", [], [])
    nodes = [
        make_node("Add", ["undefined"], ["a"]),
        make_node("Shimmer", ["x"], ["b"]),
        make_node("Relu\0", ["x"], ["c"]),
        make_node("Shimmer", ["x"], ["d"]),
        make_node("Repeat", ["x"], ["e"], domain="org", body=body),
        make_node("Block", ["x"], ["y"], domain="org"),
    ]
    model = onnx.load_from_string(make_model(nodes, {"x": ROW}, ["y"]))
    model.functions.add(name="Block", domain="org", node=[make_node("Fade", [], ["f"])])
    model.functions.add(name="Unused", domain="org", node=[make_node("Idle", [], ["i"])])
    listed = r": Shimmer, Relu\\x00, org.Repeat, Glow, Fade$"
    with pytest.raises(inferq.UnsupportedError, match=listed):
        load(model)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (helper.make_tensor_value_info("x", TensorProto.COMPLEX64, [3]), "complex numbers"),
        (helper.make_tensor_value_info("x", 99, [3]), "type number 99"),
        (helper.make_tensor_value_info("x", TensorProto.FLOAT, [1] * 9), "9 axes"),
        (helper.make_sparse_tensor_value_info("x", TensorProto.FLOAT, [3]), "a sparse tensor"),
    ],
)
def test_unsupported_inputs_are_named(declared, message):
    model = adder()
    model.graph.input[0].CopyFrom(declared)
    with pytest.raises(inferq.UnsupportedError, match=f'input "x": .*{message}'):
        load(model)


# ---- Files that are not models ----


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"")


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (lambda path: None, inferq.NotFoundError, "No such file"),
        (os.mkdir, inferq.NotFoundError, "a folder"),
        (lambda path: os.mkfifo(path), inferq.NotFoundError, "not a regular file"),
        (write_zip, inferq.InvalidModelError, "PyTorch checkpoint"),
        (b"", inferq.InvalidModelError, "is empty"),
        (LFS_POINTER, inferq.InvalidModelError, "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", inferq.InvalidModelError, "a web page"),
        (pickle.dumps({}, 2), inferq.InvalidModelError, "pickle"),
        (b'\x08\0\0\0\0\0\0\0{"a":{}}', inferq.InvalidModelError, "safetensors"),
        (b"Entry not found", inferq.InvalidModelError, "neither an ONNX model nor"),
        (adder().SerializeToString()[:30], inferq.InvalidModelError, "truncated"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, content, error, message):
    path = tmp_path / "model.onnx"
    if callable(content):
        content(path)
    else:
        path.write_bytes(content)
    with pytest.raises(error, match=message) as caught:
        inferq.load(path)
    assert str(caught.value).startswith(f"{path}: ")


def test_a_producers_name_is_not_taken_for_another_format():
    model = adder()
    model.producer_name = "ORTModule"
    assert_adds(load(model))


def test_truncation_at_every_offset():
    model, _ = operator_model("Conv", [X, X[:1, :, :2, :2]], constant=[1], pads=[1, 0, 1, 0])
    for length in range(1, len(model)):
        with pytest.raises(inferq.InvalidModelError, match="truncated"):
            inferq.load(model[:length])


def test_damage_to_any_byte_gives_a_model_or_an_error():
    model, _ = operator_model("Pad", [ROW], opset=7, pads=[1, 2], value=0.5, mode="constant")
    refused = 0
    for offset in range(len(model)):
        for byte in (0, 1, 0x7F, 0x80, 0xFF):
            try:
                inferq.load(model[:offset] + bytes([byte]) + model[offset + 1 :])
            except inferq.Error:
                refused += 1
    assert refused > len(model)
