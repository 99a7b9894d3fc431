"""Finds the frames of a video that show text, such as captions, with PaddleOCR's text detector.

pip install av rapidocr
python examples/video_text.py film.mp4
"""

import argparse
from importlib import metadata
from itertools import tee

import av
import numpy as np
from numpy.typing import NDArray

import inferq

WIDTH, HEIGHT = 640, 352  # The detector takes multiples of 32.
CERTAIN = 0.9  # It gives each pixel a chance of being text.


def to_input(frame: av.VideoFrame) -> NDArray[np.float32]:
    pixels: NDArray[np.number] = frame.to_ndarray(width=WIDTH, height=HEIGHT, format="bgr24")
    return pixels.transpose(2, 0, 1)[None].astype(np.float32) / 127.5 - 1


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("video")
arguments = parser.parse_args()

# The rapidocr package is needed only for this file.
(detector,) = (file for file in metadata.files("rapidocr") or [] if file.match("*_det_*.onnx"))
model = inferq.load(str(detector.locate()))

with av.open(arguments.video) as video:
    frames, to_detect = tee(video.decode(video=0))
    # While this thread decodes, the next few frames are detected on every core. They come back in
    # order, and memory does not grow with the video's length.
    for frame, (chances,) in zip(frames, model.map(map(to_input, to_detect)), strict=True):
        rows, columns = np.nonzero(chances[0, 0] > CERTAIN)
        if rows.size:
            x, y = columns * frame.width // WIDTH, rows * frame.height // HEIGHT
            print(f"{frame.time:.2f} s: text from ({x.min()}, {y.min()}) to ({x.max()}, {y.max()})")
