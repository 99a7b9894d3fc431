"""The f32 workloads as PyTorch modules with seeded weights, so that both sides run one model."""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from torch.fx.experimental.optimization import fuse
from torchvision import models

from bench import inputs
from bench.models import cache_folder
from bench.models.detector import Decoder
from bench.models.export import WEIGHT_SEED, export, seeded_image_model
from bench.models.trained import BATCH_AND_LENGTH, EXAMPLE_BATCH, EXAMPLE_LENGTH, TextModel
from bench.workloads import Workload

_STATES = "last_hidden_state"


def _encoder(**sizes: Any) -> nn.Module:
    """BERT-base, unless the sizes say otherwise."""
    torch.manual_seed(WEIGHT_SEED)
    config = transformers.BertConfig(**sizes)
    encoder = transformers.BertModel(config, add_pooling_layer=False)
    return TextModel(encoder, inputs.BERT_INPUTS, [_STATES]).eval()


_BUILDERS: dict[str, Callable[[], nn.Module]] = {
    "mobilenet-small.onnx": partial(
        seeded_image_model, partial(models.mobilenet_v2, width_mult=0.35), 96
    ),
    "yolo-decode.onnx": partial(Decoder, 416, 80),
    "minilm.onnx": partial(
        _encoder,
        hidden_size=384,
        num_hidden_layers=6,
        num_attention_heads=12,
        intermediate_size=1536,
    ),
    "bert.onnx": _encoder,
    "mobilenet.onnx": partial(seeded_image_model, models.mobilenet_v2, 224),
    "resnet50.onnx": partial(seeded_image_model, models.resnet50, 224),
}


def has_twin(workload: Workload) -> bool:
    return workload.file in _BUILDERS and not workload.run_async


def build(workload: Workload) -> nn.Module:
    return _BUILDERS[workload.file]().eval()


def exported(workload: Workload, module: nn.Module) -> Path:
    """Returns the module's ONNX file, making it first if need be."""
    path = cache_folder() / f"seeded-{workload.file}"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    if isinstance(module, TextModel):
        plain = copy.deepcopy(module)
        plain.model.set_attn_implementation("eager")
        (example,) = inputs.tokens([EXAMPLE_LENGTH], EXAMPLE_BATCH)
        example["attention_mask"][-1, EXAMPLE_LENGTH // 2 :] = 0
        axes = dict.fromkeys([*example, _STATES], BATCH_AND_LENGTH)
        export(unfinished, plain, example, [_STATES], dynamic_axes=axes)
    else:
        export(unfinished, module, workload.feeds()[0], ["output"])
    return unfinished.replace(path)


def on_gpu(module: nn.Module, channels_last: bool) -> nn.Module:
    """Returns a copy for inference, with its batch normalizations folded into the weights."""
    has_norms = any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules())
    module = (fuse(module) if has_norms else copy.deepcopy(module)).cuda()
    if isinstance(module, Decoder):
        module.offsets = [offsets.cuda() for offsets in module.offsets]
        module.extents = [extents.cuda() for extents in module.extents]
    return module.to(memory_format=torch.channels_last) if channels_last else module
