"""Bounds for the operators that combine many elements: products, reductions, pools and rankings."""

import math

import numpy as np

from .bounded import LEAST_NORMAL, Bounded, Unfit, as_f32, distance, open_where
from .rules import apply, move, require_exact, rule, values

F32 = np.finfo(np.float32)
# Winograd's methods leave 1e-6 of a tile's magnitude, which may be 11 times that of a window.
WINOGRAD_SHARE = 1.1e-5


def share_lost(x, count):
    """The share of its terms' magnitudes by which two engines' sums may differ.

    The worst case is `count` epsilons. Equal terms, which all round one way, reach a quarter of it.
    """
    if x.value.dtype == np.float16:
        return 2 * x.epsilon + F32.eps * count  # The sum itself is f32.
    return x.epsilon * (8 + count / 4)


def grain(x):
    """The largest of a few powers of two that divides every element, or zero."""
    if x.is_exact:
        size = x.size
        return next((unit for unit in (1, 2**-4) if not np.any(size / unit % 1)), 0)
    return 0


def rounding(x, sizes, count, unit):
    """A sum of multiples of `unit` is exact in any order while its terms' total fits the type."""
    is_exact = sizes * x.epsilon < unit / 2
    # Near the end of the range, the order of the terms and of a scale decides what overflows.
    may_overflow = sizes > min(np.finfo(x.value.dtype).max / 2, F32.max / 64)
    return np.where(is_exact, 0, sizes * share_lost(x, count)) + open_where(may_overflow)


def least_size(x):
    size = x.size
    return size.min(where=size > 0, initial=1)


def count_terms(operator, result, a, b):
    if operator.name in ("Conv", "ConvInteger"):
        return math.prod(b.value.shape[1:])
    if operator.name == "ConvTranspose":
        return b.value.size // b.value.shape[1]
    return max(a.value.shape) if operator.name == "Einsum" else a.value.shape[-1]


def may_take_winograd(operator, weights):
    filters, channels, *kernel = weights.value.shape
    is_dense = operator.get("group", 1) == 1 and set(operator.get("strides", [1])) == {1}
    return is_dense and min(filters, channels) >= 16 and max(kernel) >= 3


@rule("MatMul", "Conv", "ConvTranspose", "Einsum")
def product(operator, result, a, b, bias=None):
    def multiply(left, right):
        return operator(as_f32(left), as_f32(right)).astype(np.float64)

    if not a.is_float:
        require_exact(a, b)
        return Bounded(result)
    if operator.name.startswith("Conv") and (b.is_open | ~np.isfinite(b.value)).any():
        raise Unfit("whether padding is multiplied by such a weight is not defined")
    count = count_terms(operator, result, a, b)
    if count == 0 or 0 in (a.value.size, b.value.size):
        return empty_sum(result, bias)
    # Products count denormals as zero.
    left, right = (x.radius + np.where(x.size < LEAST_NORMAL, x.size, 0) for x in (a, b))
    sizes, unit = multiply(a.size, b.size), grain(a) * grain(b)
    radius = multiply(left, b.size + right) if left.any() else 0
    radius = radius + (multiply(a.size, right) if right.any() else 0)
    if least_size(a) * least_size(b) < 1e-30:
        radius = radius + count * LEAST_NORMAL
    if np.isinf(a.value).any() or np.isinf(b.value).any():
        doubts = multiply(np.isinf(a.value), right >= np.maximum(b.size, 1e-300))
        doubts += multiply(left >= np.maximum(a.size, 1e-300), np.isinf(b.value))
        radius = radius + open_where(doubts > 0)
    if bias:
        along = (-1,) + (1,) * (result.ndim - 2)
        sizes, unit = sizes + bias.size.reshape(along), min(unit, grain(bias))
        radius = radius + bias.radius.reshape(along) + LEAST_NORMAL * (least_size(bias) < 1e-30)
    if operator.name == "Conv" and may_take_winograd(operator, b) and not unit:
        # The transforms bring each input together with every tap of its channel.
        largest = b.size.max(tuple(range(2, b.value.ndim)), keepdims=True)
        radius = radius + WINOGRAD_SHARE * multiply(a.size, np.broadcast_to(largest, b.value.shape))
    radius = radius + rounding(a, sizes, count, unit) + (0 if unit else a.least * (sizes > 0))
    return Bounded(result, radius, terms=(sizes, share_lost(a, count)), flushes=True)


