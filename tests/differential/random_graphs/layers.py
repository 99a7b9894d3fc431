"""Idioms of networks: activations, products, normalizations, attention and quantized layers."""

import math

import numpy as np

from .catalogue import F32, FLOATS, any_axis, idiom, number, partner
from .graph import require

ROWS = ("rows",)
NETWORKS = ("rows", "image", "large image")


def gelu_by_tanh(g, x):
    inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3), 0.044715)), math.sqrt(2 / math.pi))
    return g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner), 1))


ACTIVATIONS = [
    *[lambda g, x: g.Relu(x)] * 4,
    *[lambda g, x: g.op(g.pick("Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "Mish"), x)] * 3,
    lambda g, x: g.Clip(x, 0, 6),
    lambda g, x: g.LeakyRelu(x, alpha=g.pick(0.1, 0.0, 2.0, -0.5)),
    lambda g, x: g.PRelu(
        x, g.weights([x.fixed(1)] + [1] * (x.rank - 2) if x.rank > 1 else [], x.dtype)
    ),
    lambda g, x: g.Gelu(x, approximate=g.pick("none", "tanh")),
]
FORMULAS = [
    lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, 1.702) if g.chance(0.3) else x)),
    lambda g, x: g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1)), 0.5),
    lambda g, x: g.Div(g.Mul(x, g.Clip(g.Add(x, 3), 0, 6)), 6),
    lambda g, x: g.Div(g.Clip(g.Add(x, 3), 0, 6), 6),
    lambda g, x: g.Mul(x, g.Tanh(g.Softplus(x))),
    gelu_by_tanh,
]


@idiom(2, FLOATS, themes=NETWORKS)
def activation(g, x):
    return g.pick(*ACTIVATIONS)(g, x) if g.chance(0.65) else g.decomposed(g.pick(*FORMULAS)(g, x))


def epilogue(g, x):
    """What a layer may take into its own pass."""
    for _ in range(g.pick(0, 1, 1, 2, 3)):
        form = g.between(0, 3)
        if form == 0:
            x = g.op(g.pick("Add", "Add", "Mul", "Sub"), x, partner(g, x))
        elif form == 1:
            x = g.op(g.pick("Add", "Mul", "Div"), x, number(g, x))
        else:
            x = activation(g, x)
    return x


@idiom(2, (*FLOATS, np.int32, np.int64), ranks=(1, 5), themes=ROWS)
def dense(g, x):
    depth, width = x.fixed(-1), g.pick(1, 2, 7, 16, 24, 40, 100)
    if x.rank == 2 and x.dtype in FLOATS and g.chance(0.4):
        weights, bias = g.weights([width, depth], x.dtype, depth), g.weights([width], x.dtype)
        y = g.Gemm(x, weights, bias, transB=1, alpha=g.pick(1.0, 0.5), beta=g.pick(1.0, 2.0))
    else:
        y = g.MatMul(x, g.weights(g.pick(*[[depth, width]] * 5, [depth]), x.dtype, depth))
    return epilogue(g, y) if x.dtype in FLOATS else y


@idiom(1, (*FLOATS, np.int32), ranks=(2, 5), themes=ROWS)
def product(g, x):
    form = g.between(0, 3)
    if form == 0:
        return g.MatMul(x, g.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]))
    if form == 1:
        return g.MatMul(g.weights([g.between(1, 20), x.fixed(-2)], x.dtype), x)
    batch = [g.pick(size, size, 1) for size in x.shape[:-2]]
    other = g.input([*batch, x.shape[-1], g.size(1, 40)], x.dtype)
    if form == 2 and batch == x.shape[:-2]:
        return g.Einsum(x, other, equation=g.pick("...ij,...jk->...ik", "...ij,...jk->...ki"))
    return g.MatMul(x, other)


@idiom(1.5, FLOATS, ranks=(1, 6), themes=ROWS)
def softmax(g, x):
    if g.chance(0.3):
        x = g.Where(partner(g, x, bool), x, g.pick(-np.inf, -1e4))
    return g.op(g.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=g.pick(-1, any_axis(g, x)))


