// Unsigned bytes times signed bytes, four to a word, with a scale and a zero point for each column.
#define TILE_DOT v_dot_i8
#include "kernels/gemm/tile.h"

static bool takes(const iq_gemm_source *source) {
  return source->type != IQ_F32 && source->has_bytes && !source->block;
}

static size_t array_bytes(const iq_weights *weights) {
  return iq_align((size_t)weights->columns * 4);
}

// The extra memory holds a byte for each of the depth, which is 1 unless that is padding. The
// columns' three arrays follow.
static void lay_out(iq_weights *weights, const iq_gemm_source *source) {
  KERNEL(lay_out_words)(weights, source);
  weights->extra_bytes = iq_align((size_t)weights->depth * 4) + 3 * array_bytes(weights);
}

static void fill_extra(iq_weights *weights, const iq_gemm_source *source, uint8_t flip) {
  char *ones = memset(weights->data - weights->extra_bytes, 0, weights->extra_bytes);
  for (int64_t i = 0; i < source->depth; i += iq_round_up(source->channels, 4)) {
    memset(ones + i, 1, (size_t)source->channels);
  }
  weights->scales = (float *)(weights->data - 3 * array_bytes(weights));
  weights->sums = (int32_t *)(weights->data - 2 * array_bytes(weights));
  int32_t *zero_points = (int32_t *)(weights->data - array_bytes(weights));
  const iq_gemm_source own = *source;
  int32_t any = 0;
  for (int64_t i = 0; i < own.columns; i++) {
    weights->scales[i] = *(float *)cell_at(own.scales, 0, i);
    any |= zero_points[i] = (*(uint8_t *)cell_at(own.zero_points, 0, i) ^ flip ^ 0x80) - 0x80;
  }
  weights->zero_points = any ? zero_points : NULL;
}

static void pack_rows(char *to, iq_rows from, int64_t depth, int64_t columns, uint8_t flip) {
  for (int64_t row = 0; row < depth; row += 4) {
    for (int64_t column = 0; column < columns; column += SIMD_WIDTH, to += VECTOR_BYTES) {
      vu words = {0};
      IQ_UNROLL
      for (int i = 0; i < 4; i++) {
        if (row + i < depth) {
          vu bytes =
              (vu)v_load_bytes(element_at(from, row + i, column, 1), active_at(column, columns));
          words |= (bytes ^ flip) << 8 * i;
        }
      }
      v_store(to, (vf)(words ^ IQ_WEIGHTS_FLIP * 0x01010101U));
    }
  }
}

static void sum_columns(int32_t *sums, const char *panel, int64_t depth, int columns) {
  int vectors = (columns + SIMD_WIDTH - 1) / SIMD_WIDTH;
  vf ones = (vf)((vu){0} + (1U + IQ_INT8_BIAS) * 0x01010101U);
  for (int j = 0; j < vectors; j++) {
    vf sum = v_splat(0);
    for (int64_t word = 0; word < depth; word++) {
      sum = v_dot_i8(sum, ones, v_load(panel + (word * vectors + j) * VECTOR_BYTES));
    }
    v_store(sums + j * SIMD_WIDTH, sum);
  }
}

static void pack(iq_weights *weights, const iq_gemm_source *source, int64_t index, iq_grid from) {
  uint8_t flip = source->type == IQ_U8 ? 0x80 : 0;
  if (index == 0) {
    fill_extra(weights, source, flip);
  }
  const iq_panels panel = iq_weights_select(weights, index, index + 1);
  if (from.column_stride == 1) {
    pack_rows(panel.data, (iq_rows){from.data, from.row_stride}, source->depth, panel.columns,
              flip);
  } else {
    from.row_stride *= 4;
    KERNEL(pack_words)(&panel, from, flip ^ IQ_WEIGHTS_FLIP);
  }
  sum_columns(weights->sums + index * panel.width, panel.data, panel.depth, (int)panel.columns);
}

// How many words from `word` on lie side by side, up to a vector's worth.
IQ_INLINE int adjacent_words(const int32_t *offsets, int64_t word, int64_t depth) {
  int active = active_at(word, depth);
  int count = offsets ? 1 : active;
  while (count < active && offsets[word + count] == offsets[word] + 4 * count) {
    count++;
  }
  return count;
}

// Not unrolled, so that the compiler sees a reduction and halves the vector.
IQ_INLINE uint32_t add_elements(vf vector) {
  uint32_t parts[SIMD_WIDTH];
  memcpy(parts, &vector, sizeof parts);
  uint32_t total = 0;
  for (int i = 0; i < SIMD_WIDTH; i++) {
    total += parts[i];
  }
  return total;
}

// Rows are summed together, so that they share the search for adjacent words.
enum {
  SUMMED_ROWS = 32
};

