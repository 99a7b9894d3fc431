#include "devices/cpu/gemm/weights.h"

#include "base/memory/buffer.h"
#include "devices/cpu/lower.h"
#include "ops/infer.h"

// Per-column arrays are padded for the widest vector.
enum {
  MAX_SIMD_WIDTH = IQ_ALIGNMENT / 4,
  MAX_PANEL_COLUMNS = 4 * MAX_SIMD_WIDTH
};

static size_t array_bytes(const iq_weights *weights) {
  return (size_t)iq_round_up(weights->columns, MAX_SIMD_WIDTH) * 4;
}

static size_t ones_bytes(const iq_weights *weights) {
  return iq_align((size_t)weights->depth * 4);
}

size_t iq_weights_lay_out(iq_weights *weights, const iq_kernels *kernels, iq_arithmetic arithmetic,
                          int64_t depth, int64_t columns) {
  // Panels of even width: 96 columns in vectors of 16 run better as 3 + 3 than as 4 + 2.
  int64_t vectors = iq_divide_up(columns, kernels->simd_width);
  int64_t panels = iq_max(iq_divide_up(columns, kernels->panel_columns), 1);
  int width = (int)iq_max(iq_divide_up(vectors, panels), 1) * kernels->simd_width;
  *weights = (iq_weights){arithmetic,
                          depth,
                          columns,
                          width,
                          iq_divide_up(columns, width),
                          (size_t)(depth * width * 4),
                          (size_t)(depth * vectors * kernels->simd_width * 4)};
  size_t extra =
      arithmetic == IQ_ARITHMETIC_I8 ? 3 * array_bytes(weights) + ones_bytes(weights) : 0;
  return extra + iq_align(weights->bytes);
}

void iq_weights_place(iq_weights *weights, char *memory) {
  if (weights->arithmetic == IQ_ARITHMETIC_I8) {
    size_t each = array_bytes(weights);
    memset(memory, 0, 3 * each + ones_bytes(weights));
    weights->scales = (float *)memory;
    weights->sums = (int32_t *)(memory + each);
    weights->zero_points = (int32_t *)(memory + 2 * each);
    weights->ones = (uint8_t *)(memory + 3 * each);
    memory += 3 * each + ones_bytes(weights);
  }
  weights->data = memory;
}

// Condensing a row costs about as much as one panel saves.
static bool gains_from_short_sums(const iq_kernels *kernels, const iq_weights *weights) {
  return kernels->condense && weights->arithmetic == IQ_ARITHMETIC_I8 && weights->panel_count > 1 &&
         weights->depth > 0;
}

size_t iq_integer_scratch_bytes(const iq_kernels *kernels, const iq_weights *weights,
                                int64_t rows) {
  size_t sums =
      weights->arithmetic == IQ_ARITHMETIC_I8 ? iq_align((size_t)rows * sizeof(int32_t)) : 0;
  return sums + (gains_from_short_sums(kernels, weights)
                     ? kernels->condensed_bytes(rows, weights->depth)
                     : 0);
}

void iq_prepare_integers(const iq_kernels *kernels, const iq_weights *weights, iq_left *left,
                         char *scratch) {
  if (weights->zero_points) {
    kernels->sum_rows((int32_t *)scratch, left, weights->ones, weights->depth);
    left->sums = (int32_t *)scratch;
  }
  if (gains_from_short_sums(kernels, weights)) {
    kernels->condense(left, weights->depth, weights->norms,
                      scratch + iq_align((size_t)left->rows * sizeof(int32_t)));
  }
}

void iq_weights_fill(iq_weights *weights, const iq_kernels *kernels, int64_t index, iq_grid matrix,
                     int64_t depth, uint8_t flip) {
  iq_panels panel;
  iq_weights_select(weights, index, index + 1, &panel);
  char *data = (char *)panel.data;
  int columns = (int)panel.columns;
  bool is_int8 = weights->arithmetic == IQ_ARITHMETIC_I8;
  if (matrix.column_stride == (is_int8 ? 1 : 4)) {
    iq_rows rows = {matrix.data, matrix.row_stride};
    kernels->pack(weights->arithmetic, data, rows, depth, columns, flip);
  } else {
    iq_rows words = {data, iq_round_up(columns, kernels->simd_width) * 4};
    matrix.row_stride *= iq_word_elements(weights->arithmetic);
    kernels->copy((iq_grid){data, words.stride, 4}, matrix, panel.depth, columns, 4);
    flip ^= is_int8 ? kernels->weights_flip : 0;
    if (flip || columns % kernels->simd_width) {
      kernels->pack(IQ_ARITHMETIC_F32, data, words, panel.depth, columns, flip);
    }
  }
  if (is_int8) {
    kernels->sum_columns((int32_t *)panel.sums, data, panel.depth, columns);
  }
  if (gains_from_short_sums(kernels, weights)) {
    kernels->measure_runs(weights->norms, data, panel.depth, columns);
  }
}

