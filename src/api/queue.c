#include <errno.h>
#include <stdlib.h>

#include "base/os/clock.h"
#include "base/os/handle.h"
#include "base/sizes.h"
#include "parallel/pool.h"
#include "runtime/schedule/lanes.h"
#include "runtime/schedule/token.h"
#include "runtime/schedule/waiter.h"

enum {
  // Requests with this much input gain nothing from lockstep, and many copies would crowd the
  // cache.
  LARGE_INPUT_BYTES = 1 << 20,
};

// The bytes of the smallest request.
static int64_t least_input_bytes(const iq_graph *signature) {
  int64_t total = 0;
  for (size_t i = 0; i < signature->input_count; i++) {
    iq_view input = signature->inputs[i].value->view;
    for (int axis = 0; axis < input.shape.rank; axis++) {
      input.shape.dims[axis] = input.shape.dims[axis] < 0 ? 1 : input.shape.dims[axis];
    }
    total += input.shape.rank >= 0 ? (int64_t)iq_view_bytes(&input) : 0;
  }
  return total;
}

// For each device, a batch in each lane and one waiting, but at least two requests for each lane.
static size_t depth_of_lanes(const iq_model *model) {
  const iq_fleet *fleet = iq_fleet_of(model->executable);
  int64_t bytes = least_input_bytes(model->signature);
  int64_t depth = 0;
  for (const iq_spec *spec = fleet->specs; spec < fleet->specs + fleet->count; spec++) {
    int64_t lanes = spec->lanes;
    depth += iq_max(2 * lanes, (lanes + 1) * iq_batcher_room(&fleet->batcher, spec, bytes));
  }
  return (size_t)depth;
}

// For each worker, one group of requests running and one waiting.
static size_t default_depth(const iq_model *model) {
  if (model->lanes) {
    return depth_of_lanes(model);
  }
  const iq_graph *signature = model->signature;
  size_t group = IQ_MAX_LOCKSTEP;
  for (size_t i = 0; i < signature->input_count; i++) {
    const iq_view *input = &signature->inputs[i].value->view;
    if (iq_view_count(input) > 0 && iq_view_bytes(input) >= LARGE_INPUT_BYTES) {
      group = 1;
    }
  }
  return 2 * group * (size_t)iq_pool_size();
}

iq_status *iq_queue_create(iq_model *model, size_t depth, iq_queue **out_queue) {
  iq_queue *queue = malloc(sizeof *queue);
  *out_queue = queue;
  if (!queue) {
    return iq_out_of_memory();
  }
  *queue = (iq_queue){.model = iq_model_retain(model),
                      .depth = depth ? depth : default_depth(model),
                      .generation = iq_scheduler_generation(),
                      .descriptor = IQ_NO_HANDLE};
  return NULL;
}

// In the child of a fork, the queue starts empty and gets a counter of its own under the old
// number.
static void lock_queue(iq_queue *queue) {
  iq_scheduler_lock();
  if (queue->generation == iq_scheduler_generation()) {
    return;
  }
  queue->generation = iq_scheduler_generation();
  queue->slots_taken = 0;
  queue->unfinished = 0;
  queue->finished = 0;
  if (queue->descriptor != IQ_NO_HANDLE) {
    queue->descriptor = iq_notifier_renew(queue->descriptor);
  }
}

void iq_queue_release(iq_queue *queue) {
  if (queue) {
    lock_queue(queue);
    iq_scheduler_retire(queue);
    iq_scheduler_unlock();
  }
}

size_t iq_queue_depth(const iq_queue *queue) {
  return queue->depth;
}

static iq_status *full_error(const iq_queue *queue) {
  return iq_error(IQ_QUEUE_FULL, "the queue is full, with %zu requests outstanding", queue->depth);
}

