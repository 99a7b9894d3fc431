"""Functions that make nodes. Every opsetN module is this one, with the latest signatures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._graphs import make_node
from ._nodes import Constant, Node, Output, Parameter, Result, Value
from ._shapes import PartialShape
from ._tensor import Tensor
from ._types import Type

# A node, an output, or something that becomes a constant.
NodeInput = Any
Name = str | None


def parameter(shape: Any, dtype: Any = np.float32, name: Name = None) -> Parameter:
    return Parameter(
        Value(Type._of_data(dtype), PartialShape(shape), {name} if name else set()), name
    )


def constant(value: Any, dtype: Any = None, name: Name = None) -> Constant:
    if isinstance(value, Tensor):
        return Constant(value.data.copy(), value.element_type, name)
    element_type = Type._of_data(np.asarray(value).dtype if dtype is None else dtype)
    return Constant(np.array(value, element_type.to_dtype(), order="C"), element_type, name)


def _output(source: NodeInput, dtype: Type | None = None) -> Output:
    """`dtype` is for Python's own numbers, which have none."""
    if isinstance(source, Output):
        return source
    if not isinstance(source, Node):
        is_plain = isinstance(source, (int, float, list)) and not isinstance(source, np.generic)
        keeps_value = dtype and (dtype.is_real() or np.asarray(source).dtype.kind != "f")
        source = constant(source, dtype if is_plain and keeps_value else None)
    if source.get_output_size() != 1:
        raise RuntimeError(f"{source!r} has several outputs; choose one with output(index)")
    return Output(source)


def _node(op: str, sources: Sequence[NodeInput], name: Name, **attributes: Any) -> Node:
    return make_node(op, [_output(source) for source in sources], name, **attributes)


def _of_one_type(*sources: NodeInput) -> list[Output]:
    typed = [source for source in sources if isinstance(source, (Node, Output))]
    return [_output(source, typed[0].get_element_type() if typed else None) for source in sources]


def _numbers(source: NodeInput, what: str) -> list[Any]:
    node = _output(source).node
    if not isinstance(node, Constant):
        raise RuntimeError(f"inferq needs the {what} to be a constant, not {node!r}")
    return list(node.data.reshape(-1).tolist())


def _indices(source: NodeInput) -> NodeInput:
    """As the engine takes them: a list of i64."""
    port = _output(source, Type.i64)
    if isinstance(port.node, Constant):
        return constant(port.node.data.reshape(-1), Type.i64)
    return convert(port, Type.i64) if port.element_type is not Type.i64 else port


def _check_broadcast(rule: str, operands: Sequence[Output]) -> None:
    shapes = [operand.partial_shape for operand in operands]
    if rule.upper() not in ("NUMPY", "NONE"):
        raise RuntimeError(f"The broadcast rule {rule} is not supported; use NUMPY")
    if rule.upper() == "NONE" and not all(map(shapes[0].compatible, shapes)):
        raise RuntimeError(f"Argument shapes are inconsistent: {shapes}")


def result(data: NodeInput, name: Name = None) -> Result:
    source = _output(data)
    value = Value(source.element_type, source.partial_shape, source.names)
    return Result(value, name, lambda: source)


def _unary(op: str, **attributes: Any) -> Callable[..., Node]:
    def make(node: NodeInput = None, name: Name = None, *, data: NodeInput = None) -> Node:
        return _node(op, [data if node is None else node], name, **attributes)

    return make


def _binary(op: str) -> Callable[..., Node]:
    def make(
        left_node: NodeInput,
        right_node: NodeInput,
        auto_broadcast: str = "NUMPY",
        name: Name = None,
    ) -> Node:
        operands = _of_one_type(left_node, right_node)
        _check_broadcast(auto_broadcast, operands)
        return _node(op, operands, name)

    return make


def _reduction(op: str) -> Callable[..., Node]:
    def make(
        node: NodeInput, reduction_axes: NodeInput, keep_dims: bool = False, name: Name = None
    ) -> Node:
        sources = [node, _indices(reduction_axes)]
        return _node(op, sources, name, keepdims=int(keep_dims), noop_with_empty_axes=1)

    return make


