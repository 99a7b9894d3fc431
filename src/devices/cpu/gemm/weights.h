// The right operand of a product, in panels: packed once for constants, or on each run.
#pragma once

#include "devices/cpu/cpu.h"

typedef struct iq_weights {
  iq_arithmetic arithmetic;
  int64_t depth; // in words
  int64_t columns;
  int panel_columns; // the last panel may have fewer
  int64_t panel_count;
  size_t panel_bytes;
  size_t bytes; // of all the panels

  char *data;
  // For each column, padded to whole vectors. See iq_panels.
  float *bias;
  float *scales;
  int32_t *sums;
  int32_t *zero_points;
  uint8_t *ones; // with zero points: a byte for each of the depth, 1 unless it is padding
  bool is_paired;
  uint32_t norms[IQ_RUN_LENGTHS];
} iq_weights;

// Sets the sizes. Returns how much aligned memory iq_weights_place needs.
size_t iq_weights_lay_out(iq_weights *weights, const iq_kernels *kernels, iq_arithmetic arithmetic,
                          int64_t depth, int64_t columns);

// Points the panels and the int8 arrays into `memory`.
void iq_weights_place(iq_weights *weights, char *memory);

// The panels from `begin` up to `end`.
static inline void iq_weights_select(const iq_weights *weights, int64_t begin, int64_t end,
                                     iq_panels *out_panels) {
  int64_t first = begin * weights->panel_columns;
  *out_panels = (iq_panels){weights->data + (size_t)begin * weights->panel_bytes,
                            (ptrdiff_t)weights->panel_bytes,
                            weights->panel_columns,
                            iq_min(end * weights->panel_columns, weights->columns) - first,
                            0,
                            weights->depth,
                            weights->bias ? weights->bias + first : NULL,
                            weights->scales ? weights->scales + first : NULL,
                            weights->sums ? weights->sums + first : NULL,
                            weights->zero_points ? weights->zero_points + first : NULL,
                            weights->is_paired};
}

// The memory that iq_prepare_integers needs.
size_t iq_integer_scratch_bytes(const iq_kernels *kernels, const iq_weights *weights, int64_t rows);

// Gives the left operand of an int8 product what these weights need of it. Does nothing for floats.
void iq_prepare_integers(const iq_kernels *kernels, const iq_weights *weights, iq_left *left,
                         char *scratch);

// Fills a panel from a `depth` by `columns` matrix of f32, or of bytes that are XORed with `flip`.
// Unless it is f32, either its rows are adjacent, or its columns are and hold whole words of bytes.
void iq_weights_fill(iq_weights *weights, const iq_kernels *kernels, int64_t index, iq_grid matrix,
                     int64_t depth, uint8_t flip);

// The rest is for constants.

// A product's constant weights: floats, or DequantizeLinear of bytes.
typedef struct iq_constant_source {
  iq_value *value;
  iq_value *elements;
  const iq_view *scales; // for bytes: one, or one for each column
  const iq_view *zero_points;
  iq_tensor *floats; // owned, if bytes had to be dequantized
} iq_constant_source;

// Bytes stay bytes only if `as_integers` and their scales run along `column_axis`. Close the source
// even if this fails.
iq_status *iq_source_open(iq_value *value, int column_axis, bool as_integers,
                          iq_constant_source *out_source);

// Whether iq_source_open would find weights.
bool iq_is_constant_weights(const iq_value *value);

// The constant is freed once nothing else needs it.
void iq_source_close(iq_program *program, iq_constant_source *source);

static inline const iq_view *iq_source_view(const iq_constant_source *source) {
  return source->floats ? &source->floats->view : &source->elements->view;
}

// Up to this many f32 channels, such as a picture's, are read from separate planes where they lie.
enum {
  IQ_PLANAR_CHANNELS = 4
};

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

// Chooses int8 for bytes, and for floats bf16 if the program allows it and the channels pair up.
// Layers that ask for the same matrix of the same weights share its panels.
iq_status *iq_weights_pack(iq_program *program, const iq_constant_source *source,
                           const iq_matrix *matrix, iq_weights *out_weights);

// Sets the bias from `columns` floats at `first` of a constant, or to zeros if that is null.
iq_status *iq_weights_set_bias(iq_program *program, iq_weights *weights, const iq_value *bias,
                               int64_t first);

// Aligned, and next to the last allocation, so that reading on past one layer's weights fetches the
// next layer's. Null if memory is short.
void *iq_allocate_weights(iq_program *program, size_t bytes);
void iq_free_weights(iq_program *program);

// Gives back the room that was set aside for further weights.
void iq_trim_weights(iq_program *program);

// Where to note what `weights`, a constant or DequantizeLinear of constants, has been packed into,
// so that other layers share that. `form` tells the ways of packing apart, and has no padding. The
// slot holds null at first, and is valid until the next call. Null if memory is short.
void **iq_packing_slot(iq_program *program, const iq_value *weights, const void *form,
                       size_t form_bytes);

static inline iq_type iq_arithmetic_type(iq_arithmetic arithmetic) {
  return arithmetic == IQ_ARITHMETIC_I8     ? IQ_I8
         : arithmetic == IQ_ARITHMETIC_BF16 ? IQ_BF16
                                            : IQ_F32;
}
