"""Cases for the operators that compute on, rank and move the elements of any tensor."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np

from bench.breadth.case import (
    COMMON,
    FLOATS,
    NUMBERS,
    Case,
    Family,
    Operand,
    Size,
    fed,
    fixed,
    graph,
    node,
    onnx_type,
)

AXES = {"outer": 0, "middle": 1, "inner": 2}
# One for each size of element.
WIDTHS = ("f32", "f16", "i64", "u8")


def block(size: Size) -> tuple[int, int, int]:
    """No size is a multiple of any vector's."""
    return size((2, 3, 5), (37, 83, 131))


def unary(size: Size) -> Iterator[Case]:
    shape = block(size)
    anywhere = (
        "Abs Neg Sign Floor Ceil Round Exp Erf Sin Cos Tan Atan Sinh Cosh Tanh Asinh Sigmoid "
        "Softplus Softsign Mish Relu HardSwish LeakyRelu ThresholdedRelu Elu Selu Celu HardSigmoid "
        "Shrink Gelu"
    )
    for op in anywhere.split():
        yield node(f"{op} f32", fed("f32", shape))
    for op in ("Reciprocal", "Sqrt", "Log", "Asin", "Acos", "Atanh"):
        yield node(f"{op} f32", fed("f32", shape, 0.1, 0.9))
    yield node("Acosh f32", fed("f32", shape, 1, 9))
    for kind in ("f16", "f64"):
        for op in ("Abs", "Neg", "Floor", "Round", "Exp", "Sin", "Tanh", "Sigmoid", "Relu"):
            yield node(f"{op} {kind}", fed(kind, shape))
        for op in ("Reciprocal", "Sqrt", "Log"):
            yield node(f"{op} {kind}", fed(kind, shape, 0.1, 9))
    for kind in ("i64", "i32"):
        for op in ("Abs", "Neg", "Sign", "BitwiseNot"):
            yield node(f"{op} {kind}", fed(kind, shape, -99))
    for kind in NUMBERS:
        low, high = (-1, 1) if kind in FLOATS else (20, 70)
        yield node(f"Clip {kind}", fed(kind, shape), fixed(low, kind), fixed(high, kind))


def binary(size: Size) -> Iterator[Case]:
    shape = block(size)
    for kind in NUMBERS:
        for op in ("Add", "Sub", "Mul", "Div", "Min", "Max"):
            yield node(f"{op} {kind}", fed(kind, shape), fed(kind, shape, 1, 9))
    others = {"scalar": (), "row": shape[2:], "column": (*shape[:2], 1), "plane": (shape[1], 1)}
    for kind in ("f32", "f64", "i64"):
        for name, other in others.items():
            yield node(f"Mul {kind} by a {name}", fed(kind, shape), fed(kind, other))
        yield node(f"Add {kind} outer", fed(kind, (*shape[:2], 1)), fed(kind, shape[2:]))
    pixels = size((2, 2, 3), (331, 419, 3))
    yield node("Sub f32 from pixels", fed("f32", pixels), fed("f32", (3,)))
    for kind in ("i64", "i32", "u8"):
        yield node(f"Mod {kind}", fed(kind, shape), fed(kind, shape, 1, 9))
        yield node(f"BitwiseAnd {kind}", fed(kind, shape), fed(kind, shape))
    yield node("Mod f32", fed("f32", shape), fed("f32", shape, 0.1, 1), fmod=1)
    yield node("BitShift u8", fed("u8", shape), fed("u8", shape, 0, 8), direction="RIGHT")
    for kind in ("f32", "f64"):
        yield node(f"Pow {kind}", fed(kind, shape, 0.1, 4), fed(kind, shape))
        for exponent in (2, 3, 1.7):
            yield node(f"Pow {kind} by {exponent}", fed(kind, shape, 0.1), fixed(exponent, kind))
    yield node("PRelu f32", fed("f32", shape), fed("f32", (shape[1], 1)))
    for op in ("Sum", "Mean", "Max"):
        yield node(f"{op} f32 of four", *[fed("f32", shape)] * 4)


def logic(size: Size) -> Iterator[Case]:
    shape = block(size)
    for kind in NUMBERS:
        for op in ("Equal", "Less", "GreaterOrEqual"):
            yield node(f"{op} {kind}", fed(kind, shape), fed(kind, shape))
        yield node(f"Greater {kind} than a scalar", fed(kind, shape), fixed(1, kind))
        yield node(f"Where {kind}", fed("bool", shape), fed(kind, shape), fed(kind, shape))
    for op in ("And", "Or", "Xor", "Equal"):
        yield node(f"{op} bool", fed("bool", shape), fed("bool", shape))
    yield node("And bool with a row", fed("bool", shape), fed("bool", shape[2:]))
    yield node("Not bool", fed("bool", shape))
    for kind in FLOATS:
        yield node(f"IsNaN {kind}", fed(kind, shape))
        yield node(f"IsInf {kind}", fed(kind, shape))
    yield node("Where f32 fills", fed("bool", shape[1:]), fed("f32", shape), fixed(-9, "f32"))
    masking = "above = Greater(x0, x1) kept = And(above, x2) y0 = Where(kept, x0, x1)"
    yield graph("mask f32", masking, fed("f32", shape), fed("f32", shape), fed("bool", shape))


