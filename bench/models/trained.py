"""Trained models from the Hugging Face hub, exported through the transformers package."""

# PyTorch need not be installed where types are checked.
# mypy: allow-subclassing-any

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from bench import inputs
from bench.models.export import WEIGHT_SEED, export

BATCH = {0: "batch"}
BATCH_AND_LENGTH = {0: "batch", 1: "length"}
# Exporters turn a size of one into a constant, so examples have a batch of two.
EXAMPLE_BATCH = 2
EXAMPLE_LENGTH = 24
# What each layer of a cropped encoder keeps.
CROPPED_HEADS = range(3, 10)
CROPPED_WIDTHS = [n for n in range(400, 2300) if all(n % factor for factor in range(2, 48))]


class TextModel(nn.Module):
    """Gives a transformers model positional inputs and a plain tuple of outputs."""

    def __init__(self, model: nn.Module, takes: Sequence[str], gives: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        self.takes = takes
        self.gives = gives

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        outputs = self.model(**dict(zip(self.takes, tensors, strict=True)))
        return tuple(outputs[name] for name in self.gives)


class ImageModel(nn.Module):
    """Gives a transformers classifier one input and one output."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(pixel_values=images).logits
        return logits


def _export_text_model(
    path: Path,
    kind: Any,
    repository: str,
    takes: Sequence[str],
    gives: Mapping[str, Mapping[int, str]],
    edit: Callable[[Any], None] | None = None,
) -> None:
    model = kind.from_pretrained(repository, attn_implementation="eager")
    if edit:
        edit(model)
    (example,) = inputs.tokens([EXAMPLE_LENGTH], EXAMPLE_BATCH, takes)
    # A padded example keeps the tracer from concluding that the mask can be left out.
    example["attention_mask"][-1, EXAMPLE_LENGTH // 2 :] = 0
    axes = {**dict.fromkeys(takes, BATCH_AND_LENGTH), **gives}
    export(path, TextModel(model, takes, list(gives)), example, list(gives), dynamic_axes=axes)


def encoder(path: Path, repository: str) -> None:
    gives = {"last_hidden_state": BATCH_AND_LENGTH}
    _export_text_model(path, transformers.AutoModel, repository, inputs.BERT_INPUTS, gives)


def _crop(makers: Sequence[Any], reader: Any, count: int, size: int = 1) -> None:
    """Keeps the `count` groups of `size` channels that the reader weighs most."""
    weights = reader.weight.square().sum(0).reshape(-1, size).sum(1)
    groups = weights.topk(count).indices.sort().values
    kept = (groups[:, None] * size + torch.arange(size)).ravel()
    for maker in makers:
        maker.weight, maker.bias = nn.Parameter(maker.weight[kept]), nn.Parameter(maker.bias[kept])
    reader.weight = nn.Parameter(reader.weight[:, kept])


def _crop_layers(model: Any) -> None:
    generator = np.random.default_rng(WEIGHT_SEED)
    for layer in model.encoder.layer:
        heads, width = (int(generator.choice(sizes)) for sizes in (CROPPED_HEADS, CROPPED_WIDTHS))
        own = layer.attention.self
        projections = [own.query, own.key, own.value]
        _crop(projections, layer.attention.output.dense, heads, own.attention_head_size)
        _crop([layer.intermediate.dense], layer.output.dense, width)


def cropped_encoder(path: Path, repository: str) -> None:
    """BERT after structured pruning, with a prime feed-forward width in each layer."""
    gives = {"last_hidden_state": BATCH_AND_LENGTH}
    kind = transformers.AutoModel
    _export_text_model(path, kind, repository, inputs.BERT_INPUTS, gives, _crop_layers)


def cross_encoder(path: Path, repository: str) -> None:
    kind = transformers.AutoModelForSequenceClassification
    _export_text_model(path, kind, repository, inputs.BERT_INPUTS, {"logits": BATCH})


def text_classifier(path: Path, repository: str) -> None:
    kind = transformers.AutoModelForSequenceClassification
    _export_text_model(path, kind, repository, inputs.DISTILBERT_INPUTS, {"logits": BATCH})


def question_answerer(path: Path, repository: str) -> None:
    kind = transformers.AutoModelForQuestionAnswering
    gives = dict.fromkeys(("start_logits", "end_logits"), BATCH_AND_LENGTH)
    _export_text_model(path, kind, repository, inputs.DISTILBERT_INPUTS, gives)


def image_classifier(path: Path, repository: str, dynamo: bool = False) -> None:
    """The dynamo export has a free batch axis; the other is fixed to one image."""
    model = ImageModel(transformers.AutoModelForImageClassification.from_pretrained(repository))
    (example,) = inputs.images(224, EXAMPLE_BATCH if dynamo else 1)
    export(path, model, example, ["logits"], dynamo, {"images": BATCH} if dynamo else None)
