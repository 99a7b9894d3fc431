"""Turns PyTorch modules into ONNX files, with either of PyTorch's exporters."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bench import inputs

WEIGHT_SEED = 0
# The first opset with LayerNormalization. The dynamo exporter keeps its own, newer default.
TORCHSCRIPT_OPSET = 17
# Pixels in the batch that sets the normalization statistics: enough for the smallest feature maps.
STATISTICS_PIXELS = 8 * 224 * 224


def export(
    path: Path,
    module: nn.Module,
    example: inputs.Feed,
    output_names: Sequence[str],
    dynamo: bool = False,
    dynamic_axes: Mapping[str, Mapping[int, str]] | None = None,
) -> None:
    """Writes one self-contained file. The module takes the example's arrays by position."""
    arguments = tuple(torch.from_numpy(array) for array in example.values())
    options: dict[str, Any] = {"opset_version": TORCHSCRIPT_OPSET, "dynamic_axes": dynamic_axes}
    if dynamo:
        options = {"external_data": False, "verbose": False}
        if dynamic_axes:
            options["dynamic_shapes"] = tuple(dynamic_axes[name] for name in example)
    with torch.no_grad():
        torch.onnx.export(
            module.eval(),
            arguments,
            str(path),
            input_names=list(example),
            output_names=list(output_names),
            dynamo=dynamo,
            **options,
        )


def seeded_image_model(build: Callable[[], nn.Module], size: int) -> nn.Module:
    """Returns an image model with seeded weights whose activations neither die nor blow up."""
    torch.manual_seed(WEIGHT_SEED)
    module = build().eval()
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            # A positive shift keeps most units active. Without it a deep untrained network is
            # chaotic, and rounding differences between engines grow from layer to layer.
            nn.init.uniform_(layer.weight, 0.5, 1.0)
            nn.init.uniform_(layer.bias, 0.0, 1.0)
            layer.momentum = 1.0
            layer.train()
        elif isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
            nn.init.normal_(layer.bias, std=0.1)
    count = max(2, STATISTICS_PIXELS // size**2)
    (sample,) = inputs.images(size, batch=count, seed=inputs.CALIBRATION_SEED)
    with torch.no_grad():
        module(torch.from_numpy(sample["images"]))
    return module


def export_untrained(
    path: Path, build: Callable[[], nn.Module], size: int, batch: int = 1, dynamo: bool = False
) -> None:
    module = seeded_image_model(build, size)
    export(path, module, inputs.images(size, batch)[0], ["output"], dynamo)
