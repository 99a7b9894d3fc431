// Reductions, running totals and the places of extremes, along rows or down columns.
#include "kernels/loops/table.h"

#define SUM(total, x) ((total) + (x))
#define PRODUCT(total, x) ((total) * (x))
#define LEAST(total, x) ((x) < (total) ? (x) : (total))
#define GREATEST(total, x) ((x) > (total) ? (x) : (total))
// Doubles are compared by their keys, so that a NaN, once met, stays.
#define GREATEST_KEY(total, x) iq_max(total, key_f64(x))
#define GREATEST_OPPOSITE(total, x) iq_max(total, key_f64(-(x)))

IQ_INLINE f64 from_key(i64 key) {
  return double_from_bits(key < 0 ? INT64_MIN - key : key);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types

// Compilers may not reorder the floats of a row, so those are combined as a vector of `ways` parts.
#define DEFINE_REDUCTION(function, T, A, ways, combine, identity, finish)                          \
  IQ_INLINE A function##_row(const T *x, int64_t count) {                                          \
    A parts[ways];                                                                                 \
    for (int j = 0; j < (ways); j++) {                                                             \
      parts[j] = identity;                                                                         \
    }                                                                                              \
    int64_t i = 0;                                                                                 \
    for (; i + (ways) <= count; i += (ways)) {                                                     \
      KEEP_LOOP                                                                                    \
      for (int j = 0; j < (ways); j++) {                                                           \
        parts[j] = combine(parts[j], x[i + j]);                                                    \
      }                                                                                            \
    }                                                                                              \
    IQ_UNROLL                                                                                      \
    for (int width = (ways) / 2; width > 0; width /= 2) {                                          \
      KEEP_LOOP                                                                                    \
      for (int j = 0; j < width; j++) {                                                            \
        parts[j] = combine(parts[j], parts[j + width]);                                            \
      }                                                                                            \
    }                                                                                              \
    A total = parts[0];                                                                            \
    for (; (ways) > 1 && i < count; i++) {                                                         \
      total = combine(total, x[i]);                                                                \
    }                                                                                              \
    return total;                                                                                  \
  }                                                                                                \
  static void function(const iq_reduce *given) {                                                   \
    const iq_reduce pass = *given;                                                                 \
    T *restrict to = row_at(pass.output, 0);                                                       \
    if (pass.along_rows) {                                                                         \
      for (int64_t row = 0; row < pass.rows; row++) {                                              \
        to[row] = (T)(finish(function##_row(row_at(pass.input, row), pass.columns)));              \
      }                                                                                            \
      return;                                                                                      \
    }                                                                                              \
    _Alignas(IQ_ALIGNMENT) A totals[IQ_REDUCER_COLUMNS];                                           \
    for (int64_t i = 0; i < pass.columns; i++) {                                                   \
      totals[i] = identity;                                                                        \
    }                                                                                              \
    for (int64_t row = 0; row < pass.rows; row++) {                                                \
      const T *x = row_at(pass.input, row);                                                        \
      for (int64_t i = 0; i < pass.columns; i++) {                                                 \
        totals[i] = combine(totals[i], x[i]);                                                      \
      }                                                                                            \
    }                                                                                              \
    for (int64_t i = 0; i < pass.columns; i++) {                                                   \
      to[i] = (T)(finish(totals[i]));                                                              \
    }                                                                                              \
  }

// An exclusive total is the inclusive one, a place further on.
#define DEFINE_RUNNING(function, T, A, combine, identity)                                          \
  static void function(const iq_reduce *given) {                                                   \
    const iq_reduce pass = *given;                                                                 \
    const int64_t length = pass.along_rows ? pass.columns : pass.rows;                             \
    const int64_t first = pass.reverses ? length - 1 : 0;                                          \
    const int64_t step = pass.reverses ? -1 : 1;                                                   \
    if (pass.along_rows) {                                                                         \
      for (int64_t row = 0; row < pass.rows; row++) {                                              \
        const T *x = (const T *)row_at(pass.input, row) + first;                                   \
        T *to = (T *)row_at(pass.output, row) + first;                                             \
        A total = identity;                                                                        \
        to[0] = identity;                                                                          \
        for (int64_t i = 0; i < length - pass.excludes; i++) {                                     \
          total = combine(total, x[i * step]);                                                     \
          to[(i + pass.excludes) * step] = (T)total;                                               \
        }                                                                                          \
      }                                                                                            \
      return;                                                                                      \
    }                                                                                              \
    _Alignas(IQ_ALIGNMENT) T totals[IQ_REDUCER_COLUMNS];                                           \
    for (int64_t i = 0; i < pass.columns; i++) {                                                   \
      totals[i] = ((T *)row_at(pass.output, first))[i] = identity;                                 \
    }                                                                                              \
    for (int64_t row = 0; row < length - pass.excludes; row++) {                                   \
      const T *restrict x = row_at(pass.input, first + row * step);                                \
      T *restrict to = row_at(pass.output, first + (row + pass.excludes) * step);                  \
      for (int64_t i = 0; i < pass.columns; i++) {                                                 \
        totals[i] = combine(totals[i], x[i]);                                                      \
        to[i] = totals[i];                                                                         \
      }                                                                                            \
    }                                                                                              \
  }

// The place of the greatest key, or with `flip` all ones of the least. Places have the keys' type
// K, so that they fill the same elements. A row is read twice: for the key, and then for its place.
#define DEFINE_SEARCH(T, K)                                                                        \
  static void search_##T(const iq_reduce *given, K flip) {                                         \
    const iq_reduce pass = *given;                                                                 \
    i64 *to = row_at(pass.output, 0);                                                              \
    const K order = pass.reverses ? 0 : -1;                                                        \
    if (pass.along_rows) {                                                                         \
      for (int64_t row = 0; row < pass.rows; row++) {                                              \
        const T *x = row_at(pass.input, row);                                                      \
        K best = key_##T(x[0]) ^ flip;                                                             \
        K place = INT32_MIN;                                                                       \
        for (K i = 0; i < (K)pass.columns; i++) {                                                  \
          best = GREATEST(best, key_##T(x[i]) ^ flip);                                             \
        }                                                                                          \
        for (K i = 0; i < (K)pass.columns; i++) {                                                  \
          K found = -(K)((key_##T(x[i]) ^ flip) == best);                                          \
          K own = (found & (i ^ order)) | (~found & INT32_MIN);                                    \
          place = GREATEST(place, own);                                                            \
        }                                                                                          \
        to[row] = place ^ order;                                                                   \
      }                                                                                            \
      return;                                                                                      \
    }                                                                                              \
    _Alignas(IQ_ALIGNMENT) K bests[IQ_REDUCER_COLUMNS];                                            \
    _Alignas(IQ_ALIGNMENT) K places[IQ_REDUCER_COLUMNS];                                           \
    const K first = pass.reverses ? (K)pass.rows - 1 : 0;                                          \
    for (int64_t i = 0; i < pass.columns; i++) {                                                   \
      bests[i] = key_##T(((const T *)row_at(pass.input, first))[i]) ^ flip;                        \
      places[i] = first;                                                                           \
    }                                                                                              \
    for (K taken = 1; taken < (K)pass.rows; taken++) {                                             \
      const K row = pass.reverses ? first - taken : taken;                                         \
      const T *x = row_at(pass.input, row);                                                        \
      for (int64_t i = 0; i < pass.columns; i++) {                                                 \
        K key = key_##T(x[i]) ^ flip;                                                              \
        K wins = -(K)(key > bests[i]);                                                             \
        places[i] = (wins & row) | (~wins & places[i]);                                            \
        bests[i] = GREATEST(bests[i], key);                                                        \
      }                                                                                            \
    }                                                                                              \
    for (int64_t i = 0; i < pass.columns; i++) {                                                   \
      to[i] = places[i];                                                                           \
    }                                                                                              \
  }                                                                                                \
  static void ArgMax_##T(const iq_reduce *pass) {                                                  \
    search_##T(pass, 0);                                                                           \
  }                                                                                                \
  static void ArgMin_##T(const iq_reduce *pass) {                                                  \
    search_##T(pass, -1);                                                                          \
  }

// NOLINTEND(bugprone-macro-parentheses)

enum {
  WAYS = 16
};

#define AS_IS(total) (total)
#define DIVIDED(total) ((total) / pass.divisor)

// Floats are added and multiplied in double, but for running totals down columns.
#define DEFINE_TOTALS(T, A, ways)                                                                  \
  DEFINE_REDUCTION(ReduceProd_##T, T, A, ways, PRODUCT, 1, AS_IS)                                  \
  DEFINE_RUNNING(CumSum_##T, T, A, SUM, 0)                                                         \
  DEFINE_RUNNING(CumProd_##T, T, A, PRODUCT, 1)
#define DEFINE_EXTREMES(T, lowest, highest)                                                        \
  DEFINE_REDUCTION(ReduceMin_##T, T, T, 1, LEAST, highest, AS_IS)                                  \
  DEFINE_REDUCTION(ReduceMax_##T, T, T, 1, GREATEST, lowest, AS_IS)

// NOLINTBEGIN(clang-analyzer-core.*): it does not see that two loops have the same length
DEFINE_TOTALS(f32, f64, WAYS)
DEFINE_TOTALS(f64, f64, WAYS)
DEFINE_TOTALS(i64, i64, 1)
DEFINE_TOTALS(i32, i32, 1)
DEFINE_REDUCTION(ReduceSum_f64, f64, f64, WAYS, SUM, 0, DIVIDED)
DEFINE_REDUCTION(ReduceSum_i64, i64, i64, 1, SUM, 0, AS_IS)
DEFINE_REDUCTION(ReduceSum_i32, i32, i32, 1, SUM, 0, AS_IS)
DEFINE_REDUCTION(ReduceMin_f64, f64, i64, 1, GREATEST_OPPOSITE, INT64_MIN, -from_key)
DEFINE_REDUCTION(ReduceMax_f64, f64, i64, 1, GREATEST_KEY, INT64_MIN, from_key)
DEFINE_EXTREMES(i64, INT64_MIN, INT64_MAX)
DEFINE_EXTREMES(i32, INT32_MIN, INT32_MAX)
DEFINE_EXTREMES(u8, 0, UINT8_MAX)
DEFINE_SEARCH(f32, i32)
DEFINE_SEARCH(f64, i64)
DEFINE_SEARCH(i64, i64)
DEFINE_SEARCH(i32, i32)
DEFINE_SEARCH(u8, i32)
// NOLINTEND(clang-analyzer-core.*)

// clang-format off
#define ENTRY(name, T) {#name, name##_##T},
#define SEARCHES(T) ENTRY(ArgMax, T) ENTRY(ArgMin, T)
#define TOTALS(T) ENTRY(ReduceProd, T) ENTRY(CumSum, T) ENTRY(CumProd, T)
#define EXTREMES(T) ENTRY(ReduceMin, T) ENTRY(ReduceMax, T)
#define ALL(T) SEARCHES(T) TOTALS(T) EXTREMES(T) ENTRY(ReduceSum, T)

// kernels/reduce.c has the sums and extremes of f32.
const iq_named_reducer *const KERNEL(reducers)[IQ_ELEMENT_COUNT] = {
    [IQ_ELEMENT_F32] = (const iq_named_reducer[]){SEARCHES(f32) TOTALS(f32) {""}},
    [IQ_ELEMENT_F64] = (const iq_named_reducer[]){ALL(f64) {""}},
    [IQ_ELEMENT_I64] = (const iq_named_reducer[]){ALL(i64) {""}},
    [IQ_ELEMENT_I32] = (const iq_named_reducer[]){ALL(i32) {""}},
    [IQ_ELEMENT_U8] = (const iq_named_reducer[]){SEARCHES(u8) EXTREMES(u8) {""}},
};
// clang-format on
