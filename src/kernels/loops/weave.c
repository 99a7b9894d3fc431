// Copies that reorder elements of any size, beyond the transposing of words in kernels/copy.c.
#include "kernels/loops/table.h"

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type

// With a constant number of ways, compilers make shuffles of these loops.
#define DEFINE_WEAVING(T)                                                                          \
  IQ_INLINE void interleave_##T(T *restrict to, iq_rows from, int64_t count, int ways) {           \
    for (int64_t i = 0; i < count; i++) {                                                          \
      IQ_UNROLL                                                                                    \
      for (int way = 0; way < ways; way++) {                                                       \
        to[i * ways + way] = ((const T *)row_at(from, way))[i];                                    \
      }                                                                                            \
    }                                                                                              \
  }                                                                                                \
  IQ_INLINE void pick_##T(T *restrict to, const T *restrict from, int64_t count, int step) {       \
    for (int64_t i = 0; i < count; i++) {                                                          \
      to[i] = from[i * step];                                                                      \
    }                                                                                              \
  }                                                                                                \
  static void interleave_any_##T(void *to, iq_rows from, int64_t count, int64_t ways) {            \
    IQ_UNROLL                                                                                      \
    for (int each = 2; each <= MOST_WAYS; each++) {                                                \
      if (ways == each) {                                                                          \
        interleave_##T(to, from, count, each);                                                     \
      }                                                                                            \
    }                                                                                              \
  }                                                                                                \
  static void pick_any_##T(iq_grid to, iq_grid from, int64_t rows, int64_t count) {                \
    IQ_UNROLL                                                                                      \
    for (int step = -1; step <= MOST_WAYS; step++) {                                               \
      for (int64_t row = 0;                                                                        \
           step != 1 && from.column_stride == step * (ptrdiff_t)sizeof(T) && row < rows; row++) {  \
        pick_##T((T *)(to.data + row * to.row_stride),                                             \
                 (const T *)(from.data + row * from.row_stride), count, step);                     \
      }                                                                                            \
    }                                                                                              \
  }

// Interleaving the first half of the rows with the second, as often as it takes to halve their
// number down to one, transposes a square. A last square overlaps the one before it.
#define DEFINE_TRANSPOSING(T, HALF)                                                                \
  static void transpose_##T(iq_grid to, iq_grid from, int64_t rows, int64_t columns) {             \
    typedef T line __attribute__((vector_size(SQUARE_BYTES), aligned(1)));                         \
    enum {                                                                                         \
      SIDE = SQUARE_BYTES / sizeof(T)                                                              \
    };                                                                                             \
    for (int64_t top = 0; top < rows; top += SIDE) {                                               \
      for (int64_t left = 0; left < columns; left += SIDE) {                                       \
        int64_t row = iq_min(top, rows - SIDE);                                                    \
        int64_t column = iq_min(left, columns - SIDE);                                             \
        const char *source = from.data + row * sizeof(T) + column * from.column_stride;            \
        const char *target = to.data + row * to.row_stride + column * sizeof(T);                   \
        line lines[2][SIDE];                                                                       \
        IQ_UNROLL                                                                                  \
        for (int i = 0; i < SIDE; i++) {                                                           \
          lines[0][i] = *(const line *)take_step(&source, from.column_stride);                     \
        }                                                                                          \
        const int turns = __builtin_ctz(SIDE);                                                     \
        IQ_UNROLL                                                                                  \
        for (int i = 0; i < turns * SIDE / 2; i++) {                                               \
          int turn = i / (SIDE / 2), pair = i % (SIDE / 2);                                        \
          line a = lines[turn % 2][pair], b = lines[turn % 2][pair + SIDE / 2];                    \
          lines[(turn + 1) % 2][2 * pair] = (line){HALF(0)};                                       \
          lines[(turn + 1) % 2][2 * pair + 1] = (line){HALF(SIDE / 2)};                            \
        }                                                                                          \
        IQ_UNROLL                                                                                  \
        for (int i = 0; i < SIDE; i++) {                                                           \
          *(line *)take_step(&target, to.row_stride) = lines[turns % 2][i];                        \
        }                                                                                          \
      }                                                                                            \
    }                                                                                              \
  }

// NOLINTEND(bugprone-macro-parentheses)

#define ONE_PAIR(i) a[i], b[i]
#define FOUR_PAIRS(i) ONE_PAIR(i), ONE_PAIR((i) + 1), ONE_PAIR((i) + 2), ONE_PAIR((i) + 3)
#define EIGHT_PAIRS(i) FOUR_PAIRS(i), FOUR_PAIRS((i) + 4)

enum {
  // As in pixels, points and complex numbers.
  MOST_WAYS = 4,
  // Every instruction set interleaves vectors of this size in one step.
  SQUARE_BYTES = 16,
};

// A word may be four bytes that lie anywhere.
typedef uint8_t byte;
typedef uint32_t word __attribute__((aligned(1)));
typedef uint64_t twin;

DEFINE_WEAVING(byte)
DEFINE_WEAVING(half)
DEFINE_WEAVING(word)
DEFINE_WEAVING(twin)
DEFINE_TRANSPOSING(byte, EIGHT_PAIRS)
DEFINE_TRANSPOSING(half, FOUR_PAIRS)
DEFINE_TRANSPOSING(twin, ONE_PAIR)

bool KERNEL(weave)(iq_grid to, iq_grid from, int64_t rows, int64_t columns, int size) {
  static const struct {
    void (*interleave)(void *to, iq_rows from, int64_t count, int64_t ways);
    void (*pick)(iq_grid to, iq_grid from, int64_t rows, int64_t count);
    void (*transpose)(iq_grid to, iq_grid from, int64_t rows, int64_t columns);
  } by_power[] = {{interleave_any_byte, pick_any_byte, transpose_byte},
                  {interleave_any_half, pick_any_half, transpose_half},
                  {interleave_any_word, pick_any_word},
                  {interleave_any_twin, pick_any_twin, transpose_twin}};
  int power = __builtin_ctz((unsigned)size);
  bool transposes = from.row_stride == size;
  if (transposes && columns > 1 && columns <= MOST_WAYS && to.row_stride == columns * size) {
    by_power[power].interleave(to.data, (iq_rows){from.data, from.column_stride}, rows, columns);
  } else if (from.column_stride >= -size && from.column_stride <= MOST_WAYS * size &&
             (from.column_stride & (size - 1)) == 0) {
    by_power[power].pick(to, from, rows, columns);
  } else if (transposes && by_power[power].transpose &&
             iq_min(rows, columns) * size >= SQUARE_BYTES) {
    by_power[power].transpose(to, from, rows, columns);
  } else {
    return false;
  }
  return true;
}
