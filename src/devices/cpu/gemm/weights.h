// A layer's constant weights: the choice of their format, and their packing.
#pragma once

#include "devices/cpu/cpu.h"
#include "kernels/gemm.h"

// The first format that takes the source. There is always one for floats.
const iq_gemm *iq_choose_gemm(const iq_kernels *kernels, const iq_gemm_source *source);

// What a layer can give as its input besides floats. See iq_gemm_source.
enum {
  IQ_INPUT_BYTES = 1 << 0,
  IQ_INPUT_ROWS = 1 << 1,
  IQ_INPUT_ROUNDED = 1 << 2, // the model lets those be rounded to int8
};

// Floats, levels, or DequantizeLinear of levels.
typedef struct iq_constant_source {
  iq_value *value;
  const iq_view *view; // of the elements
  iq_tensor *floats;   // owned, if no format takes the levels
  iq_gemm_source offer;
  const iq_gemm *gemm;
} iq_constant_source;

// Chooses the format. The first two axes are those of columns and channels, and the groups divide
// the first. Without `inputs`, levels become floats. Close the source even if this fails.
iq_status *iq_source_open(iq_program *program, iq_value *value, int column_axis, int64_t groups,
                          unsigned inputs, iq_constant_source *out_source);

// Whether a value is f32 weights that iq_source_open takes.
bool iq_is_constant_weights(const iq_value *value);

// The constants are freed once nothing else needs them.
void iq_source_close(iq_program *program, iq_constant_source *source);

// Scales or zero points: one, one for each column, or a row for each block. Null stands for zeros.
iq_grid iq_parameter_grid(const iq_value *value, int64_t block);

// Which elements make up a matrix. Its depth runs over taps and, within each, over channels, which
// are padded to whole words. Strides and offsets are in elements.
typedef struct iq_matrix {
  int64_t columns;
  int64_t channels;
  int64_t tap_rows;
  int64_t tap_columns;
  ptrdiff_t offset;
  ptrdiff_t column_stride;
  ptrdiff_t channel_stride;
  ptrdiff_t tap_row_stride;
  ptrdiff_t tap_column_stride;
  int64_t first_column; // in the scales and the bias
} iq_matrix;

// Layers that ask for the same matrix of the same weights share its panels.
iq_status *iq_weights_pack(iq_program *program, const iq_constant_source *source,
                           const iq_matrix *matrix, iq_weights *out_weights);

// For a format with `narrow`. `part` has the sizes of what it takes of `floats`.
iq_status *iq_weights_narrow(iq_program *program, const iq_gemm *gemm, const iq_gemm_source *part,
                             const iq_weights *floats, int64_t first_word, iq_weights *out_weights);

// Sets the bias from `columns` floats at `first` of a constant, or to zeros if that is null.
iq_status *iq_weights_set_bias(iq_program *program, iq_weights *weights, const iq_value *bias,
                               int64_t first);

// Aligned, and next to the last allocation, so that reading on past one layer's weights fetches the
// next layer's. Null if memory is short.
void *iq_allocate_weights(iq_program *program, size_t bytes);
void iq_free_weights(iq_program *program);

// Gives back the room that was set aside for further weights.
void iq_trim_weights(iq_program *program);

// The packing of `value` that all layers share, which has no data until the first fills it in.
// `form` tells the ways of packing apart, and has no padding. Null if memory is short.
iq_weights *iq_shared_matrices(iq_program *program, const iq_value *value, const void *form,
                               size_t form_bytes, size_t count);

static inline iq_weights *iq_shared_weights(iq_program *program, const iq_value *value,
                                            const void *form, size_t form_bytes) {
  return iq_shared_matrices(program, value, form, form_bytes, 1);
}
