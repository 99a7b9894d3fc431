// Exact int8 products at twice the speed on AVX2, by adding runs of words in 16 bits.
//
// vpmaddubsw multiplies the weights, stored with 128 added, by signed activations, and saturates
// only if a pair of activations is larger than 128. A run's sum may wrap on the way, and is right
// in the end if the true sum fits. By Cauchy and Schwarz it does, if the run's activations have a
// norm of at most 32767 over the weights' norm. Words that break either bound are taken out
// beforehand, and multiplied in 32 bits. Real activations have few of them.
#include "kernels/gemm/format.h"

#ifdef IQ_SIMD_SHORT_SUMS
#define TILE_SPIN(sum, operand) v_dot_short(sum, operand, operand)
#include "kernels/gemm/tile.h"

// The panels are those of plain int8. Their parameters are the norms of short and of long runs.
extern const iq_gemm KERNEL(gemm_int8);
extern const tile_set KERNEL(int8_tiles);

enum {
  RUN_LENGTHS = 2,
  LARGEST_PAIR = INT8_MAX,
  // With more than one outlier in this many words, the plain tile is quicker.
  WORDS_PER_OUTLIER = 4,
};

typedef struct outlier {
  int32_t row;
  int32_t word;
  int16_t even[2];
  int16_t odd[2];
} outlier;

// Each row is a series of runs. A run is the word at which its sums start, and then its own words.
typedef struct condensed {
  iq_rows rows;
  int run_words;
  outlier *outliers;       // by row
  int32_t *first_outliers; // for each row, and one past the last
} condensed;

typedef uint8_t vb __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vh __attribute__((vector_size(VECTOR_BYTES)));

// Each 16-bit element of the result sums two bytes of every word, so there are two norms to a
// column.
static void pack(iq_weights *weights, const iq_gemm_source *source, int64_t index, iq_grid from) {
  KERNEL(gemm_int8).pack(weights, source, index, from);
  const iq_panels panel = iq_weights_select(weights, index, index + 1);
  uint32_t *norms = weights->parameters;
  int64_t vectors = iq_divide_up(panel.columns, SIMD_WIDTH);
  __m256i largest[RUN_LENGTHS] = {{0}};
  for (int j = 0; j < vectors; j++) {
    vi earlier[2] = {{0}};
    for (int64_t first = 0; first < panel.depth; first += SIMD_WIDTH) {
      vi squares[2] = {{0}};
      for (int64_t word = first; word < iq_min(first + SIMD_WIDTH, panel.depth); word++) {
        __m256i bytes =
            (__m256i)((vb)v_load(panel.data + (word * vectors + j) * VECTOR_BYTES) ^ 0x80);
        __m256i sizes = _mm256_abs_epi8(bytes);
        for (int half = 0; half < 2; half++) {
          __m256i wide = half ? _mm256_unpackhi_epi8(sizes, (__m256i){0})
                              : _mm256_unpacklo_epi8(sizes, (__m256i){0});
          squares[half] += (vi)_mm256_madd_epi16(wide, wide);
        }
      }
      for (int half = 0; half < 2; half++) {
        largest[0] = _mm256_max_epi32(largest[0], (__m256i)squares[half]);
        earlier[half] = first / SIMD_WIDTH % 2 ? earlier[half] + squares[half] : squares[half];
        largest[1] = _mm256_max_epi32(largest[1], (__m256i)earlier[half]);
      }
    }
  }
  for (int i = 0; i < RUN_LENGTHS * SIMD_WIDTH; i++) {
    norms[i / SIMD_WIDTH] =
        (uint32_t)iq_max(norms[i / SIMD_WIDTH], ((vi)largest[i / SIMD_WIDTH])[i % SIMD_WIDTH]);
  }
}

IQ_INLINE bool are_adjacent(const int32_t *offsets) {
  __m256i gaps = (__m256i)((vi)v_load(offsets) - offsets[0] - (vi){0, 4, 8, 12, 16, 20, 24, 28});
  return _mm256_testz_si256(gaps, gaps);
}

