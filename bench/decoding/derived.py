"""Decoders that are made in a moment, for one run."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bench.decoding.files import Decoder
from bench.decoding.programs import SMALLEST_VOCABULARY

LAYERS, HEADS, KV_HEADS, HEAD_SIZE = 2, 4, 2, 16
WIDTH = HEADS * HEAD_SIZE


def with_float_activations(source: Decoder, folder: Path) -> Decoder:
    """Returns a copy whose MatMulNBits nodes have an accuracy_level of 0."""
    model = onnx.load(source.path())
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    copy = Decoder(folder, source.kv_heads, source.head_size)
    onnx.save(model, copy.path())
    return copy


def _layer(layer: int) -> list[onnx.NodeProto]:
    past = [f"past_key_values.{layer}.{part}" for part in ("key", "value")]
    present = [f"present.{layer}.{part}" for part in ("key", "value")]
    attention = helper.make_node(
        "GroupQueryAttention",
        [f"qkv{layer}", "", "", *past, "last_positions", "total"],
        [f"attended{layer}", *present],
        domain="com.microsoft",
        num_heads=HEADS,
        kv_num_heads=KV_HEADS,
    )
    return [
        helper.make_node("MatMul", [f"x{layer}", f"weights{layer}"], [f"qkv{layer}"]),
        attention,
        helper.make_node("Add", [f"x{layer}", f"attended{layer}"], [f"x{layer + 1}"]),
    ]


def _caches(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
    shape: list[str | int] = ["batch", KV_HEADS, length, HEAD_SIZE]
    return [
        helper.make_tensor_value_info(f"{prefix}.{layer}.{part}", TensorProto.FLOAT, shape)
        for layer in range(LAYERS)
        for part in ("key", "value")
    ]


def tiny(folder: Path) -> Decoder:
    """Returns a seeded decoder that takes a prompt of thousands of tokens in milliseconds."""
    random = np.random.default_rng(0)
    shapes = {f"weights{i}": (WIDTH, WIDTH + 2 * KV_HEADS * HEAD_SIZE) for i in range(LAYERS)}
    shapes |= {"embeddings": (SMALLEST_VOCABULARY, WIDTH), "head": (WIDTH, SMALLEST_VOCABULARY)}
    constants = [
        numpy_helper.from_array(random.normal(0, WIDTH**-0.5, shape).astype(np.float32), name)
        for name, shape in shapes.items()
    ]
    constants.append(numpy_helper.from_array(np.array([1], np.int64), "axes"))
    constants.append(numpy_helper.from_array(np.array(1, np.int64), "one"))
    nodes = [
        helper.make_node("ReduceSum", ["attention_mask", "axes"], ["lengths"], keepdims=0),
        helper.make_node("Sub", ["lengths", "one"], ["last"]),
        helper.make_node("Cast", ["last"], ["last_positions"], to=TensorProto.INT32),
        helper.make_node("Shape", ["attention_mask"], ["shape"]),
        helper.make_node("Gather", ["shape", "one"], ["columns"]),
        helper.make_node("Cast", ["columns"], ["total"], to=TensorProto.INT32),
        helper.make_node("Gather", ["embeddings", "input_ids"], ["x0"]),
        *(node for layer in range(LAYERS) for node in _layer(layer)),
        helper.make_node("MatMul", [f"x{LAYERS}", "head"], ["logits"]),
    ]
    port = helper.make_tensor_value_info
    inputs = [
        port("input_ids", TensorProto.INT64, ["batch", "new"]),
        port("attention_mask", TensorProto.INT64, ["batch", "all"]),
        *_caches("past_key_values", "past"),
    ]
    logits = port("logits", TensorProto.FLOAT, ["batch", "new", SMALLEST_VOCABULARY])
    outputs = [logits, *_caches("present", "all")]
    graph = helper.make_graph(nodes, "tiny", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    result = Decoder(folder, KV_HEADS, HEAD_SIZE)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), result.path())
    return result
