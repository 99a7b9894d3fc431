"""The C extension. Failures of the engine raise the classes of `inferq.errors`."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, final, overload

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from .errors import Error

Array: TypeAlias = NDArray[Any]

# A dict by name, a tuple in the model's order, or the only input. Arrays are never cast.
Inputs: TypeAlias = Any

# The caller's arrays for the outputs: a dict by name, a tuple in their order, or the first.
Out: TypeAlias = Any

# Takes the outputs or None, the user data, and None or the error.
Callback: TypeAlias = Callable[[Any, Any, Error | None], object]

version: str

def instruction_set() -> str: ...
def device_name(index: int, /) -> str | None: ...
def check_device(device: str, /) -> str | None: ...
def thread_count() -> int: ...
def metrics() -> str: ...
def start_trace() -> None: ...
def stop_trace(path: bytes, /) -> None: ...
def set_watchdog(seconds: float | None, /) -> None: ...
def memory_held() -> int: ...
def memory_limit() -> int: ...
def set_memory_limit(size: int | None, /) -> None: ...
def in_callback() -> bool:
    """Whether this is the delivery thread, where waiting for a callback would never end."""

def defer(function: Callable[[], object], /) -> None:
    """Calls `function` on the delivery thread, in turn with the callbacks."""

def wait_until(topic: object, is_ready: Callable[[], object], timeout: float | None, /) -> bool:
    """Asks `is_ready` again whenever `topic` is notified. False if the time ran out."""

def notify(topic: object, /) -> None:
    """A callback's notification is put off until those who wait can have the GIL."""

@final
class Port:
    @property
    def name(self) -> str: ...
    @property
    def names(self) -> tuple[str, ...]: ...
    @property
    def type(self) -> str: ...
    @property
    def dtype(self) -> np.dtype[Any] | None: ...
    @property
    def shape(self) -> tuple[int | str | None, ...] | None: ...
    @property
    def denotations(self) -> tuple[str, ...] | None: ...
    @property
    def declared_shape(self) -> tuple[int | str | None, ...]: ...

@final
class Outputs:
    """A run's arrays, by position or name. Iteration gives the arrays."""

    @overload
    def __getitem__(self, key: int | str, /) -> Array: ...
    @overload
    def __getitem__(self, key: slice, /) -> list[Array]: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Array]: ...
    def __contains__(self, name: object, /) -> bool: ...
    def keys(self) -> tuple[str, ...]: ...
    def values(self) -> tuple[Array, ...]: ...
    def items(self) -> list[tuple[str, Array]]: ...

@final
class Token:
    """Cancels every run that carries it, while `cancelled` is true."""

    cancelled: bool

@final
class State:
    """What one sequence carries from run to run. Reading or setting a variable copies it."""

    @property
    def names(self) -> tuple[str, ...]: ...
    def reset(self) -> None: ...
    def copy(self) -> State:
        """A state that goes its own way from here, and shares the memory so far."""
    def __getitem__(self, key: str | int, /) -> Array: ...
    def __setitem__(self, key: str | int, value: Any, /) -> None: ...
    def __delitem__(self, key: str | int, /) -> None:
        """Unsets one variable."""
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[str]: ...
    def __contains__(self, name: object, /) -> bool: ...

@final
class Request:
    """A submitted run."""

    def cancel(self) -> None: ...
    def done(self) -> bool:
        """Whether the run has ended. Its callback may be yet to come."""
    def result(self, timeout: float | None = None) -> Outputs:
        """Waits for the run, not for its callback, so a callback may call it."""
    @property
    def abandoned(self) -> bool:
        """Whether the process has forked or begun to exit since, so that no callback is to come."""
    @property
    def queue_seconds(self) -> float: ...
    @property
    def run_seconds(self) -> float: ...

