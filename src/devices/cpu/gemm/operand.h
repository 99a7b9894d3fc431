// Products of two stacks of matrices that are both computed while running.
#pragma once

#include "devices/cpu/exec/action.h"
#include "devices/cpu/gemm/weights.h"
#include "devices/plan/formula.h"

// The bytes and their parameters if the product is an integer one. Otherwise only floats, in
// `bytes`.
iq_quantized iq_operand_of(iq_value *value, bool as_integers);

// Whether both are quantized, and their rows and columns hold whole words.
bool iq_can_multiply_integers(const iq_value *left, const iq_value *right);
iq_status *iq_step_read_operand(iq_program *program, iq_step *step, const iq_quantized *operand);

// Where an operand's scale and zero point are found.
typedef struct iq_bound_levels {
  iq_place scale;
  iq_place zero_point;
} iq_bound_levels;

iq_status *iq_levels_bind(iq_binding *binding, const iq_quantized *operand,
                          iq_bound_levels *out_levels);

// Sets the scale and the zero point.
void iq_levels_resolve(const iq_bound_levels *levels, const iq_frame *frame, iq_left *left);

typedef struct iq_stack {
  iq_strided tensor; // broadcast to the result's leading axes
  iq_bound_levels levels;
  const iq_gemm *narrowed; // the format of a right operand, if it is one with `narrow`
} iq_stack;

// `result` is the shape of the product. A left operand gets adjacent columns.
iq_status *iq_stack_bind(iq_binding *binding, const iq_quantized *operand, const iq_shape *result,
                         bool is_left, iq_stack *out_stack);

// The same for the operand as broadcast to `shape`.
iq_status *iq_stack_bind_as(iq_binding *binding, const iq_quantized *operand, const iq_shape *shape,
                            const iq_shape *result, bool is_left, iq_stack *out_stack);

// Gives the tensor the leading axes of `result`, and keeps its last two.
void iq_stack_broadcast(iq_strided *tensor, const iq_shape *result);

static inline int64_t iq_stack_rows(const iq_strided *tensor) {
  return tensor->shape.dims[tensor->shape.rank - 2];
}

static inline int64_t iq_stack_columns(const iq_strided *tensor) {
  return tensor->shape.dims[tensor->shape.rank - 1];
}

// One matrix of the stack, from `row` on.
static inline iq_rows iq_stack_matrix(const iq_strided *tensor, const iq_frame *frame,
                                      int64_t index, int64_t row) {
  int axes = tensor->shape.rank - 2;
  iq_placed_rows rows = {tensor->place, tensor->strides[axes]};
  rows.place.offset += iq_strided_offset(tensor, axes, index);
  return iq_rows_from(frame, rows, row);
}

// Has a right operand of floats narrowed, if the precision allows and so many rows of the left one
// repay doing that in every run. It must then be packed whole.
void iq_stack_narrow(const iq_program *program, int64_t rows, iq_stack *right);

// Chooses the format for `columns` columns of a right operand, and sets the sizes. Returns the
// bytes that they need.
size_t iq_stack_lay_out(const iq_stack *right, const iq_kernels *kernels, int64_t columns,
                        iq_weights *out_weights);

// Packs matrix `index`, from `first_column` on, into `memory`. Floats that do not bear narrowing
// change the format of the weights, which must be laid out anew for the next matrix.
void iq_stack_pack(const iq_stack *right, const iq_frame *frame, int64_t index,
                   int64_t first_column, char *memory, iq_weights *weights);

// Whether so few rows meet a right operand that it is better read where it lies than packed.
bool iq_stack_stays_unpacked(const iq_stack *right, int64_t rows);

// Completes a product that lacks its right operand and its depth from matrix `index`, and takes it.
void iq_multiply_unpacked(const iq_stack *right, const iq_frame *frame, int64_t index,
                          int64_t first_column, iq_unpacked product);

// Multiplies `call->left` by all the panels. See iq_left_scratch_bytes.
void iq_multiply_packed(iq_product *call, const iq_weights *weights, char *scratch);
