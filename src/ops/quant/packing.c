// Small codes packed into words, and the weights that are stored so.
#include <inttypes.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/core/convert.h"
#include "ops/infer.h"
#include "ops/lists.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"
#include "ops/wide.h"
#include "tensor/narrow.h"

// Each `group` codes are the digits of one number of `width` bits. The least significant is first.
typedef struct packing {
  uint64_t radix;
  int64_t group;
  int width;
  int axis;
  int word_bits;
  bool packs;
} packing;

static iq_status *read_packing(const iq_call *call, packing *out) {
  int64_t bits = iq_attribute_int(call->attributes, "bits", 0);
  int64_t radix = iq_attribute_int(call->attributes, "radix", 0);
  int64_t group = iq_attribute_int(call->attributes, "group_size", 0);
  if (bits >= 1 && bits <= 8 && radix == 0 && group == 0) {
    radix = 1 << bits;
    group = 1;
  } else if (bits != 0 || radix < 2 || radix > 256 || group < 1) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "it needs either 1 to 8 bits, or a radix from 2 to 256 and a group_size");
  }
  int64_t numbers = 1;
  for (int64_t i = 0; i < group; i++) {
    if (__builtin_mul_overflow(numbers, radix, &numbers)) {
      return iq_error(IQ_INVALID_ARGUMENT, "a group must fit 63 bits");
    }
  }
  *out = (packing){(uint64_t)radix, group, 64 - __builtin_clzll((uint64_t)numbers - 1)};
  out->packs = call->input_count == 1;
  out->word_bits = 8 * (int)iq_type_size((out->packs ? call->outputs[0] : call->inputs[0])->type);
  return iq_axis_attribute(call, -1, &out->axis);
}

static iq_status *packing_types(const iq_call *call) {
  bool packs = call->input_count == 1;
  iq_type *output = &call->outputs[0]->type;
  *output = IQ_U8;
  IQ_TRY(packs ? iq_read_type(call->attributes, "output_type", output) : NULL);
  iq_type words = packs ? *output : call->inputs[0]->type;
  if ((words != IQ_U8 && words != IQ_U32) || (packs && call->inputs[0]->type != IQ_U8)) {
    return iq_error(IQ_INVALID_ARGUMENT, "the codes must be u8, and the words u8 or u32");
  }
  return iq_require_integer_lists(call);
}

static int64_t word_count(const packing *p, int64_t codes) {
  return codes < 0 ? IQ_UNKNOWN
                   : iq_divide_up(iq_divide_up(codes, p->group) * p->width, p->word_bits);
}

static iq_status *packing_shapes(const iq_call *call) {
  packing p = {.group = 1, .word_bits = 8};
  IQ_TRY(read_packing(call, &p));
  IQ_TRY(iq_require_length(call, 1, 1));
  IQ_TRY(iq_same_shape(call));
  int64_t *size = &call->outputs[0]->shape.dims[p.axis];
  if (p.packs || !call->inputs[1]->data) {
    *size = p.packs ? word_count(&p, *size) : IQ_UNKNOWN;
    return NULL;
  }
  int64_t count = iq_view_integer(call->inputs[1], 0);
  if (count < 0 || count > IQ_MAX_ELEMENTS || iq_sizes_differ(word_count(&p, count), *size)) {
    return iq_error(IQ_INVALID_ARGUMENT, "%" PRId64 " codes do not fill axis %d of %s", count,
                    p.axis, iq_shape_format(&call->inputs[0]->shape).text);
  }
  *size = count;
  return NULL;
}

// One line's bits. The words are little-endian and lie `step` words apart.
typedef struct stream {
  uint8_t *words;
  int64_t step;
  int word_shift; // of bytes
  int64_t bit;
} stream;

