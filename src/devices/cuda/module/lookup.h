// Elements that come from elsewhere in the input: by indices or by tables.
#pragma once

#include "devices/cuda/module/numbers.h"

#ifndef __CUDACC__
#define atomicCAS __sync_val_compare_and_swap
#endif

// One of the indices as a place among `size`. If there is no such place, -1 and a fault.
ELEMENT int32_t read_index(const iq_gpu_launch *launch, uint32_t position, int type, uint32_t size,
                           uint32_t step) {
  int64_t given = load_whole(launch->operands[1], (int32_t)position, type);
  int64_t place = given < 0 && type != IQ_U64 ? given + size : given;
  if (place >= 0 && place < size) {
    return (int32_t)place;
  }
  iq_gpu_fault *fault = (iq_gpu_fault *)launch->operands[2];
  if (fault && atomicCAS(&fault->step, 0, step) == 0) {
    fault->size = size;
    fault->index = given;
  }
  return -1;
}

ELEMENT void gather_element(const iq_gpu_launch *launch, uint32_t index) {
  const iq_gpu_gather *gather = &launch->gather;
  uint32_t block = index;
  int32_t inner = peel(&block, gather->inner);
  uint32_t position = (uint32_t)peel(&block, gather->indices);
  int32_t place = read_index(launch, position, gather->index_type, gather->size, gather->step);
  uint32_t from = (block * gather->size + (uint32_t)place) * gather->inner.count + (uint32_t)inner;
  copy_element(launch->operands[IQ_GPU_RESULT], (int32_t)index,
               place >= 0 ? launch->operands[0] : NULL, (int32_t)from, gather->element_bytes);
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
