// Fourier transforms, and the greedy decoding of what speech and text models give.
#include "formats/ir/layer.h"

// Null where the signal keeps its length, which -1 says.
static iq_value *emit_length(iq_builder *builder, iq_value *sizes, int index, iq_value *signal,
                             int axis, bool is_halved) {
  iq_value *given = iq_emit_item(builder, sizes, 0, index);
  double number = 0;
  if (!given || iq_ir_is_number(given, &number)) {
    return number == -1 ? NULL : given;
  }
  iq_value *own = iq_emit_size(builder, signal, axis);
  if (is_halved) {
    own = iq_emit_scaled(builder, iq_emit(builder, "Sub", own, iq_emit_list(builder, 1)), 2);
  }
  return iq_emit(builder, "Where", iq_emit(builder, "Equal", given, iq_emit_list(builder, -1)), own,
                 given);
}

// One transform for each axis. Only the last listed can be that of a real signal.
static iq_value *fourier(iq_builder *builder, const iq_ir_layer *layer) {
  bool is_inverse = layer->variant[0] == 'I';
  bool is_real = strchr(layer->variant, 'R') != NULL;
  iq_value *signal = layer->inputs[0];
  signal = is_real && !is_inverse ? iq_emit_unsqueezed(builder, signal, -1) : signal;
  int rank = iq_require_rank(builder, "the signal", signal, 2, IQ_MAX_RANK) - 1;
  iq_shape axes = iq_ir_known_list(builder, "the list of axes", layer->inputs[1]);
  iq_value *sizes = iq_ir_emit_vector(builder, layer->inputs[2]);
  for (int step = 0; step < axes.rank; step++) {
    int i = is_inverse ? step : axes.rank - 1 - step;
    int axis = iq_ir_axis(builder, axes.dims[i], rank);
    bool is_one_sided = is_real && i == axes.rank - 1;
    iq_value *length = emit_length(builder, sizes, i, signal, axis, is_one_sided && is_inverse);
    signal = iq_emit_with(
        builder, "DFT", IQ_VALUES(signal, length, iq_emit_scalar(builder, IQ_I64, axis)),
        IQ_ATTRIBUTES(IQ_INT("inverse", is_inverse), IQ_INT("onesided", is_one_sided)));
  }
  return is_real && is_inverse ? iq_emit(builder, "Squeeze", signal, iq_emit_list(builder, -1))
                               : signal;
}

// Input 1 is the window and input 2 the frame's size. A shorter window lies in the middle.
static iq_value *emit_window(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *size = iq_ir_emit_vector(builder, layer->inputs[2]);
  iq_value *missing = iq_emit(builder, "Sub", size, iq_emit_size(builder, layer->inputs[1], 0));
  iq_value *before = iq_emit(builder, "Div", missing, iq_emit_list(builder, 2));
  iq_value *pads =
      iq_emit_joined(builder, IQ_VALUES(before, iq_emit(builder, "Sub", missing, before)), 0);
  return iq_emit(builder, "Pad", layer->inputs[1], pads);
}

// signal, window, frame size, frame step.
static iq_value *short_time_fourier(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *signal = layer->inputs[0];
  bool is_single = iq_require_rank(builder, "the signal", signal, 1, 2) == 1;
  signal = is_single ? iq_emit_unsqueezed(builder, signal, 0, 2)
                     : iq_emit_unsqueezed(builder, signal, 2);
  iq_value *window = emit_window(builder, layer);
  iq_value *step = iq_emit_cast(builder, layer->inputs[3], IQ_I64);
  iq_value *frames = iq_emit(builder, "STFT", signal, step, window);
  if (iq_ir_flag(layer, "transpose_frames", false)) {
    frames = iq_emit_permuted(builder, frames, 0, 2, 1, 3);
  }
  return is_single ? iq_emit(builder, "Squeeze", frames, iq_emit_list(builder, 0)) : frames;
}

