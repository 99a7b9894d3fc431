"""faster-whisper finds the speech in a recording. It transcribes with another engine."""

import numpy as np
import stages
from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model
from scipy.signal import lfilter

PACKAGES = ("faster-whisper",)
PEER = "onnxruntime"
TOLERANCE = 1e-4

RATE = 16_000
VOWELS = [(730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480)]


def syllable(random):
    """The pulses of a gliding pitch through a vowel's three resonances."""
    length = int(random.uniform(0.15, 0.3) * RATE)
    cycles = np.cumsum(np.linspace(*random.uniform(100, 160, 2), length) / RATE)
    sound = lfilter([1], [1, -0.95], np.diff(np.floor(cycles), prepend=0))
    for formant in random.choice(VOWELS):
        sound = lfilter([1], [1, -2 * 0.98 * np.cos(2 * np.pi * formant / RATE), 0.98**2], sound)
    sound -= sound.mean()
    return 0.4 * sound / np.abs(sound).max() * np.hanning(length) ** 0.5


def load(folder):
    random = np.random.default_rng(0)
    parts = []
    for _ in range(12):
        parts += [np.zeros(3 * RATE), *(syllable(random) for _ in range(10))]
    sound = np.resize(np.concatenate(parts), 2_000 * 512)
    sound = np.float32(sound + random.normal(0, 0.002, sound.shape))

    def work():
        return {
            "spans": get_speech_timestamps(sound, VadOptions(min_silence_duration_ms=500)),
            "probabilities": get_vad_model()(sound.copy()),
        }

    return work


if __name__ == "__main__":
    stages.main(load)
