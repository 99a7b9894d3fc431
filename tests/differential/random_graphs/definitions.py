"""Operators that are bounded by following the specification's formulas through simpler ones.

The value is also the formula's, since ONNX Runtime's own kernels take short cuts: a variance from
the mean of squares, or 8-bit products that saturate.
"""

from dataclasses import replace

import numpy as np

from .bounded import Bounded, Unfit
from .rules import apply, require_exact, rule


def along_channels(parameter, x):
    return apply("Reshape", parameter, np.array([-1] + [1] * (x.value.ndim - 2)))


def reshaped(x, shape):
    return apply("Reshape", x, np.array(shape, np.int64), allowzero=1)


def rounded(x):
    """Where the formula happens to be exact, an engine's other arrangement of it need not be."""
    return replace(x, radius=x.radius + 2 * x.epsilon * x.size)


def normalize(x, axes, epsilon):
    squares = apply("ReduceMean", apply("Mul", x, x), np.array(axes))
    epsilon = float(np.float32(epsilon))  # As an attribute holds it.
    return rounded(apply("Div", x, apply("Sqrt", apply("Add", squares, epsilon))))


def standardize(x, axes, epsilon):
    mean = rounded(apply("ReduceMean", x, np.array(axes)))
    return normalize(apply("Sub", x, mean), axes, epsilon)


def affine(x, scale, shift):
    scaled = rounded(apply("Mul", x, scale))
    return apply("Add", scaled, shift) if shift else scaled


@rule("LayerNormalization")
def layer_normalization(operator, result, x, scale, shift=None):
    axes = range(operator.get("axis") % x.value.ndim, x.value.ndim)
    return affine(standardize(x, axes, operator.get("epsilon")), scale, shift)


@rule("InstanceNormalization", "GroupNormalization")
def group_normalization(operator, result, x, scale, shift):
    batch, channels = x.value.shape[:2]
    groups = operator.get("num_groups", channels)
    if x.value.size == 0:
        return Bounded(result)
    y = standardize(reshaped(x, [batch, groups, -1]), [2], operator.get("epsilon"))
    return affine(reshaped(y, x.value.shape), along_channels(scale, x), along_channels(shift, x))


@rule("BatchNormalization")
def batch_normalization(operator, result, x, *parameters):
    """As one scale and one shift, which is how ONNX Runtime computes it."""
    scale, shift, mean, variance = (along_channels(p, x) for p in parameters)
    factor = apply("Div", scale, apply("Sqrt", apply("Add", variance, operator.get("epsilon"))))
    return affine(x, factor, apply("Sub", shift, apply("Mul", mean, factor)))


