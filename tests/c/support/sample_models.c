#include "sample_models.h"

enum {
  TOKEN_WIDTH = 64,
  ROW_WIDTH = 256
};

static iq_value *weights(iq_builder *builder, iq_shape shape) {
  return test_random_constant(builder, &(test_random){builder->graph->value_count}, IQ_F32, shape);
}

static iq_value *convolve(iq_builder *builder, iq_value *x, iq_shape filter, int64_t groups) {
  int64_t pad = filter.dims[2] / 2;
  iq_attribute attributes[] = {IQ_INTS("pads", ((int64_t[]){pad, pad, pad, pad}), 4),
                               IQ_INTS("group", &groups, 1)};
  iq_value *bias = weights(builder, TEST_SHAPE(filter.dims[0]));
  return iq_emit(builder, "Relu",
                 iq_emit_with(builder, "Conv", IQ_VALUES(x, weights(builder, filter), bias),
                              (iq_attributes){attributes, 2}));
}

static iq_value *project(iq_builder *builder, iq_value *x, int64_t from, int64_t to) {
  iq_value *product = iq_emit(builder, "MatMul", x, weights(builder, TEST_SHAPE(from, to)));
  return iq_emit(builder, "Add", product, weights(builder, TEST_SHAPE(to)));
}

static iq_graph *build_convolutions(void) {
  iq_builder builder = test_builder();
  iq_value *x = test_input(&builder, "x", IQ_F32, TEST_SHAPE(1, 3, IQ_UNKNOWN, IQ_UNKNOWN));
  x = convolve(&builder, x, TEST_SHAPE(32, 3, 3, 3), 1);
  x = convolve(&builder, x, TEST_SHAPE(32, 1, 3, 3), 32);
  x = convolve(&builder, x, TEST_SHAPE(64, 32, 1, 1), 1);
  test_output(&builder, "y", iq_emit(&builder, "GlobalAveragePool", x));
  return builder.graph;
}

static iq_graph *build_attention(void) {
  iq_builder builder = test_builder();
  iq_value *x = test_input(&builder, "x", IQ_F32, TEST_SHAPE(IQ_UNKNOWN, TOKEN_WIDTH));
  iq_value *queries = project(&builder, x, TOKEN_WIDTH, TOKEN_WIDTH);
  iq_value *keys = iq_emit(&builder, "Transpose", project(&builder, x, TOKEN_WIDTH, TOKEN_WIDTH));
  iq_value *scores = iq_emit(&builder, "Mul", iq_emit(&builder, "MatMul", queries, keys),
                             iq_emit_scalar(&builder, IQ_F32, 1.0 / TOKEN_WIDTH));
  iq_value *mixed = iq_emit(&builder, "MatMul", iq_emit(&builder, "Softmax", scores), x);
  test_output(&builder, "y",
              iq_emit(&builder, "LayerNormalization", iq_emit(&builder, "Add", mixed, x),
                      weights(&builder, TEST_SHAPE(TOKEN_WIDTH))));
  return builder.graph;
}

static iq_graph *build_perceptron(void) {
  iq_builder builder = test_builder();
  iq_value *x = test_input(&builder, "x", IQ_F32, TEST_SHAPE(IQ_UNKNOWN, ROW_WIDTH));
  for (int layer = 0; layer < 3; layer++) {
    x = iq_emit(&builder, "Sigmoid", project(&builder, x, ROW_WIDTH, ROW_WIDTH));
  }
  test_output(&builder, "y", x);
  return builder.graph;
}

// The result's size depends on the data.
static iq_graph *build_selection(void) {
  iq_builder builder = test_builder();
  iq_value *x = test_input(&builder, "x", IQ_F32, TEST_SHAPE(IQ_UNKNOWN));
  iq_value *places = iq_emit(&builder, "NonZero", iq_emit(&builder, "Relu", x));
  test_output(&builder, "y", iq_emit(&builder, "Sqrt", iq_emit(&builder, "Gather", x, places)));
  return builder.graph;
}

const test_sample test_samples[TEST_SAMPLE_COUNT] = {
    {"convolutions", build_convolutions, {4, {1, 3, 8, 8}}, {4, {1, 3, 64, 64}}},
    {"attention", build_attention, {2, {1, TOKEN_WIDTH}}, {2, {256, TOKEN_WIDTH}}},
    {"perceptron", build_perceptron, {2, {1, ROW_WIDTH}}, {2, {64, ROW_WIDTH}}},
    {"selection", build_selection, {1, {1}}, {1, {30000}}},
};

iq_shape test_sample_shape(const test_sample *sample, test_random *random) {
  iq_shape shape = sample->smallest;
  for (int axis = 0; axis < shape.rank; axis++) {
    uint64_t choices = (uint64_t)(sample->largest.dims[axis] - shape.dims[axis] + 1);
    shape.dims[axis] += (int64_t)test_random_below(random, choices);
  }
  return shape;
}
