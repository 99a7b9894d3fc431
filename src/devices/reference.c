// The oracle for every fast path: the graph as read, one plain evaluation after another.
#include "devices/device.h"
#include "ops/infer.h"

typedef struct slot {
  const iq_view *view;
  iq_tensor *owned;
  size_t uses;
} slot;

typedef struct reference {
  iq_executable executable;
  iq_graph *graph; // its arena holds this
} reference;

static iq_status *compile(iq_graph *graph, const iq_setup *setup, iq_executable **out_executable) {
  (void)setup;
  iq_graph_prune(graph);
  reference *self = iq_arena_allocate(&graph->arena, 1, sizeof *self);
  if (!self) {
    iq_graph_release(graph);
    return iq_out_of_memory();
  }
  *self = (reference){{&iq_reference_device, graph->output_count}, graph};
  *out_executable = &self->executable;
  return NULL;
}

static void release(iq_executable *executable) {
  iq_graph_release(((reference *)executable)->graph);
}

static const iq_view *view_of(const slot *slots, const iq_value *value) {
  return value->constant ? &value->view : slots[value->id].view;
}

static iq_status *run_node(const iq_node *node, slot *slots, iq_arena *arena, const iq_stop *stop) {
  IQ_TRY(iq_stop_error(iq_stop_reason(stop)));
  const iq_view **inputs = iq_arena_allocate(arena, node->input_count, sizeof *inputs);
  iq_tensor **outputs = iq_arena_allocate(arena, node->output_count, sizeof *outputs);
  IQ_TRY_ALLOCATION(inputs && outputs);
  for (size_t i = 0; i < node->input_count; i++) {
    inputs[i] = node->inputs[i] ? view_of(slots, node->inputs[i]) : NULL;
  }
  IQ_TRY(iq_node_evaluate(node, inputs, stop, outputs));
  for (size_t i = 0; i < node->output_count; i++) {
    slots[node->outputs[i]->id] = (slot){&outputs[i]->view, outputs[i], 0};
  }
  for (size_t i = 0; i < node->input_count; i++) {
    const iq_value *input = node->inputs[i];
    if (input && ++slots[input->id].uses == input->use_count + input->port_count) {
      iq_tensor_release(slots[input->id].owned);
      slots[input->id].owned = NULL;
    }
  }
  return NULL;
}

static iq_status *run_graph(iq_executable *executable, iq_run *run) {
  const iq_graph *graph = ((reference *)executable)->graph;
  iq_arena arena = {0};
  slot *slots = iq_arena_allocate(&arena, graph->value_count, sizeof *slots);
  IQ_TRY_ALLOCATION(slots);
  for (size_t i = 0; i < graph->input_count; i++) {
    slots[graph->inputs[i].value->id].view = &run->inputs[i];
  }
  iq_status *status = NULL;
  for (const iq_node *node = graph->first; node && !status; node = node->next) {
    iq_run_publish_step(run, node);
    status = run_node(node, slots, &arena, run->stop);
  }
  for (size_t i = 0; i < graph->output_count && !status; i++) {
    status = iq_tensor_from_view(view_of(slots, graph->outputs[i].value), &run->outputs[i]);
  }
  for (size_t i = 0; i < graph->value_count; i++) {
    iq_tensor_release(slots[i].owned);
  }
  iq_arena_free(&arena);
  return status;
}

const iq_device iq_reference_device = {"reference", compile, release, run_graph};
