"""Recurrent, signal and language-model operators against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

import inferq
from sampling import MICROSOFT, check, floats, ints, maybe, pick, seeds
from support import DEVICES, assert_same, operator_model, run_inferq, run_onnxruntime

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent_case(rng, op):
    """Operands, attributes and the number of outputs."""
    steps, batch, features, hidden = ints(rng, 1, 7, 4)
    hidden = pick(rng, hidden, 19)
    direction = pick(rng, "forward", "reverse", "bidirectional")
    sides = 2 if direction == "bidirectional" else 1
    width = GATES[op] * hidden
    operands = [
        floats(rng, steps, batch, features),
        floats(rng, sides, width, features) / 2,
        floats(rng, sides, width, hidden) / 4,
        maybe(rng, floats(rng, sides, 2 * width)),
        maybe(rng, np.array(ints(rng, 1, steps, batch), np.int32)),
        maybe(rng, floats(rng, sides, batch, hidden)),
    ]
    attributes = {"hidden_size": hidden, "direction": direction}
    if op == "LSTM":
        operands.append(maybe(rng, floats(rng, sides, batch, hidden)))
        operands.append(maybe(rng, floats(rng, sides, 3 * hidden)))
        attributes["input_forget"] = pick(rng, 0, 0, 1)
    if op == "GRU":
        attributes["linear_before_reset"] = pick(rng, 0, 1)
    return operands, attributes, ints(rng, 1, 3 if op == "LSTM" else 2)


@seeds(16)
@pytest.mark.parametrize("op", GATES)
def test_recurrent(rng, op):
    operands, attributes, outputs = recurrent_case(rng, op)
    check(rng, op, operands, outputs=outputs, clip=maybe(rng, 0.8), **attributes)


@seeds(12)
@pytest.mark.parametrize("op", GATES)
def test_other_activations(rng, op):
    operands, attributes, outputs = recurrent_case(rng, op)
    # Unbounded gates soon overflow.
    operands[0], operands[4] = operands[0][:1], None
    count = (list(GATES).index(op) + 1) * len(operands[1])
    plain = ["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"]
    tuned = ["Affine", "ScaledTanh", "HardSigmoid", "LeakyRelu", "Elu", "ThresholdedRelu"]
    # ONNX Runtime's RNN takes its parameters by position, and not as they are needed.
    attributes["activations"] = rng.choice(tuned[:3] if op == "RNN" else plain + tuned, count)
    attributes["activation_alpha"], attributes["activation_beta"] = rng.random((2, count)) / 2
    check(rng, op, operands, outputs=outputs, **attributes)


@seeds(3)
@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("device", DEVICES)
def test_batch_first_is_a_transposition(rng, op, device):
    operands, attributes, outputs = recurrent_case(rng, op)
    expected = run_onnxruntime(*operator_model(op, operands, outputs=outputs, **attributes))
    expected = [expected[0].transpose(2, 0, 1, 3), *(x.swapaxes(0, 1) for x in expected[1:])]
    for i in (0, 5, 6)[: 3 if op == "LSTM" else 2]:
        operands[i] = None if operands[i] is None else operands[i].swapaxes(0, 1).copy()
    model, inputs = operator_model(op, operands, outputs=outputs, layout=1, **attributes)
    assert_same(run_inferq(model, inputs, device=device), expected)


@seeds(12)
@pytest.mark.parametrize("op", GATES)
def test_recurrent_doubles(rng, op):
    """ONNX Runtime has only f32, so it checks the steps, and the next test the precision."""
    operands, attributes, outputs = recurrent_case(rng, op)
    if operands[4] is not None:
        operands[4][0] = pick(rng, 0, 1)
    count = (list(GATES).index(op) + 1) * len(operands[1])
    tuned = {"activations": rng.choice(["Affine", "ScaledTanh", "HardSigmoid"], count)}
    tuned["activation_alpha"], tuned["activation_beta"] = rng.random((2, count)) / 2
    attributes |= pick(rng, {}, {"clip": 0.8}, tuned) | {"outputs": outputs}
    expected = [x.astype("d") for x in run_onnxruntime(*operator_model(op, operands, **attributes))]
    operands = [x if x is None or x.dtype != "f" else x.astype("d") for x in operands]
    layout = {"dynamic": pick(rng, False, True), "constant": pick(rng, (), (1, 2, 3))}
    model = operator_model(op, operands, **layout, **attributes)
    for device in DEVICES:
        assert_same(run_inferq(*model, device=device), expected, atol=2e-5)


@pytest.mark.parametrize("steps", [0, 5])
def test_recurrent_doubles_keep_their_precision(rng, steps):
    x, weights = rng.standard_normal((steps, 2, 3)), rng.standard_normal((2, 1, 3, 3))
    expected, state = np.zeros((steps, 1, 2, 3)), np.zeros((2, 3))
    for time, row in enumerate(x):
        expected[time] = state = np.tanh(row @ weights[0, 0].T + state @ weights[1, 0].T)
    model = operator_model("RNN", [x, *weights], hidden_size=3)
    assert_same(run_inferq(*model), [expected], rtol=1e-12, atol=1e-14)


def test_gates_saturate_and_keep_small_values():
    values = np.float32([-1e30, -90, -20, -1e-6, 0, 1e-20, 0.3, 9, 88, np.inf, np.nan])
    operands = [values.reshape(1, -1, 1), np.ones((1, 1, 1), "f"), np.zeros((1, 1, 1), "f")]
    (result,) = run_inferq(*operator_model("RNN", operands, hidden_size=1))
    np.testing.assert_allclose(result.ravel(), np.tanh(values), rtol=3e-7)


def test_a_length_past_the_end_is_refused(rng):
    weights = floats(rng, 1, 2, 2)
    operands = [floats(rng, 3, 1, 2), weights, weights, None, np.int32([4])]
    with pytest.raises(inferq.Error, match="sequence_lens holds 4 but there are 3 steps"):
        run_inferq(*operator_model("RNN", operands, hidden_size=2))


@seeds(8)
def test_quantized_lstm(rng):
    operands, attributes, outputs = recurrent_case(rng, "LSTM")
    # Which rows ONNX Runtime quantizes together is its own affair once sequences have ended.
    operands[4] = None
    dtype, per_column = pick(rng, np.int8, np.uint8), pick(rng, False, True)
    for i in (1, 2):
        sides, width, depth = operands[i].shape
        shape = (sides, width) if per_column else (sides,)
        zero = 0 if dtype == np.int8 else 64
        operands[i] = rng.integers(zero - 60, zero + 60, (sides, depth, width)).astype(dtype)
        operands += [rng.uniform(0.002, 0.01, shape).astype("f"), np.full(shape, zero, dtype)]
    check(rng, "DynamicQuantizeLSTM", operands, outputs=outputs, **attributes, **MICROSOFT)


@seeds(24)
@pytest.mark.parametrize("device", DEVICES)
def test_fourier_transform(rng, device):
    shape = [ints(rng, 1, 3), pick(rng, 1, 2, 7, 16, 400), ints(rng, 2, 9)]
    axis, inverse, one_sided = pick(rng, 1, 2), pick(rng, 0, 1), pick(rng, 0, 1)
    parts = (2 if inverse else 1) if one_sided else pick(rng, 1, 2)
    x = rng.standard_normal([*shape, parts])
    length = ints(rng, 1, 40) if shape[axis] == 1 else maybe(rng, ints(rng, 1, 40))
    transform = [[np.fft.fft, np.fft.ifft], [np.fft.rfft, np.fft.irfft]][one_sided][inverse]
    result = transform(x[..., 0] + 1j * x[..., 1] if parts == 2 else x[..., 0], length, axis)
    expected = np.stack([result.real, result.imag][: 1 if inverse and one_sided else 2], -1)
    operands = [x, None if length is None else np.int64(length), np.int64(axis)]
    model, inputs = operator_model("DFT", operands, inverse=inverse, onesided=one_sided)
    assert_same(run_inferq(model, inputs, device=device), [expected], rtol=1e-10, atol=1e-10)


@seeds(8)
def test_old_and_short_time_transforms(rng):
    x = floats(rng, ints(rng, 1, 2), ints(rng, 20, 60), 1)
    check(rng, "DFT", [x], opset=17, onesided=pick(rng, 0, 1), tolerance=2e-4)
    length = ints(rng, 2, 20)
    operands = [x, np.int64(ints(rng, 1, 9)), maybe(rng, floats(rng, length)), np.int64(length)]
    check(rng, "STFT", operands, onesided=pick(rng, 0, 1), tolerance=2e-4)


@seeds(4)
def test_windows_and_mel_filters(rng):
    for op in ("HannWindow", "HammingWindow", "BlackmanWindow"):
        size = pick(rng, np.int32, np.int64)(ints(rng, 2, 99))
        check(rng, op, [size], periodic=pick(rng, 0, 1), output_datatype=pick(rng, 1, 11))
    sizes = [np.int64(ints(rng, 4, 40)), np.int64(pick(rng, 64, 400)), np.int64(16000)]
    edges = np.float32([rng.uniform(0, 200), rng.uniform(4000, 8000)])
    check(rng, "MelWeightMatrix", [*sizes, *edges])


@seeds(16)
def test_rotary(rng):
    batch, length, heads, pairs = ints(rng, 1, 4, 4)
    size = 2 * pairs + pick(rng, 0, 2)
    x = floats(rng, *pick(rng, (batch, heads, length, size), (batch, length, heads * size)))
    tables = [floats(rng, 9, pairs), floats(rng, 9, pairs)]
    positions = rng.integers(0, 9, (batch, length))
    options = {"interleaved": pick(rng, 0, 1), "num_heads": heads}
    options["rotary_embedding_dim"] = 2 * pairs
    check(rng, "RotaryEmbedding", [x, *tables, positions], opset=23, **options)
    if size == 2 * pairs:
        options = {"interleaved": options["interleaved"]}
    positions = pick(rng, positions, np.int64([3]))
    check(rng, "RotaryEmbedding", [x, positions, *tables], **options, **MICROSOFT)


@seeds(32)
def test_packed_product(rng):
    bits, block = pick(rng, 2, 4, 4, 8), pick(rng, 16, 32)
    depth, columns = pick(rng, 32, 40, 96), ints(rng, 1, 20)
    blocks = -(-depth // block)
    packed_zeros = rng.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8)
    zeros = pick(rng, None, packed_zeros, floats(rng, columns, blocks) if bits == 4 else None)
    # With g_idx, ONNX Runtime ignores packed zero points.
    owners = rng.integers(0, blocks, depth, np.int32)
    operands = [
        floats(rng, 2, ints(rng, 1, 5), depth),
        rng.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8),
        floats(rng, columns, blocks) / 2**bits,
        zeros,
        maybe(rng, owners) if bits == 4 and zeros is not packed_zeros else None,
        maybe(rng, floats(rng, columns)),
    ]
    options = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    check(rng, "MatMulNBits", operands, **options, **MICROSOFT)


@seeds(6)
def test_quantized_embedding(rng):
    words, segments = rng.integers(0, [[[9]], [[2]]], (2, 2, 5), np.int32)
    shapes = [(9, 16), (7, 16), (2, 16), (16,), (16,)]
    operands = [words, segments, *(rng.integers(0, 256, shape, np.uint8) for shape in shapes)]
    operands += [maybe(rng, np.tri(2, 5, 2, np.int32)), *rng.uniform(0.005, 0.02, 5).astype("f")]
    operands += list(rng.integers(100, 150, 5, np.uint8))
    for absent in pick(rng, (), (1, 4, 10, 15)):
        operands[absent] = None
    check(rng, "QEmbedLayerNormalization", operands, outputs=2, **MICROSOFT)


@seeds(4)
def test_omitted_packed_product(rng):
    operands = [floats(rng, 2, 3, 32), np.zeros((5, 0, 8), np.uint8), floats(rng, 5, 0), None, None]
    options = {"K": 32, "N": 5, "bits": 4, "block_size": 16, "constant": [1, 2]}
    check(rng, "MatMulNBits", [*operands, maybe(rng, floats(rng, 5))], **options, **MICROSOFT)


@seeds(40)
def test_packed_gather_along_any_axes(rng):
    dtype = pick(rng, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn)
    is_float, rank = dtype == ml_dtypes.float8_e4m3fn, ints(rng, 2, 3)
    gathered, quantized = ints(rng, -rank, rank - 1, 2)
    shape, block = ints(rng, 1, 4, rank), pick(rng, 16, 0 if is_float else 32)
    blocks = [pick(rng, size, 1) if is_float else size for size in shape]
    shape[quantized] = pick(rng, 32, 41)
    blocks[quantized] = -(-shape[quantized] // block) if block else 1
    table, zeros = (rng.integers(0, 16, sizes).astype(dtype) for sizes in (shape, blocks))
    indices = rng.integers(-shape[gathered] - 4, shape[gathered] + 4, pick(rng, (), (9,), (2, 5)))
    operands = [table, indices, floats(rng, *blocks), None if is_float else maybe(rng, zeros)]
    options = {"gather_axis": gathered, "quantize_axis": quantized, "block_size": block}
    options |= {"constant": [0, 2, 3], "dynamic": False}
    check(rng, "GatherBlockQuantized", operands, **options, **MICROSOFT)


@seeds(12)
def test_packed_gather(rng):
    bits, block, blocks = pick(rng, 4, 4, 8), pick(rng, 16, 32), pick(rng, 2, 3)
    dtype = pick(rng, np.uint8, ml_dtypes.int4, ml_dtypes.uint4) if bits == 4 else np.uint8
    per_byte = 8 // bits if dtype == np.uint8 else 1
    table, zeros = (
        rng.integers(0, 256, (9, -(-width // per_byte))).astype(dtype)
        for width in (blocks * block, blocks)
    )
    operands = [table, rng.integers(-11, 11, (2, 3)), floats(rng, 9, blocks), maybe(rng, zeros)]
    options = {"bits": bits, "block_size": block, "constant": [0, 2, 3], "dynamic": False}
    check(rng, "GatherBlockQuantized", operands, **options, **MICROSOFT)


@seeds(4)
def test_simplified_normalizations(rng):
    x, skip = floats(rng, 2, *ints(rng, 1, 9, 3))
    scale, bias = floats(rng, 2, x.shape[-1])
    check(rng, "SimplifiedLayerNormalization", [x, scale], outputs=pick(rng, 1, 2), epsilon=1e-3)
    operands = [x, skip, scale, maybe(rng, bias)]
    check(rng, "SkipSimplifiedLayerNormalization", operands, epsilon=1e-3, **MICROSOFT)


@seeds(6)
def test_cache_update(rng):
    cache = floats(rng, 2, 3, 6, 4)
    mode = pick(rng, "linear", "circular")
    starts = maybe(rng, np.array(ints(rng, 0, 3 if mode == "linear" else 20, 2)))
    update = floats(rng, 2, 3, ints(rng, 1, 3), 4)
    check(rng, "TensorScatter", [cache, update, starts], mode=mode, opset=24)
