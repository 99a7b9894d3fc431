"""Steps before and after a model, which become nodes of its graph."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from . import _opset as ops
from ._errors import engine_errors
from ._graphs import build_graph, make_node
from ._layout import Layout
from ._model import Model, PortKey, find_port
from ._nodes import Node, Output, Parameter, Value
from ._shapes import PartialShape
from ._tensor import Tensor
from ._types import Type

ColorFormat = enum.Enum(
    "ColorFormat",
    "UNDEFINED NV12_SINGLE_PLANE NV12_TWO_PLANES I420_SINGLE_PLANE I420_THREE_PLANES "
    "RGB BGR GRAY RGBX BGRX",
    start=0,
)
ResizeAlgorithm = enum.Enum(
    "ResizeAlgorithm",
    "RESIZE_LINEAR RESIZE_CUBIC RESIZE_NEAREST RESIZE_BILINEAR_PILLOW RESIZE_BICUBIC_PILLOW",
    start=0,
)

_RESIZE_ATTRIBUTES: dict[ResizeAlgorithm, dict[str, Any]] = {
    ResizeAlgorithm.RESIZE_LINEAR: {"mode": "linear"},
    ResizeAlgorithm.RESIZE_CUBIC: {"mode": "cubic"},
    ResizeAlgorithm.RESIZE_NEAREST: {"mode": "nearest"},
    ResizeAlgorithm.RESIZE_BILINEAR_PILLOW: {
        "mode": "linear",
        "antialias": 1,
        "exclude_outside": 1,
    },
    ResizeAlgorithm.RESIZE_BICUBIC_PILLOW: {
        "mode": "cubic",
        "antialias": 1,
        "exclude_outside": 1,
        "cubic_coeff_a": -0.5,
    },
}
_CHANNEL_COUNTS = {ColorFormat.RGB: 3, ColorFormat.BGR: 3, ColorFormat.RGBX: 4, ColorFormat.BGRX: 4}
_BEFORE_FIRST = -(2**63)  # where a backward slice ends


@dataclass
class _Stream:
    """The data at the end of the steps so far, and what it has to become."""

    port: Output
    layout: Layout
    goal: Value
    color: ColorFormat = ColorFormat.UNDEFINED

    @property
    def rank(self) -> int:
        return len(self.port.partial_shape)

    def advance(self, node: Node | Output) -> None:
        self.port = ops._output(node)

    def axis(self, name: str) -> int:
        if not self.layout.has_name(name):
            raise RuntimeError(
                f"This step needs a layout with {name}, but the data's is {self.layout}. "
                "Call tensor().set_layout"
            )
        return self.layout.get_index_by_name(name) % self.rank

    def convert_type(self, wanted: Type) -> None:
        wanted = self.goal.type if wanted is Type.dynamic else wanted
        if wanted not in (Type.dynamic, self.port.element_type):
            self.advance(ops.convert(self.port, wanted))

    def convert_layout(self, wanted: Layout | list[int]) -> None:
        if isinstance(wanted, Layout):
            wanted = self.goal.layout if wanted.empty else wanted
            if wanted.empty or self.layout.empty or wanted == self.layout:
                self.layout = self.layout if wanted.empty else wanted
                return
            order, layout = self.layout._order_for(wanted, self.rank), wanted
        else:
            order, layout = wanted, self.layout._transposed(wanted)
        if order != sorted(order):
            self.advance(ops.transpose(self.port, order))
        self.layout = layout

    def combine(self, step: str, operation: Callable[..., Node], values: Any) -> None:
        if not self.port.element_type.is_real():
            raise RuntimeError(
                f"{step} preprocessing can be applied to 'float' inputs. "
                "Put convert_element_type before it"
            )
        operand = np.array(values, np.float32)
        if operand.ndim:
            operand = operand.reshape([-1] + [1] * (self.rank - 1 - self.axis("C")))
            channels = self.port.partial_shape[self.axis("C")]
            if not channels.compatible(len(operand)):
                raise RuntimeError(
                    f"Number of channels '{channels}' mismatch with the {len(operand)} values"
                )
        self.advance(operation(self.port, ops.constant(operand, self.port.element_type)))

    def take_channels(self, start: int, stop: int, step: int) -> None:
        self.advance(ops.slice(self.port, [start], [stop], [step], [self.axis("C")]))

    def convert_color(self, wanted: ColorFormat) -> None:
        if wanted is self.color:
            return
        if self.color not in _CHANNEL_COUNTS or _CHANNEL_COUNTS.get(wanted) != 3:
            raise RuntimeError(
                f"Source color format '{self.color.name}' is not convertible to '{wanted.name}'. "
                "inferq converts RGB, BGR, RGBX and BGRX to RGB or BGR"
            )
        if self.color.name.startswith(wanted.name):
            self.take_channels(0, 3, 1)
        else:
            self.take_channels(2 if self.color.name.endswith("X") else -1, _BEFORE_FIRST, -1)
        self.color = wanted

    def resize(self, algorithm: ResizeAlgorithm, sizes: list[int]) -> None:
        axes = [self.axis("H"), self.axis("W")]
        if min(sizes) < 0:
            wanted = [self.goal.shape[self.goal.layout.get_index_by_name(name)] for name in "HW"]
            if any(size.is_dynamic for size in wanted):
                raise RuntimeError("Dynamic resize: the model's height and width are not fixed")
            sizes = [size.get_length() for size in wanted]
        if [self.port.partial_shape[axis] for axis in axes] == sizes:
            return
        attributes = _RESIZE_ATTRIBUTES[algorithm]
        if "antialias" in attributes and self.port.element_type.is_integral():
            # Pillow resizes the width first, and rounds to pixels before it resizes the height.
            self._interpolate(axes[1:], sizes[1:], attributes)
            self._interpolate(axes[:1], sizes[:1], attributes)
        else:
            self._interpolate(axes, sizes, attributes)

    def _interpolate(self, axes: list[int], sizes: list[int], attributes: dict[str, Any]) -> None:
        element_type = self.port.element_type
        self.convert_type(element_type if element_type.is_real() else Type.f32)
        sources = [self.port, None, None, ops._output(sizes, Type.i64)]
        self.advance(make_node("Resize", sources, axes=axes, **attributes))
        if element_type.is_integral():
            limits = np.iinfo(element_type.to_dtype())
            self.advance(ops.clamp(make_node("Round", [self.port]), limits.min, limits.max))
            self.convert_type(element_type)


_Self = TypeVar("_Self", bound="_Settable")
_Chain = TypeVar("_Chain", bound="PostProcessSteps")


class _Settable:
    _layout: Layout | None = None

    def set_layout(self: _Self, layout: Layout | str) -> _Self:
        self._layout = Layout(layout)
        return self


class InputModelInfo(_Settable):
    """The layout that the model itself has at a port."""


OutputModelInfo = InputModelInfo
_TensorSelf = TypeVar("_TensorSelf", bound="OutputTensorInfo")


class OutputTensorInfo(_Settable):
    """The data as the program wants it."""

    _type: Type | None = None

    def set_element_type(self: _TensorSelf, type: Any) -> _TensorSelf:
        self._type = Type._of_data(type)
        return self


class InputTensorInfo(OutputTensorInfo):
    """The data as the program has it."""

    _shape: PartialShape | None = None
    _height_and_width: tuple[int, int] | None = None
    _color = ColorFormat.UNDEFINED

    def set_shape(self, shape: Any) -> InputTensorInfo:
        self._shape = PartialShape(shape)
        return self

    def set_spatial_static_shape(self, height: int, width: int) -> InputTensorInfo:
        self._height_and_width = (height, width)
        return self

    def set_spatial_dynamic_shape(self) -> InputTensorInfo:
        return self.set_spatial_static_shape(-1, -1)

    def set_color_format(
        self, format: ColorFormat, sub_names: Sequence[str] = ()
    ) -> InputTensorInfo:
        if format.name.startswith(("NV12", "I420")):
            raise RuntimeError(f"The color format {format.name} is not supported; pass RGB or BGR")
        self._color = format
        return self

    def set_from(self, runtime_tensor: Any) -> InputTensorInfo:
        tensor = runtime_tensor if isinstance(runtime_tensor, Tensor) else Tensor(runtime_tensor)
        return self.set_element_type(tensor.element_type).set_shape(tensor.shape)


class PostProcessSteps:
    """Steps in the order of the calls."""

    def __init__(self) -> None:
        self._steps: list[Callable[[_Stream], None]] = []
        self._layout_steps: list[Layout | list[int]] = []

    def _then(self: _Chain, step: Callable[[_Stream], None]) -> _Chain:
        self._steps.append(step)
        return self

    def convert_element_type(self: _Chain, type: Any = Type.dynamic) -> _Chain:
        wanted = Type._of_data(type)
        return self._then(lambda stream: stream.convert_type(wanted))

    def convert_layout(self: _Chain, dst_layout: Layout | str | Sequence[int] = "") -> _Chain:
        wanted = Layout(dst_layout) if isinstance(dst_layout, (Layout, str)) else list(dst_layout)
        self._layout_steps.append(wanted)
        return self._then(lambda stream: stream.convert_layout(wanted))

    def custom(self: _Chain, operation: Callable[[Output], Node | Output]) -> _Chain:
        return self._then(lambda stream: stream.advance(operation(stream.port)))

    def _apply(self, stream: _Stream) -> None:
        for step in self._steps:
            step(stream)
        stream.convert_type(Type.dynamic)
        stream.convert_layout(Layout())


class PreProcessSteps(PostProcessSteps):
    def mean(self, value: float | Sequence[float]) -> PreProcessSteps:
        return self._then(lambda stream: stream.combine("Mean", ops.subtract, value))

    def scale(self, value: float | Sequence[float]) -> PreProcessSteps:
        """Divides."""
        return self._then(lambda stream: stream.combine("Scale", ops.divide, value))

    def reverse_channels(self) -> PreProcessSteps:
        return self._then(lambda stream: stream.take_channels(-1, _BEFORE_FIRST, -1))

    def convert_color(self, dst_format: ColorFormat) -> PreProcessSteps:
        return self._then(lambda stream: stream.convert_color(dst_format))

    def resize(
        self, alg: ResizeAlgorithm, dst_height: int = -1, dst_width: int = -1
    ) -> PreProcessSteps:
        return self._then(lambda stream: stream.resize(alg, [dst_height, dst_width]))

    def crop(self, begin: Sequence[int], end: Sequence[int]) -> PreProcessSteps:
        return self.custom(lambda port: ops.slice(port, list(begin), list(end), [1] * len(begin)))


class InputInfo:
    def __init__(self) -> None:
        self._tensor = InputTensorInfo()
        self._steps = PreProcessSteps()
        self._model = InputModelInfo()

    def tensor(self) -> InputTensorInfo:
        return self._tensor

    def preprocess(self) -> PreProcessSteps:
        return self._steps

    def model(self) -> InputModelInfo:
        return self._model

    def _undo_transpositions(self, goal: Value) -> tuple[Layout, PartialShape]:
        """The tensor's layout and shape, where the program leaves them to follow from the model."""
        layout, shape = self._tensor._layout, goal.shape
        if layout is None and self._tensor._color in _CHANNEL_COUNTS and shape.rank == 4:
            layout = Layout("NHWC")
        model_layout = goal.layout
        for step in reversed(self._steps._layout_steps):
            if isinstance(step, list) and (layout is None or goal.layout.empty):
                inverse = [step.index(axis) for axis in range(len(step))]
                shape = PartialShape(shape[axis] for axis in inverse)
                model_layout = model_layout._transposed(inverse)
            elif isinstance(step, Layout) and model_layout.empty:
                model_layout = step
        if layout is None:
            return model_layout, PartialShape(shape)
        if shape.rank.is_dynamic or self._tensor._shape is not None:
            return layout, PartialShape(shape)
        return layout, PartialShape(shape[at] for at in model_layout._order_for(layout, len(shape)))

    def _make_nodes(self, value: Value) -> tuple[Parameter, _Stream]:
        tensor = self._tensor
        goal = replace(value, layout=self._model._layout or value.layout)
        layout, shape = self._undo_transpositions(goal)
        if tensor._shape is not None:
            shape = PartialShape(tensor._shape)
        elif _CHANNEL_COUNTS.get(tensor._color) == 4:
            shape[layout.get_index_by_name("C")] = 4
        for name, size in zip("HW", tensor._height_and_width or (), strict=False):
            shape[layout.get_index_by_name(name)] = size
        start = Parameter(Value(tensor._type or value.type, shape, layout=layout), None)
        stream = _Stream(Output(start), layout, goal, tensor._color)
        self._steps._apply(stream)
        if not stream.port.partial_shape.compatible(goal.shape):
            raise RuntimeError(
                f"Resulting shape '{stream.port.partial_shape}' after preprocessing is not aligned "
                f"with original parameter's shape: {goal.shape}. Check the layouts, or add a resize"
            )
        return start, stream


