"""ddddocr reads a word with its quantized model and its float one, and finds characters."""

import io

import ddddocr
import numpy as np
import stages
from PIL import Image, ImageDraw, ImageFont

PACKAGES = ("ddddocr",)
PEER = "onnxruntime"
TOLERANCE = 0.01  # a box's side may round to the next pixel


def picture(text, size):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).text((10, 5), text, "navy", ImageFont.load_default(40), spacing=30)
    file = io.BytesIO()
    image.save(file, "png")
    return file.getvalue()


def load(folder):
    quantized = ddddocr.DdddOcr(show_ad=False)
    floating = ddddocr.DdddOcr(beta=True, show_ad=False)
    detector = ddddocr.DdddOcr(det=True, show_ad=False)
    word, page = picture("harbor42", (200, 60)), picture("A   7   K\n  3   M", (240, 160))
    return lambda: {
        "quantized": quantized.classification(word),
        "float": floating.classification(word),
        "boxes": np.array(sorted(detector.detection(page))),
    }


if __name__ == "__main__":
    stages.main(load)