// Adds up frames of [batch, frame size, count] that start `step` apart, to [batch, length].
static iq_value *emit_overlapped(iq_builder *builder, iq_value *frames, int64_t step) {
  iq_value *size = iq_emit_size(builder, frames, 1);
  iq_value *last =
      iq_emit(builder, "Sub", iq_emit_size(builder, frames, 2), iq_emit_list(builder, 1));
  last = iq_emit(builder, "Mul", last, iq_emit_list(builder, step));
  iq_value *length = iq_emit(builder, "Add", last, size);
  iq_value *sums = iq_emit_with(builder, "Col2Im", IQ_VALUES(frames, length, size),
                                IQ_ATTRIBUTES(IQ_INT("strides", step)));
  return iq_emit(builder, "Squeeze", sums, iq_emit_list(builder, 1));
}

// Takes off what centring the frames added, and crops or extends to the length in input 4.
static iq_value *emit_trimmed(iq_builder *builder, const iq_ir_layer *layer, iq_value *signal,
                              iq_value *size) {
  iq_value *before = iq_ir_flag(layer, "center", false)
                         ? iq_emit(builder, "Div", size, iq_emit_list(builder, -2))
                         : iq_emit_list(builder, 0);
  iq_value *after = before;
  if (layer->inputs[4]) {
    iq_value *rest = iq_emit(builder, "Add", iq_emit_size(builder, signal, 1), before);
    after = iq_emit(builder, "Sub", iq_ir_emit_vector(builder, layer->inputs[4]), rest);
  }
  iq_value *pads = iq_emit_joined(builder, IQ_VALUES(before, after), 0);
  return iq_emit(builder, "Pad", signal, pads, NULL, iq_emit_list(builder, 1));
}

// [batch, frequencies, frames, 2], window, frame size, frame step, length. A sample that no window
// weighs is 0.
static iq_value *inverse_short_time_fourier(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *spectra = layer->inputs[0];
  iq_type type = spectra->view.type;
  bool is_single = iq_require_rank(builder, "the data", spectra, 3, 4) == 3;
  spectra = is_single ? iq_emit_unsqueezed(builder, spectra, 0) : spectra;
  iq_value *size = iq_ir_emit_vector(builder, layer->inputs[2]);
  int64_t step = iq_ir_known_integer(builder, "the frame step", layer->inputs[3]);
  iq_value *frames =
      iq_emit_with(builder, "DFT", IQ_VALUES(spectra, size, iq_emit_scalar(builder, IQ_I64, 1)),
                   IQ_ATTRIBUTES(IQ_INT("inverse", 1), IQ_INT("onesided", 1)));
  frames = iq_emit(builder, "Squeeze", frames, iq_emit_list(builder, -1));
  iq_value *window = iq_emit_unsqueezed(builder, emit_window(builder, layer), 0, 2);
  iq_value *squares = iq_emit(builder, "Expand", iq_emit(builder, "Mul", window, window),
                              iq_emit_dims(builder, frames, 1, 3));
  if (iq_ir_flag(layer, "normalized", false)) {
    iq_value *root = iq_emit(builder, "Sqrt", iq_emit_cast(builder, size, type));
    window = iq_emit(builder, "Mul", window, root);
  }
  iq_value *sums = emit_overlapped(builder, iq_emit(builder, "Mul", frames, window), step);
  iq_value *weights = emit_overlapped(builder, squares, step);
  iq_value *signal = iq_emit(builder, "Where", iq_emit_cast(builder, weights, IQ_BOOL),
                             iq_emit(builder, "Div", sums, weights), weights);
  signal = emit_trimmed(builder, layer, signal, size);
  return is_single ? iq_emit(builder, "Squeeze", signal, iq_emit_list(builder, 0)) : signal;
}

