"""Bounds for the elementwise operators."""

import functools

import numpy as np

from .bounded import LEAST_NORMAL, Bounded, distance, open_where
from .rules import apply, require_exact, rule, values

ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}

# What two engines' approximations may differ by, in epsilons: relative, and absolute. The absolute
# parts are those of ONNX Runtime's rational forms and of "Numerics" in docs/architecture.md.
APPROXIMATE = {
    **dict.fromkeys(["Sqrt", "LeakyRelu"], (1, 0)),
    **dict.fromkeys(["Exp", "Pow", "Softsign", "Atan", "Asinh", "Sinh", "Cosh"], (4, 0)),
    **dict.fromkeys(["Log", "Sin", "Cos", "HardSigmoid", "Elu", "Celu", "Softplus"], (4, 2)),
    **dict.fromkeys(["Sigmoid", "Erf", "Selu", "Mish"], (8, 4)),
    **dict.fromkeys(["Gelu", "HardSwish"], (8, 8)),
    "Tanh": (8, 0),
}
# These turn round, so the extreme of an interval may lie inside it.
TURNING = {"Sin", "Cos", "Gelu", "HardSwish", "Mish"}
KEEP_SIGNS = {"Neg", "Abs", "Floor", "Ceil", "Sqrt", "Cast"}


def open_if_in_doubt(result, *operands):
    doubts = [x.radius > 0 for x in operands if not x.is_exact]
    return Bounded(result, open_where(functools.reduce(np.logical_or, doubts, False)))


