// Applies a device's selection of rules.
#include "passes/decompose/decompose.h"
#include "passes/rules.h"

static iq_rule *select_rule(const iq_legalization *entry, const iq_node *node) {
  while (entry->rule && ((entry->op_name && !iq_node_is(node, entry->op_name)) ||
                         (entry->applies && !entry->applies(node)))) {
    entry++;
  }
  return entry->rule;
}

// A node that stays for its further outputs is visited again, with its first one already replaced.
static iq_value *legalize(iq_rewriter *rewriter, iq_node *node) {
  iq_rule *rule = select_rule(rewriter->context, node);
  return rule && !iq_value_is_unused(node->outputs[0]) ? rule(rewriter, node) : NULL;
}

// Most graphs have nothing to rewrite, and are spared the sweep.
iq_status *iq_legalize(iq_graph *graph, const iq_legalization *list, int64_t budget) {
  IQ_FOR_EACH_NODE (node, graph) {
    if (select_rule(list, node)) {
      return iq_sweep(graph, (iq_rule *const[]){iq_fold_constants, legalize, NULL}, &budget, list);
    }
  }
  return NULL;
}
