"""The elementwise, layout, indexing and reducing operators, against ONNX Runtime and NumPy."""

import zlib

import numpy as np
import pytest

import inferq
from support import DEVICES, assert_same, check_model, operator_model, run_inferq

ROUNDS = 16
FLOATS = ["float32"]
NUMBERS = ["float32", "float64", "int32", "int64"]
UNSIGNED = ["uint8", "uint32", "uint64"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint16", *UNSIGNED]
MOVED = ["bool", "uint8", "float16", "float32", "int64"]
LOWEST, HIGHEST = -(2**63), 2**63 - 1


class Draw:
    """Random operands, seeded by the test's name."""

    def __init__(self, name):
        self.random = np.random.default_rng(zlib.crc32(name.encode()))

    def choice(self, options):
        return options[self.number(0, len(options) - 1)]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def flag(self):
        return self.number(0, 1)

    def shape(self, least_rank=0, empty=True):
        """Sometimes empty, and sometimes longer than a chunk or a transposed block."""
        shape = [self.number(1, 5) for _ in range(self.number(least_rank, 4))]
        if shape:
            shape[self.number(0, len(shape) - 1)] = self.choice(
                [1, 2, 3, 37, 300, 0 if empty else 4]
            )
        return shape

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.choice([1, size, size]) for size in shape[self.number(0, len(shape)) :]]

    def axis(self, shape):
        return self.number(-len(shape), len(shape) - 1)

    def axes(self, rank, least=1):
        chosen = self.random.permutation(rank)[: self.number(least, rank)]
        return np.array([axis - rank * self.flag() for axis in chosen], np.int64)

    def array(self, shape, types):
        dtype = np.dtype(self.choice(types))
        if dtype.kind == "f":
            return np.asarray(self.random.normal(0, 2, shape), dtype)
        low, high = {"b": (0, 2), "u": (0, 10), "i": (-9, 10)}[dtype.kind]
        return np.asarray(self.random.integers(low, high, shape), dtype)

    def indices(self, shape, size):
        return np.asarray(self.random.integers(-size, size, shape))

    def check(self, op, operands, **options):
        """Later operands are constants or inputs, and the first one's sizes fixed or symbolic."""
        constant = [i for i in range(1, len(operands)) if self.number(0, 2)]
        model, inputs = operator_model(
            op, operands, constant=constant, dynamic=self.flag(), **options
        )
        brief = [x if np.size(x) <= 8 else (x.dtype, x.shape) for x in operands]
        check_model(model, inputs, context=f"{op} {brief} {options} {constant}")


@pytest.fixture
def rounds(request):
    return [Draw(request.node.name)] * ROUNDS


def expect(op, operands, expected, **options):
    model, inputs = operator_model(op, operands, **options)
    for device in DEVICES:
        assert_same(run_inferq(model, inputs, device=device), [np.asarray(expected)])


UNARY = {
    **dict.fromkeys(["Abs", "Neg", "Sign"], NUMBERS),
    **dict.fromkeys(["Floor", "Ceil", "Round", "Reciprocal", "Sqrt", "Exp", "Log", "Erf"], FLOATS),
    **dict.fromkeys(["Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh"], FLOATS),
    **dict.fromkeys(["Asinh", "Acosh", "Atanh", "Sigmoid", "Softplus", "Softsign", "Mish"], FLOATS),
    **dict.fromkeys(["HardSwish", "Gelu", "IsNaN", "IsInf", "Dropout"], FLOATS),
    **dict.fromkeys(["Identity", "Shape", "Size"], MOVED),
    "Relu": ["float32", "int8", "int32"],
    "Not": ["bool"],
    "BitwiseNot": INTEGERS,
}


