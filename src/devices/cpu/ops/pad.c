// Pad, as copies that leave the channels where they lie.
#include "ops/layout/pad.h"

#include "devices/cpu/elementwise/map.h"
#include "devices/cpu/exec/bundle.h"
#include "devices/cpu/lower.h"

// For fewer elements one plain evaluation is quicker than several copies.
enum {
  LEAST_ELEMENTS = 1024
};

// Whether each border is one stretch of the input, forwards, backwards or repeated.
static bool has_plain_borders(const iq_padding *padding, const iq_shape *input) {
  bool fills = padding->mode == IQ_PAD_CONSTANT;
  bool repeats = fills || padding->mode == IQ_PAD_EDGE;
  bool plain = iq_shape_count(input) >= LEAST_ELEMENTS;
  for (int axis = 0; axis < input->rank; axis++) {
    int64_t kept = padding->kept[axis];
    plain = plain && (kept == input->dims[axis] || (fills && kept > 0)) &&
            (repeats || iq_max(padding->begins[axis], padding->ends[axis]) < input->dims[axis]);
  }
  return plain;
}

// Makes `from`, which has the input's extent along the axis, what fills one of its borders.
static void select_source(iq_pad_mode mode, iq_strided *from, int axis, bool is_end,
                          int64_t count) {
  int64_t size = from->shape.dims[axis];
  if (mode == IQ_PAD_EDGE) {
    iq_strided_slice(from, axis, is_end ? size - 1 : 0, 0, count);
  } else if (mode == IQ_PAD_REFLECT) {
    iq_strided_slice(from, axis, is_end ? size - 2 : count, -1, count);
  } else {
    iq_strided_slice(from, axis, is_end ? 0 : size - count, 1, count);
  }
}

// Narrows both to what is kept of the input. No amount is negative afterwards.
static void find_middle(iq_padding *padding, iq_expression *input, iq_strided *output) {
  for (int axis = 0; axis < output->shape.rank; axis++) {
    int64_t skipped = iq_max(-padding->begins[axis], 0);
    padding->begins[axis] += skipped;
    padding->ends[axis] = iq_max(padding->ends[axis], 0);
    int64_t count = output->shape.dims[axis] - padding->begins[axis] - padding->ends[axis];
    iq_strided_slice(output, axis, padding->begins[axis], 1, count);
    for (int i = 0; i < input->leaf_count; i++) {
      iq_strided_slice(&input->leaves[i], axis, skipped, 1, count);
    }
  }
}

// Writes one border of `done`, whose elements `from` gives.
static iq_status *add_border(iq_binding *binding, iq_pad_mode mode, iq_place filler,
                             iq_expression from, iq_strided done, int axis, bool is_end,
                             int64_t count) {
  iq_strided_slice(&done, axis, is_end ? done.shape.dims[axis] : -count, 1, count);
  if (mode == IQ_PAD_CONSTANT) {
    return iq_add_map(binding,
                      &(iq_expression){done.type, 1, .leaves = {{filler, done.type, done.shape}}},
                      &done);
  }
  for (int i = 0; i < from.leaf_count; i++) {
    select_source(mode, &from.leaves[i], axis, is_end, count);
  }
  return iq_add_map(binding, &from, &done);
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  static const int64_t zero;
  const iq_node *node = step->node;
  const iq_shape *shape = iq_shape_of(binding, node->inputs[0]);
  iq_padding padding;
  IQ_TRY(iq_padding_read(iq_call_of(binding, node), &padding));
  if (!has_plain_borders(&padding, shape)) {
    return iq_bind_reference_step(binding, step);
  }
  iq_strided filler = {iq_place_of(&zero)};
  const iq_value *given = iq_node_input(node, 2);
  IQ_TRY(given ? iq_read(binding, given, IQ_ANY_STRIDES, IQ_ROW_MAJOR, &filler) : NULL);
  iq_strided done;
  iq_expression from;
  int order = step->result->port_count ? IQ_ROW_MAJOR : iq_natural_order(binding, node->inputs[0]);
  IQ_TRY(iq_store(binding, step->result, order, &done));
  IQ_TRY(iq_express(binding, node->inputs[0], &from));
  find_middle(&padding, &from, &done);
  // The last axis's borders share cache lines with the middle, so they take turns with it.
  iq_bundle bundle = {iq_cpu_binding_of(binding)->next_action};
  IQ_TRY(iq_add_map(binding, &from, &done));
  iq_bundle_take(binding, &bundle);
  // What is done grows by one axis's borders at a time.
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    bool is_last = axis == shape->rank - 1;
    for (int side = 0; side < 2; side++) {
      IQ_TRY(add_border(binding, padding.mode, filler.place, from, done, axis, side,
                        side ? padding.ends[axis] : padding.begins[axis]));
      if (is_last) {
        iq_bundle_take(binding, &bundle);
      }
    }
    IQ_TRY(is_last ? iq_add_bundle(binding, &bundle) : NULL);
    iq_strided_slice(&done, axis, -padding.begins[axis], 1,
                     iq_shape_of(binding, step->result)->dims[axis]);
    from = (iq_expression){done.type, 1, .leaves = {done}};
  }
  return NULL;
}

iq_status *iq_lower_pad(iq_program *program, iq_node *node) {
  return iq_step_create_plain(program, node, "pad", bind);
}