// Words past the end are the zero point.
IQ_INLINE __m256i load_words(const iq_left *left, const char *row, int64_t word, int64_t depth) {
  const int32_t *offsets = left->offsets;
  if (word + SIMD_WIDTH <= depth && (!offsets || are_adjacent(offsets + word))) {
    return (__m256i)v_load(row + (offsets ? offsets[word] : 4 * word));
  }
  __m256i wanted = first_elements((int)iq_min(depth - word, SIMD_WIDTH));
  __m256i rest = _mm256_set1_epi8((char)left->zero_point);
  if (word >= depth) {
    return rest;
  }
  if (!offsets) {
    return _mm256_blendv_epi8(rest, _mm256_maskload_epi32((const int *)(row + 4 * word), wanted),
                              wanted);
  }
  __m256i places = _mm256_maskload_epi32(offsets + word, wanted);
  return _mm256_mask_i32gather_epi32(rest, (const int *)row, places, wanted, 1);
}

// Sums the even and the odd 16-bit elements, into the two halves of a word.
IQ_INLINE uint32_t add_halves(__m256i parts, bool saturates) {
  __m128i sum = _mm256_castsi256_si128(parts);
  IQ_UNROLL
  for (int step = 0; step < 3; step++) {
    __m128i other = step == 0   ? _mm256_extracti128_si256(parts, 1)
                    : step == 1 ? _mm_shuffle_epi32(sum, 0x4e)
                                : _mm_shuffle_epi32(sum, 0xb1);
    sum = saturates ? _mm_adds_epu16(sum, other) : _mm_add_epi16(sum, other);
  }
  return (uint32_t)_mm_cvtsi128_si32(sum);
}

// Marks the words to keep: those whose pairs are both within a limit that fits the budget.
IQ_INLINE void choose_words(const __m256i *sizes, int vectors, uint32_t budget, __m256i *out_kept) {
  for (int limit = LARGEST_PAIR;; limit = limit * 3 / 4) {
    __m256i squares = {0};
    IQ_UNROLL
    for (int j = 0; j < vectors; j++) {
      __m256i pairs = _mm256_maddubs_epi16(sizes[j], _mm256_set1_epi8(1));
      out_kept[j] = (__m256i)((vi)_mm256_subs_epu16(pairs, _mm256_set1_epi16((short)limit)) == 0);
      squares = _mm256_adds_epu16(squares, _mm256_maddubs_epi16(sizes[j] & out_kept[j], sizes[j]));
    }
    uint32_t norms = add_halves(squares, true);
    if (norms >> 16 <= budget && (norms & UINT16_MAX) <= budget) {
      return;
    }
  }
}

IQ_INLINE outlier *list_outliers(outlier *next, __m256i bytes, __m256i kept, int zero_point,
                                 int64_t row, int64_t first_word) {
  for (unsigned taken = ~(unsigned)_mm256_movemask_ps((__m256)kept) & 0xff; taken;
       taken &= taken - 1) {
    int word = __builtin_ctz(taken);
    *next = (outlier){(int32_t)row, (int32_t)first_word + word};
    for (int i = 0; i < 2; i++) {
      next->even[i] = (int16_t)(((vb)bytes)[4 * word + 2 * i] - zero_point);
      next->odd[i] = (int16_t)(((vb)bytes)[4 * word + 2 * i + 1] - zero_point);
    }
    next++;
  }
  return next;
}

// Returns the end of the row's outliers.
IQ_INLINE outlier *condense_row(int vectors, const iq_left *left, const char *from, char *to,
                                int64_t row, int64_t depth, uint32_t norm, outlier *next) {
  // A saturated sum of squares must never pass.
  uint32_t budget = (uint32_t)iq_min(INT16_MAX * INT16_MAX / iq_max(norm, 1), UINT16_MAX - 1);
  __m256i zero_point = _mm256_set1_epi8((char)left->zero_point);
  for (int64_t word = 0; word < depth;
       word += vectors * SIMD_WIDTH, to += 4 + vectors * VECTOR_BYTES) {
    __m256i bytes[RUN_LENGTHS];
    __m256i sizes[RUN_LENGTHS];
    __m256i kept[RUN_LENGTHS];
    IQ_UNROLL
    for (int j = 0; j < vectors; j++) {
      bytes[j] = load_words(left, from, word + j * SIMD_WIDTH, depth);
      sizes[j] = _mm256_subs_epu8(bytes[j], zero_point) | _mm256_subs_epu8(zero_point, bytes[j]);
    }
    choose_words(sizes, vectors, budget, kept);
    vh excess = {0};
    IQ_UNROLL
    for (int j = 0; j < vectors; j++) {
      __m256i values = _mm256_sub_epi8(bytes[j], zero_point) & kept[j];
      v_store(to + 4 + j * VECTOR_BYTES, (vf)values);
      excess -= (vh)_mm256_maddubs_epi16(_mm256_set1_epi8(INT8_MIN), values);
      next = list_outliers(next, bytes[j], kept[j], left->zero_point, row, word + j * SIMD_WIDTH);
    }
    uint32_t start = add_halves((__m256i)excess, false);
    memcpy(to, &start, sizeof start);
  }
  return next;
}

