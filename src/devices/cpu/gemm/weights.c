#include "devices/cpu/gemm/weights.h"

#include "base/memory/buffer.h"
#include "devices/cpu/lower.h"
#include "ops/infer.h"
#include "ops/quant/quantize.h"

const iq_gemm *iq_choose_gemm(const iq_kernels *kernels, const iq_gemm_source *source) {
  const iq_gemm *const *each = kernels->gemms;
  while (*each && !((*each)->takes && (source->elements || (*each)->packs_any_layout) &&
                    (*each)->takes(source))) {
    each++;
  }
  return *each;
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
  int64_t expected =
      (int64_t)(iq_cpu_of(program)->constant_bytes + iq_cpu_of(program)->constant_bytes / 4);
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

iq_weights *iq_shared_matrices(iq_program *program, const iq_value *value, const void *form,
                               size_t form_bytes, size_t count) {
  origin *key = iq_program_allocate(program, sizeof *key + form_bytes);
  if (!key) {
    return NULL;
  }
  const iq_node *node = value->producer;
  *key = node ? (origin){{node->inputs[0], node->inputs[1], iq_node_input(node, 2)},
                         iq_linear_attributes_of(node->attributes).axis,
                         iq_linear_attributes_of(node->attributes).block_size}
              : (origin){{value}};
  memcpy(key + 1, form, form_bytes);
  void **slot = iq_table_slot(&iq_cpu_of(program)->packings, &program->graph->arena, key,
                              sizeof *key + form_bytes);
  if (slot && !*slot) {
    *slot = iq_program_allocate(program, count * sizeof(iq_weights));
  }
  return slot ? *slot : NULL;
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

iq_grid iq_parameter_grid(const iq_value *value, int64_t block) {
  static const float zero;
  if (!value) {
    return (iq_grid){(char *)&zero};
  }
  const iq_view *view = &value->view;
  ptrdiff_t size = iq_view_count(view) > 1 ? (ptrdiff_t)iq_type_size(view->type) : 0;
  return (iq_grid){view->data, block ? view->shape.dims[1] * size : 0, size};
}

// False unless the levels are bytes whose parameters vary only with the column and the block of
// depth.
static bool read_levels(iq_program *program, const iq_node *dequantize, int column_axis,
                        iq_gemm_source *offer) {
  const iq_view *levels = &dequantize->inputs[0]->view;
  const iq_view *scales = &dequantize->inputs[1]->view;
  int64_t axis = iq_linear_attributes_of(dequantize->attributes).axis;
  axis += axis < 0 ? levels->shape.rank : 0;
  bool varies = iq_view_count(scales) > 1;
  offer->block = varies ? iq_linear_attributes_of(dequantize->attributes).block_size : 0;
  offer->scales = iq_parameter_grid(dequantize->inputs[1], offer->block);
  offer->zero_points = iq_parameter_grid(iq_node_input(dequantize, 2), offer->block);
  if (scales->type != IQ_F32) {
    int64_t count = iq_view_count(scales);
    float *wide =
        offer->has_bytes && !offer->block ? iq_program_allocate(program, (size_t)count * 4) : NULL;
    for (int64_t i = 0; wide && i < count; i++) {
      wide[i] = (float)iq_view_float(scales, i);
    }
    offer->scales = (iq_grid){(char *)wide, 0, varies ? 4 : 0};
  }
  bool runs_right = offer->block ? levels->shape.rank == 2 && axis == 0
                                 : scales->shape.rank == 1 && axis == column_axis;
  return (levels->type == IQ_I8 || levels->type == IQ_U8) && offer->scales.data &&
         (!varies || runs_right);
}

static void choose_for(const iq_program *program, const iq_view *view, iq_constant_source *source) {
  source->view = view;
  source->offer.type = view->type;
  source->offer.elements = view->data;
  source->gemm = iq_choose_gemm(iq_kernels_of(program), &source->offer);
}

iq_status *iq_source_open(iq_program *program, iq_value *value, int column_axis, int64_t groups,
                          unsigned inputs, iq_constant_source *out_source) {
  static const float one = 1;
  const int64_t sides[] = {value->view.shape.dims[0] / groups, value->view.shape.dims[1]};
  *out_source = (iq_constant_source){
      value, .offer = {.columns = sides[column_axis],
                       .channels = sides[!column_axis],
                       .has_bytes = inputs & IQ_INPUT_BYTES,
                       .has_rows = inputs & IQ_INPUT_ROWS,
                       .precision = iq_cpu_of(program)->precision,
                       .activation_group = inputs & IQ_INPUT_ROUNDED
                                               ? IQ_MAX_ELEMENTS
                                               : iq_cpu_of(program)->activation_group,
                       .count = iq_view_count(&value->view),
                       .scales = {(char *)&one}}};
  const iq_node *node = value->producer;
  if (!node || (inputs && read_levels(program, node, column_axis, &out_source->offer))) {
    choose_for(program, node ? &node->inputs[0]->view : &value->view, out_source);
  }
  if (node && !out_source->gemm) {
    static const iq_stop never;
    const iq_view *views[] = {&node->inputs[0]->view, &node->inputs[1]->view,
                              iq_node_input(node, 2) ? &node->inputs[2]->view : NULL};
    IQ_TRY(iq_node_evaluate(node, views, &never, &out_source->floats));
    choose_for(program, &out_source->floats->view, out_source);
  }
  return NULL;
}

void iq_source_close(iq_program *program, iq_constant_source *source) {
  iq_tensor_release(source->floats);
  const iq_node *node = source->value->producer;
  if (!node) {
    iq_constant_packed(program, source->value);
    return;
  }
  // Small weights that are dequantized while binding still need their operands.
  bool is_done = iq_value_sole_user(source->value) && !iq_plan_of(program, source->value)->is_early;
  for (size_t i = 0; is_done && i < node->input_count; i++) {
    if (node->inputs[i]) {
      iq_constant_packed(program, node->inputs[i]);
    }
  }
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

static iq_status *pack(iq_program *program, const iq_constant_source *source,
                       const iq_matrix *matrix, iq_weights *out_weights) {
  const iq_gemm *gemm = source->gemm;
  int size = (int)iq_type_size(source->view->type);
  int64_t padded = iq_round_up(matrix->channels, gemm->word_elements);
  int64_t depth = matrix->tap_rows * matrix->tap_columns * padded;
  iq_gemm_source own = source->offer;
  own.depth = depth;
  own.columns = matrix->columns;
  own.scales.data += matrix->first_column * own.scales.column_stride;
  own.zero_points.data += matrix->first_column * own.zero_points.column_stride;
  size_t bytes = iq_weights_lay_out(out_weights, gemm, &own);
  bool is_direct = depth == matrix->channels &&
                   (matrix->column_stride == 1 ||
                    (gemm->packs_any_layout && (size == 4 || matrix->channel_stride == 1)));
  size_t gathered_bytes = is_direct ? 0 : (size_t)(depth * out_weights->panel_columns * size);
  char *memory = iq_allocate_weights(program, bytes);
  iq_grid gathered = {iq_buffer_allocate(gathered_bytes), out_weights->panel_columns * size, size};
  if (!memory || !gathered.data) {
    iq_buffer_free(gathered.data, gathered_bytes);
    return iq_out_of_memory();
  }
  memset(gathered.data, own.type == IQ_U8 ? 0x80 : 0, gathered_bytes);
  out_weights->data = memory + out_weights->extra_bytes;
  for (int64_t i = 0; i < out_weights->panel_count; i++) {
    ptrdiff_t offset = matrix->offset + i * out_weights->panel_columns * matrix->column_stride;
    iq_grid from = {(char *)source->view->data + offset * size, matrix->channel_stride * size,
                    matrix->column_stride * size};
    if (!is_direct) {
      gather_taps(iq_kernels_of(program), matrix, from, size, gathered, padded,
                  (int)iq_min(out_weights->panel_columns,
                              matrix->columns - i * out_weights->panel_columns));
    }
    gemm->pack(out_weights, &own, i, is_direct ? from : gathered);
  }
  iq_buffer_free(gathered.data, gathered_bytes);
  return NULL;
}

iq_status *iq_weights_narrow(iq_program *program, const iq_gemm *gemm, const iq_gemm_source *part,
                             const iq_weights *floats, int64_t first_word,
                             iq_weights *out_weights) {
  char *memory = iq_allocate_weights(program, iq_weights_lay_out(out_weights, gemm, part));
  IQ_TRY_ALLOCATION(memory);
  out_weights->data = memory + out_weights->extra_bytes;
  gemm->narrow(out_weights, floats, first_word);
  return NULL;
}

static iq_status *pack_narrowed(iq_program *program, const iq_constant_source *source,
                                const iq_matrix *matrix, iq_weights *out_weights) {
  iq_weights *floats = iq_program_allocate(program, sizeof *floats);
  IQ_TRY_ALLOCATION(floats);
  iq_constant_source plain = *source;
  plain.gemm = iq_kernels_of(program)->f32;
  IQ_TRY(pack(program, &plain, matrix, floats));
  const iq_gemm_source whole = {IQ_F32, matrix->columns, matrix->channels, floats->depth};
  IQ_TRY(iq_weights_narrow(program, source->gemm, &whole, floats, 0, out_weights));
  out_weights->floats = floats;
  return NULL;
}

iq_status *iq_weights_pack(iq_program *program, const iq_constant_source *source,
                           const iq_matrix *matrix, iq_weights *out_weights) {
  const struct {
    iq_matrix matrix;
    const iq_gemm *gemm;
    const void *zero_points;
  } form = {*matrix, source->gemm, source->offer.zero_points.data};
  iq_weights *shared = iq_shared_weights(program, source->value, &form, sizeof form);
  if (!shared) {
    return iq_out_of_memory();
  }
  IQ_TRY(shared->data
             ? NULL
             : (source->gemm->narrow ? pack_narrowed : pack)(program, source, matrix, shared));
  *out_weights = *shared;
  return NULL;
}

iq_status *iq_weights_set_bias(iq_program *program, iq_weights *weights, const iq_value *bias,
                               int64_t first) {
  size_t bytes = iq_align((size_t)weights->columns * 4);
  weights->bias = iq_allocate_weights(program, bytes);
  if (!weights->bias) {
    return iq_out_of_memory();
  }
  memset(weights->bias, 0, bytes);
  if (bias) {
    memcpy(weights->bias, (const float *)bias->view.data + first, (size_t)weights->columns * 4);
  }
  return NULL;
}
