// Floats that are rounded to 16-bit integers on both sides, two to a word. Each row and each column
// is scaled to a length at which, by the Cauchy-Schwarz inequality, no 32-bit sum can overflow.
//
// A row of a convolution is a window, so its result depends on nothing outside the window. Each
// input is first multiplied by a factor, the size of the weights that meet it, and these are
// divided by that. An input that is large only in its units then takes no bits from the others.
#include "kernels/gemm/format.h"

#ifdef IQ_SIMD_I16
#define TILE_DOT v_dot_i16
#include "kernels/gemm/tile.h"

enum {
  // The weights' parameters. The depth is so many runs of adjacent channels.
  CHANNELS,
  RUNS,
  WORDS,

  STEP = 2 * SIMD_WIDTH, // floats for a vector of words
  SHORT_VECTORS = 4,     // in a row that is narrowed without loops
  // The error grows with the square root of the depth, and here is a third of bf16's.
  MOST_CHANNELS = 1 << 14,
  // Costs, in the time that one f32 product takes longer than one of integers.
  ROW_COST = 100 * SIMD_WIDTH,
  SHORT_ROW_COST = 10 * SIMD_WIDTH,
  INPUT_COST = 2 * SIMD_WIDTH,
  OUTPUT_COST = 8,
  EVEN_SPREAD = 16,
};

// With one instruction for the multiply and the add, smaller layers gain.
#ifdef IQ_SIMD_VNNI
#define HAS_FUSED_DOT true
#else
#define HAS_FUSED_DOT false
#endif

#define LARGEST_LEVEL 32766.0F
#define LARGEST_WEIGHT 0x1p60F
#define LEAST_DIVISOR 0x1p-100F
// Outside these, a row's squares have overflowed or lost their precision.
#define LEAST_ENERGY 0x1p-90F
#define MOST_ENERGY 0x1p126F
// Factors are this much larger, so that small inputs times them do not underflow.
#define FACTOR_UNIT 0x1p12F

// ---- The weights ----

static bool are_moderate(const float *elements, int64_t count) {
  vi are = v_splat_integer(-1);
  for (int64_t i = 0; i < count; i += SIMD_WIDTH) {
    are &= v_abs(v_load_some(elements + i, active_at(i, count))) < LARGEST_WEIGHT;
  }
  return v_sum(v_from_integers(are)) == -SIMD_WIDTH;
}

// Of narrowing a row and scaling its sums.
static int64_t row_cost(const iq_gemm_source *source) {
  const int64_t channels = source->channels;
  const bool is_one_run = source->count == channels * source->columns;
  if (is_one_run && HAS_FUSED_DOT) {
    return (channels <= SHORT_VECTORS * SIMD_WIDTH ? SHORT_ROW_COST : ROW_COST / 2) +
           (INPUT_COST * iq_round_up(channels, SIMD_WIDTH) + OUTPUT_COST * source->columns) / 2;
  }
  return ROW_COST + INPUT_COST * iq_round_up(channels, STEP) + OUTPUT_COST * source->columns;
}

static bool takes(const iq_gemm_source *source) {
  int64_t channels = source->channels;
  return source->type == IQ_F32 && source->precision == IQ_PRECISION_I16 &&
         channels > IQ_PLANAR_CHANNELS && channels <= MOST_CHANNELS &&
         channels * source->columns > row_cost(source) &&
         (!source->elements || are_moderate(source->elements, source->count));
}

static size_t scales_bytes(const iq_weights *weights) {
  return iq_align((size_t)weights->columns * 4);
}

// The extra memory holds the factors, in runs that are padded to whole words, and then the scales.
static void lay_out(iq_weights *weights, const iq_gemm_source *source) {
  int64_t runs = source->depth / source->channels;
  weights->depth = runs * iq_divide_up(source->channels, 2);
  weights->parameters[CHANNELS] = (uint32_t)source->channels;
  weights->parameters[RUNS] = (uint32_t)runs;
  weights->parameters[WORDS] = (uint32_t)weights->depth;
  KERNEL(lay_out_words)(weights, source);
  weights->extra_bytes = iq_align((size_t)(2 * weights->depth + STEP) * 4) + scales_bytes(weights);
  weights->depth = source->depth;
}

IQ_INLINE float *factors_of(const iq_weights *weights) {
  return (float *)(weights->data - weights->extra_bytes);
}