def empty_sum(result, bias):
    """It is zero. ONNX Runtime leaves some of these results unwritten."""
    zeros = Bounded(np.zeros_like(result))
    along = np.array((-1,) + (1,) * (result.ndim - 2))
    return apply("Add", zeros, apply("Reshape", bias, along)) if bias else zeros


@rule("MatMulInteger", "ConvInteger")
def integer_product(operator, result, a, b, *zero_points):
    """From the definition, because ONNX Runtime's sums saturate on CPUs without VNNI."""
    require_exact(b, *zero_points)
    left, right = (
        x.value.astype(np.float32) - zero.value for x, zero in zip((a, b), zero_points, strict=True)
    )
    plain = operator.renamed(operator.name.removesuffix("Integer"))
    if 0 in (left.size, right.size):
        return Bounded(np.zeros_like(result))
    sizes = plain(np.abs(left), np.abs(right)).astype(np.float64)
    if sizes.max(initial=0) >= 2**24:
        raise Unfit("f32 cannot hold the sums")
    radius = 0 if a.is_exact else plain(as_f32(a.radius), np.abs(right))
    share = share_lost(Bounded(left), count_terms(operator, result, a, b))
    return Bounded(plain(left, right).astype(np.int32), radius, terms=(sizes, share))


def reduced_count(result, x):
    return x.value.size // max(result.size, 1)


@rule("ReduceSum", "ReduceMean", "CumSum", "AveragePool", "GlobalAveragePool")
def linear(operator, result, x, *others):
    def add_up(array):
        return operator(as_f32(array), *values(others)).astype(np.float64)

    require_exact(*others)
    is_sum = operator.name.endswith("Sum")
    count = math.prod(operator.get("kernel_shape", [reduced_count(result, x)]))
    count = x.value.shape[others[0].value] if operator.name == "CumSum" else count
    if x.value.size == 0 and not is_sum:
        return Bounded(result, np.inf)  # The mean of nothing is undefined.
    sizes = add_up(x.size)
    if not x.is_float:
        require_exact(x)
        # Nothing says how integers overflow, and ONNX Runtime adds some in f64.
        limit = min(np.iinfo(result.dtype).max, 2**53) / 2
        return Bounded(result, open_where(sizes * (1 if is_sum else count) > limit))
    radius = (
        0 if x.is_exact else add_up(x.radius + (x.radius > 0) * x.least * count)
    ) + x.least * (sizes > 0) * (not grain(x))
    if is_sum:
        return Bounded(result, radius + rounding(x, sizes, count, grain(x)))
    # An exact sum is divided once, except that a volume's slices may be averaged first.
    radius = radius + rounding(x, sizes * count, count, grain(x)) / count
    is_whole = (Bounded(result).size % 1 == 0) & (radius == 0)
    is_whole &= len(operator.get("kernel_shape", [])) < 3
    return Bounded(result, radius + np.where(is_whole, 0, 2 * x.epsilon * sizes + x.least * count))


@rule("ReduceProd")
def reduce_product(operator, result, x, axes=None):
    def multiply(array):
        return operator(array, *values([axes])).astype(np.float64)

    size = x.size
    largest, least = multiply(np.maximum(size, 1)), multiply(np.where(size > 0, size, 1).clip(0, 1))
    if not x.is_float:
        require_exact(x)
        return Bounded(result, open_where(largest > min(np.iinfo(result.dtype).max, 2**53)))
    limits = np.finfo(result.dtype)
    grown = multiply(size + x.radius + size * 2 * x.epsilon) - multiply(size)
    special = multiply(np.isfinite(x.value).astype(np.float64)) == 0
    # A partial product may leave the type's range in one order and not in another.
    in_doubt = (largest > limits.max / 2) | (least < limits.tiny * 2) | (special & (not x.is_exact))
    return Bounded(result, grown + open_where(in_doubt))


@rule("ReduceMax", "ReduceMin", "MaxPool", "GlobalMaxPool")
def reduce_extreme(operator, result, x, *others):
    require_exact(*others)
    if x.value.size == 0:
        return Bounded(result, 0 if operator.name.startswith("Reduce") else np.inf)
    largest = operator.renamed(operator.name.replace("Min", "Max"))
    # The specification does not order NaN, and ONNX Runtime's answer depends on where it stands.
    radius = x.radius + open_where(x.value != x.value)
    if operator.name.endswith("Pool") and x.is_float:
        # The largest of minus infinities is one. ONNX Runtime starts from the lowest finite value.
        is_lowest = operator((x.value != -np.inf).astype(np.float32)) == 0
        result = np.where(is_lowest, -np.inf, result).astype(result.dtype)
    return Bounded(result, largest(as_f32(radius), *values(others)) if radius.any() else 0)


