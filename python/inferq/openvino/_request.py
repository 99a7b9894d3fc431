"""A request: tensors that last from one run to the next."""

from __future__ import annotations

import enum
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from time import perf_counter, sleep
from typing import TYPE_CHECKING, Any, ClassVar

from .._core import Outputs, Request, Token
from ..errors import CancelledError, Error, TimedOutError
from ._errors import engine_errors, translate
from ._model import find_port
from ._monitor import Monitor
from ._nodes import Output
from ._signature import Feed, OVDict, check_tensor
from ._state import VariableState
from ._tensor import Tensor
from ._types import Array

if TYPE_CHECKING:
    from ._compiled import CompiledModel

_BUSY = "Infer Request is busy"

_requests: weakref.WeakSet[InferRequest] = weakref.WeakSet()


def _leave_runs_to_parent() -> None:
    for request in _requests:
        request._leave_run_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_runs_to_parent)


@dataclass
class ProfilingInfo:
    """One step of the compiled model, which may be several fused nodes."""

    class Status(enum.Enum):
        NOT_RUN = 0
        OPTIMIZED_OUT = 1
        EXECUTED = 2

    NOT_RUN: ClassVar[Status] = Status.NOT_RUN
    OPTIMIZED_OUT: ClassVar[Status] = Status.OPTIMIZED_OUT
    EXECUTED: ClassVar[Status] = Status.EXECUTED

    node_name: str
    node_type: str
    exec_type: str
    real_time: timedelta
    cpu_time: timedelta
    status: Status = Status.EXECUTED


