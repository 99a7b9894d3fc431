"""inferq's C queue, timed by the command `inferq bench`."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.limit import built_program
from bench.setups import IN_FLIGHT
from bench.worker import EngineError, Job


@contextmanager
def rate_through_c(job: Job, seconds: float) -> Iterator[Callable[[], float]]:
    """Saves the job's feeds, and gives a function that measures one round with them."""
    command = [str(built_program("inferq")), "bench", str(job.path), "--depth", str(IN_FLIGHT)]
    command += ["--json", "--seconds", str(seconds)]
    command += ["--share-inputs"] if job.share_inputs else []

    def measure() -> float:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise EngineError(done.stderr.strip())
        return float(json.loads(done.stdout)["trials"][0]["throughput"])

    with TemporaryDirectory() as folder:
        for feed in job.feeds:
            for name, array in feed.items():
                path = Path(folder) / f"{len(command)}.npy"
                np.save(path, array)
                command.append(f"{name}={path}")
        yield measure
