"""States, against ONNX Runtime fed with its own outputs."""

import asyncio
import copy
import pickle

import numpy as np
import pytest
from onnx.helper import make_node

import inferq
from support import assert_same, make_model, run_onnxruntime

F32 = np.float32
EMPTY = np.zeros((0, 0, 4), F32)


def growing(past="past.0.key", present="present.0.key", past_shape=("batch", "past", 4)):
    """y is the sum of every x so far. The past comes first, and the present too."""
    nodes = [
        make_node("Concat", [past, "x"], [present], axis=1),
        make_node("ReduceSum", [present, "axes"], ["y"], keepdims=0),
    ]
    shapes = {past: past_shape, "x": ["batch", "new", 4]}
    inputs = {past: EMPTY, "x": EMPTY}
    return make_model(nodes, inputs, [present, "y"], {"axes": np.int64([1])}, shapes=shapes)


def recurrent(h="h"):
    nodes = [make_node("Add", ["x", h], ["hn"]), make_node("Mul", ["hn", "scale"], ["y"])]
    return make_model(nodes, dict.fromkeys(["x", h, "scale"], np.ones(3, F32)), ["y", "hn"])


@pytest.fixture
def steps(rng):
    return [rng.standard_normal((2, length, 4), F32) for length in (3, 1, 1, 2)]


@pytest.mark.parametrize("device", ["cpu", "reference", "cpu,cpu"])
def test_a_state_is_the_present_fed_back(device, steps):
    model, past = inferq.load(growing(), device), np.zeros((2, 0, 4), F32)
    state = model.state()
    for number, x in enumerate(steps):
        past, y = run_onnxruntime(growing(), {"past.0.key": past, "x": x})
        outputs = model(x, state=state) if number % 2 else model.submit(x, state=state).result()
        assert outputs.keys() == ("y",)
        assert "present.0.key" not in outputs
        assert_same([outputs[0], outputs["y"], state["past.0.key"]], [y, y, past])


@pytest.mark.parametrize(
    ("past", "present"),
    [
        ("past_key_values.0.key", "present.0.key"),
        ("past_key_values.0.decoder.key", "present.0.decoder.key"),
        ("past_key_values.0.key", "present_key_values.0.key"),
        ("past_key_self_0", "present_key_self_0"),
        ("past_0", "present_0"),
    ],
)
def test_the_names_that_exporters_give(past, present):
    assert inferq.load(growing(past, present)).state().names == (past,)


def test_an_unset_size_comes_from_the_output():
    nodes = [make_node("Concat", ["past", "x"], ["present"], axis=1)]
    shapes = {"past": ["batch", "past", "size"], "x": ["batch", 1, 4]}
    model = inferq.load(make_model(nodes, {"past": EMPTY, "x": EMPTY}, ["present"], shapes=shapes))
    state = model.state()
    assert len(model([[[1, 2, 3, 4]]], state=state)) == 0
    assert state["past"].tolist() == [[[1, 2, 3, 4]]]


def test_given_pairs_start_from_zeros_and_may_lack_an_output():
    model, x = inferq.load(recurrent()), F32([1, 2, 3])
    state = model.state(pairs={"h": "hn", "scale": None})
    assert (list(state), len(state), "x" in state) == (["h", "scale"], 2, False)
    with pytest.raises(inferq.InvalidArgumentError, match='no output renews input "scale"'):
        model(x, state=state)
    state["scale"] = [2, 2, 2]
    assert_same([model(x, state=state)[0], model(x=x, state=state)[0]], [2 * x, 4 * x])
    assert_same([model(x=x, scale=-x / x, state=state)[0], state["scale"]], [-3 * x, 2 * x / x])
    del state["h"]
    assert_same([model.run((x,), state=state)[0]], [2 * x])


def test_an_encoders_keys_stay_beside_the_decoders():
    nodes = [
        make_node("Add", ["past_self", "past_cross"], ["present_self"]),
        make_node("Slice", ["past_merged", "zero", "zero"], ["present_merged"]),
        make_node("Neg", ["past_length"], ["y"]),
    ]
    ones = np.ones((1, 1, 2), F32)
    inputs = dict.fromkeys(["past_self", "past_cross", "past_merged"], ones)
    outputs = ["y", "present_self", "present_merged"]
    source = make_model(nodes, inputs | {"past_length": F32([1])}, outputs, {"zero": np.int64([0])})
    model = inferq.load(source)
    state = model.state()
    assert state.names == tuple(inputs)
    state["past_cross"] = state["past_merged"] = ones
    for _ in range(3):
        model([1], state=state)
    assert_same([state[name] for name in state], [3 * ones, ones, ones])


def test_an_input_may_be_called_state():
    model, x = inferq.load(recurrent("state")), F32([1, 2, 3])
    assert_same([model(x=x, state=x, scale=x)[0]], [2 * x * x])
    assert_same([model(x=x, scale=x, state=model.state({"state": "hn"}))[0]], [x * x])