// What takes vectors of these squared lengths and largest squares to the greatest length allowed.
// That is the root of 2^31, less what rounding the sums of squares and then the levels can add.
IQ_INLINE vf gains_for(vf energies, vf peaks, int64_t depth) {
  const float length = (46300 - sqrtf((float)depth) / 2) / (1 + (float)depth * 0x1p-24F);
  const float ratio = length / LARGEST_LEVEL;
  return length / v_sqrt(v_max(energies, peaks * (ratio * ratio)));
}

// One vector of columns of the floats.
static iq_rows strip_of(const iq_weights *floats, int64_t first_word, int64_t column) {
  int64_t index = column / floats->panel_columns;
  const iq_panels panel = iq_weights_select(floats, index, index + 1);
  ptrdiff_t stride = iq_round_up(panel.columns, SIMD_WIDTH) * 4;
  return (iq_rows){panel.data + first_word * stride + 4 * (column - index * panel.width), stride};
}

// Adds the magnitudes to the factors, with an equal say for each column. Returns the columns'
// sizes.
static vf add_factors(const iq_weights *weights, iq_rows strip) {
  vf sizes = v_splat(LEAST_DIVISOR);
  for (int64_t i = 0; i < weights->depth; i++) {
    sizes += v_abs(v_load(element_at(strip, i, 0, 4)));
  }
  const vf shares = FACTOR_UNIT / sizes;
  const int64_t channels = weights->parameters[CHANNELS];
  float *factors = factors_of(weights);
  for (int64_t run = 0; run < weights->parameters[RUNS]; run++, factors += channels % 2) {
    for (int64_t i = 0; i < channels; i++, strip.data += strip.stride) {
      *factors++ += v_sum(v_abs(v_load(strip.data)) * shares);
    }
  }
  return sizes;
}

// At most 1.
IQ_INLINE vf balanced(const char *floats, vf shares, float factor) {
  return v_load(floats) * shares / (factor > LEAST_DIVISOR ? factor : LEAST_DIVISOR);
}

// Returns the scales.
static vf round_strip(const iq_weights *weights, iq_rows strip, vf sizes, char *to) {
  const int64_t channels = weights->parameters[CHANNELS];
  const int64_t padded = iq_round_up(channels, 2);
  const float *factors = factors_of(weights);
  const vf shares = FACTOR_UNIT / sizes;
  vf energies = v_splat(LEAST_ENERGY);
  vf peaks = v_splat(0);
  for (int64_t run = 0; run < weights->parameters[RUNS]; run++) {
    for (int64_t i = 0; i < channels; i++) {
      vf value =
          balanced(element_at(strip, run * channels + i, 0, 4), shares, factors[run * padded + i]);
      energies = v_fma(value, value, energies);
      peaks = v_max(value * value, peaks);
    }
  }
  const vf gains = gains_for(energies, peaks, weights->depth);
  for (int64_t run = 0; run < weights->parameters[RUNS]; run++) {
    for (int64_t i = 0; i < channels; i += 2, factors += 2, to += strip.stride) {
      const char *from = element_at(strip, run * channels + i, 0, 4);
      vf low = balanced(from, shares, factors[0]);
      vf high = i + 1 < channels ? balanced(from + strip.stride, shares, factors[1]) : v_splat(0);
      v_store(to, (vf)(((vu)v_round(low * gains) & 0xffff) | (vu)v_round(high * gains) << 16));
    }
  }
  return sizes / (gains * FACTOR_UNIT);
}

static bool are_even(const float *sizes, int64_t count) {
  float least = INFINITY;
  float most = 0;
  for (int64_t i = 0; i < count; i++) {
    least = sizes[i] > LEAST_DIVISOR && sizes[i] < least ? sizes[i] : least;
    most = sizes[i] > most || isnan(sizes[i]) ? sizes[i] : most;
  }
  return most > 1 / LARGEST_WEIGHT && most < LARGEST_WEIGHT && most < EVEN_SPREAD * least;
}

static bool narrow(iq_weights *weights, const iq_weights *floats, int64_t first_word) {
  memset(factors_of(weights), 0, weights->extra_bytes);
  weights->scales = (float *)(weights->data - scales_bytes(weights));
  for (int64_t i = 0; i < weights->columns; i += SIMD_WIDTH) {
    v_store(weights->scales + i, add_factors(weights, strip_of(floats, first_word, i)));
  }
  bool is_even = are_even(weights->scales, weights->columns);
  for (int64_t i = 0; i < weights->columns; i += SIMD_WIDTH) {
    vf scales = round_strip(weights, strip_of(floats, first_word, i), v_load(weights->scales + i),
                            strip_of(weights, 0, i).data);
    v_store(weights->scales + i, scales);
  }
  return is_even;
}