// It lies at the start of its own region.
typedef struct iq_slab {
  struct iq_slab *older;
  iq_region region;
  size_t used;
} slab;

// Large enough for huge pages, which spare a stream of weights its address translations.
enum {
  LARGEST_SLAB_BYTES = 32 << 20,
  SLAB_SLACK_BYTES = 16 << 10
};

void iq_trim_weights(iq_program *program) {
  if (iq_cpu_of(program)->slabs) {
    iq_region_shrink(&iq_cpu_of(program)->slabs->region, iq_cpu_of(program)->slabs->used);
  }
}

static slab *add_slab(iq_program *program, size_t bytes) {
  iq_trim_weights(program);
  int64_t expected = (int64_t)(program->constant_bytes + program->constant_bytes / 4);
  size_t roomy = (size_t)iq_min(expected + SLAB_SLACK_BYTES, LARGEST_SLAB_BYTES);
  iq_region region = roomy > bytes ? iq_region_allocate(IQ_ALIGNMENT + roomy) : (iq_region){0};
  region = region.data ? region : iq_region_allocate(IQ_ALIGNMENT + bytes);
  slab *added = (slab *)region.data;
  if (added) {
    *added = (slab){iq_cpu_of(program)->slabs, region, IQ_ALIGNMENT};
    iq_cpu_of(program)->slabs = added;
  }
  return added;
}

void *iq_allocate_weights(iq_program *program, size_t bytes) {
  bytes = iq_align(bytes);
  slab *newest = iq_cpu_of(program)->slabs;
  if (!newest || newest->region.bytes - newest->used < bytes) {
    newest = add_slab(program, bytes);
    if (!newest) {
      return NULL;
    }
  }
  newest->used += bytes;
  return (char *)newest + newest->used - bytes;
}

void iq_free_weights(iq_program *program) {
  while (iq_cpu_of(program)->slabs) {
    slab *older = iq_cpu_of(program)->slabs->older;
    iq_region_free(iq_cpu_of(program)->slabs->region);
    iq_cpu_of(program)->slabs = older;
  }
}

// Which numbers a value holds. The passes give each user a DequantizeLinear of its own, so that is
// known by its operands.
typedef struct origin {
  const iq_value *operands[3];
  int64_t axis;
  int64_t block_size;
} origin;

void **iq_packing_slot(iq_program *program, const iq_value *weights, const void *form,
                       size_t form_bytes) {
  origin *key = iq_program_allocate(program, sizeof *key + form_bytes);
  if (!key) {
    return NULL;
  }
  const iq_node *node = weights->producer;
  *key = node ? (origin){{node->inputs[0], node->inputs[1], iq_node_input(node, 2)},
                         iq_attribute_int(node->attributes, "axis", 1),
                         iq_attribute_int(node->attributes, "block_size", 0)}
              : (origin){{weights}};
  memcpy(key + 1, form, form_bytes);
  return iq_table_slot(&iq_cpu_of(program)->packings, &program->graph->arena, key,
                       sizeof *key + form_bytes);
}

bool iq_is_constant_weights(const iq_value *value) {
  const iq_node *node = value->producer;
  if (value->view.type != IQ_F32 || iq_view_count(&value->view) <= 0) {
    return false;
  }
  bool is_dequantized = iq_node_is(node, "DequantizeLinear");
  for (size_t i = 0; is_dequantized && i < node->input_count; i++) {
    is_dequantized = !node->inputs[i] || node->inputs[i]->constant;
  }
  return value->constant || is_dequantized;
}

