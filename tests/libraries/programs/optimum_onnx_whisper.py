"""optimum-onnx exports Whisper, and transcribes a sentence that a Piper voice has spoken."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import stages
from huggingface_hub import hf_hub_download
from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
from scipy.signal import resample_poly
from transformers import AutoProcessor

PACKAGES = ("optimum-onnx",)
PEER = "onnxruntime"
TOLERANCE = 1e-3

MODEL = "openai/whisper-tiny"
VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
PHONEMES = "ðə tɹˈeɪn lˈiːvz æt nˈaɪn ɪnðə mˈɔːɹnɪŋ."  # noqa: RUF001
RATE = 16_000


def speak():
    settings = json.loads(Path(hf_hub_download(VOICE[0], f"{VOICE[1]}.json")).read_bytes())
    ids = [settings["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{PHONEMES}$")]
    feed = {"input": [ids], "input_lengths": [len(ids)], "scales": np.float32([0, 1, 0])}
    (audio,) = onnxruntime.InferenceSession(hf_hub_download(*VOICE)).run(None, feed)
    return resample_poly(audio.ravel(), RATE, settings["audio"]["sample_rate"])


def prepare(folder):
    ORTModelForSpeechSeq2Seq.from_pretrained(MODEL, export=True).save_pretrained(folder)
    np.save(folder / "speech.npy", speak())


def load(folder):
    processor = AutoProcessor.from_pretrained(MODEL)
    model = ORTModelForSpeechSeq2Seq.from_pretrained(folder)
    speech = np.load(folder / "speech.npy")

    def work():
        features = processor(speech, sampling_rate=RATE, return_tensors="pt")
        result = model.generate(
            **features, language="en", output_logits=True, return_dict_in_generate=True
        )
        text = processor.decode(result["sequences"][0], skip_special_tokens=True)
        assert "train" in text, text
        return {"text": text, "logits": np.array([step.numpy() for step in result["logits"]])}

    return work


if __name__ == "__main__":
    stages.main(load, prepare)
