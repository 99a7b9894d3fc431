// Runs actions on the calling thread and on whatever workers are idle.
#include "base/sizes.h"
#include "devices/cpu/exec/action.h"
#include "kernels/float_mode.h"
#include "parallel/parallel.h"

enum {
  // A share smaller than this costs more to hand to another core than it saves.
  LEAST_SHARE_CYCLES = 4000,
  // With a few shares each, a thread that starts late or runs slowly does not hold the rest up.
  BALANCING_SHARE_CYCLES = 100000,
  MOST_BALANCING_SHARES = 8,
  // A pass over memory has no set-up to repeat, so it is cut finer, and for late helpers too.
  STREAMING_SHARE_CYCLES = 16000,
  // A couple of milliseconds: how often a long action looks for a reason to stop or for helpers.
  MOST_SHARE_CYCLES = 8000000,
};

typedef struct job {
  const iq_action *const *actions;
  iq_frame *const *frames;
  size_t count;
  int64_t units;
  int64_t shares;
} job;

iq_status *iq_add_action(iq_binding *binding, const iq_action *action, size_t size) {
  if (action->units == 0) {
    return NULL;
  }
  iq_action *copy = iq_arena_copy(&binding->current, action, size, 1);
  if (!copy) {
    return iq_out_of_memory();
  }
  copy->step_index = binding->step->index;
  copy->node = binding->step->node;
  copy->scratch_bytes = iq_align(copy->scratch_bytes);
  copy->scratch = (iq_place){IQ_BASE_ARENA}; // never null, so that adding 0 is defined
  if (copy->scratch_bytes) {
    IQ_TRY(iq_reserve(binding, copy->scratch_bytes, &copy->scratch));
  }
  *iq_cpu_binding_of(binding)->next_action = copy;
  iq_cpu_binding_of(binding)->next_action = &copy->next;
  return NULL;
}

static void run_share(void *context, size_t index, int slot) {
  const job *shared = context;
  iq_task tasks[IQ_MAX_LOCKSTEP];
  const iq_task *first = NULL;
  size_t used = 0;
  for (size_t i = shared->count; i-- > 0;) {
    iq_frame *frame = shared->frames[i];
    const iq_action *action = shared->actions[i];
    char *scratch = slot == 0 ? iq_address(frame, action->scratch) : iq_helper_scratch() + used;
    used += action->scratch_bytes;
    tasks[i] = (iq_task){action, frame, scratch, first};
    first = iq_task_stops(&tasks[i]) ? first : &tasks[i];
  }
  if (!first) {
    return;
  }
  int64_t begin = iq_share_start(shared->units, shared->shares, (int64_t)index);
  int64_t end = iq_share_start(shared->units, shared->shares, (int64_t)index + 1);
  uint64_t saved = iq_float_mode_enter(first->action->flushes_denormals);
  first->action->work(first, begin, end);
  iq_float_mode_leave(saved);
}

void iq_share_out(const iq_action *const *actions, iq_frame *const *frames, size_t count,
                  int threads) {
  job shared = {actions, frames, count};
  int64_t cycles = 0;
  size_t scratch_bytes = 0;
  for (size_t i = 0; i < count; i++) {
    shared.units = iq_max(shared.units, actions[i]->units);
    cycles += actions[i]->cycles;
    scratch_bytes += actions[i]->scratch_bytes;
  }
  int useful = (int)iq_min(threads, iq_min(shared.units, cycles / LEAST_SHARE_CYCLES));
  int width = useful > 1 ? iq_parallel_width(useful) : 1;
  int64_t each = cycles / width / MOST_SHARE_CYCLES + 1;
  if (useful > 1 && actions[0]->streams) {
    each = iq_max(each, iq_min(cycles / width / STREAMING_SHARE_CYCLES, 2 * MOST_BALANCING_SHARES));
  } else if (width > 1) {
    int64_t most =
        iq_min(MOST_BALANCING_SHARES, shared.units / iq_max(actions[0]->coarse_units, 1) / width);
    each = iq_max(each, iq_min(cycles / width / BALANCING_SHARE_CYCLES, most));
  }
  shared.shares = iq_min(shared.units, each * width);
  if (shared.shares == 1) {
    run_share(&shared, 0, 0);
  } else {
    iq_parallel_for_with_scratch((int)iq_max(useful, 1), (size_t)shared.shares, scratch_bytes,
                                 run_share, &shared);
  }
}

void iq_execute(const iq_action *const *actions, iq_frame *const *frames, size_t count,
                int threads) {
  iq_share_out(actions, frames, count, threads);
  for (size_t i = 0; i < count; i++) {
    iq_code reason = atomic_load_explicit(&frames[i]->stopped, memory_order_relaxed);
    frames[i]->status = atomic_load_explicit(&frames[i]->failure, memory_order_relaxed);
    if (reason != IQ_OK && !frames[i]->status) {
      frames[i]->status = iq_stop_error(reason);
    }
  }
}
