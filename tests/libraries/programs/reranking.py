"""A small reranker on optimum-onnx, for the programs that rewrite a model."""

from optimum.onnxruntime import ORTModelForSequenceClassification
from sentences import SENTENCES
from transformers import AutoTokenizer

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"


def export():
    """The exported file lasts only as long as the model."""
    return ORTModelForSequenceClassification.from_pretrained(MODEL, export=True)


def load(folder, file_name):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = ORTModelForSequenceClassification.from_pretrained(folder, file_name=file_name)
    questions = ["Where can I buy good bread?"] * len(SENTENCES)

    def work():
        scores = model(**tokenizer(questions, SENTENCES, padding=True, return_tensors="np")).logits
        return {"scores": scores, "best": SENTENCES[scores.argmax()]}

    return work
