// Windows, short-time transforms and mel filters.
#include <inttypes.h>
#include <math.h>

#include "ops/compose.h"
#include "ops/lists.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

// `weights` are those of the cosines of 0, 1 and 2 turns over the window.
static iq_value *emit_window(iq_builder *builder, iq_values inputs, iq_attributes attributes,
                             const double *weights) {
  iq_type type = iq_require_type(builder, attributes, "output_datatype", IQ_F32);
  iq_value *period = iq_emit_cast(builder, inputs.items[0], IQ_F64);
  if (!iq_attribute_int(attributes, "periodic", 1)) {
    period = iq_emit(builder, "Sub", period, iq_emit_scalar(builder, IQ_F64, 1));
  }
  iq_value *turns = iq_emit_cast(builder, iq_emit_count(builder, inputs.items[0]), IQ_F64);
  turns = iq_emit(builder, "Div", turns, period);
  iq_value *sum = iq_emit_scalar(builder, IQ_F64, weights[0]);
  for (int i = 1; i < 3 && weights[i] != 0; i++) {
    iq_value *cosine = iq_emit(builder, "Cos", iq_emit_scaled(builder, turns, 2 * M_PI * i));
    sum = iq_emit(builder, "Add", sum, iq_emit_scaled(builder, cosine, weights[i]));
  }
  return iq_emit_cast(builder, sum, type);
}

IQ_EXPANSION(expand_window) {
  outputs[0] = emit_window(builder, inputs, attributes, op->variant);
}

IQ_EXPANSION(expand_hamming) {
  double weights[3] = {iq_attribute_float(attributes, "alpha", 0.54F),
                       -iq_attribute_float(attributes, "beta", 0.46F)};
  outputs[0] = emit_window(builder, inputs, attributes, weights);
}

// signal, frame_step, window, frame_length.
IQ_EXPANSION(expand_short_time) {
  iq_value *signal = inputs.items[0];
  iq_value *window = iq_values_at(inputs, 2);
  iq_value *length = iq_values_at(inputs, 3);
  if (iq_require_rank(builder, "the signal", signal, 2, 3) == 2) {
    signal = iq_emit_unsqueezed(builder, signal, 2);
  }
  iq_value *samples = iq_emit_size(builder, signal, 1);
  length = length   ? iq_emit_cast(builder, length, IQ_I64)
           : window ? iq_emit_size(builder, window, 0)
                    : samples;
  iq_value *end = iq_emit(builder, "Sub", samples, length);
  end = iq_emit(builder, "Squeeze", iq_emit(builder, "Add", end, iq_emit_list(builder, 1)));
  iq_value *step = iq_emit_cast(builder, inputs.items[1], IQ_I64);
  iq_value *starts = iq_emit(builder, "Range", iq_emit_scalar(builder, IQ_I64, 0), end, step);
  starts = iq_emit_unsqueezed(builder, starts, 1);
  iq_value *places = iq_emit(builder, "Add", starts, iq_emit_count(builder, length));
  iq_value *frames = iq_emit_gather(builder, signal, places, 1);
  if (window) {
    frames = iq_emit(builder, "Mul", frames, iq_emit_unsqueezed(builder, window, 1));
  }
  int64_t one_sided = iq_attribute_int(attributes, "onesided", 1);
  outputs[0] =
      iq_emit_with(builder, "DFT", IQ_VALUES(frames), IQ_ATTRIBUTES(IQ_INT("onesided", one_sided)));
}

enum {
  BANDS,
  LENGTH,
  SAMPLE_RATE,
  LOWEST_HERTZ,
  HIGHEST_HERTZ,
  MEL_INPUTS,
};

static iq_status *mel_types(const iq_call *call) {
  call->outputs[0]->type = IQ_F32;
  IQ_TRY(iq_read_type(call->attributes, "output_datatype", &call->outputs[0]->type));
  return iq_require_integer_lists(call);
}

static iq_status *mel_shapes(const iq_call *call) {
  int64_t sizes[] = {IQ_UNKNOWN, IQ_UNKNOWN};
  for (size_t i = 0; i < MEL_INPUTS; i++) {
    IQ_TRY(iq_require_length(call, i, 1));
  }
  for (size_t i = BANDS; i <= LENGTH; i++) {
    if (call->inputs[i]->data) {
      sizes[i] = iq_view_integer(call->inputs[i], 0);
      if (sizes[i] < 0) {
        return iq_error(IQ_INVALID_ARGUMENT, "input %zu is %" PRId64 " but must not be negative", i,
                        sizes[i]);
      }
    }
  }
  int64_t bins = sizes[LENGTH] < 0 ? IQ_UNKNOWN : sizes[LENGTH] / 2 + 1;
  call->outputs[0]->shape = (iq_shape){2, {bins, sizes[BANDS]}};
  return NULL;
}

static double mel_of(const iq_view *hertz) {
  return 2595 * log10(1 + iq_view_float(hertz, 0) / 700);
}

// The bin at which a band starts. It peaks where the next starts, and ends one start later.
static double band_start(const iq_view *const *inputs, double mel) {
  double hertz = 700 * (pow(10, mel / 2595) - 1);
  return floor((iq_view_float(inputs[LENGTH], 0) + 1) * hertz /
               iq_view_float(inputs[SAMPLE_RATE], 0));
}

static iq_status *evaluate_mel(const iq_call *call) {
  const iq_view *output = call->outputs[0];
  int64_t bands = output->shape.dims[1];
  memset(output->data, 0, iq_view_bytes(output));
  double lowest = mel_of(call->inputs[LOWEST_HERTZ]);
  double step = (mel_of(call->inputs[HIGHEST_HERTZ]) - lowest) / ((double)bands + 2);
  double peak = band_start(call->inputs, lowest);
  double end = band_start(call->inputs, lowest + step);
  for (int64_t band = 0; band < bands; band++) {
    IQ_TRY(iq_call_stopped(call));
    double start = peak;
    peak = end;
    end = band_start(call->inputs, lowest + (double)(band + 2) * step);
    if (!(start >= 0 && start <= peak && peak <= end && end < (double)output->shape.dims[0])) {
      return iq_error(IQ_INVALID_ARGUMENT,
                      "the edges must be in order, from 0 to half of the sample rate");
    }
    for (int64_t bin = (int64_t)start; bin <= (int64_t)end; bin++) {
      double at = (double)bin;
      double weight = at == peak  ? 1
                      : at < peak ? (at - start) / (peak - start)
                                  : (end - at) / (end - peak);
      iq_store_float(output->type, output->data, bin * bands + band, weight);
    }
  }
  return NULL;
}

#define WINDOW(name, ...)                                                                          \
  { (name), 1, 1, .variant = (const double[3]){__VA_ARGS__}, .expand = expand_window }

static const iq_op ops[] = {
    WINDOW("HannWindow", 0.5, -0.5),
    {"HammingWindow", 1, 1, .expand = expand_hamming},
    WINDOW("BlackmanWindow", 0.42, -0.5, 0.08),
    {"STFT", 2, 4, .expand = expand_short_time},
    {"MelWeightMatrix", MEL_INPUTS, MEL_INPUTS,
     .shape_inputs = IQ_INPUT_BIT(BANDS) | IQ_INPUT_BIT(LENGTH), .types = mel_types,
     .shapes = mel_shapes, .evaluate = evaluate_mel},
};

const iq_op_family iq_signal_ops = IQ_OP_FAMILY(ops);