def test_nothing_that_is_read_set_or_copied_is_shared(steps):
    model = inferq.load(growing())
    state, given = model.state(), steps[0].copy()
    state["past.0.key"] = given
    given[...] = state["past.0.key"][...] = 0
    state["past.0.key"][...] = 0
    for fork in (state.copy(), copy.copy(state), copy.deepcopy(state), state):
        assert_same([model(steps[1], state=fork)[0]], [np.hstack(steps[:2]).sum(1)])
    state.reset()
    assert_same([model(steps[2][:1], state=state)[0]], [steps[2][:1, 0]])


def test_a_default_input_may_be_fed_in_some_steps():
    nodes = [make_node("Add", ["past", "step"], ["present"])]
    one = np.ones(2, F32)
    model = inferq.load(make_model(nodes, {"past": one, "step": one}, ["present"], {"step": one}))
    state = model.state()
    for feed in ({}, {"step": 10 * one}, {}):
        model.submit(feed, state=state).result()
    assert state["past"].tolist() == [12, 12]


def test_a_step_that_fails_changes_nothing(steps):
    model = inferq.load(growing(past_shape=("batch", 3, 4)))
    state, token = model.state(), inferq.Token()
    state["past.0.key"] = steps[0]
    token.cancelled = True
    for error, match, x, options in [
        (inferq.InvalidArgumentError, "cannot be carried over", steps[1], {}),
        (inferq.InvalidArgumentError, "cannot join", steps[1][:1], {}),
        (inferq.CancelledError, None, steps[1], {"token": token}),
        (inferq.TimedOutError, None, steps[1], {"timeout": 0}),
    ]:
        with pytest.raises(error, match=match):
            model.run(x, state=state, **options)
        with pytest.raises(error, match=match):
            model.start(x, state=state, **options).result()
    assert_same([state["past.0.key"]], [steps[0]])


def test_a_state_counts_against_the_memory_limit():
    model, x = inferq.load(growing()), np.ones((1, 1 << 19, 4), F32)
    state = model.state()
    model(x, state=state)
    inferq.set_memory_limit(x.nbytes * 2)
    try:
        with pytest.raises(inferq.OutOfMemoryError):
            model(x, state=state)
    finally:
        inferq.set_memory_limit(None)
    assert state["past.0.key"].shape == x.shape


def test_a_profile_is_not_a_step(steps):
    model = inferq.load(growing())
    state = model.state()
    model(steps[0], state=state)
    assert model.profile(steps[1], state)
    assert_same([state["past.0.key"]], steps[:1])


def test_sequences_in_flight_get_what_they_get_alone(rng):
    model = inferq.load(growing())
    sequences = [rng.standard_normal((20, 1, length, 4), F32) for length in range(1, 9)]

    async def follow(sequence):
        state = model.state()
        return [(await model.submit(x, state=state))[0] for x in sequence]

    async def follow_all():
        return await asyncio.gather(*map(follow, sequences))

    for sequence, results in zip(sequences, asyncio.run(follow_all()), strict=True):
        state = model.state()
        np.testing.assert_array_equal(results, [model(x, state=state)[0] for x in sequence])


def test_a_callback_may_take_the_next_step(steps):
    model, left = inferq.load(growing()), steps[1:]
    state = model.state()

    def go_on(outputs, _, error):
        assert (error, outputs.keys()) == (None, ("y",))
        if left:
            queue.submit(left.pop(0), go_on, state=state)

    with inferq.Queue(model, 1) as queue:
        queue.submit(steps[0], go_on, state=state)
    model.close()
    assert_same([state["past.0.key"]], [np.hstack(steps)])


def test_mistakes_are_named(steps):
    model, other = inferq.load(growing()), inferq.load(recurrent())
    state, wrong = model.state(), inferq.InvalidArgumentError
    for error, match, call in [
        (wrong, "no variables", other.state),
        (wrong, 'no input "q"', lambda: other.state({"q": "hn"})),
        (wrong, 'no output "q"', lambda: other.state({"h": "q"})),
        (wrong, "two pairs", lambda: other.state({"h": "hn", "x": "hn"})),
        (TypeError, "pairs must map", lambda: other.state({1: 2})),
        (wrong, "another model", lambda: other(steps[0], state=state)),
        (TypeError, "what Model.state gives", lambda: model(steps[0], state={})),
        (wrong, 'takes 1 beside its state: "x"', lambda: model(*steps[:2], state=state)),
        (wrong, "comes from the state", lambda: model({"past.0.key": steps[0]}, state=state)),
        (KeyError, "no variable 'x'", lambda: state["x"]),
        (wrong, "is f64", lambda: state.__setitem__("past.0.key", np.zeros((1, 1, 4)))),
        (wrong, "but the model takes", lambda: state.__setitem__("past.0.key", [1])),
        (wrong, "kv_cache is 'u4'", lambda: inferq.load(growing(), kv_cache="u4")),
        (wrong, "group is -1", lambda: inferq.load(growing(), activation_group=-1)),
    ]:
        with pytest.raises(error, match=match):
            call()


def test_the_options_travel_with_a_model():
    model = inferq.load(growing(), kv_cache="u8", activation_group=32)
    sent = pickle.dumps(model)
    model.close()
    assert pickle.loads(sent)._recipe[-2:] == ("u8", 32)
