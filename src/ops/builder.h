// Adds checked and inferred nodes to a graph, for readers, expansions and passes.
//
// The first error sticks: later calls do nothing and return a placeholder with no type and an
// unknown rank, never null. So a run of calls needs one check of `status`, which the caller owns.
#pragma once

#include "graph/graph.h"

// A value whose rank an expansion needed and did not know, and the ranks that it would accept.
typedef struct iq_rank_demand {
  const iq_value *value;
  int lowest;
  int highest;
} iq_rank_demand;

struct iq_builder {
  iq_graph *graph;
  iq_node *before;  // where nodes go; null for the end
  const char *name; // given to the nodes; may be null
  iq_status *status;
  iq_value placeholder;
  iq_rank_demand demand; // set if that is the error, so that a reader can try each rank
};

// Keeps `status`, which may be null, unless there is an earlier error. Returns the placeholder.
iq_value *iq_builder_fail(iq_builder *builder, iq_status *status);

// The same with a new error, whose arguments are iq_error's.
#define iq_builder_error(builder, ...) iq_builder_fail((builder), iq_error(__VA_ARGS__))

// Adds a node, or the nodes that a composite operator expands to.
void iq_emit_many(iq_builder *builder, const char *op_name, iq_values inputs,
                  iq_attributes attributes, iq_value **out_outputs, size_t output_count);
iq_value *iq_emit_with(iq_builder *builder, const char *op_name, iq_values inputs,
                       iq_attributes attributes);

// For example iq_emit(builder, "Add", a, b).
#define iq_emit(builder, op_name, ...)                                                             \
  iq_emit_with((builder), (op_name), IQ_VALUES(__VA_ARGS__), IQ_NO_ATTRIBUTES)

// Constants. The data is copied; if a view has none, the caller fills in the result's.
iq_value *iq_emit_constant(iq_builder *builder, const iq_view *view);
iq_value *iq_emit_scalar(iq_builder *builder, iq_type type, double value);
iq_value *iq_emit_integers(iq_builder *builder, const int64_t *values, size_t count);

// A one-dimensional i64 constant, such as iq_emit_list(builder, 0, -1).
#define iq_emit_list(builder, ...)                                                                 \
  iq_emit_integers((builder), (const int64_t[]){__VA_ARGS__},                                      \
                   sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

// The value itself if it already has the type.
iq_value *iq_emit_cast(iq_builder *builder, iq_value *value, iq_type type);
