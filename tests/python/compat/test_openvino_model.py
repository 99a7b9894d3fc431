"""Shapes, types, layouts, ports, and editing a model."""

import numpy as np
import pytest

from openvino_support import compile_f32, ov, random, relu_model, tiny_bert_onnx, two_port_onnx
from texts import parse

__all__ = ["ov"]


def test_shape(ov):
    shape = ov.Shape([1, 3, 4, 5])
    assert (len(shape), list(shape), shape[-1], str(shape)) == (4, [1, 3, 4, 5], 5, "[1,3,4,5]")
    assert shape[2:] == [4, 5]
    shape[0] = 2
    assert shape == (2, 3, 4, 5) != ov.Shape([2])
    assert np.zeros(shape).shape == (2, 3, 4, 5)
    assert np.prod(shape) == 120


@pytest.mark.differs("has no + on Shape")
def test_shape_adds_to_a_list(ov):
    batch = [7]
    assert batch + ov.Shape([3, 4]) == [7, 3, 4]


def test_partial_shape_and_dimension(ov):
    shape = ov.PartialShape([1, -1, (2, 8), ov.Dimension(3, -1)])
    assert str(shape) == "[1,?,2..8,3..]"
    assert shape == ov.PartialShape("1,?,2..8,3..")
    assert (shape.is_dynamic, shape.rank, len(shape)) == (True, 4, 4)
    assert [size.is_dynamic for size in shape] == [False, True, True, True]
    assert (shape[0] == 1, shape[1] == -1, shape[2] == 2) == (True, True, False)
    assert (shape[2].min_length, shape[2].get_max_length(), shape[0].get_length()) == (2, 8, 1)
    assert shape.get_min_shape() == [1, 0, 2, 3]
    assert shape[2:3].get_max_shape() == [8]
    assert shape.compatible(ov.PartialShape([1, 9, 8, 3]))
    assert not shape.compatible(ov.PartialShape([1, 9, 9, 3]))
    assert ov.PartialShape(ov.Shape([2, 3])).to_shape() == [2, 3]
    assert str(ov.PartialShape.dynamic()) == "[...]"
    with pytest.raises(RuntimeError, match="to_shape was called on a dynamic shape"):
        shape.to_shape()
    with pytest.raises(RuntimeError, match="Cannot get length of dynamic dimension"):
        shape[1].get_length()


@pytest.mark.parametrize(
    ("name", "dtype"), [("f32", np.float32), ("i64", np.int64), ("u8", np.uint8), ("boolean", bool)]
)
def test_type(ov, name, dtype):
    element_type = getattr(ov.Type, name)
    assert ov.Type(np.dtype(dtype)) == element_type
    assert (element_type.get_type_name(), element_type.to_dtype()) == (name, dtype)
    assert (element_type.size, element_type.is_real()) == (np.dtype(dtype).itemsize, name == "f32")
    assert (element_type.real, element_type.integral) == (name == "f32", name != "f32")
    assert str(ov.Type.f32) == "<Type: 'float32'>"


def test_layout(ov):
    texts = [str(ov.Layout(text)) for text in ("NCHW", "n...c", "N??C", "[batch,?]")]
    assert texts == ["[N,C,H,W]", "[N,...,C]", "[N,?,?,C]", "[N,?]"]
    assert (str(ov.Layout()), ov.Layout().empty, ov.Layout("NC").empty) == ("[...]", True, False)
    assert ov.layout_helpers.width_idx(ov.Layout("...HW")) == -1
    assert not ov.layout_helpers.has_batch(ov.Layout("CHW"))
    with pytest.raises(RuntimeError, match="defined multiple times"):
        ov.Layout("NN")


def test_layouts_and_names_reach_the_compiled_model(ov):
    model = relu_model(ov, [1, 3])
    assert ov.layout_helpers.get_layout(model.input()).empty
    model.get_parameters()[0].set_layout(ov.Layout("NC"))
    model.output().tensor.set_names({"scores", "logits"})
    compiled = compile_f32(ov, model)
    assert str(compiled.input().node.layout) == "[N,C]"
    assert ov.layout_helpers.get_layout(model.input()) == ov.Layout("NC")
    assert (compiled.output().any_name, compiled.input().node.friendly_name) == ("logits", "data")
    assert compiled(random(1, 3))["scores"].shape == (1, 3)
    ov.set_batch(model, 5)
    assert (ov.get_batch(model), model.output().shape) == (5, [5, 3])


