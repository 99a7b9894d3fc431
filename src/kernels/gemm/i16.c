// Floats that are rounded to 16-bit integers on both sides, two to a word. Each row and each column
// is scaled to a length at which, by the Cauchy-Schwarz inequality, no 32-bit sum can overflow.
//
// A row of a convolution is a window, so its result depends on nothing outside the window. Each
// input is first multiplied by a factor, the size of the weights that meet it, and these are
// divided by that. An input that is large only in its units then takes no bits from the others.
#include "kernels/gemm/i16.h"

#ifdef IQ_SIMD_I16
#define TILE_DOT v_dot_i16
#include "kernels/gemm/tile.h"

enum {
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

#define LARGEST_WEIGHT 0x1p60F
#define LEAST_DIVISOR 0x1p-100F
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

// ---- The product ----

static size_t scratch_bytes(const iq_weights *weights, int64_t rows) {
  return (size_t)(rows * row_bytes(weights));
}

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
                                  .prepare = KERNEL(narrow_rows),
                                  .multiply = multiply_rows,
                                  .spin = spin_pairs};
#else
const iq_gemm KERNEL(gemm_i16) = {NULL};
#endif
