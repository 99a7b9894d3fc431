"""Opsets before 7, retired operators and sparse weights.

ONNX Runtime has no kernels for many of the old forms, so those are held to their definitions.
"""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import inferq
from support import DEVICES, assert_same, check_model, make_model, operator_model, run_inferq
from texts import check_runs, parse

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


X = normal(2, 3, 4, 5)
CHANNELS = normal(3)
COLUMN = CHANNELS[:, None, None]
STATISTICS = [CHANNELS, normal(3), normal(3), np.abs(normal(3))]
MASK, FLAGS = X > 0, CHANNELS > 0
ALONG_CHANNELS = {"broadcast": 1, "axis": 1}
MICROSOFT = {"domain": "com.microsoft"}


def standardized(x, scale, bias, mean, variance):
    return (x - mean) / np.sqrt(variance + np.float32(1e-5)) * scale + bias


INFERRED = standardized(X, *(each[:, None, None] for each in STATISTICS))

DEFINED = [
    (6, "Add", [X, CHANNELS], ALONG_CHANNELS, X + COLUMN),
    (
        1,
        "Sub",
        [X, X[0, :, :, 0]],
        ALONG_CHANNELS | {"consumed_inputs": [0, 0]},
        X - X[0, :, :, :1],
    ),
    (6, "Mul", [X, X[:, :1, 0, 0]], {"broadcast": 1, "axis": 0}, X * X[:, :1, :1, :1]),
    (6, "Div", [X, X[0, 0]], {"broadcast": 1}, X / X[0, 0]),
    (6, "Add", [X, np.float32([[2]])], {"broadcast": 1, "axis": 3}, X + 2),
    (6, "Pow", [np.abs(X), CHANNELS], ALONG_CHANNELS, np.abs(X) ** COLUMN),
    (6, "Less", [X, CHANNELS], ALONG_CHANNELS, X < COLUMN),
    (6, "Greater", [X, CHANNELS], ALONG_CHANNELS, X > COLUMN),
    (6, "Equal", [MASK, FLAGS], ALONG_CHANNELS, FLAGS[:, None, None] == MASK),
    (6, "And", [MASK, FLAGS], ALONG_CHANNELS, MASK & FLAGS[:, None, None]),
    (6, "Or", [MASK, FLAGS], ALONG_CHANNELS, MASK | FLAGS[:, None, None]),
    (6, "Xor", [MASK, FLAGS], ALONG_CHANNELS, MASK ^ FLAGS[:, None, None]),
    (6, "PRelu", [X[..., :3], CHANNELS], {}, np.where(MASK, X, X * COLUMN)[..., :3]),
    (6, "PRelu", [X, CHANNELS[:1]], {}, np.where(MASK, X, X * CHANNELS[0])),
    (1, "Relu", [X], {"consumed_inputs": [1]}, np.maximum(X, 0)),
    (1, "Selu", [X], {}, 1.0507 * np.where(MASK, X, 1.6732 * np.expm1(X))),
    (1, "Clip", [X], {"min": -0.5, "max": 0.25}, np.clip(X, -0.5, 0.25)),
    (1, "Cast", [X * 9], {"to": "INT32"}, (X * 9).astype(np.int32)),
    (5, "Cast", [X], {"to": "DOUBLE"}, X.astype(np.float64)),
    (3, "Concat", [X, -X], {}, np.concatenate([X, -X], 1)),
    (3, "Concat", [X, -X], {"axis": 0}, np.concatenate([X, -X])),
    (4, "Reshape", [X], {"shape": [0, -1]}, X.reshape(2, -1)),
    (1, "Pad", [X[0, 0]], {"paddings": [1, 0, 0, 2]}, np.pad(X[0, 0], [(1, 0), (0, 2)])),
    (1, "Split", [X, np.float32([2])], {"axis": 0}, X),
    (5, "Tile", [X, np.float32(2), np.float32(2)], {}, np.tile(X, (1, 1, 2, 1))),
    (6, "Upsample", [X], {"height_scale": 2.0, "width_scale": 3.0}, X.repeat(2, 2).repeat(3, 3)),
    (
        6,
        "Upsample",
        [np.float32([[[[0, 2]]]])],
        {"height_scale": 1.0, "width_scale": 2.0, "mode": "bilinear"},
        np.float32([[[[0, 1, 2, 2]]]]),
    ),
    (
        6,
        "Gemm",
        [X[0, 0], X[0, 1, :3], CHANNELS],
        {"broadcast": 1, "transB": 1},
        X[0, 0] @ X[0, 1, :3].T + CHANNELS,
    ),
    (1, "GlobalLpPool", [X], {"p": 1.0}, np.abs(X).sum((2, 3), keepdims=True)),
    (1, "LpPool", [X], {"p": 1.0, "kernel_shape": [4, 5]}, np.abs(X).sum((2, 3), keepdims=True)),
    (6, "Dropout", [X], {"is_test": 1, "ratio": 0.5}, X),
    (6, "BatchNormalization", [X, *STATISTICS], {"is_test": 1}, INFERRED),
    (7, "BatchNormalization", [X, *STATISTICS], {"spatial": 0}, INFERRED),
]


