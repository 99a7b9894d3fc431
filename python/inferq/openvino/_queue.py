"""A fixed set of requests that are handed out in turn. The engine decides when each runs."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from .._core import Outputs, defer
from ..errors import Error
from ._compiled import CompiledModel
from ._monitor import Monitor
from ._request import InferRequest
from ._signature import Feed
from ._tensor import Tensor

Callback = Callable[[InferRequest, Any], object]


class _SlotState(Monitor):
    """What a queue's slots share. It holds numbers and not slots, so that there is no cycle."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.idle = deque(range(count))
        # Jobs that the queue's own callback submitted while no slot was idle.
        self.backlog: deque[tuple[Feed, bool, Any]] = deque()
        self.callback: Callback | None = None


class _Slot(InferRequest):
    _monitor: _SlotState
    _is_alone = False

    def __init__(self, compiled: CompiledModel, state: _SlotState, number: int) -> None:
        super().__init__(compiled)
        self._monitor = state
        self._number = number

    def _leave_run_to_parent(self) -> None:
        super()._leave_run_to_parent()
        state = self._monitor
        state.backlog.clear()
        if self._number not in state.idle:
            state.idle.append(self._number)

    def _start_claimed(self, feed: Feed, share: bool, userdata: Any) -> None:
        """Gives the slot back if the job is refused."""
        state, started = self._monitor, self._started
        self.userdata = userdata
        try:
            self._start(feed, share, None)
        except BaseException:
            if self._started == started:
                state.idle.appendleft(self._number)
                state.notify()
            raise

    def start_async(
        self, inputs: Any = None, userdata: Any = None, share_inputs: bool = False
    ) -> None:
        feed = self._signature.prepare(inputs, share_inputs)
        state = self._monitor
        try:
            state.idle.remove(self._number)
        except ValueError:
            if self._is_running or not state.in_own_callback():
                raise RuntimeError("Infer Request is busy") from None
            state.backlog.appendleft((feed, share_inputs, userdata))
        else:
            self._start_claimed(feed, share_inputs, userdata)

    def set_callback(self, callback: Callable[[Any], object], userdata: Any = None) -> None:
        raise RuntimeError("This request belongs to a queue; call set_callback on the queue")

    def _call_back(self) -> None:
        self._is_running = False
        state = self._monitor
        if self._run_error:
            state.keep_error(self._run_error)
        elif state.callback:
            state.callback(self, self.userdata)

    def _finish(self, number: int) -> None:
        state = self._monitor
        while state.backlog:
            feed, share, self.userdata = state.backlog.popleft()
            try:
                self._start(feed, share, None)
            except Exception as error:
                state.keep_error(error)
            else:
                self._finished = number
                return
        self._finished = number
        state.idle.append(self._number)

    def _tensor_at(self, is_output: bool, index: int) -> Tensor:
        """What a callback takes stays as it is, whatever later jobs do."""
        if self._is_running or not self._monitor.in_own_callback():
            return super()._tensor_at(is_output, index)
        if is_output:
            tensor = self._outputs[index]
            array = tensor._array.copy() if tensor._live else tensor._array
            return Tensor._wrap(array, tensor._type, True)
        tensor = self._inputs[index]
        if tensor is not self._own_inputs[index]:
            return tensor
        tensor._let_go()
        return Tensor._wrap(tensor._array, tensor._type, True)


class _OrderedSlot(_Slot):
    """On one stream, OpenVINO ends jobs in the order of their submission, and programs count on
    that for their callbacks and slots. Here the jobs overlap, so one that ends early is held."""

    def __init__(
        self, compiled: CompiledModel, state: _SlotState, number: int, started: deque[_OrderedSlot]
    ) -> None:
        super().__init__(compiled, state, number)
        self._undelivered = started  # shared by the queue's slots; the oldest job comes first
        self._held: tuple[Outputs, int, Error | None] | None = None

    def _leave_run_to_parent(self) -> None:
        super()._leave_run_to_parent()
        self._undelivered.clear()
        self._held = None

    def _start(self, feed: Feed, share: bool, userdata: Any) -> None:
        self._check_idle()
        started = self._started
        self._undelivered.append(self)
        try:
            super()._start(feed, share, userdata)
        except BaseException:
            if self._started == started:
                self._undelivered.remove(self)
                defer(self._deliver_held)
            raise

    def _deliver(self, outputs: Outputs, number: int, error: Error | None) -> None:
        if number > self._delivered:
            self._held = outputs, number, error
            self._deliver_held()

    def _deliver_held(self) -> None:
        line = self._undelivered
        while line and (ending := (slot := line[0])._held):
            line.popleft()
            slot._held = None
            _Slot._deliver(slot, *ending)

    def _deliver_now(self, block: bool) -> bool:
        return _Slot._deliver_now(self._undelivered[0] if self._undelivered else self, block)


class AsyncInferQueue:
    """Any number of threads, and the callback itself, may submit."""

    _slot_type, _ordered_slot_type = _Slot, _OrderedSlot

    def __init__(self, model: CompiledModel, jobs: int = 0) -> None:
        if not isinstance(model, CompiledModel):
            raise TypeError(f"AsyncInferQueue takes what compile_model gives, not {type(model)}")
        if jobs < 0:
            raise TypeError(f"jobs is {jobs}; pass a positive number, or 0 for the optimal one")
        count = jobs or model.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self._state = _SlotState(count)
        is_ordered = count > 1 and model._has_one_stream
        started: deque[_OrderedSlot] = deque()
        self._slots = [
            self._ordered_slot_type(model, self._state, number, started)
            if is_ordered
            else self._slot_type(model, self._state, number)
            for number in range(count)
        ]
        self._prepare = model._signature.prepare

    def start_async(
        self, inputs: Any = None, userdata: Any = None, share_inputs: bool = False
    ) -> None:
        """Waits for an idle slot. In the queue's own callback, takes the next to become idle."""
        state = self._state
        feed = self._prepare(inputs, share_inputs)
        while True:
            if state.error is not None:
                state.raise_error()
            try:
                slot = self._slots[state.idle.popleft()]
                break
            except IndexError:
                pass
            if state.in_own_callback():
                state.backlog.append((feed, share_inputs, userdata))
                return
            state.wait(state.idle.__len__, self._slots)
        slot._start_claimed(feed, share_inputs, userdata)

    def get_idle_request_id(self) -> int:
        """The slot that the next start_async will use. Waits for one, but reserves nothing."""
        state = self._state
        while True:
            state.wait(state.idle.__len__, self._slots)
            state.raise_error()
            try:
                return state.idle[0]
            except IndexError:  # another producer was quicker
                pass

    def is_ready(self) -> bool:
        self._state.raise_error()
        return bool(self._state.idle)

    def wait_all(self) -> None:
        """Waits for all runs and callbacks, then raises the first error of any, once."""
        state = self._state
        state.wait(lambda: len(state.idle) == len(self._slots), self._slots)
        state.raise_error()

    def set_callback(self, callback: Callback) -> None:
        for slot in self._slots:
            slot._check_idle()
        self._state.callback = callback

    @property
    def userdata(self) -> list[Any]:
        return [slot.userdata for slot in self._slots]

    def __len__(self) -> int:
        return len(self._slots)

    def __iter__(self) -> Iterator[InferRequest]:
        return iter(self._slots)

    def __getitem__(self, index: int) -> InferRequest:
        return self._slots[index]

    def __repr__(self) -> str:
        return f"<AsyncInferQueue: {len(self)} jobs>"