abs = absolute = _unary("Abs")
ceiling = _unary("Ceil")
cos = _unary("Cos")
erf = _unary("Erf")
exp = _unary("Exp")
floor = _unary("Floor")
hsigmoid = _unary("HardSigmoid", alpha=1 / 6, beta=0.5)
hswish = _unary("HardSwish")
log = _unary("Log")
logical_not = _unary("Not")
mish = _unary("Mish")
negative = _unary("Neg")
relu = _unary("Relu")
sigmoid = _unary("Sigmoid")
sign = _unary("Sign")
sin = _unary("Sin")
softplus = _unary("Softplus")
sqrt = _unary("Sqrt")
tanh = _unary("Tanh")

add = _binary("Add")
equal = _binary("Equal")
greater = _binary("Greater")
greater_equal = _binary("GreaterOrEqual")
less = _binary("Less")
less_equal = _binary("LessOrEqual")
logical_and = _binary("And")
logical_or = _binary("Or")
logical_xor = _binary("Xor")
maximum = _binary("Max")
minimum = _binary("Min")
multiply = _binary("Mul")
power = _binary("Pow")
subtract = _binary("Sub")

reduce_l1 = _reduction("ReduceL1")
reduce_l2 = _reduction("ReduceL2")
reduce_max = _reduction("ReduceMax")
reduce_mean = _reduction("ReduceMean")
reduce_min = _reduction("ReduceMin")
reduce_prod = _reduction("ReduceProd")
reduce_sum = _reduction("ReduceSum")


def divide(
    left_node: NodeInput, right_node: NodeInput, auto_broadcast: str = "NUMPY", name: Name = None
) -> Node:
    left, right = _of_one_type(left_node, right_node)
    if left.element_type.is_integral():
        # OpenVINO rounds an integer quotient down and ONNX towards zero.
        left = subtract(left, _node("Mod", [left, right], None)).output(0)
    return _binary("Div")(left, right, auto_broadcast, name)


def not_equal(
    left_node: NodeInput, right_node: NodeInput, auto_broadcast: str = "NUMPY", name: Name = None
) -> Node:
    return logical_not(equal(left_node, right_node, auto_broadcast), name)


def select(
    cond: NodeInput,
    then_node: NodeInput,
    else_node: NodeInput,
    auto_broadcast: str = "NUMPY",
    name: Name = None,
) -> Node:
    operands = [_output(cond), *_of_one_type(then_node, else_node)]
    _check_broadcast(auto_broadcast, operands)
    return _node("Where", operands, name)


def convert(data: NodeInput, destination_type: Any, name: Name = None) -> Node:
    return _node("Cast", [data], name, to=Type._of_data(destination_type).value)


def clamp(data: NodeInput, min_value: float, max_value: float, name: Name = None) -> Node:
    source = _output(data)
    bounds = [min_value, max_value]
    if source.element_type.is_integral():
        limits = np.iinfo(source.element_type.to_dtype())
        bounds = [
            int(max(np.ceil(min_value), limits.min)),
            int(min(np.floor(max_value), limits.max)),
        ]
    return _node("Clip", _of_one_type(source, *bounds), name)


def elu(data: NodeInput, alpha: float, name: Name = None) -> Node:
    return _node("Elu", [data], name, alpha=float(alpha))


def gelu(data: NodeInput, approximation_mode: str = "ERF", name: Name = None) -> Node:
    mode = approximation_mode.lower()
    return _node("Gelu", [data], name, approximate="none" if mode == "erf" else mode)


def swish(data: NodeInput, beta: NodeInput = None, name: Name = None) -> Node:
    alpha = 1 if beta is None else _numbers(beta, "beta")[0]
    return _node("Swish", [data], name, alpha=float(alpha))


def prelu(data: NodeInput, slope: NodeInput, name: Name = None) -> Node:
    source, slopes = _of_one_type(data, slope)
    shape, slope_shape = source.partial_shape, slopes.partial_shape
    # One slope for each channel applies to axis 1, not to the last.
    if len(shape) > 2 and slope_shape == [shape[1]]:
        slopes = reshape(slopes, [-1] + [1] * (len(shape) - 2), False).output(0)
    return _node("PRelu", [source, slopes], name)


def softmax(data: NodeInput, axis: int, name: Name = None) -> Node:
    return _node("Softmax", [data], name, axis=axis)


