// Reading, copying and measuring the rows of a KV cache.
#include "base/half.h"
#include "kernels/attention/softmax.h"

static void widen_halves(float *to, const uint16_t *from, int64_t size) {
  int64_t i = 0;
#ifdef IQ_SIMD_HALVES
  for (; i + SIMD_WIDTH <= size; i += SIMD_WIDTH) {
    v_store(to + i, v_load_halves(from + i));
  }
#endif
  for (; i < size; i++) {
    to[i] = iq_f16_to_float(from[i]);
  }
}

static void widen_levels(float *to, const char *from, int64_t size, int group) {
  const float *parameters = (const float *)(from + iq_round_up(size, 4));
  for (int64_t i = 0; i < size; parameters += 2) {
    const vf scale = v_splat(parameters[0]);
    const vf offset = v_splat(parameters[1]);
    for (int64_t end = iq_min(i + group, size); i < end; i += SIMD_WIDTH) {
      vi levels = i + SIMD_WIDTH <= end ? v_load_bytes(from + i, SIMD_WIDTH)
                                        : v_load_bytes(from + i, (int)(end - i));
      v_store(to + i, v_fma(v_from_integers(levels), scale, offset));
    }
  }
}

static void widen(iq_rows to, iq_rows from, int rows, int64_t size, int group) {
  for (int row = 0; row < rows; row++, to.data += to.stride, from.data += from.stride) {
    if (group) {
      widen_levels((float *)to.data, from.data, size, group);
    } else {
      widen_halves((float *)to.data, (const uint16_t *)from.data, size);
    }
  }
}

static void stream(char *to, const char *from, size_t bytes) {
  size_t done = 0;
#ifdef IQ_SIMD_STREAMS
  for (; (uintptr_t)to % VECTOR_BYTES == 0 && done + VECTOR_BYTES <= bytes; done += VECTOR_BYTES) {
    v_stream(to + done, v_load(from + done));
  }
  _mm_sfence();
#endif
  memcpy(to + done, from + done, bytes - done);
}

static float longest(iq_rows rows, int count, int64_t size) {
  float most = 0;
  for (int row = 0; row < count; row++) {
    vf sum = v_splat(0);
    for (int64_t i = 0; i < size; i += SIMD_WIDTH) {
      vf value = v_load_some(element_at(rows, row, i, 4), active_at(i, size));
      sum = v_fma(value, value, sum);
    }
    float squares = v_sum(sum);
    most = isnan(squares) ? INFINITY : squares > most ? squares : most;
  }
  return most;
}

static void measure(float range[2], const float *values, int64_t count) {
  vf lowest = v_splat(range[0]);
  vf highest = v_splat(range[1]);
  vi is_nan = {0};
  for (int64_t i = 0; i < count; i += SIMD_WIDTH) {
    // The last vector overlaps the one before it.
    vf value = count >= SIMD_WIDTH
                   ? v_load(values + iq_min(i, count - SIMD_WIDTH))
                   : v_fill_rest(v_load_part(values, (int)count), (int)count, *values);
    lowest = v_min(value, lowest);
    highest = v_max(value, highest);
    is_nan |= v_is_nan(value);
  }
  range[0] = -v_largest(v_select(is_nan, v_splat(INFINITY), -lowest));
  range[1] = v_largest(v_select(is_nan, v_splat(INFINITY), highest));
}

const iq_attention_kernels KERNEL(attention) = {{KERNEL(score_few), KERNEL(weigh_few)},
                                                {KERNEL(score_panel), KERNEL(weigh_panel)},
                                                TILE_VECTORS *SIMD_WIDTH,
                                                widen,
                                                stream,
                                                longest,
                                                measure};
