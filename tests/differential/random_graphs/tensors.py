"""Idioms for any tensor: arithmetic, views, selections and reductions."""

import math

import numpy as np
from onnx import numpy_helper

from .catalogue import ALL, FLOATS, NUMBERS, any_axis, idiom, number, partner, some_axes
from .graph import require

INTEGERS = tuple(dtype for dtype in NUMBERS if dtype not in FLOATS)
END = 2**63 - 1
FUNCTIONS = (
    *("Abs", "Asinh", "Atan", "Ceil", "Celu", "Cos", "Cosh", "Elu", "Erf", "Exp", "Floor", "Log"),
    *("Neg", "Reciprocal", "Round", "Selu", "Sign", "Shrink", "Sin", "Sinh", "Softplus"),
    *("Softsign", "Sqrt", "ThresholdedRelu"),
)


@idiom(3, NUMBERS)
def function(g, x):
    name = g.pick(*FUNCTIONS)
    if name in ("Log", "Sqrt") and g.chance(0.7):
        x = g.Add(g.Abs(x), g.pick(0, 1e-45, 1e-12, 1))
    return g.op(name, x)


@idiom(1, NUMBERS)
def power(g, x):
    return g.Pow(
        x, g.pick(2, 3) if x.dtype in INTEGERS else g.pick(2, 3, 4, 0.5, -0.5, -1, 1, 0, 1.5)
    )


@idiom(5, NUMBERS)
def arithmetic(g, x):
    for _ in range(g.pick(1, 1, 2, 4)):
        name = g.pick("Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min")
        if name == "Div" and x.dtype in INTEGERS:
            x = g.Div(x, number(g, x))
        else:
            other = g.operand(number(g, x), x.dtype) if g.chance(0.4) else partner(g, x)
            x = g.op(name, *g.pick((x, other), (x, other), (other, x)))
    return x


@idiom(0.5, FLOATS)
def variadic(g, x):
    others = [partner(g, x) for _ in range(g.between(0, 3))]
    return g.op(g.pick("Sum", "Mean", "Max", "Min"), x, *others)


@idiom(1, NUMBERS)
def remainder(g, x):
    divisor = g.pick(2, 3, 7, -3 if x.dtype.kind != "u" else 5)
    return g.Mod(x, divisor, fmod=int(x.dtype in FLOATS or g.chance(0.3)))


@idiom(1, INTEGERS)
def bitwise(g, x):
    if x.dtype.kind == "u" and g.chance(0.4):
        return g.BitShift(x, g.between(0, 7), direction=g.pick("LEFT", "RIGHT"))
    name = g.pick("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot")
    return g.op(name, x, None if name == "BitwiseNot" else partner(g, x))


@idiom(1, NUMBERS)
def clip(g, x):
    return g.Clip(x, g.pick(None, 0, number(g, x)), g.pick(None, 6, number(g, x)))