// Writes `number` to the stream's zeros, and returns what it then holds there.
static uint64_t exchange_bits(stream *s, int width, uint64_t number) {
  uint64_t result = 0;
  for (int done = 0, taken = 0; done < width; done += taken, s->bit += taken) {
    int64_t index = s->bit >> 3;
    int64_t word = index >> s->word_shift;
    uint8_t *byte = s->words + index + (word * (s->step - 1) << s->word_shift);
    int offset = (int)(s->bit & 7);
    taken = (int)iq_min(8 - offset, width - done);
    if (number) {
      *byte |= (uint8_t)(number >> done << offset);
    }
    result |= (uint64_t)(*byte >> offset & ((1 << taken) - 1)) << done;
  }
  return result;
}

static void transfer_group(const packing *p, stream *s, uint8_t *codes, int64_t count) {
  uint64_t number = 0;
  for (int64_t i = count - 1; p->packs && i >= 0; i--) {
    number = number * p->radix + codes[i * s->step] % p->radix;
  }
  number = exchange_bits(s, p->width, number);
  for (int64_t i = 0; !p->packs && i < count; i++) {
    bool is_digit = number < p->radix;
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): the radix is at least 2
    codes[i * s->step] = (uint8_t)(is_digit ? number : number % p->radix);
    number = is_digit ? 0 : number / p->radix;
  }
}

// Quantized weights come so, in their millions.
static iq_status *unpack_halves(const iq_call *call, const uint8_t *restrict bytes,
                                uint8_t *restrict codes, int64_t count) {
  for (int64_t done = 0; done < count; done += IQ_CHUNK) {
    IQ_TRY(iq_call_poll(call, done / IQ_CHUNK));
    for (int64_t i = done, end = iq_min(done + IQ_CHUNK, count); i < end; i++) {
      codes[2 * i] = bytes[i] & 15;
      codes[2 * i + 1] = bytes[i] >> 4;
    }
  }
  return NULL;
}

static iq_status *evaluate_packing(const iq_call *call) {
  packing p = {.radix = 2, .group = 1, .word_bits = 8};
  IQ_TRY(read_packing(call, &p));
  const iq_view *codes = p.packs ? call->inputs[0] : call->outputs[0];
  const iq_view *words = p.packs ? call->outputs[0] : call->inputs[0];
  int64_t count = codes->shape.dims[p.axis];
  int64_t step = iq_shape_product(&codes->shape, p.axis + 1, codes->shape.rank);
  if (!p.packs && p.radix == 16 && p.group == 1 && step == 1 && count * 4 % p.word_bits == 0) {
    return unpack_halves(call, words->data, codes->data, iq_view_count(codes) / 2);
  }
  memset(words->data, 0, p.packs ? iq_view_bytes(words) : 0);
  for (int64_t line = 0, lines = iq_view_count(codes) / count; line < lines; line++) {
    int64_t block = line - line % step;
    uint8_t *first = iq_view_at(codes, block * count + line % step);
    stream s = {iq_view_at(words, block * words->shape.dims[p.axis] + line % step), step,
                p.word_bits == 8 ? 0 : 2};
    for (int64_t done = 0, turn = line; done < count; done += p.group) {
      IQ_TRY(iq_call_poll(call, turn++));
      transfer_group(&p, &s, first + done * step, iq_min(p.group, count - done));
    }
  }
  return NULL;
}

static size_t bits_of(iq_type type) {
  return iq_narrow_bits(type) ? (size_t)iq_narrow_bits(type) : 8 * iq_type_size(type);
}

static iq_status *bit_cast_types(const iq_call *call) {
  iq_type *type = &call->outputs[0]->type;
  *type = IQ_TYPE_NONE;
  IQ_TRY(iq_read_type(call->attributes, "to", type));
  if (iq_type_holds_tensors(*type) || iq_type_holds_tensors(call->inputs[0]->type)) {
    return iq_error(IQ_INVALID_ARGUMENT, "only numbers have bits to cast");
  }
  if (bits_of(*type) != bits_of(call->inputs[0]->type)) {
    return iq_error(IQ_INVALID_ARGUMENT, "%s and %s differ in size",
                    iq_type_name(call->inputs[0]->type), iq_type_name(*type));
  }
  return NULL;
}

