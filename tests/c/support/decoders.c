#include "decoders.h"

#include "ops/compose.h"

static const iq_state_pair pairs[TEST_CACHES] = {{"past.0", "present.0"},
                                                 {"past.1", "present.1"},
                                                 {"past.2", "present.2"},
                                                 {"past.3", "present.3"}};

typedef struct layer {
  const test_decoder *decoder;
  iq_builder *builder;
  iq_value **inputs;
  iq_value **pasts;
  iq_value **presents;
  iq_value *parts[3]; // queries, keys and values, as [batch, count, heads * size]
} layer;

static iq_value *weights(iq_builder *builder, iq_shape shape) {
  return test_random_constant(builder, &(test_random){builder->graph->value_count}, IQ_F32, shape);
}

static iq_value *project(iq_builder *builder, iq_value *x, int64_t from, int64_t to) {
  return iq_emit(builder, "MatMul", x, weights(builder, TEST_SHAPE(from, to)));
}

static int64_t heads_of(const test_decoder *decoder, int part) {
  return decoder->heads * (part == 0 ? decoder->group : 1);
}

static iq_value *split_heads(const layer *at, int part) {
  iq_value *sizes =
      iq_emit_list(at->builder, heads_of(at->decoder, part), at->decoder->sizes[part == 2]);
  iq_value *front = iq_emit_dims(at->builder, at->parts[part], 0, 2);
  iq_value *split = iq_emit_reshaped(at->builder, at->parts[part], IQ_VALUES(front, sizes));
  return iq_emit_permuted(at->builder, split, 0, 2, 1, 3);
}

static iq_value *merge_heads(const layer *at, iq_value *value) {
  iq_value *front = iq_emit_dims(at->builder, at->parts[0], 0, 2);
  iq_value *width = iq_emit_list(at->builder, heads_of(at->decoder, 0) * at->decoder->sizes[1]);
  value = iq_emit_permuted(at->builder, value, 0, 2, 1, 3);
  return iq_emit_reshaped(at->builder, value, IQ_VALUES(front, width));
}

static iq_value *repeat_heads(const layer *at, iq_value *value) {
  iq_builder *builder = at->builder;
  if (at->decoder->group == 1) {
    return value;
  }
  iq_value *copies = iq_emit(builder, "Expand", iq_emit_unsqueezed(builder, value, 2),
                             iq_emit_list(builder, at->decoder->group, 1, 1));
  return iq_emit_reshaped(builder, copies,
                          IQ_VALUES(iq_emit_size(builder, value, 0),
                                    iq_emit_list(builder, heads_of(at->decoder, 0)),
                                    iq_emit_dims(builder, value, 2, 4)));
}

static iq_value *choose_beams(const layer *at, int index) {
  iq_builder *builder = at->builder;
  const int64_t shape[] = {-1, at->decoder->heads, -1, at->decoder->sizes[index]};
  iq_value *sizes = iq_emit_joined(builder,
                                   IQ_VALUES(iq_emit_size(builder, at->inputs[TEST_TOKENS], 0),
                                             iq_emit_list(builder, shape[1], 0, shape[3])),
                                   0);
  iq_value *variable =
      iq_emit_with(builder, "inferq.Variable",
                   IQ_VALUES(at->pasts[index], iq_emit_filled(builder, IQ_F32, 0, sizes)),
                   IQ_ATTRIBUTES(IQ_INTS("shape", shape, 4)));
  return iq_emit_with(builder, "Gather", IQ_VALUES(variable, at->inputs[TEST_SOURCES]),
                      IQ_ATTRIBUTES(IQ_INT("zero_out_of_range", 1)));
}

static iq_value *attend_to_joined(const layer *at) {
  iq_builder *builder = at->builder;
  const test_decoder *decoder = at->decoder;
  for (int i = 0; i < 2; i++) {
    iq_value *past = decoder->form == TEST_BEAMS ? choose_beams(at, i) : at->pasts[i];
    at->presents[i] = iq_emit_joined(builder, IQ_VALUES(past, split_heads(at, 1 + i)), 2);
  }
  iq_value *queries = split_heads(at, 0);
  iq_value *keys = iq_emit_permuted(builder, repeat_heads(at, at->presents[0]), 0, 1, 3, 2);
  iq_value *values = repeat_heads(at, at->presents[1]);
  iq_value *mask = decoder->has_mask ? at->inputs[TEST_MASK] : NULL;
  if (mask && decoder->cuts_mask) {
    mask = iq_emit_part(builder, mask, 3, iq_emit_list(builder, 0),
                        iq_emit_size(builder, at->presents[0], 2));
  }
  if (decoder->form != TEST_SEPARATE) {
    return iq_emit_with(builder, "inferq.Attention", IQ_VALUES(queries, keys, values, mask),
                        IQ_ATTRIBUTES(IQ_FLOAT("scale", 0.125F)));
  }
  iq_value *scores = iq_emit_scaled(builder, iq_emit(builder, "MatMul", queries, keys), 0.125);
  scores = iq_emit(builder, "Softmax", iq_emit_sum(builder, scores, mask));
  return iq_emit(builder, "MatMul", scores, values);
}

