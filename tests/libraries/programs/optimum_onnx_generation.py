"""optimum-onnx exports DistilGPT2 and continues a prompt, with its KV cache."""

import stages
import torch
from optimum.onnxruntime import ORTModelForCausalLM
from transformers import AutoTokenizer

PACKAGES = ("optimum-onnx",)
PEER = "onnxruntime"
TOLERANCE = 1e-4

MODEL = "distilbert/distilgpt2"


def prepare(folder):
    ORTModelForCausalLM.from_pretrained(MODEL, export=True).save_pretrained(folder)


def load(folder):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = ORTModelForCausalLM.from_pretrained(folder)

    def work():
        prompt = tokenizer("The lighthouse keeper opened the door and", return_tensors="pt")
        result = model.generate(
            **prompt,
            max_new_tokens=16,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
            pad_token_id=tokenizer.eos_token_id,
        )
        text = tokenizer.decode(result.sequences[0])
        return {"text": text, "logits": torch.stack(result.logits).numpy()}

    return work


if __name__ == "__main__":
    stages.main(load, prepare)
