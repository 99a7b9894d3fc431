"""Nodes and their outputs. Each node is one of the engine's operators, which are ONNX's."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._layout import Layout
from ._shapes import PartialShape, Shape
from ._types import Array, Type

# OpenVINO's names for operators and attributes, where they are not ONNX's.
_TYPE_NAMES = {
    "And": "LogicalAnd",
    "ArgMax": "TopK",
    "ArgMin": "TopK",
    "AveragePool": "AvgPool",
    "Cast": "Convert",
    "Ceil": "Ceiling",
    "Clip": "Clamp",
    "Conv": "Convolution",
    "ConvTranspose": "ConvolutionBackpropData",
    "Div": "Divide",
    "Expand": "Broadcast",
    "Flatten": "Reshape",
    "GreaterOrEqual": "GreaterEqual",
    "HardSwish": "HSwish",
    "LayerNormalization": "MVN",
    "LeakyRelu": "PRelu",
    "LessOrEqual": "LessEqual",
    "Max": "Maximum",
    "Min": "Minimum",
    "Mul": "Multiply",
    "Neg": "Negative",
    "Not": "LogicalNot",
    "Or": "LogicalOr",
    "Pow": "Power",
    "Resize": "Interpolate",
    "Shape": "ShapeOf",
    "Softplus": "SoftPlus",
    "Sub": "Subtract",
    "Where": "Select",
    "Xor": "LogicalXor",
    "inferq.Attention": "ScaledDotProductAttention",
}
_ATTRIBUTE_NAMES = {"keepdims": "keep_dims", "kernel_shape": "kernel"}
# The engine does not tell a list of one from a number.
_LIST_ATTRIBUTES = {"axes", "dilations", "kernel_shape", "output_padding", "perm", "strides"}

_serial_numbers = itertools.count()


@dataclass
class Value:
    """What is known of a node's output."""

    type: Type
    shape: PartialShape
    names: set[str] = field(default_factory=set)
    layout: Layout = field(default_factory=Layout)


class Output:
    """A port: one output of one node. It also serves as its own descriptor, `tensor`."""

    __slots__ = ("index", "node")

    def __init__(self, node: Node, index: int = 0) -> None:
        self.node = node
        self.index = index

    @property
    def _value(self) -> Value:
        return self.node._values[self.index]

    def get_node(self) -> Node:
        return self.node

    def get_index(self) -> int:
        return self.index

    def get_tensor(self) -> Output:
        return self

    def get_names(self) -> set[str]:
        return set(self._value.names)

    def set_names(self, names: Iterable[str]) -> None:
        self._value.names = set(names)

    def add_names(self, names: Iterable[str]) -> None:
        self._value.names.update(names)

    def get_any_name(self) -> str:
        if not self._value.names:
            raise RuntimeError("Attempt to get a name for a Tensor without names")
        return min(self._value.names)

    def get_element_type(self) -> Type:
        return self._value.type

    def get_partial_shape(self) -> PartialShape:
        return PartialShape(self._value.shape)

    def get_shape(self) -> Shape:
        return self._value.shape.to_shape()

    tensor = property(get_tensor)
    names = property(get_names, set_names)
    any_name = property(get_any_name)
    element_type = property(get_element_type)
    partial_shape = property(get_partial_shape)
    shape = property(get_shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Output) and self.node is other.node and self.index == other.index

    def __hash__(self) -> int:
        return id(self.node) + self.index

    def __repr__(self) -> str:
        value = self._value
        names = ", ".join(sorted(value.names))
        return f"<{type(self).__name__}: names[{names}] shape{value.shape} type: {value.type.name}>"


class ConstOutput(Output):
    """A port of a compiled model."""

    __slots__ = ()


class Input:
    """One input of one node."""

    def __init__(self, node: Node, index: int) -> None:
        self.get_node = lambda: node
        self.get_index = lambda: index
        source = node.input_value(index)
        self.get_source_output = lambda: source
        self.get_tensor = source.get_tensor
        self.get_element_type = source.get_element_type
        self.get_partial_shape = source.get_partial_shape
        self.get_shape = source.get_shape


def _arithmetic(function: str, reflected: bool = False) -> Callable[[Node, Any], Node]:
    def apply(node: Node, other: Any) -> Node:
        from . import _opset  # it imports this module

        result: Node = getattr(_opset, function)(*((other, node) if reflected else (node, other)))
        return result

    return apply


class Named:
    """Has a unique name, and a friendly one that a program may change."""

    name: str
    friendly_name: str

    def get_name(self) -> str:
        return self.name

    def get_friendly_name(self) -> str:
        return self.friendly_name

    def set_friendly_name(self, name: str) -> None:
        self.friendly_name = name


