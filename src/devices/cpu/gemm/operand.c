#include "devices/cpu/gemm/operand.h"

#include "devices/cpu/gemm/precision.h"
#include "devices/cpu/lower.h"

iq_quantized iq_operand_of(iq_value *value, bool as_integers) {
  iq_quantized operand = {value};
  if (as_integers) {
    iq_quantized_of(value, &operand);
  }
  return operand;
}

bool iq_can_multiply_integers(const iq_value *left, const iq_value *right) {
  iq_quantized unused;
  int64_t depth = left->view.shape.dims[left->view.shape.rank - 1];
  return iq_quantized_of(left, &unused) && iq_quantized_of(right, &unused) && depth > 0 &&
         depth % 4 == 0;
}

iq_status *iq_step_read_operand(iq_program *program, iq_step *step, const iq_quantized *operand) {
  IQ_TRY(iq_step_read(program, step, operand->scale));
  IQ_TRY(iq_step_read(program, step, operand->zero_point));
  return iq_step_read(program, step, operand->bytes);
}

static iq_status *read_scalar(iq_binding *binding, const iq_value *value, iq_place *out_place) {
  iq_strided tensor = {0};
  IQ_TRY(value ? iq_read(binding, value, IQ_ANY_STRIDES, IQ_ROW_MAJOR, &tensor) : NULL);
  *out_place = tensor.place;
  return NULL;
}

iq_status *iq_levels_bind(iq_binding *binding, const iq_quantized *operand,
                          iq_bound_levels *out_levels) {
  IQ_TRY(read_scalar(binding, operand->scale, &out_levels->scale));
  return read_scalar(binding, operand->zero_point, &out_levels->zero_point);
}

void iq_levels_resolve(const iq_bound_levels *levels, const iq_frame *frame, iq_left *left) {
  const float *scale = (const float *)iq_address(frame, levels->scale);
  const uint8_t *zero_point = (const uint8_t *)iq_address(frame, levels->zero_point);
  left->scale = scale ? *scale : 1;
  left->zero_point = zero_point ? *zero_point : 0;
}

void iq_stack_broadcast(iq_strided *tensor, const iq_shape *result) {
  iq_shape shape = *result;
  shape.dims[shape.rank - 2] = iq_stack_rows(tensor);
  shape.dims[shape.rank - 1] = iq_stack_columns(tensor);
  iq_strided_broadcast(tensor, &shape);
}

static bool can_be_packed(const iq_strided *tensor) {
  int last = tensor->shape.rank - 1;
  return tensor->type == IQ_F32 || tensor->strides[last] == 1 ||
         (tensor->strides[last - 1] == 1 && iq_stack_rows(tensor) % 4 == 0);
}

iq_status *iq_stack_bind_as(iq_binding *binding, const iq_quantized *operand, const iq_shape *shape,
                            const iq_shape *result, bool is_left, iq_stack *out_stack) {
  iq_strided *tensor = &out_stack->tensor;
  iq_demand demand = is_left ? IQ_ADJACENT : IQ_ANY_STRIDES;
  IQ_TRY(iq_read_as(binding, operand->bytes, shape, demand, IQ_ROW_MAJOR, tensor));
  if (!is_left && !can_be_packed(tensor)) {
    IQ_TRY(iq_read_as(binding, operand->bytes, shape, IQ_ADJACENT, IQ_ROW_MAJOR, tensor));
  }
  if (iq_stack_columns(tensor) == 1) {
    tensor->strides[tensor->shape.rank - 1] = iq_strided_size(tensor);
  }
  iq_stack_broadcast(tensor, result);
  return iq_levels_bind(binding, operand, &out_stack->levels);
}

iq_status *iq_stack_bind(iq_binding *binding, const iq_quantized *operand, const iq_shape *result,
                         bool is_left, iq_stack *out_stack) {
  return iq_stack_bind_as(binding, operand, iq_shape_of(binding, operand->bytes), result, is_left,
                          out_stack);
}

void iq_stack_narrow(const iq_program *program, int64_t rows, iq_stack *right) {
  enum {
    LEAST_ROWS = 128
  };
  const iq_gemm *gemm = iq_i16_gemm(iq_kernels_of(program));
  const iq_gemm_source source = {right->tensor.type, iq_stack_columns(&right->tensor),
                                 iq_stack_rows(&right->tensor),
                                 .precision = iq_cpu_of(program)->precision};
  right->narrowed = rows >= LEAST_ROWS && gemm && gemm->takes(&source) ? gemm : NULL;
}

