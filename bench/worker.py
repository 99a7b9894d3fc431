"""A process for each engine set-up, so that no engine's threads or memory disturb another's."""

import importlib
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from bench import drivers
from bench.inputs import Feed
from bench.probes import Subject
from bench.setups import Setup

Result = TypeVar("Result")

# Pools spin for a while after their last job. A process counts as quiet once it has used under a
# tenth of a core for one interval.
QUIET_INTERVAL = 0.01
QUIET_SHARE = 0.1
QUIET_ATTEMPTS = 200
EXIT_SECONDS = 5.0


class EngineError(Exception):
    """An engine failed to import, load or run, or its process died."""


@dataclass(frozen=True)
class Job:
    """A set-up, with the model and feeds that it is given."""

    setup: Setup
    path: Path
    feeds: list[Feed]
    share_inputs: bool = False


def _load(job: Job) -> Subject:
    if job.setup.avx2:
        os.environ.update(INFERQ_ISA="avx2", ONEDNN_MAX_CPU_ISA="AVX2")
    if job.setup.precision == "i16":  # the peers' APIs have no name for it
        os.environ.update(INFERQ_PRECISION="i16")
    module = importlib.import_module(job.setup.module)
    start = time.perf_counter()
    driver = drivers.load(module, job.setup, job.path, job.share_inputs)
    driver.run(job.feeds[0])
    return Subject(driver, job.feeds, time.perf_counter() - start)


def wait_until_quiet() -> None:
    for _ in range(QUIET_ATTEMPTS):
        before = time.process_time()
        time.sleep(QUIET_INTERVAL)
        if time.process_time() - before < QUIET_INTERVAL * QUIET_SHARE:
            return
    raise RuntimeError("its threads stay busy while it has no work")


def _serve(connection: Connection, job: Job) -> None:
    subject = None
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            probe, arguments = connection.recv()
            try:
                subject = subject or _load(job)
                result = probe(subject, *arguments)
                wait_until_quiet()
            except Exception as error:  # engines raise classes of their own; the parent reports it
                result = EngineError(f"{type(error).__name__}: {error}")
            connection.send(result)


class Worker:
    """Runs probes on one job in a fresh process. The model is loaded by the first probe."""

    def __init__(self, job: Job) -> None:
        self.setup = job.setup
        context = multiprocessing.get_context("spawn")
        self._connection, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, job), daemon=True)
        self._process.start()
        far_end.close()

    def send(self, probe: Callable[..., object], *arguments: object) -> None:
        """Starts `probe(subject, *arguments)`. Call `receive` before the next one."""
        self._connection.send((probe, arguments))

    def receive(self) -> Any:
        """Returns the probe's result once the process is idle again."""
        try:
            result = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join(EXIT_SECONDS)
            result = EngineError(f"its process ended with code {self._process.exitcode}")
        if isinstance(result, EngineError):
            raise EngineError(f"{self.setup.label}: {result}")
        return result

    def call(self, probe: Callable[..., Result], *arguments: object) -> Result:
        self.send(probe, *arguments)
        result: Result = self.receive()
        return result

    def close(self) -> None:
        self._connection.close()
        self._process.join(EXIT_SECONDS)
        self._process.kill()


@contextmanager
def started(jobs: Sequence[Job]) -> Iterator[list[Worker]]:
    """Gives a worker for each job, and ends them all afterwards."""
    with ExitStack() as stack:
        workers = []
        for job in jobs:
            workers.append(Worker(job))
            stack.callback(workers[-1].close)
        yield workers


def call_fresh(job: Job, probe: Callable[..., Result], *arguments: object) -> Result:
    """Runs one probe in a process of its own."""
    with started([job]) as (worker,):
        return worker.call(probe, *arguments)
