"""The arithmetic of the decoding benchmark's limits and verdicts. Nothing here is timed."""

import pytest

from bench.decoding import report
from bench.decoding.limit import WEIGHTS, Limit, Machine
from bench.decoding.results import Figure, Results
from bench.decoding.sections import SIZES
from bench.decoding.verdicts import verdicts


def judged(section, *rows):
    results = Results(SIZES, [Figure(section, "file", *row) for row in rows])
    assert "`file`" in report.tables(results)
    return [(verdict.value, verdict.target, verdict.is_met) for verdict in verdicts(results)]


@pytest.mark.parametrize(
    ("case", "limit", "target", "is_met"),
    [
        ("context 32", Limit(1000, 1000), 2, False),
        ("prompt 512", Limit(1000, 1000), 1.5, True),
        ("context 32", Limit(200, 1000), 1.6, True),
        ("context 32", Limit(1000, 210), 1.89, False),
    ],
)
def test_the_default_engine_is_held_to_the_best_peer_or_the_limit(case, limit, target, is_met):
    assert judged(
        "table",
        (case, "onnxruntime", [50, 60, 900]),
        (case, "onnxruntime-genai", [100]),
        (case, "inferq", [1, 180, 190], limit),
        (case, "inferq-rounded", [500], limit),
    ) == [(1.8, pytest.approx(target), is_met)]


def test_a_missing_side_meets_no_target():
    assert judged("table", ("context 32", "inferq", [100])) == [(None, 2, False)]
    assert judged("answers", ("tokens, greedy", "openvino", [1])) == [(None, 1, False)]


def test_times_errors_and_speeds_are_each_divided_the_right_way():
    own, peer = "inferq.openvino", "openvino"
    assert judged("generation", ("engine", peer, [300]), ("engine", own, [150])) == [(2, 1.5, True)]
    assert judged("requests", ("batch", "inferq", [100]), ("separate", "inferq", [80])) == [
        (0.8, 0.85, False)
    ]
    assert judged(
        "answers",
        ("error, KV cache u8", peer, [0.01]),
        ("error, KV cache u8", own, [0.02]),
        ("tokens, beams", peer, [1, 2, 3, 4]),
        ("tokens, beams", own, [1, 2, 3, 5]),
    ) == [(2, 1, False), (0.75, 1, False)]
    assert judged("memory", ("step at 1024", "inferq", [90]), ("step at 8180", "inferq", [10])) == [
        (9, 8, False)
    ]


def test_memory_may_grow_only_at_first():
    assert judged("memory", ("resident", "inferq", [50, 100, 100, 100])) == [(1, 1.02, True)]
    assert judged("memory", ("resident", "inferq", [95, 100, 105, 110])) == [(1.1, 1.02, False)]


def test_a_batch_shares_the_weights_and_not_the_cache():
    machine = Machine(45e9, 250e9)
    assert pytest.approx(134.5e6, rel=1e-3) == WEIGHTS
    assert machine.limit(86e6, "f32", 1, 2048).speed == pytest.approx(250, rel=0.01)
    batch = machine.limit(86e6, "f32", 8, 256)
    assert batch.bandwidth == pytest.approx(8 * 250, rel=0.01)
    assert batch.speed == batch.arithmetic == pytest.approx(872, rel=0.01)


def test_results_survive_json(tmp_path):
    figure = Figure("table", "file", "context 32", "openvino", [1.5], Limit(2, float("inf")))
    results = Results(SIZES, [figure], Machine(45e9), {"kv_cache": "u8"}, ["a failure"])
    results.save(tmp_path / "results.json")
    assert Results.read(tmp_path / "results.json") == results
