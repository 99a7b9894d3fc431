#include "devices/plan/heads.h"

#include "passes/match.h"

// The one node that reads the value's elements, or null.
static const iq_node *only_reader(const iq_value *value) {
  const iq_node *reader = NULL;
  IQ_FOR_EACH_USE (use, value) {
    if (!(use->node->op->flags & IQ_OP_READS_SHAPE_ONLY)) {
      if (reader) {
        return NULL;
      }
      reader = use->node;
    }
  }
  return value->port_count == 0 ? reader : NULL;
}

bool iq_find_head_order(const iq_value *result, int *out_order) {
  const iq_node *reader = only_reader(result);
  // Exporters put a Reshape between them that changes nothing, though the symbols may not show it.
  if (iq_node_is(reader, "Reshape")) {
    reader = only_reader(reader->outputs[0]);
  }
  return iq_match_transpose(reader, out_order) &&
         reader->outputs[0]->view.shape.rank == result->view.shape.rank;
}
