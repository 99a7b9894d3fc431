"""python -m bench [workloads...]: times inferq against ONNX Runtime and OpenVINO."""

import argparse
import sys
from statistics import geometric_mean

from bench import limit, report
from bench.contest import Contest
from bench.figures import FIGURES, Plan
from bench.method import parse_with_method
from bench.results import Result
from bench.setups import own_setup
from bench.worker import EngineError
from bench.workloads import GROUPS, REAL, REAL_MEAN_TARGET, SIBLING_SHARE, WORKLOADS, Workload


def _figures(text: str) -> list[str]:
    names = list(FIGURES) if text == "all" else text.split(",")
    for name in names:
        if name not in FIGURES:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(FIGURES)}")
    return names


def _workloads(name: str) -> tuple[Workload, ...]:
    if name not in GROUPS and name not in WORKLOADS:
        known = ", ".join([*GROUPS, *WORKLOADS])
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {known}")
    return GROUPS.get(name) or (WORKLOADS[name],)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Time inferq against the best set-up of ONNX Runtime or OpenVINO, and print "
        "Markdown. The exit status is 1 if an engine failed or inferq's outputs were wrong.",
        epilog=f"workloads: {', '.join(WORKLOADS)}",
    )
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        type=_workloads,
        help="names, or main (default), untuned, real or all",
    )
    add(
        "--figures",
        type=_figures,
        default="throughput",
        help=f"all, or a comma-separated list of {', '.join(FIGURES)} (default throughput)",
    )
    add(
        "--api",
        choices=("native", "onnxruntime", "openvino"),
        default="native",
        help="the Python API through which inferq is called",
    )
    add(
        "--format",
        choices=("onnx", "ir"),
        default="onnx",
        help="the form in which inferq and OpenVINO get the f32 models",
    )
    add("--peers-only", action="store_true", help="leave inferq out")
    return parser


def _follow_parents(results: list[Result]) -> None:
    """Sets each sibling's target from the ratio that its parent reached in this run."""
    rates = {result.workload: result for result in results if result.figure == "throughput"}
    for name, result in rates.items():
        parent = rates.get(WORKLOADS[name].sibling_of or "")
        if parent and parent.ratio:
            result.target = SIBLING_SHARE * parent.ratio
            result.notes = [*result.notes, f"the target follows the ratio of {parent.workload}"]


def _note_real_mean(results: list[Result]) -> None:
    """Adds the real models' geometric mean to the last of them, if all were measured."""
    rates = {result.workload: result for result in results if result.figure == "throughput"}
    ratios = [ratio for each in REAL if each.name in rates and (ratio := rates[each.name].ratio)]
    if len(ratios) == len(REAL):
        mean = geometric_mean(ratios)
        note = f"the real models' geometric mean is {mean:.2f}, for a target of {REAL_MEAN_TARGET}"
        rates[REAL[-1].name].notes.append(note)


def _measure(plan: Plan, contests: list[Contest], figures: list[str]) -> tuple[list[Result], bool]:
    """Returns the results, and whether every engine gave one for every figure."""
    results: list[Result] = []
    complete = True
    for contest in contests:
        for figure in figures:
            print(f"{contest.workload.name}: {figure}", end="", file=sys.stderr, flush=True)
            try:
                found = FIGURES[figure](plan, contest)
            except EngineError as error:
                print(f" failed: {error}", file=sys.stderr)
                complete = False
                continue
            ratios = [f", ratio {result.ratio:.2f}" for result in found if result.ratio]
            print("".join(ratios), file=sys.stderr)
            complete = complete and (plan.own is None or len(ratios) == len(found))
            results += found
    _follow_parents(results)
    _note_real_mean(results)
    return results, complete


def main() -> int:
    parser = _parser()
    options, method = parse_with_method(parser)
    if options.api == "onnxruntime" and "bf16" in options.figures:
        parser.error("the bf16 figure is measured through --api native or --api openvino")
    chosen = [workload for group in options.workloads or [GROUPS["main"]] for workload in group]
    contests = [Contest(workload, options.format == "ir") for workload in dict.fromkeys(chosen)]
    plan = Plan(
        method, None if options.peers_only else own_setup(options.api), limit.measure_peak()
    )
    results, complete = _measure(plan, contests, options.figures)
    facts = report.conditions(method)
    facts.update(api=options.api, format=options.format, peak=plan.peak)
    parts = f"{report.describe(facts)}.", report.markdown(results), report.verdicts(results)
    print(*parts, sep="\n\n")
    report.write_json(options.json, facts, [result.as_json() for result in results])
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
