"""Recurrent layers, signals and the heads of detectors, against OpenVINO."""

import numpy as np
import pytest

from ir_support import constant, make_layer, ops, opset

ints = np.int64


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_sequences(ir, direction):
    sides, size = 1 + (direction == "bidirectional"), 4
    x = ir.input(2, 5, 3, fixed=[2])
    hidden, cell = (ir.input(2, sides, size, fixed=[1, 2]) for _ in range(2))
    lengths = ir.given(np.int32([5, 3]), ())

    def weights(gates, biases):
        shapes = [(gates * size, 3), (gates * size, size), (biases * size,)]
        return [lengths, *(ir.weights(sides, *shape) for shape in shapes), size, direction]

    ir.check(
        ops.lstm_sequence(x, hidden, cell, *weights(4, 4)),
        ops.gru_sequence(x, hidden, *weights(3, 3)),
        ops.gru_sequence(x, hidden, *weights(3, 4), linear_before_reset=True),
        ops.rnn_sequence(x, hidden, *weights(1, 1), activations=["relu"], clip=1.5),
    )


def test_cells(ir):
    x, hidden, cell = (ir.input(2, size, fixed=[1]) for size in (3, 4, 4))

    def weights(gates, biases):
        return [ir.weights(4 * gates, 3), ir.weights(4 * gates, 4), ir.weights(4 * biases), 4]

    ir.check(
        ops.lstm_cell(x, hidden, cell, *weights(4, 4)),
        ops.lstm_cell(x, hidden, cell, *weights(4, 4), ["tanh", "relu", "sigmoid"], clip=0.8),
        ops.gru_cell(x, hidden, *weights(3, 3)),
        ops.gru_cell(x, hidden, *weights(3, 4), linear_before_reset=True),
        ops.rnn_cell(x, hidden, *weights(1, 1), ["tanh"], [], []),
    )


def test_fourier_transforms(ir):
    real, pairs = ir.input(2, 6, 8), ir.input(2, 6, 5, 2, fixed=[3])
    frames = ir.input(2, 40), ir.weights(6), ints(8), ints(5)
    ir.check(
        ops.dft(pairs, ints([1, -1])),
        ops.idft(pairs, ints([2, 1]), ints([-1, 4])),
        ops.rdft(real, ints([1, 2])),
        ops.rdft(real, ints([-1]), ints([5])),
        ops.irdft(pairs, ints([1, 2])),
        ops.stft(*frames, transpose_frames=False),
        ops.stft(ir.input(40), *frames[1:], transpose_frames=True),
        atol=1e-4,
    )


@pytest.mark.parametrize("merges", [False, True])
def test_greedy_decoding(ir, merges):
    mask = np.float32(np.arange(12)[:, None] < [12, 7])
    scores, lengths = ir.input(2, 12, 3), ir.given(np.int32([12, 7]), ())
    ir.check(
        ops.ctc_greedy_decoder(ir.input(12, 2, 3), ir.given(mask, ()), merges),
        ops.ctc_greedy_decoder_seq_len(scores, lengths, merge_repeated=merges),
        ops.ctc_greedy_decoder_seq_len(scores, lengths, np.int32(0), merges),
    )


def test_other_operators_of_onnx(ir):
    x = ir.input(2, 3, 4)
    lengths = ir.given(np.int32([3, 1, 2, 2]), ())
    ir.check(
        ops.einsum([x, ir.input(4, 5)], "abc,cd->dab"),
        ops.unique(ir.given(np.float32([3, 1, 3, 2, 1]), ()), sorted=True),
        ops.reverse_sequence(x, lengths, 2, 1),
    )


def test_sampling(ir):
    x = ir.input(2, 4, 7, 8, fixed=[1])
    grid = ir.input(2, 3, 4, 2, fixed=[3])
    regions = np.float32([[1.2, 0.5, 9, 11], [4, 3, 14.5, 8]])
    modes = [("bilinear", "zeros"), ("bicubic", "border"), ("nearest", "reflection")]
    shifts = ["asymmetric", "half_pixel_for_nn", "half_pixel"]
    offsets, mask = ir.input(2, 16, 6, 7, fixed=[1]), ir.input(2, 8, 6, 7, fixed=[1])
    window = [1, 1], [0, 0], [0, 0], [1, 1]
    ir.check(
        *(ops.grid_sample(x, grid, {"mode": m, "padding_mode": p}) for m, p in modes),
        ops.grid_sample(x, grid, {"align_corners": True}),
        *(ops.roi_align(x, regions, np.int32([1, 0]), 2, 3, 2, 0.5, "avg", s) for s in shifts),
        ops.roi_pooling(x, np.hstack([np.float32([[1], [0]]), regions]), [2, 3], 0.5, "max"),
        ops.deformable_convolution(
            x, offsets, ir.weights(6, 2, 2, 2), *window, mask, "explicit", 2, 2, True
        ),
    )


