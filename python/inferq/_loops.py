"""Waking the tasks of event loops from the delivery thread."""

import asyncio
import contextlib
import weakref
from collections import deque
from collections.abc import Callable
from types import MethodType

# The loop serves its timers and sockets between groups of this many.
_WAKES_PER_TURN = 64


class _Inbox:
    """Waking a loop takes a system call and the GIL twice, so one serves all that are ready."""

    def __init__(self) -> None:
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._is_due = False

    def post(self, waiter: asyncio.Future[None]) -> None:
        self._waiters.append(waiter)
        if not self._is_due:
            self._is_due = True
            loop = waiter.get_loop()
            with contextlib.suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(self._wake, loop)

    def _wake(self, loop: asyncio.AbstractEventLoop) -> None:
        self._is_due = False
        for _ in range(min(len(self._waiters), _WAKES_PER_TURN)):
            waiter = self._waiters.popleft()
            if not waiter.cancelled():
                waiter.set_result(None)
        if self._waiters and not self._is_due:
            self._is_due = True
            loop.call_soon(self._wake, loop)


# Only a loop that has a wake-up due holds its inbox, so that nothing here outlives a loop.
_inboxes: weakref.WeakValueDictionary[asyncio.AbstractEventLoop, _Inbox] = (
    weakref.WeakValueDictionary()
)


def _post(waiter: asyncio.Future[None]) -> None:
    loop = waiter.get_loop()
    inbox = _inboxes.get(loop)
    if inbox is None:
        inbox = _inboxes[loop] = _Inbox()
    inbox.post(waiter)


def make_waiter() -> tuple[asyncio.Future[None], Callable[[], None]]:
    """A future of the running loop, and a function with which any thread finishes it."""
    waiter: asyncio.Future[None] = asyncio.Future()
    # A partial would be three objects for the garbage collector.
    return waiter, MethodType(_post, waiter)