@pytest.mark.parametrize("op", UNARY)
def test_unary(rounds, op):
    for draw in rounds[:4]:
        draw.check(op, [draw.array(draw.shape(), UNARY[op])])


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        *[(op, {"alpha": 0.7}) for op in ["LeakyRelu", "ThresholdedRelu", "Elu", "Celu"]],
        ("Selu", {"alpha": 0.7, "gamma": 2.0}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
        ("Shrink", {"lambd": 1.0, "bias": 0.25}),
        ("Gelu", {"approximate": "tanh"}),
    ],
)
def test_activation_attributes(rounds, op, attributes):
    for draw, chosen in zip(rounds, [attributes, {}], strict=False):
        draw.check(op, [draw.array([3, 100], FLOATS)], **chosen)


BINARY = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div", "Min", "Max", "Equal"], NUMBERS),
    **dict.fromkeys(["Less", "LessOrEqual", "Greater", "GreaterOrEqual"], NUMBERS),
    **dict.fromkeys(["And", "Or", "Xor"], ("bool",)),
    **dict.fromkeys(["BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mod"], INTEGERS),
    **dict.fromkeys(["Sum", "Mean"], FLOATS),
}


@pytest.mark.parametrize("op", BINARY)
def test_binary(rounds, op):
    for draw in rounds[:8]:
        shape, dtype = draw.shape(), draw.choice(BINARY[op])
        count = draw.number(1, 4) if op in ["Min", "Max", "Sum", "Mean"] else 2
        operands = [draw.array(draw.narrowed(shape), [dtype]) for _ in range(count)]
        if op in ["Div", "Mod"]:
            operands[1][operands[1] == 0] = 3
        draw.check(op, operands)


