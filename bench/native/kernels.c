// Times the products on one core, and prints each one's share of the measured peak. With --peak it
// prints only the peaks, as JSON.
#include <stdio.h>
#include <stdlib.h>

#include "base/os/clock.h"
#include "ops/builder.h"

#define SECONDS_EACH 0.3

typedef struct product {
  int64_t rows;
  int64_t depth;
  int64_t columns;
} product;

static void check(iq_status *status) {
  if (status) {
    (void)fprintf(stderr, "%s\n", iq_status_message(status));
    exit(1);
  }
}

// Roughly normal. Weights have a deviation of 32 levels and activations one of 12, as in BERT.
// Without a dot product instruction, wider activations take up to twice as long.
static iq_tensor *random_matrix(iq_type type, int64_t rows, int64_t columns) {
  static uint64_t state = 1;
  iq_tensor *tensor = NULL;
  check(iq_tensor_create(type, 2, (int64_t[]){rows, columns}, &tensor));
  for (int64_t i = 0; i < rows * columns; i++) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    int level = -126;
    for (int shift = 40; shift < 64; shift += 6) {
      level += (int)(state >> shift & 63);
    }
    iq_store_float(type, iq_tensor_data(tensor), i,
                   type == IQ_U8 ? level / 3.0 + 128 : level * 0.86);
  }
  return tensor;
}

static iq_model *make_model(iq_type arithmetic, product size) {
  iq_builder builder = {0};
  check(iq_graph_create_empty("product", &builder.graph));
  bool is_integer = arithmetic == IQ_I8;
  iq_tensor *weights = random_matrix(is_integer ? IQ_I8 : IQ_F32, size.depth, size.columns);
  iq_value *left = NULL;
  iq_value *right = NULL;
  check(iq_graph_append_input(builder.graph, "x", is_integer ? IQ_U8 : IQ_F32,
                              &(iq_partial_shape){2, {size.rows, size.depth}}, &left));
  check(iq_graph_append_constant(builder.graph, weights, &right));
  iq_tensor_release(weights);
  if (is_integer) {
    left = iq_emit(&builder, "DequantizeLinear", left, iq_emit_scalar(&builder, IQ_F32, 0.5),
                   iq_emit_scalar(&builder, IQ_U8, 128));
    right = iq_emit(&builder, "DequantizeLinear", right, iq_emit_scalar(&builder, IQ_F32, 0.25));
  }
  iq_value *result = iq_emit(&builder, "MatMul", left, right);
  check(builder.status);
  check(iq_graph_append_output(builder.graph, "y", result));
  iq_model_options options = {.threads = 1, .precision = arithmetic == IQ_BF16};
  iq_model *model = NULL;
  check(iq_model_compile(builder.graph, &options, &model));
  iq_graph_release(builder.graph);
  return model;
}

// The best of many runs, as for the peak.
static double measure(iq_type arithmetic, product size) {
  iq_model *model = make_model(arithmetic, size);
  iq_tensor *left = random_matrix(arithmetic == IQ_I8 ? IQ_U8 : IQ_F32, size.rows, size.depth);
  iq_input input = {NULL, iq_tensor_type(left), 2, iq_tensor_dims(left), iq_tensor_data(left)};
  int64_t best = INT64_MAX;
  int64_t now = iq_nanoseconds();
  for (int64_t end = now + (int64_t)(SECONDS_EACH * 1e9); now < end;) {
    int64_t start = now;
    iq_tensor *output = NULL;
    check(iq_model_run(model, &(iq_job){&input, 1}, &output));
    iq_tensor_release(output);
    now = iq_nanoseconds();
    best = now - start < best ? now - start : best;
  }
  iq_tensor_release(left);
  iq_model_release(model);
  return 2e9 * (double)(size.rows * size.depth * size.columns) / (double)best;
}

int main(int count, char **arguments) {
  static const iq_type types[] = {IQ_F32, IQ_I8, IQ_BF16};
  static const product sizes[] = {{1024, 1024, 1024}, {384, 768, 3072}, {384, 3072, 768},
                                  {64, 768, 768},     {16, 384, 1536},  {3136, 64, 256},
                                  {784, 144, 24},     {2304, 16, 8}};
  if (count > 1 && strcmp(arguments[1], "--peak") == 0) {
    printf("{\"f32\": %.1f, \"int8\": %.1f, \"bf16\": %.1f}\n", iq_measure_peak(IQ_F32) * 1e-9,
           iq_measure_peak(IQ_I8) * 1e-9, iq_measure_peak(IQ_BF16) * 1e-9);
    return 0;
  }
  printf("%s, compiled by %s\n", iq_instruction_set(), __VERSION__);
  for (size_t t = 0; t < sizeof types / sizeof *types; t++) {
    double peak = iq_measure_peak(types[t]);
    if (peak > 0) {
      printf("\n%-4s peak %.1f Gop/s\n  rows  depth  columns    Gop/s  of peak\n",
             iq_type_name(types[t]), peak * 1e-9);
    }
    for (size_t i = 0; peak > 0 && i < sizeof sizes / sizeof *sizes; i++) {
      double rate = measure(types[t], sizes[i]);
      printf("%6d %6d %8d %8.1f %7.0f%%\n", (int)sizes[i].rows, (int)sizes[i].depth,
             (int)sizes[i].columns, rate * 1e-9, 100 * rate / peak);
    }
  }
  return 0;
}