class InferRequest:
    """Made by CompiledModel.create_infer_request."""

    _state_type = VariableState
    _is_alone = True  # and not in a queue

    def __init__(self, compiled: CompiledModel) -> None:
        self._compiled = compiled
        self._engine = compiled._engine
        self._signature = compiled._signature
        # Arrays are copied into the request's own tensors, or into one that was set and is in use.
        self._own_inputs = list(map(Tensor._blank, self._signature.inputs))
        self._inputs = list(self._own_inputs)
        self._set_inputs: dict[int, Tensor] = {}
        self._outputs = list(map(Tensor._blank, self._signature.outputs))
        # Until the program holds an output's tensor, a start gives the last results back: the next
        # run then writes into memory that is still in the cache, and not into one buffer a request.
        self._unseen_outputs = [(tensor, tensor._array) for tensor in self._outputs]
        self._set_outputs: dict[int, Tensor] = {}  # of fixed shapes, which the engine writes into
        self._state = self._engine.state() if compiled._variables else None
        self._monitor = Monitor()
        self._token = Token()
        self._callback: Callable[[Any], object] | None = None
        self._is_running = False
        # A run with nobody to call back is collected by whoever asks for it next. That spares a
        # wait the way through the delivery thread.
        self._is_quiet = False
        # Asynchronous runs are numbered from 1. These count the runs that have started, that have
        # reached their callback, and whose callback has returned.
        self._started = self._delivered = self._finished = 0
        self._newest: tuple[int, Request] | None = None
        self._run_error: RuntimeError | None = None
        self._start_time = 0.0
        self.latency = 0.0
        self.userdata: Any = None
        _requests.add(self)

    def _leave_run_to_parent(self) -> None:
        """In a forked child, a run that was in flight reads as cancelled and never calls back."""
        self._monitor.forget_threads()
        self._collect(0)
        if self._is_running:
            self._run_error = translate(CancelledError())
        self._is_running = False
        self._delivered = self._finished = self._started

    def _begin(self, feed: Feed, share: bool) -> tuple[Array, ...]:
        if self._is_running:
            self._check_idle()
        self._is_running = True
        self._token.cancelled = False
        self._run_error = None
        inputs = self._inputs
        try:
            for index, data in feed:
                if isinstance(data, Tensor):
                    inputs[index] = data
                elif share:
                    inputs[index] = Tensor._wrap(data, inputs[index]._type, True)
                else:
                    if inputs[index] is not self._set_inputs.get(index):
                        inputs[index] = self._own_inputs[index]
                    inputs[index]._store(data)
        except BaseException:
            self._is_running = False
            raise
        self._start_time = perf_counter()
        return self._arrays()

    def _arrays(self) -> tuple[Array, ...]:
        return tuple([tensor._array for tensor in self._inputs])

    def _destinations(self) -> list[Array | None] | None:
        if not self._set_outputs:
            return None
        arrays: list[Array | None] = [None] * len(self._outputs)
        for index, tensor in self._set_outputs.items():
            array = tensor._array if tensor._live else None
            # The program may have reshaped it since.
            if array is not None and array.shape == tuple(self._signature.outputs[index].shape):
                arrays[index] = array
        return arrays

    def infer(
        self,
        inputs: Any = None,
        share_inputs: bool = False,
        share_outputs: bool = False,
        *,
        decode_strings: bool = True,
    ) -> OVDict:
        arrays = self._begin(self._signature.prepare(inputs, share_inputs), share_inputs)
        try:
            results = []
            out = self._destinations()
            outputs = self._engine.run(arrays, None, self._token, self._state, out)
            for index, tensor in enumerate(self._outputs):
                array = outputs[index]
                tensor._store(array)
                if share_outputs:
                    results.append(tensor.data if tensor._live else array)
                else:
                    is_spare = tensor._live and not (out and out[index] is array)
                    results.append(array if is_spare else array.copy())
        except Error as error:
            raise translate(error) from error
        finally:
            self._is_running = False
        self.latency = (perf_counter() - self._start_time) * 1000
        return self._signature.make_results(self._signature, results)

    def start_async(
        self, inputs: Any = None, userdata: Any = None, share_inputs: bool = False
    ) -> None:
        self._start(self._signature.prepare(inputs, share_inputs), share_inputs, userdata)

    def _start(self, feed: Feed, share: bool, userdata: Any) -> None:
        arrays = self._begin(feed, share)
        if userdata is not None:
            self.userdata = userdata
        self._newest = None
        for tensor, blank in self._unseen_outputs:
            tensor._array = blank
        self._is_quiet = self._is_alone and not self._callback
        deliver = None if self._is_quiet else self._deliver
        number = self._started = self._started + 1
        try:
            run = self._engine.start(
                arrays, deliver, number, True, None, None, 0, self._state, self._destinations()
            )
        except Error as error:
            self._started -= 1
            self._is_running = False
            raise translate(error) from error
        if number == self._started:  # unless its callback has already started the next
            self._newest = (number, run)
        if self._token.cancelled:
            run.cancel()

    def _deliver(self, outputs: Outputs, number: int, error: Error | None) -> None:
        """Runs for the second time if `_deliver_now` came first."""
        if number <= self._delivered:
            return
        self._delivered = number
        monitor = self._monitor
        try:
            if error is None:
                is_dynamic = self._signature.has_dynamic_output
                try:
                    for index, tensor in enumerate(self._outputs):
                        tensor._store(outputs[index], self._is_alone and is_dynamic[index])
                except RuntimeError as misfit:
                    self._run_error = misfit
            else:
                self._run_error = translate(error)
            self.latency = (perf_counter() - self._start_time) * 1000
            monitor.is_calling = not self._is_quiet
            self._call_back()
        except BaseException as raised:
            self._is_running = self._is_running and self._started > number
            monitor.keep_error(raised)
        monitor.is_calling = False
        if number > self._finished:  # unless the callback forked
            self._finish(number)
        if monitor.waiters:
            monitor.notify()

    def _call_back(self) -> None:
        callback, userdata, failed = self._callback, self.userdata, self._run_error
        self._is_running = False
        if callback and not failed:
            callback(userdata)

    def _finish(self, number: int) -> None:
        self._finished = number

    def _deliver_now(self, block: bool) -> bool:
        """Delivers the newest run ahead of its turn. For the delivery thread alone."""
        if not (newest := self._newest):
            return False
        number, run = newest
        if number <= self._delivered or not (block or run.done()):
            return False
        outputs: Any = None
        failure = None
        try:
            outputs = run.result()
        except Error as error:
            failure = error
        self._deliver(outputs, number, failure)
        return True

    def _collect(self, timeout: float | None) -> bool:
        """Delivers a quiet run on this thread. False if it is still running."""
        if not self._is_quiet or self._delivered >= self._started:
            return True
        if not (newest := self._newest):
            return False
        number, run = newest
        outputs: Any = None
        failure = None
        try:
            outputs = run.result(timeout)
        except TimedOutError:
            return False
        except Error as error:
            failure = error
        self._deliver(outputs, number, failure)
        self.latency = (run.queue_seconds + run.run_seconds) * 1000
        return True

    def _wait(self, timeout: float | None) -> bool:
        number = self._started
        while not self._collect(timeout):
            if timeout is not None:
                return False
            sleep(0)  # another thread is in the middle of starting it
        if not self._monitor.wait(
            lambda: self._finished >= min(number, self._started), [self], timeout
        ):
            return False
        if self._run_error:
            raise self._run_error
        self._monitor.raise_error()
        return True

    def wait(self) -> None:
        """Waits for the run and its callback, and raises the error of either."""
        self._wait(None)

    def wait_for(self, timeout: float) -> bool:
        """The same for at most `timeout` milliseconds. False if no run was ever started."""
        return self._started > 0 and self._wait(None if timeout < 0 else timeout / 1000)

    def cancel(self) -> None:
        # Only blocking runs carry the token, since the engine has to poll a waiting request's.
        self._token.cancelled = True
        if newest := self._newest:
            newest[1].cancel()

    def set_callback(self, callback: Callable[[Any], object], userdata: Any = None) -> None:
        self._check_idle()
        self._callback, self.userdata = callback, userdata

    def _check_idle(self) -> None:
        if self._is_running:
            self._collect(0)
        if self._is_running:
            raise RuntimeError(_BUSY)

    def _tensor_at(self, is_output: bool, index: int) -> Tensor:
        self._check_idle()
        if is_output:
            self._unseen_outputs = []
        return (self._outputs if is_output else self._inputs)[index]

    def _put_tensor(self, is_output: bool, index: int | None, tensor: Tensor) -> None:
        self._check_idle()
        kind = "output" if is_output else "input"
        ports = self._signature.outputs if is_output else self._signature.inputs
        index = find_port(ports, index, kind)
        tensors = self._outputs if is_output else self._inputs
        tensor = self._signature.own_tensor(tensor)
        tensors[index] = check_tensor(tensor, ports[index], index, kind)
        if not is_output:
            self._set_inputs[index] = tensor
        elif not self._signature.has_dynamic_output[index]:
            self._set_outputs[index] = tensor

    def get_tensor(self, name: str | Output) -> Tensor:
        return self._tensor_at(*self._signature.locate(name))

    def get_input_tensor(self, index: int | None = None) -> Tensor:
        return self._tensor_at(False, find_port(self._signature.inputs, index, "input"))

    def get_output_tensor(self, index: int | None = None) -> Tensor:
        return self._tensor_at(True, find_port(self._signature.outputs, index, "output"))

    def set_tensor(self, name: str | Output, tensor: Tensor) -> None:
        self._put_tensor(*self._signature.locate(name), tensor)

    def set_tensors(self, inputs: Mapping[str | Output, Tensor]) -> None:
        for key, tensor in inputs.items():
            self.set_tensor(key, tensor)

    def set_input_tensor(self, index: Any = None, tensor: Any = None) -> None:
        """Takes a tensor, or an index and a tensor."""
        self._put_tensor(False, *((None, index) if tensor is None else (index, tensor)))

    def set_output_tensor(self, index: Any = None, tensor: Any = None) -> None:
        self._put_tensor(True, *((None, index) if tensor is None else (index, tensor)))

    def set_input_tensors(self, inputs: Mapping[int, Tensor]) -> None:
        if isinstance(inputs, Sequence):
            raise RuntimeError("A batch of separate tensors is not supported; concatenate them")
        for index, tensor in inputs.items():
            self._put_tensor(False, index, tensor)

    def set_output_tensors(self, outputs: Mapping[int, Tensor]) -> None:
        for index, tensor in outputs.items():
            self._put_tensor(True, index, tensor)

    @property
    def input_tensors(self) -> list[Tensor]:
        return [self._tensor_at(False, index) for index in range(len(self._inputs))]

    @property
    def output_tensors(self) -> list[Tensor]:
        return [self._tensor_at(True, index) for index in range(len(self._outputs))]

    @property
    def results(self) -> OVDict:
        self._check_idle()
        arrays = [tensor._array.copy() for tensor in self._outputs]
        return self._signature.make_results(self._signature, arrays)

    @property
    def model_inputs(self) -> list[Output]:
        return self._compiled.inputs

    @property
    def model_outputs(self) -> list[Output]:
        return self._compiled.outputs

    def get_compiled_model(self) -> CompiledModel:
        return self._compiled

    def get_profiling_info(self) -> list[ProfilingInfo]:
        """Runs the model once more on the request's inputs, timing each step."""
        self._check_idle()
        with engine_errors():
            steps = self._engine.profile_steps(self._arrays(), self._state)
        times = [timedelta(seconds=step[-1]) for step in steps]
        return [
            ProfilingInfo(name, kind, arithmetic, time, time)
            for (kind, name, _, arithmetic, _, _), time in zip(steps, times, strict=True)
        ]

    profiling_info = property(get_profiling_info)

    def query_state(self) -> list[VariableState]:
        self._check_idle()
        if (state := self._state) is None:
            return []
        return [self._state_type(state, *each) for each in enumerate(self._compiled._variables)]

    def reset_state(self) -> None:
        self._check_idle()
        if self._state is not None:
            self._state.reset()

    def __repr__(self) -> str:
        return f"<InferRequest:\n{self._compiled._describe_ports()}>"
