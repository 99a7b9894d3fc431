"""Programs written for ONNX Runtime. Run as: programs.py NAME RESULT_FILE [SPEECH_FILE]."""

import pickle
import sys
from pathlib import Path

import numpy as np
import onnxruntime

from bench.models import REPOSITORY, model_path
from bench.models.recipes import GPT, WHISPER

SENTENCE = "The quick brown fox jumps over the lazy dog. It was a bright cold day in April."
LINES = ["Invoice number 20417", "Total due: 318.50 EUR", "Thank you for your order"]
SPEECH_RATE = 16_000
VOICE_STEPS = 2_000


def open_session(name):
    return onnxruntime.InferenceSession(str(model_path(name)))


def load_speech():
    """Piper's sentence, as ONNX Runtime computed it."""
    from scipy.signal import resample_poly

    spoken = pickle.loads(Path(sys.argv[3]).read_bytes())
    return resample_poly(spoken["audio"], SPEECH_RATE, spoken["rate"]).astype(np.float32)


def piper():
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(model_path("piper.onnx"), model_path("piper.onnx.json"))
    chunks = list(voice.synthesize(SENTENCE, SynthesisConfig(noise_scale=0, noise_w_scale=0)))
    audio = np.concatenate([chunk.audio_float_array for chunk in chunks])
    return {"audio": audio, "rate": chunks[0].sample_rate}


def silero():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model = load_silero_vad(onnx=True)
    sound = np.resize(np.pad(load_speech(), SPEECH_RATE), VOICE_STEPS * 512)
    sound += np.random.default_rng(0).normal(0, 0.003, sound.shape).astype(np.float32)
    steps = torch.from_numpy(sound).reshape(VOICE_STEPS, -1)
    return {
        "speech": np.array([model(step, SPEECH_RATE).item() for step in steps]),
        "narrow_band": np.array(
            [model(step[::2], SPEECH_RATE // 2).item() for step in steps[:200]]
        ),
        "spans": get_speech_timestamps(steps[:500].flatten(), model),
    }


def magika():
    from magika import Magika

    names = ["Makefile", "LICENSE", "CMakeLists.txt", "pyproject.toml", "include/inferq.h"]
    names += ["docs/c-api.md", "demo/train.py", "demo/digits.onnx", "scripts/install-packages.sh"]
    results = Magika().identify_paths([REPOSITORY / name for name in names])
    return {
        "labels": [str(result.output.label) for result in results],
        "scores": np.array([result.score for result in results]),
    }


def rapidocr():
    import cv2
    from rapidocr import RapidOCR

    page = np.full((240, 640, 3), 255, np.uint8)
    for row, line in enumerate(LINES):
        cv2.putText(page, line, (20, 60 + 70 * row), cv2.FONT_HERSHEY_SIMPLEX, 1.2, (0, 0, 0), 2)
    result = RapidOCR()(page)
    return {"texts": list(result.txts), "boxes": result.boxes, "scores": np.array(result.scores)}


def whisper():
    from transformers import WhisperProcessor

    processor = WhisperProcessor.from_pretrained(WHISPER)
    features = processor(load_speech(), sampling_rate=SPEECH_RATE, return_tensors="np")
    (encoded,) = open_session("whisper-encoder.onnx").run(
        None, {"features": features.input_features}
    )
    decoder = open_session("whisper-decoder.onnx")
    names = [port.name for port in decoder.get_inputs() if port.name.startswith("past")]
    past = [np.zeros((1, 6, 0, 64), np.float32)] * len(names)
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    new, tokens, scores = processor.tokenizer.convert_tokens_to_ids(prompt), [], []
    while new != [processor.tokenizer.eos_token_id] and len(tokens) < 40:
        feed = {"input_ids": np.int64([new]), "use_cache": np.array([bool(tokens)])}
        feed |= {"encoded": encoded} | dict(zip(names, past, strict=True))
        logits, *present = decoder.run(None, feed)
        past = [given if given.size else old for given, old in zip(present, past, strict=True)]
        new = [int(logits[0, -1].argmax())]
        tokens += new
        scores.append(logits[0, -1])
    return {"text": processor.decode(tokens, skip_special_tokens=True), "logits": np.array(scores)}


def gpt():
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(GPT)
    session = open_session("distilgpt2.onnx")
    names = [port.name for port in session.get_inputs() if port.name.startswith("past")]
    past = [np.zeros((1, 12, 0, 64), np.float32)] * len(names)
    new, tokens, scores = tokenizer.encode("The history of the city begins"), [], []
    for _ in range(20):
        positions = np.arange(len(tokens), len(tokens) + len(new))
        tokens += new
        feed = {"input_ids": np.int64([new]), "position_ids": positions[None]}
        feed["attention_mask"] = np.ones((1, len(tokens)), np.int64)
        logits, *past = session.run(None, feed | dict(zip(names, past, strict=True)))
        new = [int(logits[0, -1].argmax())]
        scores.append(logits[0, -1])
    return {"text": tokenizer.decode(tokens), "logits": np.array(scores)}


def forest():
    from sklearn.datasets import load_digits

    images = load_digits().data[1::2].astype(np.float32)
    labels, votes = open_session("forest-zipmap.onnx").run(None, {"X": images})
    scores = np.array([list(row.values()) for row in votes])
    # Where two classes have equally many trees, ONNX Runtime's rounding picks the winner.
    second, first = np.sort(scores)[:, -2:].T
    return {
        "labels": labels[first - second > 1e-5].tolist(),
        "classes": [list(row) for row in votes],
        "scores": scores,
    }


if __name__ == "__main__":
    onnxruntime.disable_telemetry_events()
    results = globals()[sys.argv[1]]() | {"engine": onnxruntime.InferenceSession.__module__}
    Path(sys.argv[2]).write_bytes(pickle.dumps(results))