@idiom(2, NUMBERS, themes=("large image",))
def comparison(g, x):
    if x.dtype in FLOATS and g.chance(0.2):
        return g.op(g.pick("IsNaN", "IsInf"), x)
    name = g.pick("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
    return g.op(name, x, g.pick(0, number(g, x), partner(g, x)))


@idiom(4, (bool,))
def logic(g, x):
    name = g.pick("And", "Or", "Xor", "Equal", "Not")
    return g.op(name, x, None if name == "Not" else partner(g, x))


@idiom(2, NUMBERS)
def select(g, x):
    condition = comparison(g, x) if g.chance(0.6) else partner(g, x, bool)
    other = g.pick(g.operand(number(g, x), x.dtype), partner(g, x))
    return g.Where(condition, *g.pick((x, other), (other, x)))


@idiom(2)
def cast(g, x):
    y = g.cast(x, g.pick(*ALL, *[np.float32] * 5))
    return g.cast(y, x.dtype) if g.chance(0.3) else y


@idiom(2, ranks=(2, 6))
def transpose(g, x):
    return g.Transpose(x, perm=g.random.sample(range(x.rank), x.rank))


def size_of(g, x, axis):
    """As exporters write it."""
    if g.chance(0.3):
        return g.Shape(x, start=axis % x.rank, end=axis % x.rank + 1)
    return g.Unsqueeze(g.Gather(g.Shape(x), np.int64(axis)), [0])


@idiom(2, ranks=(1, 6))
def reshape(g, x):
    axis, form = g.between(0, x.rank - 1), g.between(0, 3)
    if form == 0:
        return g.Flatten(x, axis=g.between(0, x.rank))
    if form == 1:
        return g.Reshape(x, [0] * axis + [-1])
    if form == 2:
        factor = g.pick(*(n for n in (1, 2, 3, 4, 8) if x.fixed(axis) % n == 0))
        sizes = [size_of(g, x, i) for i in range(x.rank)]
        sizes[axis] = g.operand([factor, g.pick(-1, x.fixed(axis) // factor)], None)
        return g.Reshape(x, g.Concat(*sizes, axis=0), allowzero=g.pick(0, 1))
    return g.Reshape(function(g, g.Reshape(x, [-1])), g.Shape(x))


@idiom(1)
def squeeze(g, x):
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    if ones and g.chance(0.7):
        return g.Squeeze(x, g.pick([g.pick(*ones)], ones, None))
    return g.Unsqueeze(x, [g.between(-x.rank - 1, x.rank)])


@idiom(2, ranks=(1, 6))
def slices(g, x):
    axes = some_axes(g, x)[:3]
    ranges = [(0, END, 1), (1, END, 1), (0, -1, 1), (0, END, 2), (1, END, 2), (-1, -END, -1)]
    ranges += [(-3, END, 1), (2, 2, 1), (-2, 0, -2), (1, 7, 3)]
    starts, ends, steps = map(list, zip(*(g.pick(*ranges) for _ in axes), strict=True))
    return g.Slice(x, starts, ends, axes, steps)


@idiom(1, NUMBERS, ranks=(1, 6))
def differences(g, x):
    for _ in range(g.between(1, 3)):
        axis = [any_axis(g, x)]
        x = g.op(
            g.pick("Sub", "Add", "Max"), g.Slice(x, [1], [END], axis), g.Slice(x, [0], [-1], axis)
        )
    return x


@idiom(1, NUMBERS, ranks=(1, 6))
def split(g, x):
    axis = any_axis(g, x)
    if g.chance(0.5):
        return g.op(g.pick("Mul", "Add"), *g.Split(x, axis=axis, num_outputs=2, outputs=2))
    cut = g.between(0, x.fixed(axis))
    first, second = g.Split(x, [cut, x.fixed(axis) - cut], axis=axis, outputs=2)
    return g.Concat(g.Neg(second), first, axis=axis)


@idiom(2, ranks=(1, 6))
def concat(g, x):
    axis = any_axis(g, x) % x.rank
    other = g.input([*x.shape[:axis], g.size(0, 5), *x.shape[axis + 1 :]], x.dtype)
    parts = [
        x,
        *(
            g.pick(other, *(y for y in g.values if (y.shape, y.dtype) == (x.shape, x.dtype)))
            for _ in range(g.between(0, 3))
        ),
    ]
    return g.Concat(*g.random.sample(parts, len(parts)), axis=axis)


@idiom(0.5, NUMBERS, ranks=(1, 5))
def interleave(g, x):
    parts = [g.Unsqueeze(y, [-1]) for y in (x, g.Add(x, number(g, x)))]
    return g.Reshape(g.Concat(*parts, axis=-1), [0] * (x.rank - 1) + [-1])


@idiom(1)
def repeat(g, x):
    if x.rank and g.chance(0.5):
        return g.Tile(x, [g.pick(1, 1, 1, 1, 2, 3, 0) for _ in x.shape])
    return g.Expand(x, [2] * g.between(0, 1) + [g.pick(1, 3) if n == 1 else 1 for n in x.shape])


@idiom(2, ranks=(1, 6), themes=("image",))
def pad(g, x):
    mode = g.pick("constant", "constant", "reflect", "edge", "wrap")
    axes = sorted(g.pick(range(x.rank)[-2:], {axis % x.rank for axis in some_axes(g, x)}))
    # The other modes need something to copy, and are defined only without cropping.
    reaches = [3 if mode == "constant" else min(3, x.least(axis) - 1) for axis in axes]
    require(min(reaches) >= 0)
    crops = mode == "constant" and g.chance(0.2) and all(x.least(axis) > 2 for axis in axes)
    pads = [g.between(-crops, reach) for reach in reaches * 2]
    fill = g.pick(None, number(g, x)) if mode == "constant" else None
    return g.Pad(x, pads, fill, axes, mode=mode)


def indices(g, x, axis, shape):
    size = x.least(axis)
    require(size > 0)
    dtype = g.pick(np.int64, np.int64, np.int32)
    if g.chance(0.5) and all(isinstance(n, int) for n in shape):
        return g.constant(np.asarray(g.rng.integers(-size, size, shape), dtype))
    return g.input(shape, dtype, make=lambda sizes: g.rng.integers(-size, size, sizes))


@idiom(2, ranks=(1, 6))
def gather(g, x):
    axis, form = any_axis(g, x), g.between(0, 3)
    if form == 0:
        shape = list(x.shape)
        shape[axis] = g.size(1, 4)
        return g.GatherElements(x, indices(g, x, axis, shape), axis=axis)
    if form == 1:
        return g.GatherND(x, g.cast(indices(g, x, 0, [g.size(1, 5), 1]), np.int64))
    shape = [g.size(1, 5) for _ in range(g.between(0, 2))]
    return g.Gather(x, indices(g, x, axis, shape), axis=axis)


@idiom(1, ranks=(1, 6))
def scatter(g, x):
    require(x.least(0) > 0)
    places = g.rng.permutation(x.least(0))[: g.between(1, 3)]
    updates = g.input([len(places), *x.shape[1:]], x.dtype)
    if g.chance(0.5):
        return g.ScatterND(x, places[:, None], updates)
    places = g.Expand(places.reshape([-1] + [1] * (x.rank - 1)), g.Shape(updates))
    return g.ScatterElements(x, places, updates)


@idiom(0.5, ranks=(2, 6))
def triangle(g, x):
    return g.Trilu(x, np.int64(g.between(-2, 2)), upper=g.pick(0, 1))


@idiom(1, NUMBERS, ranks=(1, 6))
def keep_some(g, x):
    """The result's size depends on the data."""
    if g.chance(0.5):
        return g.GatherND(x, g.Transpose(g.NonZero(comparison(g, x))))
    axis = any_axis(g, x)
    return g.Compress(x, g.input([x.shape[axis]], bool), axis=axis)


@idiom(1, NUMBERS, ranks=(1, 6))
def positions(g, x):
    if g.chance(0.3):
        one = numpy_helper.from_array(np.ones(1, x.dtype))
        return g.Add(x, g.ConstantOfShape(g.Shape(x), value=one))
    count = g.Squeeze(size_of(g, x, -1), [0])
    steps = g.pick(g.Range(np.int64(0), count, 1), g.Size(x), count)
    return g.op(g.pick("Add", "Mul"), x, g.cast(steps, x.dtype))


@idiom(4, NUMBERS, ranks=(1, 6))
def reduce(g, x):
    names = ["Sum", "Sum", "Max", "Min", "Mean", "Mean", "Prod"]
    names += ["L1", "L2", "SumSquare", "LogSum", "LogSumExp"] if x.dtype in FLOATS else []
    axes, keeps = g.pick(some_axes(g, x), [any_axis(g, x)], [-1], None), g.pick(0, 1, 1)
    y = g.op("Reduce" + g.pick(*names), x, axes, keepdims=keeps)
    if keeps and g.chance(0.4):
        return g.op(g.pick("Sub", "Div" if x.dtype in FLOATS else "Mul", "Equal"), x, y)
    return y


@idiom(1, NUMBERS, ranks=(1, 6))
def running_total(g, x):
    return g.CumSum(x, np.int64(any_axis(g, x)), exclusive=g.pick(0, 1), reverse=g.pick(0, 1))


@idiom(1.5, NUMBERS, ranks=(1, 6))
def rank(g, x):
    axis = any_axis(g, x)
    if g.chance(0.5):
        name, is_last = g.pick("ArgMax", "ArgMin"), g.pick(0, 1)
        return g.op(name, x, axis=axis, keepdims=g.pick(0, 1), select_last_index=is_last)
    count = min(x.least(axis), g.pick(1, 3, 70, math.inf))
    return g.pick(*g.TopK(x, [count], axis=axis, largest=g.pick(0, 1), outputs=2))


@idiom(1, (np.int64, np.int32), ranks=(0, 3))
def embed(g, x):
    x, table = g.Mod(x, 11), g.weights([11, g.pick(8, 33)])
    form = g.between(0, 3)
    if form == 0:
        return g.MatMul(g.OneHot(g.cast(x, np.int64), np.int64(11), np.float32([0, 1])), table)
    if form == 1:
        hot = g.Equal(g.Unsqueeze(x, [-1]), np.arange(11, dtype=x.dtype))
        return g.MatMul(g.cast(hot, np.float32), table)
    if form == 2:
        table = g.DequantizeLinear(g.weights(table.shape, np.int8), np.float32(0.02))
    return g.Gather(table, x)


@idiom(0.7, NUMBERS, ranks=(1, 3))
def histogram(g, x):
    """A scatter whose indices repeat."""
    require(all(np.all(run.value % 1 == 0) and np.all(run.size < 256) for run in x.runs))
    totals = g.input([g.between(1, 6), *x.shape[1:]], x.dtype, kind="whole")
    reduction = g.pick("add", "add", "max", "min")
    require(x.dtype != np.float16 or reduction != "add")
    if g.chance(0.5):
        return g.ScatterElements(totals, indices(g, totals, 0, x.shape), x, reduction=reduction)
    places = g.cast(indices(g, totals, 0, [x.shape[0], 1]), np.int64)
    return g.ScatterND(totals, places, x, reduction=reduction)


@idiom(0.5, ranks=(2, 5))
def reverse_sequences(g, x):
    lengths = g.input(
        [x.shape[1]], np.int64, make=lambda sizes: g.rng.integers(0, x.least(0) + 1, sizes)
    )
    return g.ReverseSequence(x, lengths)


@idiom(0.7, FLOATS, ranks=(1, 5))
def along_an_axis(g, x):
    if g.chance(0.4):
        return g.Hardmax(x, axis=any_axis(g, x))
    return g.LpNormalization(x, axis=any_axis(g, x), p=g.pick(1, 2))
