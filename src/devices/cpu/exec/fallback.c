// The step for a node that has no fast path: its reference evaluation, in the arena.
#include "devices/cpu/exec/action.h"
#include "devices/cpu/gemm/product.h"
#include "devices/cpu/lower.h"
#include "ops/infer.h"

enum {
  // An evaluation that can be shared is cut into this many units.
  SHARED_UNITS = 4096,
  // Each thread then needs views of its own, which are on its stack.
  MOST_SHARED_OPERANDS = 9,
};

typedef struct reference_action {
  iq_action base;
  const iq_step *step;
  iq_evaluation how;
  iq_call call;
  iq_view **views; // the inputs, then the outputs; this binding's alone, so they may be changed
  iq_place *places;
} reference_action;

static void evaluate(const iq_task *task, iq_view *const *views, iq_share share) {
  const reference_action *action = (const reference_action *)task->action;
  iq_call call = action->call;
  for (size_t i = 0; i < call.input_count + call.output_count; i++) {
    if (views[i]) {
      // An empty tensor may have no place, but a view needs an address.
      char *data = iq_address(task->frame, action->places[i]);
      views[i]->data = data ? data : (void *)action->places;
    }
  }
  call.inputs = (const iq_view *const *)views;
  call.outputs = views + call.input_count;
  call.scratch = task->scratch;
  call.stop = task->frame->stop;
  call.share = share;
  iq_task_report(
      task, iq_node_annotate(action->how.evaluate(&call, action->step->plan), action->step->node));
}

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const reference_action *action = (const reference_action *)task->action;
  if (end - begin == action->base.units) {
    evaluate(task, action->views, (iq_share){0});
    return;
  }
  iq_view copies[MOST_SHARED_OPERANDS];
  iq_view *views[MOST_SHARED_OPERANDS] = {NULL};
  for (size_t i = 0; i < action->call.input_count + action->call.output_count; i++) {
    if (action->views[i]) {
      copies[i] = *action->views[i];
      views[i] = &copies[i];
    }
  }
  evaluate(task, views, (iq_share){begin, end, action->base.units});
}

iq_status *iq_add_evaluation(iq_binding *binding, const iq_step *step, const iq_evaluation *how) {
  const iq_node *node = step->node;
  size_t count = node->input_count + node->output_count;
  reference_action action = {
      {work, 1, .operations = how->operations}, step, *how, *iq_call_of(binding, node)};
  iq_view *views = iq_binding_allocate(binding, count, sizeof *views);
  action.views = iq_binding_allocate(binding, count, sizeof *action.views);
  action.places = iq_binding_allocate(binding, count, sizeof *action.places);
  if (!views || !action.views || !action.places) {
    return iq_out_of_memory();
  }
  for (size_t i = 0; i < count; i++) {
    bool is_input = i < node->input_count;
    const iq_value *value = is_input ? node->inputs[i] : node->outputs[i - node->input_count];
    if (value) {
      iq_strided tensor = {0};
      if (!is_input) {
        IQ_TRY(iq_store(binding, value, IQ_ROW_MAJOR, &tensor));
        if (how->updates && i == node->input_count) {
          IQ_TRY(iq_write(binding, node->inputs[0], &tensor));
          action.places[0] = tensor.place;
        }
      } else if (i >= 32 || !((how->packed_inputs | how->updates) & IQ_INPUT_BIT(i))) {
        IQ_TRY(iq_read(binding, value, IQ_DENSE, IQ_ROW_MAJOR, &tensor));
      }
      views[i] = *iq_view_of(binding, value);
      action.views[i] = &views[i];
      action.places[i] = tensor.place;
    }
  }
  action.base.scratch_bytes = node->op->scratch_bytes ? node->op->scratch_bytes(&action.call) : 0;
  action.base.scratch_bytes += how->scratch_bytes;
  if (node->op->cycles && count <= MOST_SHARED_OPERANDS) {
    action.base.units = SHARED_UNITS;
    action.base.cycles = node->op->cycles(&action.call);
  } else if (how->shares > 1 && count <= MOST_SHARED_OPERANDS) {
    action.base.units = how->shares;
    action.base.cycles = iq_cycles_for(iq_kernels_of(binding->program)->f32, how->operations);
  }
  return iq_add_action(binding, &action.base, sizeof action);
}

static iq_status *evaluate_plainly(const iq_call *call, const void *plan) {
  (void)plan;
  return iq_call_evaluate(call);
}

iq_status *iq_bind_reference_step(iq_binding *binding, const iq_step *step) {
  return iq_add_evaluation(binding, step, &(iq_evaluation){evaluate_plainly});
}

static iq_status *bind_update(iq_binding *binding, const iq_step *step) {
  return iq_add_evaluation(binding, step, &(iq_evaluation){evaluate_plainly, .updates = true});
}

iq_status *iq_lower_update(iq_program *program, iq_node *node) {
  const char *kind = iq_node_is(node, "TensorScatter") ? "cache update" : "scatter";
  return iq_step_create_plain(program, node, kind, bind_update);
}
