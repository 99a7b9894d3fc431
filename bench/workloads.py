"""What is timed: each workload's model, inputs and speed target."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from bench import inputs, real_inputs
from bench.inputs import Feed


@dataclass(frozen=True)
class Workload:
    """A model file, and the feeds that are sent to it in turn."""

    name: str
    file: str
    feeds: Callable[[], list[Feed]]
    target: float  # throughput over the best peer's
    enough_of_limit: float | None = None  # this share of the limit meets the target too
    bf16_target: float | None = None
    i16_target: float | None = None  # over the best peer's f32
    float_file: str | None = None  # what an 8-bit model was quantized from
    share_inputs: bool = False
    run_async: bool = False  # inferq gets asynchronous calls that copy; the peers do not
    sibling_of: str | None = None
    on_openvino: bool = True  # False where it cannot convert the model


# A sibling has other sizes than the workload it follows, and should keep this much of its ratio.
SIBLING_SHARE = 0.8
# Where the target is to keep a ratio that has been reached, this much of it will do.
KEEP = 0.98

_bert_feeds = partial(inputs.tokens, (64, 192, 256, 384))
_photograph = partial(inputs.images, 224)


def _main(name: str, file: str, feeds: Callable[[], list[Feed]], target: float) -> Workload:
    return Workload(name, file, feeds, target, enough_of_limit=0.9)


def _floats(
    name: str, file: str, feeds: Callable[[], list[Feed]], target: float, i16_target: float
) -> Workload:
    return replace(_main(name, file, feeds, target), bf16_target=1.2, i16_target=i16_target)


def _bert8(name: str, target: float, float_file: str = "bert.onnx") -> Workload:
    return replace(_main(name, f"{name}.onnx", _bert_feeds, target), float_file=float_file)


_SMALL = _floats("mobilenet-small", "mobilenet-small.onnx", partial(inputs.images, 96), 2.0, 2.4)
_DECODE = Workload(
    "yolo-decode",
    "yolo-decode.onnx",
    partial(inputs.detector_maps, 416, 80),
    4.0,
    share_inputs=True,
)

MAIN = (
    _SMALL,
    _DECODE,
    replace(_DECODE, name="yolo-decode-copied", target=2.5, run_async=True),
    _bert8("bert-qdq8", KEEP * 1.7),
    _bert8("bert-cropped8", 1.8, "bert-cropped.onnx"),
    _bert8("bert-dynamic8", KEEP * 1.5),
    # The limit counts padding and unread rows, which are not computed, so it caps nothing here.
    Workload(
        "reranker", "cross-encoder.onnx", partial(inputs.padded_batches, 4), 2.0, i16_target=3.5
    ),
    _floats("minilm", "minilm.onnx", partial(inputs.tokens, range(8, 129, 8)), KEEP * 1.4, 2.0),
    _floats("queries", "minilm.onnx", partial(inputs.tokens, [16]), KEEP * 1.8, 2.5),
    _floats("mobilenet", "mobilenet.onnx", _photograph, KEEP * 1.4, 2.0),
    # The limit counts direct convolutions. Winograd's method can pass it, so it caps nothing here.
    Workload(
        "resnet50", "resnet50.onnx", _photograph, KEEP * 1.2, bf16_target=1.05, i16_target=2.0
    ),
)


def _sibling(parent: Workload, name: str, feeds: Callable[[], list[Feed]]) -> Workload:
    target = SIBLING_SHARE * parent.target
    file = f"{name}.onnx"
    sibling = replace(parent, name=name, file=file, feeds=feeds, sibling_of=parent.name)
    return replace(sibling, target=target, i16_target=None)


def _vision(name: str, size: int) -> Workload:
    return Workload(name, f"{name}.onnx", partial(inputs.images, size), 1.15)


def _transformer(
    name: str, file: str, feeds: Callable[..., list[Feed]], float_file: str | None = None
) -> list[Workload]:
    return [
        Workload(f"{name}-b{size}", file, partial(feeds, batch=size), 1.2, float_file=float_file)
        for size in (1, 16)
    ]


_sentences = partial(inputs.tokens, (32, 64, 96, 128))
_passages = partial(inputs.tokens, (64, 128), names=inputs.DISTILBERT_INPUTS)

# Models that the engine was not tuned to, which show whether its mechanisms are general.
UNTUNED = (
    _sibling(_SMALL, "mobilenet-050-128", partial(inputs.images, 128)),
    _sibling(_SMALL, "mobilenet-025-112-dynamo", partial(inputs.images, 112)),
    _sibling(_DECODE, "yolo-decode-640-20", partial(inputs.detector_maps, 640, 20)),
    _sibling(_DECODE, "yolo-decode-320-91-dynamo", partial(inputs.detector_maps, 320, 91)),
    _vision("efficientnet-b0", 224),
    _vision("mobilenet-v3", 224),
    _vision("unet", 256),
    _vision("yolo-detector", 640),
    replace(_vision("resnet50-qdq8", 224), enough_of_limit=0.85, float_file="resnet50.onnx"),
    *_transformer("minilm-dynamic8", "minilm-dynamic8.onnx", _sentences, "minilm.onnx"),
    *_transformer("cross-encoder", "cross-encoder.onnx", _sentences),
    *_transformer("vit", "vit.onnx", _photograph),
    *_transformer("distilbert-dynamic8", "distilbert-dynamic8.onnx", _passages, "distilbert.onnx"),
    *_transformer("distilbert-nncf8", "distilbert-nncf8.onnx", _passages, "distilbert.onnx"),
    *_transformer("distilbert-nncf8-ir", "distilbert-nncf8.xml", _passages, "distilbert.onnx"),
)


# No real model should be slower than the best peer, and together they should reach this.
REAL_MEAN_TARGET = 1.3


def _real(name: str, feeds: Callable[[], list[Feed]], model: str | None = None) -> Workload:
    # Their programs are written for ONNX Runtime, which never copies an input.
    return Workload(name, f"{model or name}.onnx", feeds, 1.0, share_inputs=True)


def _forest(rows: int) -> Workload:
    workload = _real(f"forest-b{rows}", partial(real_inputs.digits, rows), "forest")
    return replace(workload, on_openvino=False)


# The models of packages that people use, and of loops that generate text.
REAL = (
    _real("silero-vad", real_inputs.sound_chunk),
    _real("magika", real_inputs.file_ends),
    _real("rapidocr-detector", partial(real_inputs.pictures, 1, 736, 992)),
    _real("rapidocr-turner", partial(real_inputs.pictures, 6, 48, 192)),
    _real("rapidocr-reader", partial(real_inputs.pictures, 6, 48, 320)),
    _real("piper", real_inputs.sentence),
    _real("whisper-encoder", real_inputs.spectrogram),
    _real("whisper-step", partial(real_inputs.whisper_steps, (4, 16, 32, 64))),
    _real("distilgpt2-prompt", partial(real_inputs.gpt_steps, 32, [0]), "distilgpt2"),
    _real("distilgpt2-step", partial(real_inputs.gpt_steps, 1, (32, 64, 128, 256)), "distilgpt2"),
    _forest(1),
    _forest(1000),
)

GROUPS = {"main": MAIN, "untuned": UNTUNED, "real": REAL, "all": MAIN + UNTUNED + REAL}
WORKLOADS = {workload.name: workload for workload in GROUPS["all"]}
