// Puts rotary embeddings together: x * cos + Concat(-x[half:], x[:half]) * sin.
#include "ops/decoder/rotation.h"

#include "ops/compose.h"
#include "ops/layout/join.h"
#include "ops/layout/layout.h"
#include "passes/match.h"
#include "passes/rules.h"

static int64_t last_size(const iq_value *value) {
  const iq_shape *shape = &value->view.shape;
  return shape->rank > 0 ? shape->dims[shape->rank - 1] : IQ_UNKNOWN;
}

// The value of which this is the elements from `start` up to `end` along the last axis, or null.
static iq_value *whole_of(const iq_value *part, int64_t start, int64_t end) {
  const iq_node *slice = iq_made_by(part, "Slice");
  int rank = slice ? slice->inputs[0]->view.shape.rank : 0;
  bool matches = rank > 0;
  for (size_t i = 1; matches && i < slice->input_count; i++) {
    matches = !slice->inputs[i] || slice->inputs[i]->constant;
  }
  int64_t starts[IQ_MAX_RANK];
  int64_t steps[IQ_MAX_RANK];
  iq_shape shape;
  iq_node_call storage;
  if (!matches ||
      !iq_succeeds(iq_slice_resolve(iq_call_of(slice, &storage), starts, steps, &shape))) {
    return NULL;
  }
  for (int axis = 0; matches && axis < rank; axis++) {
    bool is_last = axis == rank - 1;
    matches = steps[axis] == 1 && starts[axis] == (is_last ? start : 0) &&
              shape.dims[axis] == (is_last ? end - start : slice->inputs[0]->view.shape.dims[axis]);
  }
  return matches ? slice->inputs[0] : NULL;
}

static iq_value *before_negation(const iq_value *value) {
  iq_affine affine;
  if (iq_match_scalar_affine(iq_made_by(value, "Mul"), &affine)) {
    return iq_affine_factor(&affine, 0) == -1 ? affine.input : NULL;
  }
  return iq_operand(iq_made_by(value, "Neg"), 0);
}

static bool joins_two_along_rows(const iq_node *node) {
  if (!iq_node_is(node, "Concat") || node->input_count != 2) {
    return false;
  }
  int64_t axis = iq_join_axis(node->attributes);
  return axis == -1 || axis == node->outputs[0]->view.shape.rank - 1;
}

// The x of Concat(-x[half:], x[:half]), or null.
static iq_value *before_exchange(const iq_value *value) {
  const iq_node *concat = iq_only_made_by(value, "Concat");
  int64_t width = last_size(value);
  if (!joins_two_along_rows(concat) || width <= 0 || width % 2 != 0) {
    return NULL;
  }
  iq_value *heads = whole_of(concat->inputs[1], 0, width / 2);
  bool matches = heads && last_size(heads) == width &&
                 whole_of(before_negation(concat->inputs[0]), width / 2, width) == heads;
  return matches ? heads : NULL;
}

// The other operand of a Mul of `value`, or null.
static iq_value *factor_of(const iq_node *product, const iq_value *value) {
  if (value && iq_operand(product, 0) == value) {
    return product->inputs[1];
  }
  return value && iq_operand(product, 1) == value ? product->inputs[0] : NULL;
}

static iq_value *emit_with_four_axes(iq_builder *builder, iq_value *value) {
  int missing = 4 - value->view.shape.rank;
  return missing ? iq_emit(builder, "Unsqueeze", value, iq_emit_axes(builder, 0, missing)) : value;
}

static iq_value *emit_rotation(iq_builder *builder, iq_value *heads, iq_value *cosines,
                               iq_value *sines, int rank) {
  int64_t width = last_size(heads);
  heads = emit_with_four_axes(builder, heads);
  cosines = emit_with_four_axes(builder, cosines);
  sines = emit_with_four_axes(builder, sines);
  iq_value *turned = iq_emit_with(builder, "inferq.Rotation", IQ_VALUES(heads, cosines, sines),
                                  IQ_ATTRIBUTES(IQ_INT("width", width)));
  return rank < 4 ? iq_emit(builder, "Squeeze", turned, iq_emit_axes(builder, 0, 4 - rank))
                  : turned;
}

iq_value *iq_fuse_rotation(iq_rewriter *rewriter, iq_node *node) {
  if (!iq_node_is(node, "Add") || !iq_gives_floats(node) || node->outputs[0]->view.shape.rank > 4) {
    return NULL;
  }
  for (size_t side = 0; side < 2; side++) {
    const iq_node *crossed = iq_only_made_by(node->inputs[side], "Mul");
    for (size_t i = 0; crossed && i < 2; i++) {
      iq_value *heads = before_exchange(crossed->inputs[i]);
      iq_value *cosines = factor_of(iq_only_made_by(node->inputs[1 - side], "Mul"), heads);
      if (cosines) {
        return emit_rotation(&rewriter->builder, heads, cosines, crossed->inputs[1 - i],
                             node->outputs[0]->view.shape.rank);
      }
    }
  }
  return NULL;
}

// Concat(Rotation(x[:width]), x[width:]). The Concat already forbids angles that enlarge the heads.
iq_value *iq_fuse_partial_rotation(iq_rewriter *rewriter, iq_node *node) {
  const iq_node *rotation =
      joins_two_along_rows(node) ? iq_only_made_by(node->inputs[0], "inferq.Rotation") : NULL;
  int64_t width = rotation ? iq_rotation_width(rotation->attributes) : 0;
  iq_value *heads = width > 0 ? whole_of(rotation->inputs[0], 0, width) : NULL;
  if (!heads || last_size(heads) <= width ||
      whole_of(node->inputs[1], width, last_size(heads)) != heads) {
    return NULL;
  }
  return iq_emit_copy(rewriter, rotation, 0, heads);
}