// Less IQ_INT8_BIAS for each byte that counts.
static void sum_some_rows(uint32_t *sums, const char *const *rows, int64_t count,
                          const int32_t *offsets, const uint8_t *ones, int64_t depth) {
  vf totals[SUMMED_ROWS];
  memset(totals, 0, (size_t)count * sizeof *totals);
  for (int64_t word = 0; word < depth;) {
    int active = adjacent_words(offsets, word, depth);
    ptrdiff_t offset = offsets ? offsets[word] : 4 * word;
    vu weights = (vu)v_load_some(ones + 4 * word, active) ^ IQ_WEIGHTS_FLIP * 0x01010101U;
    for (int64_t i = 0; i < count; i++) {
      totals[i] = v_dot_i8(totals[i], v_load_some(rows[i] + offset, active), (vf)weights);
    }
    word += active;
  }
  for (int64_t i = 0; i < count; i++) {
    sums[i] = add_elements(totals[i]);
  }
}

// Each row's sum, less the zero point, of the bytes where `ones` holds 1.
static void sum_rows(int32_t *sums, const iq_left *left, const uint8_t *ones, int64_t depth) {
  const char *rows[SUMMED_ROWS] = {(const char *)ones};
  uint32_t some[SUMMED_ROWS];
  sum_some_rows(some, rows, 1, NULL, ones, depth);
  uint32_t bytes = (uint32_t)((int32_t)some[0] / (1 - IQ_INT8_BIAS));
  for (int64_t first = 0; first < left->rows; first += SUMMED_ROWS) {
    int64_t count = iq_min(SUMMED_ROWS, left->rows - first);
    for (int64_t i = 0; i < count; i++) {
      rows[i] = iq_left_row(left, first + i);
    }
    sum_some_rows(some, rows, count, left->offsets, ones, depth);
    for (int64_t i = 0; i < count; i++) {
      sums[first + i] = (int32_t)(some[i] + bytes * (uint32_t)(IQ_INT8_BIAS - left->zero_point));
    }
  }
}

static size_t scratch_bytes(const iq_weights *weights, int64_t rows) {
  (void)weights;
  return iq_align((size_t)rows * sizeof(int32_t));
}

static void prepare(const iq_weights *weights, iq_left *left, char *scratch) {
  if (weights->zero_points) {
    sum_rows((int32_t *)scratch, left, (uint8_t *)weights->data - weights->extra_bytes,
             weights->depth);
    left->sums = (int32_t *)scratch;
  }
}

IQ_INLINE void dequantize_sums(form is, tile sums, cursor *at) {
  const iq_left *left = &at->product->left;
  const iq_panels *right = &at->product->right;
  if (right->zero_points) {
    IQ_UNROLL
    for (int i = 0; i < is.rows; i++) {
      uint32_t row_sum = (uint32_t)left->sums[at->row + i];
      IQ_UNROLL
      for (int j = 0; j < is.vectors; j++) {
        vu zero_points = (vu)v_load(right->zero_points + at->column + j * SIMD_WIDTH);
        sums[i][j] = (vf)((vu)sums[i][j] - zero_points * row_sum);
      }
    }
  }
  at->row += is.rows;
  if (IQ_SELDOM(!right->scales)) {
    return;
  }
  IQ_UNROLL
  for (int j = 0; j < is.vectors; j++) {
    int64_t column = at->column + j * SIMD_WIDTH;
    vf scale = v_load(right->scales + column) * left->scale;
    vf bias = right->bias ? v_load(right->bias + column) : v_splat(0);
    IQ_UNROLL
    for (int i = 0; i < is.rows; i++) {
      sums[i][j] = v_fma(v_from_integers((vi)sums[i][j]), scale, bias);
    }
  }
}

// The sums start at what the left zero point takes away.
IQ_INLINE void multiply_integer_tile(form is, cursor *at) {
  const char *lines[MAX_TILE_ROWS];
  find_lines(is, at, lines);
  tile sums;
  if (IQ_SELDOM(at->partial.data)) {
    load_tile(is, sums, &at->partial, at->last_active, false);
  } else {
    uint32_t factor = (uint32_t)(IQ_INT8_BIAS - at->product->left.zero_point);
    IQ_UNROLL
    for (int i = 0; i < is.rows * is.vectors; i++) {
      vu column_sums =
          (vu)v_load(at->product->right.sums + at->column + i % is.vectors * SIMD_WIDTH);
      sums[i / is.vectors][i % is.vectors] = (vf)(column_sums * factor);
    }
  }
  add_words(is, sums, lines, at);
  dequantize_sums(is, sums, at);
  finish_tile(is, sums, at);
}

DEFINE_TILES(int8, multiply_integer_tile, NULL)

const iq_gemm KERNEL(gemm_int8) = {takes,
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
