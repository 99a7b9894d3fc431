"""python -m tests.libraries.speed [NAME...]: each library's end-to-end speed over its peer's."""

import argparse
import os
from importlib.metadata import version
from pathlib import Path
from statistics import median

from tests.libraries import harness


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=harness.PROGRAMS)
    parser.add_argument("--seconds", type=float, default=2, help="of each engine in a round")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    cache = Path(os.environ.get("INFERQ_LIBRARY_CACHE") or ".cache/libraries").absolute()
    print("| Program | Library | Peer | Peer, ms | inferq, ms | Speed-up |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in options.names:
        program = harness.PROGRAMS[name]
        rounds = [
            [
                harness.run(program, cache, on_inferq=on_inferq, seconds=options.seconds).seconds
                for on_inferq in (False, True)
            ]
            for _ in range(options.rounds)
        ]
        theirs, ours = map(median, zip(*rounds, strict=True))
        libraries = ", ".join(f"{package} {version(package)}" for package in program.packages)
        print(
            f"| `{name}` | {libraries} | {program.peer} | {theirs * 1e3:.1f} | {ours * 1e3:.1f} "
            f"| {theirs / ours:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