@pytest.mark.parametrize(("opset", "op", "operands", "attributes", "expected"), DEFINED)
def test_old_form_follows_its_definition(opset, op, operands, attributes, expected):
    model, inputs = operator_model(
        op, operands, constant=range(1, 5), dynamic=True, opset=opset, **attributes
    )
    for device in DEVICES:
        assert_same(run_inferq(model, inputs, device=device), [expected], rtol=1e-5, atol=2e-6)


GRID = np.tanh(normal(2, 2, 3, 2))

LIKE_THE_PEER = [
    (7, "Affine", [X], {"alpha": 0.5, "beta": -2.0}),
    (7, "Affine", [X], {}),
    (7, "Scale", [X], {"scale": 3.0}),
    (7, "ImageScaler", [X], {"scale": 0.25, "bias": [1.0, -2.0, 3.0]}),
    (1, "ImageScaler", [X[:, :1]], {"bias": [4.0]}),
    (7, "ParametricSoftplus", [X * 50], {"alpha": 0.5, "beta": 3.0}),
    (7, "ScaledTanh", [X], {"alpha": 1.7, "beta": 0.6}),
    (7, "ThresholdedRelu", [X], {"alpha": 0.3}),
    (7, "Crop", [X], {"border": [2, 1, 1, 0]}),
    (7, "Crop", [X], {"border": [1, 2, 0, 1], "scale": [2, 3]}),
    (9, "DynamicSlice", [X, np.int32([1, -3]), np.int32([9, -1]), np.int32([1, 3])], {}),
    (9, "DynamicSlice", [X, np.int64([1]), np.int64([2])], {}),
    *[
        (8, "MeanVarianceNormalization", [x], {"across_channels": a, "normalize_variance": b})
        for x in (X, X[0])
        for a in (0, 1)
        for b in (0, 1)
    ],
    (13, "MeanVarianceNormalization", [X[0]], {}),
    (8, "BatchNormalization", [X, *np.abs(normal(4, 3, 4, 5))], {"spatial": 0}),
    (13, "CDist", [X[0, 0], X[1, 0, :3]], MICROSOFT | {"metric": "euclidean"}),
    (13, "CDist", [X[0, 0].astype(float), X[1, 0].astype(float)], MICROSOFT),
    (13, "Unique", [np.float32([3, 1, 3, 2, 1, 3])], MICROSOFT | {"outputs": 3}),
    (13, "Inverse", [X[..., :4] + 4 * np.eye(4, dtype=np.float32)], MICROSOFT),
    (13, "MemcpyToHost", [X], {}),
    (13, "ExpandDims", [X, np.int32(-2)], MICROSOFT),
    (13, "GatherND", [X, np.int32([[1, 2], [0, 1]])], MICROSOFT),
    (13, "GridSample", [X, GRID], MICROSOFT | {"mode": "bilinear", "padding_mode": "border"}),
    (13, "Pad", [X[0, 0], np.int64([1, 0, 2, 1]), np.float32([7])], MICROSOFT),
    (13, "Range", [np.int32(2), np.int32(7)], MICROSOFT),
    (13, "TransposeMatMul", [X, X], MICROSOFT | {"transB": 1, "alpha": 0.5}),
    (13, "Trilu", [X, np.int64(1)], MICROSOFT | {"upper": 0}),
]


@pytest.mark.parametrize(("opset", "op", "operands", "attributes"), LIKE_THE_PEER)
def test_retired_operator(opset, op, operands, attributes):
    for dynamic in (False, True):
        check_model(*operator_model(op, operands, dynamic=dynamic, opset=opset, **attributes))


def test_old_reshape_to_a_scalar():
    text = "g (float[1] x) => (float y) { y = Reshape<shape: ints = []>(x) }"
    check_runs(parse(text, 4), {"x": normal(1)})


@pytest.mark.parametrize("opset", [7, 9, 13])
def test_batch_normalization_with_five_outputs_trains(opset):
    operands = [X * 3 + 5, *STATISTICS]
    check_model(
        *operator_model(
            "BatchNormalization", operands, outputs=5, opset=opset, momentum=0.75, epsilon=0.1
        )
    )


def test_training_leaves_shared_parameters_as_they_are():
    """ONNX Runtime writes the running statistics over them, so its answer changes in each run."""
    text = """g (float[2,3,4,5] x) => (float[] y) <float[3] a = {1, 2, 3}> {
        y, b, c, d, e = BatchNormalization(x, a, a, a, a) }"""
    a = np.float32([1, 2, 3])[:, None, None]
    moments = (moment(X, (0, 2, 3), keepdims=True) for moment in (np.mean, np.var))
    model, expected = inferq.load(parse(text, 11)), standardized(X, a, a, *moments)
    for _ in range(2):
        assert_same(list(model(X)), [expected])


