// Matrix products, and attention, which is two of them around a softmax. Sums of 8-bit products are
// exact in double.
#include <math.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/core/matmul.h"
#include "ops/nn/softmax.h"
#include "ops/quant/quantize.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"
#include "ops/wide.h"

// An operand as a stack of matrices.
typedef struct stack {
  iq_shape batch;
  int64_t rows;
  int64_t columns;
} stack;

// A vector is one row, or one column if it stands on the right.
static stack stack_of(const iq_shape *shape, bool on_right) {
  if (shape->rank < 2) {
    int64_t length = iq_row_length(shape);
    return (stack){.rows = on_right ? length : 1, .columns = on_right ? 1 : length};
  }
  stack result = {*shape, shape->dims[shape->rank - 2], shape->dims[shape->rank - 1]};
  result.batch.rank -= 2;
  return result;
}

static iq_shape shape_of(const stack *matrices) {
  iq_shape shape = matrices->batch;
  shape.dims[shape.rank++] = matrices->rows;
  shape.dims[shape.rank++] = matrices->columns;
  return shape;
}

// Where the operand's matrix for one matrix of the result starts.
static int64_t matrix_start(const stack *operand, const stack *result, int64_t matrix) {
  return iq_repeated_index(&operand->batch, &result->batch, matrix) * operand->rows *
         operand->columns;
}

typedef struct product {
  stack left;
  stack right;
  stack result;
} product;

static iq_status *plan_product(const iq_shape *left, const iq_shape *right, product *out_plan) {
  *out_plan = (product){stack_of(left, false), stack_of(right, true)};
  if (left->rank == 0 || right->rank == 0 ||
      iq_sizes_differ(out_plan->left.columns, out_plan->right.rows)) {
    return iq_error(IQ_INVALID_ARGUMENT, "the shapes %s and %s cannot be multiplied as matrices",
                    iq_shape_format(left).text, iq_shape_format(right).text);
  }
  out_plan->result.rows = out_plan->left.rows;
  out_plan->result.columns = out_plan->right.columns;
  return iq_shape_broadcast(&out_plan->left.batch, &out_plan->right.batch, &out_plan->result.batch);
}

static void add_row_product(const double *row, const double *matrix, const stack *sizes,
                            double *restrict sums) {
  int64_t columns = sizes->columns;
  for (int64_t k = 0; k < sizes->rows; k++) {
    for (int64_t j = 0; j < columns; j++) {
      sums[j] += row[k] * matrix[k * columns + j];
    }
  }
}

// Unsigned, so that sums wrap.
static void add_integer_row_product(const uint64_t *row, const uint64_t *matrix, const stack *sizes,
                                    uint64_t *restrict sums) {
  int64_t columns = sizes->columns;
  for (int64_t k = 0; k < sizes->rows; k++) {
    for (int64_t j = 0; j < columns; j++) {
      sums[j] += row[k] * matrix[k * columns + j];
    }
  }
}

// The operands are all IQ_F64 or all IQ_U64.
static iq_status *multiply(const iq_call *call, iq_type type, const void *left, const void *right,
                           void *result) {
  product plan;
  IQ_TRY(plan_product(&call->inputs[0]->shape, &call->inputs[1]->shape, &plan));
  int64_t rows = plan.result.rows;
  for (int64_t row = 0; row < iq_shape_count(&plan.result.batch) * rows; row++) {
    IQ_TRY(iq_call_stopped(call));
    int64_t a = matrix_start(&plan.left, &plan.result, row / rows) + row % rows * plan.left.columns;
    int64_t b = matrix_start(&plan.right, &plan.result, row / rows);
    int64_t c = row * plan.result.columns;
    if (type == IQ_F64) {
      add_row_product((const double *)left + a, (const double *)right + b, &plan.right,
                      (double *)result + c);
    } else {
      add_integer_row_product((const uint64_t *)left + a, (const uint64_t *)right + b, &plan.right,
                              (uint64_t *)result + c);
    }
  }
  return NULL;
}

static iq_status *matmul_types(const iq_call *call) {
  if (call->inputs[0]->type == IQ_BOOL) {
    return iq_error(IQ_INVALID_ARGUMENT, "input 0 is bool but must be a number type");
  }
  return iq_require_same_types(call, 2);
}

