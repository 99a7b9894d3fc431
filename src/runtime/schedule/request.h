// One submitted run. It is a single allocation, except for the copies of large inputs.
#pragma once

#include "runtime/outputs.h"
#include "runtime/schedule/joined.h"

typedef struct iq_large_copy {
  void *data; // null if there is none
  size_t bytes;
  iq_executable *lender; // null if the memory is a buffer
} iq_large_copy;

struct iq_request {
  // Guarded by the scheduler's lock.
  iq_request *previous;
  iq_request *next;
  iq_queue *queue; // valid until the request is done
  unsigned generation;
  int level;       // 0 for the highest priority
  int64_t charged; // to its model when it was taken, in nanoseconds
  bool is_waiting;
  bool holds_slot;
  bool is_awaited;
  iq_code dropped; // why it was taken out of the run queue, if it was
  atomic_bool done;
  iq_rider rider; // on lanes

  // For the thread that has taken the request.
  bool has_ended;
  bool owes_copy; // it must run, or copy its inputs, before its submission returns
  size_t lockstep_limit;
  const iq_model *model; // kept alive by the queue
  iq_model *variant;     // owned until the run has ended; null unless default inputs are fed
  iq_outputs outputs;
  iq_callback *on_done;
  void *user_data;
  iq_token *token;
  iq_large_copy copy;
  int64_t submitted;
  int64_t started;
  int64_t ended;
  int64_t cost; // its share of the time between those
  iq_stop stop;
  iq_run run;

  size_t output_count;
  size_t bytes;
  atomic_size_t references;
};

// Checks the job and copies its inputs, unless it sets `owes_copy`. The request starts with one
// reference.
iq_status *iq_request_create(const iq_model *model, const iq_job *job, iq_request **out_request);

// For a request that owes the copy.
iq_status *iq_request_copy_inputs(iq_request *request);

// Runs together those of one variant's requests that are still wanted, fails the others, and frees
// the inputs of all. A request that has ended already must come alone, and is passed over.
void iq_request_execute(iq_request *const *requests, size_t count);

// Ends a request whose run has got its outcome from one that `count` requests shared.
void iq_request_end_joined(iq_request *request, iq_interval time, size_t count);

static inline const iq_model *iq_request_variant(const iq_request *request) {
  return request->variant ? request->variant : request->model;
}
