// Puts what the host knows, which is constants and what follows from shapes, where kernels read it.
#include "devices/cuda/steps.h"

iq_status *iq_gpu_add(iq_binding *binding, const iq_gpu_action *action) {
  if (action->launch.count == 0) {
    return NULL;
  }
  iq_gpu_binding *own = iq_gpu_binding_of(binding);
  iq_gpu_action *copy = *own->next_action =
      iq_arena_copy(&binding->current, action, 1, sizeof *copy);
  IQ_TRY_ALLOCATION(copy);
  copy->node = binding->step->node;
  own->next_action = &copy->next;
  return NULL;
}

iq_status *iq_gpu_add_known(iq_binding *binding, const void *data, size_t bytes,
                            iq_place *out_place) {
  iq_gpu_binding *own = iq_gpu_binding_of(binding);
  iq_gpu_known known = {data, iq_gpu_known_bytes(binding), bytes, own->newest_known};
  *out_place = (iq_place){iq_gpu_known_base(binding->program->graph), (ptrdiff_t)known.offset};
  own->newest_known = iq_arena_copy(&binding->current, &known, 1, sizeof known);
  return own->newest_known ? NULL : iq_out_of_memory();
}

iq_status *iq_gpu_check_size(const iq_shape *shape) {
  IQ_TRY(iq_shape_check(shape));
  if (iq_shape_count(shape) > IQ_GPU_MOST_ELEMENTS) {
    return iq_error(IQ_UNSUPPORTED, "a tensor of %s is past this device's limit of 2^31 elements",
                    iq_shape_format(shape).text);
  }
  return NULL;
}

bool iq_gpu_use_is_hosts(const iq_program *program, const iq_use *use) {
  return iq_is_shape_input(use->node, use->index) ||
         iq_plan_of(program, use->node->outputs[0])->is_early;
}

bool iq_gpu_reads(const iq_program *program, const iq_value *value) {
  IQ_FOR_EACH_USE (use, value) {
    if (!iq_gpu_use_is_hosts(program, use)) {
      return true;
    }
  }
  return value->port_count > 0;
}

static iq_status *store_early(iq_binding *binding, const iq_value *value) {
  const iq_view *view = iq_view_of(binding, value);
  iq_place place = {0};
  IQ_TRY(iq_gpu_add_known(binding, view->data, iq_view_bytes(view), &place));
  iq_storage storage = {iq_strided_dense(place, view->type, &view->shape, IQ_ROW_MAJOR)};
  binding->stored[value->id] = iq_arena_copy(&binding->current, &storage, 1, sizeof storage);
  return binding->stored[value->id] ? NULL : iq_out_of_memory();
}

static iq_status *bind_opening(iq_binding *binding, const iq_step *step) {
  iq_storage *const *constants = step->plan;
  const iq_program *program = binding->program;
  iq_gpu_binding *own = iq_gpu_binding_of(binding);
  own->first_action = NULL;
  own->next_action = &own->first_action;
  own->newest_known = NULL;
  for (const iq_value *value = program->graph->newest_value; value; value = value->older) {
    IQ_TRY(iq_gpu_check_size(iq_shape_of(binding, value)));
    if (constants[value->id]) {
      binding->stored[value->id] = constants[value->id];
    } else if (iq_plan_of(program, value)->is_early && iq_gpu_reads(program, value)) {
      IQ_TRY(store_early(binding, value));
    }
  }
  return NULL;
}

iq_status *iq_gpu_add_opening(iq_program *program, iq_storage *const *constants) {
  iq_step *step = NULL;
  IQ_TRY(iq_step_create(program, NULL, "opening", bind_opening, constants, &step));
  step->next = program->first_step;
  program->first_segment.first_step = step;
  return NULL;
}

iq_status *iq_gpu_add_filler(iq_binding *binding, float number, const iq_strided *to) {
  iq_expression filler = {IQ_F32, 1, .leaves = {{.type = IQ_F32, to->shape}}};
  const float *kept = iq_arena_copy(&binding->current, &number, 1, sizeof number);
  IQ_TRY_ALLOCATION(kept);
  IQ_TRY(iq_gpu_add_known(binding, kept, sizeof number, &filler.leaves[0].place));
  return iq_gpu_add_map(binding, &filler, to);
}

iq_status *iq_gpu_fill(iq_binding *binding, const iq_value *value, float number) {
  iq_strided to;
  IQ_TRY(iq_store(binding, value, IQ_ROW_MAJOR, &to));
  return iq_gpu_add_filler(binding, number, &to);
}
