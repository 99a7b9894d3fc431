"""What OpenVINO's converter makes of an ONNX model ends as the same graph as the model itself."""

import io
import re
from collections import Counter

import numpy as np
import pytest
from onnx import helper

import inferq
from ir_support import constant, openvino, ops, run_peer
from support import DEVICES, assert_same, make_model, run_onnxruntime

node = helper.make_node


@pytest.fixture
def optimized(monkeypatch, capfd):
    """Gives how often each operator occurs in a model once the passes have run."""

    def count(source):
        capfd.readouterr()
        monkeypatch.setenv("INFERQ_DUMP_GRAPH", "1")
        inferq.load(source)
        return Counter(re.findall(r" = (\S+)", capfd.readouterr().err))

    return count


def floats(rng, *shape):
    return (0.3 * rng.standard_normal(shape)).astype(np.float32)


def encoder(rng):
    nodes = []
    constants = {"heads": np.int64([0, 0, 2, 4]), "flat": np.int64([0, 0, 8])}
    for name in "qkv":
        constants |= {f"w{name}": floats(rng, 8, 8), f"b{name}": floats(rng, 8)}
        order = [0, 2, 3, 1] if name == "k" else [0, 2, 1, 3]
        nodes += [
            node("MatMul", ["x", f"w{name}"], [f"{name}0"]),
            node("Add", [f"{name}0", f"b{name}"], [f"{name}1"]),
            node("Reshape", [f"{name}1", "heads"], [f"{name}2"]),
            node("Transpose", [f"{name}2"], [name], perm=order),
        ]
    constants |= {"root": np.float32(2), "gain": floats(rng, 8), "shift": floats(rng, 8)}
    nodes += [
        node("MatMul", ["q", "k"], ["scores"]),
        node("Div", ["scores", "root"], ["scaled"]),
        node("Add", ["scaled", "mask"], ["masked"]),
        node("Softmax", ["masked"], ["weights"]),
        node("MatMul", ["weights", "v"], ["context"]),
        node("Transpose", ["context"], ["tokens"], perm=[0, 2, 1, 3]),
        node("Reshape", ["tokens", "flat"], ["merged"]),
        node("LayerNormalization", ["merged", "gain", "shift"], ["normal"]),
        node("Gelu", ["normal"], ["y"]),
    ]
    inputs = {"x": floats(rng, 2, 5, 8), "mask": floats(rng, 2, 1, 1, 5)}
    return nodes, inputs, constants, {"x": ["b", "n", 8], "mask": ["b", 1, 1, "n"]}


def image_block(rng):
    nodes = [
        node("Conv", ["x", "w0", "b0"], ["a"], pads=[1] * 4),
        node("Clip", ["a", "low", "high"], ["b"]),
        node("Conv", ["b", "w1", "b1"], ["c"], group=8, strides=[2, 2]),
        node("BatchNormalization", ["c", "b0", "b1", "b0", "variance"], ["d"]),
        node("HardSwish", ["d"], ["e"]),
        node("ConvTranspose", ["e", "w2", "b1"], ["f"], strides=[2, 2]),
        node("GlobalAveragePool", ["f"], ["y"]),
    ]
    constants = {"low": np.float32(0), "high": np.float32(6), "variance": np.ones(8, np.float32)}
    shapes = {"w0": (8, 3, 3, 3), "w1": (8, 1, 3, 3), "w2": (8, 8, 2, 2), "b0": (8,), "b1": (8,)}
    constants |= {name: floats(rng, *shape) for name, shape in shapes.items()}
    return nodes, {"x": floats(rng, 1, 3, 9, 9)}, constants, None


def static_int8(rng):
    nodes = [
        node("QuantizeLinear", ["x", "scale", "zero"], ["levels"]),
        node("DequantizeLinear", ["levels", "scale", "zero"], ["a"]),
        node("DequantizeLinear", ["bytes", "scales"], ["w"], axis=1),
        node("MatMul", ["a", "w"], ["y"]),
    ]
    constants = {"scale": np.float32(0.0078125), "zero": np.uint8(120)}
    constants |= {"bytes": rng.integers(-127, 128, (16, 12), np.int8)}
    constants |= {"scales": np.abs(floats(rng, 12)) / 50}
    return nodes, {"x": floats(rng, 5, 16)}, constants, None