@rule("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
def reduce_mapped(operator, result, x, axes=None):
    name = operator.name
    terms = apply("Abs", x) if name == "ReduceL1" else x
    terms = apply("Mul", x, x) if name in ("ReduceL2", "ReduceSumSquare") else terms
    total = apply("ReduceSum", terms, axes, **operator.attributes)
    last = {"ReduceL2": "Sqrt", "ReduceLogSum": "Log"}.get(name)
    return apply(last, total) if last else total


@rule("ReduceLogSumExp")
def log_sum_exp(operator, result, x, axes=None):
    if x.value.size == 0 or not np.isfinite(x.value).all():
        raise Unfit("ONNX Runtime subtracts a largest element that is not finite")
    largest = Bounded(apply("ReduceMax", x, axes).value)
    total = apply("ReduceSum", apply("Exp", apply("Sub", x, largest)), axes)
    return reshaped(apply("Add", apply("Log", total), largest), result.shape)


@rule("Gemm", "com.microsoft.FusedMatMul")
def gemm(operator, result, a, b, c=None):
    a = apply("Transpose", a) if operator.get("transA") else a
    b = apply("Transpose", b) if operator.get("transB") else b
    y = apply("Mul", apply("MatMul", a, b), operator.get("alpha", 1.0))
    return apply("Add", y, apply("Mul", c, operator.get("beta", 1.0))) if c else y


@rule("QLinearMatMul", "QLinearConv")
def quantized_product(operator, result, *operands):
    left = apply("DequantizeLinear", *operands[:3])
    right = apply("DequantizeLinear", *operands[3:6], axis=0 if "Conv" in operator.name else -1)
    y = apply(operator.name.removeprefix("QLinear"), left, right, **operator.attributes)
    return apply("QuantizeLinear", y, *operands[6:8])


@rule("DynamicQuantizeLinear")
def dynamic_quantize(operator, results, x):
    require_exact(x)
    if not 1e-30 < x.size.max(initial=0) < 1e30 or not np.isfinite(x.value).all():
        raise Unfit("the scale is not defined")
    return [Bounded(result) for result in results]


@rule("com.microsoft.MatMulNBits")
def packed_product(operator, result, x, packed, scales):
    levels = np.stack([packed.value & 15, packed.value >> 4], -1).astype(np.float32) - 8
    blocks = levels.reshape(scales.value.size, -1)
    weights = apply("Mul", Bounded(blocks), scales.value.reshape(-1, 1))
    return apply("MatMul", x, apply("Transpose", reshaped(weights, [operator.get("N"), -1])))


def recurrent_step(name, inputs, recurrent, state, cell):
    def part(x, i):
        size = state.value.shape[-1]
        return apply("Slice", x, np.array([i * size]), np.array([(i + 1) * size]), np.array([-1]))

    def gate(function, i):
        return apply(function, apply("Add", part(inputs, i), part(recurrent, i)))

    if name == "RNN":
        return gate("Tanh", 0), cell
    if name == "GRU":
        update, reset = gate("Sigmoid", 0), apply("Mul", gate("Sigmoid", 1), part(recurrent, 2))
        candidate = apply("Tanh", apply("Add", part(inputs, 2), reset))
        fresh = apply("Mul", apply("Sub", 1, update), candidate)
        return apply("Add", fresh, apply("Mul", update, state)), cell
    fresh = apply("Mul", gate("Sigmoid", 0), gate("Tanh", 3))
    cell = apply("Add", apply("Mul", gate("Sigmoid", 2), cell), fresh)
    return apply("Mul", gate("Sigmoid", 1), apply("Tanh", cell)), cell


@rule("RNN", "GRU", "LSTM")
def recurrence(operator, result, x, weights, recurrent_weights):
    """One direction, without bias. A GRU has `linear_before_reset`."""
    if x.value.size == 0:
        raise Unfit("ONNX Runtime leaves the result unwritten")
    first, second = (Bounded(w.value[0].T.copy()) for w in (weights, recurrent_weights))
    state = cell = Bounded(np.zeros(result.shape[2:], result.dtype))
    order = -1 if operator.get("direction") == "reverse" else 1
    inputs, states = apply("MatMul", x, first), []
    for time in range(len(x.value))[::order]:
        now, recurrent = apply("Gather", inputs, np.array(time)), apply("MatMul", state, second)
        state, cell = recurrent_step(operator.name, now, recurrent, state, cell)
        states.append(state)
    return reshaped(apply("Concat", *states[::order], axis=0), result.shape)


@rule("Hardmax")
def hardmax(operator, result, x):
    winners = apply("ArgMax", x, axis=operator.get("axis"), keepdims=1)
    return Bounded(result, winners.radius)


@rule("LpNormalization")
def lp_normalization(operator, result, x):
    norm = apply(f"ReduceL{operator.get('p')}", x, np.array([operator.get("axis")]))
    return apply(
        "Where", apply("Equal", norm, 0), np.zeros((), result.dtype), apply("Div", x, norm)
    )


@rule("LpPool", "GlobalLpPool")
def lp_pool(operator, result, x):
    """With p = 2, and no padding."""
    attributes = {name: value for name, value in operator.attributes.items() if name != "p"}
    mean = apply(operator.name.replace("Lp", "Average"), apply("Mul", x, x), **attributes)
    count = np.prod(operator.get("kernel_shape", x.value.shape[2:]))
    return rounded(apply("Sqrt", apply("Mul", mean, int(count))))


@rule("SimplifiedLayerNormalization")
def root_mean_square_normalization(operator, result, x, scale):
    return affine(normalize(x, [-1], operator.get("epsilon")), scale, None)


@rule("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(operator, result, x, skip, scale, shift):
    return affine(standardize(apply("Add", x, skip), [-1], operator.get("epsilon")), scale, shift)


@rule("com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def biased_gelu(operator, result, x, bias):
    form = "tanh" if "Fast" in operator.name else "none"
    return apply("Gelu", apply("Add", x, bias), approximate=form)


@rule("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def quantized_arithmetic(operator, result, *operands):
    a, b = (apply("DequantizeLinear", *operands[i : i + 3]) for i in (0, 3))
    return apply("QuantizeLinear", apply(operator.name[-3:], a, b), *operands[6:])