static iq_value *attend_in_groups(const layer *at) {
  iq_builder *builder = at->builder;
  const test_decoder *decoder = at->decoder;
  iq_value *last = iq_emit(builder, "Sub", at->inputs[TEST_LENGTHS], iq_emit_list(builder, 1));
  const iq_shape table = TEST_SHAPE(TEST_DECODER_ROOM, decoder->sizes[0] / 2);
  iq_value *cosines = decoder->rotates ? weights(builder, table) : NULL;
  iq_value *sines = decoder->rotates ? weights(builder, table) : NULL;
  iq_value *results[3];
  iq_emit_many(builder, "com.microsoft.GroupQueryAttention",
               IQ_VALUES(at->parts[0], at->parts[1], at->parts[2], at->pasts[0], at->pasts[1],
                         iq_emit_cast(builder, last, IQ_I32),
                         iq_emit_cast(builder, at->inputs[TEST_TOTAL], IQ_I32), cosines, sines),
               IQ_ATTRIBUTES(IQ_INT("num_heads", heads_of(decoder, 0)),
                             IQ_INT("kv_num_heads", decoder->heads),
                             IQ_INT("do_rotary", decoder->rotates),
                             IQ_INT("local_window_size", decoder->window)),
               results, 3);
  memcpy(at->presents, results + 1, 2 * sizeof *results);
  return results[0];
}

static iq_value *attend_as_onnx(const layer *at) {
  iq_builder *builder = at->builder;
  const test_decoder *decoder = at->decoder;
  iq_value *mask = decoder->has_mask ? at->inputs[TEST_MASK] : NULL;
  iq_value *parts[3];
  for (int i = 0; i < 3; i++) {
    parts[i] = split_heads(at, i);
  }
  iq_attributes attributes = IQ_ATTRIBUTES(IQ_INT("is_causal", decoder->is_causal),
                                           IQ_INT("left_window_size", decoder->window));
  if (decoder->form == TEST_STANDARD) {
    iq_value *results[3];
    iq_emit_many(builder, "Attention",
                 IQ_VALUES(parts[0], parts[1], parts[2], mask, at->pasts[0], at->pasts[1]),
                 attributes, results, 3);
    memcpy(at->presents, results + 1, 2 * sizeof *results);
    return results[0];
  }
  iq_value *lengths = at->inputs[TEST_LENGTHS];
  iq_value *starts = iq_emit(builder, "Sub", lengths, iq_emit_size(builder, parts[0], 2));
  for (int i = 0; i < 2; i++) {
    at->presents[i] = iq_emit(builder, "TensorScatter", at->pasts[i], parts[1 + i], starts);
  }
  return iq_emit_with(
      builder, "Attention",
      IQ_VALUES(parts[0], at->presents[0], at->presents[1], mask, NULL, NULL, lengths), attributes);
}

static iq_value *emit_layer(layer *at, iq_value *x) {
  const test_decoder *decoder = at->decoder;
  for (int i = 0; i < 3; i++) {
    at->parts[i] =
        project(at->builder, x, TEST_DECODER_WIDTH, heads_of(decoder, i) * decoder->sizes[i == 2]);
  }
  iq_value *mixed = decoder->form == TEST_GROUPED  ? attend_in_groups(at)
                    : decoder->form > TEST_GROUPED ? merge_heads(at, attend_as_onnx(at))
                                                   : merge_heads(at, attend_to_joined(at));
  mixed = project(at->builder, mixed, heads_of(decoder, 0) * decoder->sizes[1], TEST_DECODER_WIDTH);
  return iq_emit(at->builder, "Add", x, iq_emit_scaled(at->builder, mixed, 0.05));
}

iq_graph *test_decoder_build(const test_decoder *decoder) {
  iq_builder builder = test_builder();
  iq_value *inputs[TEST_DECODER_INPUTS];
  inputs[TEST_TOKENS] =
      test_input(&builder, "tokens", IQ_F32, TEST_SHAPE(-1, -1, TEST_DECODER_WIDTH));
  inputs[TEST_MASK] = test_input(&builder, "mask", IQ_F32, TEST_SHAPE(-1, 1, -1, -1));
  inputs[TEST_LENGTHS] = test_input(&builder, "lengths", IQ_I64, TEST_SHAPE(-1));
  inputs[TEST_TOTAL] = test_input(&builder, "total", IQ_I64, TEST_SHAPE(1));
  inputs[TEST_SOURCES] = test_input(&builder, "sources", IQ_I64, TEST_SHAPE(-1));
  for (int i = 0; i < TEST_CACHES; i++) {
    inputs[TEST_PASTS + i] = test_input(&builder, pairs[i].input, IQ_F32,
                                        TEST_SHAPE(-1, decoder->heads, -1, decoder->sizes[i % 2]));
  }
  iq_value *presents[TEST_CACHES];
  iq_value *x = inputs[TEST_TOKENS];
  for (int i = 0; i < TEST_CACHES; i += 2) {
    x = emit_layer(&(layer){decoder, &builder, inputs, inputs + TEST_PASTS + i, presents + i}, x);
  }
  test_output(&builder, "result", x);
  for (int i = 0; i < TEST_CACHES; i++) {
    test_output(&builder, pairs[i].output, presents[i]);
  }
  if (decoder->has_side_outputs) {
    test_output(&builder, "echo", inputs[TEST_LENGTHS]);
    test_output(&builder, "constant", iq_emit_list(&builder, 7));
    test_output(&builder, "first shape", iq_emit(&builder, "Shape", presents[0]));
    test_output(&builder, "last shape", iq_emit(&builder, "Shape", presents[TEST_CACHES - 1]));
    test_output(&builder, "again", x);
  }
  return builder.graph;
}

iq_state *test_decoder_state(iq_model *model) {
  iq_state *state = NULL;
  assert_ok(iq_state_create(model, pairs, TEST_CACHES, &state));
  return state;
}
