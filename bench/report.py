"""Results as Markdown tables and as JSON."""

import json
import math
import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from bench.method import Method
from bench.results import RATE, Result
from bench.setups import core_count

ENGINES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "inferq": "inferq"}
TITLES = {
    "throughput": "Throughput with four requests in flight",
    "c": "Throughput with four requests in flight, through C",
    "latency": "Median single-request latency",
    "latency-p99": "99th percentile of single-request latency",
    "bf16": "Throughput in bf16",
    "i16": "Throughput in i16, against the peers in f32",
    "avx2": "Throughput held to AVX2",
    "load": "Load to first result, with the ratio against ONNX Runtime",
    "memory": "Peak memory of the process",
}
RATIO_COLUMNS = {
    "c": "C",
    "bf16": "bf16",
    "i16": "i16",
    "avx2": "AVX2",
    "latency": "Latency",
    "latency-p99": "p99",
    "load": "Load",
    "memory": "Memory",
}
ABSENT = "-"


def number(value: float | None) -> str:
    """Gives three significant digits, or all the whole ones."""
    if value is None:
        return ABSENT
    if not 1e-3 <= value < math.inf:
        return f"{value:.2g}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def verdict(target: float | None, higher_is_better: bool, met: bool | None) -> str:
    if target is None:
        return ABSENT
    outcome = {True: ", met", False: ", **missed**", None: ""}[met]
    return f"{'≥' if higher_is_better else '≤'} {number(target)}{outcome}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Lays out a Markdown table whose first row is the heading."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * width for width in widths]
    lines = [" | ".join(map(str.ljust, row, widths)) for row in (rows[0], rule, *rows[1:])]
    return "\n".join(f"| {line} |" for line in lines)


def _ratio(result: Result | None) -> str:
    return f"{result.ratio:.2f}" if result and result.ratio else ABSENT


def _filled_table(rows: Sequence[dict[str, str]]) -> str:
    """Lays out rows that map headings to cells, without the columns that are empty."""
    used = [heading for heading in rows[0] if any(row[heading] != ABSENT for row in rows)]
    return table([used, *([row[heading] for heading in used] for row in rows)])


def _values(result: Result) -> dict[str, str]:
    own = result.best("inferq")
    return {
        "Workload": f"`{result.workload}`",
        **{title: number(result.best(engine)) for engine, title in ENGINES.items()},
        "Of peak": f"{own / result.limit:.0%}" if own and result.limit else ABSENT,
        "Ratio": _ratio(result),
    }


def _ratios(results: Sequence[Result], workload: str) -> dict[str, str]:
    found = {result.figure: result for result in results if result.workload == workload}
    cells = {heading: _ratio(found.get(figure)) for figure, heading in RATIO_COLUMNS.items()}
    return {"Workload": f"`{workload}`", **cells}


def markdown(results: Sequence[Result]) -> str:
    """Gives the tables of docs/performance.md: one for each figure, then one of their ratios."""
    parts = []
    for figure, title in TITLES.items():
        if group := [result for result in results if result.figure == figure]:
            parts += [f"### {title} ({group[0].unit})", _filled_table([*map(_values, group)])]
    others = [result for result in results if result.figure in RATIO_COLUMNS and result.ratio]
    if names := dict.fromkeys(result.workload for result in others):
        rows = [_ratios(others, name) for name in names]
        parts += ["### Ratios to the best peer", _filled_table(rows)]
    return "\n\n".join(parts)


def _judged(result: Result) -> dict[str, str]:
    own_errors = [entry.error for entry in result.entries if entry.engine == "inferq"]
    return {
        "Workload": result.workload,
        "Figure": result.figure,
        "Limit": number(result.limit),
        "Ratio": _ratio(result),
        "Target": verdict(result.target, result.unit == RATE, result.met),
        "inferq's error": number(own_errors[0] if own_errors else None),
    }


def verdicts(results: Sequence[Result]) -> str:
    """Gives each result beside its target, and the notes. None of this is for the manual."""
    if not results:
        return ""
    notes = [
        f"- {result.workload}, {result.figure}: {' '.join(note.split())}"
        for result in results
        for note in result.notes
    ]
    parts = ["### Against the targets", _filled_table([*map(_judged, results)]), "\n".join(notes)]
    return "\n\n".join(filter(None, parts))


def conditions(method: Method) -> dict[str, Any]:
    """Describes the machine, the installed engines and the method."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    versions = {
        engine: found.version for engine in ENGINES for found in metadata.distributions(name=engine)
    }
    processor = names[0] if names else platform.machine()
    return {"processor": processor, "cores": core_count(), "versions": versions, **asdict(method)}


def describe(facts: dict[str, Any]) -> str:
    versions = ", ".join(f"{ENGINES[name]} {text}" for name, text in facts["versions"].items())
    return (
        f"{facts['processor']}, {facts['cores']} cores; {versions}; "
        f"medians of {facts['rounds']} rounds of {facts['seconds']:g} s"
    )


def write_json(path: Path | None, facts: dict[str, Any], results: list[dict[str, Any]]) -> None:
    if path is not None:
        path.write_text(json.dumps({**facts, "results": results}, indent=1) + "\n")