static iq_status *evaluate_bit_cast(const iq_call *call) {
  const iq_view *output = call->outputs[0];
  IQ_TRY(iq_copy_bytes(call, output->data, call->inputs[0]->data, iq_view_bytes(output)));
  iq_normalize_bools(output->type, output->data, iq_view_count(output));
  return NULL;
}

// Unpacks the last axis. Constants are unpacked at once, because folding lets none grow.
static iq_value *unpack(iq_builder *builder, iq_value *words, int64_t bits, iq_value *count) {
  iq_value *codes =
      iq_emit_with(builder, "Unpack", IQ_VALUES(words, count), IQ_ATTRIBUTES(IQ_INT("bits", bits)));
  if (builder->status || !words->constant || !count->constant) {
    return codes;
  }
  iq_tensor *tensor = NULL;
  iq_status *status = iq_node_evaluate(
      codes->producer, (const iq_view *const[]){&words->view, &count->view}, NULL, &tensor);
  codes = status ? NULL : iq_graph_add_constant(builder->graph, tensor);
  return codes ? codes : iq_builder_fail(builder, status ? status : iq_out_of_memory());
}

// From [columns, blocks, 1] to [columns, rows], where `owners` has the block of each row.
static iq_value *by_row(iq_builder *builder, iq_value *parameters, iq_value *owners) {
  if (!owners || parameters->view.shape.rank == 0) {
    return parameters;
  }
  parameters = iq_emit(builder, "Squeeze", parameters, iq_emit_list(builder, 2));
  return iq_emit_gather(builder, parameters, owners, 1);
}

// From [columns, blocks, block] to [columns, depth], without the last block's padding.
static iq_value *without_blocks(iq_builder *builder, iq_value *weights, int64_t depth,
                                int64_t block) {
  weights = iq_emit(builder, "Reshape", weights, iq_emit_list(builder, 0, -1));
  return depth % block ? iq_emit_part(builder, weights, 1, iq_emit_list(builder, 0),
                                      iq_emit_list(builder, depth))
                       : weights;
}

// Empty weights stand for a product of zeros.
static iq_value *omitted_product(iq_builder *builder, iq_value *input, int64_t columns) {
  iq_value *sizes = iq_emit_joined(
      builder, IQ_VALUES(iq_emit_dims(builder, input, 0, -1), iq_emit_list(builder, columns)), 0);
  return iq_emit_filled(builder, input->view.type, 0, sizes);
}

