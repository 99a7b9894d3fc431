"""The targets of decoding, and whether the results reach them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.accuracy import F32_ERROR
from bench.decoding.engines import NATIVE
from bench.decoding.results import Figure, Results, ours, peers

DECODING_RATIO = 2.0
PROMPT_RATIO = 1.5
SEPARATE_SHARE = 0.85
GENERATION_RATIOS = {"engine": 1.5, "optimum": 1.0}
FAR_STEP_RATIO = 8.0
MEMORY_GROWTH = 1.02


@dataclass(frozen=True)
class Verdict:
    """`value` must be at least `target`, or at most if that is a ceiling."""

    name: str
    value: float | None  # None if a side of the comparison was not measured
    target: float
    is_ceiling: bool = False
    note: str = ""

    @property
    def is_met(self) -> bool:
        if self.value is None:
            return False
        return self.value <= self.target if self.is_ceiling else self.value >= self.target


def quarter_peaks(sizes: Sequence[float]) -> list[float]:
    """Returns the highest value in each quarter."""
    return [max(sizes[len(sizes) * i // 4 : len(sizes) * (i + 1) // 4]) for i in range(4)]


def ratio(above: list[Figure], below: list[Figure]) -> float | None:
    """Divides the highest medians."""
    if not above or not below:
        return None
    return max(figure.median for figure in above) / max(figure.median for figure in below)


def same_tokens(figures: list[Figure]) -> float | None:
    """Returns the share of the peer's tokens that inferq gave too."""
    if not ours(figures) or not peers(figures):
        return None
    own, theirs = ours(figures)[0].values, peers(figures)[0].values
    return sum(a == b for a, b in zip(own, theirs, strict=True)) / len(theirs)


def _table(results: Results) -> Iterator[Verdict]:
    for (file, case), figures in results.cases("table").items():
        own = [figure for figure in figures if figure.engine == NATIVE.name]
        target, note = PROMPT_RATIO if case.startswith("prompt") else DECODING_RATIO, ""
        value = ratio(own, peers(figures))
        if value and own[0].limit:
            highest = own[0].limit.highest_target * value / own[0].median
            if highest < target:
                target, note = highest, f"the machine's limit lowers it from {target}"
        yield Verdict(f"{file}, {case}, over the best peer", value, target, note=note)


def _requests(results: Results) -> Iterator[Verdict]:
    for file in dict.fromkeys(figure.file for figure in results.select("requests")):
        separate, batch = (
            results.select("requests", file=file, case=case) for case in ("separate", "batch")
        )
        name = f"{file}, separate requests over the batch"
        yield Verdict(name, ratio(separate, batch), SEPARATE_SHARE)


def _generation(results: Results) -> Iterator[Verdict]:
    for (file, case), figures in results.cases("generation").items():
        value = ratio(peers(figures), ours(figures))
        yield Verdict(f"{file}, {case}, speed-up", value, GENERATION_RATIOS[case])


def _answers(results: Results) -> Iterator[Verdict]:
    for (file, case), figures in results.cases("answers").items():
        if case.startswith("tokens"):
            yield Verdict(f"{file}, {case}, share that are the peer's", same_tokens(figures), 1)
        elif case == "error, f32":
            worst = max(figure.median for figure in figures)
            yield Verdict(f"{file}, {case}", worst, F32_ERROR, is_ceiling=True)
        elif all(figure.median for figure in peers(figures)):  # else it ignores the setting here
            value = ratio(ours(figures), peers(figures))
            yield Verdict(f"{file}, {case}, over the peer's", value, 1, is_ceiling=True)


def _memory(results: Results) -> Iterator[Verdict]:
    steps: dict[str, list[Figure]] = {}
    for figure in results.select("memory"):
        if figure.case == "resident":
            # In the first quarter the pools grow to their working size.
            _, second, _, last = quarter_peaks(figure.values)
            name = f"{figure.file}, memory in the last quarter over the second"
            yield Verdict(name, last / second, MEMORY_GROWTH, is_ceiling=True)
        else:
            steps.setdefault(figure.file, []).append(figure)
    for file, (near, *far) in steps.items():
        name = f"{file}, a step's time at the long context over the shorter"
        yield Verdict(name, ratio([near], far), FAR_STEP_RATIO, is_ceiling=True)


def verdicts(results: Results) -> list[Verdict]:
    sections = _table, _requests, _generation, _answers, _memory
    return [verdict for section in sections for verdict in section(results)]