class Node(Named):
    """Made by the opset functions and by Model.get_ordered_ops."""

    def __init__(
        self,
        op: str,
        sources: Sequence[Output | None],
        attributes: dict[str, Any],
        values: list[Value],
        name: str | None,
    ) -> None:
        self._op = op
        self._sources = sources
        self._attributes = attributes
        self._values = values
        self.name = f"{self.get_type_name()}_{next(_serial_numbers)}"
        self.friendly_name = name or self.name
        self.rt_info: dict[str, Any] = {}

    def _operands(self) -> Sequence[Output | None]:
        """None stands for an optional input that is left out."""
        return self._sources

    def get_rt_info(self) -> dict[str, Any]:
        return self.rt_info

    def get_type_name(self) -> str:
        if self._op == "Conv" and self._attributes.get("group", 1) not in (1, [1]):
            return "GroupConvolution"
        return _TYPE_NAMES.get(self._op, self._op)

    def get_attributes(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in self._attributes.items():
            if key == "pads":
                half = len(value) // 2
                found.update(pads_begin=value[:half], pads_end=value[half:])
            elif isinstance(value, list) and len(value) == 1 and key not in _LIST_ATTRIBUTES:
                found[_ATTRIBUTE_NAMES.get(key, key)] = value[0]
            else:
                found[_ATTRIBUTE_NAMES.get(key, key)] = value
        return found

    def input_values(self) -> list[Output]:
        return [source for source in self._operands() if source]

    def input_value(self, index: int) -> Output:
        return self.input_values()[index]

    def get_input_size(self) -> int:
        return len(self.input_values())

    def input(self, input_index: int) -> Input:
        return Input(self, input_index)

    def inputs(self) -> list[Input]:
        return [Input(self, index) for index in range(self.get_input_size())]

    def get_output_size(self) -> int:
        return len(self._values)

    def outputs(self) -> list[Output]:
        return [Output(self, index) for index in range(len(self._values))]

    def output(self, output_index: int) -> Output:
        return self.outputs()[output_index]

    get_output_tensor = output

    def get_output_element_type(self, index: int) -> Type:
        return self._values[index].type

    def get_output_partial_shape(self, index: int) -> PartialShape:
        return PartialShape(self._values[index].shape)

    def get_output_shape(self, index: int) -> Shape:
        return self._values[index].shape.to_shape()

    def get_element_type(self) -> Type:
        return self._values[0].type

    @property
    def shape(self) -> Shape:
        return self.get_output_shape(0)

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", reflected=True)
    __sub__, __rsub__ = _arithmetic("subtract"), _arithmetic("subtract", reflected=True)
    __mul__, __rmul__ = _arithmetic("multiply"), _arithmetic("multiply", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("divide"), _arithmetic("divide", reflected=True)
    __array_ufunc__ = None  # so that `array + node` comes here

    def __repr__(self) -> str:
        shapes = ", ".join(str(value.shape) for value in self._values)
        return f"<{self.get_type_name()}: '{self.friendly_name}' ({shapes})>"


class Constant(Node):
    def __init__(self, data: Array, element_type: Type, name: str | None) -> None:
        self.data = data
        attributes = {"element_type": element_type.name, "shape": list(data.shape)}
        value = Value(element_type, PartialShape(data.shape))
        super().__init__("Constant", (), attributes, [value], name)

    def get_data(self) -> Array:
        return self.data

    def get_vector(self) -> Array:
        return self.data.flatten()

    def get_attributes(self) -> dict[str, Any]:
        return dict(self._attributes)


class PortNode(Node):
    """A node at a model's edge."""

    def get_layout(self) -> Layout:
        return self._values[0].layout

    def set_layout(self, layout: Layout | str) -> None:
        self._values[0].layout = Layout(layout)

    layout = property(get_layout, set_layout)


class Parameter(PortNode):
    def __init__(self, value: Value, name: str | None) -> None:
        super().__init__("Parameter", (), {}, [value], name)

    def get_partial_shape(self) -> PartialShape:
        return self.get_output_partial_shape(0)

    def get_attributes(self) -> dict[str, Any]:
        value = self._values[0]
        return {"shape": value.shape._for_engine(), "element_type": value.type.name}

    partial_shape = property(get_partial_shape)
    element_type = property(Node.get_element_type)


class Result(PortNode):
    """`find_source` is a function so that a model's nodes are made only when someone asks."""

    def __init__(
        self, value: Value, name: str | None, find_source: Callable[[], Output] | None = None
    ) -> None:
        super().__init__("Result", (), {}, [value], name)
        self._find_source = find_source

    def _operands(self) -> Sequence[Output]:
        return [self._find_source()] if self._find_source else []