static bool has_column_scales(const iq_node *dequantize, int column_axis) {
  const iq_view *bytes = &dequantize->inputs[0]->view;
  const iq_view *scales = &dequantize->inputs[1]->view;
  int64_t axis = iq_attribute_int(dequantize->attributes, "axis", 1);
  return (bytes->type == IQ_I8 || bytes->type == IQ_U8) &&
         (iq_view_count(scales) == 1 ||
          (scales->shape.rank == 1 && !iq_attribute_int(dequantize->attributes, "block_size", 0) &&
           (axis < 0 ? axis + bytes->shape.rank : axis) == column_axis));
}

iq_status *iq_source_open(iq_value *value, int column_axis, bool as_integers,
                          iq_constant_source *out_source) {
  *out_source = (iq_constant_source){value, value};
  const iq_node *node = value->producer;
  if (!node) {
    return NULL;
  }
  out_source->elements = node->inputs[0];
  const iq_view *inputs[] = {&node->inputs[0]->view, &node->inputs[1]->view,
                             iq_node_input(node, 2) ? &node->inputs[2]->view : NULL};
  if (as_integers && has_column_scales(node, column_axis)) {
    out_source->scales = inputs[1];
    out_source->zero_points = inputs[2];
    return NULL;
  }
  static const iq_stop never;
  return iq_node_evaluate(node, inputs, &never, &out_source->floats);
}

void iq_source_close(iq_program *program, iq_constant_source *source) {
  iq_tensor_release(source->floats);
  // Small weights that are dequantized while binding still need their bytes.
  bool is_read_again = iq_plan_of(program, source->value)->is_early;
  if (source->elements == source->value || (iq_value_sole_user(source->value) && !is_read_again)) {
    iq_constant_packed(program, source->elements);
  }
}

static double for_column(const iq_view *view, int64_t column) {
  return view ? iq_view_float(view, iq_view_count(view) == 1 ? 0 : column) : 0;
}

static void set_quantization(iq_weights *weights, const iq_constant_source *source,
                             const iq_matrix *matrix, uint8_t flip) {
  bool has_zero_points = false;
  for (int64_t column = 0; column < weights->columns; column++) {
    weights->scales[column] = (float)for_column(source->scales, matrix->first_column + column);
    weights->zero_points[column] =
        (int32_t)for_column(source->zero_points, matrix->first_column + column) - flip;
    has_zero_points = has_zero_points || weights->zero_points[column] != 0;
  }
  int64_t padded = iq_round_up(matrix->channels, 4);
  for (int64_t i = 0; i < 4 * weights->depth; i++) {
    weights->ones[i] = i % padded < matrix->channels;
  }
  weights->zero_points = has_zero_points ? weights->zero_points : NULL;
}

// Copies one panel's elements into `rows`, whose padding stays as it is.
static void gather_taps(const iq_kernels *kernels, const iq_matrix *matrix, iq_grid from, int size,
                        iq_grid rows, int64_t padded_channels, int columns) {
  for (int64_t y = 0; y < matrix->tap_rows; y++) {
    for (int64_t x = 0; x < matrix->tap_columns; x++) {
      iq_grid tap = from;
      tap.data += (y * matrix->tap_row_stride + x * matrix->tap_column_stride) * size;
      kernels->copy(rows, tap, matrix->channels, columns, size);
      rows.data += padded_channels * rows.row_stride;
    }
  }
}

// One vector of columns needs a load for every multiply, and part of one wastes the rest.
static bool gains_from_pairs(const iq_kernels *kernels, const iq_matrix *matrix) {
  int64_t part = matrix->columns % kernels->simd_width;
  return matrix->channels % 2 == 0 && matrix->channels > IQ_PLANAR_CHANNELS &&
         2 * matrix->columns <= kernels->panel_columns &&
         (matrix->columns <= kernels->simd_width || (part > 0 && 2 * part <= kernels->simd_width));
}

static void pair_up(iq_weights *weights, int simd_width) {
  float *data = (float *)weights->data;
  int64_t width = iq_round_up(2 * weights->columns, simd_width);
  for (int64_t word = 0; word < weights->depth; word += 2) {
    float pairs[MAX_PANEL_COLUMNS];
    for (int64_t i = 0; i < width; i++) {
      pairs[i] = data[(word + i % 2) * weights->panel_columns + i / 2];
    }
    memcpy(data + word / 2 * width, pairs, (size_t)width * sizeof *pairs);
  }
  weights->is_paired = true;
}

