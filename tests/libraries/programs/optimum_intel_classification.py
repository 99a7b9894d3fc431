"""optimum-intel exports a classifier, and a transformers pipeline runs it."""

import numpy as np
import stages
from optimum.intel import OVModelForSequenceClassification
from transformers import AutoTokenizer, pipeline

PACKAGES = ("optimum-intel",)
PEER = "openvino"
TOLERANCE = 1e-4

REPOSITORY = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = [
    "A slow start, but the last hour is wonderful.",
    "I left before the end.",
    "Neither the cast nor the score can save a script with so little to say about its people.",
    "It is a film.",
]


def prepare(folder):
    model = OVModelForSequenceClassification.from_pretrained(REPOSITORY, export=True)
    model.save_pretrained(folder / "model")


def load(folder):
    model = OVModelForSequenceClassification.from_pretrained(
        folder / "model", ov_config={"INFERENCE_PRECISION_HINT": "f32"}
    )
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    classify = pipeline("text-classification", model, tokenizer=tokenizer, function_to_apply="none")

    def work():
        answers = classify(TEXTS, batch_size=2)
        return {
            "labels": [answer["label"] for answer in answers],
            "scores": np.array([answer["score"] for answer in answers]),
            "shapes": [str(port.partial_shape) for port in model.request.outputs],
        }

    return work


if __name__ == "__main__":
    stages.main(load, prepare)
