#include "runtime/scalars.h"

#include <limits.h>
#include <stdlib.h>

static uint64_t bit_of(size_t input) {
  return input < sizeof(uint64_t) * CHAR_BIT ? UINT64_C(1) << input : 0;
}

void iq_scalars_squeeze(iq_scalar_axes *axes, size_t input, iq_shape *shape) {
  for (int axis = 0; axis < shape->rank; axis++) {
    axes->with_axis[axis] |= bit_of(input);
  }
  *shape = (iq_shape){0};
}

uint64_t *iq_scalars_trace(const iq_graph *graph, iq_arena *arena) {
  uint64_t *by_value = calloc(graph->value_count + 1, sizeof *by_value);
  uint64_t *reach =
      by_value ? iq_arena_allocate(arena, graph->output_count + 1, sizeof *reach) : NULL;
  for (size_t i = 0; reach && i < graph->input_count; i++) {
    const iq_value *input = graph->inputs[i].value;
    by_value[input->id] = input->view.shape.rank == 0 ? bit_of(i) : 0;
  }
  for (const iq_node *node = graph->first; reach && node; node = node->next) {
    bool broadcasts = node->op->flags & IQ_OP_ELEMENTWISE || iq_node_is(node, "Identity");
    for (size_t i = 0; broadcasts && i < node->input_count; i++) {
      by_value[node->outputs[0]->id] |= node->inputs[i] ? by_value[node->inputs[i]->id] : 0;
    }
  }
  for (size_t i = 0; reach && i < graph->output_count; i++) {
    reach[i] = by_value[graph->outputs[i].value->id];
  }
  free(by_value);
  return reach;
}

void iq_scalars_unsqueeze(const iq_scalar_axes *axes, const uint64_t *reach,
                          iq_tensor *const *outputs, size_t count) {
  for (size_t i = 0; axes->with_axis[0] && i < count; i++) {
    iq_shape *shape = outputs[i] ? &outputs[i]->view.shape : NULL;
    while (shape && shape->rank < IQ_MAX_RANK && reach[i] & axes->with_axis[shape->rank]) {
      memmove(shape->dims + 1, shape->dims, (size_t)shape->rank++ * sizeof *shape->dims);
      shape->dims[0] = 1;
    }
  }
}
