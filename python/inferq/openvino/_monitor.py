"""Waiting for callbacks, from a program's thread or from inside another callback."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from .._core import in_callback, notify, wait_until

if TYPE_CHECKING:
    from ._request import InferRequest

# How long a callback pauses before it looks again at a run that it cannot block on.
_RETRY_SECONDS = 0.0005


class Monitor:
    """Shared by the requests whose callbacks must not overlap: those of a queue, or a lone one.

    The state that it guards changes without a lock, in steps that the GIL makes atomic. Whoever
    changes it then calls `notify`, if there are `waiters`.
    """

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.forget_threads()

    def forget_threads(self) -> None:
        """For a forked child too, where whoever waited or called is gone."""
        self.waiters = 0
        self.is_calling = False

    def notify(self) -> None:
        notify(self)

    def in_own_callback(self) -> bool:
        return self.is_calling and in_callback()

    def keep_error(self, error: BaseException) -> None:
        if self.error is None:
            self.error = error

    def raise_error(self) -> None:
        """Raises the kept error once, to the program and not to a callback of its own."""
        if self.error is not None and not self.in_own_callback():
            error, self.error = self.error, None
            if error is not None:
                raise error

    def wait(
        self,
        is_ready: Callable[[], object],
        requests: Sequence[InferRequest],
        timeout: float | None = None,
    ) -> bool:
        """`is_ready` becomes true through the callbacks of `requests`."""
        if is_ready():
            return True
        if in_callback():
            return self._deliver_until(is_ready, requests, timeout)
        self.waiters += 1
        try:
            return wait_until(self, is_ready, timeout)
        finally:
            self.waiters -= 1

    def _deliver_until(
        self,
        is_ready: Callable[[], object],
        requests: Sequence[InferRequest],
        timeout: float | None,
    ) -> bool:
        """One thread runs all callbacks, so a callback that waits has to run the others itself."""
        if self.is_calling:
            if timeout is None:
                raise RuntimeError(
                    "A callback cannot wait for its own queue or request: that would deadlock"
                )
            return False
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not is_ready():
            running = [request for request in requests if request._is_running]
            oldest = min(running, key=lambda request: request._start_time, default=None)
            if not (oldest and oldest._deliver_now(block=timeout is None)):
                if time.monotonic() >= deadline:
                    return False
                time.sleep(_RETRY_SECONDS)
        return True
