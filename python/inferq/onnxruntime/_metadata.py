"""What a session tells about its model."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from .. import _core
from ._options import GraphOptimizationLevel, SessionOptions
from ._types import port_type_name

# What ONNX Runtime reports for a model that states no version.
_NO_VERSION = 2**63 - 1

# How PyTorch and ONNX name a size that ONNX's shape inference could not find.
_UNINFERRED = re.compile(r".*_dim_\d+|unk__\d+")


@dataclass(frozen=True, eq=False)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def describe_ports(
    model: _core.Model, ports: Iterable[_core.Port], options: SessionOptions
) -> list[NodeArg]:
    """A size that is fixed by its denotation in an input is fixed wherever it has the same name."""
    named = dict(options.fixed_sizes)
    for port in model.inputs:
        for size, fixed in zip(port.shape or (), _shape(port, {}, options), strict=True):
            if isinstance(size, str) and isinstance(fixed, int):
                named.setdefault(size, fixed)
    return [
        NodeArg(port.name, port_type_name(port.type), _shape(port, named, options))
        for port in ports
    ]


def _shape(
    port: _core.Port, named: Mapping[str, int], options: SessionOptions
) -> list[int | str | None]:
    sizes = _sizes(port, options)
    return [
        size
        if isinstance(size, int)
        else named.get(size or "", options.denoted_sizes.get(denotation.lower(), size))
        for size, denotation in zip(sizes, port.denotations or [""] * len(sizes), strict=True)
    ]


def _sizes(port: _core.Port, options: SessionOptions) -> Sequence[int | str | None]:
    """As in ONNX Runtime, what the file declares stands wherever inference leaves a size open."""
    if port.shape is None or len(port.shape) != len(port.declared_shape):
        return port.declared_shape if port.shape is None else port.shape
    # Exporters open a model unoptimized to look for such names, and write the sizes into the file.
    is_as_written = int(options.graph_optimization_level) == GraphOptimizationLevel.ORT_DISABLE_ALL
    return [
        inferred
        if isinstance(inferred, int)
        and not (is_as_written and _UNINFERRED.fullmatch(str(declared)))
        else declared
        for inferred, declared in zip(port.shape, port.declared_shape, strict=True)
    ]


def describe_model(model: _core.Model) -> ModelMetadata:
    entries = model.metadata
    entries.pop("onnx.producer_version", None)
    return ModelMetadata(
        producer_name=entries.pop("onnx.producer_name", ""),
        graph_name=model.name,
        domain=entries.pop("onnx.domain", ""),
        description=entries.pop("onnx.doc_string", ""),
        graph_description=entries.pop("onnx.graph_doc_string", ""),
        version=int(entries.pop("onnx.model_version", _NO_VERSION)),
        custom_metadata_map=entries,
    )