@rule("ArgMax", "ArgMin")
def arg_extreme(operator, result, x):
    axis = operator.get("axis")
    if x.value.size == 0:
        return Bounded(result, np.inf)
    signed = x.wide if operator.name == "ArgMax" else -x.wide
    rivals = signed + x.radius >= (signed - x.radius).max(axis, keepdims=True)
    in_doubt = (rivals.sum(axis) > 1) & (rivals & (x.radius > 0)).any(axis)
    in_doubt |= (np.isnan(signed) | x.is_open).any(axis)
    return Bounded(result, open_where(in_doubt).reshape(result.shape))


@rule("TopK")
def top(operator, results, x, count):
    axis = operator.get("axis")
    reach = (x.radius + open_where(x.value != x.value)).max(axis, keepdims=True, initial=0)
    gaps = np.diff(np.sort(x.wide, axis), axis=axis)
    is_clear = (reach == 0) | (gaps > 2 * reach).all(axis, keepdims=True) & np.isfinite(reach)
    return [Bounded(results[0], reach), Bounded(results[1], open_where(~is_clear))]


@rule("Softmax", "LogSoftmax")
def softmax(operator, result, x):
    axis = operator.get("axis", -1)
    if x.value.size == 0:
        return Bounded(result)
    shifted = x.wide - x.wide.max(axis, keepdims=True)
    # The exponent is rounded, before the largest is subtracted if a product's scale is merged in.
    exponent = np.where(np.isfinite(shifted), np.abs(shifted), 0) + (x.size if x.terms else 0)
    reach = x.radius + 2 * x.epsilon * np.where(shifted < -1e4, 0, exponent)

    def logarithm(sign):
        total = np.exp(shifted - sign * reach).sum(axis, keepdims=True)
        return shifted + sign * (reach + share_lost(x, x.value.shape[axis])) - np.log(total)

    low, middle, high = logarithm(-1), logarithm(0), logarithm(1)
    if operator.name == "Softmax":
        low, middle, high = np.exp(low), np.exp(middle), np.exp(high)
        floor = np.where(shifted < -1e4, 0, LEAST_NORMAL + x.least)
    else:
        floor = 2 * x.epsilon * exponent + open_where(np.isinf(result) & np.isfinite(x.value))
    # By the definition a row with NaN or with an infinite largest element is NaN throughout.
    result = np.where(np.isfinite(middle), result, middle).astype(result.dtype)
    radius = np.maximum(distance(low, middle), distance(high, middle)) + floor
    return Bounded(result, radius + open_where(x.is_open.any(axis, keepdims=True)))


def dilate(array, axes, steps):
    for axis in axes:
        array = array.swapaxes(0, axis).copy()
        for _ in range(steps):
            before = array.copy()
            array[1:] = np.maximum(array[1:], before[:-1])
            array[:-1] = np.maximum(array[:-1], before[1:])
        array = array.swapaxes(0, axis)
    return array


def interpolation_error(x, extent):
    """Positions are rounded, and whether a tap of no weight is multiplied is not defined."""
    rounded = x.size * x.epsilon * (16 + 4 * extent) + x.least * 16
    return x.radius + rounded + open_where(~np.isfinite(x.value) | (x.size > F32.max / 8))


@rule("Resize")
def resize(operator, result, x, *others):
    if operator.get("mode") == "nearest":
        return move(operator, result, x, *others)
    require_exact(*others)
    if not x.is_float or x.value.size == 0:
        raise Unfit("the rounding of integers, and an empty source, are not defined")
    is_cubic = operator.get("mode") == "cubic"
    error = interpolation_error(x, max(x.value.shape[2:]))
    error = dilate(error, range(2, x.value.ndim), 3 if is_cubic else 2) * (2 if is_cubic else 1)
    radius = operator.renamed("Resize", mode="nearest")(as_f32(error), *values(others))
    # ONNX Runtime also multiplies the neighbours along a signal's first two axes by zero.
    return Bounded(result, radius + open_where(np.isnan(result) & (result.ndim == 3)))


@rule("GridSample")
def sample(operator, result, x, grid):
    require_exact(grid)
    if x.value.size == 0:
        raise Unfit("an empty source is not defined")
    return Bounded(
        result, 4 * interpolation_error(x, max(x.value.shape[2:])).max((2, 3), keepdims=True)
    )
