// Softmax, normalization and reductions. A team of threads shares each row.
#pragma once

#include "devices/cuda/module/map.h"

// Without a GPU a team has one member, whose share of a sum is then a thousand times as long.
#ifdef __CUDACC__
typedef float share_total;
#else
typedef double share_total;
#endif

// A thread of a team. It takes every `size`th column, and keeps its first to itself.
typedef struct member {
  const iq_gpu_launch *launch;
  int form; // these two are constants
  int work;
  uint32_t start; // the row's first index
  uint32_t rank;
  uint32_t size;
  int poolings; // so far
} member;

// The sum or the largest of one value from each member. Whoever includes this defines it.
ELEMENT float pool_team(member *self, bool takes_largest, float value);

#define FOR_FURTHER_COLUMNS(column, self)                                                          \
  ROLLED for (uint32_t column = (self)->rank + (self)->size;                                       \
              (column) < (self)->launch->walk.columns; (column) += (self)->size)

typedef struct element {
  float value;
  int32_t place; // in the result
} element;

ELEMENT element read_column(const member *self, uint32_t column) {
  offsets at = locate_in_form(&self->launch->walk, self->start + column, self->form);
  element found = {evaluate(self->launch, &at, self->form, 1).items[0], at.of[IQ_GPU_RESULT]};
  return found;
}

ELEMENT bool has_column(const member *self) {
  return self->rank < self->launch->walk.columns;
}

ELEMENT float *results(const member *self) {
  return (float *)self->launch->operands[IQ_GPU_RESULT];
}

// Further columns wait here between passes.
ELEMENT float *result_at(const member *self, uint32_t column) {
  return results(self) +
         locate_in_form(&self->launch->walk, self->start + column, self->form).of[IQ_GPU_RESULT];
}

// Computes the row, and returns its sum or its largest.
ELEMENT float read_row(member *self, bool takes_largest, element *out_own) {
  share_total total = takes_largest ? -INFINITY : 0;
  out_own->value = (float)total;
  out_own->place = 0;
  ROLLED for (uint32_t column = self->rank; column < self->launch->walk.columns;
              column += self->size) {
    element found = read_column(self, column);
    total = takes_largest ? larger_of((float)total, found.value) : total + found.value;
    if (column == self->rank) {
      *out_own = found;
    } else if (self->work < IQ_GPU_SUM) {
      results(self)[found.place] = found.value;
    }
  }
  return pool_team(self, takes_largest, (float)total);
}

ELEMENT void softmax_of_row(member *self) {
  element own;
  float largest = read_row(self, true, &own);
  float sum = own.value = has_column(self) ? expf(own.value - largest) : 0;
  FOR_FURTHER_COLUMNS(column, self) {
    float *kept = result_at(self, column);
    sum += *kept = expf(*kept - largest);
  }
  float factor = 1 / pool_team(self, false, sum);
  uint8_t work = self->launch->walk.work;
  bool is_masked = work == IQ_GPU_GUARDED_SOFTMAX
                       ? isnan(factor)
                       : work == IQ_GPU_MASKED_SOFTMAX && largest == -INFINITY;
  if (has_column(self)) {
    results(self)[own.place] = is_masked ? 0 : own.value * factor;
  }
  FOR_FURTHER_COLUMNS(column, self) {
    float *kept = result_at(self, column);
    *kept = is_masked ? 0 : *kept * factor;
  }
}

// The largest value's own term, which is 1, stays out of the sum, so that it does not swallow tiny
// ones.
ELEMENT void log_softmax_of_row(member *self) {
  element own;
  float largest = read_row(self, true, &own);
  float ties = 0;
  float others = 0;
  ROLLED for (uint32_t column = self->rank; column < self->launch->walk.columns;
              column += self->size) {
    float shifted = (column == self->rank ? own.value : *result_at(self, column)) - largest;
    ties += shifted == 0 ? 1.0F : 0.0F;
    others += shifted == 0 ? 0 : expf(shifted);
  }
  ties = pool_team(self, false, ties);
  float correction = log1pf(ties - 1 + pool_team(self, false, others));
  if (has_column(self)) {
    results(self)[own.place] = own.value - largest - correction;
  }
  FOR_FURTHER_COLUMNS(column, self) {
    float *kept = result_at(self, column);
    *kept = *kept - largest - correction;
  }
}

ELEMENT float by_column(const member *self, int operand, uint32_t column, float fallback) {
  const float *values = (const float *)self->launch->operands[operand];
  return values && has_column(self) ? values[column] : fallback;
}

ELEMENT void normalize_row(member *self) {
  float scale = by_column(self, IQ_GPU_SCALE, self->rank, 1);
  float bias = by_column(self, IQ_GPU_BIAS, self->rank, 0);
  float columns = (float)self->launch->walk.columns;
  element own;
  float mean = read_row(self, false, &own) / columns;
  float squares = has_column(self) ? (own.value - mean) * (own.value - mean) : 0;
  FOR_FURTHER_COLUMNS(column, self) {
    float deviation = *result_at(self, column) - mean;
    squares = fmaf(deviation, deviation, squares);
  }
  float factor = rsqrtf(pool_team(self, false, squares) / columns + self->launch->walk.epsilon);
  if (has_column(self)) {
    results(self)[own.place] = fmaf((own.value - mean) * factor, scale, bias);
  }
  FOR_FURTHER_COLUMNS(column, self) {
    float *kept = result_at(self, column);
    *kept = fmaf((*kept - mean) * factor, by_column(self, IQ_GPU_SCALE, column, 1),
                 by_column(self, IQ_GPU_BIAS, column, 0));
  }
}

// Floats hold the columns exactly, since the engine allows no more than 2^24 here.
ELEMENT void find_column(member *self) {
  element own;
  float largest = read_row(self, true, &own);
  float sign = self->launch->walk.work == IQ_GPU_LAST_LARGEST ? 1 : -1;
  float best = -INFINITY;
  ROLLED for (uint32_t column = self->rank; column < self->launch->walk.columns;
              column += self->size) {
    float value = read_column(self, column).value;
    best = value == largest || isnan(value) ? fmaxf(best, sign * (float)column) : best;
  }
  best = pool_team(self, true, best);
  if (self->rank == 0) {
    ((int64_t *)self->launch->operands[IQ_GPU_RESULT])[own.place] = (int64_t)(sign * best);
  }
}

ELEMENT void reduce_row(member *self) {
  const iq_gpu_walk *walk = &self->launch->walk;
  element own;
  float total = read_row(self, walk->work == IQ_GPU_LARGEST, &own);
  if (self->rank == 0) {
    results(self)[own.place] = walk->work == IQ_GPU_MEAN ? total / (float)walk->columns : total;
  }
}

// The member's work may be any of the walk's family.
ELEMENT void work_on_row(member *self) {
  if (self->work < IQ_GPU_LAYER_NORM) {
    softmax_of_row(self);
  } else if (self->work == IQ_GPU_LAYER_NORM) {
    normalize_row(self);
  } else if (self->work == IQ_GPU_LOG_SOFTMAX) {
    log_softmax_of_row(self);
  } else if (self->work <= IQ_GPU_LARGEST) {
    reduce_row(self);
  } else {
    find_column(self);
  }
}
