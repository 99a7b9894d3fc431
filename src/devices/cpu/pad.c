// Pad, as copies that leave the channels where they lie.
#include "ops/pad.h"

#include "devices/cpu/lower.h"
#include "devices/cpu/map.h"

// For fewer elements one plain evaluation is quicker than several copies.
enum {
  LEAST_ELEMENTS = 1024
};

static iq_status *copy(iq_binding *binding, const iq_strided *to, const iq_strided *from) {
  return iq_add_map(binding, &(iq_expression){to->type, 1, .leaves = {*from}}, to);
}

// Whether each border is one stretch of the input, forwards, backwards or repeated.
static bool has_plain_borders(const char *mode, const iq_shape *input, const int64_t *begins,
                              const int64_t *ends) {
  bool fills = strcmp(mode, "constant") == 0;
  bool repeats = fills || strcmp(mode, "edge") == 0;
  bool plain = iq_shape_count(input) >= LEAST_ELEMENTS;
  for (int axis = 0; axis < input->rank; axis++) {
    int64_t removed = iq_max(-begins[axis], 0) + iq_max(-ends[axis], 0);
    plain = plain && (removed == 0 || (fills && removed < input->dims[axis])) &&
            (repeats || iq_max(begins[axis], ends[axis]) < input->dims[axis]);
  }
  return plain;
}

// Makes `from`, which has the input's extent along the axis, what fills one of its borders.
static void select_source(const char *mode, iq_strided *from, int axis, bool is_end,
                          int64_t count) {
  int64_t size = from->shape.dims[axis];
  if (strcmp(mode, "edge") == 0) {
    iq_strided_slice(from, axis, is_end ? size - 1 : 0, 0, count);
  } else if (strcmp(mode, "reflect") == 0) {
    iq_strided_slice(from, axis, is_end ? size - 2 : count, -1, count);
  } else {
    iq_strided_slice(from, axis, is_end ? 0 : size - count, 1, count);
  }
}

// Narrows `to` to what is kept of the input, and writes that. No amount is negative afterwards.
static iq_status *write_middle(iq_binding *binding, const iq_value *input,
                               int64_t amounts[2][IQ_MAX_RANK], iq_strided *to) {
  iq_expression kept;
  IQ_TRY(iq_express(binding, input, &kept));
  for (int axis = 0; axis < to->shape.rank; axis++) {
    int64_t skipped = iq_max(-amounts[0][axis], 0);
    amounts[0][axis] += skipped;
    amounts[1][axis] = iq_max(amounts[1][axis], 0);
    int64_t count = to->shape.dims[axis] - amounts[0][axis] - amounts[1][axis];
    iq_strided_slice(to, axis, amounts[0][axis], 1, count);
    for (int i = 0; i < kept.leaf_count; i++) {
      iq_strided_slice(&kept.leaves[i], axis, skipped, 1, count);
    }
  }
  return iq_add_map(binding, &kept, to);
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  static const int64_t zero;
  const iq_node *node = step->node;
  const char *mode = iq_attribute_string(node->attributes, "mode", "constant");
  const iq_shape *shape = iq_shape_of(binding, node->inputs[0]);
  int64_t amounts[2][IQ_MAX_RANK];
  IQ_TRY(iq_pad_amounts(iq_call_of(binding, node), amounts[0], amounts[1]));
  if (!has_plain_borders(mode, shape, amounts[0], amounts[1])) {
    return iq_bind_reference_step(binding, step);
  }
  iq_strided filler = {iq_place_of(&zero)};
  const iq_value *given = iq_node_input(node, 2);
  IQ_TRY(given ? iq_read(binding, given, IQ_ANY_STRIDES, IQ_ROW_MAJOR, &filler) : NULL);
  iq_strided done;
  int order = step->result->port_count ? IQ_ROW_MAJOR : iq_natural_order(binding, node->inputs[0]);
  IQ_TRY(iq_store(binding, step->result, order, &done));
  IQ_TRY(write_middle(binding, node->inputs[0], amounts, &done));
  const iq_shape middle = done.shape;
  // What is done grows by one axis's borders at a time.
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    for (int side = 0; side < 2; side++) {
      int64_t count = amounts[side][axis];
      iq_strided border = done;
      iq_strided_slice(&border, axis, side ? middle.dims[axis] : -count, 1, count);
      iq_strided from = {filler.place, border.type, border.shape};
      if (strcmp(mode, "constant") != 0) {
        from = done;
        select_source(mode, &from, axis, side, count);
      }
      IQ_TRY(copy(binding, &border, &from));
    }
    iq_strided_slice(&done, axis, -amounts[0][axis], 1,
                     iq_shape_of(binding, step->result)->dims[axis]);
  }
  return NULL;
}

iq_status *iq_lower_pad(iq_program *program, iq_node *node) {
  return iq_step_create_plain(program, node, "pad", bind);
}
