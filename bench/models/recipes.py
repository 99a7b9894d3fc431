"""The table of model files. Makers are named, not imported, because they import PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """Stands for the call `maker(path, *paths of the sources, **options)`."""

    maker: str
    sources: tuple[str, ...]
    options: Mapping[str, object]


def _recipe(maker: str, *sources: str, **options: object) -> Recipe:
    return Recipe(maker, sources, options)


_MINILM = "Xenova/all-MiniLM-L6-v2"
DISTILBERT = "distilbert/distilbert-base-cased-distilled-squad"
_BERT = "google-bert/bert-base-uncased"
_SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
WHISPER = "openai/whisper-tiny"
GPT = "distilbert/distilgpt2"
_VOICES = "rhasspy/piper-voices"
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

RECIPES = {
    "minilm.onnx": _recipe("hub.download", repository=_MINILM, file="onnx/model.onnx"),
    "mobilenet-small.onnx": _recipe("vision.mobilenet_v2", width=0.35, size=96),
    "yolo-decode.onnx": _recipe("detector.decoder", size=416, classes=80),
    "mobilenet.onnx": _recipe("vision.mobilenet_v2", width=1.0, size=224),
    "resnet50.onnx": _recipe("trained.image_classifier", repository="microsoft/resnet-50"),
    "bert.onnx": _recipe("trained.encoder", repository=_BERT),
    "bert-dynamic8.onnx": _recipe("quantize.dynamic", "bert.onnx"),
    "bert-qdq8.onnx": _recipe("quantize.static_encoder", "bert.onnx"),
    "bert-cropped.onnx": _recipe("trained.cropped_encoder", repository=_BERT),
    "bert-cropped8.onnx": _recipe("quantize.static_encoder", "bert-cropped.onnx"),
    "mobilenet-050-128.onnx": _recipe("vision.mobilenet_v2", width=0.5, size=128, classes=101),
    "mobilenet-025-112-dynamo.onnx": _recipe(
        "vision.mobilenet_v2", width=0.25, size=112, classes=365, dynamo=True
    ),
    "yolo-decode-640-20.onnx": _recipe("detector.decoder", size=640, classes=20),
    "yolo-decode-320-91-dynamo.onnx": _recipe(
        "detector.decoder", size=320, classes=91, dynamo=True
    ),
    "efficientnet-b0.onnx": _recipe("vision.classifier", architecture="efficientnet_b0"),
    "mobilenet-v3.onnx": _recipe("vision.classifier", architecture="mobilenet_v3_large"),
    "unet.onnx": _recipe("unet.unet", size=256),
    "yolo-detector.onnx": _recipe("detector.detector", size=640, classes=80),
    "resnet50-qdq8.onnx": _recipe("quantize.static_classifier", "resnet50.onnx"),
    "minilm-dynamic8.onnx": _recipe(
        "hub.download", repository=_MINILM, file="onnx/model_quantized.onnx"
    ),
    "cross-encoder.onnx": _recipe(
        "trained.cross_encoder", repository="cross-encoder/ms-marco-MiniLM-L6-v2"
    ),
    "vit.onnx": _recipe(
        "trained.image_classifier", repository="google/vit-base-patch16-224", dynamo=True
    ),
    "distilbert.onnx": _recipe("trained.question_answerer", repository=DISTILBERT),
    "distilbert-sst2.onnx": _recipe("trained.text_classifier", repository=_SENTIMENT),
    "distilbert-questions.json": _recipe("questions.tokenize", repository=DISTILBERT),
    "distilbert-dynamic8.onnx": _recipe("quantize.dynamic", "distilbert.onnx"),
    "distilbert-nncf8.onnx": _recipe(
        "quantize_nncf.onnx_form", "distilbert.onnx", "distilbert-questions.json"
    ),
    "distilbert-nncf8.xml": _recipe(
        "quantize_nncf.ir_form", "distilbert.onnx", "distilbert-questions.json"
    ),
    "silero-vad.onnx": _recipe("packaged.copy", package="silero-vad", pattern="silero_vad.onnx"),
    "magika.onnx": _recipe("packaged.copy", package="magika", pattern="model.onnx"),
    "rapidocr-detector.onnx": _recipe("packaged.copy", package="rapidocr", pattern="*_det_*.onnx"),
    "rapidocr-turner.onnx": _recipe("packaged.copy", package="rapidocr", pattern="*_cls_*.onnx"),
    "rapidocr-reader.onnx": _recipe("packaged.copy", package="rapidocr", pattern="*_rec_*.onnx"),
    "piper.onnx": _recipe("hub.download", repository=_VOICES, file=_VOICE),
    "piper.onnx.json": _recipe("hub.download", repository=_VOICES, file=f"{_VOICE}.json"),
    "whisper-encoder.onnx": _recipe("generative.whisper_encoder", repository=WHISPER),
    "whisper-step.onnx": _recipe("generative.whisper_step", repository=WHISPER),
    "whisper-decoder.onnx": _recipe(
        "generative.whisper_decoder", "whisper-step.onnx", repository=WHISPER
    ),
    "distilgpt2.onnx": _recipe("generative.language_model", repository=GPT),
    "forest.onnx": _recipe("forest.forest", zipmap=False),
    "forest-zipmap.onnx": _recipe("forest.forest", zipmap=True),
    "relu.onnx": _recipe("edited.one_operator"),
    "cross-attention.onnx": _recipe("edited.cross_attention"),
    "minilm-fixed16.onnx": _recipe("edited.fixed_length", "minilm.onnx", length=16),
    "minilm-fixed128.onnx": _recipe("edited.fixed_length", "minilm.onnx", length=128),
    "mobilenet-batch8.onnx": _recipe("vision.mobilenet_v2", width=1.0, size=224, batch=8),
}


def recipe_for(file_name: str) -> Recipe:
    """Returns the file's recipe. An IR without one of its own is converted from the ONNX file."""
    if file_name in RECIPES:
        return RECIPES[file_name]
    for ending, compress in (("-fp16.xml", True), (".xml", False)):
        source = file_name.removesuffix(ending) + ".onnx"
        if file_name.endswith(ending) and source in RECIPES:
            return _recipe("ir.convert", source, compress=compress)
    raise SystemExit(f"{file_name}: no such model; the known ones are {', '.join(RECIPES)}")
