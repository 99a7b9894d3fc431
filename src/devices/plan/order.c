// Decides which values are early, deferred or stored, and fixes the steps' order and the lifetimes
// of their results.
#include "devices/plan/cost.h"
#include "devices/plan/expression.h"
#include "devices/plan/formula.h"
#include "devices/plan/step.h"
#include "ops/infer.h"
#include "ops/layout/join.h"

// These bound the recursion of a step that computes deferred values. To store a view is a copy that
// gains nothing, so the cut is made at a computed value if there is one near.
enum {
  MAX_DEFERRED_DEPTH = 16,
  MAX_VIEW_DEPTH = 2 * MAX_DEFERRED_DEPTH,
};

static bool is_known_early(const iq_program *program, const iq_value *value) {
  return !value || value->constant || iq_plan_of(program, value)->is_early;
}

static bool can_be_early(const iq_program *program, const iq_node *node, bool is_needed) {
  if (node->op->flags & IQ_OP_READS_SHAPE_ONLY) {
    return true;
  }
  for (size_t i = 0; i < node->input_count; i++) {
    if (!is_known_early(program, node->inputs[i])) {
      return false;
    }
  }
  int64_t count = iq_view_count(&node->outputs[0]->view);
  return node->op->evaluate && (is_needed || (count >= 0 && count <= IQ_SMALL_VALUE_ELEMENTS));
}

static void set_early(iq_program *program, const iq_node *node, bool is_needed) {
  bool is_early = can_be_early(program, node, is_needed);
  for (size_t i = 0; i < node->output_count; i++) {
    iq_plan_of(program, node->outputs[i])->is_early = is_early;
  }
}

// Marks, by value id, what shapes are computed from, and what the device cannot compute.
static void find_needs(const iq_program *program, bool *is_needed) {
  for (const iq_node *node = program->graph->last; node; node = node->previous) {
    bool *own = &is_needed[node->outputs[0]->id];
    *own = *own || (program->target->lacks && program->target->lacks(node));
    bool passes_on = *own && is_known_early(program, node->outputs[0]) &&
                     !(node->op->flags & IQ_OP_READS_SHAPE_ONLY);
    for (size_t i = 0; i < node->input_count; i++) {
      const iq_value *input = node->inputs[i];
      if (input && (passes_on || iq_is_shape_input(node, i))) {
        // A node's first output stands for them all.
        is_needed[(input->producer ? input->producer->outputs[0] : input)->id] = true;
      }
    }
  }
}

iq_status *iq_program_find_early(iq_program *program) {
  iq_graph *graph = program->graph;
  program->values = iq_arena_allocate(&graph->arena, graph->value_count, sizeof(iq_value_plan));
  bool *is_needed = iq_program_allocate(program, graph->value_count);
  IQ_TRY_ALLOCATION(program->values && is_needed);
  // Which values could be early. Where a shape comes from data instead, nothing is gained by
  // computing the other operands on its way, such as dequantized weights, while binding.
  for (size_t i = 0; i < graph->input_count; i++) {
    iq_plan_of(program, graph->inputs[i].value)->is_early = program->keys_on_inputs;
  }
  IQ_FOR_EACH_NODE (node, graph) {
    set_early(program, node, true);
  }
  find_needs(program, is_needed);
  for (size_t i = 0; i < graph->input_count; i++) {
    const iq_value *input = graph->inputs[i].value;
    iq_plan_of(program, input)->is_early &= is_needed[input->id];
  }
  IQ_FOR_EACH_NODE (node, graph) {
    set_early(program, node, is_needed[node->outputs[0]->id]);
    for (size_t i = 0; i < node->input_count; i++) {
      if (iq_is_shape_input(node, i) && !is_known_early(program, node->inputs[i])) {
        iq_plan_of(program, node->inputs[i])->is_observed = true;
      }
    }
  }
  return NULL;
}

// Steps are visited from the last to the first, so a value's first reader seen is its last.
static void note_reader(iq_program *program, const iq_value *value, iq_step *step, int depth,
                        bool is_shared) {
  iq_value_plan *plan = iq_plan_of(program, value);
  plan->is_shared |= is_shared || (plan->last_reader && plan->last_reader != step);
  plan->depth = (int)iq_max(plan->depth, depth);
  if (!plan->last_reader || step->index < plan->last_reader->index) {
    plan->last_reader = step;
  }
}

// Until all are placed, a step's index counts from the end.
static void prepend(iq_program *program, iq_step *step) {
  step->index = program->step_count++;
  step->next = program->first_step;
  program->first_step = step;
  for (size_t i = 0; i < step->read_count; i++) {
    note_reader(program, step->reads[i], step, 0, false);
    iq_plan_of(program, step->reads[i])->reads += 1;
  }
}

static iq_status *prepend_handover(iq_program *program, const char *kind, iq_bind_function *bind,
                                   iq_value *value, const iq_port *port, size_t position) {
  iq_step *step = NULL;
  IQ_TRY(iq_step_create(program, NULL, kind, bind, port, &step));
  IQ_TRY(iq_step_read(program, step, value));
  step->position = position;
  prepend(program, step);
  return NULL;
}

static iq_status *prepend_observer(iq_program *program, iq_value *value, size_t position) {
  if (!iq_plan_of(program, value)->is_observed) {
    return NULL;
  }
  return prepend_handover(program, "observe", iq_bind_observer, value, NULL, position);
}