@pytest.mark.parametrize("compiled", [False, True])
def test_ports(ov, compiled):
    model = ov.Core().read_model(two_port_onnx())
    model = compile_f32(ov, model) if compiled else model
    port = model.input("b")
    assert port == model.input(1) == model.inputs[1] != model.inputs[0]
    assert {port: "found"}[model.input(1)] == "found"
    assert (port.names, port.get_any_name(), port.shape) == ({"b"}, "b", [2, 3])
    assert port.element_type == port.get_element_type() == ov.Type.f32
    assert port.node.get_type_name() == "Parameter"
    assert model.output("sum").node.get_type_name() == "Result"
    assert model.output("sum").node.friendly_name == "sum/sink_port_0"
    assert str(model.output(1).node.layout) == "[...]"
    with pytest.raises(RuntimeError, match="exactly one parameter"):
        model.input()
    with pytest.raises(RuntimeError, match="Input for tensor name 'q' is not found"):
        model.input("q")


def test_ports_of_a_built_model_take_their_nodes_names(ov):
    data = ov.opset8.parameter([2])
    model = ov.Model(ov.opset8.relu(data), [data], "built")
    assert model.input().names == {data.friendly_name}
    assert model.output().names == {model.output().node.friendly_name}
    assert (model.input().element_type, model.friendly_name) == (ov.Type.f32, "built")
    model.output().tensor.set_names(set())
    with pytest.raises(RuntimeError, match="Attempt to get a name for a Tensor without names"):
        model.output().get_any_name()
    with pytest.raises(RuntimeError, match="undeclared parameters"):
        ov.Model(ov.opset8.relu(data), [])


def test_reshape_to_static_and_dynamic(ov):
    model = ov.Core().read_model(tiny_bert_onnx())
    output, clone = model.output(), model.clone()
    model.reshape({port.any_name: [1, 7] for port in model.inputs})
    assert (output.shape, model.is_dynamic()) == ([1, 7, 2], False)
    model.reshape({port: ov.PartialShape([1, -1]) for port in model.inputs})
    assert model.is_dynamic()
    assert str(model.input(0).partial_shape) == "[1,?]"
    with pytest.raises(RuntimeError, match="to_shape was called on a dynamic shape"):
        output.get_shape()
    compiled = compile_f32(ov, model)
    for length in (3, 20):
        assert compiled([np.ones((1, length))] * 3)[0].shape == (1, length, 2)
    assert clone.output().shape == [1, 32, 2]


def test_a_failed_reshape_changes_nothing(ov):
    model = ov.Core().read_model(two_port_onnx())
    with pytest.raises(RuntimeError, match="Input for tensor name 'q' is not found"):
        model.reshape({"q": [1]})
    with pytest.raises(RuntimeError):
        model.reshape({"a": [2, 5]})
    assert [port.shape for port in model.inputs + model.outputs] == [[2, 3]] * 4


def test_reshape_keeps_constant_targets(ov):
    data = ov.opset13.parameter([2, 3], name="data")
    model = ov.Model(ov.opset13.reshape(data, [3, 2], False), [data])
    with pytest.raises(RuntimeError):
        model.reshape([4, 3])


def test_reshape_frees_the_size_of_a_flattening(ov):
    ops = ov.opset13
    data = ops.parameter([1, 2, 3], name="data")
    scores = ops.matmul(ops.reshape(data, [1, 6], False), random(6, 4), False, False)
    model = ov.Model([scores, ops.reshape(data, [6], False)], [data])
    model.reshape([5, 2, 3])
    assert [port.shape for port in model.outputs] == [[5, 4], [30]]


