"""inferq's compiled model, request and queue, taking and giving the real package's values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import _compiled, _queue, _request, _signature, _state
from .._model import PortKey, find_port
from .._nodes import Output
from .._settings import Settings
from .._tensor import Tensor
from .._types import Array
from .peer import ov, passes_for, wrappers
from .properties import real_value
from .reading import Source
from .tensors import WIDER, RealTensor, from_real, to_real

_RealQueue = ov.AsyncInferQueue
# Only OpenVINO's engine can make a ConstOutput. An Output serves wherever one is taken.
_ConstOutput = passes_for(ov.ConstOutput)(ov.Output)
_OVDict = passes_for(wrappers.OVDict)(_signature.OVDict)


def _packed_types(ports: Sequence[Any]) -> dict[int, Any]:
    types = enumerate(port.element_type for port in ports)
    return {index: each for index, each in types if each.get_type_name() in WIDER}


class _Signature(_signature.Signature):
    def __init__(self, inputs: Sequence[Output], outputs: Sequence[Output], real: Source) -> None:
        super().__init__(inputs, outputs)
        self.result_keys, self.make_results = real.outputs, _OVDict
        self.packed_types = _packed_types(real.inputs), _packed_types(real.outputs)
        self._input_index.update((port, index) for index, port in enumerate(real.inputs))
        self.output_index.update((port, index) for index, port in enumerate(real.outputs))

    def own_tensor(self, given: Any) -> Any:
        return from_real(given) if isinstance(given, ov.Tensor) else given


class _PackingSignature(_Signature):
    """For ports of types that NumPy lacks. As in OpenVINO, their arrays hold the raw bits."""

    def __init__(self, inputs: Sequence[Output], outputs: Sequence[Output], real: Source) -> None:
        super().__init__(inputs, outputs, real)
        self.make_results = _PackingSignature._pack  # type: ignore[assignment]

    def _pack(self, arrays: Sequence[Array]) -> _signature.OVDict:
        packed = list(arrays)
        for index, packed_type in self.packed_types[True].items():
            wide = Tensor._wrap(arrays[index], self.outputs[index].element_type, True)
            packed[index] = to_real(wide, packed_type).real.data
        return _OVDict(self, packed)

    def _convert(self, index: int, data: Any, share: bool) -> Array | Tensor:
        packed_type = self.packed_types[False].get(index)
        if packed_type is not None and isinstance(data, np.ndarray):
            bits = np.array(data, order="C")
            if bits.itemsize == packed_type.size:
                fixed = self._fixed_shapes[index] if packed_type.bitwidth < 8 else None
                real = ov.Tensor(packed_type, list(fixed or bits.shape))
                real.data[...] = bits.view(real.data.dtype)
                data = real
        return super()._convert(index, data, share)


@passes_for(ov._pyopenvino.VariableState)
class _VariableState(_state.VariableState):
    @property
    def state(self) -> Any:
        return to_real(super().state).real

    @state.setter
    def state(self, tensor: Any) -> None:
        self._assign(from_real(tensor)._array)


@passes_for(ov.InferRequest)
class _InferRequest(_request.InferRequest):
    _signature: _Signature
    _state_type = _VariableState

    def _tensor_at(self, is_output: bool, index: int) -> Any:
        """A tensor becomes a real one when the program first asks for it, and stays so."""
        tensors = self._outputs if is_output else self._inputs
        held = tensors[index]
        if isinstance(held, RealTensor) and not is_output:
            self._check_idle()
            return held.real
        tensor = super()._tensor_at(is_output, index)
        if isinstance(tensor, RealTensor):
            return tensor.real
        shown = to_real(tensor, self._signature.packed_types[is_output].get(index))
        if tensor is held:
            tensors[index] = shown
            if not is_output and held is self._own_inputs[index]:
                self._own_inputs[index] = shown
        return shown.real

    def get_profiling_info(self) -> list[Any]:
        reports = []
        for step in super().get_profiling_info():
            reports.append(ov.ProfilingInfo())
            for name, value in (vars(step) | {"status": ov.ProfilingInfo.EXECUTED}).items():
                setattr(reports[-1], name, value)
        return reports

    profiling_info = property(get_profiling_info)


@passes_for(ov.CompiledModel)
class CompiledModel(_compiled.CompiledModel):
    """`on_peer` compiles the same model with OpenVINO, given the reason why that is needed."""

    def __init__(self, source: Source, settings: Settings, on_peer: Callable[[str], Any]) -> None:
        super().__init__(source.model, settings, {"CPU": settings})
        ports = source.inputs + source.outputs
        for port in ports:
            port.__class__ = _ConstOutput
        kind = _PackingSignature if _packed_types(ports) else _Signature
        self._signature = kind(self._inputs, self._outputs, source)
        self._real_inputs, self._real_outputs = source.inputs, source.outputs
        self._on_peer = on_peer

    @property
    def inputs(self) -> list[Any]:
        return list(self._real_inputs)

    @property
    def outputs(self) -> list[Any]:
        return list(self._real_outputs)

    def input(self, index: PortKey = None, *, tensor_name: str | None = None) -> Any:
        return self._real_inputs[find_port(self._inputs, tensor_name or index, "input")]

    def output(self, index: PortKey = None, *, tensor_name: str | None = None) -> Any:
        return self._real_outputs[find_port(self._outputs, tensor_name or index, "output")]

    def create_infer_request(self) -> _InferRequest:
        return _InferRequest(self)

    def get_property(self, property: str) -> Any:
        return real_value(property, super().get_property(property))

    def export_model(self, *stream: Any, **keywords: Any) -> Any:
        return self._on_peer("inferq exports no compiled models").export_model(*stream, **keywords)

    def get_runtime_model(self) -> Any:
        return self._on_peer("inferq has no graph of OpenVINO's kernels").get_runtime_model()


class _Slot(_InferRequest, _queue._Slot):
    pass


class _OrderedSlot(_InferRequest, _queue._OrderedSlot):
    pass


class _Queue(_queue.AsyncInferQueue):
    _slot_type, _ordered_slot_type = _Slot, _OrderedSlot


class AsyncInferQueue:
    """A queue of whichever engine has the model."""

    def __init__(self, model: Any, jobs: int = 0) -> None:
        self.__queue: Any = (_Queue if isinstance(model, CompiledModel) else _RealQueue)(
            model, jobs
        )

    def start_async(
        self, inputs: Any = None, userdata: Any = None, share_inputs: bool = False
    ) -> None:
        self.__queue.start_async(inputs, userdata, share_inputs)

    def get_idle_request_id(self) -> int:
        return int(self.__queue.get_idle_request_id())

    def is_ready(self) -> bool:
        return bool(self.__queue.is_ready())

    def wait_all(self) -> None:
        self.__queue.wait_all()

    def set_callback(self, callback: _queue.Callback) -> None:
        self.__queue.set_callback(callback)

    @property
    def userdata(self) -> list[Any]:
        return list(self.__queue.userdata)

    def __len__(self) -> int:
        return len(self.__queue)

    def __iter__(self) -> Iterator[Any]:
        yield from self.__queue

    def __getitem__(self, index: int) -> Any:
        return self.__queue[index]

    def __repr__(self) -> str:
        return repr(self.__queue)
