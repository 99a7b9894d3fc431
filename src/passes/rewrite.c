#include "passes/rewrite.h"

#include "ops/infer.h"
#include "passes/simplify/sizes.h"

// Keeps a sweep linear whatever the rules do. Real models need fewer than three.
enum {
  REWRITES_PER_OPERAND = 32
};

// Rules may write this many times the model's constants, plus a fixed allowance. A byte that is
// widened, scaled and transposed is written twelve times over.
enum {
  BUDGET_FACTOR = 16
};

int64_t iq_sweep_budget(const iq_graph *graph) {
  int64_t budget = IQ_SWEEP_ALLOWANCE;
  for (const iq_value *value = graph->newest_value; value; value = value->older) {
    budget += value->constant ? BUDGET_FACTOR * (int64_t)iq_view_bytes(&value->view) : 0;
  }
  return budget;
}

void *iq_rewriter_allocate(iq_rewriter *rewriter, size_t count, size_t size) {
  void *memory = iq_arena_allocate(&rewriter->scratch, count, size);
  iq_builder_fail(&rewriter->builder, memory ? NULL : iq_out_of_memory());
  return memory;
}

void **iq_rewriter_slot(iq_rewriter *rewriter, iq_table *table, const void *key, size_t length) {
  const void *copy = iq_arena_copy(&rewriter->scratch, key, length, 1);
  void **slot = copy ? iq_table_slot(table, &rewriter->scratch, copy, length) : NULL;
  iq_builder_fail(&rewriter->builder, slot ? NULL : iq_out_of_memory());
  return slot;
}

bool iq_rewriter_spend(iq_rewriter *rewriter, size_t bytes) {
  if (bytes > (size_t)*rewriter->budget) {
    return false;
  }
  *rewriter->budget -= (int64_t)bytes;
  return true;
}

iq_attributes iq_rewriter_set(iq_rewriter *rewriter, iq_attributes attributes,
                              iq_attribute attribute) {
  if (!iq_attributes_set(&rewriter->scratch, &attributes, attribute)) {
    iq_builder_fail(&rewriter->builder, iq_out_of_memory());
  }
  return attributes;
}

iq_value *iq_emit_copy(iq_rewriter *rewriter, const iq_node *node, size_t index, iq_value *value) {
  iq_builder *builder = &rewriter->builder;
  iq_value **inputs = iq_rewriter_allocate(rewriter, node->input_count, sizeof *inputs);
  if (!inputs) {
    return iq_builder_fail(builder, NULL);
  }
  memcpy(inputs, node->inputs, node->input_count * sizeof *inputs);
  inputs[index] = value;
  const char *name = builder->name;
  builder->name = node->name;
  iq_value *output = iq_emit_with(builder, node->op->name, (iq_values){inputs, node->input_count},
                                  node->attributes);
  builder->name = name;
  return output;
}

iq_value *iq_replace_outputs(iq_rewriter *rewriter, const iq_node *node, iq_value *const *values) {
  for (size_t i = 1; i < node->output_count && !rewriter->builder.status; i++) {
    iq_graph_replace_uses(rewriter->builder.graph, node->outputs[i], values[i]);
  }
  return values[0];
}

typedef struct suspect {
  iq_node *node;
  struct suspect *next;
} suspect;

// Removes the node if it is unused, and then whatever only it used.
static void remove_unused(iq_rewriter *rewriter, iq_node *root) {
  suspect first = {root, NULL};
  for (suspect *pending = &first; pending;) {
    iq_node *node = pending->node;
    pending = pending->next;
    if (node->removed || !iq_node_is_unused(node)) {
      continue;
    }
    for (size_t i = 0; i < node->input_count; i++) {
      iq_node *producer = node->inputs[i] ? node->inputs[i]->producer : NULL;
      suspect *added = producer ? iq_rewriter_allocate(rewriter, 1, sizeof *added) : NULL;
      if (added) {
        *added = (suspect){producer, pending};
        pending = added;
      }
    }
    iq_graph_remove_node(rewriter->builder.graph, node);
  }
}

static iq_value *apply_rules(iq_rewriter *rewriter, iq_rule *const *rules, iq_node *node) {
  rewriter->builder.before = node;
  rewriter->builder.name = node->name;
  for (; *rules && !rewriter->builder.status; rules++) {
    iq_value *replacement = (*rules)(rewriter, node);
    if (replacement) {
      return replacement;
    }
  }
  return NULL;
}

// Returns the node to visit next, which may have been removed.
static iq_node *visit(iq_rewriter *rewriter, iq_rule *const *rules, iq_node *node,
                      size_t *rewrites_left) {
  iq_builder *builder = &rewriter->builder;
  remove_unused(rewriter, node);
  if (node->removed || builder->status) {
    return node->next;
  }
  builder->status = iq_infer_node(builder->graph, node);
  iq_node *previous = node->previous;
  iq_value *replacement = *rewrites_left > 0 ? apply_rules(rewriter, rules, node) : NULL;
  if (builder->status) {
    return NULL;
  }
  if (!replacement) {
    for (size_t i = 0; i < node->output_count; i++) {
      iq_sizes_record(rewriter, node->outputs[i]);
    }
    return node->next;
  }
  --*rewrites_left;
  iq_node *first_added = previous ? previous->next : builder->graph->first;
  iq_graph_replace_uses(builder->graph, node->outputs[0], replacement);
  remove_unused(rewriter, node);
  return first_added;
}

iq_status *iq_sweep(iq_graph *graph, iq_rule *const *rules, int64_t *budget, const void *context) {
  iq_rewriter rewriter = {.builder.graph = graph, .budget = budget, .context = context};
  size_t rewrites_left = 0;
  IQ_FOR_EACH_NODE (node, graph) {
    rewrites_left += REWRITES_PER_OPERAND * (node->input_count + node->output_count);
  }
  for (size_t i = 0; i < graph->input_count; i++) {
    iq_sizes_record(&rewriter, graph->inputs[i].value);
  }
  for (iq_node *node = graph->first; node && !rewriter.builder.status;) {
    node = iq_node_live(visit(&rewriter, rules, node, &rewrites_left));
  }
  iq_arena_free(&rewriter.scratch);
  iq_graph_prune(graph);
  return rewriter.builder.status;
}
