"""The results as Markdown tables, and apart from them the verdicts."""

from collections.abc import Callable, Iterator

from bench.decoding.engines import NAMES, NATIVE, ROUNDED
from bench.decoding.results import Figure, Results, ours, peers
from bench.decoding.verdicts import Verdict, quarter_peaks, ratio, same_tokens
from bench.report import table


def _shown(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _highest(figures: list[Figure], form: str) -> str:
    return format(max(figure.median for figure in figures), form) if figures else ""


def _speed(figures: list[Figure]) -> str:
    if not figures or not figures[0].limit:
        return _highest(figures, ",.0f")
    return f"{figures[0].median:,.0f} ({figures[0].median / figures[0].limit.speed:.0%})"


def _files(results: Results, section: str) -> list[str]:
    return list(dict.fromkeys(figure.file for figure in results.select(section)))


def _table(results: Results) -> Iterator[str]:
    for file in _files(results, "table"):
        cases = {case: row for (name, case), row in results.cases("table").items() if name == file}
        cases = dict(sorted(cases.items(), key=lambda item: item[0].startswith("prompt")))
        rows = [[f"`{file}`, tokens a second", *map(str.capitalize, cases)]]
        ratios = []
        for engine in sorted(NAMES, key=lambda name: name.startswith(NATIVE.name)):
            own = [results.select("table", file=file, case=case, engine=engine) for case in cases]
            if any(own):
                rows.append([engine, *map(_speed, own)])
            if any(own) and engine in (NATIVE.name, ROUNDED.name):
                values = map(ratio, own, map(peers, cases.values()))
                ratios.append([f"{engine} over the best peer", *(_shown(v, ".2f") for v in values)])
        yield table(rows + ratios)
    if results.machine:
        yield (
            "In brackets is the share of the limit that the cores' "
            f"{results.machine.read_bytes / 1e9:.0f} GB/s or "
            f"{results.machine.operations / 1e9:.0f} Gop/s in f32 set."
        )
    if results.rounding:
        options = " and ".join(f"`{name}={value!r}`" for name, value in results.rounding.items())
        yield f"{ROUNDED.name} has OpenVINO's defaults, {options}."


def _requests(results: Results) -> Iterator[str]:
    rows = [["Tokens a second", "One batch", "Separate requests", "Share"]]
    for file in _files(results, "requests"):
        batch, separate = (
            results.select("requests", file=file, case=case) for case in ("batch", "separate")
        )
        share = _shown(ratio(separate, batch), ".0%")
        rows.append([f"`{file}`", _speed(batch), _speed(separate), share])
    if rows[1:]:
        yield table(rows)


def _by_case(
    results: Results,
    section: str,
    prefix: str,
    heading: list[str],
    cells: Callable[[list[Figure]], list[str]],
) -> Iterator[str]:
    """Gives a table with a row for each file and case that starts with `prefix`."""
    rows = [
        [f"`{file}`", case.removeprefix(prefix), *cells(figures)]
        for (file, case), figures in results.cases(section).items()
        if case.startswith(prefix)
    ]
    if rows:
        yield table([["File", *heading], *rows])


def _both(figures: list[Figure], form: str) -> list[str]:
    return [_highest(peers(figures), form), _highest(ours(figures), form)]


def _times(figures: list[Figure]) -> list[str]:
    return [*_both(figures, ",.0f"), _shown(ratio(peers(figures), ours(figures)), ".2f")]


def _resident(results: Results) -> Iterator[str]:
    rows = [
        [f"`{figure.file}`", *(f"{peak:,.1f}" for peak in quarter_peaks(figure.values))]
        for figure in results.select("memory", case="resident")
    ]
    if rows:
        title = f"Most resident MB over {results.sizes['sequences']:,} sequences"
        yield table([[title, "First quarter", "Second", "Third", "Last"], *rows])


def tables(results: Results) -> str:
    times = ["Whole generation in", "Peer, ms", "inferq, ms", "Speed-up"]
    tokens = ["Search in f32", "Tokens that are the peer's"]
    errors = ["Setting", "Peer's error of the logits", "inferq's"]
    steps = ["Context", "A step, ms"]
    parts = [
        *_table(results),
        *_requests(results),
        *_by_case(results, "generation", "", times, _times),
        *_by_case(
            results, "answers", "tokens, ", tokens, lambda f: [_shown(same_tokens(f), ".0%")]
        ),
        *_by_case(results, "answers", "error, ", errors, lambda f: _both(f, ".2e")),
        *_resident(results),
        *_by_case(results, "memory", "step at ", steps, lambda f: [f"{1e3 / f[0].median:.1f}"]),
    ]
    return "\n\n".join(parts)


def verdict_line(verdict: Verdict) -> str:
    if verdict.value is None:
        return f"unknown  {verdict.name}: a side was not measured"
    bound = f"at {'most' if verdict.is_ceiling else 'least'} {verdict.target:.3g}"
    note = f"; {verdict.note}" if verdict.note else ""
    word = "met" if verdict.is_met else "MISSED"
    return f"{word:8} {verdict.name}: {verdict.value:.4g} ({bound}{note})"
