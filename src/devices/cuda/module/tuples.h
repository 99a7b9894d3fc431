// Gathering and scattering by tuples of indices. A scatter sorts its updates by their places, so
// that one thread applies all those of an element, in their order.
#pragma once

#include "devices/cuda/module/lookup.h"
#include "devices/cuda/module/typed.h"

// Where the tuple's slice starts in the data, or -1 if an index is out of range.
ELEMENT int32_t find_slice(const iq_gpu_launch *launch, uint32_t tuple) {
  const iq_gpu_tuples *tuples = &launch->tuples;
  uint32_t start = 0;
  for (uint32_t i = 0; i < tuples->depth; i++) {
    int32_t place = read_index(launch, tuple * tuples->depth + i, tuples->index_type,
                               tuples->index_sizes[i], tuples->step);
    if (place < 0) {
      return -1;
    }
    start += (uint32_t)place * tuples->index_strides[i];
  }
  for (int axis = 0; axis < tuples->rank; axis++) {
    start += (uint32_t)peel(&tuple, tuples->sizes[axis]) * tuples->strides[axis];
  }
  return (int32_t)start;
}

ELEMENT void gather_by_tuple(const iq_gpu_launch *launch, uint32_t index) {
  uint32_t tuple = index;
  int32_t inner = peel(&tuple, launch->tuples.inner);
  int32_t start = find_slice(launch, tuple);
  copy_element(launch->operands[IQ_GPU_RESULT], (int32_t)index,
               start >= 0 ? launch->operands[0] : NULL, start + inner,
               launch->tuples.element_bytes);
}

ELEMENT void make_key(const iq_gpu_launch *launch, uint32_t tuple) {
  uint32_t start = (uint32_t)find_slice(launch, tuple);
  ((uint64_t *)launch->operands[IQ_GPU_RESULT])[tuple] = (uint64_t)start << 32 | tuple;
}

ELEMENT int32_t start_in(uint64_t key) {
  return (int32_t)(key >> 32);
}

// No two keys are equal, so a key's place among the merged runs is the count of the lesser ones.
ELEMENT void merge_key(const iq_gpu_launch *launch, uint32_t index) {
  const uint64_t *keys = (const uint64_t *)launch->operands[0];
  uint64_t key = keys[index];
  uint32_t count = (uint32_t)launch->count;
  uint32_t run = launch->tuples.sorted;
  uint32_t first = index / run / IQ_GPU_MERGED_RUNS * IQ_GPU_MERGED_RUNS * run;
  uint32_t place = first;
  for (int i = 0; i < IQ_GPU_MERGED_RUNS && first < count; i++, first += run) {
    uint32_t low = first;
    for (uint32_t high = count - first < run ? count : first + run; low < high;) {
      uint32_t middle = (low + high) / 2;
      if (keys[middle] < key) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    place += low - first;
  }
  ((uint64_t *)launch->operands[IQ_GPU_RESULT])[place] = key;
}

// Of the keys that name one slice, the last one's threads replace it, or the first one's reduce.
ELEMENT void scatter_element(const iq_gpu_launch *launch, uint32_t index) {
  const iq_gpu_tuples *tuples = &launch->tuples;
  const uint64_t *keys = (const uint64_t *)launch->operands[1];
  void *to = launch->operands[IQ_GPU_RESULT];
  uint32_t count = (uint32_t)launch->count;
  int32_t inner = peel(&index, tuples->inner);
  peel(&count, tuples->inner);
  int32_t start = start_in(keys[index]);
  bool replaces = tuples->reduction == IQ_GPU_CAST;
  uint32_t neighbour = replaces ? index + 1 : index - 1;
  if (start < 0 || (neighbour < count && start_in(keys[neighbour]) == start)) {
    return;
  }
  for (; index < count && start_in(keys[index]) == start; index++) {
    int32_t from = (int32_t)((uint32_t)keys[index] * tuples->inner.count) + inner;
    if (replaces) {
      copy_element(to, start + inner, launch->operands[0], from, tuples->element_bytes);
    } else {
      number total = reduce(tuples->reduction, load_number(to, start + inner, tuples->type),
                            load_number(launch->operands[0], from, tuples->type));
      store_number(to, start + inner, tuples->type, total);
    }
  }
}
