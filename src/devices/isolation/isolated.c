// A member of a fleet whose device is in a helper process. This is one request's side of it.
#include <stdlib.h>

#include "base/os/clock.h"
#include "devices/batching/batch.h"
#include "devices/isolation/keeper.h"
#include "devices/isolation/message.h"

enum {
  TICK_NANOSECONDS = 5000000,
  // A longer gap between two looks means that this process was suspended, which is no stall.
  LONGEST_TICK_NANOSECONDS = 100000000,
  // For a run that has been told to stop.
  GRACE_NANOSECONDS = 1000000000,
};

typedef struct isolated {
  iq_executable executable;
  iq_keeper keeper;
} isolated;

typedef enum outcome {
  ANSWERED,
  LOST, // with the helper, for no known fault of its own
  HUNG, // and the helper is being ended for it
  INHERITED,
} outcome;

static iq_status *put_input(iq_message *message, const iq_run *run, size_t index) {
  if (!run->batch) {
    return iq_message_put_view(message, &run->inputs[index]);
  }
  void *place = NULL;
  IQ_TRY(iq_message_put_room(message, &run->inputs[index], &place));
  iq_batch_gather(run->batch, index, place);
  return NULL;
}

static iq_status *take_output(iq_message *message, iq_type type, const iq_run *run, size_t index) {
  if (!run->batch) {
    return iq_message_take_tensor(message, type, &run->outputs[index]);
  }
  iq_view joined;
  IQ_TRY(iq_message_take_view(message, type, &joined));
  return iq_batch_split(run->batch, index, &joined);
}

static iq_status *ask(const isolated *self, iq_channel *channel, const iq_run *run) {
  iq_lane_slot *slot = &channel->slots[run->lane];
  iq_message message = {&channel->requests[run->lane]};
  iq_status *status = NULL;
  iq_batch_hold(run->batch);
  for (size_t i = 0; !status && i < self->keeper.signature->input_count; i++) {
    status = put_input(&message, run, i);
  }
  iq_batch_let_go(run->batch);
  IQ_TRY(status);
  atomic_store_explicit(&slot->cancelled, false, memory_order_relaxed);
  atomic_store_explicit(&slot->has_reply, false, memory_order_relaxed);
  atomic_store_explicit(&slot->request_bytes, message.position, memory_order_relaxed);
  iq_bell_ring(channel, &slot->asked);
  return NULL;
}

// Sets `out_reason` if the run was told to stop.
static outcome await(const iq_visit *visit, const iq_run *run, iq_code *out_reason) {
  iq_keeper *keeper = visit->keeper;
  iq_lane_slot *slot = &keeper->channel.slots[visit->lane];
  int64_t limit = keeper->stall_nanoseconds;
  int64_t waited = 0;
  int64_t now = iq_nanoseconds();
  for (bool spins = atomic_load(&slot->was_quick);; spins = false) {
    iq_bell_wait(&keeper->channel, &slot->answered, spins, now + TICK_NANOSECONDS);
    if (atomic_load(&slot->has_reply)) {
      return ANSWERED;
    }
    if (atomic_load(&keeper->is_lost)) {
      return LOST;
    }
    int64_t before = now;
    now = iq_nanoseconds();
    waited += iq_min(now - before, LONGEST_TICK_NANOSECONDS);
    if (*out_reason == IQ_OK && (*out_reason = iq_stop_reason(run->stop)) != IQ_OK) {
      if (iq_visit_is_inherited(visit)) {
        return INHERITED;
      }
      atomic_store(&slot->cancelled, true);
      limit = iq_min(limit, waited + GRACE_NANOSECONDS);
    }
    if (waited > limit) {
      // Of several runs that are stuck, any may be holding up the rest. Their reruns will tell.
      bool is_unclear =
          *out_reason == IQ_OK && !run->batch && iq_keeper_has_other_as_old(visit, limit / 2);
      if (iq_keeper_give_up(keeper, "hung") && !is_unclear) {
        return HUNG;
      }
      limit = INT64_MAX;
    }
  }
}

