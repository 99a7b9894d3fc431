"""How engines take turns, and the options that set the length of a run."""

import argparse
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Method:
    """Every contestant runs `rounds` times for `seconds`, and its median counts."""

    seconds: float
    rounds: int

    def alternate(self, contestants: Sequence[Callable[[], Result]]) -> list[list[Result]]:
        """Returns each contestant's results. Every other round runs backwards, to cancel drift."""
        results: list[list[Result]] = [[] for _ in contestants]
        order = list(range(len(contestants)))
        for _ in range(self.rounds):
            for index in order:
                results[index].append(contestants[index]())
            order.reverse()
        return results


def parse_with_method(
    parser: argparse.ArgumentParser, seconds: float = 0.8
) -> tuple[argparse.Namespace, Method]:
    """Adds the options that all the benchmark's commands share, and parses the command line."""
    parser.add_argument(
        "--seconds", type=float, default=seconds, help=f"of one round (default {seconds})"
    )
    parser.add_argument("--rounds", type=int, default=3, help="for each set-up (default 3)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_intermixed_args()
    if not 0 < options.seconds < math.inf or options.rounds < 1:
        parser.error("--seconds and --rounds must be positive")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")
    return options, Method(options.seconds, options.rounds)
