"""ONNX's own node tests. Each gives the right values or is refused when it is loaded.

conformance.txt lists those that must pass. Run this file as a program to rewrite it. With
--stored, it instead counts the cases that pass among the files that onnx 1.22's wheel holds.
"""

import copy
import os
import re
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.loader import load_model_tests

import inferq
from command_support import COMMAND
from support import DEVICES, assert_same

LEAST_CUDA_CASES = 2850  # that the GPU runs whole
PASS_LIST = Path(__file__).with_name("conformance.txt")

# Cases that are left out, because their expected values do not follow from their graphs.
DISPUTED = (
    # It counts what lies beyond the padding. ONNX Runtime does not, and agrees with inferq.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    # Before opset 29 the graph takes Log of a sum that rounds to 1, yet expects the exact value.
    "test_logsoftmax_small_log_probability_.*_expanded(_ver18)?",
    # It allows one or two f16 steps, after several nodes that each round to f16.
    "test_attention_4d_causal_fp16_expanded",
    # Where the exact result is 0, it expects the rounding error of NumPy's f32 transform.
    "test_dft_inverse(_opset19)?",
    # They cast floats that are out of range, which ONNX leaves open, and expect what the installed
    # ml_dtypes makes of them. inferq wraps them, as ONNX Runtime and onnx 1.22's stored results do.
    "test_cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?",
    # They expect the random numbers that NumPy happened to draw.
    "test_bernoulli.*",
    "test_training_dropout(_default)?(_mask)?",
)

# What ONNX's own runner allows for this type, whatever a case says.
BFLOAT16_TOLERANCE = 2**-6


def collect():
    # The cases draw their inputs from NumPy's global generator, and overflow on purpose.
    np.random.seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases(None)
    return [case for case in found if not re.fullmatch("|".join(DISPUTED), case.name)]


def read_stored(folder, kind, ports):
    """The inputs or the outputs in one folder of a stored case."""
    readers = {
        "tensor_type": (onnx.TensorProto, onnx.numpy_helper.to_array),
        "sequence_type": (onnx.SequenceProto, onnx.numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, onnx.numpy_helper.to_optional),
    }
    values = []
    for index, port in enumerate(ports):
        message, convert = readers[port.type.WhichOneof("value")]
        values.append(convert(message.FromString((folder / f"{kind}_{index}.pb").read_bytes())))
    return values


def collect_stored():
    """None is left out. Their expected values do not depend on the installed NumPy or ml_dtypes."""
    for case in load_model_tests(kind="node"):
        model = onnx.load(Path(case.model_dir, "model.onnx"))
        graph = model.graph
        data_sets = [
            (read_stored(folder, "input", graph.input), read_stored(folder, "output", graph.output))
            for folder in sorted(Path(case.model_dir).glob("test_data_set_*"))
        ]
        yield replace(case, model=model, data_sets=data_sets)


def as_value(value):
    """An array; or a list for a sequence, and None for an empty optional."""
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return list(map(as_value, value))
    return None if value is None else np.asarray(value)


def check(case, model):
    names = [value.name for value in case.model.graph.input]
    for inputs, expected in case.data_sets:
        outputs = model(dict(zip(names, map(as_value, inputs), strict=True)))
        for ours, theirs in zip(outputs.values(), map(as_value, expected), strict=True):
            is_bfloat16 = isinstance(theirs, np.ndarray) and theirs.dtype.name == "bfloat16"
            rtol = BFLOAT16_TOLERANCE if is_bfloat16 else case.rtol
            assert_same([ours], [theirs], rtol=rtol, atol=case.atol)


def survey(cases, device):
    """The names of the cases that pass, and the reasons of those refused and of those wrong."""
    passed, refused, wrong = [], {}, {}
    for case in cases:
        try:
            model = inferq.load(case.model.SerializeToString(), device=device)
        except inferq.Error as error:
            refused[case.name] = str(error)
            continue
        try:
            check(case, model)
            passed.append(case.name)
        except (AssertionError, inferq.Error) as error:
            wrong[case.name] = str(error)
    return passed, refused, wrong


@pytest.fixture(scope="module")
def cases():
    return collect()


@pytest.mark.parametrize("device", DEVICES)
def test_node_cases_pass_or_are_refused(cases, device):
    passed, refused, wrong = survey(cases, device)
    required = set(PASS_LIST.read_text().split())
    assert wrong == {}
    assert {name: reason for name, reason in refused.items() if name in required} == {}
    assert required <= set(passed), "the installed onnx lacks some of the listed cases"


def with_constant_operands(case):
    """The case with only its first input left open, so that no shape depends on an input's data."""
    (first, *others), expected = case.data_sets[0]
    model = copy.deepcopy(case.model)
    for port, value in zip(model.graph.input[1:], map(as_value, others), strict=True):
        if not isinstance(value, np.ndarray):
            return case
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
    del model.graph.input[1:]
    return replace(case, name=f"{case.name}, fixed", model=model, data_sets=[([first], expected)])


def test_node_cases_on_the_cuda_device(cases):
    """On the real module if INFERQ_TEST_GPU names it, and else on the stand-in."""
    module = os.environ.get("INFERQ_TEST_GPU", COMMAND.parent / "tests/c/libhost_gpu.so")
    fixed = [with_constant_operands(case) for case in cases if len(case.model.graph.input) > 1]
    never, needed = (inferq.device("cuda", library=module, fallback=f) for f in ("never", "needed"))
    whole, refused, wrong = survey(cases + fixed, never)
    assert wrong == {}
    assert len(whole) > LEAST_CUDA_CASES
    # The cases are so small that by default the CPU would take every part of a split one.
    _, refused, wrong = survey([case for case in cases + fixed if case.name in refused], needed)
    assert wrong == {}
    on_cpu, _, _ = survey([case for case in cases + fixed if case.name in refused], "cpu")
    assert {name: refused[name] for name in on_cpu} == {}


if __name__ == "__main__" and "--stored" in sys.argv:
    passed, refused, wrong = survey(collect_stored(), "cpu")
    print(*sorted(refused | wrong), sep="\n")
    print(f"{len(passed)} pass, {len(refused)} are refused, and {len(wrong)} give other values")
elif __name__ == "__main__":
    PASS_LIST.write_text("\n".join(sorted(survey(collect(), "reference")[0])) + "\n")
