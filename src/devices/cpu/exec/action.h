// How the CPU does actions: in units that any thread may take. A result's bits never depend on how
// the units are shared out.
#pragma once

#include "devices/cpu/cpu.h"
#include "devices/plan/binding.h"

typedef struct iq_action iq_action;
typedef struct iq_task iq_task;

// Does the units from `begin` up to `end`. In lockstep a request may have fewer.
typedef void iq_work(const iq_task *task, int64_t begin, int64_t end);

// A step's work for one set of shapes, and the first member of each kind's own struct.
struct iq_action {
  iq_work *work;
  int64_t units;
  int64_t coarse_units; // if not 0, a run of this many shares work, and is best kept whole
  int64_t cycles;       // a rough guess at one core's time, to decide how finely to split
  size_t scratch_bytes; // for each thread
  double operations;
  const void *weights; // set if reading them takes the time, and `work` serves partners
  size_t weight_bytes;
  bool streams;           // it is one vectorized pass over its operands, which `cycles` measures
  bool flushes_denormals; // only products do: one denormal weight could slow a whole layer

  iq_place scratch; // of the thread that leads the request; its helpers bring their own
  size_t step_index;
  const iq_node *node; // the step's
  iq_action *next;
};

// A binding with its actions, in the program's cache.
typedef struct iq_cpu_binding { // NOLINT(clang-analyzer-optin.performance.Padding)
  _Alignas(IQ_ALIGNMENT) atomic_bool is_held;
  atomic_uint_fast64_t last_used; // odd at a miss of the program's, and even between two
  // On a cache line apart, because every thread reads these.
  _Alignas(IQ_ALIGNMENT) atomic_uint_fast64_t key; // a hash of the input shapes; 0 if not bound
  struct iq_cpu_binding *older;

  _Alignas(IQ_ALIGNMENT) iq_binding plan;
  iq_action *first_action;
  iq_action **next_action;
} iq_cpu_binding;

static inline iq_cpu_binding *iq_cpu_binding_of(iq_binding *binding) {
  return IQ_CONTAINER_OF(binding, iq_cpu_binding, plan);
}

// Appends a copy of the `size` bytes that start with `action`, unless it has no units.
iq_status *iq_add_action(iq_binding *binding, const iq_action *action, size_t size);

// One request while it runs.
typedef struct iq_frame {
  const iq_kernels *kernels;
  uintptr_t *bases;
  const iq_stop *stop;
  atomic_int stopped;           // the iq_code for which units were skipped
  _Atomic(iq_status *) failure; // the first that a unit met; it becomes the status
  iq_status *status;
  const iq_run *run;
} iq_frame;

// One thread's hold on one request's action.
struct iq_task {
  const iq_action *action;
  iq_frame *frame;
  char *scratch;
  const struct iq_task *partner; // in lockstep, the next request's hold on the same weights
};

// `count` is 1, or the actions have the same weights and run in lockstep. A frame that is told to
// stop gets its status set.
void iq_execute(const iq_action *const *actions, iq_frame *const *frames, size_t count,
                int threads);

// The same without setting any status, for an action of one unit that finds its work as it runs.
void iq_share_out(const iq_action *const *actions, iq_frame *const *frames, size_t count,
                  int threads);

static inline char *iq_address(const iq_frame *frame, iq_place place) {
  return (char *)(frame->bases[place.base] + place.offset); // NOLINT(performance-no-int-to-ptr)
}

// For a unit that may be long. If this is true the run is over, and it may leave its work undone.
static inline bool iq_task_stops(const iq_task *task) {
  iq_code reason = iq_stop_reason(task->frame->stop);
  if (reason != IQ_OK) {
    atomic_store_explicit(&task->frame->stopped, reason, memory_order_relaxed);
  }
  return reason != IQ_OK;
}

// Consumes the status, which may be null.
static inline void iq_task_report(const iq_task *task, iq_status *status) {
  iq_status *none = NULL;
  if (status && !atomic_compare_exchange_strong(&task->frame->failure, &none, status)) {
    iq_status_free(status);
  }
}

// Rows at a place.
typedef struct iq_placed_rows {
  iq_place place;
  ptrdiff_t stride;
} iq_placed_rows;

static inline iq_rows iq_rows_from(const iq_frame *frame, iq_placed_rows rows, int64_t first) {
  rows.place.offset += first * rows.stride;
  return (iq_rows){iq_address(frame, rows.place), rows.stride};
}

// For a tensor that has rows.
static inline iq_placed_rows iq_rows_of(const iq_strided *tensor, int inner) {
  iq_placed_rows rows = {tensor->place, 0};
  iq_strided_has_rows(tensor, inner, &rows.stride);
  return rows;
}

// An odd number of cache lines, so that rows this far apart fall in different sets of the cache.
static inline size_t iq_spread(size_t bytes) {
  return iq_align(bytes) | IQ_ALIGNMENT;
}

// Where share `index` of `shares` even shares of `count` things starts.
static inline int64_t iq_share_start(int64_t count, int64_t shares, int64_t index) {
  return shares == 1 ? index * count : count / shares * index + count % shares * index / shares;
}

// Adds the action of a step that takes its node's operands dense, as the reference does.
typedef struct iq_evaluation {
  iq_status *(*evaluate)(const iq_call *call, const void *plan);
  uint32_t packed_inputs; // these have only their shapes
  double operations;
  bool updates;         // input 0 is written to output 0, and given to the evaluation there
  int64_t shares;       // if more than 1, threads may each evaluate some of this many
  size_t scratch_bytes; // beyond the operator's own
} iq_evaluation;

iq_status *iq_add_evaluation(iq_binding *binding, const iq_step *step, const iq_evaluation *how);

// Also the way out for a plain step whose fast path does not suit the shapes.
iq_bind_function iq_bind_reference_step;
