"""sherpa-onnx finds the speech in a recording, with Silero VAD."""

from importlib.metadata import distribution

import numpy as np
import piper_voice
import sherpa_onnx
import stages

PACKAGES = ("sherpa-onnx", "silero-vad")
PEER = "onnxruntime"
TOLERANCE = 0
LAUNCH = "preload"

RATE = 16_000


def prepare(folder):
    """Records the sentences with a pause around each, over faint noise."""
    piper_voice.prepare(folder)
    say, pause = piper_voice.load(folder), np.zeros(RATE)
    parts = [pause]
    for audio in map(say, piper_voice.SENTENCES):
        positions = np.arange(0, len(audio.samples), audio.sample_rate / RATE)
        parts += [np.interp(positions, np.arange(len(audio.samples)), audio.samples), pause]
    samples = np.concatenate(parts)
    noise = np.random.default_rng(0).normal(0, 1e-3, len(samples))
    np.save(folder / "recording.npy", np.float32(samples + noise))


def load(folder):
    model = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    config = sherpa_onnx.VadModelConfig(sample_rate=RATE)
    config.silero_vad.model = str(model)
    detector = sherpa_onnx.VoiceActivityDetector(config)
    samples, window = np.load(folder / "recording.npy"), config.silero_vad.window_size

    def work():
        detector.reset()
        for start in range(0, len(samples), window):
            detector.accept_waveform(samples[start : start + window])
        segments = []
        while not detector.empty():
            segments.append((detector.front.start, len(detector.front.samples)))
            detector.pop()
        assert len(segments) == len(piper_voice.SENTENCES), segments
        return {"segments": segments}

    return work


if __name__ == "__main__":
    stages.main(load, prepare)
