#include "passes/padding/stages.h"

#include "ops/compose.h"
#include "passes/independence/axes.h"

// How many broadcasts deep a size is traced, if no earlier mask has needed it.
enum {
  MOST_BROADCASTS = 4
};

static unsigned stage_of(const iq_node *node, const unsigned char *stages) {
  unsigned stage = 0;
  for (size_t i = 0; i < node->input_count; i++) {
    stage |= node->inputs[i] ? stages[node->inputs[i]->id] : 0;
  }
  if (node->op->flags & IQ_OP_READS_SHAPE_ONLY) {
    return stage & (IQ_ON_INPUTS | IQ_ON_LAYERS);
  }
  const bool is_layer = iq_node_is(node, "inferq.Attention") ||
                        (iq_node_is(node, "MatMul") && !stages[node->inputs[1]->id]);
  return is_layer && (stage & IQ_ON_INPUT_DATA) ? stage | IQ_ON_LAYERS | IQ_ON_LAYER_DATA : stage;
}

unsigned char *iq_find_stages(const iq_graph *graph, iq_arena *arena) {
  unsigned char *stages = iq_arena_allocate(arena, graph->value_count, 1);
  for (size_t i = 0; stages && i < graph->input_count; i++) {
    stages[graph->inputs[i].value->id] = IQ_ON_INPUTS | IQ_ON_INPUT_DATA;
  }
  for (const iq_node *node = graph->first; stages && node; node = node->next) {
    const unsigned stage = stage_of(node, stages);
    for (size_t i = 0; i < node->output_count; i++) {
      stages[node->outputs[i]->id] = (unsigned char)stage;
    }
  }
  return stages;
}

// Where a symbol first appears.
typedef struct origin {
  iq_value *value;
  int axis;
  iq_value *size; // once it has been made: a list of one
} origin;

typedef struct tracer {
  iq_builder builder;
  iq_arena arena;
  const unsigned char *stages;
  origin *origins; // by symbol
  size_t value_count;
} tracer;

static void record(tracer *at, iq_value *value) {
  for (int axis = 0; axis < value->view.shape.rank; axis++) {
    const int64_t size = value->view.shape.dims[axis];
    if (iq_is_symbol(size) && !at->origins[size - IQ_FIRST_SYMBOL].value) {
      at->origins[size - IQ_FIRST_SYMBOL] = (origin){value, axis};
    }
  }
}

static iq_value *trace(tracer *at, int64_t size, int depth);

// Sizes that broadcast are equal or 1. If they are not, the layer reports that.
static iq_value *trace_broadcast(tracer *at, const origin *from, int depth) {
  const iq_node *node = from->value->producer;
  iq_builder *builder = &at->builder;
  iq_value *size = NULL;
  if (!iq_node_has_ranks(node) || !iq_node_broadcasts(node) || iq_node_is(node, "Expand")) {
    return NULL;
  }
  for (size_t i = 0; i < node->input_count; i++) {
    const iq_axis_map map = iq_axis_map_of(node, i);
    for (int axis = 0; node->inputs[i] && axis < node->inputs[i]->view.shape.rank; axis++) {
      if (map.to[axis] != from->axis) {
        continue;
      }
      iq_value *part = trace(at, node->inputs[i]->view.shape.dims[axis], depth - 1);
      if (!part) {
        return NULL;
      }
      size = size && size != part
                 ? iq_emit(builder, "Where",
                           iq_emit(builder, "Equal", size, iq_emit_list(builder, 1)), part, size)
                 : part;
    }
  }
  return size;
}

// A list of the one size that does not depend on the layers' data, or null.
static iq_value *trace(tracer *at, int64_t size, int depth) {
  if (size >= 0) {
    return iq_emit_list(&at->builder, size);
  }
  origin *from = iq_is_symbol(size) ? &at->origins[size - IQ_FIRST_SYMBOL] : NULL;
  if (from && from->value && !from->size) {
    from->size = !(at->stages[from->value->id] & IQ_ON_LAYER_DATA)
                     ? iq_emit_size(&at->builder, from->value, from->axis)
                 : depth > 0 ? trace_broadcast(at, from, depth)
                             : NULL;
  }
  return from ? from->size : NULL;
}

static void replace_shape(tracer *at, iq_node *node) {
  const iq_value *measured = node->inputs[0];
  const int64_t count = iq_view_count(&node->outputs[0]->view);
  iq_value *sizes[IQ_MAX_RANK];
  at->builder.before = node;
  at->builder.name = node->name;
  for (int64_t i = 0; i < count; i++) {
    sizes[i] = trace(at, measured->view.shape.dims[iq_shape_start(node) + i], MOST_BROADCASTS);
    if (!sizes[i]) {
      return;
    }
  }
  iq_value *list = count > 0 ? iq_emit_joined(&at->builder, (iq_values){sizes, count}, 0) : NULL;
  if (list && !at->builder.status) {
    iq_graph_replace_uses(at->builder.graph, node->outputs[0], list);
  }
}

// By node id: whether a mask depends on the node, other than through the layers' data.
static bool *find_mask_makers(tracer *at) {
  const iq_graph *graph = at->builder.graph;
  bool *makes_mask = iq_arena_allocate(&at->arena, graph->node_count, sizeof *makes_mask);
  for (const iq_node *node = graph->last; makes_mask && node; node = node->previous) {
    const size_t first = makes_mask[node->id]                   ? 0
                         : iq_node_is(node, "inferq.Attention") ? 3
                                                                : node->input_count;
    for (size_t i = first; i < node->input_count; i++) {
      const iq_value *input = node->inputs[i];
      if (input && input->producer && !(at->stages[input->id] & IQ_ON_LAYER_DATA)) {
        makes_mask[input->producer->id] = true;
      }
    }
  }
  return makes_mask;
}

static iq_status *replace_shapes(tracer *at) {
  iq_graph *graph = at->builder.graph;
  at->stages = iq_find_stages(graph, &at->arena);
  at->origins = iq_arena_allocate(&at->arena, (size_t)graph->symbol_count, sizeof(origin));
  const bool *makes_mask = at->stages && at->origins ? find_mask_makers(at) : NULL;
  IQ_TRY_ALLOCATION(makes_mask);
  for (size_t i = 0; i < graph->input_count; i++) {
    record(at, graph->inputs[i].value);
  }
  for (iq_node *node = graph->first; node && !at->builder.status; node = node->next) {
    for (size_t i = 0; i < node->output_count; i++) {
      record(at, node->outputs[i]);
    }
    if (makes_mask[node->id] && iq_node_is(node, "Shape") && iq_node_has_ranks(node) &&
        node->inputs[0]->id < at->value_count &&
        (at->stages[node->inputs[0]->id] & IQ_ON_LAYER_DATA)) {
      replace_shape(at, node);
    }
  }
  return at->builder.status;
}

iq_status *iq_make_masks_early(iq_graph *graph) {
  tracer at = {{graph}, .value_count = graph->value_count};
  iq_status *status = replace_shapes(&at);
  iq_arena_free(&at.arena);
  return status;
}
