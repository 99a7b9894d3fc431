// Binding: one pass over the nodes for their shapes, and one over the steps for their actions.
#include "devices/plan/binding.h"

#include "base/memory/buffer.h"
#include "ops/infer.h"
#include "ops/layout/join.h"

// Larger values count against the memory limit, and are not kept after the run.
enum {
  LARGEST_KEPT_BYTES = 256 << 10
};

typedef struct iq_large_value {
  void *data;
  size_t bytes;
  struct iq_large_value *next;
} large_value;

// For what is computed or looked at while binding.
static void *allocate_data(iq_binding *binding, size_t bytes) {
  if (bytes <= LARGEST_KEPT_BYTES) {
    return iq_binding_allocate(binding, bytes, 1);
  }
  large_value *value = iq_binding_allocate(binding, 1, sizeof *value);
  if (!value) {
    return NULL;
  }
  *value = (large_value){iq_buffer_allocate(bytes), bytes, binding->large_values};
  binding->large_values = value;
  return value->data;
}

void iq_binding_end_run(iq_binding *binding) {
  for (; binding->large_values; binding->large_values = binding->large_values->next) {
    iq_buffer_free(binding->large_values->data, binding->large_values->bytes);
  }
}

static bool prepare_call(iq_binding *binding, const iq_node *node) {
  static const iq_stop never;
  iq_view **views =
      iq_arena_allocate(&binding->lasting, node->input_count + node->output_count, sizeof *views);
  if (!views) {
    return false;
  }
  iq_view **outputs = views + node->input_count;
  for (size_t i = 0; i < node->input_count; i++) {
    views[i] = node->inputs[i] ? &binding->views[node->inputs[i]->id] : NULL;
  }
  for (size_t i = 0; i < node->output_count; i++) {
    outputs[i] = &binding->views[node->outputs[i]->id];
  }
  binding->calls[node->id] =
      (iq_call){node->op, node->attributes,   (const iq_view **)views, node->input_count,
                outputs,  node->output_count, .stop = &never};
  return true;
}

bool iq_binding_open(iq_binding *binding, const iq_program *program) {
  *binding = (iq_binding){program};
  const iq_graph *graph = program->graph;
  iq_arena *arena = &binding->lasting;
  size_t bases = IQ_BASE_PORTS + graph->input_count + graph->output_count;
  binding->views = iq_arena_allocate(arena, graph->value_count, sizeof *binding->views);
  binding->stored = iq_arena_allocate(arena, graph->value_count, sizeof *binding->stored);
  binding->memos = iq_arena_allocate(arena, graph->value_count, sizeof *binding->memos);
  binding->calls = iq_arena_allocate(arena, graph->node_count, sizeof *binding->calls);
  binding->bases = iq_arena_allocate(arena, bases, sizeof *binding->bases);
  binding->has_output = iq_arena_allocate(arena, graph->output_count, sizeof(bool));
  if (!binding->views || !binding->stored || !binding->memos || !binding->calls ||
      !binding->bases || !binding->has_output) {
    return false;
  }
  for (const iq_value *value = graph->newest_value; value; value = value->older) {
    binding->views[value->id] = value->view;
    binding->views[value->id].data = value->constant ? value->view.data : NULL;
  }
  for (const iq_node *node = graph->first; node; node = node->next) {
    if (!prepare_call(binding, node)) {
      return false;
    }
  }
  return true;
}

void iq_binding_close(iq_binding *binding) {
  iq_binding_end_run(binding);
  iq_arena_free(&binding->lasting);
  iq_arena_free(&binding->current);
}

void iq_binding_start(iq_binding *binding, const iq_view *inputs) {
  const iq_graph *graph = binding->program->graph;
  iq_arena_reset(&binding->current);
  memset(binding->stored, 0, graph->value_count * sizeof *binding->stored);
  memset(binding->memos, 0, graph->value_count * sizeof *binding->memos);
  memset(binding->has_output, 0, graph->output_count);
  binding->highest_block = NULL;
  binding->temporaries = NULL;
  binding->arena_bytes = 0;
  for (size_t i = 0; i < graph->input_count; i++) {
    const iq_value *value = graph->inputs[i].value;
    iq_view *view = &binding->views[value->id];
    *view = (iq_view){inputs[i].type, inputs[i].shape, NULL};
    if (iq_plan_of(binding->program, value)->is_early) {
      // If memory is short, binding fails.
      view->data = allocate_data(binding, iq_view_bytes(view));
    }
    if (view->data && iq_view_count(view) > 0) {
      memcpy(view->data, inputs[i].data, iq_view_bytes(view));
    }
  }
}

