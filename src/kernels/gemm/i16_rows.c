// Scales and rounds the left operand's rows for the i16 format.
#include "kernels/gemm/i16.h"
#include "kernels/gemm/tile.h"

#ifdef IQ_SIMD_I16
// How the floats of every row lie.
typedef struct row_form {
  int64_t channels;
  int64_t runs;
  const int32_t *offsets;
  const float *factors;
  ptrdiff_t ahead;   // to the row that is fetched meanwhile
  int short_vectors; // if not 0, a constant: the row is one run of so many vectors
  vf short_factors[SHORT_VECTORS];
} row_form;

IQ_INLINE const float *run_at(row_form is, const char *row, int64_t run) {
  return (const float *)(row + (is.offsets ? is.offsets[run * is.channels] : 0));
}

// Two vectors of inputs times their factors, with zeros after the first `count`.
IQ_INLINE void load_step(vf values[2], const float *from, const float *factors, int64_t count) {
  values[0] = v_load_some(from, active_at(0, count)) * v_load(factors);
  values[1] = count > SIMD_WIDTH ? v_load_some(from + SIMD_WIDTH, active_at(SIMD_WIDTH, count)) *
                                       v_load(factors + SIMD_WIDTH)
                                 : v_splat(0);
}

IQ_INLINE void add_squares(vf sums[2], const float *from, const float *factors, int64_t count) {
  vf values[2];
  load_step(values, from, factors, count);
  sums[0] = v_fma(values[0], values[0], sums[0]);
  sums[1] = v_fma(values[1], values[1], sums[1]);
}

