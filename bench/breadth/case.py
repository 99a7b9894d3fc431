"""A benchmark case: a small model whose operands are drawn from a seed when it is needed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.accuracy import F32_ERROR
from bench.inputs import TIMING_SEED, Array, Feed

TYPES = {
    "f32": np.float32,
    "f16": np.float16,
    "f64": np.float64,
    "i64": np.int64,
    "i32": np.int32,
    "u8": np.uint8,
    "i8": np.int8,
    "bool": np.bool_,
}
FLOATS = ("f32", "f16", "f64")
NUMBERS = (*FLOATS, "i64", "i32", "u8")
COMMON = (*NUMBERS, "bool")

MICROSOFT = "com.microsoft"
LEARNING = "ai.onnx.ml"
OPSETS = {"": 21, MICROSOFT: 1, LEARNING: 3}
IR_VERSION = 10
# The engines round to f16 at different places.
F16_ERROR = 5e-3

Shape = Sequence[int]
Choice = TypeVar("Choice")


@dataclass(frozen=True)
class Size:
    """Picks the first of two values for the tiny cases, and the second for the large ones."""

    name: str

    def __call__(self, tiny: Choice, large: Choice) -> Choice:
        return tiny if self.name == "tiny" else large


SIZES = (Size("tiny"), Size("large"))


@dataclass(frozen=True)
class Operand:
    """An input of the model, or with `is_constant` one of its weights."""

    draw: Callable[[np.random.Generator], Array]
    is_constant: bool = False


def fed(kind: str, shape: Shape, low: float | None = None, high: float | None = None) -> Operand:
    """Uniform values: by default floats within 2 of zero, and integers from 1 to 99."""

    def draw(generator: np.random.Generator) -> Array:
        if kind == "bool":
            return np.asarray(generator.random(shape) < 0.5)
        if kind in FLOATS:
            start, end = -2 if low is None else low, 2 if high is None else high
            values = start + (end - start) * generator.random(shape, np.float32)
            return np.asarray(values, TYPES[kind])
        bounds = int(1 if low is None else low), int(100 if high is None else high)
        return np.asarray(generator.integers(*bounds, shape), TYPES[kind])

    return Operand(draw)


def weights(kind: str, shape: Shape, low: float = -0.1, high: float = 0.1) -> Operand:
    return Operand(fed(kind, shape, low, high).draw, is_constant=True)


def fixed(values: Any, kind: str = "i64") -> Operand:
    return Operand(lambda _: np.asarray(values, TYPES[kind]), is_constant=True)


@dataclass(frozen=True)
class Case:
    """`nodes` read the operands x0, x1... and give y0, y1... An operand may be left out."""

    name: str
    nodes: Callable[[], Sequence[onnx.NodeProto]]
    operands: Sequence[Operand | None]
    outputs: int = 1
    error: float = F32_ERROR  # the most that the outputs may differ, as relative RMS
    opset: int = OPSETS[""]

    def build(self) -> tuple[bytes, Feed]:
        generator = np.random.default_rng(TIMING_SEED)
        feed, inputs, constants = {}, [], []
        for position, operand in enumerate(self.operands):
            if operand is None:
                continue
            name, array = f"x{position}", operand.draw(generator)
            if operand.is_constant:
                constants.append(numpy_helper.from_array(array, name))
            else:
                feed[name] = array
                kind = helper.np_dtype_to_tensor_dtype(array.dtype)
                inputs.append(helper.make_tensor_value_info(name, kind, array.shape))
        outputs = [helper.make_empty_tensor_value_info(f"y{i}") for i in range(self.outputs)]
        graph = helper.make_graph(self.nodes(), "case", inputs, outputs, constants)
        opsets = [helper.make_opsetid(*pair) for pair in {**OPSETS, "": self.opset}.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return model.SerializeToString(), feed


Family = Callable[[Size], Iterator[Case]]


def _error_for(name: str, error: float) -> float:
    return max(error, F16_ERROR) if "f16" in name.split() else error


def node(
    name: str,
    *operands: Operand | None,
    outputs: int = 1,
    error: float = F32_ERROR,
    opset: int = OPSETS[""],
    **attributes: Any,
) -> Case:
    """A case of one node, whose operator is the first word of `name`."""
    inputs = [f"x{i}" if operand else "" for i, operand in enumerate(operands)]
    results = [f"y{i}" for i in range(outputs)]

    def nodes() -> list[onnx.NodeProto]:
        return [helper.make_node(name.split()[0], inputs, results, **attributes)]

    return Case(name, nodes, operands, outputs, _error_for(name, error), opset)


def graph(name: str, text: str, *operands: Operand, outputs: int = 1) -> Case:
    """A case of several nodes, in ONNX's text syntax."""

    def nodes() -> list[onnx.NodeProto]:
        return list(onnx.parser.parse_graph(f"case () => () {{ {text} }}").node)

    return Case(name, nodes, operands, outputs, _error_for(name, F32_ERROR))


def onnx_type(kind: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(TYPES[kind])))