// Lets layers write their parts of a concatenation of channels where they belong.
static bool offer_home(iq_program *program, const iq_node *concat) {
  if (!iq_node_is(concat, "Concat") || iq_join_axis(concat->attributes) != 1 ||
      concat->outputs[0]->port_count > 0) {
    return false;
  }
  bool offered = false;
  for (size_t i = 0; i < concat->input_count; i++) {
    const iq_value *part = concat->inputs[i];
    const iq_step *step = part->producer ? program->node_steps[part->producer->id] : NULL;
    if (step && step->takes_a_home && !iq_plan_of(program, part)->home) {
      iq_plan_of(program, part)->home = concat;
      offered = true;
    }
  }
  return offered;
}

static bool is_read(const iq_program *program, const iq_node *node) {
  for (size_t i = 0; i < node->output_count; i++) {
    if (iq_plan_of(program, node->outputs[i])->last_reader) {
      return true;
    }
  }
  return false;
}

// Defers a node that no fast path took, or gives it a step.
static iq_status *place_other(iq_program *program, const iq_node *node, bool has_one_segment) {
  const iq_value_plan *plan = iq_plan_of(program, node->outputs[0]);
  iq_recipe recipe;
  recipe.count = 0;
  bool is_view = iq_node_is_view(node);
  if (!is_view && !iq_node_is(node, "Concat") && !iq_find_recipe(program, node, &recipe)) {
    return iq_step_create_plain(program, node, "reference", program->target->bind_other);
  }
  bool is_home = has_one_segment && offer_home(program, node);
  if (is_home || plan->depth >= (is_view ? MAX_VIEW_DEPTH : MAX_DEFERRED_DEPTH) ||
      (!is_view && (plan->is_shared || iq_storing_pays(plan, &recipe)))) {
    return iq_step_create_plain(program, node, "map", iq_bind_map_step);
  }
  iq_pass_on_reads(program, node, &recipe);
  for (size_t i = 0; i < node->input_count; i++) {
    if (node->inputs[i]) {
      note_reader(program, node->inputs[i], plan->last_reader, plan->depth + 1, plan->is_shared);
    }
  }
  return NULL;
}

static iq_status *order_steps(iq_program *program, bool has_one_segment) {
  iq_graph *graph = program->graph;
  for (size_t i = graph->output_count; i-- > 0;) {
    const iq_port *port = &graph->outputs[i];
    iq_plan_of(program, port->value)->port = port;
    IQ_TRY(prepend_handover(program, "output", iq_bind_output, port->value, port,
                            graph->node_count + 1));
  }
  for (const iq_node *node = graph->last; node; node = node->previous) {
    for (size_t i = 0; i < node->output_count; i++) {
      IQ_TRY(prepend_observer(program, node->outputs[i], node->id + 1));
    }
    if (!program->node_steps[node->id] && !iq_plan_of(program, node->outputs[0])->is_early &&
        is_read(program, node)) {
      IQ_TRY(place_other(program, node, has_one_segment));
    }
    iq_step *step = program->node_steps[node->id];
    if (step && step->position == node->id + 1) {
      prepend(program, step);
    }
  }
  for (size_t i = 0; i < graph->input_count; i++) {
    IQ_TRY(prepend_observer(program, graph->inputs[i].value, 0));
  }
  for (iq_step *step = program->first_step; step; step = step->next) {
    step->index = program->step_count - 1 - step->index;
  }
  return NULL;
}

static void plan_releases(iq_program *program) {
  for (iq_value *value = program->graph->newest_value; value; value = value->older) {
    iq_value_plan *plan = iq_plan_of(program, value);
    iq_step *step = plan->last_reader;
    if (!step && value->producer) {
      step = program->node_steps[value->producer->id];
    }
    if (step) {
      plan->next_release = step->first_release;
      step->first_release = value;
    }
  }
}

// Whether the node's shapes depend on a value that is computed at `start` or later.
static bool must_wait(const iq_program *program, const iq_node *node, size_t start) {
  for (size_t i = 0; i < node->input_count; i++) {
    const iq_value *input = node->inputs[i];
    if (iq_is_shape_input(node, i) && iq_plan_of(program, input)->is_observed &&
        (input->producer ? input->producer->id + 1 : 0) >= start) {
      return true;
    }
  }
  return false;
}

static iq_status *cut_segments(iq_program *program) {
  iq_segment *segment = &program->first_segment;
  *segment = (iq_segment){program->graph->first, NULL, program->first_step};
  const iq_step *step = program->first_step;
  size_t start = 0;
  IQ_FOR_EACH_NODE (node, program->graph) {
    if (must_wait(program, node, start)) {
      while (step && step->position <= node->id) {
        step = step->next;
      }
      segment->end_node = node;
      segment->end_step = step;
      segment->next = iq_program_allocate(program, sizeof *segment);
      if (!segment->next) {
        return iq_out_of_memory();
      }
      segment = segment->next;
      *segment = (iq_segment){node, NULL, step};
      start = node->id + 1;
    }
  }
  return NULL;
}

iq_status *iq_program_lower(iq_program *program) {
  iq_graph *graph = program->graph;
  program->node_steps = iq_arena_allocate(&graph->arena, graph->node_count, sizeof(iq_step *));
  IQ_TRY_ALLOCATION(program->node_steps);
  IQ_TRY(iq_program_find_early(program));
  bool has_one_segment = true;
  for (const iq_value *value = graph->newest_value; value; value = value->older) {
    has_one_segment = has_one_segment && !iq_plan_of(program, value)->is_observed;
  }
  IQ_TRY(program->target->take_nodes(program));
  IQ_TRY(order_steps(program, has_one_segment));
  plan_releases(program);
  return cut_segments(program);
}
