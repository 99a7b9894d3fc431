"""Loading a model, and the ways to run it that are built on the extension's."""

import enum
import logging
import os
import sys
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from . import _core
from ._devices import DeviceReport
from ._future import Future
from ._recipe import Recipe, Source, locate
from .errors import InvalidArgumentError

_IDENTITY_BYTES = 16

_log = logging.getLogger("inferq")


class Priority(enum.IntEnum):
    """A waiting request starts before any of a lower priority, whatever its model."""

    LOW = -1
    NORMAL = 0
    HIGH = 1


class Step(NamedTuple):
    """One step of a profile: a node, or several that were fused."""

    kind: str
    name: str
    note: str
    arithmetic: str
    operations: float
    seconds: float


class Model(_core.Model):
    """A compiled model. Any thread may use it; calling it runs it and gives its `Outputs`."""

    __slots__ = ("__weakref__", "_identity", "_recipe")
    _identity: bytes
    _recipe: Recipe

    def __new__(
        cls,
        source: Source,
        device: str = "cpu",
        precision: str | None = None,
        threads: int | None = None,
        weights: Source | None = None,
        kv_cache: str = "f32",
        activation_group: int = 0,
    ) -> "Model":
        graph, kept_graph = locate(source, with_companions=weights is None)
        tensors, kept_tensors = (None, None) if weights is None else locate(weights)
        start = time.perf_counter()
        self = super().__new__(
            cls, graph, device, precision, threads, tensors, kv_cache, activation_group
        )
        precision = precision or self.precision
        self._recipe = Recipe(
            kept_graph, device, precision, threads, kept_tensors, kv_cache, activation_group
        )
        self._identity = os.urandom(_IDENTITY_BYTES)
        _loaded[self._identity] = self
        _log.info("loaded %s in %.3g s", self._recipe.describe(), time.perf_counter() - start)
        return self

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Refuses new runs, and frees the model once those under way have ended."""
        super().close()
        self._recipe = self._recipe.without_bytes()

    def __copy__(self) -> "Model":
        """Shares the weights, and is closed separately."""
        copy = self._share()
        copy._identity, copy._recipe = self._identity, self._recipe
        return copy

    def __reduce__(self) -> tuple[object, ...]:
        if self.closed:
            raise InvalidArgumentError("the model is closed")
        return _unpickle, (type(self), self._identity, tuple(self._recipe))

    def __repr__(self) -> str:
        ports = (
            "closed" if self.closed else f"{_describe(self.inputs)} -> {_describe(self.outputs)}"
        )
        return f"<inferq.Model {self._recipe.describe()}: {ports}>"

    def submit(
        self,
        inputs: object,
        timeout: float | None = None,
        share_inputs: bool = False,
        priority: Priority = Priority.NORMAL,
        state: _core.State | None = None,
        out: object = None,
    ) -> Future:
        """Starts a run and returns at once. The run is given up after `timeout` seconds."""
        return Future(self, inputs, timeout, share_inputs, priority, state, out)

    def map(
        self,
        iterable: Iterable[object],
        depth: int | None = None,
        share_inputs: bool = False,
        priority: Priority = Priority.NORMAL,
    ) -> Iterator[_core.Outputs]:
        """Gives each item's outputs in order, keeping up to `depth` runs in flight."""
        if depth is not None and depth < 0:
            raise InvalidArgumentError(
                f"the depth is {depth}; give a positive number, or None for the default"
            )
        return self._pipeline(iter(iterable), depth or self.default_depth, share_inputs, priority)

    def profile(self, inputs: object, state: _core.State | None = None) -> list[Step]:
        """Runs the model once and times each step. A state stays as it was."""
        return [Step(*step) for step in self.profile_steps(inputs, state)]

    def devices(self) -> list[DeviceReport]:
        """What the model is on, with each device's counts so far."""
        return [DeviceReport(*report) for report in self.device_reports()]

    def _pipeline(
        self, items: Iterator[object], depth: int, share_inputs: bool, priority: Priority
    ) -> Iterator[_core.Outputs]:
        pending: deque[_core.Request] = deque()
        failure = None
        try:
            while True:
                try:
                    item = next(items)
                    pending.append(self.start(item, None, None, share_inputs, None, None, priority))
                except StopIteration:
                    break
                except Exception as error:
                    # The results of the items before a bad one come first, as in a plain loop.
                    failure = error
                    break
                if len(pending) == depth:
                    yield _take_oldest(pending)
            while pending:
                yield _take_oldest(pending)
        finally:
            for request in pending:
                request.cancel()
        if failure is not None:
            raise failure


# A model is immutable, so a process that has it already, as a forked one may, loads no second copy.
_loaded: weakref.WeakValueDictionary[bytes, Model] = weakref.WeakValueDictionary()

# A pool sends the model along with every task, so its worker holds on to the last one.
_kept_by_worker: deque[Model] = deque(maxlen=1)


def _unpickle(cls: type[Model], identity: bytes, recipe: Recipe) -> Model:
    known = _loaded.get(identity)
    if known is not None and not known.closed:
        return known.__copy__()
    model = _loaded[identity] = cls(*recipe)
    model._identity = identity
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        _kept_by_worker.append(model)
        return model.__copy__()
    return model


def _describe(ports: Iterable[_core.Port]) -> str:
    return ", ".join(f"{port.name} {port.type} {port.shape}" for port in ports)


def _take_oldest(pending: deque[_core.Request]) -> _core.Outputs:
    """The request stays pending during the wait, so that an interruption cancels it too."""
    outputs = pending[0].result()
    pending.popleft()
    return outputs


def load(
    path_or_bytes: Source,
    device: str = "cpu",
    precision: str | None = None,
    threads: int | None = None,
    weights: Source | None = None,
    kv_cache: str = "f32",
    activation_group: int = 0,
) -> Model:
    """Reads and compiles an ONNX or OpenVINO IR model: a path, bytes or "hf://owner/repo/file".

    `device` may name a provider, as in "ort:cuda", or several devices: see docs/devices.md.
    `precision="i16"` or `"bf16"` lets products round their operands; the default is
    INFERQ_PRECISION, or else `"f32"`. `threads` limits how many threads one
    request is split over; several requests use every core regardless. `weights` is an IR's .bin,
    or the folder of an ONNX model's external data; by default they are beside the model.
    `kv_cache="f16"` or `"u8"` rounds the keys and values that a state holds. `activation_group`
    lets matrix multiplications with quantized weights round their activations to int8, with a
    scale for each group of that many.
    """
    return Model(path_or_bytes, device, precision, threads, weights, kv_cache, activation_group)
