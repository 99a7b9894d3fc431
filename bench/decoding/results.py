"""What a run has measured, and its form in JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from bench.decoding.engines import is_ours
from bench.decoding.limit import Limit, Machine


@dataclass
class Figure:
    """One engine's values for a case: one for each round, or a sequence such as its tokens."""

    section: str
    file: str
    case: str
    engine: str
    values: list[float]
    limit: Limit | None = None

    @property
    def median(self) -> float:
        return median(self.values)


@dataclass
class Results:
    sizes: dict[str, int]
    figures: list[Figure] = field(default_factory=list)
    machine: Machine | None = None
    rounding: dict[str, Any] = field(default_factory=dict)  # OpenVINO's defaults
    failures: list[str] = field(default_factory=list)

    def select(self, section: str, **fields: str) -> list[Figure]:
        return [
            figure
            for figure in self.figures
            if figure.section == section
            and all(getattr(figure, name) == value for name, value in fields.items())
        ]

    def cases(self, section: str) -> dict[tuple[str, str], list[Figure]]:
        """Returns a section's figures by file and case."""
        cases: dict[tuple[str, str], list[Figure]] = {}
        for figure in self.select(section):
            cases.setdefault((figure.file, figure.case), []).append(figure)
        return cases

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, path: Path) -> "Results":
        saved = json.loads(path.read_text())
        figures = [
            Figure(**fields | {"limit": fields["limit"] and Limit(**fields["limit"])})
            for fields in saved["figures"]
        ]
        machine = saved["machine"] and Machine(**saved["machine"])
        return cls(**saved | {"figures": figures, "machine": machine})


def peers(figures: list[Figure]) -> list[Figure]:
    return [figure for figure in figures if not is_ours(figure.engine)]


def ours(figures: list[Figure]) -> list[Figure]:
    return [figure for figure in figures if is_ours(figure.engine)]