class OutputInfo:
    def __init__(self) -> None:
        self._tensor = OutputTensorInfo()
        self._steps = PostProcessSteps()
        self._model = OutputModelInfo()

    def tensor(self) -> OutputTensorInfo:
        return self._tensor

    def postprocess(self) -> PostProcessSteps:
        return self._steps

    def model(self) -> OutputModelInfo:
        return self._model

    def _make_nodes(self, value: Value) -> tuple[Parameter, _Stream]:
        start = Parameter(value, None)
        goal = Value(self._tensor._type or Type.dynamic, value.shape)
        goal.layout = self._tensor._layout or Layout()
        stream = _Stream(Output(start), self._model._layout or value.layout, goal)
        self._steps._apply(stream)
        return start, stream


class PrePostProcessor:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._inputs: dict[int, InputInfo] = {}
        self._outputs: dict[int, OutputInfo] = {}

    def input(self, key: PortKey = None, *, tensor_name: str | None = None) -> InputInfo:
        index = find_port(self._model.inputs, tensor_name or key, "input")
        return self._inputs.setdefault(index, InputInfo())

    def output(self, key: PortKey = None, *, tensor_name: str | None = None) -> OutputInfo:
        index = find_port(self._model.outputs, tensor_name or key, "output")
        return self._outputs.setdefault(index, OutputInfo())

    def build(self) -> Model:
        """Changes the model and returns it. After an error the model is as it was."""
        model = self._model
        graph = model._graph.copy()
        changes: list[tuple[Value, Value]] = []
        with engine_errors():
            for index, before in self._inputs.items():
                value = model._inputs[index]._value
                start, stream = before._make_nodes(value)
                graph.attach(False, index, build_graph("", [start], [stream.port]))
                changes.append((value, start._values[0]))
            output_ports = graph.ports(outputs=True)
            for index, after in self._outputs.items():
                value = model._outputs[index]._value
                shape = PartialShape(output_ports[index][0][2])
                start, stream = after._make_nodes(replace(value, shape=shape))
                graph.attach(True, index, build_graph("", [start], [stream.port]))
                changes.append((value, replace(stream.port._value, layout=stream.layout)))
        for value, new in changes:
            value.type, value.shape, value.layout = new.type, new.shape, new.layout
        model._adopt(graph)
        self._inputs, self._outputs = {}, {}
        return model

    def __str__(self) -> str:
        """The ports as they are, and as build() would leave them."""
        trial = PrePostProcessor(self._model.clone())
        trial._inputs, trial._outputs = self._inputs, self._outputs
        return f"Model: {self._model._describe_ports()}\nBuilt: {trial.build()._describe_ports()}"