// The left operand's vector of zero points has one for each row.
static iq_shape zero_point_shape(const iq_call *call, size_t operand) {
  const iq_view *zero_point = iq_call_input(call, 2 + operand);
  iq_shape shape = zero_point ? zero_point->shape : (iq_shape){0};
  if (operand == 0 && shape.rank == 1) {
    shape.dims[shape.rank++] = 1;
  }
  return shape;
}

static iq_status *matmul_shapes(const iq_call *call) {
  product plan;
  IQ_TRY(plan_product(&call->inputs[0]->shape, &call->inputs[1]->shape, &plan));
  iq_shape *shape = &call->outputs[0]->shape;
  *shape = plan.result.batch;
  for (size_t i = 0; i < 2; i++) {
    if (call->inputs[i]->shape.rank > 1) {
      shape->dims[shape->rank++] = i == 0 ? plan.result.rows : plan.result.columns;
    }
    iq_shape zero_point = zero_point_shape(call, i);
    IQ_TRY(iq_require_fills("a zero point", &zero_point, &call->inputs[i]->shape));
  }
  return NULL;
}

static iq_status *multiply_integers(const iq_call *call) {
  const iq_view *a = call->inputs[0];
  const iq_view *b = call->inputs[1];
  iq_view *output = call->outputs[0];
  uint64_t *left = call->scratch;
  uint64_t *right = left + iq_view_count(a);
  uint64_t *result = right + iq_view_count(b);
  iq_convert(a->type, a->data, IQ_U64, left, iq_view_count(a));
  iq_convert(b->type, b->data, IQ_U64, right, iq_view_count(b));
  memset(result, 0, (size_t)iq_view_count(output) * sizeof *result);
  IQ_TRY(multiply(call, IQ_U64, left, right, result));
  iq_convert(IQ_U64, result, output->type, output->data, iq_view_count(output));
  return NULL;
}

static iq_status *multiply_widened(const iq_call *call) {
  iq_wide wide;
  IQ_TRY(iq_widen(call, &wide));
  for (size_t i = 0; i < 2; i++) {
    iq_shape zero_point = zero_point_shape(call, i);
    iq_add_repeated(wide.inputs[i], &call->inputs[i]->shape, -1, wide.inputs[2 + i], &zero_point);
  }
  IQ_TRY(multiply(call, IQ_F64, wide.inputs[0], wide.inputs[1], wide.output));
  return iq_narrow(call, &wide);
}

static iq_status *matmul(const iq_call *call) {
  return iq_type_is_float(call->inputs[0]->type) ? multiply_widened(call) : multiply_integers(call);
}

IQ_EXPANSION(expand_gemm) {
  iq_value *left = inputs.items[0];
  iq_value *right = inputs.items[1];
  if (right->view.shape.rank >= 0) {
    iq_require_rank(builder, "B", right, 2, 2);
  }
  if (iq_attribute_int(attributes, "transA", 0)) {
    left = iq_emit_transposed(builder, left);
  }
  if (iq_attribute_int(attributes, "transB", 0)) {
    right = iq_emit_permuted(builder, right, 1, 0);
  }
  float alpha = iq_attribute_float(attributes, "alpha", 1);
  float beta = iq_attribute_float(attributes, "beta", 1);
  iq_value *bias = beta == 0 ? NULL : iq_values_at(inputs, 2);
  iq_value *sums = iq_emit(builder, "MatMul", left, right);
  iq_type type = sums->view.type;
  if (!iq_type_is_float(type) && (alpha != truncf(alpha) || beta != truncf(beta))) {
    sums = iq_emit_cast(builder, sums, IQ_F64);
    bias = bias ? iq_emit_cast(builder, bias, IQ_F64) : NULL;
  }
  sums = iq_emit_scaled(builder, sums, alpha);
  sums = iq_emit_sum(builder, sums, bias ? iq_emit_scaled(builder, bias, beta) : NULL);
  outputs[0] = iq_emit_cast(builder, sums, type);
}

