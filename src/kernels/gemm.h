// Matrix products. Each weight format is a descriptor, in a file of its own under gemm/.
#pragma once

#include "base/sizes.h"
#include "inferq.h"
#include "kernels/kernels.h"

// Up to this many f32 channels, such as a picture's, are read from separate planes where they lie.
enum {
  IQ_PLANAR_CHANNELS = 4
};

// A right operand before it is packed, and what its layer can do.
typedef struct iq_gemm_source {
  iq_type type; // IQ_F32, or levels of IQ_I8 or IQ_U8
  int64_t columns;
  int64_t channels;
  int64_t depth;  // the channels of each tap, padded to whole words; not yet known to `takes`
  bool has_bytes; // the layer can give its input as bytes
  bool has_rows;  // it can give it as rows of adjacent floats, without offsets
  iq_precision precision;
  int64_t activation_group; // its floats may be rounded to int8 in groups of up to this many
  const void *elements;     // the whole constant, in any order; null for a computed operand
  int64_t count;
  // For levels. The grids have a row for each block, of floats and of levels.
  int64_t block; // of depth; 0 if a column is one block
  iq_grid scales;
  iq_grid zero_points;
} iq_gemm_source;

// A right operand in panels. Depth is counted in words: four bytes of a row of the left operand.
typedef struct iq_weights {
  const struct iq_gemm *gemm;
  int64_t depth;
  int64_t columns;
  // These are set by `lay_out`.
  int panel_columns; // the last panel may have fewer
  int64_t panel_count;
  size_t panel_bytes;
  size_t bytes;           // of all the panels
  size_t extra_bytes;     // aligned; the format's own memory, which ends at `data`
  int64_t cycles;         // to take up the panels once, besides multiplying
  uint32_t parameters[4]; // the format's own

  char *data;
  // For each column, padded to whole vectors. Any may be null.
  float *bias;
  float *scales; // without them, integer sums are stored as they are
  int32_t *sums;
  int32_t *zero_points;
  const struct iq_weights *floats; // for the rows that `prepare` refuses
} iq_weights;

// Some of the panels, and a part of their depth. The arrays start at the first of their columns.
typedef struct iq_panels {
  const iq_weights *weights;
  char *data;
  ptrdiff_t stride;
  int width;
  int64_t columns;
  int64_t first_word;
  int64_t depth;
  const float *bias;
  const float *scales;
  const int32_t *sums;
  const int32_t *zero_points;
} iq_panels;

// The left operand, read in place. Its rows come in runs, as pixels come in lines.
typedef struct iq_left {
  const char *data;
  ptrdiff_t stride;
  int64_t rows;
  int64_t run_length;     // 0 for a single run
  ptrdiff_t run_gap;      // added to the stride after each run
  const int32_t *offsets; // of each word from the start of its row; null if they are adjacent
  float scale;            // these two are for an input of bytes
  int32_t zero_point;
  const int32_t *sums;  // of each row less the zero point; needed if the weights have zero points
  const void *prepared; // what the format has made of the rows; may be null
  // A format that narrows floats refuses the rows that it cannot scale. A caller that has no
  // `floats` for them gives flags for `prepare` to set, and discards their results.
  bool has_refused_rows;
  bool *refusals;
} iq_left;

static inline const char *iq_left_row(const iq_left *left, int64_t row) {
  int64_t runs = left->run_length ? row / left->run_length : 0;
  return left->data + row * left->stride + runs * left->run_gap;
}

typedef struct iq_product {
  iq_left left;
  iq_panels right;
  const iq_epilogue *epilogue;
  int64_t first_row; // in the epilogue's output and operands
  int64_t first_column;
  // A float sum may be taken in several calls over its depth, without changing its bits. All but
  // the last suspend, which stores bare f32 sums. All but the first resume from those.
  iq_rows partial; // at the first row and column; no data in the first call
  bool suspends;
  // While a panel is used, this many bytes for each of its words are fetched into the second-level
  // cache, from this far beyond it.
  int64_t prefetch_word_bytes;
  ptrdiff_t prefetch_distance;
  // The scratch that `prepare` was given for the first of the requests in lockstep. They take each
  // panel in turn, so one may leave there what the next can use.
  char *shared;
} iq_product;

