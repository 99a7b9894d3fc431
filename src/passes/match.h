// The questions that patterns are made of. Each accepts a null value or node and then does not
// match, so that they chain. None looks further than a fixed number of nodes.
#pragma once

#include "graph/graph.h"

// The node of that operator whose first output the value is, or null.
iq_node *iq_made_by(const iq_value *value, const char *op_name);

// The same, if only one node uses the value and none the producer's other outputs, so that a
// pattern may swallow it.
iq_node *iq_only_made_by(const iq_value *value, const char *op_name);

// Null if the node is, or the input is left out.
iq_value *iq_operand(const iq_node *node, size_t index);

// Whether the first output is f32 and of a known rank, as every fusion requires.
bool iq_gives_floats(const iq_node *node);

// Whether the value is a constant whose elements all equal one number.
bool iq_is_uniform(const iq_value *value, double *out_number);

// The same for a single element.
bool iq_is_scalar(const iq_value *value, double *out_number);
bool iq_scalar_is(const iq_value *value, double number);

// Equality to the precision with which exporters write constants.
bool iq_is_near(double a, double b);

// Whether a factor is so near 1 that applying it earlier or later leaves only the very ends of
// f32's range to overflow or vanish.
bool iq_is_moderate(double factor);

// Whether `operand` broadcasts to `shape` without enlarging it and has the size 1 along every axis
// but `axis`.
bool iq_varies_only_along(const iq_value *operand, const iq_shape *shape, int axis);

// The first axis of `shape` along which `operand` has a size other than 1, or 0 if there is none.
int iq_varying_axis(const iq_value *operand, const iq_shape *shape);

// An f32 Add, Sub, Mul or Div that has the form input * factor + shift, with one constant.
typedef struct iq_affine {
  iq_value *input;
  iq_value *constant;
  bool shifts;   // else the constant multiplies
  bool inverts;  // the constant is subtracted, or divided by
  int64_t count; // of the constant's elements
} iq_affine;

// The result has the input's shape. Factors and shifts may be infinite.
bool iq_match_affine(const iq_node *node, iq_affine *out_affine);

// Element `index` of the constant, or its only one, as a factor and as a shift.
double iq_affine_factor(const iq_affine *affine, int64_t index);
double iq_affine_shift(const iq_affine *affine, int64_t index);
bool iq_affine_is_finite(const iq_affine *affine);

// The same with a single, finite element.
bool iq_match_scalar_affine(const iq_node *node, iq_affine *out_affine);

// Whether the node is a Transpose of a known rank. `out_order` has room for IQ_MAX_RANK axes.
bool iq_match_transpose(const iq_node *node, int *out_order);

// A call for the operators' helpers that read only inputs and attributes.
typedef struct iq_node_call {
  const iq_view *inputs[5];
  iq_call call;
} iq_node_call;

// The node has no more inputs than `storage` holds.
const iq_call *iq_call_of(const iq_node *node, iq_node_call *storage);

// Frees the status. For helpers whose failure only means that a pattern does not match.
bool iq_succeeds(iq_status *status);

// Whether the value is a constant that nothing but its one user can see, so that a rule which
// replaces that user may change it in place.
bool iq_constant_is_private(const iq_value *value);