// inferq.Attention takes queries, transposed keys, values, a mask that is added to the scaled
// scores, and booleans that say which scores are kept. A score that is not kept counts as 0,
// whatever it was, so the mask's element takes its place. Its attributes are:
// - "zero_masked_rows": a row whose scores are all minus infinity has probabilities of 0.
// - "zero_nan_rows": so has every row whose probabilities would be NaN.
// - "masks_broadcast": the masks may repeat a single query or key, as Add and Where would.
static iq_status *attention_types(const iq_call *call) {
  const iq_view *mask = iq_call_input(call, 3);
  const iq_view *kept = iq_call_input(call, 4);
  if (kept && kept->type != IQ_BOOL) {
    return iq_error(IQ_INVALID_ARGUMENT, "input 4 is %s but must be bool",
                    iq_type_name(kept->type));
  }
  if (mask && !iq_type_is_float(mask->type)) {
    return iq_error(IQ_INVALID_ARGUMENT, "the mask is %s but must be a float type",
                    iq_type_name(mask->type));
  }
  return iq_require_float_types(call, 3);
}

typedef struct attention_plan {
  product first;
  product second;
  iq_attention_attributes stated;
} attention_plan;

static iq_status *read_quantization(iq_attributes given, const char *name,
                                    const float **out_numbers) {
  const iq_attribute *found = iq_attribute_find(given, name, IQ_ATTRIBUTE_FLOATS);
  if (found && found->count != 4) {
    return iq_error(IQ_INVALID_ARGUMENT, "%s has %zu values but must have 4", name, found->count);
  }
  *out_numbers = found ? found->data : NULL;
  return NULL;
}

static iq_status *read_attention(iq_attributes given, iq_attention_attributes *out) {
  *out = (iq_attention_attributes){iq_attribute_float(given, "scale", 1),
                                   iq_attribute_int(given, "zero_masked_rows", 0),
                                   iq_attribute_int(given, "zero_nan_rows", 0)};
  IQ_TRY(read_quantization(given, "score_quantization", &out->score_quantization));
  return read_quantization(given, "probability_quantization", &out->probability_quantization);
}

iq_attention_attributes iq_attention_attributes_of(iq_attributes given) {
  iq_attention_attributes stated;
  iq_status_free(read_attention(given, &stated));
  return stated;
}

static iq_status *broadcast_scores(const iq_call *call, const iq_shape *mask, stack *scores) {
  if (iq_attribute_int(call->attributes, "masks_broadcast", 0)) {
    iq_shape shape = shape_of(scores);
    IQ_TRY(iq_shape_broadcast(&shape, mask, &shape));
    *scores = stack_of(&shape, false);
    // A mask that is the same for every key need not say how many there are.
    int64_t values = stack_of(&call->inputs[2]->shape, true).rows;
    scores->columns = scores->columns == 1 ? values : scores->columns;
    return NULL;
  }
  stack masks = stack_of(mask, false);
  IQ_TRY(iq_shape_broadcast(&scores->batch, &masks.batch, &scores->batch));
  iq_shape shape = shape_of(scores);
  return iq_require_fills("the mask", mask, &shape);
}

static iq_status *plan_attention(const iq_call *call, attention_plan *out_plan) {
  for (size_t i = 0; i < 3; i++) {
    if (call->inputs[i]->shape.rank < 2) {
      return iq_error(IQ_INVALID_ARGUMENT, "input %zu is %s but must have at least 2 axes", i,
                      iq_shape_format(&call->inputs[i]->shape).text);
    }
  }
  IQ_TRY(plan_product(&call->inputs[0]->shape, &call->inputs[1]->shape, &out_plan->first));
  stack scores = out_plan->first.result;
  for (size_t i = 3; i < call->input_count; i++) {
    IQ_TRY(call->inputs[i] ? broadcast_scores(call, &call->inputs[i]->shape, &scores) : NULL);
  }
  iq_shape shape = shape_of(&scores);
  IQ_TRY(plan_product(&shape, &call->inputs[2]->shape, &out_plan->second));
  return read_attention(call->attributes, &out_plan->stated);
}

static iq_status *attention_shapes(const iq_call *call) {
  attention_plan plan = {0};
  IQ_TRY(plan_attention(call, &plan));
  call->outputs[0]->shape = shape_of(&plan.second.result);
  return NULL;
}

