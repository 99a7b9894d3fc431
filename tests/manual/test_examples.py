"""The examples that need other packages. CTest and tests/python run the rest."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def run_example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_the_video_example_follows_a_caption(tmp_path):
    rate, size = 10, (960, 540)
    font = ImageFont.load_default(48)
    captions = {}
    with av.open(tmp_path / "film.mp4", "w") as video:
        stream = video.add_stream("mpeg4", rate, width=size[0], height=size[1])
        for number in range(12):
            picture = Image.new("RGB", size, "gray")
            if 3 <= number < 9:
                draw = ImageDraw.Draw(picture)
                caption = {"xy": (40 * number, 50 * number), "text": "The next morning"}
                draw.text(**caption, font=font)
                captions[f"{number / rate:.2f}"] = draw.textbbox(**caption, font=font)
            video.mux(stream.encode(av.VideoFrame.from_image(picture)))
        video.mux(stream.encode())

    lines = run_example("video_text.py", tmp_path / "film.mp4").splitlines()
    found = {time: box for time, *box in (re.findall(r"[\d.]+", line) for line in lines)}
    assert list(found) == list(captions)
    # The detector marks the core of a line, which is thinner than its letters.
    boxes = np.array(list(found.values()), int)
    np.testing.assert_allclose(boxes, list(captions.values()), atol=font.size / 2)


def test_each_chat_has_its_own_cache(files, tmp_path):
    """This model's next token is the length of its cache, so each answer counts up to the end."""
    words = ["?", "?1", "?2", "?3", "?4", "five", ".", "seven", "eight", "<|im_end|>"]
    vocabulary = {word: number for number, word in enumerate(words)}
    tokenizer = {
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    shutil.copy(files / "decoder.onnx", tmp_path / "model.onnx")
    output = run_example("chats.py", tmp_path, "a b c", "a b c d e", "--temperature", "0")
    assert sorted(output.splitlines()) == ["[1] five .", "[1] seven eight", "[2] seven eight"]