// ---- The rows ----

// A row's words are followed by its scale, which is NaN if the row was refused.
IQ_INLINE ptrdiff_t row_bytes(const iq_weights *weights) {
  // A later run starts within a vector, so its last store reaches further.
  int64_t after = weights->parameters[RUNS] > 1 ? VECTOR_BYTES : 4;
  return iq_round_up(4 * (int64_t)weights->parameters[WORDS] + after, VECTOR_BYTES);
}

static size_t scratch_bytes(const iq_weights *weights, int64_t rows) {
  return (size_t)(rows * row_bytes(weights));
}

// How the floats of every row lie.
typedef struct row_form {
  int64_t channels;
  int64_t runs;
  const int32_t *offsets;
  const float *factors;
  ptrdiff_t ahead;   // to the row that is fetched meanwhile
  int short_vectors; // if not 0, a constant: the row is one run of so many vectors
  vf short_factors[SHORT_VECTORS];
} row_form;

IQ_INLINE const float *run_at(row_form is, const char *row, int64_t run) {
  return (const float *)(row + (is.offsets ? is.offsets[run * is.channels] : 0));
}

// Two vectors of inputs times their factors, with zeros after the first `count`.
IQ_INLINE void load_step(vf values[2], const float *from, const float *factors, int64_t count) {
  values[0] = v_load_some(from, active_at(0, count)) * v_load(factors);
  values[1] = count > SIMD_WIDTH ? v_load_some(from + SIMD_WIDTH, active_at(SIMD_WIDTH, count)) *
                                       v_load(factors + SIMD_WIDTH)
                                 : v_splat(0);
}

IQ_INLINE void add_squares(vf sums[2], const float *from, const float *factors, int64_t count) {
  vf values[2];
  load_step(values, from, factors, count);
  sums[0] = v_fma(values[0], values[0], sums[0]);
  sums[1] = v_fma(values[1], values[1], sums[1]);
}

