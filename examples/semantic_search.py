"""Finds the paragraph that best answers each question, in a folder of Markdown files.

pip install huggingface_hub "tokenizers>=1"
python examples/semantic_search.py docs "How do I stop a request?" "Is it safe to fork?"
"""

import argparse
import asyncio
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import inferq

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

model = inferq.load(f"hf://{REPOSITORY}/onnx/model.onnx")
tokenizer = Tokenizer.from_pretrained(REPOSITORY).compile()


async def embed(text: str) -> NDArray[np.float32]:
    # Each text is a request of its own length: there is no batch to pad.
    tokens = tokenizer.encode(text, padding=None)
    (states,) = await model.submit(
        {
            "input_ids": [tokens.ids],
            "attention_mask": [tokens.attention_mask],
            "token_type_ids": [tokens.type_ids],
        }
    )
    mean: NDArray[np.float32] = states[0].mean(axis=0)
    return mean / np.linalg.norm(mean)


async def search(folder: Path, questions: list[str]) -> None:
    texts = [path.read_text() for path in sorted(folder.rglob("*.md"))]
    paragraphs = [part for text in texts for part in text.split("\n\n") if part.strip()]
    # All the requests are in flight at once, on every core, and the event loop stays free.
    index = np.stack(await asyncio.gather(*map(embed, paragraphs)))
    for question in questions:
        similarities = index @ await embed(question)
        print(f"{question} ({similarities.max():.2f})\n{paragraphs[similarities.argmax()]}\n")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("questions", nargs="+")
arguments = parser.parse_args()
asyncio.run(search(arguments.folder, arguments.questions))