def test_batch_normalization_with_five_outputs_can_be_told_not_to_train():
    model = operator_model("BatchNormalization", [X, *STATISTICS], outputs=5, opset=6, is_test=1)
    assert_same(run_inferq(*model)[:3], [INFERRED, *STATISTICS[2:]])


@pytest.mark.parametrize("opset", [7, 10, 12])
def test_the_mask_of_dropout(opset):
    check_model(*operator_model("Dropout", [X], outputs=2, opset=opset))


def test_dropout_that_is_told_to_train():
    model = operator_model("Dropout", [X], outputs=2, opset=6, is_test=0, ratio=0.5)
    result, mask = run_inferq(*model)
    assert 0.2 < mask.mean() < 0.8
    assert_same([result], [2 * X * mask])


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("Add", [X, X[0, 0]], {"broadcast": 1, "axis": 3}, "too many axes"),
        ("Add", [X], ALONG_CHANNELS, "wrong number of inputs"),
        ("Cast", [X], {"to": "REAL"}, "REAL"),
        ("GlobalLpPool", [X], {"p": 1.5}, "whole number"),
        ("ImageScaler", [X[:, :1]], {"bias": [1.0, 2.0]}, "one bias for each channel"),
        ("Crop", [X], {"border": [1, 1]}, "border has 2 values"),
        ("Crop", [X], {"border": [3, 0, 0, 0], "scale": [2, 3]}, "cannot be reshaped"),
        ("BatchNormalization", [X], {"outputs": 5}, "input 1 is missing"),
    ],
)
def test_wrong_old_node(op, operands, attributes, message):
    with pytest.raises(inferq.Error, match=message):
        inferq.load(operator_model(op, operands, opset=1, **attributes)[0])


SCAN = """g (int64[B] lengths, float[B,2] s, float[B,T,2] x, float[B,T,2] z)
    => (float[B,2] last, float[B,T,2] rows) {
  last, rows = Scan<num_scan_inputs = 2, directions = [0, 1], body =
    b (float[2] a, float[2] p, float[2] q) => (float[2] c, float[2] d) {
      m = Mul(a, p)  c = Add(m, q)  d = Neg(c) }>(lengths, s, x, z) }"""


def test_scan_with_a_length_for_each_sequence():
    model = parse(SCAN, 8)
    feed = {"s": normal(3, 2), "x": normal(3, 4, 2), "z": normal(3, 4, 2)}
    check_runs(model, *(feed | {"lengths": np.int64(n)} for n in ([4, 1, 3], [2, 2, 2])))
    for wrong in (5, -1):
        with pytest.raises(inferq.Error, match=f"lengths {wrong} and"):
            run_inferq(model, feed | {"lengths": np.int64([4, wrong, 3])})


def sparse_model(values, indices, *, as_node=False):
    parts = numpy_helper.from_array(values, "w"), numpy_helper.from_array(indices, "places")
    sparse = helper.make_sparse_tensor(*parts, [4, 5])
    nodes = [helper.make_node("Constant", [], ["w"], sparse_value=sparse)] if as_node else []
    nodes.append(helper.make_node("Add", ["x", "w"], ["y"]))
    inputs = {"x": X.astype(values.dtype)}
    model = onnx.load_from_string(make_model(nodes, inputs, ["y"]))
    model.graph.sparse_initializer.extend([] if as_node else [sparse])
    return model.SerializeToString(), inputs


@pytest.mark.parametrize("as_node", [False, True])
@pytest.mark.parametrize(
    ("values", "indices"),
    [
        (CHANNELS, np.int64([0, 7, 19])),
        (np.int64([5, -6]), np.int64([[0, 4], [3, 1]])),
        (CHANNELS[:0], np.int64([])),
    ],
)
def test_sparse_weights(values, indices, as_node):
    check_model(*sparse_model(values, indices, as_node=as_node))


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        (np.int64([0, 7, 20]), "value number 2 lies outside"),
        (np.int64([[0, 0], [0, 5], [1, 1]]), "value number 1 lies outside"),
        (np.int64([-1, 0, 1]), "value number 0 lies outside"),
        (np.int64([0, 1]), "for 3 values"),
        (np.float32([0, 1, 2]), "its indices are f32"),
    ],
)
def test_wrong_sparse_weights(indices, message):
    with pytest.raises(inferq.Error, match=f'initializer "w".*{message}'):
        inferq.load(sparse_model(CHANNELS, indices)[0])


def test_an_initializer_that_is_written_twice():
    model, inputs = operator_model("Add", [X, X[0]], constant=[1])
    model = onnx.load_from_string(model)
    model.graph.initializer.append(numpy_helper.from_array(X[0], "x1"))
    check_model(model.SerializeToString(), inputs)
    model.graph.initializer.append(numpy_helper.from_array(X[1], "x1"))
    with pytest.raises(inferq.Error, match='"x1" is defined twice'):
        inferq.load(model.SerializeToString())
