"""Times every operator family and every interface beside ONNX Runtime, and lists the worst first.

The status is 1 if a case fails or gives other outputs than ONNX Runtime's.
"""

import argparse
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from statistics import geometric_mean

from bench import report
from bench.breadth import layers, programs, tensors
from bench.breadth.case import SIZES
from bench.breadth.interfaces import INTERFACES
from bench.breadth.measure import Timing, time_case
from bench.method import Method, parse_with_method

FAMILIES = tensors.FAMILIES | layers.FAMILIES | programs.FAMILIES
MOST_RATIO = 1.2
ROUND_SECONDS = 0.015

Timer = Callable[[int | None, Method], list[float]]


def entries() -> Iterator[tuple[str, str, str, Timer]]:
    """Gives each case's family, name and size, and the function that times it."""
    for size in SIZES:
        for family, cases in FAMILIES.items():
            for case in cases(size):
                yield family, case.name, size.name, partial(time_case, case)
        for name, interface in INTERFACES.items():
            yield "interfaces", name, size.name, partial(interface, size)


def case_table(timings: Sequence[Timing]) -> str:
    rows = [["Case", "Size", "inferq, µs", "ONNX Runtime, µs", "Ratio"]]
    for each in timings:
        times = [report.number(seconds * 1e6) for seconds in (each.inferq, each.onnxruntime)]
        rows.append([each.name, each.size, *times, f"{each.ratio:.2f}"])
    return report.table(rows)


def family_table(timings: Sequence[Timing]) -> str:
    """Gives each family's geometric mean at each size, and its worst case."""
    rows = [["Family", "Cases", "Tiny", "Large", f"Over {MOST_RATIO}", "Worst"]]
    for family in dict.fromkeys(each.family for each in timings):
        own = [each for each in timings if each.family == family]
        ratios = [[each.ratio for each in own if each.size == size.name] for size in SIZES]
        means = [f"{geometric_mean(values):.2f}" if values else report.ABSENT for values in ratios]
        worst = max(own, key=lambda each: each.ratio)
        slow = sum(each.ratio > MOST_RATIO for each in own)
        rows.append([family, str(len(own)), *means, str(slow), f"{worst.ratio:.2f}, {worst.name}"])
    return report.table(rows)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.breadth", description=__doc__)
    parser.add_argument(
        "filter", nargs="?", default="", help='a regular expression, sought in "family: case, size"'
    )
    parser.add_argument("--threads", type=int, help="for both engines (default: each one's own)")
    parser.add_argument("--worst", type=int, default=20, help="cases to list (default 20)")
    options, method = parse_with_method(parser, ROUND_SECONDS)
    if options.threads is not None and options.threads < 1:
        parser.error("--threads must be positive")
    try:
        pattern = re.compile(options.filter)
    except re.error as error:
        parser.error(f"the filter is not a regular expression: {error}")
    chosen = [entry for entry in entries() if pattern.search("{}: {}, {}".format(*entry))]
    if not chosen:
        parser.error(f"no case matches {options.filter}")

    timings = []
    for family, name, size, timer in chosen:
        try:
            timings.append(Timing(family, name, size, *timer(options.threads, method)))
        except Exception as error:  # engines raise classes of their own
            print(f"{family}: {name}, {size}: {type(error).__name__}: {error}", file=sys.stderr)

    facts = report.conditions(method) | {"threads": options.threads}
    print(f"{report.describe(facts)}; threads: {options.threads or 'default'}.")
    print("A ratio is inferq's time over ONNX Runtime's.\n")
    print(case_table(sorted(timings, key=lambda each: -each.ratio)[: options.worst]), end="\n\n")
    print(family_table(timings))
    report.write_json(options.json, facts, [asdict(each) for each in timings])
    return int(len(timings) < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
