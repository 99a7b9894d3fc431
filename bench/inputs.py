"""Seeded model inputs, for timing and for calibration."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]

TIMING_SEED = 1
CALIBRATION_SEED = 2

BERT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
DISTILBERT_INPUTS = BERT_INPUTS[:2]

# These ids mean the same in the cased and the uncased BERT vocabulary.
START_TOKEN = 101
SEPARATOR_TOKEN = 102
WORD_TOKENS = (2000, 20000)

UNEVEN_BATCH = 16
UNEVEN_LENGTHS = (16, 128)

DETECTOR_STRIDES = (8, 16, 32)
ANCHORS_PER_CELL = 3
BOX_VALUES = 5  # centre, size and objectness


def tokens(
    lengths: Sequence[int],
    batch: int = 1,
    names: Sequence[str] = BERT_INPUTS,
    seed: int = TIMING_SEED,
) -> list[Feed]:
    """Returns one feed of random words for each length, with nothing masked."""
    generator = np.random.default_rng(seed)
    feeds = []
    for length in lengths:
        ids = generator.integers(*WORD_TOKENS, size=(batch, length), dtype=np.int64)
        ids[:, 0] = START_TOKEN
        ids[:, -1] = SEPARATOR_TOKEN
        arrays = (ids, np.ones_like(ids), np.zeros_like(ids))
        feeds.append(dict(zip(names, arrays, strict=False)))
    return feeds


def uneven_batches(count: int, names: Sequence[str] = BERT_INPUTS) -> list[list[Feed]]:
    """Returns the sequences of each batch, as feeds of their own, with uniform lengths."""
    generator = np.random.default_rng(TIMING_SEED)
    lengths = generator.integers(*UNEVEN_LENGTHS, size=(count, UNEVEN_BATCH), endpoint=True)
    return [tokens(row.tolist(), 1, names, TIMING_SEED + i) for i, row in enumerate(lengths)]


def padded(sequences: Sequence[Feed]) -> Feed:
    """Joins sequences into one batch, with zeros on the right up to the longest."""
    batch = {}
    for name in sequences[0]:
        rows = [sequence[name][0] for sequence in sequences]
        longest = max(map(len, rows))
        batch[name] = np.stack([np.pad(row, (0, longest - len(row))) for row in rows])
    return batch


def padded_batches(count: int) -> list[Feed]:
    return [padded(sequences) for sequences in uneven_batches(count)]


def cache_names(prefix: str, layers: int) -> list[str]:
    """Returns the names of a decoder's keys and values, layer by layer."""
    return [f"{prefix}.{layer}.{part}" for layer in range(layers) for part in ("key", "value")]


def questions(path: Path) -> list[Feed]:
    """Returns a DistilBERT feed for each question in a file of token ids."""
    sequences = [np.array([ids], dtype=np.int64) for ids in json.loads(path.read_text())]
    return [{"input_ids": ids, "attention_mask": np.ones_like(ids)} for ids in sequences]


def images(size: int, batch: int = 1, count: int = 1, seed: int = TIMING_SEED) -> list[Feed]:
    """Returns feeds of square noise images with the statistics of normalized pictures."""
    generator = np.random.default_rng(seed)
    shape = (batch, 3, size, size)
    return [{"images": generator.standard_normal(shape, dtype=np.float32)} for _ in range(count)]


def detector_maps(size: int, classes: int) -> list[Feed]:
    """Returns one feed with the three raw maps that a YOLO head gives for a square image."""
    generator = np.random.default_rng(TIMING_SEED)
    channels = ANCHORS_PER_CELL * (BOX_VALUES + classes)
    feed = {}
    for stride in DETECTOR_STRIDES:
        shape = (1, channels, size // stride, size // stride)
        feed[f"stride{stride}"] = generator.standard_normal(shape, dtype=np.float32)
    return [feed]
