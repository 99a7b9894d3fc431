// The kinds of launch in which each of `count` threads calls one function with its number.
#pragma once

#include "devices/cuda/module/quantized.h"
#include "devices/cuda/module/tuples.h"

#define EACH_ELEMENT_KINDS(X)                                                                      \
  X(IQ_GPU_COPY, copy_along_walk)                                                                  \
  X(IQ_GPU_TYPED, typed_element)                                                                   \
  X(IQ_GPU_RUNNING_SUM, sum_along_row)                                                             \
  X(IQ_GPU_GATHER, gather_element)                                                                 \
  X(IQ_GPU_GATHER_TUPLES, gather_by_tuple)                                                         \
  X(IQ_GPU_MAKE_KEYS, make_key)                                                                    \
  X(IQ_GPU_MERGE_KEYS, merge_key)                                                                  \
  X(IQ_GPU_SCATTER, scatter_element)                                                               \
  X(IQ_GPU_SAMPLE, sample_element)                                                                 \
  X(IQ_GPU_QUANTIZE, quantize_element)                                                             \
  X(IQ_GPU_DEQUANTIZE, dequantize_element)                                                         \
  X(IQ_GPU_FIND_RANGE, widen_range)                                                                \
  X(IQ_GPU_FIT_LEVELS, fit_levels)                                                                 \
  X(IQ_GPU_INTEGER_PRODUCT, multiply_integers)                                                     \
  X(IQ_GPU_INTEGER_CONVOLUTION, convolve_integers)                                                 \
  X(IQ_GPU_POOL, pool_element)
