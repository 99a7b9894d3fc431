"""Every model of the benchmark on the CUDA device, against the CPU device.

The inputs are small, so that the stand-in module can run them too.
"""

import numpy as np
import pytest

import inferq
from bench import accuracy
from bench.decoding import files
from bench.decoding.engines import NATIVE
from bench.decoding.programs import Loaded, random_tokens
from bench.models import model_path
from bench.models.recipes import RECIPES
from bench.workloads import WORKLOADS

BY_FILE = {workload.file: workload for workload in reversed(WORKLOADS.values())}
# What the other benchmarks load, and the workloads' sources.
OTHER_FILES = sorted({file for file in RECIPES if file.endswith(".onnx")} - set(BY_FILE))
IR_FORMS = [
    f"{stem}{ending}.xml"
    for stem in (
        "minilm",
        "cross-encoder",
        "mobilenet-small",
        "mobilenet",
        "resnet50",
        "yolo-decode",
    )
    for ending in ("", "-fp16")
]
DECODERS = [name for name in files.INT4_FILES + files.FLOAT_FILES if "whisper" not in name]
SPEECH_PARTS = [
    *[
        (name, part)
        for name in ("whisper-tiny", "whisper-tiny-ir")
        for part in ("encoder_", "decoder_")
    ],
    ("whisper-tiny", "decoder_with_past_"),
]
LIBRARIES_PYTHON = ".venv-libraries/bin/python"  # it exports the decoders
TOKENS = 24
# The devices round differently, and in an 8-bit model each flipped level changes later ones. So it
# is judged by its distance from the float model, which on one small input varies this much.
INT8_ERROR_FACTOR = 1.5


def small_feed(workload):
    feed = min(workload.feeds(), key=lambda each: sum(array.size for array in each.values()))
    is_text = "input_ids" in feed and all(array.ndim == 2 for array in feed.values())
    return {name: array[:2, :TOKENS].copy() for name, array in feed.items()} if is_text else feed


def run(file, device, feed):
    with inferq.load(model_path(file), device) as model:
        return [list(model(feed).values())]


@pytest.mark.parametrize("file", sorted(BY_FILE))
def test_model_agrees(file):
    workload = BY_FILE[file]
    feed = small_feed(workload)
    on_gpu, on_cpu = run(file, "cuda", feed), run(file, "cpu", feed)
    if workload.float_file:
        exact = run(workload.float_file, "cpu", feed)
        allowed = INT8_ERROR_FACTOR * accuracy.relative_error(on_cpu, exact)
        assert accuracy.relative_error(on_gpu, exact) < allowed
    else:
        assert accuracy.relative_error(on_gpu, on_cpu) < accuracy.F32_ERROR


def any_input(port):
    """Open sizes are 1 in front and 4 elsewhere, but for a spectrogram's bands."""
    inner = 80 if port.name == "input_features" else 4
    sizes = enumerate(port.shape)
    shape = [size if isinstance(size, int) else inner if axis else 1 for axis, size in sizes]
    if port.dtype.kind == "f":
        return np.random.default_rng(0).standard_normal(shape, port.dtype)
    if port.name == "input_ids":
        return np.random.default_rng(0).integers(1000, 2000, shape)
    return np.full(shape, port.name in ("attention_mask", "use_cache"), port.dtype)


def run_on_any_input(path, device):
    with inferq.load(path, device) as model:
        state = model.state() if path.name == "openvino_decoder_model.xml" else None
        held = state.names if state else ()
        feed = {port.name: any_input(port) for port in model.inputs if port.name not in held}
        outputs = model(feed, state=state).values()
        return [[as_numbers(output) for output in outputs if output is not None]]


def as_numbers(output):
    return np.array([[*row.values()] for row in output]) if isinstance(output, list) else output


def check_on_any_input(path):
    on_gpu, on_cpu = run_on_any_input(path, "cuda"), run_on_any_input(path, "cpu")
    assert accuracy.relative_error(on_gpu, on_cpu) < accuracy.F32_ERROR


@pytest.mark.parametrize("file", [*OTHER_FILES, *IR_FORMS, "distilbert-sst2.xml"])
def test_other_file_agrees(file):
    check_on_any_input(model_path(file))


@pytest.mark.parametrize(("name", "part"), SPEECH_PARTS)
def test_speech_part_agrees(name, part):
    check_on_any_input(files.cached_decoder(name, LIBRARIES_PYTHON).path(part))


@pytest.mark.parametrize("name", DECODERS)
def test_decoder_agrees(name):
    def logits(device):
        decoder = files.cached_decoder(name, LIBRARIES_PYTHON)
        stream = Loaded(NATIVE.given(device=device), decoder).stream(1, 8)
        return [[stream.logits(random_tokens(1, length, length))] for length in (4, 1, 1)]

    # This file allows int8 activations, which the CPU device uses and the other two do not.
    exact = logits("reference" if name == files.INT4_GENAI else "cpu")
    assert accuracy.relative_error(logits("cuda"), exact) < accuracy.F32_ERROR
