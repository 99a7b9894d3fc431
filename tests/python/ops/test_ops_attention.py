"""ONNX Runtime's own attention operators, over all their options."""

import numpy as np
import onnx
import pytest

from sampling import MICROSOFT, floats, ints, maybe, padding_mask, pick, seeds
from support import DEVICES, assert_same, operator_model, run_inferq, run_onnxruntime

LOWEST = float(np.finfo(np.float32).min)
HEAD = 16


def build(rng, op, operands, **options):
    while operands[-1] is None:
        operands = operands[:-1]
    source, inputs = operator_model(
        op, operands, dynamic=pick(rng, False, True), **options, **MICROSOFT
    )
    model = onnx.load_from_string(source)
    for scores in model.graph.output[3:]:
        # ONNX Runtime cannot infer this type.
        scores.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model.SerializeToString(), inputs


def compare(rng, op, operands, specified=list, tolerance=2e-5, **options):
    """`specified` takes from the outputs the parts that the operator defines."""
    model = build(rng, op, operands, **options)
    expected = specified(run_onnxruntime(*model))
    context = f"{[None if x is None else np.shape(x) for x in operands]} {options}"
    for device in DEVICES:
        actual = specified(run_inferq(*model, device=device))
        assert_same(actual, expected, atol=tolerance, context=f"{device} {context}")


def mask_and_fill(rng, batch, queries, keys):
    """Rows that the mask hides whole lose their digits to the default fill, so they get another."""
    mask = maybe(rng, padding_mask(rng, batch, queries, keys)) if keys > 1 else None
    return mask, {"mask_filter_value": pick(rng, -3.0, -3e38, LOWEST), "scale": maybe(rng, 0.3)}


@seeds(40)
def test_projecting_attention(rng):
    batch, length, past = ints(rng, 1, 3), pick(rng, 1, 2, 7), pick(rng, 0, 0, 2)
    sizes = [12, 12, 12 if past else pick(rng, 12, 6)]
    mask, options = mask_and_fill(rng, batch, length, past + length)
    operands = [
        floats(rng, batch, length, 10),
        floats(rng, 10, sum(sizes)) / 3,
        floats(rng, sum(sizes)),
        mask,
        floats(rng, 2, batch, 3, past, 4) if past else None,
        None if past else maybe(rng, floats(rng, pick(rng, 1, batch), 3, length, length)),
    ]
    options |= {"num_heads": 3, "unidirectional": ints(rng, 0, 1), "outputs": 2 if past else 1}
    options |= {"qkv_hidden_sizes": sizes} if sizes[2] != 12 else {}
    compare(rng, "Attention", operands, constant=(1, 2), **options)


@seeds(80)
def test_multi_head_attention(rng):
    batch, queries, keys = ints(rng, 1, 3), pick(rng, 1, 1, 2, 7), pick(rng, 1, 2, 7)
    form = pick(rng, "plain", "heads", "past", "buffer")
    past = 0 if form in ("plain", "heads") else ints(rng, 0, 3)
    width = pick(rng, 12, 6) if form == "plain" else 12
    mask, options = mask_and_fill(rng, batch, queries, past + keys)
    mask = None if mask is None or mask.shape == (2 * batch,) else mask
    operands = [floats(rng, batch, queries, 12)]
    if form == "heads":
        operands += list(floats(rng, 2, batch, 3, keys, 4))
    else:
        operands += [floats(rng, batch, keys, 12), floats(rng, batch, keys, width)]
    bias = floats(rng, pick(rng, 1, batch), pick(rng, 1, 3), queries, past + keys)
    operands += [maybe(rng, floats(rng, 24 + width)), mask, maybe(rng, bias)]
    if form == "past":
        operands += list(floats(rng, 2, batch, 3, past, 4))
    elif form == "buffer":
        operands += [*floats(rng, 2, batch, 3, 11, 4), np.int32([past])]
    options["outputs"] = pick(rng, 3, 4) if len(operands) > 6 else pick(rng, 1, 3, 4)
    compare(
        rng, "MultiHeadAttention", operands, num_heads=3, unidirectional=ints(rng, 0, 1), **options
    )


@seeds(6)
def test_beams_read_each_others_caches(rng):
    batch, beams, past = ints(rng, 1, 3, 3)
    operands = [*floats(rng, 3, batch * beams, 1, 12), None, None, None]
    operands += [*floats(rng, 2, batch * beams, 3, 6, 4), np.int32([past])]
    operands.append(rng.integers(0, beams, (batch, beams, 6), np.int32))
    compare(rng, "MultiHeadAttention", operands, num_heads=3, outputs=3)