// Moves the classes that count to the front of each row of [batch, steps], and fills up with -1.
// `scores` is [batch, steps, classes]; `blank` may be null for the last class.
static iq_value *emit_decoded(iq_builder *builder, const iq_ir_layer *layer, iq_value *scores,
                              iq_value *is_live, iq_value *blank, iq_value **out_counts) {
  iq_value *one = iq_emit_list(builder, 1);
  iq_value *none = iq_emit_scalar(builder, IQ_I64, -1);
  iq_value *classes = iq_emit_with(builder, "ArgMax", IQ_VALUES(scores),
                                   IQ_ATTRIBUTES(IQ_INT("axis", 2), IQ_INT("keepdims", 0)));
  blank = blank ? blank : iq_emit(builder, "Sub", iq_emit_size(builder, scores, 2), one);
  iq_value *is_dropped = iq_emit(builder, "Equal", classes, blank);
  if (iq_ir_flag(layer, layer->variant, true)) {
    iq_value *previous = iq_emit(builder, "Pad", classes, iq_emit_list(builder, 0, 1, 0, 0), none);
    previous =
        iq_emit_part(builder, previous, 1, iq_emit_list(builder, 0), iq_emit_list(builder, -1));
    is_dropped = iq_emit(builder, "Or", is_dropped, iq_emit(builder, "Equal", classes, previous));
  }
  iq_value *is_kept = iq_emit(builder, "And", is_live, iq_emit(builder, "Not", is_dropped));
  iq_value *kept = iq_emit_cast(builder, is_kept, IQ_I64);
  *out_counts = iq_emit_reduced(builder, "ReduceSum", kept, 1);
  // What is dropped goes to one more place at the end, which is then cut off.
  iq_value *places =
      iq_emit_with(builder, "CumSum", IQ_VALUES(kept, one), IQ_ATTRIBUTES(IQ_INT("exclusive", 1)));
  places = iq_emit(builder, "Where", is_kept, places, none);
  iq_value *sizes =
      iq_emit(builder, "Add", iq_emit(builder, "Shape", classes), iq_emit_list(builder, 0, 1));
  iq_value *rows = iq_emit_with(builder, "ScatterElements",
                                IQ_VALUES(iq_emit(builder, "Expand", none, sizes), places, classes),
                                IQ_ATTRIBUTES(IQ_INT("axis", 1)));
  return iq_emit_part(builder, rows, 1, iq_emit_list(builder, 0), iq_emit_list(builder, -1));
}

// The scores are [steps, batch, classes], and a sequence ends at the first 0 of its mask.
static iq_value *decode_masked(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *scores = iq_emit_permuted(builder, layer->inputs[0], 1, 0, 2);
  iq_value *mask =
      iq_emit_cast(builder, iq_emit_permuted(builder, layer->inputs[1], 1, 0), IQ_BOOL);
  iq_value *ends = iq_emit_cast(builder, iq_emit(builder, "Not", mask), IQ_I64);
  ends = iq_emit(builder, "CumSum", ends, iq_emit_list(builder, 1));
  iq_value *is_live = iq_emit(builder, "Equal", ends, iq_emit_list(builder, 0));
  iq_value *counts;
  iq_value *rows = emit_decoded(builder, layer, scores, is_live, NULL, &counts);
  return iq_emit_unsqueezed(builder, iq_emit_cast(builder, rows, scores->view.type), 2, 3);
}

// scores, lengths, blank.
static iq_value *decode_counted(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *scores = layer->inputs[0];
  iq_value *lengths = iq_emit_column(builder, iq_ir_emit_vector(builder, layer->inputs[1]), 1);
  iq_value *is_live = iq_emit(builder, "Less", iq_emit_positions(builder, scores, 1), lengths);
  iq_value *blank = iq_ir_emit_vector(builder, layer->inputs[2]);
  iq_value *counts;
  iq_value *rows = emit_decoded(builder, layer, scores, is_live, blank, &counts);
  layer->outputs[1] =
      iq_emit_cast(builder, counts, iq_ir_held_type(layer, "sequence_length_type", IQ_I32));
  return iq_emit_cast(builder, rows, iq_ir_held_type(layer, "classes_index_type", IQ_I32));
}

const iq_ir_kind iq_ir_signal_kinds[] = {
    {"DFT", fourier, 2, 3, "DFT"},
    {"IDFT", fourier, 2, 3, "IDFT"},
    {"RDFT", fourier, 2, 3, "RDFT"},
    {"IRDFT", fourier, 2, 3, "IRDFT"},
    {"STFT", short_time_fourier, 4, 4},
    {"ISTFT", inverse_short_time_fourier, 4, 5},
    {"CTCGreedyDecoder", decode_masked, 2, 2, "ctc_merge_repeated"},
    {"CTCGreedyDecoderSeqLen", decode_counted, 2, 3, "merge_repeated"},
    {0},
};
