#include "passes/match.h"

#include <math.h>

#include "base/sizes.h"
#include "ops/layout/layout.h"

// Six significant digits, as in 1.41421 or 0.797885.
static const double CONSTANT_TOLERANCE = 1e-5;

// Real activations and attentions have factors from 1/1000 to 1000.
static const double MOST_MODERATE = 0x1p16;

// Many nodes may ask about one constant, so the time for each answer is bounded.
enum {
  MOST_UNIFORM_ELEMENTS = 1 << 18
};

iq_node *iq_made_by(const iq_value *value, const char *op_name) {
  bool matches = value && iq_node_is(value->producer, op_name);
  return matches && value->producer->outputs[0] == value ? value->producer : NULL;
}

iq_node *iq_only_made_by(const iq_value *value, const char *op_name) {
  iq_node *node = iq_made_by(value, op_name);
  if (!node || !iq_value_sole_user(value)) {
    return NULL;
  }
  for (size_t i = 1; i < node->output_count; i++) {
    if (!iq_value_is_unused(node->outputs[i])) {
      return NULL;
    }
  }
  return node;
}

iq_value *iq_operand(const iq_node *node, size_t index) {
  return node ? iq_node_input(node, index) : NULL;
}

bool iq_gives_floats(const iq_node *node) {
  return node && node->outputs[0]->view.type == IQ_F32 && node->outputs[0]->view.shape.rank >= 0;
}

bool iq_is_uniform(const iq_value *value, double *out_number) {
  int64_t count = value && value->constant ? iq_view_count(&value->view) : 0;
  if (count == 0 || count > MOST_UNIFORM_ELEMENTS) {
    return false;
  }
  *out_number = iq_view_float(&value->view, 0);
  const char *data = value->view.data;
  size_t size = iq_type_size(value->view.type);
  return memcmp(data, data + size, (size_t)(count - 1) * size) == 0;
}

bool iq_is_scalar(const iq_value *value, double *out_number) {
  return value && iq_view_count(&value->view) == 1 && iq_is_uniform(value, out_number);
}

bool iq_scalar_is(const iq_value *value, double number) {
  double found = 0;
  return iq_is_scalar(value, &found) && found == number;
}

bool iq_is_near(double a, double b) {
  return fabs(a - b) <= CONSTANT_TOLERANCE * fabs(b);
}

bool iq_is_moderate(double factor) {
  return fabs(factor) >= 1 / MOST_MODERATE && fabs(factor) <= MOST_MODERATE;
}

bool iq_varies_only_along(const iq_value *operand, const iq_shape *shape, int axis) {
  const iq_shape *own = &operand->view.shape;
  int missing = shape->rank - own->rank;
  bool fits = own->rank >= 0 && missing >= 0;
  for (int i = 0; fits && i < own->rank; i++) {
    fits = own->dims[i] == 1 || (i + missing == axis && own->dims[i] == shape->dims[axis]);
  }
  return fits;
}

int iq_varying_axis(const iq_value *operand, const iq_shape *shape) {
  const iq_shape *own = &operand->view.shape;
  for (int i = 0; i < own->rank; i++) {
    if (own->dims[i] != 1) {
      return (int)iq_max(i + shape->rank - own->rank, 0);
    }
  }
  return 0;
}

bool iq_match_affine(const iq_node *node, iq_affine *out_affine) {
  if (!iq_gives_floats(node) || node->input_count != 2 || !(node->op->flags & IQ_OP_ELEMENTWISE)) {
    return false;
  }
  bool commutes = iq_node_is(node, "Add") || iq_node_is(node, "Mul");
  if (!commutes && !iq_node_is(node, "Sub") && !iq_node_is(node, "Div")) {
    return false;
  }
  size_t side = commutes && !node->inputs[1]->constant ? 0 : 1;
  *out_affine = (iq_affine){node->inputs[1 - side], node->inputs[side],
                            iq_node_is(node, "Add") || iq_node_is(node, "Sub"), !commutes,
                            iq_view_count(&node->inputs[side]->view)};
  return out_affine->constant->constant && out_affine->count > 0 &&
         iq_shape_equal(&out_affine->input->view.shape, &node->outputs[0]->view.shape);
}

static double element_of(const iq_affine *affine, int64_t index) {
  return ((const float *)affine->constant->view.data)[affine->count == 1 ? 0 : index];
}

double iq_affine_factor(const iq_affine *affine, int64_t index) {
  if (affine->shifts) {
    return 1;
  }
  return affine->inverts ? 1 / element_of(affine, index) : element_of(affine, index);
}

double iq_affine_shift(const iq_affine *affine, int64_t index) {
  if (!affine->shifts) {
    return 0;
  }
  return affine->inverts ? -element_of(affine, index) : element_of(affine, index);
}

bool iq_affine_is_finite(const iq_affine *affine) {
  for (int64_t i = 0; i < affine->count; i++) {
    if (!isfinite((float)(iq_affine_factor(affine, i) + iq_affine_shift(affine, i)))) {
      return false;
    }
  }
  return true;
}

bool iq_match_scalar_affine(const iq_node *node, iq_affine *out_affine) {
  return iq_match_affine(node, out_affine) && out_affine->count == 1 &&
         iq_affine_is_finite(out_affine);
}

bool iq_match_transpose(const iq_node *node, int *out_order) {
  int rank = iq_node_is(node, "Transpose") ? node->outputs[0]->view.shape.rank : IQ_UNKNOWN;
  return rank >= 0 && iq_succeeds(iq_transpose_order(node->attributes, rank, out_order));
}

const iq_call *iq_call_of(const iq_node *node, iq_node_call *storage) {
  for (size_t i = 0; i < node->input_count; i++) {
    storage->inputs[i] = node->inputs[i] ? &node->inputs[i]->view : NULL;
  }
  storage->call = (iq_call){node->op, node->attributes, storage->inputs, node->input_count};
  return &storage->call;
}

bool iq_succeeds(iq_status *status) {
  bool succeeded = !status;
  iq_status_free(status);
  return succeeded;
}

bool iq_constant_is_private(const iq_value *value) {
  return value->constant && iq_value_sole_user(value) &&
         atomic_load(&value->constant->references) == 1;
}