// A, B, scales, zero_points, g_idx, bias. The product is taken in A's type at any accuracy_level.
IQ_EXPANSION(expand_packed_product) {
  int64_t bits = iq_require_int(builder, attributes, "bits", 4, 1);
  int64_t block = iq_require_int(builder, attributes, "block_size", 0, 1);
  int64_t depth = iq_require_int(builder, attributes, "K", 0, 1);
  int64_t columns = iq_require_int(builder, attributes, "N", 0, 1);
  int64_t blocks = iq_divide_up(depth, block);
  iq_refuse(builder, bits != 2 && bits != 4 && bits != 8, "a width other than 2, 4 or 8 bits");
  iq_refuse(builder, iq_attribute_int(attributes, "weight_prepacked", 0), "weight_prepacked");
  if (builder->status) {
    return;
  }
  if (inputs.items[1]->constant && iq_view_count(&inputs.items[1]->view) == 0) {
    outputs[0] = iq_emit_sum(builder, omitted_product(builder, inputs.items[0], columns),
                             iq_values_at(inputs, 5));
    return;
  }
  // Older files have each column's bytes in one row.
  int64_t count = inputs.items[1]->view.shape.rank == 2 ? blocks * block : block;
  iq_value *levels = unpack(builder, inputs.items[1], bits, iq_emit_list(builder, count));
  levels = iq_emit(builder, "Reshape", levels, iq_emit_list(builder, columns, blocks, block));
  iq_value *per_block = iq_emit_list(builder, columns, blocks, 1);
  iq_value *zero_points = iq_values_at(inputs, 3);
  if (zero_points && zero_points->view.type == IQ_U8) {
    zero_points = iq_emit(builder, "Reshape", zero_points, iq_emit_list(builder, columns, -1));
    zero_points = unpack(builder, zero_points, bits, iq_emit_list(builder, blocks));
  }
  iq_type type = inputs.items[0]->view.type;
  zero_points = zero_points ? iq_emit(builder, "Reshape", zero_points, per_block)
                            : iq_emit_scalar(builder, type, 1 << (bits - 1));
  iq_value *scales = iq_emit(builder, "Reshape", inputs.items[2], per_block);
  iq_value *owners = iq_values_at(inputs, 4);
  if (owners) {
    owners =
        iq_emit_part(builder, owners, 0, iq_emit_list(builder, 0), iq_emit_list(builder, depth));
    levels = without_blocks(builder, levels, depth, block);
  }
  iq_value *weights = iq_emit(builder, "Sub", iq_emit_cast(builder, levels, type),
                              iq_emit_cast(builder, by_row(builder, zero_points, owners), type));
  weights = iq_emit(builder, "Mul", weights, by_row(builder, scales, owners));
  weights = owners ? weights : without_blocks(builder, weights, depth, block);
  weights = iq_emit_permuted(builder, weights, 1, 0);
  // The model allows int8 activations, with a scale for each block.
  bool may_round = iq_attribute_int(attributes, "accuracy_level", 0) == 4;
  iq_value *product =
      iq_emit_with(builder, "MatMul", IQ_VALUES(inputs.items[0], weights),
                   may_round ? IQ_ATTRIBUTES(IQ_INT("may_round", 1)) : IQ_NO_ATTRIBUTES);
  outputs[0] = iq_emit_sum(builder, product, iq_values_at(inputs, 5));
}

typedef struct packed_table {
  iq_builder *builder;
  iq_value *indices;
  int gathered;  // the axis of the indices
  int quantized; // the axis of the blocks
  int64_t bits;
  int64_t length; // of the quantized axis, once it is unpacked
  int64_t block;
} packed_table;

static iq_value *gather_or_zero(const packed_table *t, iq_value *table, iq_value *indices) {
  return iq_emit_with(t->builder, "Gather", IQ_VALUES(table, indices),
                      IQ_ATTRIBUTES(IQ_INT("axis", t->gathered), IQ_INT("zero_out_of_range", 1)));
}

// `count` is the length of the last axis once it is unpacked. Scales are floats already.
static iq_value *as_floats(const packed_table *t, iq_value *rows, int64_t count) {
  iq_builder *builder = t->builder;
  if (iq_narrow_bits(rows->view.type)) {
    return iq_emit_convert(builder, rows, IQ_F32, IQ_NO_ATTRIBUTES);
  }
  rows = rows->view.type == IQ_U8 ? unpack(builder, rows, t->bits, iq_emit_list(builder, count))
                                  : rows;
  return iq_emit_cast(builder, rows, IQ_F32);
}

// The block of each index along the quantized axis. One that is out of range stays so.
static iq_value *blocks_of_indices(const packed_table *t) {
  iq_builder *builder = t->builder;
  iq_value *indices = iq_emit_cast(builder, t->indices, IQ_I64);
  iq_value *length = iq_emit_scalar(builder, IQ_I64, (double)t->length);
  iq_value *places = iq_emit(builder, "Mod", indices, length);
  iq_value *is_inside =
      iq_emit(builder, "And", iq_emit(builder, "Less", indices, length),
              iq_emit(builder, "GreaterOrEqual", indices, iq_emit(builder, "Neg", length)));
  iq_value *blocks =
      iq_emit(builder, "Div", places, iq_emit_scalar(builder, IQ_I64, (double)t->block));
  return iq_emit(builder, "Where", is_inside, blocks, length);
}