// A narrowed operand's memory goes on with the description of its floats, and then with those.
static size_t floats_offset(const iq_weights *weights) {
  return iq_align(weights->bytes) + iq_align(sizeof *weights);
}

size_t iq_stack_lay_out(const iq_stack *right, const iq_kernels *kernels, int64_t columns,
                        iq_weights *out_weights) {
  int64_t depth = iq_stack_rows(&right->tensor);
  const iq_gemm_source source = {right->tensor.type, columns, depth, depth,
                                 .has_bytes = right->tensor.type == IQ_U8};
  size_t bytes = iq_weights_lay_out(out_weights, iq_choose_gemm(kernels, &source), &source);
  if (right->narrowed) {
    iq_weights_lay_out(out_weights, right->narrowed, &source);
    bytes += out_weights->extra_bytes + floats_offset(out_weights);
  }
  return bytes;
}

static void pack(const iq_stack *right, const iq_frame *frame, int64_t index, int64_t first_column,
                 char *memory, iq_weights *weights) {
  const iq_strided *tensor = &right->tensor;
  int64_t depth = iq_stack_rows(tensor);
  iq_left levels;
  iq_levels_resolve(&right->levels, frame, &levels);
  uint8_t zero_point = (uint8_t)levels.zero_point;
  const iq_gemm_source source = {tensor->type,
                                 weights->columns,
                                 depth,
                                 depth,
                                 .scales = {(char *)&levels.scale},
                                 .zero_points = {(char *)&zero_point}};
  iq_rows rows = iq_stack_matrix(tensor, frame, index, 0);
  iq_grid matrix = {rows.data, rows.stride, tensor->strides[tensor->shape.rank - 1]};
  weights->data = memory + weights->extra_bytes;
  for (int64_t i = 0; i < weights->panel_count; i++) {
    matrix.data = rows.data + (first_column + i * weights->panel_columns) * matrix.column_stride;
    weights->gemm->pack(weights, &source, i, matrix);
  }
}

void iq_stack_pack(const iq_stack *right, const iq_frame *frame, int64_t index,
                   int64_t first_column, char *memory, iq_weights *weights) {
  if (!right->narrowed) {
    pack(right, frame, index, first_column, memory, weights);
    return;
  }
  weights->data = memory + weights->extra_bytes;
  iq_weights *floats = (iq_weights *)(weights->data + iq_align(weights->bytes));
  iq_weights_lay_out(floats, frame->kernels->f32,
                     &(iq_gemm_source){.columns = weights->columns, .depth = weights->depth});
  pack(right, frame, index, first_column, weights->data + floats_offset(weights), floats);
  weights->floats = floats;
  if (!weights->gemm->narrow(weights, floats, 0)) {
    *weights = *floats;
  }
}

bool iq_stack_stays_unpacked(const iq_stack *right, int64_t rows) {
  enum {
    FEW_ROWS = 4
  };
  const ptrdiff_t *strides = right->tensor.strides + right->tensor.shape.rank - 2;
  return rows <= FEW_ROWS && right->tensor.type == IQ_F32 && (strides[0] == 4 || strides[1] == 4);
}

void iq_multiply_unpacked(const iq_stack *right, const iq_frame *frame, int64_t index,
                          int64_t first_column, iq_unpacked product) {
  const iq_strided *tensor = &right->tensor;
  iq_rows rows = iq_stack_matrix(tensor, frame, index, 0);
  ptrdiff_t column_stride = tensor->strides[tensor->shape.rank - 1];
  product.right = (iq_grid){rows.data + first_column * column_stride, rows.stride, column_stride};
  product.depth = iq_stack_rows(tensor);
  product.runs = 1;
  frame->kernels->multiply_unpacked(&product);
}

void iq_multiply_packed(iq_product *call, const iq_weights *weights, char *scratch) {
  iq_prepare_left(weights, call, scratch);
  call->right = iq_weights_select(weights, 0, weights->panel_count);
  weights->gemm->multiply(call);
}