def test_prior_boxes(ir):
    feature, image = ir.input(3, 4), ir.input(60, 90)
    sizes = ops.shape_of(feature), ops.shape_of(image)
    usual = {"min_size": [9.0, 20.0], "aspect_ratio": [2.0, 3.0, 2.0], "offset": 0.3, "flip": True}
    usual |= {"variance": [0.1, 0.1, 0.2, 0.2], "scale_all_sizes": True, "step": 0.0}
    dense = {"min_size": [], "fixed_size": [13.0, 32.0], "density": [3.0, 1.0], "step": 16.0}
    variants = [
        {},
        {"max_size": [20.0, 40.0], "step": 20.0, "clip": True},
        {"max_size": [20.0, 40.0], "min_max_aspect_ratios_order": False, "variance": [0.3]},
        {"min_size": [0.2, 0.4], "scale_all_sizes": False, "step": -1.0},
        {"min_size": [0.2, 0.4], "scale_all_sizes": False, "step": 0.25},
        dense,
        dense | {"fixed_ratio": [2.0], "aspect_ratio": []},
    ]
    clusters = {"width": [9.0, 30.0], "height": [14.0, 11.0], "offset": 0.4, "clip": False}
    clusters |= {"variance": usual["variance"], "step": 0.0, "step_w": 0.0, "step_h": 0.0}
    steps = [{}, {"step": 12.0, "clip": True}, {"step_w": 10.0, "step_h": 15.0}]
    ir.check(
        *(make_layer(8, "PriorBox", sizes, **usual | variant) for variant in variants),
        *(make_layer(1, "PriorBoxClustered", sizes, **clusters | step) for step in steps),
    )


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"keep_top_k": [500], "clip_after_nms": True},
        {"keep_top_k": [-1], "top_k": 5, "background_label_id": 2},
        {"keep_top_k": [-1], "top_k": -1, "background_label_id": -1, "clip_before_nms": True},
        {"code_type": "caffe.PriorBoxParameter.CORNER", "share_location": False},
        {"variance_encoded_in_target": True},
        {"decrease_label_id": True},
        {"normalized": False, "input_height": 2, "input_width": 3},
    ],
    ids=str,
)
def test_detection_output(static_ir, variant):
    ir, count, classes = static_ir, 40, 4
    options = {"keep_top_k": [12], "top_k": 30, "nms_threshold": 0.3, "confidence_threshold": 0.4}
    options |= {"code_type": "caffe.PriorBoxParameter.CENTER_SIZE", "normalized": True} | variant
    lows = ir.rng.uniform(0, 0.7, (count, 2))
    corners = np.hstack([lows, lows + ir.rng.uniform(0.2, 0.4, (count, 2))])
    variances = np.tile([0.1, 0.1, 0.2, 0.2], count)
    if not options["normalized"]:
        corners = np.hstack([np.zeros((count, 1)), corners])
        variances = np.append(variances, np.zeros(count))
    rows = [corners.ravel(), variances][: 1 if variant.get("variance_encoded_in_target") else 2]
    boxes = count * (1 if options.get("share_location", True) else classes)
    offsets = ir.given(0.3 * ir.floats(2, 4 * boxes))
    scores = ir.given(ir.rng.random((2, count * classes), np.float32))
    ir.check(ops.detection_output(offsets, scores, constant([rows]), options))


def test_yolo(ir):
    x = ir.input(2, 24, 4, 6, fixed=[1])
    ir.check(
        ops.region_yolo(x, 4, 3, 3, True, [], 1, 3),
        ops.region_yolo(x, 4, 7, 9, False, [3, 4], 1, 3),
        opset(2).reorg_yolo(x, [2]),
    )


def test_suppression(ir):
    lows = ir.rng.random((2, 30, 2), np.float32)
    boxes = ir.given(np.concatenate([lows, lows + np.float32(0.4)], -1), [2])
    scores = ir.given(ir.rng.random((2, 3, 30), np.float32), ())
    limits = ints([5]), constant([0.3]), constant([0.5])
    ir.check(
        ops.non_max_suppression(boxes, scores, *limits),
        ops.non_max_suppression(boxes, scores, *limits, None, "center", False, "i32"),
    )


@pytest.mark.parametrize("framework", ["", "tensorflow"])
def test_proposals(static_ir, framework):
    ir = static_ir
    scores = ir.given(ir.rng.random((1, 12, 5, 6), np.float32))
    operands = [scores, ir.given(0.3 * ir.floats(1, 24, 5, 6)), constant([80.0, 96.0, 1.5])]
    options = {"base_size": 16, "pre_nms_topn": 60, "post_nms_topn": 10, "nms_thresh": 0.4}
    options |= {"feat_stride": 16, "min_size": 10, "ratio": [0.5, 1.0, 2.0], "scale": [1.0, 3.0]}
    options["framework"] = framework
    others = {"post_nms_topn": 70, "normalize": True, "clip_before_nms": False}
    others |= {"clip_after_nms": True, "box_size_scale": 2.0, "box_coordinate_scale": 3.0}
    ir.check(
        make_layer(4, "Proposal", operands, **options),
        make_layer(1, "Proposal", operands, **options | others),
        atol=1e-4,
    )
