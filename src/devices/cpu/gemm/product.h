// Products with constant weights: MatMul, and convolution as a product whose rows are windows. The
// input is read where it lies, or through a padded copy of one band of lines.
#pragma once

#include "devices/cpu/gemm/epilogue.h"
#include "devices/cpu/gemm/image.h"
#include "devices/cpu/gemm/operand.h"
#include "devices/cpu/gemm/weights.h"

// What a product knows once it is compiled.
typedef struct iq_layer {
  iq_quantized input;  // for int8 the bytes behind the floats
  iq_weights *weights; // one for each group
  int64_t groups;
  bool is_depthwise;        // only set for a transposed convolution, which then has one group
  bool gives_integers;      // its sums are not scaled to floats
  const float *gains;       // for Winograd's methods: see winograd_guard.h
  const iq_weights *planes; // of Winograd's transformed weights, if they are narrowed
  iq_epilogue_plan epilogue;
} iq_layer;

// Starts a step of one group whose input is the node's first. The caller packs the `matrices`
// weights, and then calls iq_layer_finish.
iq_status *iq_layer_create(iq_program *program, const iq_node *node, const char *kind,
                           iq_bind_function *bind, int64_t matrices, iq_layer **out_layer);
iq_status *iq_layer_finish(iq_program *program, const iq_node *node, iq_layer *layer,
                           unsigned abilities);

// Whether a MatMulInteger or a ConvInteger has the weights and the zero points of a layer.
bool iq_is_integer_layer(const iq_node *node);

// Whether it is instead a MatMulInteger that packs as it goes, once its operands are unsigned.
bool iq_is_integer_stack(const iq_node *node);
iq_status *iq_lower_stacks(iq_program *program, iq_node *node);

// For a MatMul's layer.
iq_bind_function iq_bind_matmul;

static inline iq_matrix iq_matrix_of(const iq_shape *weights) {
  return (iq_matrix){weights->dims[1],
                     weights->dims[0],
                     1,
                     1,
                     .column_stride = 1,
                     .channel_stride = weights->dims[1]};
}

// IQ_INPUT_BYTES if the node's first input is quantized so that a product can take its bytes.
unsigned iq_input_abilities(const iq_node *node);

// A product for one set of shapes.
typedef struct iq_bound_product {
  const iq_weights *weights;
  int64_t groups;
  iq_image input;
  iq_bound_epilogue epilogue;
  iq_bound_levels levels;
  int64_t band_lines; // the most output lines that are computed at once

  bool is_staged;
  iq_image staged; // the strides of the copy
  const int32_t *offsets;
  size_t staged_bytes;
  size_t scratch_bytes;
  bool is_poolable;
} iq_bound_product;

// Fills in the fields that follow `band_lines` from those up to it.
iq_status *iq_product_prepare(iq_binding *binding, iq_bound_product *product);

// Sets the weights and the quantization.
iq_status *iq_product_start(iq_binding *binding, const iq_layer *layer,
                            iq_bound_product *out_product);

// Computes output lines of the image at `image` into the epilogue's rows from `first_row` on.
void iq_product_compute(const iq_bound_product *product, const iq_task *task, const char *image,
                        int64_t first_line, int64_t lines, const iq_epilogue *epilogue,
                        int64_t first_row);

// The same for a single band and one panel, whose f32 sums go to the first columns of `sums`.
void iq_product_compute_panel(const iq_bound_product *product, const iq_task *task,
                              const char *image, int64_t panel, iq_rows sums);

// Starts to fetch the new input lines of a band that is computed soon, if they lie in a picture's
// planes. Those are the caller's, and come in runs too short for the hardware's prefetcher.
void iq_product_fetch(const iq_bound_product *product, const char *image, int64_t first_line,
                      int64_t lines);

// Where a product's pixels go among the rows of its output, if not one after another.
typedef struct iq_scatter {
  int64_t first;
  int64_t pixel_step;
  int64_t line_step;
  int64_t image_step;
} iq_scatter;

// Chooses the bands, and adds the action. `scatter` may be null.
iq_status *iq_add_product(iq_binding *binding, const iq_bound_product *product,
                          const iq_scatter *scatter);

// Multiplications and additions for the whole output, and a guess at their time.
double iq_product_operations(const iq_bound_product *product);
int64_t iq_cycles_for(const iq_gemm *gemm, double operations);