typedef struct iq_gemm {
  // Null if the instruction set lacks the format.
  bool (*takes)(const iq_gemm_source *source);
  const char *matmul_kind; // for the profile; null for the plain one
  iq_type arithmetic;      // for the profile
  iq_type input;           // IQ_F32 or IQ_U8
  int word_elements;       // of the left operand, after `convert`
  int panel_columns;       // the most in one panel
  int tile_rows;           // at that width
  int band_rows; // if not 0, bands are as few as this many rows allow, whatever the threads
  int cycle_operations;
  bool packs_any_layout; // also from adjacent rows, or floats with any strides, and while running
  bool cuts_depth;       // see iq_product's `partial`
  bool pools_rows;       // a row's f32 sums are the same among other requests' rows

  void (*lay_out)(iq_weights *weights, const iq_gemm_source *source);
  // Fills the panels in order, each from its own columns, which are adjacent.
  void (*pack)(iq_weights *weights, const iq_gemm_source *source, int64_t index, iq_grid from);
  // Instead of `pack`, fills all the panels from those of the f32 format, from a word of depth on.
  // False if the columns' sizes are far apart. In a computed operand that may be an outlier behind
  // a mask, which has then taken the bits of its column.
  bool (*narrow)(iq_weights *weights, const iq_weights *floats, int64_t first_word);
  // The left side; these three may be null. The first narrows floats as a layer copies its input.
  // The last runs once for each band of rows, before any of its panels.
  void (*convert)(iq_rows to, iq_rows from, int64_t rows, int64_t columns);
  size_t (*scratch_bytes)(const iq_weights *weights, int64_t rows);
  void (*prepare)(const iq_weights *weights, iq_left *left, char *scratch);
  void (*multiply)(const iq_product *product);
  // Multiplies registers as fast as the core can. Returns the operations on words. May be null.
  double (*spin)(int64_t repeats);
} iq_gemm;

// Sets the sizes. Returns how much aligned memory the weights need.
static inline size_t iq_weights_lay_out(iq_weights *weights, const iq_gemm *gemm,
                                        const iq_gemm_source *source) {
  *weights = (iq_weights){gemm, iq_divide_up(source->depth, gemm->word_elements), source->columns};
  gemm->lay_out(weights, source);
  return weights->extra_bytes + iq_align(weights->bytes);
}

// The panels from `begin` up to `end`.
static inline iq_panels iq_weights_select(const iq_weights *weights, int64_t begin, int64_t end) {
  int64_t first = begin * weights->panel_columns;
  return (iq_panels){weights,
                     weights->data + (size_t)begin * weights->panel_bytes,
                     (ptrdiff_t)weights->panel_bytes,
                     weights->panel_columns,
                     iq_min(end * weights->panel_columns, weights->columns) - first,
                     0,
                     weights->depth,
                     weights->bias ? weights->bias + first : NULL,
                     weights->scales ? weights->scales + first : NULL,
                     weights->sums ? weights->sums + first : NULL,
                     weights->zero_points ? weights->zero_points + first : NULL};
}

static inline size_t iq_left_scratch_bytes(const iq_weights *weights, int64_t rows) {
  return weights->gemm->scratch_bytes ? iq_align(weights->gemm->scratch_bytes(weights, rows)) : 0;
}

static inline void iq_prepare_left(const iq_weights *weights, iq_product *call, char *scratch) {
  call->shared = scratch;
  if (weights->gemm->prepare) {
    weights->gemm->prepare(weights, &call->left, scratch);
  }
}

// Applies a product's epilogue to f32 sums of `columns` columns, from its own column `first` on.
static inline void iq_finish_sums(const iq_gemm *f32, const iq_product *product, iq_rows sums,
                                  int64_t first, int64_t columns) {
  const iq_product rest = {{sums.data, 0, product->left.rows},
                           {.data = sums.data, .width = f32->panel_columns, .columns = columns},
                           product->epilogue,
                           product->first_row,
                           product->first_column + first,
                           sums};
  f32->multiply(&rest);
}
