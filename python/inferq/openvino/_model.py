"""A model that can be inspected and edited."""

from __future__ import annotations

import copy
import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeGuard

from .._core import Graph
from . import _opset
from ._errors import engine_errors
from ._graphs import Listing, build_graph, find_parameters, value_from
from ._layout import Layout
from ._nodes import Named, Node, Output, Parameter, PortNode, Result, Value
from ._rt_info import HasRuntimeInfo, nest
from ._shapes import Dimension, PartialShape, Shape
from ._types import Type

if TYPE_CHECKING:
    from .._core import PortDescription

PortKey = int | str | Output | None

_VARIABLE_COUNT = "inferq.variable_count"

_serial_numbers = itertools.count()


def is_port(key: object) -> TypeGuard[Output]:
    """Under the redirect it may be one of the real package's, of which only names are read."""
    return hasattr(key, "get_names")


def match_port(ports: Sequence[Output], key: str | Output) -> int | None:
    """A port of another model matches by name, so a Model's ports serve for its compiled form."""
    if isinstance(key, Output) and key in ports:
        return ports.index(key)
    names = {key} if isinstance(key, str) else key.get_names()
    return next((at for at, port in enumerate(ports) if names & port._value.names), None)


def find_port(ports: Sequence[Output], key: PortKey, kind: str) -> int:
    """`kind` is "input" or "output"."""
    if key is None:
        if len(ports) != 1:
            node = "parameter" if kind == "input" else "result"
            raise RuntimeError(
                f"{kind}() must be called on a function with exactly one {node}. "
                f"This model has {len(ports)} {kind}s; say which by name or index"
            )
        return 0
    if isinstance(key, int) or not (isinstance(key, str) or is_port(key)):
        position = operator.index(key)  # type: ignore[arg-type]
        if not 0 <= position < len(ports):
            raise PortIndexError(f"There is no {kind} {key}; the model has {len(ports)}")
        return position
    index = match_port(ports, key)
    if index is None:
        names = sorted(name for port in ports for name in port._value.names)
        raise RuntimeError(
            f"{kind.title()} for tensor name '{key}' is not found. The {kind}s are {names}"
        )
    return index


class PortIndexError(IndexError, RuntimeError):
    """OpenVINO raises the one for a Model and the other for a request."""


class HasPorts:
    _inputs: Sequence[Output]
    _outputs: Sequence[Output]

    @property
    def inputs(self) -> list[Output]:
        return list(self._inputs)

    @property
    def outputs(self) -> list[Output]:
        return list(self._outputs)

    def input(self, index: PortKey = None, *, tensor_name: str | None = None) -> Output:
        return self._inputs[find_port(self._inputs, tensor_name or index, "input")]

    def output(self, index: PortKey = None, *, tensor_name: str | None = None) -> Output:
        return self._outputs[find_port(self._outputs, tensor_name or index, "output")]

    def _describe_ports(self) -> str:
        inputs, outputs = (",\n".join(map(repr, ports)) for ports in (self._inputs, self._outputs))
        return f"inputs[\n{inputs}\n]\noutputs[\n{outputs}\n]"


def _read_port(description: PortDescription) -> tuple[Value, str | None]:
    value_description, names, node_name, layout = description
    value = value_from(value_description)
    if value.type is Type.dynamic:
        raise RuntimeError(
            f"The port {names} is not a tensor of a type that inferq.openvino has; "
            "use inferq.load, which takes strings, sequences and narrow numbers"
        )
    value.names, value.layout = set(names), Layout(layout)
    return value, node_name


def _as_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, (list, tuple)) else [items]


