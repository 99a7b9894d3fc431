"""What the programs share. Each is a library's ordinary use, and knows nothing of inferq.

A program calls `main(load, prepare)`:

- `prepare(folder)` exports, quantizes or downloads into the folder. It may need the real peer.
- `load(folder)` returns the work: a function that runs the library end to end. That returns a dict
  of arrays, which are compared within TOLERANCE, and of other values, which must be equal.

The harness reads these constants from a program's source:

- PACKAGES: the distributions whose versions the table gives.
- PEER: "onnxruntime" or "openvino".
- TOLERANCE: the largest difference in an array, as a share of its largest magnitude.
- LAUNCH, if not "module" for `python -m inferq`: "variable" for INFERQ_REDIRECT=1, or "preload"
  for LD_PRELOAD with inferq's libonnxruntime.so, from build/release or beside INFERQ_COMMAND.
"""

import pickle
import sys
import time
from pathlib import Path
from statistics import median


def main(load, prepare=None):
    """The arguments are the folder, the file for the results, and the seconds to spend timing."""
    folder, report, seconds = Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3])
    ready = folder / "ready"
    if prepare and not ready.exists():
        prepare(folder)
        ready.touch()
    work = load(folder)
    results, times = work(), []
    while sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    report.write_bytes(pickle.dumps((results, median(times) if times else None)))
