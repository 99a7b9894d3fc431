"""optimum-intel exports a decoder, NNCF compresses it to int4, and it generates with state."""

import stages
import torch
from optimum.intel import OVModelForCausalLM, OVWeightQuantizationConfig
from transformers import AutoTokenizer

PACKAGES = ("optimum-intel", "nncf")
PEER = "openvino"
TOLERANCE = 1e-4

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["The capital of France is", "A list of three things to take on a long walk:"]
# By default OpenVINO also rounds the activations and the KV cache to 8 bits.
FULL_PRECISION = {
    "INFERENCE_PRECISION_HINT": "f32",
    "KV_CACHE_PRECISION": "f32",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
}


def prepare(folder):
    compression = OVWeightQuantizationConfig(bits=4, group_size=64)
    model = OVModelForCausalLM.from_pretrained(
        REPOSITORY, export=True, quantization_config=compression, compile=False
    )
    model.save_pretrained(folder / "model")


def load(folder):
    model = OVModelForCausalLM.from_pretrained(folder / "model", ov_config=FULL_PRECISION)
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY, padding_side="left")
    batch = tokenizer(PROMPTS, padding=True, return_tensors="pt")
    first = tokenizer(PROMPTS[:1], return_tensors="pt")

    def work():
        greedy = model.generate(
            **batch, max_new_tokens=12, output_logits=True, return_dict_in_generate=True
        )
        beams = model.generate(**first, max_new_tokens=6, num_beams=2)
        return {
            "stateful": model.stateful,
            "greedy": tokenizer.batch_decode(greedy.sequences),
            "logits": torch.stack(greedy.logits).numpy(),
            "beams": tokenizer.batch_decode(beams),
            "shapes": [str(port.partial_shape) for port in model.model.outputs],
        }

    return work


if __name__ == "__main__":
    stages.main(load, prepare)
