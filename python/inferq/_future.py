"""The result of `Model.submit`."""

import concurrent.futures
import functools
import sys
from collections.abc import Callable, Generator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import _core
from .errors import Error, WouldDeadlockError

_STANDARD_FIELDS = frozenset(vars(concurrent.futures.Future()))
_SLICE_SECONDS = 0.1


class Future(concurrent.futures.Future[_core.Outputs]):
    """A standard future that can also be awaited, and cancelled even while it runs.

    The base class's state costs several times what submitting does, and `await` needs none of it,
    so it is made on first use. Threads change the rest in steps that the GIL makes atomic.
    """

    _outcome: tuple[_core.Outputs, Error | None] | None = None
    _standard: object = None

    def __init__(
        self,
        model: _core.Model,
        inputs: object,
        timeout: float | None,
        share_inputs: bool,
        priority: int,
        state: _core.State | None = None,
        out: object = None,
    ) -> None:
        self._listeners: list[Callable[[], None]] = []
        self.request = model.start(
            inputs, _settle, self, share_inputs, timeout, None, priority, state, out
        )

    if not TYPE_CHECKING:  # It would make every name valid.

        def __getattr__(self, name: str) -> object:
            if name in _STANDARD_FIELDS:
                self._become_standard()
            return object.__getattribute__(self, name)

    def _become_standard(self) -> None:
        fresh: object = concurrent.futures.Future()
        for name, value in vars(fresh).items():
            vars(self).setdefault(name, value)
        if vars(self).setdefault("_standard", fresh) is fresh:
            self._listen(self._publish)

    def _publish(self) -> None:
        assert self._outcome
        outputs, error = self._outcome
        if not self.set_running_or_notify_cancel():
            return
        if error is None:
            self.set_result(outputs)
        else:
            self.set_exception(error)

    def _listen(self, listener: Callable[[], None]) -> None:
        """Calls it once, when the outcome is known."""
        if self._outcome:
            listener()
            return
        self._listeners.append(listener)
        if self._outcome:  # it came in between
            self._tell_listeners()

    def _tell_listeners(self) -> None:
        while self._listeners:
            try:
                listener = self._listeners.pop()
            except IndexError:  # another thread took the last
                return
            listener()

    def cancel(self) -> bool:
        cancelled = super().cancel()
        if cancelled:
            self.request.cancel()
        return cancelled

    def result(self, timeout: float | None = None) -> _core.Outputs:
        if self.request.abandoned:
            return self.request.result()
        return super().result(self._begin_wait(timeout))

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self.request.abandoned:
            try:
                self.request.result()
            except Error as error:
                return error
            return None
        return super().exception(self._begin_wait(timeout))

    def __await__(self) -> Generator[Any, None, _core.Outputs]:
        if not self._outcome and not self._standard and not self.request.abandoned:
            waiter, wake = _loops().make_waiter()
            self._listen(wake)
            try:
                yield from waiter
            except BaseException:
                self.cancel()
                raise
        if self._standard and not self.request.abandoned:
            import asyncio

            return (yield from asyncio.wrap_future(self))
        if not self._outcome:
            return self.request.result()
        outputs, error = self._outcome
        if error is not None:
            raise error
        return outputs

    def _begin_wait(self, timeout: float | None) -> float | None:
        """Returns the time that is left for the base class to wait."""
        if _core.in_callback() and not self.done():
            raise WouldDeadlockError(
                "a callback waited for a future, which cannot finish until the callback returns; "
                "use add_done_callback, or call the model directly"
            )
        # There Ctrl-C does not end a wait for a lock.
        while sys.platform == "win32" and (timeout is None or timeout > _SLICE_SECONDS):
            with self._condition:
                if self._condition.wait_for(self.done, _SLICE_SECONDS):
                    break
            timeout = timeout and timeout - _SLICE_SECONDS
        return timeout


def _settle(outputs: _core.Outputs, future: Future, error: Error | None) -> None:
    future._outcome = outputs, error
    future._tell_listeners()


@functools.cache
def _loops() -> ModuleType:
    from . import _loops  # asyncio takes longer to import than the whole package.

    return _loops
