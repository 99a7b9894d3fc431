// The transforms of Winograd's method along one axis, at the points of iq_line_points.
#include "kernels/conv/energy.h"

enum {
  PLANES = IQ_LINE_PLANES,
  PAIRS = PLANES / 2,
};

IQ_INLINE void transform_input(const vf d[PLANES], vf out[PLANES]) {
  vf even[] = {v_fma(d[4], v_splat(-4.25F), d[2] + d[6]),
               v_fma(d[4], v_splat(-1.25F), v_fma(d[2], v_splat(0.25F), d[6])),
               v_fma(d[4], v_splat(-5), v_fma(d[2], v_splat(4), d[6]))};
  vf odd[] = {v_fma(d[3], v_splat(-4.25F), d[1] + d[5]),
              v_fma(d[3], v_splat(-1.25F), v_fma(d[1], v_splat(0.25F), d[5])),
              v_fma(d[3], v_splat(-5), v_fma(d[1], v_splat(4), d[5]))};
  out[0] = v_fma(d[4] - d[2], v_splat(5.25F), d[0] - d[6]);
  IQ_UNROLL
  for (int i = 1; i < PLANES - 1; i++) {
    out[i] = v_fma(odd[(i - 1) / 2], v_splat(iq_line_points[i]), even[(i - 1) / 2]);
  }
  out[PLANES - 1] = v_fma(d[3] - d[5], v_splat(5.25F), d[7] - d[1]);
}

// Each output is the sum over the finite points of a power of the point times its plane.
IQ_INLINE void transform_output(const vf m[PLANES], int count, vf bias, vf *out) {
  vf pairs[2][3];
  IQ_UNROLL
  for (int i = 0; i < 3; i++) {
    pairs[0][i] = m[2 * i + 1] + m[2 * i + 2];
    pairs[1][i] = m[2 * i + 1] - m[2 * i + 2];
  }
  IQ_UNROLL
  for (int i = 0; i < count; i++) {
    const vf *parts = pairs[i % 2];
    float power = (float)(1 << i);
    out[i] = v_fma(parts[2], v_splat(1 / power), v_fma(parts[1], v_splat(power), parts[0] + bias));
  }
  out[0] += m[0];
  out[count - 1] += m[PLANES - 1];
}

IQ_INLINE void input_vector(const char *position, ptrdiff_t step, char *plane, ptrdiff_t stride,
                            vf gain, vf energies[PAIRS]) {
  vf values[PLANES];
  IQ_UNROLL
  for (int i = 0; i < PLANES; i++) {
    values[i] = v_load(take_step(&position, step));
  }
  IQ_UNROLL
  for (int i = 0; i < PAIRS; i++) {
    vf squares = v_fma(values[2 * i], values[2 * i], values[2 * i + 1] * values[2 * i + 1]);
    energies[i] = v_fma(squares, gain, energies[i]);
  }
  vf results[PLANES];
  transform_input(values, results);
  IQ_UNROLL
  for (int i = 0; i < PLANES; i++) {
    v_store(take_step((const char **)&plane, stride), results[i]);
  }
}

IQ_INLINE void output_vector(char *position, ptrdiff_t step, const char *plane, ptrdiff_t stride,
                             vf bias, int outputs, bool has_infinity) {
  vf values[PLANES];
  IQ_UNROLL
  for (int i = 0; i < PLANES; i++) {
    values[i] = i < PLANES - 1 || has_infinity ? v_load(take_step(&plane, stride)) : v_splat(0);
  }
  vf results[PLANES];
  transform_output(values, outputs, bias, results);
  IQ_UNROLL
  for (int i = 0; i < outputs; i++) {
    v_store(take_step((const char **)&position, step), results[i]);
  }
}

// With no `outputs` it transforms the inputs, and each channel has a gain in place of a bias.
IQ_INLINE void sweep(iq_line_tiles at, const float *bias, int outputs, bool has_infinity,
                     bool *out_even) {
  ptrdiff_t step = at.dilation * at.positions.stride;
  char *plane = at.planes.data;
  for (int64_t group = 0; group < at.groups; group++) {
    char *position = at.positions.data + group * at.outputs * step;
    for (int64_t phase = 0; phase < at.dilation; phase++) {
      vf energies[PAIRS] = {0};
      for (int64_t channel = 0; channel < at.channels; channel += SIMD_WIDTH) {
        if (outputs) {
          output_vector(position + 4 * channel, step, plane + 4 * channel, at.planes.column_stride,
                        v_load(bias + channel), outputs, has_infinity);
        } else {
          input_vector(position + 4 * channel, step, plane + 4 * channel, at.planes.column_stride,
                       v_load(bias + channel), energies);
        }
      }
      if (!outputs) {
        *out_even++ = is_even(energies, PAIRS);
      }
      position += at.positions.stride;
      plane += at.planes.row_stride;
    }
  }
}

void KERNEL(line_input)(const iq_line_tiles *tiles, const float *gains, bool *out_even) {
  sweep(*tiles, gains, 0, true, out_even);
}

void KERNEL(line_output)(const iq_line_tiles *tiles, const float *bias, int planes) {
  if (tiles->outputs == IQ_LINE_LONG_TILE) {
    sweep(*tiles, bias, IQ_LINE_LONG_TILE, true, NULL);
  } else if (planes == PLANES) {
    sweep(*tiles, bias, IQ_LINE_SHORT_TILE, true, NULL);
  } else {
    sweep(*tiles, bias, IQ_LINE_SHORT_TILE, false, NULL);
  }
}
