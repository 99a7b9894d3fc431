// One sweep of rules over a graph, and what rules use to build their results.
#pragma once

#include "base/table.h"
#include "ops/builder.h"

// The state of one sweep. Errors stick in the builder and end the sweep.
typedef struct iq_rewriter {
  iq_builder builder;  // adds nodes before the one being visited
  iq_arena scratch;    // freed when the sweep ends
  iq_table nodes;      // for merge.c
  iq_table constants;  // for merge.c
  iq_table sizes;      // for sizes.c
  int64_t *budget;     // the bytes of constants that rules may still write, in all sweeps together
  const void *context; // what the caller of iq_sweep has for its rules
} iq_rewriter;

// Returns the value that replaces the node's first output, or null having added nothing. For
// further outputs there is iq_replace_outputs. The node and all that precedes it are freshly
// inferred; what follows is not. The nodes that a rule adds are visited next, so it must not match
// its result.
typedef iq_value *iq_rule(iq_rewriter *rewriter, iq_node *node);

// The bytes of constants that rules may write, however small the model.
enum {
  IQ_SWEEP_ALLOWANCE = 64 << 20
};

// That allowance, and a multiple of the graph's constants.
int64_t iq_sweep_budget(const iq_graph *graph);

// Visits the nodes in order, and applies to each the first rule that matches. `rules` ends with
// null. Nodes are removed as soon as nothing uses them. The graph ends freshly inferred.
iq_status *iq_sweep(iq_graph *graph, iq_rule *const *rules, int64_t *budget, const void *context);

// Zeroed memory that lasts for the sweep. Null if memory is short, which fails the builder.
void *iq_rewriter_allocate(iq_rewriter *rewriter, size_t count, size_t size);

// iq_table_slot for one of the sweep's tables, with a copy of the key.
void **iq_rewriter_slot(iq_rewriter *rewriter, iq_table *table, const void *key, size_t length);

// Takes `bytes` from the budget, if that many are left.
bool iq_rewriter_spend(iq_rewriter *rewriter, size_t bytes);

// The attributes with one added or replaced. The result borrows from the arguments.
iq_attributes iq_rewriter_set(iq_rewriter *rewriter, iq_attributes attributes,
                              iq_attribute attribute);

// The first output of a copy of the node that has another value as input `index`.
iq_value *iq_emit_copy(iq_rewriter *rewriter, const iq_node *node, size_t index, iq_value *value);

// For a rule to return. `values` has one for each of the node's outputs: this redirects all but the
// first, unless the builder has failed, and returns the first.
iq_value *iq_replace_outputs(iq_rewriter *rewriter, const iq_node *node, iq_value *const *values);
