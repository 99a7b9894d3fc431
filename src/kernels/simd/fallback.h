// What the instruction sets without masks or an exponent instruction have in common.
#pragma once

IQ_INLINE vi v_load_bytes(const void *from, int count) {
  typedef uint8_t bytes __attribute__((vector_size(SIMD_WIDTH)));
  bytes narrow = {0};
  if (count == SIMD_WIDTH) {
    memcpy(&narrow, from, SIMD_WIDTH);
  } else {
    memcpy(&narrow, from, (size_t)count);
  }
  return v_widen_bytes(&narrow);
}

IQ_INLINE void v_store_bytes(void *to, vi value, int count) {
  uint8_t narrow[SIMD_WIDTH];
  v_narrow_bytes(narrow, value);
  if (count == SIMD_WIDTH) {
    memcpy(to, narrow, SIMD_WIDTH);
  } else {
    memcpy(to, narrow, (size_t)count);
  }
}

IQ_INLINE vf v_exp2_bound(vf a, bool may_overflow) {
  // At -127 the joined exponent field is that of zero, and at 128 that of infinity.
  a = v_max(v_splat(-127), a);
  return may_overflow ? v_min(v_splat(128), a) : a;
}

IQ_INLINE vf v_exp2_split(vf a, vf *out_whole) {
  *out_whole = v_floor(a);
  return a - *out_whole;
}

IQ_INLINE vf v_exp2_join(vf a, vf whole) {
  // This sum has the biased exponent in its lowest bits.
  return a * (vf)((vu)(whole + (0x1p23F + 127)) << 23);
}

IQ_INLINE float v_sum(vf a) {
  IQ_UNROLL
  for (int i = 0; i < SIMD_WIDTH - 4; i++) {
    a[i] += a[i + 4];
  }
  return (a[0] + a[2]) + (a[1] + a[3]);
}

IQ_INLINE float v_largest(vf a) {
  float largest = a[0];
  IQ_UNROLL
  for (int i = 1; i < SIMD_WIDTH; i++) {
    largest = a[i] > largest ? a[i] : largest;
  }
  return largest;
}

#if SIMD_WIDTH == 4
IQ_INLINE vf v_load_part(const void *from, int count) {
  const char *bytes = from;
  float parts[SIMD_WIDTH] = {0};
  IQ_UNROLL
  for (int i = 0; i < SIMD_WIDTH; i++) {
    if (i < count) {
      memcpy(&parts[i], bytes + 4 * i, 4);
    }
  }
  return v_load(parts);
}

IQ_INLINE void v_store_part(void *to, vf value, int count) {
  IQ_UNROLL
  for (int i = 0; i < SIMD_WIDTH; i++) {
    if (i < count) {
      int32_t word = ((vi)value)[i];
      memcpy((char *)to + 4 * i, &word, 4);
    }
  }
}

IQ_INLINE vf v_add_pairs(vf a, vf b) {
  return (vf){a[0], a[2], b[0], b[2]} + (vf){a[1], a[3], b[1], b[3]};
}

IQ_INLINE void v_transpose(vf rows[SIMD_WIDTH]) {
  vf a = rows[0];
  vf b = rows[1];
  vf c = rows[2];
  vf d = rows[3];
  IQ_UNROLL
  for (int i = 0; i < SIMD_WIDTH; i++) {
    rows[i] = (vf){a[i], b[i], c[i], d[i]};
  }
}
#endif
