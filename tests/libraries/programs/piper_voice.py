"""A Piper voice from the hub, in the form that sherpa-onnx reads."""

import json
from pathlib import Path

import sherpa_onnx

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

# "Is anybody there? The kettle has boiled. Then I shall pour it myself."
SENTENCES = (
    "ɪz ˈɛnɪbˌɑːdi ðˈɛɹ?",  # noqa: RUF001
    "ðə kˈɛɾəl hɐz bˈɔɪld.",  # noqa: RUF001
    "ðˈɛn aɪ ʃˌæl pˈɔːɹ ɪt maɪsˈɛlf.",  # noqa: RUF001
)


def prepare(folder):
    """sherpa-onnx wants the voice's settings in the model's metadata, and its phonemes listed."""
    import onnx
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("rhasspy/piper-voices", VOICE))
    path = Path(hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json"))
    settings = json.loads(path.read_text(encoding="utf-8"))
    metadata = {
        "model_type": "vits",
        "comment": "piper",
        "language": "English",
        "voice": settings["espeak"]["voice"],
        "has_espeak": "1",
        "n_speakers": str(settings["num_speakers"]),
        "sample_rate": str(settings["audio"]["sample_rate"]),
    }
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, folder / "voice.onnx")
    lines = [f"{phoneme} {ids[0]}\n" for phoneme, ids in settings["phoneme_id_map"].items()]
    (folder / "tokens.txt").write_text("".join(lines), encoding="utf-8")


def load(folder):
    """Returns a function from sentences in IPA to audio. Without noise, that never varies."""
    vits = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=str(folder / "voice.onnx"),
        tokens=str(folder / "tokens.txt"),
        noise_scale=0,
        noise_scale_w=0,
    )
    model = sherpa_onnx.OfflineTtsModelConfig(vits=vits)
    speaker = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(model=model))

    def say(*sentences):
        config = sherpa_onnx.GenerationConfig()
        config.phoneme_codepoints = [list(map(ord, sentence)) for sentence in sentences]
        config.silence_scale = 1
        return speaker.generate(" ".join(sentences), config)

    return say