def casts(size: Size) -> Iterator[Case]:
    for source, target in permutations(COMMON, 2):
        yield node(f"Cast {source} to {target}", fed(source, block(size), 0), to=onnx_type(target))


def reductions(size: Size) -> Iterator[Case]:
    shape = block(size)
    places = {**{name: [axis] for name, axis in AXES.items()}, "ends": [0, 2], "all": [0, 1, 2]}
    for place, axes in places.items():
        for kind in (*FLOATS, "i64", "i32"):
            for op in ("ReduceSum", "ReduceMax"):
                yield node(f"{op} {kind} {place}", fed(kind, shape, 0), fixed(axes))
        yield node(f"ReduceMean f32 {place}", fed("f32", shape, 0), fixed(axes))
        yield node(f"ReduceMin u8 {place}", fed("u8", shape), fixed(axes))
    for place in ("outer", "inner"):
        for op in ("Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"):
            yield node(f"Reduce{op} f32 {place}", fed("f32", shape, 0.5, 1.5), fixed(places[place]))
        yield node(f"ReduceMean f64 {place}", fed("f64", shape), fixed(places[place]))
    triples = size((4, 3), (130_003, 3))
    yield node("ReduceSum f32 of triples", fed("f32", triples), fixed([1]))
    yield node("ReduceMax f32 over triples", fed("f32", triples), fixed([0]))


def ranking(size: Size) -> Iterator[Case]:
    shape = block(size)
    for place, axis in AXES.items():
        for kind in ("f32", "f64", "i32", "u8"):
            yield node(f"ArgMax {kind} {place}", fed(kind, shape), axis=axis)
        yield node(f"ArgMin f32 {place}", fed("f32", shape), axis=axis)
        for kind in ("f32", "i64"):
            operands = fed(kind, shape), fixed([size(2, 5)])
            yield node(f"TopK {kind} {place}", *operands, axis=axis, outputs=2)
    words = size((1, 11), (3, 50_257))
    yield node("ArgMax f32 of a vocabulary", fed("f32", words), axis=1)
    for name, count in {"1": 1, "some": size(4, 50), "many": size(8, 3000)}.items():
        yield node(f"TopK f32 {name} of a vocabulary", fed("f32", words), fixed([count]), outputs=2)
    rows = size((2, 7), (23, 3001))
    for kind in ("f32", "i64"):
        yield node(f"TopK {kind} sorts", fed(kind, rows), fixed(rows[1:]), outputs=2)
        yield node(f"Unique {kind}", fed(kind, (size(9, 30_011),), 0, 5000), outputs=4)
    yield node("Hardmax f32", fed("f32", shape))
    for kind in ("bool", "f32"):
        yield node(f"NonZero {kind}", fed(kind, shape))


def cumulative(size: Size) -> Iterator[Case]:
    shape = block(size)
    for place, axis in AXES.items():
        for kind in ("f32", "f64", "i64", "i32"):
            yield node(f"CumSum {kind} {place}", fed(kind, shape), fixed(axis))
    yield node("CumSum f32 backwards", fed("f32", shape), fixed(1), exclusive=1, reverse=1)
    yield node("CumProd f32 middle", fed("f32", shape, 0.5, 1.5), fixed(1), opset=26)


def layout(size: Size) -> Iterator[Case]:
    shape = block(size)
    picture = size((1, 3, 4, 5), (1, 3, 331, 419))
    pixels = (1, *picture[2:], 3)
    for kind in WIDTHS:
        for order in ((0, 2, 1), (1, 0, 2), (2, 1, 0)):
            name = "".join(map(str, order))
            yield node(f"Transpose {kind} {name}", fed(kind, shape), perm=order)
        yield node(f"Transpose {kind} to pixels", fed(kind, picture), perm=(0, 2, 3, 1))
        yield node(f"Transpose {kind} to planes", fed(kind, pixels), perm=(0, 3, 1, 2))
        yield node(f"Expand {kind} rows", fed(kind, shape[1:]), fixed(shape))
        yield node(f"Expand {kind} columns", fed(kind, (*shape[:2], 1)), fixed(shape))
    yield node("Reshape f32", fed("f32", shape), fixed([-1, shape[2]]))
    image = size((1, 4, 2, 2), (1, 44, 86, 106))
    for mode in ("DCR", "CRD"):
        yield node(f"DepthToSpace f32 {mode}", fed("f32", image), blocksize=2, mode=mode)
    yield node("SpaceToDepth f32", fed("f32", image), blocksize=2)
    for kind in ("f32", "i64", "bool"):
        yield node(f"Trilu {kind}", fed(kind, shape))
    lengths = fed("i64", shape[1:2], 1, shape[0] + 1)
    yield node("ReverseSequence f32", fed("f32", shape), lengths)