@idiom(1.5, FLOATS, ranks=(1, 6), themes=ROWS)
def layer_norm(g, x):
    epsilon, form = g.pick(1e-5, 1e-6, 1e-12), g.between(0, 3)
    axis = g.pick(-1, -1, -1, any_axis(g, x)) % x.rank
    scale, shift = (g.weights([x.fixed(i) for i in range(axis, x.rank)], x.dtype) for _ in "ab")
    if form == 0:
        return g.LayerNormalization(x, scale, g.pick(shift, None), axis=axis, epsilon=epsilon)
    axes = list(range(axis - x.rank, 0))
    centred = x if form == 1 else g.Sub(x, g.ReduceMean(x, axes))
    squares = g.Pow(centred, 2) if g.chance(0.5) else g.Mul(centred, centred)
    root = g.Sqrt(g.Add(g.ReduceMean(squares, axes), epsilon))
    y = g.Div(centred, root) if g.chance(0.7) else g.Mul(centred, g.Reciprocal(root))
    y = g.Mul(y, scale) if g.chance(0.7) else y
    return g.Add(y, shift) if g.chance(0.5) else y


@idiom(0.5, F32, ranks=(2, 4), themes=ROWS)
def rotary(g, x):
    size = x.fixed(-1)
    require(size >= 2)
    half = g.pick(size // 2, size // 2, g.between(1, size // 2))
    part = x if 2 * half == size else g.Slice(x, [0], [2 * half], [-1])
    lower, upper = (g.Slice(part, [start], [start + half], [-1]) for start in (0, half))
    others = g.Concat(g.Neg(upper) if g.chance(0.5) else g.Mul(upper, -1), lower, axis=-1)
    cosines, sines = (g.input([*(g.pick(1, n) for n in x.shape[:-1]), 2 * half]) for _ in "cs")
    y = g.Add(g.Mul(part, cosines), g.Mul(others, sines))
    return y if 2 * half == size else g.Concat(y, g.Slice(x, [2 * half], [size], [-1]), axis=-1)


def masked(g, scores):
    batch, _, queries, keys = scores.shape
    shape = g.pick([batch, 1, 1, keys], [queries, keys], [batch, 1, queries, keys], [keys])
    keep = g.input(shape, bool)
    if g.chance(0.2):
        keep = g.Trilu(g.Expand(np.array(True), g.Shape(scores, start=2)), upper=0)
    fill, form = np.float32(g.pick(-np.inf, -3.4028235e38, -1e9, -1e4)), g.between(0, 4)
    if form == 0:
        return g.Where(keep, scores, fill)
    if form == 1:
        return g.Where(g.Not(keep), fill, scores)
    if form == 2:
        return g.Add(scores, g.Mul(g.Sub(1, g.cast(keep, np.float32)), fill))
    return g.Add(scores, g.Where(keep, np.float32(0), fill) if form == 3 else g.input(shape))


@idiom(2.5, F32, ranks=(3, 3), themes=ROWS)
def attention(g, x):
    heads = g.pick(*(n for n in (1, 2, 4) if x.fixed(-1) % n == 0))
    width = x.fixed(-1) // heads

    def split(y):
        return g.Transpose(g.Reshape(y, [0, 0, heads, width]), perm=[0, 2, 1, 3])

    def cached():
        groups = g.pick(heads, 1)
        y = g.input([x.shape[0], groups, length, width])
        return g.Expand(y, [1, heads, 1, 1]) if g.chance(0.3) else y

    length, depth = g.size(1, 60), heads * width
    if g.chance(0.3):
        q, k, v = (split(g.MatMul(x, g.weights([depth, depth], terms=depth))) for _ in "qkv")
    else:
        q, k, v = split(x), cached(), cached()
    k, scale = g.Transpose(k, perm=[0, 1, 3, 2]), g.pick(width**-0.5, 0.25, 1)
    scores = g.MatMul(g.Mul(q, scale), k) if g.chance(0.4) else g.Div(g.MatMul(q, k), 1 / scale)
    for _ in range(g.pick(0, 1, 1, 1, 2)):
        scores = masked(g, scores)
    weights = g.Softmax(scores, axis=-1)
    if g.chance(0.25):
        weights = g.Where(g.IsNaN(weights), 0, weights)
    if g.chance(0.1):
        weights = requantized(g, weights)
    y = g.Transpose(g.MatMul(weights, v), perm=[0, 2, 1, 3])
    return g.Reshape(y, [0, 0, depth])


@idiom(0.4, F32, ranks=(3, 3), themes=ROWS)
def recurrent(g, x):
    name, gates = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    x, hidden, depth = g.Slice(x, [0], [3], [0]), g.pick(3, 16, 20), x.fixed(-1)
    weights = (g.weights([1, gates * hidden, n], terms=n) for n in (depth, hidden))
    attributes = {"linear_before_reset": 1} if name == "GRU" else {}
    direction = g.pick("forward", "reverse")
    return g.Squeeze(
        g.op(name, x, *weights, hidden_size=hidden, direction=direction, **attributes), [1]
    )


def levels(g):
    """A scale and a zero point for activations."""
    scale = np.float32(g.pick(0.02, 0.037, 1 / 255, 1, 0.5, 2, 3))
    return scale, g.pick(np.uint8(0), np.uint8(128), np.uint8(77), np.int8(0), np.int8(-128))


def quantized_weights(g, shape, axis):
    """Levels, scales and zero points, for the whole tensor or along an axis."""
    along = g.pick([], [shape[axis]])
    scales = np.asarray(g.rng.uniform(0.001, 0.004, along), np.float32)
    scales = np.full(along, 0.25, np.float32) if g.mood == "exact" else scales
    dtype, zero = g.pick((np.int8, 0), (np.int8, 0), (np.int8, 3), (np.uint8, 128), (np.uint8, 100))
    return g.weights(shape, dtype), scales, np.full(along, zero, dtype)


@idiom(1.5, F32, themes=NETWORKS)
def requantized(g, x):
    parameters, axis = levels(g), None
    if x.rank and g.chance(0.15):
        axis = any_axis(g, x)
        size = x.fixed(axis)
        parameters = np.float32(g.rng.uniform(0.01, 1, size)), np.full(size, parameters[1])
    y = g.QuantizeLinear(x, *parameters, axis=axis)
    return g.DequantizeLinear(y, *parameters, axis=axis)


@idiom(2, F32, ranks=(2, 4), themes=ROWS)
def quantized_dense(g, x):
    weights = quantized_weights(g, [x.fixed(-1), g.pick(1, 5, 16, 40)], 1)
    form = g.between(0, 4)
    if form == 0:
        bytes_, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
        sums = g.MatMulInteger(bytes_, weights[0], zero, weights[2])
        return epilogue(g, g.Mul(g.cast(sums, np.float32), g.Mul(scale, weights[1])))
    before, after = levels(g), levels(g)
    if form == 1:
        y = g.QLinearMatMul(g.QuantizeLinear(x, *before), *before, *weights, after[0], before[1])
        return g.DequantizeLinear(y, after[0], before[1])
    if form == 2:
        return g.MatMulInteger(g.QuantizeLinear(x, *before), weights[0], before[1], weights[2])
    y = epilogue(g, g.MatMul(requantized(g, x), g.DequantizeLinear(*weights, axis=1)))
    return requantized(g, y) if g.chance(0.5) else y


@idiom(0.4, F32, ranks=(2, 3), themes=ROWS)
def compressed_dense(g, x):
    """With enough weights to stay compressed."""
    depth = x.fixed(-1)
    require(depth >= 16 and depth % 16 == 0 and max(run.value.size for run in x.runs) < 80 * depth)
    width, form = 65536 // depth + g.pick(1, 8), g.between(0, 2)
    if form == 0:
        packed = g.weights([width, depth // 16, 8], np.uint8)
        scales = np.float32(g.rng.uniform(0.01, 0.04, width * depth // 16))
        return g.op("com.microsoft.MatMulNBits", x, packed, scales, K=depth, N=width, block_size=16)
    levels, scales, zeros = quantized_weights(g, [depth, width], 1)
    if form == 1:
        return g.MatMul(x, g.DequantizeLinear(levels, scales, zeros, axis=1))
    return g.MatMul(x, g.Mul(g.Sub(g.cast(levels, np.float32), zeros.astype(np.float32)), scales))


@idiom(1, F32, ranks=(2, 3), themes=ROWS)
def fused_by_the_peer(g, x):
    """What ONNX Runtime's optimizer writes into a model."""
    width, form = x.fixed(-1), g.between(0, 4)
    scale, shift = g.weights([width]), g.weights([width])
    if form == 0:
        return g.SimplifiedLayerNormalization(x, scale, epsilon=1e-6)
    if form == 1:
        name = "com.microsoft.SkipLayerNormalization"
        return g.op(name, x, g.input(x.shape), scale, shift, epsilon=1e-5)
    if form == 2:
        return g.op("com.microsoft." + g.pick("BiasGelu", "FastGelu"), x, shift)
    if form == 3:
        return g.op("com.microsoft.FusedMatMul", x, g.weights([9, width]), transB=1, alpha=0.125)
    scale, zero = levels(g)
    a, b = (g.QuantizeLinear(y, scale, zero) for y in (x, g.input(x.shape)))
    name, wider = "com.microsoft.QLinear" + g.pick("Add", "Mul"), scale * np.float32(1.7)
    return g.DequantizeLinear(g.op(name, a, scale, zero, b, scale, zero, wider, zero), wider, zero)
