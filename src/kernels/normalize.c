// Softmax, layer normalization and RMS normalization along rows.
#include <math.h>

#include "kernels/functions.h"

// Rows go through each pass together, so that the latency of one's reductions hides behind the
// others' work. A row's arithmetic is the same in any group.
enum {
  GROUP = 4
};

IQ_INLINE void scale_scores(const iq_softmax *softmax, bool hides, int64_t row, int rows,
                            int64_t column, int active, vf *largest) {
  IQ_UNROLL
  for (int i = 0; i < rows; i++) {
    vf score = v_load_some(element_at(softmax->input, row + i, column, 4), active);
    if (hides) {
      vi kept = v_load_bytes(element_at(softmax->kept, row + i, column, 1), active);
      score = v_select(kept != 0, score, v_splat(0));
    }
    vf mask = softmax->mask.data
                  ? v_load_some(element_at(softmax->mask, row + i, column, 4), active)
                  : v_splat(0);
    score = v_fma(score, v_splat(softmax->scale), mask);
    v_store_some(element_at(softmax->output, row + i, column, 4), score, active);
    largest[i] =
        v_max(active == SIMD_WIDTH ? score : v_fill_rest(score, active, -INFINITY), largest[i]);
  }
}

IQ_INLINE void exponentiate(iq_rows scores, int64_t row, int rows, int64_t column, int active,
                            const vf *largest, vf *sums) {
  IQ_UNROLL
  for (int i = 0; i < rows; i++) {
    char *address = element_at(scores, row + i, column, 4);
    vf power = v_exp(v_load_some(address, active) - largest[i], false);
    v_store_some(address, power, active);
    sums[i] += active == SIMD_WIDTH ? power : v_fill_rest(power, active, 0);
  }
}

IQ_INLINE void multiply_rows(iq_rows values, int64_t row, int rows, int64_t column, int active,
                             const vf *factors) {
  IQ_UNROLL
  for (int i = 0; i < rows; i++) {
    char *address = element_at(values, row + i, column, 4);
    v_store_some(address, v_load_some(address, active) * factors[i], active);
  }
}

// A row of probabilities is NaN throughout or nowhere.
static void clear_nan_rows(iq_rows values, int64_t first, int rows, int64_t columns) {
  for (int64_t row = first; row < first + rows; row++) {
    float *start = (float *)element_at(values, row, 0, 4);
    if (isnan(*start)) {
      memset(start, 0, (size_t)columns * sizeof *start);
    }
  }
}

IQ_INLINE void softmax_rows(const iq_softmax *softmax, bool hides, int64_t row, int rows) {
  int rest = (int)(softmax->columns & (SIMD_WIDTH - 1));
  int64_t whole = softmax->columns - rest;
  vf largest[GROUP];
  vf sums[GROUP];
  IQ_UNROLL
  for (int i = 0; i < rows; i++) {
    largest[i] = v_splat(-INFINITY);
    sums[i] = v_splat(0);
  }
  for (int64_t column = 0; column < whole; column += SIMD_WIDTH) {
    scale_scores(softmax, hides, row, rows, column, SIMD_WIDTH, largest);
  }
  if (rest) {
    scale_scores(softmax, hides, row, rows, whole, rest, largest);
  }
  IQ_UNROLL
  for (int i = 0; i < rows; i++) {
    float top = v_largest(largest[i]);
    largest[i] = v_splat(softmax->zero_masked_rows && top == -INFINITY ? 0 : top);
  }
  for (int64_t column = 0; column < whole; column += SIMD_WIDTH) {
    exponentiate(softmax->output, row, rows, column, SIMD_WIDTH, largest, sums);
  }
  if (rest) {
    exponentiate(softmax->output, row, rows, whole, rest, largest, sums);
  }
  bool has_nan = false;
  IQ_UNROLL
  for (int i = 0; i < rows; i++) {
    float sum = v_sum(sums[i]);
    has_nan |= !(sum > 0);
    sums[i] = v_splat(sum == 0 ? (softmax->zero_masked_rows ? 0 : NAN) : 1 / sum);
  }
  for (int64_t column = 0; column < whole; column += SIMD_WIDTH) {
    multiply_rows(softmax->output, row, rows, column, SIMD_WIDTH, sums);
  }
  if (rest) {
    multiply_rows(softmax->output, row, rows, whole, rest, sums);
  }
  if (has_nan && softmax->zero_nan_rows && softmax->columns > 0) {
    clear_nan_rows(softmax->output, row, rows, softmax->columns);
  }
}

IQ_INLINE void softmax_all(const iq_softmax *softmax, bool hides) {
  const iq_softmax local = *softmax;
  int64_t row = 0;
  for (; row + GROUP <= local.rows; row += GROUP) {
    softmax_rows(&local, hides, row, GROUP);
  }
  for (; row < local.rows; row++) {
    softmax_rows(&local, hides, row, 1);
  }
}

