"""Quantized layers on the CUDA device, on the stand-in unless a real GPU is named."""

import os

import numpy as np
import pytest
from onnx import numpy_helper, parser

import inferq
from command_support import COMMAND
from sampling import seeds
from support import operator_model

MODULE = os.environ.get("INFERQ_TEST_GPU", COMMAND.parent / "tests/c/libhost_gpu.so")


def load(source, fallback="never", **options):
    return inferq.load(source, inferq.device("cuda", library=MODULE, fallback=fallback), **options)


def build(text, **constants):
    model = parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> {text}'
    )
    for name, array in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model.SerializeToString()


def levels(rng, dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("precision", ["f32", "f16", "bf16"])
@seeds(6)
def test_a_dynamically_quantized_layer_has_the_bits_of_the_reference(rng, precision):
    depth, columns = rng.choice([5, 96, 256]), rng.choice([1, 40])
    each = (columns,) if rng.integers(2) else ()
    source = build(
        f"""g (float[2, n, {depth}] x) => (float[2, n, {columns}] y) {{
        q, own, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, zero, middle)
        real = Cast<to = 1>(sums)  both = Mul(own, scale)  y = Mul(real, both) }}""",
        w=levels(rng, np.int8, depth, columns),
        middle=levels(rng, np.int8, *each),
        scale=np.asarray(rng.uniform(0.001, 0.01, each), np.float32),
    )
    gpu, reference = load(source, precision=precision), inferq.load(source, "reference")
    for count, size in [(7, 1), (1, 1e-20), (3, 1e20), (2, 0), (0, 1)]:
        x = (rng.normal(size=(2, count, depth)) * size).astype(np.float32)
        np.testing.assert_array_equal(gpu(x)[0], reference(x)[0])


@pytest.mark.parametrize("op", ["QLinearMatMul", "QLinearConv"])
@seeds(8)
def test_linear_operators_are_exact(rng, op):
    """The scales are powers of two, so nothing is rounded before the result, which has ties."""
    left, right = rng.choice([np.uint8, np.int8], 2)
    convolves = op == "QLinearConv"
    x = levels(rng, left, *((rng.integers(1, 3), 32, 6, 5) if convolves else (2, 9, 100)))
    w = levels(rng, right, *((12, 32, 3, 3) if convolves else (100, 12)))
    each = (12,) if rng.integers(2) else ()
    scales = np.asarray(2.0 ** rng.integers(-8, -6, each), np.float32)
    operands = [x, np.float32(1 / 64), levels(rng, left), w, scales, levels(rng, right, *each)]
    operands += [np.float32(1), levels(rng, left)]
    operands += [rng.integers(-9999, 9999, 12, np.int32)] if convolves else []
    source, inputs = operator_model(op, operands, constant=range(rng.choice([1, 9]), 9))
    expected = inferq.load(source, "reference")(inputs)[0]
    np.testing.assert_array_equal(load(source)(inputs)[0], expected)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("depth", [64, 70])
@pytest.mark.parametrize("zero_points", ["", ", zeros"])
def test_packed_weights_agree(bits, depth, zero_points):
    rng = np.random.default_rng(depth + bits)
    blocks = -(-depth // 32)
    layers = [
        f"y{i} = com.microsoft.MatMulNBits<K = {depth}, N = 9, bits = {bits}, block_size = 32>"
        f"(x, w{i}, scales{zero_points})"
        for i in range(2)
    ]
    source = build(
        f"g (float[n, {depth}] x) => (float[n, 9] y0, float[n, 9] y1) {{ {'  '.join(layers)} }}",
        **{f"w{i}": levels(rng, np.uint8, 9, blocks, 4 * bits) for i in range(2)},
        scales=rng.uniform(0.001, 0.01, 9 * blocks).astype(np.float32),
        zeros=levels(rng, np.uint8, 9 * -(-blocks * bits // 8)),
    )
    x = rng.normal(size=(3, depth)).astype(np.float32)
    for ours, expected in zip(load(source)(x), inferq.load(source, "reference")(x), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.parametrize(("dtype", "lowest"), [(np.int8, -8), (np.uint8, 0)])
def test_the_cpu_gets_4_bit_weights_back_when_it_stands_in(dtype, lowest):
    """Attention with empty heads is refused only when it is bound."""
    weights = np.random.default_rng(2).integers(lowest, lowest + 16, (33, 77)).astype(dtype)
    source = build(
        """g (float[1, 1, 3, d] q, float[1, 1, d, 3] keys, float[1, 1, 3, 33] v)
            => (float[1, 1, 3, 77] y) {
        s = MatMul(q, keys)  p = Softmax(s)  a = MatMul(p, v)
        real = DequantizeLinear(w, half)  y = MatMul(a, real) }""",
        w=weights,
        half=np.float32(0.5),
    )
    model = load(source, "auto")
    values = np.tile(np.arange(33, dtype=np.float32), (1, 1, 3, 1))
    for depth, kind in [(4, "device"), (0, "substitute")]:
        ones = np.ones((1, 1, 3, depth), np.float32)
        feed = {"q": ones, "keys": ones.swapaxes(2, 3).copy(), "v": values}
        np.testing.assert_allclose(model(feed)[0], values @ weights / 2, atol=0.01)
        assert [step.kind for step in model.profile(feed)] == [kind]
