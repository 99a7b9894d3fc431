"""Each Python API behind one interface. A peer and its drop-in replacement share a driver."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

from bench.inputs import Feed
from bench.setups import Setup

Requests = Iterator[tuple[int, Feed]]
# Takes a request's outputs, which are indexable by position and valid during the call only, and
# its number.
Deliver = Callable[[Any, int], None]


class Driver(Protocol):
    """A loaded model. `run` is the engine's own blocking call, with no Python in between."""

    @property
    def run(self) -> Callable[[Feed], Any]: ...

    def stream(self, requests: Requests, deliver: Deliver) -> None:
        """Keeps requests in flight until all are delivered. Several threads may draw them."""


class Completions:
    """A callback that delivers results, and keeps failures for the thread that waits."""

    def __init__(self, deliver: Deliver) -> None:
        self._deliver = deliver
        self._failure: object = None

    def on_done(self, outputs: Any, number: int, error: object) -> None:
        if error:
            self._failure = error
        else:
            self._deliver(outputs, number)

    def raise_any_failure(self) -> None:
        if self._failure:
            raise RuntimeError(f"a request failed: {self._failure}")


class NativeDriver:
    """inferq's own API."""

    def __init__(self, inferq: ModuleType, setup: Setup, path: Path, share_inputs: bool) -> None:
        self.run = inferq.load(
            path, setup.device or "cpu", precision=setup.precision, threads=setup.threads
        )
        self._queue = inferq.Queue(self.run, depth=setup.depth)
        self._share_inputs = share_inputs

    def stream(self, requests: Requests, deliver: Deliver) -> None:
        completions = Completions(deliver)
        for number, feed in requests:
            self._queue.submit(feed, completions.on_done, number, share_inputs=self._share_inputs)
        self._queue.wait_all()
        completions.raise_any_failure()


class SessionDriver:
    """ONNX Runtime's API, which always shares its inputs."""

    def __init__(self, onnxruntime: ModuleType, setup: Setup, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        if setup.threads is not None:
            options.intra_op_num_threads = setup.threads
        if setup.device:
            options.add_session_config_entry("inferq.device", setup.device)
        providers = [setup.provider]
        self._session = onnxruntime.InferenceSession(str(path), options, providers=providers)
        if self._session.get_providers()[0] != setup.provider:
            raise RuntimeError(f"{setup.provider} is not installed")
        self.run = partial(self._session.run, None)
        self._setup = setup
        self._callers = ThreadPoolExecutor(setup.callers)

    def stream(self, requests: Requests, deliver: Deliver) -> None:
        if self._setup.run_async:
            self._stream_by_run_async(requests, deliver)
            return

        def call() -> None:
            for number, feed in requests:
                deliver(self.run(feed), number)

        for caller in [self._callers.submit(call) for _ in range(self._setup.callers)]:
            caller.result()

    def _stream_by_run_async(self, requests: Requests, deliver: Deliver) -> None:
        """Gives each request an event, and waits for the oldest when enough are outstanding."""
        completions = Completions(deliver)

        def on_done(outputs: Any, user_data: tuple[int, threading.Event], error: str) -> None:
            completions.on_done(outputs, user_data[0], error)
            user_data[1].set()

        outstanding: deque[threading.Event] = deque()
        for number, feed in requests:
            if len(outstanding) == self._setup.depth:
                outstanding.popleft().wait()
            outstanding.append(threading.Event())
            self._session.run_async(None, feed, on_done, (number, outstanding[-1]))
        for event in outstanding:
            event.wait()
        completions.raise_any_failure()


class OpenVinoDriver:
    """OpenVINO's API. Results in the queue are read in place, which is its fastest way."""

    def __init__(self, openvino: ModuleType, setup: Setup, path: Path, share_inputs: bool) -> None:
        config: dict[str, object] = {"PERFORMANCE_HINT": setup.hint}
        if setup.precision not in (None, "i16"):
            config["INFERENCE_PRECISION_HINT"] = setup.precision
        if setup.threads is not None:
            config["INFERENCE_NUM_THREADS"] = setup.threads
        compiled = openvino.Core().compile_model(str(path), "CPU", config)
        request = compiled.create_infer_request()
        self.run = partial(request.infer, share_inputs=True, share_outputs=share_inputs)
        self._queue = openvino.AsyncInferQueue(compiled, setup.depth)
        self._share_inputs = share_inputs

    def stream(self, requests: Requests, deliver: Deliver) -> None:
        def on_done(request: Any, number: int) -> None:
            deliver([tensor.data for tensor in request.output_tensors], number)

        self._queue.set_callback(on_done)
        for number, feed in requests:
            self._queue.start_async(feed, number, share_inputs=self._share_inputs)
        self._queue.wait_all()


def load(module: ModuleType, setup: Setup, path: Path, share_inputs: bool) -> Driver:
    """Loads a model through the API that the set-up's module offers."""
    if setup.module.endswith("onnxruntime"):
        return SessionDriver(module, setup, path)
    if setup.module.endswith("openvino"):
        return OpenVinoDriver(module, setup, path, share_inputs)
    return NativeDriver(module, setup, path, share_inputs)