def test_ordered_ops_have_openvinos_names(ov):
    nodes = ov.Core().read_model(two_port_onnx()).get_ordered_ops()
    kinds = [node.get_type_name() for node in nodes]
    assert sorted(kinds) == ["Add", "Parameter", "Parameter", "Result", "Result", "Subtract"]
    for position, node in enumerate(nodes):
        assert isinstance(node.get_attributes(), dict)
        assert node.get_friendly_name()
        assert all(source.get_node() in nodes[:position] for source in node.input_values())
    assert nodes[0].get_attributes() == {"shape": [2, 3], "element_type": "f32"}


def test_attributes_and_constants_are_listed(ov):
    ops, weights = ov.opset13, random(4, 3, 1, 1)
    data = ops.parameter([1, 3, 8, 8])
    convolved = ops.convolution(data, weights, [2, 2], [1, 0], [0, 1], [1, 1], name="stem")
    listed = ov.Model(ops.softmax(convolved, 1), [data]).get_ordered_ops()
    nodes = {node.get_type_name(): node for node in listed}
    attributes = nodes["Convolution"].get_attributes()
    assert (attributes["strides"], attributes["pads_begin"]) == ([2, 2], [1, 0])
    assert nodes["Convolution"].friendly_name == "stem"
    assert nodes["Convolution"].output(0).shape == [1, 4, 5, 5]
    assert nodes["Softmax"].get_attributes() == {"axis": 1}
    np.testing.assert_array_equal(nodes["Constant"].data, weights)


def test_a_read_model_can_be_built_upon(ov):
    model = ov.Core().read_model(two_port_onnx())
    total, difference = (result.input_value(0) for result in model.get_results())
    product = ov.opset13.multiply(total, difference, name="product")
    longer = ov.Model(ov.opset13.relu(product), model.get_parameters())
    longer.add_outputs(("product", 0))
    a, b = random(2, 3), random(2, 3, seed=1)
    results = compile_f32(ov, longer)({"a": a, "b": b})
    np.testing.assert_allclose(results[1], (a + b) * (a - b), rtol=1e-6)
    np.testing.assert_array_equal(results[0], np.maximum(results[1], 0))


@pytest.mark.differs("carries ranges through the graph and enforces them")
def test_ranges_are_only_dynamic(ov):
    model = relu_model(ov, "2..8")
    assert (str(model.input().partial_shape), str(model.output().partial_shape)) == (
        "[2..8]",
        "[?]",
    )
    assert compile_f32(ov, model)(random(9))[0].shape == (9,)


@pytest.mark.differs("has string tensors")
def test_a_port_of_strings_is_refused_by_name(ov):
    with pytest.raises(RuntimeError, match=r"'words'.*use inferq\.load"):
        ov.Core().read_model(parse("g (string[2] words) => (string[2] y) { y = Identity (words) }"))


def test_a_model_with_a_sequence_inside_is_listed(ov):
    text = """g (float[2] x) => (float[4] y) {
        list = SequenceConstruct (x, x)
        y = ConcatFromSequence <axis = 0> (list)
    }"""
    assert ov.Core().read_model(parse(text)).get_ordered_ops()[-1].get_type_name() == "Result"


def test_gather_gives_zeros_out_of_range(ov):
    compiled = compile_f32(ov, ov.Core().read_model(tiny_bert_onnx()))
    ids = np.arange(32).reshape(1, 32)
    results = [compiled([ids, ids % 2, ids * 0 + kind])[0] for kind in (1, 2, 998)]
    np.testing.assert_array_equal(results[1], results[2])
    assert not np.allclose(results[0], results[1])


def test_gather_gives_zeros_out_of_range_inside_bodies(ov):
    text = """g (float[3] x, int64[2] at, bool flag, int64 n) => (float[2] y)
        <bool go = {1}, float[2] start = {0, 0}> {
        y = Loop(n, go, start) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
            d = Identity(c)
            g = If(flag) <then_branch = p () => (float[2] u) { u = Gather(x, at) },
                          else_branch = q () => (float[2] v) { v = Gather(s, at) }>
            h = Gather(x, at)
            t = Sum(s, g, h) }> }"""
    compiled = compile_f32(ov, ov.Core().read_model(parse(text)))
    inputs = [np.float32([1, 2, 3]), np.int64([-1, 7]), np.array(True), np.array(2)]
    assert compiled(inputs)[0].tolist() == [12, 0]
