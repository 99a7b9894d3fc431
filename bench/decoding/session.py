"""One run of the benchmark: what was selected, the engines' processes, and their turns."""

import re
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bench.decoding.engines import Engine
from bench.decoding.files import Decoder, cached_decoder
from bench.decoding.process import Process
from bench.decoding.results import Figure, Results
from bench.method import Method
from bench.worker import EngineError


@dataclass(frozen=True)
class Trial:
    """A call of `probe(engine, decoder, *arguments)` that gives a figure's value or values."""

    case: str
    engine: Engine
    probe: Callable[..., object]
    arguments: tuple[object, ...]
    in_libraries: bool = False  # it runs in the environment that has optimum


class Session:
    def __init__(self, options: Namespace, results: Results, earlier: Results | None) -> None:
        self.options = options
        self.results = results
        self.earlier = earlier or Results(results.sizes)
        self.section = ""
        self._processes: dict[tuple[str, bool], Process] = {}

    def files(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in (self.options.files or names)]

    def decoder(self, name: str) -> Decoder:
        return cached_decoder(name, self.options.libraries_python)

    def wanted(self, trials: Sequence[Trial]) -> list[Trial]:
        return [
            trial
            for trial in trials
            if re.search(self.options.cases, trial.case)
            and (not self.options.engines or trial.engine.name in self.options.engines)
        ]

    def missing(self, file: str, trials: Sequence[Trial]) -> list[Trial]:
        """Returns the selected trials that no earlier result stands for."""
        return [trial for trial in self.wanted(trials) if not self._reusable(file, trial)]

    def _reusable(self, file: str, trial: Trial) -> list[Figure]:
        if trial.engine.is_ours:
            return []
        return self.earlier.select(
            self.section, file=file, case=trial.case, engine=trial.engine.name
        )

    def call(self, decoder: Decoder, trial: Trial) -> Any:
        """Runs a trial in its engine's process, which stays until `close`."""
        key = trial.engine.name, trial.in_libraries
        if key not in self._processes or self._processes[key].has_ended:
            python = [self.options.libraries_python if trial.in_libraries else sys.executable]
            if trial.in_libraries and trial.engine.is_ours:
                python += ["-m", "inferq"]
            try:
                self._processes[key] = Process(python)
            except FileNotFoundError as error:
                raise EngineError(f"there is no {python[0]}; give --libraries-python") from error
        return self._processes[key].call(trial.probe, trial.engine, decoder, *trial.arguments)

    def measure(
        self,
        file: str,
        trials: Sequence[Trial],
        rounds: int | None = None,
        decoder: Decoder | None = None,
    ) -> None:
        """Lets the selected trials take turns, and records their figures or failures."""
        for trial in trials:
            if re.search(self.options.cases, trial.case):
                self.results.figures += map(replace, self._reusable(file, trial))
        if not (trials := self.missing(file, trials)):
            return
        decoder = decoder or self.decoder(file)
        failed: set[int] = set()

        def attempt(index: int) -> list[float]:
            if index in failed:
                return []
            trial = trials[index]
            try:
                value = self.call(decoder, trial)
            except EngineError as error:
                failed.add(index)
                self.fail(file, trial, error)
                return []
            return value if isinstance(value, list) else [value]

        method = Method(0, rounds or self.options.rounds)
        outcomes = method.alternate([partial(attempt, index) for index in range(len(trials))])
        for index, (trial, outcome) in enumerate(zip(trials, outcomes, strict=True)):
            if index not in failed:
                values = [value for values in outcome for value in values]
                figure = Figure(self.section, file, trial.case, trial.engine.name, values)
                self.results.figures.append(figure)
                shown = " ".join(f"{value:.5g}" for value in values[:8])
                print(f"{file}, {trial.case}, {figure.engine}: {shown}", file=sys.stderr)

    def fail(self, file: str, trial: Trial, error: EngineError) -> None:
        self.results.failures.append(f"{file}, {trial.case}, {trial.engine.name}: {error}")
        print(self.results.failures[-1], file=sys.stderr)

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].close()