// A scale or a zero point for each element of the result. Scales of narrow floats may broadcast.
static iq_value *gather_parameters(const packed_table *t, iq_value *table, bool broadcasts) {
  iq_builder *builder = t->builder;
  int64_t blocks = iq_divide_up(t->length, t->block);
  if (t->gathered == t->quantized) {
    return as_floats(t, gather_or_zero(t, table, blocks_of_indices(t)), blocks);
  }
  iq_value *indices = broadcasts && table->view.shape.dims[t->gathered] == 1
                          ? iq_emit_scaled(builder, t->indices, 0)
                          : t->indices;
  iq_value *owners =
      iq_emit(builder, "Div", iq_emit_count(builder, iq_emit_list(builder, t->length)),
              iq_emit_list(builder, t->block));
  int axis = t->quantized - (t->quantized > t->gathered ? table->view.shape.rank : 0);
  return iq_emit_gather(builder, as_floats(t, gather_or_zero(t, table, indices), blocks), owners,
                        axis);
}

static int read_axis(iq_builder *builder, iq_attributes attributes, const char *name,
                     int64_t fallback, int rank) {
  int64_t axis = iq_attribute_int(attributes, name, fallback);
  return iq_require_axis(builder, IQ_ATTRIBUTES(IQ_INT("axis", axis)), rank);
}

// data, indices, scales, zero_points. Only what is asked for is dequantized, and an index that is
// out of range gives zeros.
IQ_EXPANSION(expand_packed_gather) {
  iq_value *table = inputs.items[0];
  iq_value *scales = inputs.items[2];
  int rank = iq_require_rank(builder, "the data", table, 1, IQ_MAX_RANK);
  iq_require_rank(builder, "the scales", scales, rank, rank);
  bool is_packed = table->view.type == IQ_U8;
  bool is_float = iq_narrow_is_float(table->view.type);
  packed_table t = {builder,
                    inputs.items[1],
                    read_axis(builder, attributes, "gather_axis", 0, rank),
                    read_axis(builder, attributes, "quantize_axis", 1, rank),
                    is_packed ? iq_require_int(builder, attributes, "bits", 4, 1) : 8,
                    .block = iq_require_int(builder, attributes, "block_size", 128, !is_float)};
  iq_refuse(builder, t.bits != 2 && t.bits != 4 && t.bits != 8,
            "a width other than 2, 4 or 8 bits");
  iq_require(builder, !is_packed || (t.quantized == rank - 1 && t.gathered != t.quantized),
             "u8 data must be quantized along its last axis, and gathered along another");
  iq_refuse(builder, table->view.shape.dims[t.quantized] < 1, "a table of unknown width");
  if (builder->status) {
    return;
  }
  t.length = table->view.shape.dims[t.quantized] * (8 / t.bits);
  t.block = t.block ? t.block : t.length;
  iq_value *zero_points = iq_values_at(inputs, 3)
                              ? gather_parameters(&t, inputs.items[3], false)
                              : iq_emit_scalar(builder, IQ_F32, is_packed ? 1 << (t.bits - 1) : 0);
  iq_value *levels = as_floats(&t, gather_or_zero(&t, table, t.indices), t.length);
  iq_value *rows = iq_emit(builder, "Mul", iq_emit(builder, "Sub", levels, zero_points),
                           gather_parameters(&t, scales, is_float));
  outputs[0] = iq_emit_cast(builder, rows, scales->view.type);
}

static const iq_op ops[] = {
    {"Pack", 1, 1, .types = packing_types, .shapes = packing_shapes, .evaluate = evaluate_packing},
    {"Unpack", 2, 2, .shape_inputs = IQ_INPUT_BIT(1), .types = packing_types,
     .shapes = packing_shapes, .evaluate = evaluate_packing},
    {"BitCast", 1, 1, .types = bit_cast_types, .shapes = iq_same_shape,
     .evaluate = evaluate_bit_cast},
    {"com.microsoft.GatherBlockQuantized", 3, 4, .expand = expand_packed_gather},
    {"com.microsoft.MatMulNBits", 3, 6, .expand = expand_packed_product},
};

const iq_op_family iq_packing_ops = IQ_OP_FAMILY(ops);
