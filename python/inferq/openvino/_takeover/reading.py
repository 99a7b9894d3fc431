"""From what a program hands to compile_model to inferq's Model, and real ports that describe it."""

from __future__ import annotations

import os
import re
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._entry import Core
from .._model import Model
from .._nodes import Output
from .._shapes import PartialShape
from .._types import Type
from .peer import ov
from .tensors import WIDER

_OLD_VERSION = re.compile(rb'(<net name="[^"]*" version=)"10"')


@dataclass
class Source:
    model: Model
    inputs: list[Any]
    outputs: list[Any]


def _real_port(port: Output, is_output: bool) -> Any:
    element_type = getattr(ov.Type, port.element_type.name)
    node = ov.op.Parameter(element_type, ov.PartialShape(str(port.partial_shape)))
    node.output(0).set_names(port.names)
    node = ov.op.Result(node.output(0)) if is_output else node
    node.set_friendly_name(port.node.friendly_name)
    node.set_layout(ov.Layout(str(port._value.layout)))
    return node.output(0)


def read_file(path: str | os.PathLike[str]) -> Source:
    model = Core().read_model(path)
    if any(port.element_type is Type.bf16 for port in model.inputs + model.outputs):
        raise RuntimeError(f"{path} has a port of bf16")
    inputs = [_real_port(port, False) for port in model.inputs]
    return Source(model, inputs, [_real_port(port, True) for port in model.outputs])


def _with_wide_ports(real: Any) -> Any:
    names = [port.element_type.get_type_name() for port in real.inputs + real.outputs]
    if not WIDER.keys() & names:
        return real
    steps = ov.preprocess.PrePostProcessor(real.clone())
    ports = [
        *map(steps.input, range(len(real.inputs))),
        *map(steps.output, range(len(real.outputs))),
    ]
    for port, name in zip(ports, names, strict=True):
        if name in WIDER:
            port.tensor().set_element_type(getattr(ov.Type, WIDER[name]))
    return steps.build()


def _through_ir(real: Any) -> Model:
    # The serializer takes only paths, and wants the first to end in .xml.
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        xml_path, weights_path = Path(folder, "model.xml"), os.path.join(folder, "model.bin")
        if hasattr(os, "memfd_create"):
            weights = stack.enter_context(open(os.memfd_create("weights"), "rb"))
            weights_path = f"/proc/self/fd/{weights.fileno()}"
        ov.serialize(real, xml_path, weights_path)
        # Reading has already applied version 10's rules for ports, which may have changed since.
        xml = _OLD_VERSION.sub(rb'\1"11"', xml_path.read_bytes(), count=1)
        return Core().read_model(xml, weights_path)


def read_real_model(real: Any) -> Source:
    """`real` must be a clone of the program's, since its ports become the compiled model's."""
    ports = real.inputs + real.outputs
    for port in ports:
        if not port.names:
            port.set_names({port.node.friendly_name})
    model = _through_ir(_with_wide_ports(real))
    for own, port in zip(model.inputs + model.outputs, ports, strict=True):
        name = port.element_type.get_type_name()
        if own.element_type.name != WIDER.get(name, name):
            raise RuntimeError(f"{port.any_name} is {name}, but would be {own.element_type.name}")
        own._value.names, own._value.shape = port.names, PartialShape(str(port.partial_shape))
    return Source(model, real.inputs, real.outputs)