class Grouped:
    """The operands of a GroupQueryAttention that adds `length` rows to sequences of `totals`."""

    def __init__(self, rng, length, totals, capacity):
        self.rng, self.totals = rng, totals
        batch, total, shared = len(totals), max(*totals, length), ints(rng, 1, 2)
        heads, rotates = shared * ints(rng, 1, 3), ints(rng, 0, 1)
        self.parts = [floats(rng, batch, length, n * HEAD) for n in (heads, shared, shared)]
        self.caches = list(floats(rng, 2, batch, shared, capacity, HEAD))
        self.rest = [np.int32(totals) - 1, np.int32(total)]
        self.rest += [floats(rng, 40, HEAD // 2) if rotates else None for _ in range(2)]
        self.rest += [
            maybe(rng, rng.integers(0, 20, (batch, length))) if rotates else None,
            maybe(rng, floats(rng, pick(rng, 1, batch), pick(rng, 1, heads), length, total)),
            pick(rng, None, None, floats(rng, heads)),
        ]
        self.options = {
            "outputs": 3,
            "num_heads": heads,
            "kv_num_heads": shared,
            "do_rotary": rotates,
            "rotary_interleaved": ints(rng, 0, 1),
            "scale": maybe(rng, 0.2),
            "softcap": pick(rng, None, None, 3.0),
            "local_window_size": pick(rng, -1, -1, 2),
            "smooth_softmax": pick(rng, 0, 0, 0, 1),
        }

    @classmethod
    def of_any_step(cls, rng):
        """A first prompt, a later one, or one token, in a cache that grows or has room."""
        length, totals = pick(rng, (4, [4, 2]), (1, [1]), (1, [6, 3]), (3, [7]))
        return cls(rng, length, totals, pick(rng, totals[0] - length, 9))

    def without_padding(self, outputs):
        """ONNX Runtime's own kernels disagree on the results for a prompt's padding."""
        rows = [result[:total] for result, total in zip(outputs[0], self.totals, strict=True)]
        return rows + outputs[1:]

    def compare(self, *more, **options):
        operands = [*self.parts, *self.caches, *self.rest, *more]
        options.setdefault("specified", self.without_padding)
        compare(self.rng, "GroupQueryAttention", operands, **self.options | options)


@seeds(80)
def test_grouped_attention(rng):
    case = Grouped.of_any_step(rng)
    for cache in case.caches:
        for sequence, total in zip(cache, case.totals, strict=True):
            sequence[:, total:] = np.nan
    case.parts = pick(rng, case.parts, [np.concatenate(case.parts, -1), None, None])
    shown = pick(rng, 0, 0, 1, 2)
    options = pick(rng, {}, {}, {"causal": 0, "local_window_size": -1})
    case.compare(qk_output=shown, outputs=4 if shown else 3, **options)


@seeds(12)
def test_grouped_attention_over_another_layers_cache(rng):
    length, total = pick(rng, (1, 5), (3, 3), (2, 6))
    case = Grouped(rng, length, [total], total)
    case.parts[1:] = [part[:, :0] for part in case.parts[1:]]
    case.compare()


@seeds(24)
def test_quantized_cache(rng):
    case = Grouped.of_any_step(rng)
    bits, kind = pick(rng, 4, 8), pick(rng, "PER_TENSOR", "PER_CHANNEL")
    batch, shared, capacity, _ = case.caches[0].shape
    codes = rng.integers(0, 256, (2, batch, shared, capacity, HEAD * bits // 8), np.uint8)
    case.caches = list(codes.view(np.int8) if bits == 8 else codes)
    shape = (1,) if kind == "PER_TENSOR" else (1, shared, 1, HEAD)
    scales = rng.uniform(3, 6, (2, *shape)).astype(np.float32) / 2**bits
    case.compare(*scales, kv_cache_bit_width=bits, k_quant_type=kind, v_quant_type=kind)


@seeds(40)
def test_window_sized_cache_and_padded_chunks(rng):
    window, slides, pads = ints(rng, 1, 4), *pick(rng, (1, 0), (0, 1), (1, 1))
    capacity = window + ints(rng, 0, 3) if slides else 20
    length = pick(rng, 1, 2, 6)
    counts = ints(rng, 0, length, 2) if pads else [length] * (2 if length == 1 else 1)
    totals = [count + ints(rng, count == 0, 12) for count in counts]
    case = Grouped(rng, length, totals, capacity)
    at_once = capacity - window + 1
    kept = [total + max(total - capacity, 0) // -at_once * at_once for total in totals]

    def specified(outputs):
        rows = [result[:count] for result, count in zip(outputs[0], counts, strict=True)]
        return rows + [cache[i, :, :n] for cache in outputs[1:] for i, n in enumerate(kept)]

    more = [None] * 4 + [np.int32(counts) if pads else None]
    case.compare(*more, specified=specified, local_window_size=window, sliding_window_cache=slides)


@pytest.mark.parametrize("device", DEVICES)
def test_queries_and_keys_are_normalized_first(rng, device):
    """ONNX Runtime's CPU lacks these inputs, so it is given the normalized values."""
    case, weights = Grouped(rng, 3, [7], 4), floats(rng, 2, HEAD)
    operands = [*case.parts, *case.caches, *case.rest]
    epsilons = {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.1}
    ours = build(
        rng, "GroupQueryAttention", [*operands, None, None, *weights], **case.options, **epsilons
    )
    for i, epsilon in enumerate(epsilons.values()):
        heads = operands[i].reshape(-1, HEAD)
        heads = heads / np.sqrt((heads**2).mean(1, keepdims=True) + epsilon) * weights[i]
        operands[i] = heads.reshape(operands[i].shape)
    expected = run_onnxruntime(*build(rng, "GroupQueryAttention", operands, **case.options))
    assert_same(run_inferq(*ours, device=device), expected)
