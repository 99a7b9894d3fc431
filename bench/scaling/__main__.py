"""python -m bench.scaling [figures...]: prints each figure beside its target."""

import argparse
import os
import sys
from dataclasses import asdict

from bench import report
from bench.method import parse_with_method
from bench.scaling import concurrency, forms, loading, overhead, shapes, waiting
from bench.scaling.trial import Finding, Trial
from bench.worker import EngineError

# The targets are stated for two cores.
CORES = 2

FIGURES = {
    "run-async": concurrency.run_async,
    "threads": concurrency.threads,
    "event-loop": concurrency.event_loop,
    "batch": concurrency.batch,
    "callback": overhead.callback,
    "overhead": overhead.overhead,
    "timer": waiting.timer,
    "import": waiting.import_time,
    "new-length": shapes.new_length,
    "fixed-length": shapes.fixed_length,
    "padding": shapes.padding,
    "shape-memory": shapes.shape_memory,
    "graph-size": loading.graph_size,
    "ir": forms.ir,
    "answers": forms.answers,
}


def _row(finding: Finding) -> list[str]:
    verdict = report.verdict(finding.target, finding.higher_is_better, finding.met)
    return [finding.title, report.number(finding.value), verdict, finding.detail]


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m bench.scaling",
        description="Measure concurrency, overhead and the cost of new shapes on two cores, and "
        "print Markdown. The exit status is 1 if an engine failed.",
    )
    parser.add_argument("figures", nargs="*", help=f"any of {', '.join(FIGURES)} (default all)")
    parser.add_argument("--peers-only", action="store_true", help="put the peers in inferq's place")
    options, method = parse_with_method(parser)
    if unknown := [name for name in options.figures if name not in FIGURES]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(FIGURES)}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    trial = Trial(method, "inferq", "inferq.onnxruntime", "inferq.openvino")
    if options.peers_only:
        trial = Trial(method, "openvino", "onnxruntime", "openvino")

    findings: list[Finding] = []
    status = 0
    for name in options.figures or FIGURES:
        print(name, file=sys.stderr, flush=True)
        try:
            findings += FIGURES[name](trial)
        except EngineError as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            status = 1
    facts = {**report.conditions(method), "peers_only": options.peers_only}
    rows = [["Figure", "Value", "Target", "Measured"], *map(_row, findings)]
    print(f"{report.describe(facts)}.\n\n{report.table(rows)}")
    report.write_json(options.json, facts, [{**asdict(it), "met": it.met} for it in findings])
    return status


if __name__ == "__main__":
    sys.exit(main())
