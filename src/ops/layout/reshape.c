// Operators that read a shape, or keep their input's bytes and change only its shape.
#include <inttypes.h>
#include <string.h>

#include "base/sizes.h"
#include "ops/lists.h"
#include "ops/registry.h"
#include "ops/support.h"

static iq_status *copy_bytes(const iq_call *call) {
  memcpy(call->outputs[0]->data, call->inputs[0]->data, iq_view_bytes(call->outputs[0]));
  return NULL;
}

// A product of sizes: that of the positive ones, and the symbols and zeros on their own.
typedef struct product {
  int64_t known;
  int count;
  int64_t others[IQ_MAX_RANK];
} product;

static product product_of(const iq_shape *shape, int first, int end) {
  product result = {.known = 1};
  for (int axis = first; axis < end; axis++) {
    if (shape->dims[axis] > 0) {
      result.known *= shape->dims[axis];
    } else {
      result.others[result.count++] = shape->dims[axis];
    }
  }
  return result;
}

// Takes out one symbol or zero, if it is there.
static bool cancel(product *p, int64_t factor) {
  for (int i = 0; i < p->count; i++) {
    if (p->others[i] == factor) {
      p->others[i] = p->others[--p->count];
      return true;
    }
  }
  return false;
}

static int64_t product_value(product p) {
  if (cancel(&p, 0)) {
    return 0;
  }
  if (p.count == 0) {
    return p.known;
  }
  return p.count == 1 && p.known == 1 ? p.others[0] : IQ_UNKNOWN;
}

// The size at `open` that makes `output` hold as many elements as `input`, or IQ_UNKNOWN. Zeros
// cancel as symbols do, so an empty batch gets the sizes that were inferred for any batch.
static int64_t missing_size(const iq_shape *input, iq_shape output, int open) {
  output.dims[open] = 1;
  product have = product_of(input, 0, input->rank);
  product placed = product_of(&output, 0, output.rank);
  for (int i = 0; i < placed.count; i++) {
    if (placed.others[i] == IQ_UNKNOWN || !cancel(&have, placed.others[i])) {
      return IQ_UNKNOWN;
    }
  }
  if (product_value(have) == 0) {
    return 0;
  }
  if (have.known % placed.known != 0) {
    return IQ_UNKNOWN;
  }
  have.known /= placed.known;
  return product_value(have);
}

// What one element of Reshape's list says by itself.
static iq_status *requested_size(const iq_call *call, int axis, int64_t *out_size) {
  const iq_shape *input = &call->inputs[0]->shape;
  int64_t size = iq_view_integer(call->inputs[1], axis);
  if (iq_is_symbol(size)) {
    // Any other symbol may turn out to be 0 or -1, which are instructions and not sizes.
    product sizes = product_of(input, 0, input->rank);
    *out_size = cancel(&sizes, size) ? size : IQ_UNKNOWN;
    return NULL;
  }
  bool copies = size == 0 && !iq_attribute_int(call->attributes, "allowzero", 0);
  if (size < -1 || (copies && axis >= input->rank)) {
    return iq_error(IQ_INVALID_ARGUMENT, "axis %d of the new shape is %" PRId64 " for the input %s",
                    axis, size, iq_shape_format(input).text);
  }
  *out_size = copies ? input->dims[axis] : size;
  return NULL;
}

static iq_status *reshape_shapes(const iq_call *call) {
  const iq_shape *input = &call->inputs[0]->shape;
  const iq_view *list = call->inputs[1];
  iq_shape *output = &call->outputs[0]->shape;
  if (iq_view_count(list) < 0) {
    return NULL;
  }
  IQ_TRY(iq_shape_of_rank(iq_view_count(list), output));
  bool all_known = iq_shape_count(input) >= 0 && iq_list_is_known(list);
  int open = -1;
  for (int axis = 0; list->data && axis < output->rank; axis++) {
    IQ_TRY(requested_size(call, axis, &output->dims[axis]));
    all_known = all_known && !iq_is_symbol(iq_view_integer(list, axis));
    open = output->dims[axis] == IQ_UNKNOWN ? axis : open;
  }
  IQ_TRY(iq_shape_check(output));
  // An empty input fits any list that has a zero, and so says nothing about a symbol in it.
  bool is_empty = product_value(product_of(input, 0, input->rank)) == 0;
  if (open >= 0 && (iq_view_integer(list, open) == -1 || !is_empty)) {
    output->dims[open] = missing_size(input, *output, open);
    IQ_TRY(iq_shape_check(output));
  }
  bool counts_known = all_known || (iq_shape_count(input) >= 0 && iq_shape_count(output) >= 0);
  if (counts_known && iq_shape_count(output) != iq_shape_count(input)) {
    return iq_error(IQ_INVALID_ARGUMENT, "the input %s cannot be reshaped to %s",
                    iq_shape_format(input).text, iq_shape_format(output).text);
  }
  return NULL;
}

