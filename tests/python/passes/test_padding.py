"""Padded tokens that reach no output are not computed, and the answer stays the graph's."""

import numpy as np
import pytest

import inferq
from encoders import LONGEST, LOWEST, WORDS, Encoder, feed, padded, work
from sampling import pick, seeds
from support import assert_same, run_inferq

MASKS = ("added", "replaced", "chosen", "indexed", "causal", "window")
HEADS = ("first", "third", "last", "sliced", "masked mean")


def share_of_work(encoder, inputs, atol=1e-4):
    """Checks the result, and returns its work over that of a batch without padding."""
    serialized = encoder.serialize()
    model = inferq.load(serialized)
    expected = run_inferq(serialized, inputs, device="reference")
    assert_same(list(model(inputs).values()), expected, atol=atol, context=str(encoder))
    return work(model, inputs) / work(model, {**inputs, "input1": np.ones_like(inputs["input1"])})


@pytest.mark.parametrize("fill", [LOWEST, -np.inf, -1e9])
@pytest.mark.parametrize("mask", ["replaced", "chosen", "indexed", "counted"])
def test_masks_that_exporters_write(rng, mask, fill):
    assert share_of_work(Encoder(mask, fill), feed(rng, padded(96, 20, 50, 21))) < 0.5


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("side", ["right", "left", "holes"])
def test_padding_anywhere_keeps_the_positions(rng, side, head):
    mask = padded(90, 12, 14)
    mask = {"right": mask, "left": mask[:, ::-1].copy(), "holes": rng.permuted(mask, axis=1)}[side]
    assert share_of_work(Encoder(head=head), feed(rng, mask)) < 0.5


def test_a_padded_batch_costs_what_its_sequences_do_alone(rng):
    model, lengths = inferq.load(Encoder().serialize()), (96, 52, 9)
    alone = sum(work(model, feed(rng, padded(length, longest=length))) for length in lengths)
    assert work(model, feed(rng, padded(*lengths))) == alone


def test_masks_with_a_row_for_each_query(rng):
    inputs = feed(rng, padded(96, 10, 30)[:, ::-1].copy())
    assert share_of_work(Encoder("causal", head="last"), inputs) < 0.5
    assert share_of_work(Encoder("window", head="masked mean"), inputs) < 0.5


def test_static_quantization(rng):
    model, inputs = inferq.load(Encoder(quantized="static").serialize()), feed(rng, padded(96, 9))
    alone = {name: array[1:, :9] for name, array in inputs.items()}
    assert_same([model(inputs)[0][1:]], [model(alone)[0]])
    assert work(model, inputs) < 0.6 * work(model, feed(rng, padded(96, 96)))
    assert all(
        step.arithmetic == "i8" for step in model.profile(inputs)[-9:-2] if "matmul" in step.kind
    )


def test_a_wholly_masked_sequence_takes_the_plain_way(rng):
    for encoder in (Encoder(), Encoder("replaced"), Encoder("chosen", -np.inf)):
        assert 0.33 < share_of_work(encoder, feed(rng, padded(0, 10, 12))) < 0.5


def test_a_fill_that_scores_may_outweigh_hides_nothing(rng):
    inputs = feed(rng, padded(96, 10, 10))
    assert share_of_work(Encoder(fill=-20.0, gain=8), inputs, atol=1e-3) > 0.8
    assert share_of_work(Encoder(fill=-10000.0, gain=0.1), inputs) < 0.5


def test_a_mask_of_other_numbers(rng):
    mask = padded(96, 30, 30).astype(np.float32)
    mask[1, 50], mask[2, 60] = 0.5, 1 + 2**-20
    assert share_of_work(Encoder(mask_type=np.float32, head="masked mean"), feed(rng, mask)) < 0.6
    mask[1, 70] = np.nan
    share_of_work(Encoder(mask_type=np.float32), feed(rng, mask))


