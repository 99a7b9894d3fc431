// Rows made of listed rows: the inner loop of sampling, and of pooling and resizing planes.
#include "kernels/loops/table.h"

// Independent vectors hide the latency of each step.
enum {
  GROUP = 4
};

IQ_INLINE void mix_vectors(bool takes_largest, char *to, iq_rows from, const iq_tap *tap,
                           const iq_tap *end, int vectors, int last_active) {
  vf results[GROUP];
  IQ_UNROLL
  for (int j = 0; j < vectors; j++) {
    results[j] = v_splat(takes_largest ? NAN : 0);
  }
  for (; tap < end; tap++) {
    const char *row = row_at(from, tap->place);
    vf weight = v_splat((float)tap->weight);
    IQ_UNROLL
    for (int j = 0; j < vectors; j++) {
      vf value = v_load_some(row + j * VECTOR_BYTES, j < vectors - 1 ? SIMD_WIDTH : last_active);
      results[j] = takes_largest ? v_select(v_is_nan(results[j]), value, v_max(value, results[j]))
                                 : v_fma(value, weight, results[j]);
    }
  }
  IQ_UNROLL
  for (int j = 0; j < vectors; j++) {
    v_store_some(to + j * VECTOR_BYTES, results[j], j < vectors - 1 ? SIMD_WIDTH : last_active);
  }
}

IQ_INLINE void mix_rows(bool takes_largest, iq_mixture mixture) {
  for (int64_t row = 0; row < mixture.rows; row++) {
    const iq_tap *first = mixture.taps + mixture.starts[row];
    const iq_tap *end = mixture.taps + mixture.starts[row + 1];
    char *to = row_at(mixture.output, row);
    iq_rows from = mixture.input;
    int64_t rest = mixture.columns;
    for (; rest >= GROUP * SIMD_WIDTH; rest -= GROUP * SIMD_WIDTH) {
      mix_vectors(takes_largest, to, from, first, end, GROUP, SIMD_WIDTH);
      to += GROUP * VECTOR_BYTES;
      from.data += GROUP * VECTOR_BYTES;
    }
    int last_active = (int)((rest - 1) & (SIMD_WIDTH - 1)) + 1;
    IQ_UNROLL
    for (int vectors = 1; vectors <= GROUP; vectors++) {
      if (iq_divide_up(rest, SIMD_WIDTH) == vectors) {
        mix_vectors(takes_largest, to, from, first, end, vectors, last_active);
      }
    }
  }
}

void KERNEL(mix)(const iq_mixture *mixture) {
  if (mixture->takes_largest) {
    mix_rows(true, *mixture);
  } else {
    mix_rows(false, *mixture);
  }
}
