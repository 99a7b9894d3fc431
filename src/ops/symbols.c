#include "ops/symbols.h"

// A symbol remembers this many of the sizes that went into it. Forgetting only costs a fusion.
enum {
  MOST_PARTS = 8
};

typedef struct broadcast {
  int64_t symbol;
  int count;
  int64_t parts[MOST_PARTS];
} broadcast;

static const broadcast *find(const iq_graph *graph, int64_t symbol) {
  return iq_table_find(&graph->broadcasts, &symbol, sizeof symbol);
}

static bool has_part(const broadcast *whole, int64_t size) {
  for (int i = 0; whole && i < whole->count; i++) {
    if (whole->parts[i] == size) {
      return true;
    }
  }
  return false;
}

static void add_part(broadcast *whole, int64_t size) {
  if (size != 1 && whole->count < MOST_PARTS && !has_part(whole, size)) {
    whole->parts[whole->count++] = size;
  }
}

bool iq_size_absorbs(const iq_graph *graph, int64_t size, int64_t other) {
  return other == 1 || other == size || has_part(find(graph, size), other);
}

// `back` counts axes from the end, starting at 1.
static int64_t size_of_input(const iq_node *node, size_t index, int back) {
  // Attention's keys and values have no rows of the result.
  bool is_apart =
      (node->op->flags & IQ_OP_BROADCASTS_STACKS) && back == 2 && (index == 1 || index == 2);
  const iq_value *input = is_apart ? NULL : node->inputs[index];
  return input && back <= input->view.shape.rank
             ? input->view.shape.dims[input->view.shape.rank - back]
             : 1;
}

// The operand's size that absorbs all the others, or IQ_UNKNOWN.
static int64_t dominant_size(const iq_graph *graph, const iq_node *node, int back) {
  int64_t dominant = 1;
  for (size_t i = 0; i < node->input_count; i++) {
    int64_t size = size_of_input(node, i, back);
    dominant = iq_size_absorbs(graph, size, dominant) ? size : dominant;
  }
  for (size_t i = 0; i < node->input_count; i++) {
    if (!iq_size_absorbs(graph, dominant, size_of_input(node, i, back))) {
      return IQ_UNKNOWN;
    }
  }
  return dominant;
}

static bool name_broadcast(iq_graph *graph, const iq_node *node, int back, int64_t *out_size) {
  broadcast *whole = iq_arena_allocate(&graph->arena, 1, sizeof *whole);
  if (!whole) {
    return false;
  }
  whole->symbol = iq_graph_new_symbol(graph);
  for (size_t i = 0; i < node->input_count; i++) {
    add_part(whole, size_of_input(node, i, back));
  }
  for (int i = 0, direct = whole->count; i < direct; i++) {
    const broadcast *part = find(graph, whole->parts[i]);
    for (int j = 0; part && j < part->count; j++) {
      add_part(whole, part->parts[j]);
    }
  }
  void **slot = iq_table_slot(&graph->broadcasts, &graph->arena, &whole->symbol, sizeof(int64_t));
  if (slot) {
    *slot = whole;
    *out_size = whole->symbol;
  }
  return slot != NULL;
}

static bool is_unnamed(int64_t size) {
  return size < 0 && !iq_is_symbol(size);
}

void iq_name_unknown_sizes(iq_graph *graph, iq_shape *shape) {
  for (int axis = 0; axis < shape->rank; axis++) {
    if (is_unnamed(shape->dims[axis])) {
      shape->dims[axis] = iq_graph_new_symbol(graph);
    }
  }
}

bool iq_name_output_sizes(iq_graph *graph, const iq_node *node, iq_shape *shape) {
  uint32_t flags = node->op->flags;
  bool broadcasts = (flags & (IQ_OP_ELEMENTWISE | IQ_OP_BROADCASTS_STACKS)) != 0;
  for (int back = flags & IQ_OP_ELEMENTWISE ? 1 : 2; broadcasts && back <= shape->rank; back++) {
    int64_t *size = &shape->dims[shape->rank - back];
    *size = is_unnamed(*size) ? dominant_size(graph, node, back) : *size;
    if (is_unnamed(*size) && !name_broadcast(graph, node, back, size)) {
      return false;
    }
  }
  iq_name_unknown_sizes(graph, shape);
  return true;
}