@rule("And", "Or", "Xor", "Not", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot")
@rule("BitShift", "Mod")
def discrete(operator, result, *operands):
    return open_if_in_doubt(result, *operands)


def carried_error(name, a, b):
    if name in ("Add", "Sub"):
        return a.radius + b.radius
    if name == "Mul":
        radius = a.size * b.radius + a.radius * b.size + a.radius * b.radius
        in_doubt = (np.isinf(a.value) & b.may_be_zero) | (np.isinf(b.value) & a.may_be_zero)
        return radius + open_where(in_doubt)
    by_zero = b.value == 0
    divisor = np.where(by_zero | np.isnan(b.value), np.inf, np.abs(b.wide))
    radius = (a.radius + a.size / divisor * b.radius) / (divisor - b.radius)
    return radius + open_where(b.may_be_zero | (by_zero & (a.may_be_zero | (not b.signed))))


def is_short(x):
    """Whether every element has at most 8 significant bits, so that products stay exact."""
    return x.is_exact and not np.any(np.frexp(x.size)[0] * 256 % 1)


def carried_terms(name, a, b):
    """The terms of the result, and what moving the operation into them may change."""
    if name != "Div" and b.terms:
        a, b = b, a
    if not a.terms:
        return None, 0
    sizes, share = a.terms
    if name in ("Add", "Sub"):
        sizes = sizes + b.size
        stays_exact = (a.radius == 0) & is_short(b) & (sizes * a.epsilon < 2**-8)
        return (sizes, share), np.where(stays_exact, 0, sizes * share)
    factor = Bounded(b.wide if name == "Mul" else 1 / b.wide, b.radius)
    sizes = sizes * factor.size
    may_overflow = sizes > np.finfo(a.value.dtype).max / 2
    return (sizes, share), (0 if is_short(factor) else sizes * share) + open_where(may_overflow)


@rule(*ARITHMETIC)
def arithmetic(operator, result, a, b):
    if not a.is_float:
        return open_if_in_doubt(result, a, b)
    wider = np.longdouble if result.dtype == np.float64 else np.float64
    true = ARITHMETIC[operator.name](a.value.astype(wider), b.value.astype(wider))
    is_exact = a.is_exact and b.is_exact and operator.name != "Div"
    radius = 0 if is_exact else carried_error(operator.name, a, b)
    terms, moved = carried_terms(operator.name, a, b)
    finite = np.isfinite(result)
    rounds = finite & ((true != result) | (radius > 0))
    radius = radius + moved + np.where(rounds, a.epsilon * np.abs(true) + a.least, 0)
    # An engine may compute f16 in f32, or a chain in another order, and so not overflow.
    radius = radius + open_where(~finite & np.isfinite(true))
    signed = operator.name in ("Mul", "Div") and a.signed and b.signed
    return Bounded(result, radius, signed, terms)


@rule("Reciprocal")
def reciprocal(operator, result, x):
    return apply("Div", 1, x)


@rule("Sum", "Mean")
def variadic_sum(operator, result, *operands):
    total = functools.reduce(functools.partial(apply, "Add"), operands)
    slack = len(operands) * total.epsilon * sum(x.size for x in operands) + total.least
    total = Bounded(total.value, total.radius + slack)  # The order is not defined.
    return apply("Div", total, len(operands)) if operator.name == "Mean" else total


def spread(operator, result, x, *others):
    """How far a monotonic function's result moves as `x` goes from one end to the other."""
    if x.is_exact:
        return 0
    low, high = (distance(operator(end, *values(others)), result) for end in x.ends())
    return np.maximum(low, high) + open_where(x.is_open)


@rule("Abs", "Neg", "Floor", "Ceil", "Round", "Sign", "Relu", "Clip", "ThresholdedRelu")
def piecewise(operator, result, x, *limits):
    require_exact(*limits)
    signed = x.signed and operator.name in KEEP_SIGNS
    return Bounded(result, spread(operator, result, x, *limits), signed)


@rule("Shrink")
def shrink(operator, result, x):
    """From the definition, because ONNX Runtime rounds every type to f32."""
    result = np.where(np.abs(x.wide) > 0.5, x.value, 0).astype(result.dtype)
    is_close = (x.radius > 0) & (np.abs(x.size - 0.5) <= x.radius)
    # Its threshold and bias are floats, so an integer may pass through f64.
    rounding = np.where(x.size > 2**53, x.size * 2**-52, 0) * (not x.is_float)
    return Bounded(result, x.radius + rounding + open_where(is_close))


@rule(*APPROXIMATE)
def approximate(operator, result, x, *others):
    require_exact(*others)
    if not x.is_float:
        # ONNX Runtime takes an integer's power in f64, and nothing says how it overflows.
        true = x.size ** others[0].wide if others else 0
        overflows = true >= min(np.iinfo(result.dtype).max, 2**53)
        return Bounded(result, open_where(overflows | (x.radius > 0)))
    relative, absolute = APPROXIMATE[operator.name]
    radius = spread(operator, result, x, *others)
    y = Bounded(result)
    if operator.name in TURNING:
        radius = radius + np.minimum(x.radius**2, 2 * x.radius)
    if operator.name in ("Exp", "Sinh", "Cosh"):
        relative = relative + np.minimum(x.size, 800)  # The argument is scaled to a power of two.
    if operator.name == "Pow":
        poles = (others[0].wide < 0) & (x.may_be_zero | ((x.value == 0) & (not x.signed)))
        radius = radius + open_where(poles | (np.isinf(result) & (x.size > 0)))
    if operator.name == "Gelu":
        radius = radius + open_where(x.value == -np.inf)  # The limit is 0, and the formula NaN.
    if result.dtype == np.float16:
        radius = radius + open_where(np.isinf(result) & (x.size > 0))
    least = x.least if operator.name in ("Sqrt", "LeakyRelu", "Pow") else LEAST_NORMAL + x.least
    least = np.where((x.value == 0) & (x.radius == 0), 0, least)
    # The formula that defines it has constants of f32.
    epsilon = max(x.epsilon, 2**-23) if operator.name == "Gelu" else x.epsilon
    return Bounded(result, radius + epsilon * (relative * y.size + absolute) + least)


@rule("PRelu")
def parametric_relu(operator, result, x, slope):
    scaled = apply("Mul", x, slope)
    is_positive = x.wide > x.radius
    return Bounded(result, np.where(is_positive, x.radius, np.maximum(x.radius, scaled.radius)))


@rule("Max", "Min")
def extreme(operator, result, *operands):
    if all(x.is_exact for x in operands):
        return Bounded(result)
    ends = zip(*(x.ends() for x in operands), strict=True)
    low, high = (distance(operator(*end), result) for end in ends)
    return Bounded(result, np.maximum(low, high) + sum(open_where(x.is_open) for x in operands))


@rule("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def compare(operator, result, a, b):
    reach = a.radius + b.radius
    in_doubt = (reach > 0) & (np.abs(a.wide - b.wide) <= reach)
    return Bounded(result, open_where(in_doubt | a.is_open | b.is_open))


@rule("IsNaN", "IsInf")
def classify(operator, result, x):
    return Bounded(result, open_where(x.is_open))


@rule("Where")
def where(operator, result, condition, a, b):
    # ONNX Runtime merges two selections, which loses the sign of a zero.
    radius = np.where(condition.value, a.radius, b.radius) + open_where(condition.radius > 0)
    return Bounded(result, radius)


@rule("Cast")
def cast(operator, result, x):
    if result.dtype == bool:
        return Bounded(result, open_where(x.may_be_zero))
    radius = spread(operator, result, x)
    if result.dtype.kind != "f":
        limits = np.iinfo(result.dtype)
        fits = (x.wide - x.radius > limits.min - 1) & (x.wide + x.radius < limits.max + 1)
        # Integers wrap round. For a float that does not fit, the result is undefined.
        radius = radius + open_where(~fits & (x.is_float | (x.radius > 0)))
    return Bounded(result, radius, x.signed, None if x.is_float else x.terms)


@rule("QuantizeLinear")
def quantize(operator, result, x, scale, zero_point=None):
    require_exact(scale, zero_point)
    if x.terms or not x.is_exact:
        x = Bounded(x.value, x.radius + 2 * x.epsilon * x.size)  # Scales may be merged or inverted.
    # The specification gives NaN no level.
    return Bounded(
        result, spread(operator, result, x, scale, zero_point) + open_where(x.value != x.value)
    )


@rule("DequantizeLinear")
def dequantize(operator, result, x, scale, zero_point=None):
    require_exact(scale, zero_point)
    y = Bounded(result)
    rounding = 0 if is_short(scale) and x.value.itemsize == 1 else y.epsilon * y.size
    return Bounded(result, spread(operator, result, x, scale, zero_point) + rounding)