static iq_status *flatten_shapes(const iq_call *call) {
  const iq_shape *input = &call->inputs[0]->shape;
  int axis = input->rank;
  if (iq_attribute_int(call->attributes, "axis", 1) != axis) {
    IQ_TRY(iq_axis_attribute(call, 1, &axis));
  }
  call->outputs[0]->shape = (iq_shape){2,
                                       {product_value(product_of(input, 0, axis)),
                                        product_value(product_of(input, axis, input->rank))}};
  return NULL;
}

static iq_status *squeeze_shapes(const iq_call *call) {
  const iq_shape *input = &call->inputs[0]->shape;
  const iq_view *axes = iq_call_input(call, 1);
  iq_shape *output = &call->outputs[0]->shape;
  int64_t count = axes ? iq_view_count(axes) : 0;
  if (count < 0 || (count == 0 && iq_shape_count(input) < 0)) {
    return NULL;
  }
  if (count > 0 && !axes->data) {
    return iq_shape_of_rank(input->rank - count, output);
  }
  bool listed[IQ_MAX_RANK];
  IQ_TRY(iq_axes_flags(axes, input->rank, listed));
  output->rank = 0;
  for (int axis = 0; axis < input->rank; axis++) {
    int64_t size = input->dims[axis];
    if (listed[axis] && size >= 0 && size != 1) {
      return iq_error(IQ_INVALID_ARGUMENT, "axis %d of %s cannot be removed: its size is not 1",
                      axis, iq_shape_format(input).text);
    }
    if (count > 0 ? !listed[axis] : size != 1) {
      output->dims[output->rank++] = size;
    }
  }
  return NULL;
}

static iq_status *unsqueeze_shapes(const iq_call *call) {
  const iq_shape *input = &call->inputs[0]->shape;
  const iq_view *axes = call->inputs[1];
  iq_shape *output = &call->outputs[0]->shape;
  if (iq_view_count(axes) < 0) {
    return NULL;
  }
  IQ_TRY(iq_shape_of_rank(input->rank + iq_view_count(axes), output));
  if (!iq_list_is_known(axes)) {
    return NULL;
  }
  bool added[IQ_MAX_RANK];
  IQ_TRY(iq_axes_flags(axes, output->rank, added));
  for (int axis = 0, source = 0; axis < output->rank; axis++) {
    output->dims[axis] = added[axis] ? 1 : input->dims[source++];
  }
  return NULL;
}

static int64_t shape_bound(const iq_call *call, const char *name, int64_t fallback) {
  int rank = call->inputs[0]->shape.rank;
  int64_t bound = iq_attribute_int(call->attributes, name, fallback);
  return bound < 0 ? iq_max(bound + rank, 0) : iq_min(bound, rank);
}

static iq_status *shape_shapes(const iq_call *call) {
  int64_t length = shape_bound(call, "end", IQ_MAX_RANK) - shape_bound(call, "start", 0);
  call->outputs[0]->shape = (iq_shape){1, {iq_max(length, 0)}};
  return NULL;
}

static iq_status *evaluate_shape(const iq_call *call) {
  memcpy(call->outputs[0]->data, call->inputs[0]->shape.dims + shape_bound(call, "start", 0),
         iq_view_bytes(call->outputs[0]));
  return NULL;
}

static iq_status *size_shapes(const iq_call *call) {
  call->outputs[0]->shape.rank = 0;
  return NULL;
}

static iq_status *evaluate_size(const iq_call *call) {
  iq_store_integer(IQ_I64, call->outputs[0]->data, 0, iq_view_count(call->inputs[0]));
  return NULL;
}

enum {
  KEEPS_BYTES = IQ_OP_RESHAPES | IQ_OP_MOVES_ELEMENTS
};

static const iq_op ops[] = {
    {"Identity", 1, 1, .flags = KEEPS_BYTES, .shapes = iq_same_shape, .evaluate = copy_bytes},
    {"Reshape", 2, 2, .flags = KEEPS_BYTES | IQ_OP_SHAPES_FROM_SYMBOLS,
     .shape_inputs = IQ_INPUT_BIT(1), .types = iq_require_integer_lists, .shapes = reshape_shapes,
     .evaluate = copy_bytes},
    {"Flatten", 1, 1, .flags = KEEPS_BYTES, .shapes = flatten_shapes, .evaluate = copy_bytes},
    {"Squeeze", 1, 2, .flags = KEEPS_BYTES, .shape_inputs = IQ_INPUT_BIT(1),
     .types = iq_require_integer_lists, .shapes = squeeze_shapes, .evaluate = copy_bytes},
    {"Unsqueeze", 2, 2, .flags = KEEPS_BYTES, .shape_inputs = IQ_INPUT_BIT(1),
     .types = iq_require_integer_lists, .shapes = unsqueeze_shapes, .evaluate = copy_bytes},
    {"Shape", 1, 1, .flags = IQ_OP_READS_SHAPE_ONLY | IQ_OP_MOVES_ELEMENTS, .types = iq_gives_i64,
     .shapes = shape_shapes, .evaluate = evaluate_shape},
    {"Size", 1, 1, .flags = IQ_OP_READS_SHAPE_ONLY, .types = iq_gives_i64, .shapes = size_shapes,
     .evaluate = evaluate_size},
};

const iq_op_family iq_reshape_ops = IQ_OP_FAMILY(ops);