void KERNEL(softmax)(const iq_softmax *softmax) {
  if (softmax->kept.data) {
    softmax_all(softmax, true);
  } else {
    softmax_all(softmax, false);
  }
}

// Summing in blocks, and then the blocks, keeps the rounding error of long rows small.
enum {
  BLOCK_COLUMNS = 256 * SIMD_WIDTH
};

// In standard deviations from zero. Nearer than this, a mean's rounding error is under 1e-5 of one.
static const float FAR_MEAN = 16;

// Each row's mean of its differences from `centres`, or of their squares.
IQ_INLINE void average(const iq_layer_norm *norm, int64_t row, int rows, const vf *centres,
                       bool squares, float *out_means) {
  vf totals[GROUP] = {{0}};
  for (int64_t column = 0; column < norm->columns;) {
    vf sums[GROUP] = {{0}};
    int64_t end = iq_min(column + BLOCK_COLUMNS, norm->columns);
    for (; column < end; column += SIMD_WIDTH) {
      int active = active_at(column, end);
      IQ_UNROLL
      for (int i = 0; i < rows; i++) {
        const char *address = element_at(norm->input, row + i, column, 4);
        vf value = active == SIMD_WIDTH
                       ? v_load(address) - centres[i]
                       : v_fill_rest(v_load_part(address, active) - centres[i], active, 0);
        sums[i] = squares ? v_fma(value, value, sums[i]) : sums[i] + value;
      }
    }
    IQ_UNROLL
    for (int i = 0; i < rows; i++) {
      totals[i] += sums[i];
    }
  }
  IQ_UNROLL
  for (int i = 0; i < rows; i++) {
    out_means[i] = v_sum(totals[i]) / (float)norm->columns;
  }
}

IQ_INLINE void normalize_vectors(const iq_layer_norm *norm, int64_t row, int rows, int64_t column,
                                 int active, const vf *centres, const vf *factors) {
  vf scale = norm->scale ? v_load_some(norm->scale + column, active) : v_splat(1);
  // Adding -0 keeps the sign of a zero.
  vf bias = norm->bias ? v_load_some(norm->bias + column, active) : -(vf){0};
  IQ_UNROLL
  for (int i = 0; i < rows; i++) {
    vf value = v_load_some(element_at(norm->input, row + i, column, 4), active) - centres[i];
    v_store_some(element_at(norm->output, row + i, column, 4),
                 v_fma(value * factors[i], scale, bias), active);
  }
}

// A sum that is mostly an offset has lost the digits that tell the elements apart. Their
// differences from the rough mean have not, and with `corrects` they are summed too. Without it,
// returns false and writes nothing if a row needs that.
IQ_INLINE bool normalize_rows(const iq_layer_norm *norm, int64_t row, int rows, bool corrects) {
  vf centres[GROUP] = {{0}};
  vf factors[GROUP];
  float means[GROUP] = {0};
  float variances[GROUP];
  IQ_UNROLL
  for (int pass = 0; pass < 1 + corrects; pass++) {
    if (norm->is_rms) {
      break;
    }
    average(norm, row, rows, centres, false, means);
    IQ_UNROLL
    for (int i = 0; i < rows; i++) {
      centres[i] = pass ? centres[i] + means[i] : v_splat(means[i]);
    }
  }
  average(norm, row, rows, centres, true, variances);
  bool is_far = false;
  IQ_UNROLL
  for (int i = 0; i < rows; i++) {
    factors[i] = v_splat(1 / sqrtf(variances[i] + norm->epsilon));
    is_far |= means[i] * means[i] > FAR_MEAN * FAR_MEAN * (variances[i] + norm->epsilon);
  }
  if (is_far && !corrects && !norm->is_rms) {
    return false;
  }
  int64_t column = 0;
  for (; column + SIMD_WIDTH <= norm->columns; column += SIMD_WIDTH) {
    normalize_vectors(norm, row, rows, column, SIMD_WIDTH, centres, factors);
  }
  if (column < norm->columns) {
    int active = (int)(norm->columns - column) & (SIMD_WIDTH - 1);
    normalize_vectors(norm, row, rows, column, active, centres, factors);
  }
  return true;
}

// Each row decides for itself, so that its result does not depend on its group.
static void normalize_singly(const iq_layer_norm *norm, int64_t first, int64_t end) {
  const iq_layer_norm local = *norm;
  for (int64_t row = first; row < end; row++) {
    if (!normalize_rows(&local, row, 1, false)) {
      normalize_rows(&local, row, 1, true);
    }
  }
}

void KERNEL(layer_norm)(const iq_layer_norm *norm) {
  const iq_layer_norm local = *norm;
  int64_t row = 0;
  for (; row + GROUP <= local.rows; row += GROUP) {
    if (!normalize_rows(&local, row, GROUP, false)) {
      normalize_singly(norm, row, row + GROUP);
    }
  }
  if (row < local.rows) {
    normalize_singly(norm, row, local.rows);
  }
}
