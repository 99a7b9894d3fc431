// Upper bounds on the magnitudes in a graph, from its weights and from bounds on its inputs. They
// show that a token which is not computed would have been finite, and that no score could have
// outweighed its mask.
#pragma once

#include "graph/graph.h"

// Either is infinite if the value may be huge, infinite or NaN.
typedef struct iq_bound {
  double largest; // of the elements
  double norm;    // the Euclidean norm along the last axis
} iq_bound;

// The largest magnitude of `count` elements from `first` on. Infinite if one is NaN.
double iq_bound_elements(const iq_view *view, int64_t first, int64_t count);

// What a normalization with constant parameters gives, unless it gives NaN. Infinite for other
// nodes, and for null.
iq_bound iq_bound_normalization(const iq_node *node);

// `bounds` goes by value id, and has those of the inputs. These set those of the nodes' results.
void iq_bound_node(const iq_node *node, iq_bound *bounds);
void iq_bound_graph(const iq_graph *graph, iq_bound *bounds);

double iq_bound_of(const iq_bound *bounds, const iq_value *value);

// Of an attention's scaled scores, before the mask is added.
double iq_bound_scores(const iq_bound *bounds, const iq_node *attention);