// The elements add up to the row's squared length, and the largest bounds any one square.
IQ_INLINE vf measure_row(row_form is, const char *row) {
  vf sums[4] = {{0}};
  for (int64_t run = 0; run < is.runs; run++, is.factors += iq_round_up(is.channels, 2)) {
    const float *from = run_at(is, row, run);
    int64_t i = 0;
    for (; i + 2 * STEP <= is.channels; i += 2 * STEP) {
      add_squares(sums, from + i, is.factors + i, STEP);
      add_squares(sums + 2, from + i + STEP, is.factors + i + STEP, STEP);
    }
    for (; i < is.channels; i += STEP) {
      add_squares(sums, from + i, is.factors + i, is.channels - i);
    }
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

IQ_INLINE void round_step(int16_t *to, const float *from, const float *factors, int64_t count,
                          float gain) {
  vf values[2];
  load_step(values, from, factors, count);
  v_store(to, v_pack_i16(v_round(values[0] * gain), v_round(values[1] * gain)));
}

// What is stored past the end of a run is overwritten by the next.
IQ_INLINE void round_row(row_form is, const char *row, float gain, int16_t *to) {
  const int64_t padded = iq_round_up(is.channels, 2);
  for (int64_t run = 0; run < is.runs; run++, is.factors += padded, to += padded) {
    const float *from = run_at(is, row, run);
    int64_t i = 0;
    for (; i + STEP <= is.channels; i += STEP) {
      __builtin_prefetch((const char *)(from + i) + is.ahead, 0, 2);
      round_step(to + i, from + i, is.factors + i, STEP, gain);
    }
    if (i < is.channels) {
      round_step(to + i, from + i, is.factors + i, is.channels - i, gain);
    }
  }
}

static bool is_zero(row_form is, const char *row) {
  vi any = {0};
  for (int64_t run = 0; run < is.runs; run++) {
    for (int64_t i = 0; i < is.channels; i += SIMD_WIDTH) {
      any |= v_load_some(run_at(is, row, run) + i, active_at(i, is.channels)) != 0;
    }
  }
  return v_sum(v_from_integers(any)) == 0;
}

IQ_INLINE vf load_short(const row_form *is, const char *row, int index) {
  const char *from = row + index * VECTOR_BYTES;
  return index >= is->short_vectors ? v_splat(0)
         : index + 1 < is->short_vectors
             ? v_load(from) * is->short_factors[index]
             : v_load_part(from, (int)is->channels - index * SIMD_WIDTH) * is->short_factors[index];
}

IQ_INLINE vf measure_short_row(const row_form *is, const char *row) {
  vf sum = {0};
  IQ_UNROLL
  for (int i = 0; i < is->short_vectors; i++) {
    vf value = load_short(is, row, i);
    sum = i ? v_fma(value, value, sum) : value * value;
  }
  return sum;
}

IQ_INLINE void round_short_row(const row_form *is, const char *row, float gain, char *to) {
  IQ_UNROLL
  for (int i = 0; i < is->short_vectors; i += 2) {
    vi high = i + 1 < is->short_vectors ? v_round(load_short(is, row, i + 1) * gain) : (vi){0};
    v_store(to + i / 2 * VECTOR_BYTES, v_pack_i16(v_round(load_short(is, row, i) * gain), high));
  }
}

// Each row's squared length, and a bound on its largest square. A short row has so small an error
// that the first will do for both.
IQ_INLINE vf measure_rows(const row_form *is, const char *const *rows, int count, vf *out_peaks) {
  vf parts[SIMD_WIDTH];
  if (is->short_vectors) {
    IQ_UNROLL
    for (int i = 0; i < SIMD_WIDTH; i++) {
      parts[i] = i < count ? measure_short_row(is, rows[i]) : v_splat(1);
    }
    IQ_UNROLL
    for (int width = SIMD_WIDTH / 2; width > 0; width /= 2) {
      IQ_UNROLL
      for (int i = 0; i < width; i++) {
        parts[i] = v_add_pairs(parts[2 * i], parts[2 * i + 1]);
      }
    }
    return *out_peaks = parts[0];
  }
  for (int i = 0; i < SIMD_WIDTH; i++) {
    parts[i] = i < count ? measure_row(*is, rows[i]) : v_splat(1);
  }
  v_transpose(parts);
  vf energies = *out_peaks = parts[0];
  IQ_UNROLL
  for (int i = 1; i < SIMD_WIDTH; i++) {
    energies += parts[i];
    *out_peaks = v_max(parts[i], *out_peaks);
  }
  return energies;
}

// Up to a vector's worth of rows share the work across elements, the root and the divisions.
IQ_INLINE void prepare_some(const iq_weights *weights, const row_form *is, iq_left *left,
                            int64_t first, const char *const *rows, char *scratch) {
  const int count = active_at(first, left->rows);
  const ptrdiff_t stride = row_bytes(weights);
  const ptrdiff_t scale_offset = 4 * (ptrdiff_t)weights->parameters[WORDS];
  vf peaks;
  const vf energies = measure_rows(is, rows, count, &peaks);
  const vi fit = (energies > LEAST_ENERGY) & (energies < MOST_ENERGY);
  const vf gains = v_select(fit, gains_for(energies, peaks, weights->depth), v_splat(0));
  const vf scales = 1 / gains;
  char *to = scratch + first * stride;
  for (int i = 0; i < count; i++, to += stride) {
    if (is->short_vectors) {
      round_short_row(is, rows[i], gains[i], to);
    } else {
      round_row(*is, rows[i], gains[i], (int16_t *)to);
    }
    *(float *)(to + scale_offset) = scales[i];
  }
  for (int i = 0; IQ_SELDOM(v_sum(v_from_integers(fit)) != -SIMD_WIDTH) && i < count; i++) {
    if (!fit[i]) {
      bool refuses = !is_zero(*is, rows[i]);
      *(float *)(scratch + (first + i) * stride + scale_offset) = refuses ? NAN : 0;
      left->has_refused_rows |= refuses;
      if (refuses && left->refusals) {
        left->refusals[first + i] = true;
      }
    }
  }
}

// `runs` and `short_vectors` are constant, but for a window's runs.
IQ_INLINE void prepare_all(const iq_weights *weights, iq_left *left, const int32_t *offsets,
                           int short_vectors, char *scratch) {
  row_form is = {weights->parameters[CHANNELS],
                 offsets ? weights->parameters[RUNS] : 1,
                 offsets,
                 factors_of(weights),
                 SIMD_WIDTH * left->stride,
                 short_vectors};
  IQ_UNROLL
  for (int i = 0; i < short_vectors; i++) {
    is.short_factors[i] = v_load(is.factors + i * SIMD_WIDTH);
  }
  cursor at = {&(iq_product){*left}, .left = left->data,
               .run_remaining = left->run_length ? left->run_length : INT64_MAX};
  for (int64_t first = 0; first < left->rows; first += SIMD_WIDTH) {
    const char *rows[SIMD_WIDTH];
    IQ_UNROLL
    for (int i = 0; i < SIMD_WIDTH; i += 4) {
      find_lines((form){4}, &at, rows + i);
    }
    prepare_some(weights, &is, left, first, rows, scratch);
  }
}

static void prepare(const iq_weights *weights, iq_left *left, char *scratch) {
  left->prepared = scratch;
  left->has_refused_rows = false;
  if (left->offsets) {
    prepare_all(weights, left, left->offsets, 0, scratch);
    return;
  }
  IQ_UNROLL
  for (int vectors = 1; vectors <= SHORT_VECTORS; vectors++) {
    if (iq_divide_up(weights->parameters[CHANNELS], SIMD_WIDTH) == vectors) {
      prepare_all(weights, left, NULL, vectors, scratch);
      return;
    }
  }
  prepare_all(weights, left, NULL, 0, scratch);
}

// ---- The product ----

IQ_INLINE void add_word(form is, tile sums, const char *const *lines, ptrdiff_t offset,
                        const char *weights) {
#if defined(IQ_SIMD_AVX2) && !defined(IQ_SIMD_VNNI)
  if (is.vectors == 2) {
    // Both multiplies before the adds is 4% faster, and needs the row's register for a product.
    const vf loaded[] = {v_load(weights), v_load(weights + VECTOR_BYTES)};
    IQ_UNROLL
    for (int i = 0; i < is.rows; i++) {
      vf word = v_broadcast(lines[i] + offset);
      vf products;
      __asm__("vpmaddwd %4, %2, %3\n\tvpmaddwd %5, %2, %2\n\tvpaddd %3, %0, %0\n\tvpaddd %2, %1, %1"
              : "+x"(sums[i][0]), "+x"(sums[i][1]), "+x"(word), "=&x"(products)
              : "x"(loaded[0]), "x"(loaded[1]));
    }
    return;
  }
#endif
  accumulate(is, sums, lines, offset, weights);
}

// Two words a turn halve the loop's own instructions.
IQ_INLINE void add_prepared_words(form is, tile sums, const char *const *lines, cursor *at) {
  const ptrdiff_t word_bytes = is.vectors * VECTOR_BYTES;
  const char *weights = at->weights;
  const char *prefetch = at->prefetch;
  ptrdiff_t step = at->prefetch_step;
  ptrdiff_t offset = 4 * (at->depth % 2);
  if (IQ_SELDOM(offset)) {
    add_word(is, sums, lines, 0, weights);
    weights += word_bytes;
  }
  for (ptrdiff_t end = 4 * at->depth; offset < end; offset += 8, weights += 2 * word_bytes) {
    add_word(is, sums, lines, offset, weights);
    prefetch_weights(is, &prefetch, step);
    add_word(is, sums, lines, offset + 4, weights + word_bytes);
    prefetch_weights(is, &prefetch, step);
  }
  at->prefetch = prefetch;
}

// The same steps in every form of tile, so that all give the same bits.
IQ_INLINE void scale_sums(form is, tile sums, const char *const *lines, const cursor *at,
                          int64_t first_column) {
  const iq_panels *right = &at->product->right;
  IQ_UNROLL
  for (int j = 0; j < is.vectors; j++) {
    int64_t column = first_column + j * SIMD_WIDTH;
    vf scales = v_load(right->scales + column);
    vf bias = right->bias ? v_load(right->bias + column) : v_splat(0);
    IQ_UNROLL
    for (int i = 0; i < is.rows; i++) {
      sums[i][j] = v_fma(v_from_integers((vi)sums[i][j]) * scales,
                         v_broadcast(lines[i] + 4 * at->depth), bias);
    }
  }
}

IQ_INLINE void multiply_short_tile(form is, cursor *at) {
  const char *lines[MAX_TILE_ROWS];
  find_lines(is, at, lines);
  tile sums;
  IQ_UNROLL
  for (int i = 0; i < is.rows * is.vectors; i++) {
    sums[i / is.vectors][i % is.vectors] = v_splat(0);
  }
  add_prepared_words(is, sums, lines, at);
  scale_sums(is, sums, lines, at, at->column);
  finish_tile(is, sums, at);
}

IQ_INLINE void multiply_across(int panels, cursor *at) {
  const form one = {1, TILE_VECTORS};
  const ptrdiff_t stride = at->product->right.stride;
  const char *weights = at->weights;
  tile sums = {{{0}}};
  for (int64_t word = 0; word < at->depth; word++, weights += 4 * PANEL_COLUMNS) {
    IQ_UNROLL
    for (int i = 0; i < panels; i++) {
      accumulate(one, sums + i, &at->left, 4 * word, weights + i * stride);
    }
  }
  IQ_UNROLL
  for (int i = 0; i < panels; i++) {
    scale_sums(one, sums + i, &at->left, at, at->column + i * PANEL_COLUMNS);
  }
  finish_tile((form){panels, TILE_VECTORS}, sums, at);
}

// The first row brings the panels into cache for the others.
static void sweep_across(cursor *at, int rows, int panels) {
  for (int row = 0; row < rows; row++) {
    if (panels == LONE_ROW_PANELS) {
      multiply_across(LONE_ROW_PANELS, &at[row]);
    } else {
      multiply_across(ACROSS_PANELS, &at[row]);
    }
  }
}

DEFINE_TILES(i16, multiply_short_tile, sweep_across)

static void multiply_levels(const iq_product *product, int64_t first, int64_t count) {
  const iq_weights *weights = product->right.weights;
  iq_product own = *product;
  own.left.data = (const char *)product->left.prepared + first * row_bytes(weights);
  own.left.stride = row_bytes(weights);
  own.left.rows = count;
  own.left.run_length = 0;
  own.right.depth = weights->parameters[WORDS];
  own.first_row += first;
  own.prefetch_word_bytes *= 2;
  multiply(&own);
}

// The rows are within one run.
static void multiply_floats(const iq_product *product, int64_t first, int64_t count) {
  const iq_weights *weights = product->right.weights;
  int64_t index = (product->right.data - weights->data) / product->right.stride;
  iq_product own = *product;
  own.left.data = iq_left_row(&product->left, first);
  own.left.rows = count;
  own.left.run_length = 0;
  own.right.weights = weights->floats;
  own.right.stride = (ptrdiff_t)weights->floats->panel_bytes;
  own.right.data = weights->floats->data + index * own.right.stride;
  own.first_row += first;
  KERNEL(gemm_f32).multiply(&own);
}

static bool is_refused(const iq_product *product, int64_t row) {
  const iq_weights *weights = product->right.weights;
  const char *words = (const char *)product->left.prepared + row * row_bytes(weights);
  return isnan(((const float *)words)[weights->parameters[WORDS]]);
}

static void multiply_rows(const iq_product *product) {
  const iq_left *left = &product->left;
  if (!left->has_refused_rows) {
    multiply_levels(product, 0, left->rows);
    return;
  }
  for (int64_t first = 0, end = 1; first < left->rows; first = end++) {
    bool refused = is_refused(product, first);
    while (end < left->rows && is_refused(product, end) == refused &&
           !(refused && left->run_length && end % left->run_length == 0)) {
      end++;
    }
    (refused ? multiply_floats : multiply_levels)(product, first, end - first);
  }
}

// The weights' depth counts floats, so a word has two operations for each that `spin` counts.
static double spin_pairs(int64_t repeats) {
  return 2 * spin(repeats);
}

const iq_gemm KERNEL(gemm_i16) = {takes,
                                  .arithmetic = IQ_I16,
                                  .input = IQ_F32,
                                  .word_elements = 1,
                                  .panel_columns = PANEL_COLUMNS,
                                  .tile_rows = TILE_ROWS(TILE_VECTORS),
                                  .cycle_operations = 3 * SIMD_WIDTH,
                                  .pools_rows = true,
                                  .lay_out = lay_out,
                                  .narrow = narrow,
                                  .scratch_bytes = scratch_bytes,
                                  .prepare = prepare,
                                  .multiply = multiply_rows,
                                  .spin = spin_pairs};
#else
const iq_gemm KERNEL(gemm_i16) = {NULL};
#endif
