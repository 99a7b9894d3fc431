"""python -m bench.i16_gain: inferq's throughput in i16 over its own in f32, held to AVX2."""

import argparse
import sys
from dataclasses import replace
from functools import partial
from statistics import median

from bench import probes, report
from bench.contest import Contest
from bench.method import Method, parse_with_method
from bench.setups import own_setup
from bench.workloads import WORKLOADS

TARGET = 1.7
NAMES = ("minilm", "resnet50")


def _rates(name: str, method: Method) -> list[float]:
    own = replace(own_setup("native"), avx2=True)
    setups = [replace(own, precision=precision) for precision in ("f32", "i16")]
    with Contest(WORKLOADS[name], False).checked(setups, probes.streamed_outputs) as field:
        turns = [partial(each.call, probes.throughput, method.seconds) for each in field.workers]
        return [median(rates) for rates in method.alternate(turns)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.i16_gain", description=__doc__)
    options, method = parse_with_method(parser)
    rows = [["Workload", "f32", "i16", "Ratio", "Target"]]
    results = []
    for name in NAMES:
        f32, i16 = _rates(name, method)
        results.append({"workload": name, "f32": f32, "i16": i16})
        verdict = report.verdict(TARGET, True, i16 / f32 >= TARGET)
        rows.append([name, report.number(f32), report.number(i16), f"{i16 / f32:.2f}", verdict])
    facts = report.conditions(method)
    print(f"{report.describe(facts)}.", report.table(rows), sep="\n\n")
    report.write_json(options.json, facts, results)
    return 0


if __name__ == "__main__":
    sys.exit(main())
