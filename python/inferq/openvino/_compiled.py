"""A model that is ready to run."""

from __future__ import annotations

from typing import Any

from .. import _core
from ..errors import Error
from ._absent import absent
from ._devices import engine_device
from ._errors import engine_errors, translate
from ._model import HasPorts, Model
from ._nodes import ConstOutput, Output
from ._request import InferRequest
from ._settings import (
    DEFAULTS,
    LEGACY_KEYS,
    Config,
    Settings,
    asks_for_one_stream,
    precision_type,
    resolve_precision,
    resolve_rounding,
    resolve_streams,
)
from ._signature import OVDict, Signature
from ._state import VariableState
from ._tensor import Tensor
from ._types import Array

# Programs ask for whole rows with the largest 64-bit number.
_LARGEST_GROUP = 1 << 30


class CompiledModel(HasPorts):
    """Made by Core.compile_model. Any number of threads may call a stateless one."""

    def __init__(self, model: Model, settings: Settings, devices: dict[str, Settings]) -> None:
        pool_size = _core.thread_count()
        threads = min(settings.get("INFERENCE_NUM_THREADS") or pool_size, pool_size)
        precision = resolve_precision(settings)
        is_on_cpu = model._file is None or list(devices) == ["CPU"]
        cache, group = resolve_rounding(settings if is_on_cpu else {})
        limit = threads if threads < pool_size else 0
        with engine_errors():
            if model._file is None or is_on_cpu:
                graph = model._labelled_graph()
                self._engine = graph.compile(
                    precision, limit, True, cache.name, min(group, _LARGEST_GROUP)
                )
            else:
                device = engine_device(devices)
                self._engine = _core.Model(model._file, device, precision, limit)
        parameters, results = model._copy_ports()
        self._inputs = list(map(ConstOutput, parameters))
        self._outputs = list(map(ConstOutput, results))
        self._signature = Signature(self._inputs, self._outputs)
        self._latest_inputs: list[Array] = [Tensor._blank(port)._array for port in self._inputs]
        self._variables = list(map(Output, model._variables))
        self._infer_request: InferRequest | None = None

        streams, requests = resolve_streams(settings, threads, self._engine.default_depth)
        self._has_one_stream = asks_for_one_stream(settings) and len(devices) == 1
        found = {**DEFAULTS, **settings}
        self._properties: Settings = {
            "NETWORK_NAME": model.friendly_name,
            "OPTIMAL_NUMBER_OF_INFER_REQUESTS": requests,
            "EXECUTION_DEVICES": list(devices),
            "LOADED_FROM_CACHE": False,
            **found,
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": precision_type(precision or self._engine.precision),
            "KV_CACHE_PRECISION": cache,
            "KEY_CACHE_PRECISION": cache,
            "VALUE_CACHE_PRECISION": cache,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": group,
            # Unlike its Core, OpenVINO's compiled model gives these three as text.
            "PERF_COUNT": "YES" if found["PERF_COUNT"] else "NO",
            "PERFORMANCE_HINT": found["PERFORMANCE_HINT"].name,
            "PERFORMANCE_HINT_NUM_REQUESTS": str(found["PERFORMANCE_HINT_NUM_REQUESTS"]),
        }

    def __call__(
        self,
        inputs: Any = None,
        share_inputs: bool = True,
        share_outputs: bool = False,
        *,
        decode_strings: bool = True,
    ) -> OVDict:
        if self._variables:
            return self._request().infer(inputs, share_inputs)
        signature, arrays = self._signature, self._latest_inputs.copy()
        for index, data in signature.prepare(inputs, share_inputs):
            arrays[index] = data._array if isinstance(data, Tensor) else data
        self._latest_inputs = arrays
        try:
            return signature.make_results(signature, self._engine.run(tuple(arrays)).values())
        except Error as error:
            raise translate(error) from error

    def _request(self) -> InferRequest:
        """The one that keeps a stateful model's variables from call to call."""
        self._infer_request = self._infer_request or self.create_infer_request()
        return self._infer_request

    def query_state(self) -> list[VariableState]:
        return self._request().query_state()

    def reset_state(self) -> None:
        self._request().reset_state()

    def create_infer_request(self) -> InferRequest:
        return InferRequest(self)

    def infer_new_request(self, inputs: Any = None) -> OVDict:
        return self.create_infer_request().infer(inputs)

    def get_property(self, property: str) -> Any:
        if property == "SUPPORTED_PROPERTIES":
            return dict.fromkeys(["SUPPORTED_PROPERTIES", *self._properties], "RO")
        key = LEGACY_KEYS.get(property, property)
        if key not in self._properties:
            raise RuntimeError(f"Unsupported property: {key}")
        return self._properties[key]

    get_metric = get_config = get_property

    def set_property(self, properties: Config) -> None:
        raise RuntimeError(
            "It's not possible to set property of an already compiled model. "
            "Pass it to compile_model"
        )

    export_model = absent("CompiledModel.export_model")
    get_runtime_model = absent("CompiledModel.get_runtime_model")

    def release_memory(self) -> None:
        """Has no effect: the engine returns idle memory by itself."""

    def __repr__(self) -> str:
        return f"<CompiledModel:\n{self._describe_ports()}>"