def log_softmax(data: NodeInput, axis: int, name: Name = None) -> Node:
    return _node("LogSoftmax", [data], name, axis=axis)


def matmul(
    data_a: NodeInput, data_b: NodeInput, transpose_a: bool, transpose_b: bool, name: Name = None
) -> Node:
    def oriented(source: Output, transposed: bool) -> NodeInput:
        rank = len(source.partial_shape) if transposed else 0
        return transpose(source, [*range(rank - 2), rank - 1, rank - 2]) if rank > 1 else source

    left, right = _of_one_type(data_a, data_b)
    return _node("MatMul", [oriented(left, transpose_a), oriented(right, transpose_b)], name)


def concat(nodes: Sequence[NodeInput], axis: int, name: Name = None) -> Node:
    return _node("Concat", _of_one_type(*nodes), name, axis=axis)


def split(data: NodeInput, axis: NodeInput, num_splits: int, name: Name = None) -> Node:
    source, at = _output(data), _numbers(axis, "axis")[0]
    node = make_node("Split", [source], name, num_splits, axis=at, num_outputs=num_splits)
    size = source.partial_shape[at]
    if size.is_static and size.get_length() % num_splits:
        raise RuntimeError(f"Axis {at} has the size {size}, not divisible into {num_splits} parts")
    return node


def reshape(
    node: NodeInput, output_shape: NodeInput, special_zero: bool, name: Name = None
) -> Node:
    return _node("Reshape", [node, _indices(output_shape)], name, allowzero=int(not special_zero))


def transpose(data: NodeInput, input_order: NodeInput, name: Name = None) -> Node:
    order = _numbers(input_order, "order of axes")
    return _node("Transpose", [data], name, **({"perm": order} if order else {}))


def squeeze(data: NodeInput, axes: NodeInput = None, name: Name = None) -> Node:
    return _node("Squeeze", [data] if axes is None else [data, _indices(axes)], name)


def unsqueeze(data: NodeInput, axes: NodeInput, name: Name = None) -> Node:
    return _node("Unsqueeze", [data, _indices(axes)], name)


def slice(
    data: NodeInput,
    start: NodeInput,
    stop: NodeInput,
    step: NodeInput,
    axes: NodeInput = None,
    name: Name = None,
) -> Node:
    starts = _output(_indices(start))
    axes = list(range(starts.shape[0])) if axes is None else axes
    return _node("Slice", [data, starts, *map(_indices, (stop, axes, step))], name)


def gather(
    data: NodeInput, indices: NodeInput, axis: NodeInput, batch_dims: int = 0, name: Name = None
) -> Node:
    if batch_dims:
        raise RuntimeError("gather with batch_dims is not supported")
    return _node("Gather", [data, indices], name, axis=_numbers(axis, "axis")[0])


def shape_of(data: NodeInput, output_type: Any = "i64", name: Name = None) -> Node:
    if Type(output_type) is Type.i64:
        return _node("Shape", [data], name)
    return convert(shape_of(data), output_type, name)


def _window(
    strides: Sequence[int], begin: Sequence[int], end: Sequence[int], auto_pad: str | None
) -> dict[str, Any]:
    mode = (auto_pad or "EXPLICIT").upper()
    if mode in ("EXPLICIT", "NOTSET"):
        return {"strides": list(strides), "pads": [*begin, *end]}
    return {"strides": list(strides), "auto_pad": mode}


def _convolution(grouped: bool) -> Callable[..., Node]:
    def make(
        data: NodeInput,
        filters: NodeInput,
        strides: Sequence[int],
        pads_begin: Sequence[int],
        pads_end: Sequence[int],
        dilations: Sequence[int],
        auto_pad: str = "EXPLICIT",
        name: Name = None,
    ) -> Node:
        attributes = _window(strides, pads_begin, pads_end, auto_pad)
        if grouped:
            shape = _output(filters).shape
            attributes["group"] = shape[0]
            filters = reshape(filters, [-1, *shape[2:]], False)
        return _node("Conv", [data, filters], name, dilations=list(dilations), **attributes)

    return make


convolution = _convolution(grouped=False)
group_convolution = _convolution(grouped=True)