class Model(HasPorts, HasRuntimeInfo, Named):
    """Model(results, parameters, name). Results may be any nodes or outputs, or just one.

    `_graph` is replaced by an edit and never changed, so clones and listings may share it. The
    ports' names and layouts live in the Parameter and Result nodes. The graph's ports past those
    are the variables of a stateful IR.
    """

    def __init__(
        self, results: Any, parameters: Iterable[Parameter] | None = None, name: str = ""
    ) -> None:
        ends = [end if isinstance(end, Result) else _opset.result(end) for end in _as_list(results)]
        starts = find_parameters(ends) if parameters is None else list(parameters)
        for end in ends:
            end._values[0].names |= end.input_value(0).names
        for node in (*starts, *ends):
            node._values[0].names = node._values[0].names or {node.friendly_name}
        self._set_up(build_graph(name, starts, list(map(Output, ends))), starts, ends)

    @classmethod
    def _from_graph(cls, graph: Graph) -> Model:
        parameters, results = [], []
        end = -int(graph.metadata.get(_VARIABLE_COUNT, 0)) or None
        for value, name in map(_read_port, graph.ports(outputs=False)[:end]):
            parameters.append(Parameter(value, name or min(value.names, default=None)))
        for value, name in map(_read_port, graph.ports(outputs=True)[:end]):
            onnx_name = f"{min(value.names)}/sink_port_0" if value.names else None
            results.append(Result(value, name or onnx_name))
        model = cls.__new__(cls)
        model._set_up(graph, parameters, results)
        return model

    def _set_up(self, graph: Graph, parameters: list[Parameter], results: list[Result]) -> None:
        self.name = f"Model{next(_serial_numbers)}"
        self.friendly_name = graph.name or self.name
        self.rt_info = nest(pair for pair in graph.metadata.items() if pair[0] != _VARIABLE_COUNT)
        self._parameters, self._results = parameters, results
        self._inputs = list(map(Output, parameters))
        self._outputs = list(map(Output, results))
        hidden = map(_read_port, graph.ports(outputs=False)[len(parameters) :])
        self._variables = [Parameter(value, min(value.names)) for value, _ in hidden]
        self._adopt(graph)

    def _adopt(self, graph: Graph) -> None:
        self._graph = graph
        self._file: str | bytes | None = None  # of ONNX, while the graph is as it was read
        self._listing = Listing(graph, self._parameters + self._variables)
        for index, port in enumerate(graph.ports(outputs=True)[: len(self._results)]):
            result, inferred = self._results[index], value_from(port[0])
            result._values[0].type, result._values[0].shape = inferred.type, inferred.shape
            result._find_source = partial(self._listing.source_of_result, index)

    def _labelled_graph(self) -> Graph:
        """A copy whose ports have today's names, for the engine's messages."""
        graph = self._graph.copy()
        sides: tuple[Sequence[PortNode], ...] = (self._parameters, self._results)
        for is_output, nodes in enumerate(sides):
            for index, node in enumerate(nodes):
                names = sorted(node._values[0].names)
                graph.label(bool(is_output), index, names, node.friendly_name, str(node.layout))
        return graph

    def _copy_ports(self) -> tuple[list[Parameter], list[Result]]:
        def value(node: Node) -> Value:
            return copy.deepcopy(node._values[0])

        return (
            [Parameter(value(node), node.friendly_name) for node in self._parameters],
            [Result(value(node), node.friendly_name) for node in self._results],
        )

    def clone(self) -> Model:
        model = type(self).__new__(type(self))
        model._set_up(self._graph, *self._copy_ports())
        model.friendly_name, model._file = self.friendly_name, self._file
        model.rt_info = copy.deepcopy(self.rt_info)
        return model

    def __deepcopy__(self, memo: object) -> Model:
        return self.clone()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *details: object) -> None:
        return None

    def reshape(self, partial_shapes: Any) -> None:
        """Takes shapes by name, index or port; one shape for a lone input; or a list of all."""
        if not isinstance(partial_shapes, Mapping):
            if len(self._inputs) > 1 and isinstance(partial_shapes, list):
                partial_shapes = dict(zip(self._inputs, partial_shapes, strict=True))
            else:
                partial_shapes = {None: partial_shapes}
        shapes = [port._value.shape for port in self._inputs]
        for key, shape in partial_shapes.items():
            shapes[find_port(self._inputs, key, "input")] = PartialShape(shape)
        if shapes == [port._value.shape for port in self._inputs]:
            return  # and the outputs keep the sizes that the file declares
        with engine_errors():
            graph = self._graph.copy()
            hidden = [node._values[0].shape for node in self._variables]
            graph.reshape([shape._for_engine() for shape in shapes + hidden])
        for port, shape in zip(self._inputs, shapes, strict=True):
            port._value.shape = shape
        self._adopt(graph)

    def add_outputs(self, outputs: Any) -> list[Output]:
        """Takes outputs of the nodes in get_ordered_ops, or (node name, index) pairs."""
        sources = [
            self._find_source(key) for key in (outputs if isinstance(outputs, list) else [outputs])
        ]
        known = [result.input_value(0) for result in self._results]
        added = [source for source in dict.fromkeys(sources) if source not in known]
        assigned = [
            self._listing.source_of_result(len(known) + i) for i in range(len(self._variables))
        ]
        graph = build_graph(
            self.friendly_name, self._parameters + self._variables, known + added + assigned
        )
        for index, node in enumerate(self._variables, len(known) + len(added)):
            graph.label(True, index, [f"{node.friendly_name}.next"], "", "")
        for index, node in enumerate(self._variables, len(self._parameters)):
            graph.label(False, index, [node.friendly_name], node.friendly_name, "")
        self._results += map(_opset.result, added)
        self._outputs = list(map(Output, self._results))
        self._adopt(graph)
        return [self._outputs[(known + added).index(source)] for source in sources]

    def _find_source(self, key: str | tuple[str, int] | Output) -> Output:
        if isinstance(key, Output):
            return key
        if isinstance(key, str):
            index = match_port(self._outputs, key)
            if index is None:
                raise RuntimeError(
                    f"Tensor name {key} was not found: inferq keeps no names of inner tensors. "
                    "Pass (node name, output index) instead"
                )
            return self._results[index].input_value(0)
        # An operator that became several nodes gave its name to all; the last has its result.
        for node in reversed(self.get_ordered_ops()):
            if node.friendly_name == key[0]:
                return node.output(key[1])
        raise RuntimeError(f"Port {key[1]} for operation with name {key[0]} was not found.")

    def get_ordered_ops(self) -> list[Node]:
        return [*self._parameters, *self._variables, *self._listing.inner_nodes(), *self._results]

    get_ops = get_ordered_ops

    def get_parameters(self) -> list[Parameter]:
        return list(self._parameters)

    def get_results(self) -> list[Result]:
        return list(self._results)

    def get_sinks(self) -> list[Node]:
        """An Assign node for each variable. inferq makes them anew for each call."""
        sinks = []
        for index, variable in enumerate(self._variables, len(self._results)):
            source, name = self._listing.source_of_result(index), variable.friendly_name
            sinks.append(Node("Assign", [source], {"variable_id": name}, [source._value], name))
        return sinks

    def get_result(self) -> Result:
        return self._results[find_port(self._outputs, None, "output")]

    def get_parameter_index(self, parameter: Parameter) -> int:
        return self._parameters.index(parameter) if parameter in self._parameters else -1

    def get_output_size(self) -> int:
        return len(self._results)

    def get_output_op(self, index: int) -> Result:
        return self._results[index]

    def get_output_element_type(self, index: int) -> Type:
        return self.output(index).get_element_type()

    def get_output_shape(self, index: int) -> Shape:
        return self.output(index).get_shape()

    def get_output_partial_shape(self, index: int) -> PartialShape:
        return self.output(index).get_partial_shape()

    def is_dynamic(self) -> bool:
        return any(port._value.shape.is_dynamic for port in (*self._inputs, *self._outputs))

    def validate_nodes_and_infer_types(self) -> None:
        """Has no effect: every edit does both."""

    parameters = property(get_parameters)
    results = property(get_results)
    sinks = property(get_sinks)
    result = property(get_result)
    dynamic = property(is_dynamic)

    def __repr__(self) -> str:
        return f"<Model: '{self.friendly_name}'\n{self._describe_ports()}>"


def _batch_axes(model: Model) -> dict[Output, int]:
    layouts = {port: port._value.layout for port in model.inputs}
    axes = {port: at.get_index_by_name("N") for port, at in layouts.items() if at.has_name("N")}
    if not axes:
        raise RuntimeError(
            "Model has no batch: no input has a layout with 'N'. Call set_layout on a parameter"
        )
    return axes


def get_batch(model: Model) -> Dimension:
    sizes = [port._value.shape[axis] for port, axis in _batch_axes(model).items()]
    if not all(map(sizes[0].compatible, sizes)):
        raise RuntimeError(f"Get original batch size fails due to conflicting batches: {sizes}")
    return next((size for size in sizes if size.is_static), sizes[0])


def set_batch(model: Model, batch_size: Dimension | int = -1) -> None:
    shapes = {}
    for port, axis in _batch_axes(model).items():
        shapes[port] = port.get_partial_shape()
        shapes[port][axis] = batch_size
    model.reshape(shapes)