bool iq_binding_has_shapes(const iq_binding *binding, const iq_view *inputs) {
  const iq_graph *graph = binding->program->graph;
  bool equal = true;
  for (size_t i = 0; equal && i < graph->input_count; i++) {
    const iq_view *bound = iq_view_of(binding, graph->inputs[i].value);
    equal = iq_shape_equal(&bound->shape, &inputs[i].shape) &&
            (!binding->program->keys_on_inputs || !bound->data || iq_view_count(bound) == 0 ||
             memcmp(bound->data, inputs[i].data, iq_view_bytes(bound)) == 0);
  }
  return equal;
}

static iq_status *store_inputs(iq_binding *binding) {
  const iq_graph *graph = binding->program->graph;
  iq_storage *storage = iq_binding_allocate(binding, graph->input_count, sizeof *storage);
  IQ_TRY_ALLOCATION(storage);
  for (size_t i = 0; i < graph->input_count; i++) {
    const iq_value *value = graph->inputs[i].value;
    IQ_TRY_ALLOCATION(!iq_plan_of(binding->program, value)->is_early ||
                      iq_view_of(binding, value)->data);
    storage[i].tensor = iq_strided_dense((iq_place){IQ_BASE_PORTS + i, 0}, value->view.type,
                                         iq_shape_of(binding, value), IQ_ROW_MAJOR);
    binding->stored[value->id] = &storage[i];
  }
  return NULL;
}

static iq_status *bind_node(iq_binding *binding, const iq_node *node, const iq_stop *stop) {
  iq_call call = *iq_call_of(binding, node);
  call.stop = stop;
  for (size_t i = 0; i < call.output_count; i++) {
    call.outputs[i]->data = NULL;
  }
  IQ_TRY(iq_call_bind(&call));
  IQ_TRY(call.input_count > 1 ? iq_concat_check(node, &call.outputs[0]->shape) : NULL);
  if (!iq_plan_of(binding->program, node->outputs[0])->is_early) {
    return NULL;
  }
  for (size_t i = 0; i < call.output_count; i++) {
    call.outputs[i]->data = allocate_data(binding, iq_view_bytes(call.outputs[i]));
    IQ_TRY_ALLOCATION(call.outputs[i]->data);
  }
  size_t scratch_bytes = call.op->scratch_bytes ? call.op->scratch_bytes(&call) : 0;
  call.scratch = allocate_data(binding, scratch_bytes);
  return call.scratch ? iq_call_evaluate(&call) : iq_out_of_memory();
}

static iq_status *bind_step(iq_binding *binding, const iq_step *step) {
  binding->step = step;
  bool is_empty = step->result && step->node->output_count == 1 &&
                  iq_shape_count(iq_shape_of(binding, step->result)) == 0;
  if (!is_empty) {
    IQ_TRY(step->bind(binding, step));
  }
  if (step->result && !binding->stored[step->result->id]) {
    // The step left out nodes that did not suit the shapes, or has nothing to compute.
    IQ_TRY(iq_bind_map_step(binding, step));
  }
  iq_release_after(binding, step);
  return NULL;
}

iq_status *iq_binding_bind(iq_binding *binding, const iq_segment *segment, const iq_stop *stop) {
  if (segment == &binding->program->first_segment) {
    IQ_TRY(store_inputs(binding));
  }
  for (const iq_node *node = segment->first_node; node != segment->end_node; node = node->next) {
    IQ_TRY(iq_node_annotate(bind_node(binding, node, stop), node));
  }
  for (const iq_step *step = segment->first_step; step != segment->end_step; step = step->next) {
    iq_status *status = bind_step(binding, step);
    IQ_TRY(step->node ? iq_node_annotate(status, step->node) : status);
  }
  return NULL;
}

iq_status *iq_bind_output(iq_binding *binding, const iq_step *step) {
  iq_strided output = iq_output_tensor(binding, step->plan);
  return iq_write(binding, step->reads[0], &output);
}

iq_status *iq_bind_observer(iq_binding *binding, const iq_step *step) {
  iq_view *view = &binding->views[step->reads[0]->id];
  void *data = allocate_data(binding, iq_view_bytes(view));
  IQ_TRY_ALLOCATION(data);
  iq_strided copy = iq_strided_dense(iq_place_of(data), view->type, &view->shape, IQ_ROW_MAJOR);
  IQ_TRY(iq_write(binding, step->reads[0], &copy));
  view->data = data;
  return NULL;
}
