"""How long inferq keeps the rest of a Python program waiting."""

import asyncio
import subprocess
import sys
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

from bench.probes import Subject
from bench.scaling.trial import Finding, Trial, workload_job
from bench.setups import Setup
from bench.worker import started

REQUESTS = 1000
TICK_SECONDS = 0.001
MOST_MILLISECONDS = 20

_IMPORT_PROGRAM = """
import time, numpy
start = time.perf_counter()
import inferq
print(time.perf_counter() - start)
"""


async def _worst_delay(model: Any, subject: Subject, share_inputs: bool) -> float:
    async def request(number: int) -> None:
        await model.submit(subject.feeds[number % len(subject.feeds)], share_inputs=share_inputs)

    await request(0)
    worst = 0.0
    # The first tick also spans the making of the tasks.
    due = perf_counter() + TICK_SECONDS
    requests = asyncio.gather(*map(request, range(REQUESTS)))
    while not requests.done():
        await asyncio.sleep(due - perf_counter())
        worst = max(worst, perf_counter() - due)
        due = perf_counter() + TICK_SECONDS
    await requests
    return worst


def timer_milliseconds(subject: Subject, share_inputs: bool) -> float:
    """Returns the most that a repeating timer is late while requests, all made at once, last."""
    return asyncio.run(_worst_delay(subject.driver.run, subject, share_inputs)) * 1e3


def timer(trial: Trial) -> list[Finding]:
    """A copy is made on the loop's thread, so images are shared, as the manual advises."""
    shares = {"queries": False, "mobilenet-small": True}
    with started([workload_job(Setup("inferq"), name) for name in shares]) as workers:
        delays = trial.method.alternate(
            [
                partial(worker.call, timer_milliseconds, share)
                for worker, share in zip(workers, shares.values(), strict=True)
            ]
        )
    return [
        Finding(
            f"{name}, inputs {'shared' if share else 'copied'}: "
            f"an asyncio timer's worst delay under {REQUESTS:,} awaited requests",
            max(rounds),
            MOST_MILLISECONDS,
            False,
            f"ms; {median(rounds):.3g} in the median round",
        )
        for (name, share), rounds in zip(shares.items(), delays, strict=True)
    ]


def _import_milliseconds() -> float:
    return float(subprocess.check_output([sys.executable, "-c", _IMPORT_PROGRAM])) * 1e3


def import_time(trial: Trial) -> list[Finding]:
    (time,) = trial.medians([_import_milliseconds])
    return [Finding("importing inferq after NumPy", time, MOST_MILLISECONDS, False, "ms")]
