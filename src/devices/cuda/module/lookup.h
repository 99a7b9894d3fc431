// Elements that come from elsewhere in the input: by indices or by tables.
#pragma once

#include "devices/cuda/module/elements.h"

#ifndef __CUDACC__
#define atomicCAS __sync_val_compare_and_swap
#endif

ELEMENT void gather_element(const iq_gpu_launch *launch, uint32_t index) {
  const iq_gpu_gather *gather = &launch->gather;
  uint32_t block = index;
  int32_t inner = peel(&block, gather->inner);
  int32_t position = peel(&block, gather->indices);
  int64_t given = gather->index_type == IQ_I64 ? ((const int64_t *)launch->operands[1])[position]
                                               : ((const int32_t *)launch->operands[1])[position];
  int64_t place = given < 0 ? given + gather->size : given;
  bool is_inside = place >= 0 && place < gather->size;
  iq_gpu_fault *fault = (iq_gpu_fault *)launch->operands[2];
  if (!is_inside && fault && atomicCAS(&fault->step, 0, gather->step) == 0) {
    fault->size = gather->size;
    fault->index = given;
  }
  uint32_t from = (block * gather->size + (uint32_t)place) * gather->inner.count + (uint32_t)inner;
  copy_element(launch->operands[IQ_GPU_RESULT], (int32_t)index,
               is_inside ? launch->operands[0] : NULL, (int32_t)from, gather->element_bytes);
}

// One corner of the box around a place. The axes in `corner` take their high tap. -1 for the
// filler.
ELEMENT int32_t find_corner(const iq_gpu_launch *launch, uint32_t index, unsigned corner,
                            float *out_weight) {
  const iq_gpu_tap *taps = (const iq_gpu_tap *)launch->operands[1];
  int32_t place = 0;
  *out_weight = 1;
  for (int axis = 0; axis < launch->sample.rank; axis++) {
    iq_gpu_tap tap = taps[peel(&index, launch->sample.sizes[axis])];
    if (tap.low < 0) {
      return -1;
    }
    place += corner >> axis & 1 ? tap.high : tap.low;
    *out_weight *= corner >> axis & 1 ? tap.fraction : 1 - tap.fraction;
    taps += launch->sample.sizes[axis].count;
  }
  return place;
}

ELEMENT void sample_element(const iq_gpu_launch *launch, uint32_t index) {
  void *to = launch->operands[IQ_GPU_RESULT];
  unsigned blended = launch->sample.blended;
  float weight = 0;
  int32_t place = find_corner(launch, index, 0, &weight);
  if (!blended) {
    copy_element(to, (int32_t)index, launch->operands[place < 0 ? 2 : 0], place < 0 ? 0 : place,
                 launch->sample.element_bytes);
    return;
  }
  const float *input = (const float *)launch->operands[0];
  float sum = weight * input[place];
  for (unsigned corner = blended; corner; corner = (corner - 1) & blended) {
    place = find_corner(launch, index, corner, &weight);
    sum += weight == 0 ? 0 : weight * input[place];
  }
  ((float *)to)[index] = sum;
}