static iq_status *read_reply(const isolated *self, iq_channel *channel, const iq_run *run) {
  iq_message message;
  IQ_TRY(iq_message_open(&channel->replies[run->lane],
                         atomic_load(&channel->slots[run->lane].reply_bytes), &message));
  IQ_TRY(iq_message_take_status(&message));
  for (size_t i = 0; i < self->keeper.signature->output_count; i++) {
    IQ_TRY(take_output(&message, self->keeper.signature->outputs[i].value->view.type, run, i));
  }
  return NULL;
}

static iq_status *blame_hang(const iq_keeper *keeper, iq_code reason) {
  if (reason == IQ_OK) {
    return iq_error(
        IQ_TIMED_OUT,
        "%s: the run passed the stall limit of %.3g s (stall_ms), so the helper process "
        "was ended",
        keeper->spec->name, keeper->spec->stall_seconds);
  }
  return iq_error(reason, "%s: the request %s and would not stop, so the helper process was ended",
                  keeper->spec->name, reason == IQ_CANCELLED ? "was cancelled" : "timed out");
}

// Leaves `is_rerun` set in the visit if the request is to be tried again.
static iq_status *attempt(isolated *self, iq_visit *visit, const iq_run *run) {
  iq_keeper *keeper = &self->keeper;
  iq_code reason = IQ_OK;
  iq_status *status = ask(self, &keeper->channel, run);
  if (status) {
    iq_keeper_leave(visit, false, false);
    return status;
  }
  outcome result = await(visit, run, &reason);
  if (result == ANSWERED && atomic_load(&keeper->channel.slots[run->lane].has_lost_device)) {
    // Any of the runs in flight may have spoilt it. One that does so alone keeps its error.
    iq_keeper_give_up(keeper, "lost its device");
    result = visit->is_rerun ? ANSWERED : LOST;
  }
  if (result == HUNG) {
    status = blame_hang(keeper, reason);
  } else if (reason != IQ_OK) {
    status = iq_stop_error(reason);
  } else if (result == ANSWERED) {
    status = read_reply(self, &keeper->channel, run);
  } else if (run->batch) {
    // Its requests are run apart instead, each with a retry of its own.
    status = iq_error(IQ_SYSTEM_ERROR, "%s: the helper process was lost", keeper->spec->name);
  } else if (visit->is_rerun) {
    status = iq_error(IQ_SYSTEM_ERROR,
                      "%s: the helper process was lost twice during this request; the second time "
                      "it ran nothing else and %s",
                      keeper->spec->name, keeper->ending.text);
  }
  if (result != INHERITED) {
    iq_keeper_leave(visit, result == ANSWERED, result == LOST && !status);
  }
  return status;
}

static iq_status *run_in_helper(iq_executable *executable, iq_run *run) {
  isolated *self = (isolated *)executable;
  iq_visit visit = {&self->keeper, run->lane, self->keeper.forks};
  do {
    IQ_TRY(iq_keeper_enter(&visit, run->stop));
    IQ_TRY(attempt(self, &visit, run));
  } while (visit.is_rerun);
  return NULL;
}

static void release(iq_executable *executable) {
  iq_keeper_close(&((isolated *)executable)->keeper);
  free(executable);
}

static void count_helpers(iq_executable *executable, int *out_process, uint64_t *out_restarts) {
  iq_keeper_count(&((isolated *)executable)->keeper, out_process, out_restarts);
}

static iq_status *compile(iq_graph *graph, const iq_setup *setup, iq_executable **out_executable) {
  iq_graph_release(graph);
  isolated *self = calloc(1, sizeof *self);
  IQ_TRY_ALLOCATION(self);
  self->executable = (iq_executable){&iq_isolated_device, setup->signature->output_count};
  return iq_compile_end(&self->executable, iq_keeper_open(&self->keeper, setup), out_executable);
}

const iq_device iq_isolated_device = {
    "isolated",           compile, release, run_in_helper, .count_helpers = count_helpers,
    .takes_batches = true};