static outlier *condense_either(const condensed *into, const iq_left *left, const char *from,
                                int64_t row, int64_t depth, const uint32_t *norms, outlier *next) {
  char *to = element_at(into->rows, row, 0, 0);
  return into->run_words == SIMD_WIDTH
             ? condense_row(1, left, from, to, row, depth, norms[0], next)
             : condense_row(2, left, from, to, row, depth, norms[1], next);
}

static size_t row_bytes(int64_t depth) {
  return (size_t)iq_divide_up(depth, 2 * SIMD_WIDTH) * 2 * (4 + VECTOR_BYTES);
}

static size_t scratch_bytes(const iq_weights *weights, int64_t rows) {
  int64_t depth = weights->depth;
  size_t outliers = (size_t)(rows * depth / WORDS_PER_OUTLIER + 2 * depth);
  return KERNEL(gemm_int8).scratch_bytes(weights, rows) + sizeof(condensed) +
         (size_t)(rows + 1) * 4 + (size_t)rows * row_bytes(depth) + outliers * sizeof(outlier);
}

// Long runs save about as much time as one outlier in this many words costs.
enum {
  LONG_RUN_WORDS_PER_OUTLIER = 50
};

static void prepare(const iq_weights *weights, iq_left *left, char *scratch) {
  KERNEL(gemm_int8).prepare(weights, left, scratch);
  int64_t depth = weights->depth;
  const uint32_t *norms = weights->parameters;
  condensed *into = (condensed *)(scratch + KERNEL(gemm_int8).scratch_bytes(weights, left->rows));
  into->first_outliers = (int32_t *)(into + 1);
  into->rows =
      (iq_rows){(char *)(into->first_outliers + left->rows + 1), (ptrdiff_t)row_bytes(depth)};
  into->outliers = (outlier *)element_at(into->rows, left->rows, 0, 0);
  const char *sample = iq_left_row(left, left->rows / 2);
  into->run_words = SIMD_WIDTH;
  const outlier *with_short = condense_either(into, left, sample, 0, depth, norms, into->outliers);
  into->run_words = 2 * SIMD_WIDTH;
  const outlier *with_long = condense_either(into, left, sample, 0, depth, norms, into->outliers);
  into->run_words =
      (with_long - with_short) * LONG_RUN_WORDS_PER_OUTLIER > depth ? SIMD_WIDTH : 2 * SIMD_WIDTH;
  left->prepared = NULL;
  outlier *next = into->outliers;
  for (int64_t row = 0; row < left->rows; row++) {
    into->first_outliers[row] = (int32_t)(next - into->outliers);
    next = condense_either(into, left, iq_left_row(left, row), row, depth, norms, next);
    if (next - into->outliers > (row + 1) * depth / WORDS_PER_OUTLIER + depth) {
      return;
    }
  }
  into->first_outliers[left->rows] = (int32_t)(next - into->outliers);
  // The allowance for a bad start must not let a few rows of outliers through.
  left->prepared = (next - into->outliers) * WORDS_PER_OUTLIER > left->rows * depth ? NULL : into;
}

IQ_INLINE void sum_tile(int rows, int vectors, cursor *at, int64_t row, char *totals) {
  const condensed *left = at->product->left.prepared;
  const char *lines[MAX_TILE_ROWS];
  const char *next = element_at(left->rows, row, 0, 0);
  IQ_UNROLL
  for (int i = 0; i < rows; i++) {
    lines[i] = take_step(&next, left->rows.stride);
  }
  const char *weights = at->weights;
  const char *prefetch = at->prefetch;
  ptrdiff_t step = at->prefetch_step;
  ptrdiff_t offset = 0;
  for (int64_t rest = at->product->right.depth; rest > 0; rest -= left->run_words) {
    tile sums;
    IQ_UNROLL
    for (int i = 0; i < rows * vectors; i++) {
      sums[i / vectors][i % vectors] = v_broadcast(lines[i / vectors] + offset);
    }
    ptrdiff_t end = offset + 4 + 4 * iq_min(rest, left->run_words);
    for (offset += 4; offset < end; offset += 4) {
      // Or compilers count for each row, and the core cannot take that many instructions.
      __asm__("" : "+r"(offset));
      vf loaded[] = {v_load(weights), v_load(weights + (vectors - 1) * VECTOR_BYTES)};
      IQ_UNROLL
      for (int i = 0; i < rows * vectors; i++) {
        vf *sum = &sums[i / vectors][i % vectors];
        *sum = v_dot_short(*sum, v_broadcast(lines[i / vectors] + offset), loaded[i % vectors]);
      }
      weights += vectors * VECTOR_BYTES;
      __builtin_prefetch(take_step(&prefetch, step), 0, 2);
    }
    IQ_UNROLL
    for (int i = 0; i < rows * vectors; i++) {
      vu wide =
          (vu)_mm256_madd_epi16((__m256i)sums[i / vectors][i % vectors], _mm256_set1_epi16(1));
      v_store(totals + i * VECTOR_BYTES, (vf)((vu)v_load(totals + i * VECTOR_BYTES) + wide));
    }
  }
  at->prefetch = prefetch;
}