// Takes over one reference on success.
static iq_status *enqueue(iq_queue *queue, iq_request *request, bool may_wait) {
  request->queue = queue;
  request->generation = iq_scheduler_generation();
  if (request->owes_copy) {
    lock_queue(queue);
    bool has_run = iq_scheduler_run_here(request);
    iq_scheduler_unlock();
    if (has_run) {
      return NULL;
    }
    IQ_TRY(iq_request_copy_inputs(request));
  }
  lock_queue(queue);
  bool admitted = iq_scheduler_admit(request);
  if (admitted || !may_wait) {
    iq_scheduler_unlock();
    return admitted ? NULL : full_error(queue);
  }
  iq_wait wait = {request, .deadline = request->stop.deadline, .spins = queue->is_quick};
  iq_code outcome = iq_waiter_block(&wait);
  return outcome == IQ_TIMED_OUT
             ? iq_error(outcome, "the request timed out waiting for a place in the queue")
             : iq_waiter_error(outcome);
}

// So that a refusal costs no copy of the inputs. A callback may have a slot of its own.
static bool is_surely_full(iq_queue *queue) {
  if (!atomic_load_explicit(&queue->may_be_full, memory_order_relaxed) || iq_scheduler_current()) {
    return false;
  }
  lock_queue(queue);
  bool is_full = queue->slots_taken == queue->depth;
  iq_scheduler_unlock();
  return is_full;
}

// A request copies elements as bytes, and so would not keep alive the tensors that they point to.
static iq_status *check_can_be_copied(const iq_job *job) {
  for (size_t i = 0; !job->share_inputs && job->inputs && i < job->input_count; i++) {
    if (iq_type_holds_tensors(job->inputs[i].type)) {
      return iq_error(IQ_INVALID_ARGUMENT, "an input of %s is not copied; set share_inputs",
                      iq_type_name(job->inputs[i].type));
    }
  }
  return NULL;
}

static iq_status *submit(iq_queue *queue, const iq_job *job, bool may_wait,
                         iq_request **out_request) {
  if (out_request) {
    *out_request = NULL;
  }
  iq_lanes *lanes = queue->model->lanes;
  if (iq_pool_start() == 0 || !iq_scheduler_start() || (lanes && !iq_lanes_start(lanes))) {
    return iq_error(IQ_SYSTEM_ERROR, "cannot start a thread; check the limit on processes");
  }
  if (!may_wait && is_surely_full(queue)) {
    return full_error(queue);
  }
  IQ_TRY(check_can_be_copied(job));
  iq_request *request = NULL;
  IQ_TRY(iq_request_create(queue->model, job, &request));
  // Stored first, because the callback may run, and look for it, before this call returns.
  if (out_request) {
    *out_request = iq_request_retain(request);
  }
  iq_status *status = enqueue(queue, request, may_wait);
  if (status && out_request) {
    iq_request_release(request);
    *out_request = NULL;
  }
  if (status) {
    iq_request_release(request);
  }
  return status;
}

iq_status *iq_queue_submit(iq_queue *queue, const iq_job *job, iq_request **out_request) {
  return submit(queue, job, true, out_request);
}

iq_status *iq_queue_try_submit(iq_queue *queue, const iq_job *job, iq_request **out_request) {
  return submit(queue, job, false, out_request);
}

iq_status *iq_queue_wait_all(iq_queue *queue, double timeout) {
  iq_wait wait = {.to_empty = queue};
  IQ_TRY(iq_deadline_after(iq_nanoseconds(), timeout, &wait.deadline));
  const iq_request *current = iq_scheduler_current();
  if (current && current->queue == queue) {
    return iq_waiter_error(IQ_WOULD_DEADLOCK);
  }
  lock_queue(queue);
  if (queue->unfinished == 0) {
    iq_scheduler_unlock();
    return NULL;
  }
  wait.spins = queue->is_quick;
  return iq_waiter_error(iq_waiter_block(&wait));
}

iq_status *iq_queue_descriptor(iq_queue *queue, int *out_descriptor) {
  lock_queue(queue);
  if (queue->descriptor == IQ_NO_HANDLE) {
    // Counting those that are done already loses no event to a late start.
    queue->descriptor = iq_notifier_open(queue->finished);
  }
  int error = errno;
  *out_descriptor = queue->descriptor;
  iq_scheduler_unlock();
  return *out_descriptor != IQ_NO_HANDLE
             ? NULL
             : iq_error(IQ_SYSTEM_ERROR, "cannot make the queue's descriptor: %s", strerror(error));
}