@pytest.mark.parametrize("word", [np.nan, np.inf])
def test_a_masked_token_that_is_not_finite_spreads(rng, word):
    encoder, inputs = Encoder(spoiled_word=word), feed(rng, padded(96, 10, 12, 12))
    inputs["input0"][1, 50] = 0
    assert share_of_work(encoder, inputs) < 0.6
    (logits,) = run_inferq(encoder.serialize(), inputs)
    assert np.isnan(logits).any(axis=1).tolist() == [False, True, False, False]


def test_a_masked_query_without_keys_spreads_its_nan(rng):
    encoder = Encoder("causal", -np.inf, "last")
    inputs = feed(rng, padded(96, 10)[:, ::-1].copy())
    assert share_of_work(encoder, inputs) > 0.8
    assert np.isnan(run_inferq(encoder.serialize(), inputs)[0][1]).all()


def test_errors_in_the_padding_are_reported(rng):
    model, inputs = inferq.load(Encoder().serialize()), feed(rng, padded(96, 10))
    inputs["input0"][1, 50] = WORDS
    with pytest.raises(inferq.Error, match=f"idx={WORDS}"):
        model(inputs)
    with pytest.raises(inferq.Error, match="broadcast"):
        model(feed(rng, padded(5, 10, longest=LONGEST + 1)))


def test_inputs_of_other_sizes_broadcast_as_the_graph_says(rng):
    inputs = feed(rng, padded(20, 20, 20))
    assert share_of_work(Encoder(), {**inputs, "input1": padded(20)}) > 0.8
    empty = feed(rng, np.ones((0, 7), np.int64))
    assert run_inferq(Encoder(head="masked mean").serialize(), empty)[0].shape == (0, 3)


@pytest.mark.parametrize(
    ("encoder", "note"),
    [
        (Encoder(head="tokens"), "an output has a result for each token"),
        (Encoder(head="mean"), "(ReduceMean) combines"),
        (Encoder(head="sum"), "(ReduceSum) sums over tokens that no mask"),
        (Encoder(head="centred"), "along the batch, node"),
        (Encoder(head="over length"), "(Cast) uses the number of items"),
        (Encoder(quantized="dynamic"), "(DynamicQuantizeLinear) combines"),
        (Encoder(gain=1e30), "not known to be finite"),
    ],
)
def test_the_profile_says_why_padding_is_computed(rng, encoder, note):
    model, inputs = inferq.load(encoder.serialize()), feed(rng, padded(40, 3, longest=40))
    (found,) = [step.note for step in model.profile(inputs) if "padding" in step.note]
    assert note in found
    assert work(model, inputs) > 0.8 * work(model, feed(rng, padded(40, 40, longest=40)))


def test_bits_depend_on_neither_threads_nor_neighbours(rng):
    serialized = Encoder().serialize()
    feeds = [feed(rng, padded(*rng.integers(1, pick(rng, 30, 96), 11))) for _ in range(6)]
    feeds += [feed(rng, padded(4, longest=4)) for _ in range(6)]
    one, many = inferq.load(serialized, threads=1), inferq.load(serialized)
    for inputs, outputs in zip(feeds, many.map(feeds), strict=True):
        np.testing.assert_array_equal(outputs[0], one(inputs)[0])


def untypical_row(rng, length):
    live = rng.integers(0, length + 1)
    row = (np.arange(length) < pick(rng, live, live // 4, 1)).astype(np.int64)
    row = pick(rng, row, row, row[::-1], rng.permutation(row), np.roll(row, live))
    row[rng.integers(length)] = pick(rng, 0, 1, 0, 1, 0, 1, 2, -1)
    return row


@seeds(40)
def test_random_masks_give_the_graphs_answer(rng):
    encoder = Encoder(
        pick(rng, *MASKS),
        pick(rng, LOWEST, LOWEST, -np.inf, -1e30, -1e9, -30.0),
        pick(rng, *HEADS),
        spoiled_word=pick(rng, None, None, np.nan, 1e4),
    )
    length = pick(rng, 3, 17, 64)
    inputs = feed(rng, [untypical_row(rng, length) for _ in range(pick(rng, 1, 3, 6))])
    inputs["input0"][0, rng.integers(length)] = 0
    share_of_work(encoder, inputs)