static iq_status *pack(iq_program *program, const iq_constant_source *source,
                       const iq_matrix *matrix, iq_weights *out_weights) {
  const iq_view *view = iq_source_view(source);
  int size = (int)iq_type_size(view->type);
  bool halves = program->precision == IQ_PRECISION_BF16 && matrix->channels % 2 == 0;
  iq_arithmetic arithmetic = source->scales ? IQ_ARITHMETIC_I8
                             : halves       ? IQ_ARITHMETIC_BF16
                                            : IQ_ARITHMETIC_F32;
  int64_t padded = iq_round_up(matrix->channels, iq_word_elements(arithmetic));
  int64_t depth = matrix->tap_rows * matrix->tap_columns * padded;
  size_t bytes = iq_weights_lay_out(out_weights, iq_kernels_of(program), arithmetic,
                                    depth / iq_word_elements(arithmetic), matrix->columns);
  bool is_direct = depth == matrix->channels &&
                   (matrix->column_stride == 1 || arithmetic == IQ_ARITHMETIC_F32 ||
                    (arithmetic == IQ_ARITHMETIC_I8 && matrix->channel_stride == 1));
  size_t gathered_bytes = is_direct ? 0 : (size_t)(depth * out_weights->panel_columns * size);
  char *memory = iq_allocate_weights(program, bytes);
  iq_grid gathered = {iq_buffer_allocate(gathered_bytes), out_weights->panel_columns * size, size};
  if (!memory || !gathered.data) {
    iq_buffer_free(gathered.data, gathered_bytes);
    return iq_out_of_memory();
  }
  uint8_t flip = view->type == IQ_U8 ? 0x80 : 0;
  memset(gathered.data, flip, gathered_bytes);
  iq_weights_place(out_weights, memory);
  for (int64_t i = 0; i < out_weights->panel_count; i++) {
    ptrdiff_t offset = matrix->offset + i * out_weights->panel_columns * matrix->column_stride;
    iq_grid from = {(char *)view->data + offset * size, matrix->channel_stride * size,
                    matrix->column_stride * size};
    if (!is_direct) {
      gather_taps(iq_kernels_of(program), matrix, from, size, gathered, padded,
                  (int)iq_min(out_weights->panel_columns,
                              matrix->columns - i * out_weights->panel_columns));
    }
    iq_weights_fill(out_weights, iq_kernels_of(program), i, is_direct ? from : gathered, depth,
                    flip);
  }
  iq_buffer_free(gathered.data, gathered_bytes);
  if (source->scales) {
    set_quantization(out_weights, source, matrix, flip);
  } else if (arithmetic == IQ_ARITHMETIC_F32 && gains_from_pairs(iq_kernels_of(program), matrix)) {
    pair_up(out_weights, iq_kernels_of(program)->simd_width);
  }
  return NULL;
}

iq_status *iq_weights_pack(iq_program *program, const iq_constant_source *source,
                           const iq_matrix *matrix, iq_weights *out_weights) {
  const struct {
    iq_matrix matrix;
    const iq_view *zero_points;
    int64_t as_integers;
  } form = {*matrix, source->zero_points, source->scales != NULL};
  void **slot = iq_packing_slot(program, source->value, &form, sizeof form);
  if (slot && !*slot) {
    IQ_TRY(pack(program, source, matrix, out_weights));
    *slot = iq_arena_copy(&program->graph->arena, out_weights, 1, sizeof *out_weights);
  }
  if (!slot || !*slot) {
    return iq_out_of_memory();
  }
  *out_weights = *(const iq_weights *)*slot;
  return NULL;
}

iq_status *iq_weights_set_bias(iq_program *program, iq_weights *weights, const iq_value *bias,
                               int64_t first) {
  weights->bias = iq_allocate_weights(program, array_bytes(weights));
  if (!weights->bias) {
    return iq_out_of_memory();
  }
  memset(weights->bias, 0, array_bytes(weights));
  if (bias) {
    memcpy(weights->bias, (const float *)bias->view.data + first, (size_t)weights->columns * 4);
  }
  return NULL;
}
