"""Streams a language model's answers to several questions at once.

The folder has model.onnx and tokenizer.json of a model that chats in ChatML, such as SmolLM2 as
optimum or onnxruntime-genai exports it.

pip install "tokenizers>=1"
python examples/chats.py smollm "Why is the sky blue?" "What is a prime number?"
"""

import argparse
import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import inferq

PROMPT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END = "<|im_end|>"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("questions", nargs="+")
parser.add_argument("--tokens", type=int, default=100, help="the most in one answer")
parser.add_argument("--temperature", type=float, default=0.3, help="0 takes the likeliest token")
arguments = parser.parse_args()

model = inferq.load(arguments.folder / "model.onnx")
tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json")).compile()
takes_positions = any(port.name == "position_ids" for port in model.inputs)
random = np.random.default_rng()


async def generate(new: list[int]) -> AsyncIterator[int]:
    state = model.state()  # this chat's KV cache
    length = 0
    for _ in range(arguments.tokens):
        length += len(new)
        inputs = {"input_ids": [new], "attention_mask": np.ones((1, length), np.int64)}
        if takes_positions:
            inputs["position_ids"] = np.arange(length - len(new), length)[None]
        # Steps that are in flight together share each read of the weights, whatever their lengths.
        (logits,) = await model.submit(inputs, state=state)
        scores = logits[0, -1]
        token = int(np.argmax(scores + arguments.temperature * random.gumbel(size=scores.size)))
        if token == tokenizer.token_to_id(END):
            return
        yield token
        new = [token]


async def chat(number: int, question: str) -> None:
    """Prints each sentence as soon as it is complete."""
    tokens: list[int] = []
    async for token in generate(tokenizer.encode(PROMPT.format(question), padding=None).ids):
        tokens.append(token)
        if (text := tokenizer.decode(tokens)).endswith((".", "?", "!", "\n")):
            print(f"[{number}] {text.strip()}", flush=True)
            tokens = []
    if tokens:
        print(f"[{number}] {tokenizer.decode(tokens).strip()}")


async def main() -> None:
    await asyncio.gather(*(chat(*each) for each in enumerate(arguments.questions, 1)))


asyncio.run(main())