def test_other_elementwise(rounds):
    for draw in rounds:
        shape = draw.shape()
        x = draw.array(shape, NUMBERS)
        small = draw.narrowed(shape)
        draw.check("Pow", [x, np.asarray(abs(draw.array(small, NUMBERS)) // 2)])
        draw.check("Mod", [x, np.full(small, -3, x.dtype)], fmod=1)
        draw.check(
            "Where", [draw.array(draw.narrowed(shape), ["bool"]), x, draw.array(small, [x.dtype])]
        )
        draw.check("Clip", [x, *[draw.choice([None, draw.array([], [x.dtype])]) for _ in range(2)]])
        draw.check("PRelu", [draw.array(shape, FLOATS), draw.array(small, FLOATS)])
        bits = draw.array(shape, UNSIGNED)
        draw.check(
            "BitShift",
            [bits, np.full(small, 5, bits.dtype)],
            direction=draw.choice(["LEFT", "RIGHT"]),
        )


@pytest.mark.parametrize("source", ["bool", "float16", "float32", "float64", *INTEGERS])
def test_cast(source):
    x = np.linspace(0, 127, 300).astype(source)
    for target in ["bool", "float16", "float32", "float64", *INTEGERS]:
        expect("CastLike", [x, np.zeros(1, target)], x.astype(target))


def test_integers_are_exact_and_never_trap():
    a, b = np.array([LOWEST, 7, 2**53 + 1]), np.array([-1, 0, 1])
    expect("Div", [a, b], [LOWEST, 0, 2**53 + 1])
    expect("Mod", [a, b], [0, 0, 0])
    expect("Add", [a, b], [HIGHEST, 7, 2**53 + 2])
    expect("Abs", [a], a)
    expect("Pow", [[3, -1, 2], [39, -3, -1]], [3**39, -1, 0])
    expect("ReduceSum", [[2**53, 1]], [2**53 + 1])
    big, two = np.array([2**64 - 1, 1], np.uint64), np.uint64(2)
    expect("Div", [big, two], big // two)
    expect("Less", [big, two], [False, True])
    expect("ReduceMax", [big], big[:1])
    expect("ArgMin", [big], [1])
    expect("BitShift", [big, np.uint64(64)], big * 0, direction="LEFT")


def test_nan_passes_through_extremes():
    x = np.array([1, np.nan, -1], np.float32)
    expect("Min", [x, x[::-1] * 0 + 2], x)
    expect("Max", [np.float32(-2), x], x)
    expect("Clip", [x, np.float32(-2), np.float32(2)], x)
    expect("ReduceMax", [x], x[1:2])


def test_reshaping(rounds):
    for draw in rounds:
        shape = draw.shape(2, empty=False)
        x = draw.array(shape, MOVED)
        draw.check("Reshape", [x, draw.choice([[0, -1], [-1], [1, -1, shape[-1]], shape[::-1]])])
        draw.check("Flatten", [x], axis=draw.number(-x.ndim, x.ndim))
        added = draw.axes(x.ndim + 2, least=2)[:2]
        draw.check("Unsqueeze", [x, added])
        draw.check("Squeeze", [np.expand_dims(x, tuple(added)), draw.choice([None, added])])
        draw.check("Shape", [x], start=draw.number(-6, 6), end=draw.number(-6, 6))


def test_reshape_of_nothing():
    x = np.zeros([0, 5, 6], np.float32)
    expect("Reshape", [x, [0, 0, -1, 3]], x.reshape(0, 5, 2, 3), dynamic=True, constant=[1])
    expect("Reshape", [x, [-1, 3]], x.reshape(0, 3))
    expect("Reshape", [x, [7, 0]], x.reshape(7, 0), allowzero=1)


def test_transpose(rounds):
    for draw in rounds * 2:
        x = draw.array([*draw.shape(1), draw.choice([1, 3, 35])], MOVED)
        draw.check("Transpose", [x], perm=draw.random.permutation(x.ndim).tolist())


def test_slice(rounds):
    bounds = [LOWEST, -40, -3, -1, 0, 0, 1, 2, 40, HIGHEST - 1]
    for draw in rounds * 4:
        x = draw.array(draw.shape(1), MOVED)
        axes = draw.axes(x.ndim)
        steps = [draw.choice([1, 1, 2, 7, -1, -2]) for _ in axes]
        spans = [sorted([draw.choice(bounds), draw.choice(bounds)], reverse=s < 0) for s in steps]
        draw.check("Slice", [x, *zip(*spans, strict=True), axes, steps])


def test_slice_by_the_largest_steps():
    x = np.arange(6).reshape(3, 2)
    expect("Slice", [x, [0], [HIGHEST], [0], [HIGHEST]], x[:1])
    expect("Slice", [x, [HIGHEST], [LOWEST], [0], [LOWEST]], x[2:])


def test_concat_and_split(rounds):
    for draw in rounds:
        x = draw.array(draw.shape(1), MOVED)
        axis = draw.axis(x.shape)
        parts = np.split(x, sorted(draw.number(0, x.shape[axis]) for _ in range(2)), axis)
        draw.check("Concat", parts, axis=axis)
        draw.check("Split", [x, [part.shape[axis] for part in parts]], axis=axis, outputs=3)
        if x.shape[axis] >= 2:
            draw.check("Split", [x], axis=axis, num_outputs=2, outputs=2)


def test_expand_and_tile(rounds):
    for draw in rounds:
        shape = draw.shape()
        x = draw.array(draw.narrowed(shape), ["uint8", "float32", "int64"])
        draw.check("Expand", [x, np.array(draw.narrowed(shape), np.int64)])
        if x.ndim:
            draw.check("Tile", [x, [draw.number(0, 3) for _ in x.shape]])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(rounds, mode):
    for draw in rounds:
        x = draw.array([size + 2 for size in draw.shape(1)], ["uint8", "float32", "int64"])
        axes = draw.axes(x.ndim)
        amounts = np.zeros([x.ndim, 2], np.int64)
        amounts[axes] = draw.random.integers(-1, 6, [len(axes), 2])
        value = draw.array([], [x.dtype])
        kept = x[tuple(slice(int(a < 0), -1 if b < 0 else None) for a, b in amounts)]
        extra = {"constant_values": value} if mode == "constant" else {}
        expected = np.pad(kept, np.maximum(amounts, 0), mode, **extra)
        operands = [x, amounts[axes].T.flatten(), value, axes]
        expect("Pad", operands, expected, mode=mode, constant=[1, 2, 3], dynamic=draw.flag())


def test_gather(rounds):
    for draw in rounds:
        x = draw.array(draw.shape(1, empty=False), MOVED)
        axis = draw.axis(x.shape)
        size = x.shape[axis]
        picks = draw.indices(draw.shape()[:2], size).astype(draw.choice(["int32", "int64"]))
        draw.check("Gather", [x, picks], axis=axis)
        draw.check(
            "GatherElements",
            [x, draw.indices([draw.number(1, n) for n in x.shape], size)],
            axis=axis,
        )
        batch = draw.number(0, x.ndim - 1)
        sizes = x.shape[batch : draw.number(batch + 1, x.ndim)]
        tuples = np.stack([draw.indices([*x.shape[:batch], 3], n) for n in sizes], -1)
        draw.check("GatherND", [x, tuples], batch_dims=batch)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "min", "max"])
def test_scatter(rounds, reduction):
    for draw in rounds[:8]:
        x = draw.array(draw.shape(1, empty=False), ["float32", "int64"])
        axis = draw.axis(x.shape)
        places = draw.indices([draw.number(1, min(n, 4)) for n in x.shape], x.shape[axis])
        updates = draw.array(places.shape, [x.dtype])
        draw.check("ScatterElements", [x, places, updates], axis=axis, reduction=reduction)
        depth = draw.number(1, x.ndim)
        tuples = np.stack([draw.indices([2, 2], n) for n in x.shape[:depth]], -1)
        updates = draw.array([2, 2, *x.shape[depth:]], [x.dtype])
        draw.check("ScatterND", [x, tuples, updates], reduction=reduction)


@pytest.mark.parametrize("index", [3, -4, HIGHEST, LOWEST])
@pytest.mark.parametrize(
    "op", ["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"]
)
def test_an_index_out_of_range_is_an_error(op, index):
    x = np.ones([3, 1], np.float32)
    model, inputs = operator_model(op, [x, [[index]], x[:1] if "Scatter" in op else None])
    for device in DEVICES:
        with pytest.raises(inferq.Error, match="indices element out of data bounds"):
            run_inferq(model, inputs, device=device)


@pytest.mark.parametrize(
    "kind", ["Sum", "Mean", "Prod", "Min", "Max", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
)
def test_reduce(rounds, kind):
    for draw in rounds:
        exact = kind in ["Sum", "Min", "Max", "L1", "SumSquare"]
        x = draw.array(draw.shape(1, empty=False), NUMBERS if exact else FLOATS)
        if kind in ["Prod", "LogSum"]:
            x = np.exp(x / 64)
        draw.check(
            "Reduce" + kind,
            [x, draw.choice([None, draw.axes(x.ndim), draw.axes(x.ndim)])],
            keepdims=draw.flag(),
        )


def test_reduce_of_nothing():
    x = np.zeros([2, 0], np.int32)
    for kind, identity in [("Sum", 0), ("Prod", 1), ("Min", 2**31 - 1), ("Max", -(2**31))]:
        expect("Reduce" + kind, [x, [1]], np.full([2, 1], identity, np.int32))
    expect("ReduceMean", [x, [0]], x[:1])
    expect("ReduceSum", [np.float32(3)], np.float32(3))


def test_along_one_axis(rounds):
    for draw in rounds:
        x = draw.array(draw.shape(1, empty=False), ["float32", "int32"])
        axis = draw.axis(x.shape)
        for op in ["ArgMax", "ArgMin"]:
            draw.check(op, [x], axis=axis, keepdims=draw.flag(), select_last_index=draw.flag())
        draw.check(
            "TopK", [x, [draw.number(0, x.shape[axis])]], axis=axis, largest=draw.flag(), outputs=2
        )
        draw.check("CumSum", [x, axis], exclusive=draw.flag(), reverse=draw.flag())


def test_generated(rounds):
    for draw in rounds:
        start, limit = draw.array([2], NUMBERS)[:, None]
        draw.check("Range", [start[0], limit[0], np.array(draw.choice([-2, 1, 3]), start.dtype)])
        x = draw.array(draw.shape(2), ["float32", "int64", "bool"])
        draw.check("Trilu", [x, draw.choice([None, draw.number(-6, 6)])], upper=draw.flag())
        draw.check("NonZero", [x])
        labels = draw.indices(draw.shape(1, empty=False), 6)
        draw.check("OneHot", [labels, 4, np.float32([2, 5])], axis=draw.axis([1, *labels.shape]))


def test_blocks(rounds):
    for draw in rounds[:8]:
        side = draw.number(1, 3)
        x = draw.array([draw.number(1, 2), 2 * side * side, 2 * side, 3 * side], FLOATS)
        draw.check("DepthToSpace", [x], blocksize=side, mode=draw.choice(["DCR", "CRD"]))
        draw.check("SpaceToDepth", [x], blocksize=side)


MATRIX = np.ones([2, 3], np.float32)


@pytest.mark.parametrize(
    ("op", "operands", "options", "message"),
    [
        ("Add", [MATRIX, MATRIX.T], {}, "cannot be broadcast"),
        ("Add", [MATRIX, 1], {}, "input 1 is i64"),
        ("Reshape", [MATRIX, [4, -1]], {}, "cannot be reshaped"),
        ("Reshape", [MATRIX, [-1, -1]], {}, "cannot be reshaped"),
        ("Reshape", [MATRIX, [0, 0, 0]], {}, "axis 2 of the new shape"),
        ("Reshape", [MATRIX, [2**62, 4, -1]], {}, "past the limit"),
        ("Squeeze", [MATRIX, [0]], {}, "its size is not 1"),
        ("Unsqueeze", [MATRIX, [0, -4]], {}, "listed twice"),
        ("Unsqueeze", [MATRIX, np.arange(7)], {}, "9 axes"),
        ("Transpose", [MATRIX], {"perm": [0, 2]}, "out of range"),
        ("Slice", [MATRIX, [0], [1], [0], [0]], {}, "the step along axis 0 is 0"),
        ("Slice", [MATRIX, [0, 0], [1]], {}, "has 1 elements but needs 2"),
        ("Expand", [MATRIX[:1], [-1, 3]], {}, "negative size"),
        ("Tile", [MATRIX, [2**40, 1]], {}, "past the limit"),
        ("Concat", [MATRIX, MATRIX.T], {"axis": 0}, "cannot join"),
        ("Split", [MATRIX, [1, 2]], {"outputs": 2}, "add up to 3"),
        ("Pad", [MATRIX, [-3, 0, 0, 0]], {}, "too short"),
        ("Pad", [MATRIX, [-2, 0, 1, 0]], {"mode": "edge"}, "too short"),
        ("Pad", [MATRIX, [HIGHEST] * 4], {}, "past 2"),
        ("GatherElements", [MATRIX, [[0] * 4]], {}, "does not suit"),
        ("GatherND", [MATRIX, [0, 0, 0]], {}, "does not suit"),
        ("ScatterND", [MATRIX, [[0]], MATRIX], {}, "does not suit"),
        ("TopK", [MATRIX, [4]], {"outputs": 2}, "cannot be taken"),
        ("ArgMax", [MATRIX[:0]], {}, "no elements"),
        ("Range", [0, 1, 0], {}, "the delta is 0"),
        ("Range", [LOWEST, HIGHEST, 1], {}, "past the limit"),
    ],
)
def test_bad_operands_are_named(op, operands, options, message):
    for constant in [[], range(1, len(operands))]:
        model, inputs = operator_model(op, operands, constant=constant, **options)
        for device in DEVICES:
            with pytest.raises(inferq.Error, match=message):
                run_inferq(model, inputs, device=device)
