"""sherpa-onnx speaks with a Piper voice. Its extension is linked with its own ONNX Runtime."""

import numpy as np
import piper_voice
import stages

PACKAGES = ("sherpa-onnx",)
PEER = "onnxruntime"
TOLERANCE = 1e-3
LAUNCH = "preload"


def load(folder):
    say = piper_voice.load(folder)

    def work():
        audio = say(*piper_voice.SENTENCES)
        return {"samples": np.float32(audio.samples), "rate": audio.sample_rate}

    return work


if __name__ == "__main__":
    stages.main(load, piper_voice.prepare)
