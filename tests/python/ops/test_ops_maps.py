"""Maps as inputs, against ONNX Runtime."""

import sys

import numpy as np
import onnx
import pytest

import inferq
import inferq.onnxruntime
from support import assert_same, check_model, run_inferq

WORDS = 'DictVectorizer<string_vocabulary = ["oak", "élan", "ash"]>'


def map_model(keys, node, values="float"):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>
        g (map({keys}, {values}[1]) x) => (y) {{ y = ai.onnx.ml.{node}(x) }}
    """).SerializeToString()


@pytest.mark.parametrize("given", [{"ash": 2.5, "elm": 1.0, "élan": np.nan}, {"oak": -1.0}])
def test_a_dict_of_words_becomes_a_row(given):
    check_model(map_model("string", WORDS), {"x": given})


@pytest.mark.parametrize(
    "node",
    [
        "DictVectorizer<int64_vocabulary = [7, 1, 3]>",
        "CastMap",
        'CastMap<cast_to = "TO_INT64">',
        'CastMap<map_form = "SPARSE", max_map = 5>',
    ],
)
def test_a_dict_of_numbers_becomes_a_row(node):
    huge = 2**30 if sys.platform == "win32" else 2**40  # the peer reads a key as a C long
    check_model(map_model("int64", node), {"x": {3: 1.5, huge: 2.0, 0: -3.5, 1: 4.0}})


def test_an_empty_dict_gives_zeros():
    model = map_model("int64", "DictVectorizer<int64_vocabulary = [7, 1]>")
    assert_same(run_inferq(model, {"x": {}}), [np.zeros((1, 2), np.float32)])


def test_a_map_reaches_a_helper_process_and_a_session():
    model, feed, row = map_model("string", WORDS), {"x": {"ash": 2}}, np.float32([[0, 0, 2]])
    assert_same(run_inferq(model, feed, device="cpu(isolate=1)"), [row])
    session = inferq.onnxruntime.InferenceSession(model)
    assert session.get_inputs()[0].type == "map(string,tensor(float))"
    assert_same(session.run(None, feed), [row])


@pytest.mark.parametrize(
    ("given", "message"),
    [([1.0], "takes a dict"), ({1: 1.0}, "takes strings"), ({"a": [1.0, 2.0]}, "as many f32")],
)
def test_a_wrong_map_is_refused(given, message):
    with pytest.raises(inferq.InvalidArgumentError, match=message):
        run_inferq(map_model("string", WORDS), {"x": given})


def test_other_kinds_of_map_are_refused():
    with pytest.raises(inferq.UnsupportedError, match="only maps from i64 or strings to f32"):
        inferq.load(map_model("string", WORDS, "double"))