static size_t attention_bytes(const iq_call *call) {
  size_t keys = (size_t)iq_max(stack_of(&call->inputs[2]->shape, true).rows, 1);
  return iq_wide_bytes(call) + keys * sizeof(double);
}

static void requantize(double *row, int64_t count, const float *numbers) {
  for (int64_t i = 0; numbers && i < count; i++) {
    double level = iq_quantize((float)row[i], numbers[0], numbers[1], numbers[2], numbers[3]);
    row[i] = iq_dequantize(level, numbers[0], numbers[1]);
  }
}

// What one row of scores sees of an operand. `data` is null if that is left out.
typedef struct operand_row {
  const double *data;
  int64_t step; // 0 if one element serves the whole row
} operand_row;

static operand_row row_of(const iq_call *call, const iq_wide *wide, size_t input,
                          const stack *result, int64_t index) {
  if (!wide->inputs[input]) {
    return (operand_row){0};
  }
  stack own = stack_of(&call->inputs[input]->shape, false);
  int64_t start = matrix_start(&own, result, index / result->rows);
  return (operand_row){wide->inputs[input] + start + index % result->rows % own.rows * own.columns,
                       own.columns != 1};
}

// Turns one row of scores into probabilities.
static void weigh_row(const iq_call *call, const attention_plan *plan, operand_row mask,
                      operand_row kept, double *row) {
  int64_t count = plan->second.right.rows;
  double scale = plan->stated.scale;
  bool all_masked = true;
  requantize(row, count, plan->stated.score_quantization);
  for (int64_t i = 0; i < count; i++) {
    row[i] = !kept.data || kept.data[i * kept.step] != 0 ? row[i] * scale : 0;
    row[i] += mask.data ? mask.data[i * mask.step] : 0;
    // Models mask with the lowest f32 and count on it to absorb the score, as it does in f32.
    row[i] = call->inputs[0]->type == IQ_F64 ? row[i] : (float)row[i];
    all_masked = all_masked && row[i] == -INFINITY;
  }
  iq_softmax_row(row, count, 1, false);
  if ((all_masked && plan->stated.zero_masked_rows) ||
      (count > 0 && isnan(row[0]) && plan->stated.zero_nan_rows)) {
    memset(row, 0, (size_t)count * sizeof *row);
  }
  requantize(row, count, plan->stated.probability_quantization);
}

static iq_status *attend(const iq_call *call) {
  attention_plan plan = {0};
  IQ_TRY(plan_attention(call, &plan));
  const stack *keys = &plan.first.right;
  const stack *values = &plan.second.right;
  const stack *result = &plan.second.result;
  iq_wide wide;
  IQ_TRY(iq_widen(call, &wide));
  double *scores = wide.spare;
  for (int64_t i = 0; i < iq_shape_count(&result->batch) * result->rows; i++) {
    IQ_TRY(iq_call_stopped(call));
    int64_t matrix = i / result->rows;
    memset(scores, 0, (size_t)keys->columns * sizeof *scores);
    add_row_product(row_of(call, &wide, 0, result, i).data,
                    wide.inputs[1] + matrix_start(keys, result, matrix), keys, scores);
    for (int64_t key = keys->columns; key < values->rows; key++) {
      scores[key] = scores[0];
    }
    weigh_row(call, &plan, row_of(call, &wide, 3, result, i), row_of(call, &wide, 4, result, i),
              scores);
    add_row_product(scores, wide.inputs[2] + matrix_start(values, result, matrix), values,
                    wide.output + i * result->columns);
  }
  return iq_narrow(call, &wide);
}

static const iq_op ops[] = {
    {"MatMul", 2, 2, .types = matmul_types, .shapes = matmul_shapes, .evaluate = matmul,
     .scratch_bytes = iq_wide_bytes},
    {"MatMulInteger", 2, 4, .types = iq_integer_product_types, .shapes = matmul_shapes,
     .evaluate = multiply_widened, .scratch_bytes = iq_wide_bytes},
    {"Gemm", 2, 3, .expand = expand_gemm},
    {"inferq.Attention", 3, 5, .flags = IQ_OP_BROADCASTS_STACKS, .types = attention_types,
     .shapes = attention_shapes, .evaluate = attend, .scratch_bytes = attention_bytes},
};

const iq_op_family iq_product_ops = IQ_OP_FAMILY(ops);
