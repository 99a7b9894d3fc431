"""python -m bench.decoding [SECTION...]: decoders on inferq and on its peers."""

import argparse
import sys
from contextlib import closing
from pathlib import Path
from time import perf_counter

from bench.decoding import engines, report
from bench.decoding.files import FLOAT_FILES, INT4_FILES, TINY
from bench.decoding.results import Results
from bench.decoding.sections import SECTIONS, SIZES, SMOKE_SIZES
from bench.decoding.session import Session
from bench.decoding.verdicts import verdicts
from bench.models import REPOSITORY


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m bench.decoding",
        description="Print tables of decoding beside the peers, and then a verdict on each target.",
        epilog=" ".join(f"{name}: {section.__doc__}" for name, section in SECTIONS.items()),
    )
    add = parser.add_argument
    add("sections", nargs="*", help=f"of {', '.join(SECTIONS)} (default: all)")
    add("--files", nargs="+", choices=[*INT4_FILES, *FLOAT_FILES, TINY])
    add("--engines", nargs="+", choices=engines.NAMES)
    add("--cases", default="", metavar="REGEX", help='such as "context 32|batch" or "optimum"')
    add("--rounds", type=int, default=3, help="the median counts (default 3)")
    add("--long-rounds", type=int, default=1, help="of the long prompt (default 1)")
    add("--all-prompts", action="store_true", help="time prompts through every interface")
    add("--smoke", action="store_true", help="tiny sizes, whose figures mean nothing")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add("--reuse", type=Path, metavar="FILE", help="take the peers' results from such a file")
    add(
        "--libraries-python",
        default=str(REPOSITORY / ".venv-libraries" / "bin" / "python"),
        metavar="PATH",
        help="a Python with optimum and inferq, for exporting and the optimum cases",
    )
    return parser


def _session() -> Session:
    parser = _parser()
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()!r}; choose from {', '.join(SECTIONS)}")
    if min(options.rounds, options.long_rounds) < 1:
        parser.error("--rounds and --long-rounds must be positive")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")
    if options.reuse and not options.reuse.is_file():
        parser.error(f"--reuse: there is no file {options.reuse}")
    results = Results(SMOKE_SIZES if options.smoke else SIZES)
    earlier = options.reuse and Results.read(options.reuse)
    if earlier and earlier.sizes != results.sizes:
        parser.error(f"--reuse: {options.reuse} was measured at other sizes")
    return Session(options, results, earlier)


def main() -> None:
    session = _session()
    options, results = session.options, session.results
    for session.section in dict.fromkeys(options.sections or SECTIONS):
        start = perf_counter()
        with closing(session):
            SECTIONS[session.section](session)
        print(f"{session.section} took {perf_counter() - start:.0f} s", file=sys.stderr)
        if options.json:
            results.save(options.json)
    print(report.tables(results), end="\n\n")
    print("\n".join(map(report.verdict_line, verdicts(results))))
    if results.failures:
        raise SystemExit("\n".join(["These failed:", *results.failures]))


if __name__ == "__main__":
    main()
