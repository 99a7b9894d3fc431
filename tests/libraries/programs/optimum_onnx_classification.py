"""optimum-onnx exports DistilBERT and classifies sentences, with and without I/O binding."""

import stages
from optimum.onnxruntime import ORTModelForSequenceClassification
from sentences import SENTENCES
from transformers import AutoTokenizer

PACKAGES = ("optimum-onnx",)
PEER = "onnxruntime"
TOLERANCE = 1e-4

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def prepare(folder):
    ORTModelForSequenceClassification.from_pretrained(MODEL, export=True).save_pretrained(folder)


def load(folder):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = ORTModelForSequenceClassification.from_pretrained(folder)

    def classify(is_bound):
        model.use_io_binding = is_bound
        return model(**tokenizer(SENTENCES, padding=True, return_tensors="pt")).logits.numpy()

    return lambda: {"logits": classify(False), "bound": classify(True)}


if __name__ == "__main__":
    stages.main(load, prepare)
