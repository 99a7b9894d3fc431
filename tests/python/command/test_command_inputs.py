"""What the command takes without fuss: NumPy's default types, a file for -o, any case of device."""

from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from command_support import BRIEFLY, DIGITS, IMAGES, command, save_identity

pytestmark = pytest.mark.usefixtures("in_empty_folder")

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32]


def run_as(array, dtype, status=0):
    np.save("x.npy", array)
    model = save_identity(np.zeros(np.shape(array), dtype))
    printed = command("run", model, "x.npy", "-o", "y.npy", status=status)
    return printed if status else np.load("y.npy")


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_float64_is_rounded_as_numpy_rounds(dtype):
    limits, random = np.finfo(dtype), np.random.default_rng(0)
    tiny, step = float(limits.smallest_subnormal), float(limits.eps)
    ties = [tiny / 2, tiny * 1.5, 1 + step / 2, 1 + step * 1.5, 2 - step / 2]
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-300, float(limits.max), *ties]
    spread = random.uniform(-1, 1, 4000) * 2.0 ** random.integers(-30, 15, 4000)
    array = np.concatenate([edges, spread])
    assert run_as(array, dtype).tobytes() == array.astype(dtype).tobytes()


def test_float64_feeds_bfloat16():
    x = helper.make_tensor_value_info("x", TensorProto.BFLOAT16, [4])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [4])
    node = helper.make_node("Cast", ["x"], ["y"], to=TensorProto.FLOAT)
    model = helper.make_model(helper.make_graph([node], "cast", [x], [y]))
    Path("model.onnx").write_bytes(model.SerializeToString())
    np.save("x.npy", [1 + 2**-8, 1 + 3 * 2**-8, -(2.0**127), np.inf])
    command("run", "model.onnx", "x.npy", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [1, 1 + 2**-6, -(2.0**127), np.inf]


@pytest.mark.parametrize("source", [np.int64, np.float64])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_whole_numbers_fit_up_to_the_limits(source, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert run_as(source([least, 0, most]), dtype).tolist() == [least, 0, most]
    for value in least - 1, most + 1:
        assert f"the value {value} at [1] does not" in run_as(source([0, value]), dtype, status=1)


@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        (np.int64([0, 1]), np.bool_),
        (np.int64([-(2**24), 2**40]), np.float32),
        (np.int64([-2048, 65504]), np.float16),
        (np.int64([-(2**63)]), np.float64),
        (np.int64([2**63 - 1]), np.uint64),
        (np.float64([2.0**63]), np.uint64),
        (np.float64([-(2.0**63)]), np.int64),
        (np.int64(7), np.int32),
        (np.zeros((2, 0)), np.float32),
    ],
)
def test_values_that_fit(array, dtype):
    np.testing.assert_array_equal(run_as(array, dtype), array.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype", "shown"),
    [
        (1e39, np.float32, "1e+39"),
        (65520.0, np.float16, "65520"),
        (0.1, np.int32, "0.1"),
        (1 + 2**-52, np.int64, "1.0000000000000002"),
        (np.nan, np.uint8, "nan"),
        (2.0**63, np.int64, "9.2233720368547758e+18"),
        (2**24 + 1, np.float32, "16777217"),
        (2**53 + 1, np.float64, "9007199254740993"),
        (2049, np.float16, "2049"),
        (-1, np.uint64, "-1"),
        (2, np.bool_, "2"),
    ],
)
def test_a_value_that_does_not_fit_is_named(value, dtype, shown):
    array = np.zeros((2, 3), type(value))
    array[1, 2] = value
    expected = f'x.npy: the value {shown} at [1,2] does not fit input "x", which is '
    assert expected in run_as(array, dtype, status=1)
    assert not Path("y.npy").exists()


def test_other_types_are_not_converted():
    assert "u8" in run_as(np.uint8([1]), np.float32, status=1)


def test_folders_and_other_commands_convert_too():
    model = save_identity(np.uint8([0]))
    Path("in").mkdir()
    np.save("in/good.npy", [3.0])
    np.save("in/large.npy", [300])
    assert "in/large.npy: the value 300" in command("run", model, "in", "-o", "out", status=1)
    assert [path.name for path in Path("out/y").iterdir()] == ["good.npy"]
    assert "x  u8 [1]" in command("bench", model, "in/good.npy", *BRIEFLY)
    assert "the value 300" in command("check", model, "in", status=1)


@pytest.mark.parametrize("path", ["out.npy", "new/folder/out.npy"])
def test_one_result_goes_to_a_file(path):
    assert command("run", DIGITS, IMAGES, "-o", path).endswith(f"  {path}\n")
    assert np.load(path).shape == (len(np.load(IMAGES)), 10)
    assert [each for each in Path().rglob("*") if each.is_file()] == [Path(path)]


def test_a_file_cannot_take_several_results_or_replace_its_input():
    array = np.float32([1])
    Path("in").mkdir()
    np.save("in/x.npy", array)
    model = save_identity(array, ["y", "z"])
    assert "2 outputs" in command("run", model, "in/x.npy", "-o", "y.npy", status=2)
    model = save_identity(array)
    assert "each input file" in command("run", model, "in", "-o", "y.npy", status=2)
    assert "is an input" in command("run", model, "in/x.npy", "-o", "in/x.npy", status=1)
    command("run", model, "in", "-o", "y.npy/")
    assert Path("y.npy/y/x.npy").exists()


@pytest.mark.parametrize("device", ["CPU", "Reference"])
def test_a_device_is_named_in_any_case(device):
    assert "The model runs." in command("check", DIGITS, "--device", device)
