"""The table of rules, each of which bounds the results of some operators."""

import numpy as np

from .bounded import Bounded, Operator, Unfit, as_f32

RULES = {}
# Larger tensors reach no further kernels.
MOST_ELEMENTS = 600_000
# What may be computed in the pass of the product before it.
EPILOGUE = {"Add", "Sub", "Mul", "Div", "Max", "Min", "Neg", "Abs", "Pow", "Clip", "Relu", "PRelu"}
EPILOGUE |= {
    "LeakyRelu",
    "Elu",
    "Sigmoid",
    "Tanh",
    "Erf",
    "Gelu",
    "HardSwish",
    "Mish",
    "Sin",
    "Cos",
}


def rule(*names):
    """A rule takes the operator, ONNX Runtime's result (a list, if several) and the operands."""

    def register(function):
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def values(operands):
    return [operand and operand.value for operand in operands]


def require_exact(*operands):
    if not all(operand is None or operand.is_exact for operand in operands):
        raise Unfit("an operand that selects or shapes is in doubt")


def may_flush(operator, operands):
    if operator.name not in EPILOGUE or not any(x and x.flushes for x in operands):
        return False
    # A tiny constant, such as an epsilon, must keep its value.
    return not any(x and x.value.ndim == 0 and 0 < x.size < 1e-30 for x in operands)


def evaluate(operator, operands):
    """The list of a node's bounded results."""
    results = operator.all(*values(operands))
    if any(result.size > MOST_ELEMENTS for result in results):
        raise Unfit("too large")
    if results[1:]:
        return RULES[operator.name](operator, results, *operands)
    if not may_flush(operator, operands):
        return [RULES[operator.name](operator, results[0], *operands)]
    operands = [x.flushed() if x and x.is_float and x.value.ndim else x for x in operands]
    return [RULES[operator.name](operator, results[0], *operands).flushed()]


def apply(name, *operands, **attributes):
    """For rules that follow a definition. A number takes the type of the first tensor."""
    dtype = next(x.value.dtype for x in operands if isinstance(x, Bounded))
    operands = [np.array(x, dtype) if isinstance(x, int | float) else x for x in operands]
    operands = [Bounded(x, signed=True) if isinstance(x, np.ndarray) else x for x in operands]
    return evaluate(Operator(name, attributes), operands)[0]


# For an operator that only moves elements, the operands that hold them; by default the first.
MOVED = {"Concat": range(99), "Pad": (0, 2), "ScatterElements": (0, 2), "ScatterND": (0, 2)}
RESHAPES = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}


@rule("Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND")
@rule("Identity", "Pad", "Reshape", "ScatterElements", "ScatterND", "Slice", "SpaceToDepth")
@rule("Split", "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze", "Compress", "ReverseSequence")
def move(operator, result, *operands):
    results = result if isinstance(result, list) else [result]
    moved = [i for i, x in enumerate(operands) if x and i in MOVED.get(operator.name, (0,))]
    # A scatter that reduces is given only small whole numbers, so it does not round.
    moved = [] if operator.get("reduction") else moved
    require_exact(*(x for i, x in enumerate(operands) if i not in moved))
    radii = [0] * len(results)
    if not all(operands[i].is_exact for i in moved):
        arrays = values(operands)
        radii = operator.all(
            *(as_f32(x.radius) if i in moved else arrays[i] for i, x in enumerate(operands))
        )
    signed = bool(moved) and all(operands[i].signed for i in moved)
    flushes = operands[0].flushes and operator.name in RESHAPES
    bounded = [Bounded(y, r, signed, flushes=flushes) for y, r in zip(results, radii, strict=True)]
    return bounded if isinstance(result, list) else bounded[0]


@rule("Shape", "Size")
def measure(operator, result, x):
    return Bounded(result)


@rule("NonZero", "OneHot", "Range", "ConstantOfShape")
def exact(operator, result, *operands):
    require_exact(*operands)
    return Bounded(result)
