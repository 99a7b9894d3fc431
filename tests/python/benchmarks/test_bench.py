"""The arithmetic that the benchmark's verdicts rest on. Nothing here is timed."""

import math
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from bench import accuracy, chart, inputs, limit, report
from bench.method import Method
from bench.models.recipes import recipe_for
from bench.operations import count_operations
from bench.probes import Round
from bench.results import RATE, Entry, Result
from bench.setups import core_count
from bench.workloads import WORKLOADS


def result(figure, unit, target, own, onnxruntime, openvino):
    values = {"inferq": [own], "onnxruntime": onnxruntime, "openvino": [openvino]}
    entries = [Entry(name, name, value, [value]) for name in values for value in values[name]]
    return Result("a <b>", figure, unit, entries, target)


def count(tmp_path, graph, feeds):
    path = tmp_path / "model.onnx"
    onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + graph), path)
    return count_operations(path, feeds)


def ones(**shapes):
    return {name: np.ones(shape, dtype=np.float32) for name, shape in shapes.items()}


def test_ratio_is_against_the_best_setup_of_either_peer():
    rate = result("throughput", RATE, 2.0, own=300, onnxruntime=[100, 200], openvino=150)
    assert (rate.ratio, rate.met) == (1.5, False)
    latency = result("latency", "ms", 0.9, own=1, onnxruntime=[4], openvino=2)
    assert (latency.ratio, latency.met) == (0.5, True)
    load = result("load", "ms", 1.0, own=3, onnxruntime=[4], openvino=2)
    assert (load.ratio, load.met) == (0.75, True)


def test_error_is_that_of_the_worst_output():
    large, small = np.full(100, 1000.0), np.full(2, 0.5)
    assert accuracy.relative_error([[large, small * 1.5]], [[large, small]]) == pytest.approx(0.5)


@pytest.mark.parametrize("outputs", [[np.array([1.0, np.nan])], [np.ones((1, 2))], []])
def test_malformed_outputs_never_pass(outputs):
    assert accuracy.relative_error([outputs], [[np.ones(2)]]) == math.inf


def test_a_round_is_whole_turns_through_the_feeds():
    assert list(Round(["a", "b", "c"], 0.0)) == list(enumerate("abcabc"))


def test_rounds_alternate_direction():
    turns = iter(range(6))
    assert Method(1.0, 3).alternate([lambda: next(turns)] * 2) == [[0, 3, 4], [1, 2, 5]]


def test_operations_of_grouped_and_transposed_convolutions(tmp_path):
    graph = """g (float[1,4,5,5] x, float[6,2,3,3] w, float[6,7,2,2] v) => (float[1,7,6,6] z) {
        y = Conv<group = 2>(x, w)
        z = ConvTranspose<strides = [2,2]>(y, v)
    }"""
    feed = ones(x=(1, 4, 5, 5), w=(6, 2, 3, 3), v=(6, 7, 2, 2))
    assert count(tmp_path, graph, [feed]) == {"f32": 2 * 54 * 18 + 2 * 54 * 28}


def test_a_product_is_8_bit_only_if_both_operands_are(tmp_path):
    graph = """g (float[n,8] x) => (float[n,8] z) <float scale = {0.5}> {
        quantized = QuantizeLinear(x, scale)
        rows = DequantizeLinear(quantized, scale)
        columns = Transpose(rows)
        y = MatMul(rows, columns)
        z = MatMul(y, rows)
    }"""
    average = (2 * 2 * 2 * 8 + 2 * 4 * 4 * 8) / 2
    counts = count(tmp_path, graph, [ones(x=(2, 8)), ones(x=(4, 8))])
    assert counts == {"int8": average, "f32": average}


def test_limit_adds_the_time_of_each_type():
    counts = {"f32": 1e9, "int8": 4e9}
    assert limit.requests_limit(counts, {"f32": 100, "int8": 400}) == 50 * core_count()
    assert limit.requests_limit(counts, {"f32": 100}) is None


def test_every_workload_has_a_recipe_and_an_unknown_model_is_refused():
    for workload in WORKLOADS.values():
        assert recipe_for(workload.file).maker
    with pytest.raises(SystemExit, match="no such model"):
        recipe_for("absent.xml")


def test_a_padded_batch_holds_its_sequences():
    (sequences,) = inputs.uneven_batches(1)
    batch = inputs.padded(sequences)
    lengths = [feed["input_ids"].shape[1] for feed in sequences]
    assert batch["attention_mask"].sum(axis=1).tolist() == lengths
    assert batch["input_ids"].shape == (16, max(lengths))
    for row, feed in zip(batch["input_ids"], sequences, strict=True):
        assert np.trim_zeros(row).tolist() == feed["input_ids"][0].tolist()


def test_the_manuals_tables_have_ratios_and_no_targets():
    rate = result("throughput", RATE, 2.0, own=300, onnxruntime=[100, 200], openvino=150)
    rate.limit = 400
    latency = result("latency", "ms", 0.1, own=1, onnxruntime=[4], openvino=2)
    lines = report.markdown([rate, latency]).splitlines()
    rows = [" ".join(line.split()) for line in lines if line.startswith("| ") and "---" not in line]
    assert rows == [
        "| Workload | ONNX Runtime | OpenVINO | inferq | Of peak | Ratio |",
        "| `a <b>` | 200 | 150 | 300 | 75% | 1.50 |",
        "| Workload | ONNX Runtime | OpenVINO | inferq | Ratio |",
        "| `a <b>` | 4.00 | 2.00 | 1.00 | 0.50 |",
        "| Workload | Latency |",
        "| `a <b>` | 0.50 |",
    ]


def test_verdicts_and_chart_show_the_ratio():
    rate = result("throughput", RATE, 2.0, own=300, onnxruntime=[100, 200], openvino=150)
    assert "1.50  | ≥ 2.00, **missed**" in report.verdicts([rate])
    drawing = chart.draw({**report.conditions(Method(1.0, 3)), "results": [rate.as_json()]})
    texts = [element.text for element in ElementTree.fromstring(drawing)]
    assert "1.50\N{MULTIPLICATION SIGN}, 300/s" in texts
    assert "a <b>" in texts
