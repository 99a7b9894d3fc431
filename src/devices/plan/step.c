#include "devices/plan/step.h"

iq_status *iq_step_create(iq_program *program, const iq_node *node, const char *kind,
                          iq_bind_function *bind, const void *plan, iq_step **out_step) {
  iq_step *step = iq_program_allocate(program, sizeof *step);
  IQ_TRY_ALLOCATION(step);
  *step = (iq_step){kind, bind, node, plan, .arithmetic = IQ_F32, .note = ""};
  if (node) {
    step->note = node->note ? node->note : "";
    iq_step_take(program, step, node);
  }
  *out_step = step;
  return NULL;
}

iq_status *iq_step_create_plain(iq_program *program, const iq_node *node, const char *kind,
                                iq_bind_function *bind) {
  iq_step *step = NULL;
  IQ_TRY(iq_step_create(program, node, kind, bind, NULL, &step));
  for (size_t i = 0; i < node->input_count; i++) {
    IQ_TRY(iq_step_read(program, step, node->inputs[i]));
  }
  return NULL;
}

iq_status *iq_step_read(iq_program *program, iq_step *step, iq_value *value) {
  if (!value) {
    return NULL;
  }
  iq_value **reads =
      iq_arena_grow(&program->graph->arena, step->reads, step->read_count, sizeof *reads);
  IQ_TRY_ALLOCATION(reads);
  step->reads = reads;
  reads[step->read_count++] = value;
  return NULL;
}

iq_node *iq_free_user(const iq_program *program, const iq_value *value) {
  iq_node *user = iq_value_sole_user(value);
  bool is_free = user && !program->node_steps[user->id] &&
                 !iq_plan_of(program, value)->is_observed &&
                 !iq_plan_of(program, user->outputs[0])->is_early;
  return is_free ? user : NULL;
}

void iq_step_take(iq_program *program, iq_step *step, const iq_node *node) {
  program->node_steps[node->id] = step;
  step->position = node->id + 1;
  step->result = node->outputs[0];
}

iq_status *iq_step_join(iq_program *program, const char *kind, iq_bind_function *bind,
                        const void *plan, const iq_step *const *parts, size_t count) {
  iq_step *step = NULL;
  IQ_TRY(iq_step_create(program, NULL, kind, bind, plan, &step));
  for (size_t i = 0; i < count; i++) {
    const iq_step *part = parts[i];
    for (size_t j = 0; part && j < part->read_count; j++) {
      IQ_TRY(iq_step_read(program, step, part->reads[j] == step->result ? NULL : part->reads[j]));
    }
    // A step's nodes follow one another from its main one.
    for (const iq_node *node = part ? part->node : NULL;
         node && program->node_steps[node->id] == part;
         node = iq_value_sole_user(node->outputs[0])) {
      iq_step_take(program, step, node);
      step->takes_a_home = part->takes_a_home;
      step->node = step->node ? step->node : node;
      step->arithmetic = part->arithmetic == IQ_F32 ? step->arithmetic : part->arithmetic;
    }
  }
  return NULL;
}
