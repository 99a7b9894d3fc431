#include "devices/cpu/exec/bundle.h"

typedef struct bundle_action {
  iq_action base;
  const iq_action *members;
  int64_t turn_units; // of the first member
} bundle_action;

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const bundle_action *action = (const bundle_action *)task->action;
  iq_task own = *task;
  for (int64_t at = begin; at < end; at += action->turn_units) {
    int64_t next = iq_min(at + action->turn_units, end);
    for (own.action = action->members; own.action; own.action = own.action->next) {
      int64_t first = iq_share_start(own.action->units, action->base.units, at);
      int64_t last = iq_share_start(own.action->units, action->base.units, next);
      if (first < last) {
        own.action->work(&own, first, last);
      }
    }
  }
}

void iq_bundle_take(iq_binding *binding, iq_bundle *bundle) {
  iq_action **since = bundle->since;
  if (!*since) {
    return;
  }
  while ((*since)->next) {
    since = &(*since)->next;
  }
  iq_action *taken = *since;
  *since = NULL;
  iq_cpu_binding_of(binding)->next_action = since;
  // The largest goes first: it streams through the memory that the others only dot.
  iq_action **link = &bundle->first;
  link = bundle->first && bundle->first->cycles >= taken->cycles ? &bundle->first->next : link;
  taken->next = *link;
  *link = taken;
}

iq_status *iq_add_bundle(iq_binding *binding, const iq_bundle *bundle) {
  if (!bundle->first) {
    return NULL;
  }
  bundle_action action = {{work, bundle->first->units, .streams = true}, bundle->first};
  for (const iq_action *member = bundle->first; member; member = member->next) {
    action.turn_units = iq_max(action.turn_units, iq_divide_up(action.base.units, member->units));
    action.base.cycles += member->cycles;
    action.base.streams = action.base.streams && member->streams;
    action.base.operations += member->operations;
    action.base.scratch_bytes =
        (size_t)iq_max((int64_t)action.base.scratch_bytes, (int64_t)member->scratch_bytes);
  }
  return iq_add_action(binding, &action.base, sizeof action);
}

iq_status *iq_write_interleaved(iq_binding *binding, const iq_node *concat, int axis,
                                const iq_strided *to) {
  iq_bundle bundle = {0};
  int64_t start = 0;
  for (size_t i = 0; i < concat->input_count; i++) {
    bundle.since = iq_cpu_binding_of(binding)->next_action;
    IQ_TRY(iq_write_part(binding, concat->inputs[i], axis, &start, to));
    iq_bundle_take(binding, &bundle);
  }
  return iq_add_bundle(binding, &bundle);
}