class Model:
    def __new__(
        cls,
        source: str | os.PathLike[str] | bytes | bytearray | memoryview,
        device: str = "cpu",
        precision: str | None = None,
        threads: int | None = None,
        weights: str | os.PathLike[str] | bytes | bytearray | memoryview | None = None,
        kv_cache: str = "f32",
        activation_group: int = 0,
    ) -> Self: ...
    @property
    def name(self) -> str: ...
    @property
    def inputs(self) -> tuple[Port, ...]: ...
    @property
    def default_inputs(self) -> tuple[Port, ...]: ...
    @property
    def precision(self) -> str: ...
    @property
    def outputs(self) -> tuple[Port, ...]: ...
    @property
    def metadata(self) -> dict[str, str]: ...
    @property
    def default_depth(self) -> int:
        """How many outstanding requests keep the machine full."""
    def __call__(self, /, *args: Any, **kwargs: Any) -> Outputs: ...
    def run(
        self,
        inputs: Inputs,
        timeout: float | None = None,
        token: Token | None = None,
        state: State | None = None,
        out: Out = None,
    ) -> Outputs: ...
    def state(self, pairs: dict[str, str | None] | None = None) -> State: ...
    def start(
        self,
        inputs: Inputs,
        callback: Callback | None = None,
        user_data: object = None,
        share_inputs: bool = False,
        timeout: float | None = None,
        token: Token | None = None,
        priority: int = 0,
        state: State | None = None,
        out: Out = None,
    ) -> Request:
        """Submits without any bound. A callback's exception goes to `sys.unraisablehook`."""
    def close(self) -> None:
        """Refuses new runs, and frees the model once those under way have ended."""
    @property
    def closed(self) -> bool: ...
    def _share(self) -> Self: ...
    def statistics(self) -> dict[str, Any]:
        """Counts since loading, and the times of recent runs."""
    def device_reports(self) -> list[tuple[str, int, int, int, int, int, int, str | None]]: ...
    def profile_steps(
        self, inputs: Inputs, state: State | None = None, /
    ) -> list[tuple[str, str, str, str, float, float]]:
        """Each step's kind, name, note, arithmetic type, operations and seconds."""

@final
class Queue:
    def __new__(cls, model: Model, depth: int = 0) -> Self: ...
    @property
    def depth(self) -> int: ...
    @property
    def outstanding(self) -> int: ...
    def submit(
        self,
        inputs: Inputs,
        callback: Callback | None = None,
        user_data: object = None,
        share_inputs: bool = False,
        timeout: float | None = None,
        token: Token | None = None,
        priority: int = 0,
        block: bool = True,
        state: State | None = None,
        out: Out = None,
    ) -> Request:
        """With `depth` requests outstanding it waits, except in a callback, or refuses."""
    def wait_all(self, timeout: float | None = None) -> None:
        """Waits for runs and callbacks, then raises the first error that nothing has handled."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None:
        """Like `wait_all`. After an exception it first cancels what is outstanding."""

class Session:
    """The common cases of ONNX Runtime's calls. A subclass takes the rest, and all failures."""

    def _attach(self, queue: Queue, /) -> None: ...
    def run(
        self, output_names: Sequence[str] | None, input_feed: Any, run_options: Any = None
    ) -> list[Array]: ...
    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Any,
        callback: Callable[[list[Array], Any, str], object],
        user_data: object,
        run_options: Any = None,
    ) -> None: ...

# A key that is unique in its graph, the number of the type, the shape, and a constant's elements.
ValueDescription: TypeAlias = tuple[int, int, list[int] | None, Array | None]
# The value, its names, and the name of its node and its layout, both empty if not known.
PortDescription: TypeAlias = tuple[ValueDescription, list[str], str, str]
# The operator, the name, the inputs, the attributes and the outputs.
NodeDescription: TypeAlias = tuple[
    str, str, list[ValueDescription | None], list[tuple[str, Any]], list[ValueDescription]
]

@final
class Graph:
    """An iq_graph. The add methods give and take handles, which lapse on reshape and attach."""

    def __new__(cls, name: str) -> Self: ...
    @staticmethod
    def read(
        path: bytes | None, data: Any, weights_path: bytes | None, weights: Any, /
    ) -> Graph: ...
    @property
    def name(self) -> str: ...
    @property
    def metadata(self) -> dict[str, str]: ...
    def copy(self) -> Graph: ...
    def compile(
        self,
        precision: str | None,
        threads: int,
        gather_zero_out_of_range: bool,
        kv_cache: str = "f32",
        activation_group: int = 0,
    ) -> Model: ...
    def ports(self, outputs: bool) -> list[PortDescription]: ...
    def nodes(self) -> list[NodeDescription]: ...
    def add_input(self, type: int, shape: Sequence[int] | None, /) -> int: ...
    def add_constant(self, array: Array, /) -> int: ...
    def add_node(
        self,
        op: str,
        name: str,
        inputs: list[int | None],
        attributes: dict[str, Any],
        output_count: int,
        /,
    ) -> range: ...
    def add_output(self, handle: int, /) -> None: ...
    def label(
        self, is_output: bool, index: int, names: list[str], node_name: str, layout: str, /
    ) -> None: ...
    def reshape(self, shapes: Sequence[Sequence[int] | None], /) -> None: ...
    def attach(self, is_output: bool, index: int, part: Graph, /) -> None: ...