// The elements add up to the row's squared length, and the largest bounds any one square.
IQ_INLINE vf measure_row(row_form is, const char *row) {
  vf sums[4] = {{0}};
  for (int64_t run = 0; run < is.runs; run++, is.factors += iq_round_up(is.channels, 2)) {
    const float *from = run_at(is, row, run);
    int64_t i = 0;
    for (; i + 2 * STEP <= is.channels; i += 2 * STEP) {
      add_squares(sums, from + i, is.factors + i, STEP);
      add_squares(sums + 2, from + i + STEP, is.factors + i + STEP, STEP);
    }
    for (; i < is.channels; i += STEP) {
      add_squares(sums, from + i, is.factors + i, is.channels - i);
    }
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

IQ_INLINE void round_step(int16_t *to, const float *from, const float *factors, int64_t count,
                          float gain) {
  vf values[2];
  load_step(values, from, factors, count);
  v_store(to, v_pack_i16(v_round(values[0] * gain), v_round(values[1] * gain)));
}

// What is stored past the end of a run is overwritten by the next.
IQ_INLINE void round_row(row_form is, const char *row, float gain, int16_t *to) {
  const int64_t padded = iq_round_up(is.channels, 2);
  for (int64_t run = 0; run < is.runs; run++, is.factors += padded, to += padded) {
    const float *from = run_at(is, row, run);
    int64_t i = 0;
    for (; i + STEP <= is.channels; i += STEP) {
      __builtin_prefetch((const char *)(from + i) + is.ahead, 0, 2);
      round_step(to + i, from + i, is.factors + i, STEP, gain);
    }
    if (i < is.channels) {
      round_step(to + i, from + i, is.factors + i, is.channels - i, gain);
    }
  }
}

static bool is_zero(row_form is, const char *row) {
  vi any = {0};
  for (int64_t run = 0; run < is.runs; run++) {
    for (int64_t i = 0; i < is.channels; i += SIMD_WIDTH) {
      any |= v_load_some(run_at(is, row, run) + i, active_at(i, is.channels)) != 0;
    }
  }
  return v_sum(v_from_integers(any)) == 0;
}

IQ_INLINE vf load_short(const row_form *is, const char *row, int index) {
  const char *from = row + index * VECTOR_BYTES;
  int rest = (int)is->channels - index * SIMD_WIDTH;
  return (index + 1 < is->short_vectors ? v_load(from) : v_load_part(from, rest)) *
         is->short_factors[index];
}

IQ_INLINE vf measure_short_row(const row_form *is, const char *row) {
  vf sum = {0};
  IQ_UNROLL
  for (int i = 0; i < SHORT_VECTORS; i++) {
    if (i < is->short_vectors) {
      vf value = load_short(is, row, i);
      sum = i ? v_fma(value, value, sum) : value * value;
    }
  }
  return sum;
}

IQ_INLINE void round_short_row(const row_form *is, const char *row, float gain, char *to) {
  IQ_UNROLL
  for (int i = 0; i < SHORT_VECTORS; i += 2) {
    if (i < is->short_vectors) {
      vi high = i + 1 < is->short_vectors ? v_round(load_short(is, row, i + 1) * gain) : (vi){0};
      v_store(to + i / 2 * VECTOR_BYTES, v_pack_i16(v_round(load_short(is, row, i) * gain), high));
    }
  }
}

// Each row's squared length, and a bound on its largest square. A short row has so small an error
// that the first will do for both.
IQ_INLINE vf measure_rows(const row_form *is, const char *const *rows, int count, vf *out_peaks) {
  vf parts[2 * SIMD_WIDTH - 1];
  if (is->short_vectors) {
    IQ_UNROLL
    for (int i = 0; i < SIMD_WIDTH; i++) {
      parts[i] = i < count ? measure_short_row(is, rows[i]) : v_splat(1);
    }
    // A tree of sums, whose nodes follow its leaves.
    IQ_UNROLL
    for (int i = 0; i < SIMD_WIDTH - 1; i++) {
      parts[SIMD_WIDTH + i] = v_add_pairs(parts[2 * i], parts[2 * i + 1]);
    }
    return *out_peaks = parts[2 * SIMD_WIDTH - 2];
  }
  for (int i = 0; i < SIMD_WIDTH; i++) {
    parts[i] = i < count ? measure_row(*is, rows[i]) : v_splat(1);
  }
  v_transpose(parts);
  vf energies = *out_peaks = parts[0];
  IQ_UNROLL
  for (int i = 1; i < SIMD_WIDTH; i++) {
    energies += parts[i];
    *out_peaks = v_max(parts[i], *out_peaks);
  }
  return energies;
}

// Up to a vector's worth of rows share the work across elements, the root and the divisions.
IQ_INLINE void prepare_some(const iq_weights *weights, const row_form *is, iq_left *left,
                            int64_t first, const char *const *rows, char *scratch) {
  const int count = active_at(first, left->rows);
  const ptrdiff_t stride = row_bytes(weights);
  const ptrdiff_t scale_offset = 4 * (ptrdiff_t)weights->parameters[WORDS];
  vf peaks;
  const vf energies = measure_rows(is, rows, count, &peaks);
  const vi fit = (energies > LEAST_ENERGY) & (energies < MOST_ENERGY);
  const vf gains = v_select(fit, gains_for(energies, peaks, weights->depth), v_splat(0));
  const vf scales = 1 / gains;
  char *to = scratch + first * stride;
  for (int i = 0; i < count; i++, to += stride) {
    if (is->short_vectors) {
      round_short_row(is, rows[i], gains[i], to);
    } else {
      round_row(*is, rows[i], gains[i], (int16_t *)to);
    }
    *(float *)(to + scale_offset) = scales[i];
  }
  for (int i = 0; IQ_SELDOM(v_sum(v_from_integers(fit)) != -SIMD_WIDTH) && i < count; i++) {
    if (!fit[i]) {
      bool refuses = !is_zero(*is, rows[i]);
      *(float *)(scratch + (first + i) * stride + scale_offset) = refuses ? NAN : 0;
      left->has_refused_rows |= refuses;
      if (refuses && left->refusals) {
        left->refusals[first + i] = true;
      }
    }
  }
}

// In each instance `short_vectors` is constant, and so is whether there are offsets.
IQ_INLINE void prepare_all(const iq_weights *weights, iq_left *left, const int32_t *offsets,
                           int short_vectors, char *scratch) {
  row_form is = {weights->parameters[CHANNELS],
                 offsets ? weights->parameters[RUNS] : 1,
                 offsets,
                 factors_of(weights),
                 SIMD_WIDTH * left->stride,
                 short_vectors};
  IQ_UNROLL
  for (int i = 0; i < SHORT_VECTORS; i++) {
    is.short_factors[i] = i < short_vectors ? v_load(is.factors + i * SIMD_WIDTH) : v_splat(0);
  }
  cursor at = {&(iq_product){*left}, .left = left->data,
               .run_remaining = left->run_length ? left->run_length : INT64_MAX};
  for (int64_t first = 0; first < left->rows; first += SIMD_WIDTH) {
    const char *rows[SIMD_WIDTH];
    IQ_UNROLL
    for (int i = 0; i < SIMD_WIDTH; i += 4) {
      find_lines((form){4}, &at, rows + i);
    }
    prepare_some(weights, &is, left, first, rows, scratch);
  }
}

void KERNEL(narrow_rows)(const iq_weights *weights, iq_left *left, char *scratch) {
  left->prepared = scratch;
  left->has_refused_rows = false;
  _Static_assert(SHORT_VECTORS == 4, "each has an instance");
  const int64_t vectors = iq_divide_up(weights->parameters[CHANNELS], SIMD_WIDTH);
  if (left->offsets) {
    prepare_all(weights, left, left->offsets, 0, scratch);
  } else if (vectors == 1) {
    prepare_all(weights, left, NULL, 1, scratch);
  } else if (vectors == 2) {
    prepare_all(weights, left, NULL, 2, scratch);
  } else if (vectors == 3) {
    prepare_all(weights, left, NULL, 3, scratch);
  } else if (vectors == 4) {
    prepare_all(weights, left, NULL, 4, scratch);
  } else {
    prepare_all(weights, left, NULL, 0, scratch);
  }
}
#endif
