// Rotary embeddings. Each product is rounded before the sum, as in the graph, so that the results
// are the same even where a product overflows.
#include <string.h>

#include "kernels/table.h"

typedef struct head {
  float *output;
  const float *input;
  const float *cosines;
  const float *sines;
} head;

// The second half starts at `gap`, and its angles at `angle_gap`.
IQ_INLINE void turn_halves(head row, int64_t gap, int64_t angle_gap, int64_t pair, int active) {
  vf first = v_load_some(row.input + pair, active);
  vf second = v_load_some(row.input + gap + pair, active);
  vf lower = first * v_load_some(row.cosines + pair, active) -
             second * v_load_some(row.sines + pair, active);
  vf upper = second * v_load_some(row.cosines + angle_gap + pair, active) +
             first * v_load_some(row.sines + angle_gap + pair, active);
  v_store_some(row.output + pair, lower, active);
  v_store_some(row.output + gap + pair, upper, active);
}

// The compiler turns the loop over lanes into shuffles.
IQ_INLINE void turn_neighbours(head row, int64_t column, int active) {
  vf own = v_load_some(row.input + column, active);
  vf pair_cosines = v_load_some(row.cosines + column / 2, active / 2);
  vf pair_sines = v_load_some(row.sines + column / 2, active / 2);
  vf others = {0};
  vf cosines = {0};
  vf sines = {0};
  vf signs = {0};
  IQ_UNROLL
  for (int lane = 0; lane < SIMD_WIDTH; lane++) {
    others[lane] = own[lane ^ 1];
    cosines[lane] = pair_cosines[lane / 2];
    sines[lane] = pair_sines[lane / 2];
    signs[lane] = lane % 2 ? 1 : -1;
  }
  v_store_some(row.output + column, own * cosines + others * signs * sines, active);
}

IQ_INLINE void turn_head(const iq_rotation *rotation, head row) {
  int64_t pairs = rotation->pairs;
  int64_t count = rotation->is_interleaved ? 2 * pairs : pairs;
  int rest = (int)(count & (SIMD_WIDTH - 1));
  int64_t whole = count - rest;
  if (rotation->is_interleaved) {
    for (int64_t column = 0; column < whole; column += SIMD_WIDTH) {
      turn_neighbours(row, column, SIMD_WIDTH);
    }
    if (rest) {
      turn_neighbours(row, whole, rest);
    }
    return;
  }
  int64_t angle_gap = rotation->is_full_width ? pairs : 0;
  for (int64_t pair = 0; pair < whole; pair += SIMD_WIDTH) {
    turn_halves(row, pairs, angle_gap, pair, SIMD_WIDTH);
  }
  if (rest) {
    turn_halves(row, pairs, angle_gap, whole, rest);
  }
}

void KERNEL(rotate)(const iq_rotation *rotation) {
  const iq_rotation local = *rotation;
  int64_t turned = 2 * local.pairs;
  for (int64_t i = 0; i < local.rows; i++) {
    head row = {(float *)element_at(local.output, i, 0, 4),
                (const float *)element_at(local.input, i, 0, 4),
                (const float *)element_at(local.cosines, i, 0, 4),
                (const float *)element_at(local.sines, i, 0, 4)};
    turn_head(&local, row);
    if (turned < local.columns) {
      memcpy(row.output + turned, row.input + turned,
             (size_t)(local.columns - turned) * sizeof(float));
    }
  }
}