def dynamic_int8(rng):
    nodes = [
        node("Gather", ["table", "ids"], ["rows"]),
        node("DequantizeLinear", ["rows", "step", "middle"], ["x"]),
        node("DynamicQuantizeLinear", ["x"], ["levels", "scale", "zero"]),
        node("MatMulInteger", ["levels", "bytes", "zero", "middle"], ["sums"]),
        node("Cast", ["sums"], ["real"], to=1),
        node("Mul", ["scale", "scales"], ["factor"]),
        node("Mul", ["real", "factor"], ["y"]),
    ]
    constants = {"step": np.float32(0.013), "middle": np.uint8(100)}
    constants |= {name: rng.integers(0, 256, (16, 16), np.uint8) for name in ("table", "bytes")}
    constants |= {"scales": np.abs(floats(rng, 16)) / 50}
    return nodes, {"ids": np.int64([[3, 1, 4]])}, constants, {"ids": ["b", "n"]}


@pytest.mark.parametrize(
    ("make", "fused"),
    [
        (encoder, {"inferq.Attention": 1, "LayerNormalization": 1, "Gelu": 1, "Add": 3}),
        (image_block, {"Conv": 2, "ConvTranspose": 1, "Add": 0, "Mul": 0}),
        (static_int8, {"QuantizeLinear": 1, "DequantizeLinear": 2, "Cast": 0}),
        (dynamic_int8, {"DynamicQuantizeLinear": 1, "DequantizeLinear": 3, "Cast": 0}),
    ],
)
def test_a_converted_model_gets_the_same_graph(make, fused, rng, tmp_path, optimized):
    nodes, inputs, constants, shapes = make(rng)
    onnx_form = make_model(nodes, inputs, ["y"], constants, shapes=shapes)
    path = tmp_path / "model.xml"
    openvino.save_model(openvino.convert_model(io.BytesIO(onnx_form)), path, False)
    counts = optimized(path)
    assert counts == optimized(onnx_form)
    assert {name: counts[name] for name in fused} == fused
    for device in DEVICES:
        actual = list(inferq.load(path, device=device)(inputs))
        assert_same(actual, run_onnxruntime(onnx_form, inputs))


def test_fake_quantization_becomes_eight_bits(static_ir, optimized):
    ir = static_ir
    x = ops.fake_quantize(ir.input(5, 16), *map(constant, [-2.0, 1.984375] * 2), 256)
    limits = np.abs(ir.floats(12, 1)) + 1
    weights = ops.fake_quantize(ir.weights(12, 16), *map(constant, [-limits, limits] * 2), 255)
    ir.save(ops.matmul(x, weights, False, True))
    assert optimized(ir.path) == {"QuantizeLinear": 1, "DequantizeLinear": 2, "MatMul": 1}
    # OpenVINO's integer products saturate on some CPUs, so it gives only the operands.
    operands = openvino.Model([x, weights], ir.parameters)
    left, right = run_peer(operands, ir.inputs)
    ir.compare([left @ right.T])


@pytest.mark.parametrize(("bits", "groups"), [("u8", ()), ("i8", ()), ("u4", (2,)), ("i4", (2,))])
def test_compressed_weights(static_ir, optimized, bits, groups):
    ir = static_ir
    kind = getattr(openvino.Type, bits)

    def stored(*shape):
        levels = ir.rng.integers(0, 8, shape) - 4 * bits.startswith("i")
        packed = openvino.op.Constant(kind, openvino.Shape(shape), levels.ravel().tolist())
        return ops.convert(packed, np.float16)

    weights = ops.subtract(stored(12, *groups, 16), stored(12, *groups, 1))
    weights = ops.multiply(weights, ops.constant(np.float16(ir.floats(12, *groups, 1))))
    weights = ops.convert(ops.reshape(weights, np.int64([12, -1]), False), np.float32)
    ir.check(ops.matmul(ir.input(3, weights.shape[1]), weights, False, True))
    assert optimized(ir.path) == {"MatMul": 1, "DequantizeLinear": 1}


def test_shapes_in_i32_are_seen_through(ir, optimized):
    x = ir.input(2, 5, 8, fixed=[2])
    leading = ops.gather(ops.shape_of(x, "i32"), np.int32([0, 1]), 0)
    ir.check(ops.reshape(x, ops.concat([leading, constant(np.int32([-1, 4]))], 0), False))
    assert optimized(ir.path) == {"Reshape": 1}