typedef void tile_function(cursor *at, int64_t row, char *totals);

// clang-format off
#define EACH_SHORT_FORM(X) \
  X(1, 1) X(1, 2) X(1, 3) X(1, 4) X(1, 5) X(1, 6) X(1, 7) X(1, 8) \
  X(2, 1) X(2, 2) X(2, 3) X(2, 4) X(2, 5) X(2, 6)
// clang-format on
#define INSTANCE(vectors, rows)                                                                    \
  static void sum_##vectors##_##rows(cursor *at, int64_t row, char *totals) {                      \
    sum_tile(rows, vectors, at, row, totals);                                                      \
  }
#define ENTRY(vectors, rows) sum_##vectors##_##rows,

EACH_SHORT_FORM(INSTANCE)

// Stores the sums of each row's outliers. They stay in registers until the row changes, because
// adding to memory would make each outlier wait for the one before.
static void store_outliers(const cursor *at, iq_rows totals, int64_t row, int64_t rows) {
  const condensed *left = at->product->left.prepared;
  const outlier *end = left->outliers + left->first_outliers[row + rows];
  const char *panel = at->weights;
  ptrdiff_t last = totals.stride - VECTOR_BYTES;
  vi sums[2] = {{0}};
  vi previous = {0};
  for (const outlier *each = left->outliers + left->first_outliers[row]; each < end; each++) {
    const char *weights = panel + each->word * totals.stride;
    char *total = element_at(totals, each->row - row, 0, 0);
    vi current = (vi)v_broadcast(&each->row);
    vf even = v_broadcast(each->even);
    vf odd = v_broadcast(each->odd);
    IQ_UNROLL
    for (int j = 0; j < 2; j++) {
      vf before = (vf)(sums[j] & (current == previous));
      sums[j] = (vi)v_dot_wide(before, even, odd, v_load(weights + j * last));
      v_store(total + j * last, (vf)sums[j]);
    }
    previous = current;
  }
}

static void add_short_sums(cursor *at, iq_rows totals, int64_t row, int64_t tiles, int height) {
  static tile_function *const all[] = {EACH_SHORT_FORM(ENTRY)};
  memset(totals.data, 0, (size_t)(tiles * height * totals.stride));
  store_outliers(at, totals, row, tiles * height);
  tile_function *sum = all[(totals.stride / VECTOR_BYTES - 1) * MAX_TILE_ROWS + height - 1];
  for (int64_t i = 0; i < tiles; i++) {
    sum(at, row + i * height, element_at(totals, i * height, 0, 0));
  }
}

static void multiply(const iq_product *product) {
  KERNEL(sweep)(&KERNEL(int8_tiles), product, product->left.prepared ? add_short_sums : NULL);
}

// Condensing a row costs about as much as one panel saves.
static bool takes(const iq_gemm_source *source) {
  return KERNEL(gemm_int8).takes(source) && source->columns > PANEL_COLUMNS && source->channels > 0;
}

static void lay_out(iq_weights *weights, const iq_gemm_source *source) {
  KERNEL(gemm_int8).lay_out(weights, source);
}

const iq_gemm KERNEL(gemm_short_sums) = {takes,
                                         .arithmetic = IQ_I8,
                                         .input = IQ_U8,
                                         TILE_FIELDS(4),
                                         .packs_any_layout = true,
                                         .lay_out = lay_out,
                                         .pack = pack,
                                         .scratch_bytes = scratch_bytes,
                                         .prepare = prepare,
                                         .multiply = multiply,
                                         .spin = spin};
#else
const iq_gemm KERNEL(gemm_short_sums) = {NULL};
#endif
