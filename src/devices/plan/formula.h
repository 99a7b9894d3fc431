// Nodes as the devices' kernels see them.
#pragma once

#include "graph/graph.h"
#include "kernels/kernels.h"

typedef struct iq_formula {
  iq_math math;
  iq_value *a;
  iq_value *b; // null unless the kind is binary
} iq_formula;

// False if no kernel computes the node.
bool iq_formula_of(const iq_node *node, iq_formula *out_formula);

// Whether the node only looks at its first input through other strides.
bool iq_node_is_view(const iq_node *node);

// A float value that is DequantizeLinear of unsigned bytes with one scale and one zero point.
typedef struct iq_quantized {
  iq_value *bytes;
  iq_value *scale;
  iq_value *zero_point; // may be null
} iq_quantized;

bool iq_quantized_of(const iq_value *value, iq_quantized *out_quantized);

// The value's one element, if it is a constant with only one.
bool iq_constant_scalar(const iq_value *value, float *out_scalar);

// Where attention should write its heads.
// They are nearly always joined by a Transpose next, which costs nothing if they already lie
// that way. False if there is none. `out_order` has room for IQ_MAX_RANK axes.
bool iq_find_head_order(const iq_value *result, int *out_order);