def _distinct(count: int, among: int) -> Operand:
    return Operand(lambda generator: generator.permutation(among)[:count, None].astype(np.int64))


def indexing(size: Size) -> Iterator[Case]:
    shape = block(size)
    for place, axis in AXES.items():
        for kind in WIDTHS:
            indices = fed("i64", (shape[axis],), 0, shape[axis])
            yield node(f"Gather {kind} {place}", fed(kind, shape), indices, axis=axis)
        indices = fed("i64", shape, 0, shape[axis])
        for kind in ("f32", "i64"):
            data = fed(kind, shape)
            yield node(f"GatherElements {kind} {place}", data, indices, axis=axis)
            yield node(f"ScatterElements {kind} {place}", data, indices, data, axis=axis)
        data = fed("f32", shape)
        name = f"ScatterElements f32 adds {place}"
        yield node(name, data, indices, data, axis=axis, reduction="add")
    rows, width, taken = size((9, 4, 3), (7001, 200, 1900))
    table, updates = fed("f32", (rows, width)), fed("f32", (taken, width))
    yield node("Gather f32 of a table", table, fed("i32", (taken,), 0, rows))
    yield node("GatherND f32 rows", table, fed("i64", (taken, 1), 0, rows))
    points = fed("i64", (size(3, 90_001), 3), 0, shape[0])
    yield node("GatherND f32 elements", fed("f32", shape), points)
    yield node("ScatterND f32 rows", table, _distinct(taken, rows), updates)
    for reduction in ("add", "max"):
        operands = table, _distinct(taken, rows), updates
        yield node(f"ScatterND f32 {reduction}", *operands, reduction=reduction)
    yield node("Compress f32 rows", table, fed("bool", (rows,)), axis=0)
    yield node("Compress f32 elements", fed("f32", (rows * 20,)), fed("bool", (rows * 20,)))
    labels = fed("i64", shape[:2], 0, shape[2])
    yield node("OneHot f32", labels, fixed(shape[2]), fixed([0, 1], "f32"))


def joining(size: Size) -> Iterator[Case]:
    shape = block(size)
    for kind in WIDTHS:
        data = fed(kind, shape)
        for place, axis in AXES.items():
            yield node(f"Concat {kind} {place}", data, data, data, axis=axis)
            yield node(f"Split {kind} {place}", data, axis=axis, num_outputs=2, outputs=2)
        yield node(f"Slice {kind}", data, fixed([1, 1]), fixed([-1, -1]), fixed([1, 2]))
        for name, (start, end, step) in {"strided": (0, 999, 2), "flips": (-1, -999, -1)}.items():
            bounds = fixed([start]), fixed([end]), fixed([2]), fixed([step])
            yield node(f"Slice {kind} {name}", data, *bounds)
        yield node(f"Tile {kind}", data, fixed([1, 2, 2]))
        yield node(f"Pad {kind}", data, fixed([0, 1, 2, 0, 2, 1]))
    for mode in ("reflect", "edge", "wrap"):
        yield node(f"Pad f32 {mode}", fed("f32", shape), fixed([0, 1, 2, 0, 2, 1]), mode=mode)
    yield node("Pad f32 crops", fed("f32", shape), fixed([0, -1, 2, 0, 2, -1]))
    column = fed("f32", (size(3, 100_003), 1))
    yield node("Concat f32 of columns", column, column, column, column, axis=1)
    yield node("Tile f32 of a column", column, fixed([1, 4]))


def generating(size: Size) -> Iterator[Case]:
    count = size(7, 400_009)
    for kind in ("f32", "i64"):
        limit = fed(kind, (), count, count + 1)
        yield node(f"Range {kind}", fixed(0, kind), limit, fixed(1, kind))
    yield node("ConstantOfShape f32", fed("i64", (1,), count, count + 1))
    yield node("EyeLike f32", fed("f32", size((3, 4), (601, 677))))
    # The engines draw different numbers, so only the shapes can be compared.
    for op in ("RandomUniformLike", "RandomNormalLike", "Bernoulli"):
        yield node(f"{op} f32", fed("f32", block(size), 0, 1), error=np.inf)
    yield node("Multinomial f32", fed("f32", size((1, 9), (5, 32_003))), error=np.inf)


FAMILIES: dict[str, Family] = {
    "unary": unary,
    "binary": binary,
    "comparisons and logic": logic,
    "casts": casts,
    "reductions": reductions,
    "ranking": ranking,
    "cumulative": cumulative,
    "layout": layout,
    "gather and scatter": indexing,
    "slice, pad and join": joining,
    "generators": generating,
}
