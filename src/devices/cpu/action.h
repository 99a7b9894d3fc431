// An action is a step's work for one set of shapes, in units that any thread may take. A result's
// bits never depend on how the units are shared out.
#pragma once

#include "base/sizes.h"
#include "devices/cpu/strided.h"
#include "graph/graph.h"
#include "kernels/kernels.h"

typedef struct iq_action iq_action;

// One request while it runs.
typedef struct iq_frame {
  const iq_kernels *kernels;
  uintptr_t *bases;
  const iq_stop *stop;
  atomic_int stopped;           // the iq_code for which units were skipped
  _Atomic(iq_status *) failure; // the first that a unit met; it becomes the status
  iq_status *status;
} iq_frame;

// One thread's hold on one request's action.
typedef struct iq_lane {
  const iq_action *action;
  iq_frame *frame;
  char *scratch;
  const struct iq_lane *partner; // in lockstep, the next request's hold on the same weights
} iq_lane;

// Does the units from `begin` up to `end`. In lockstep a request may have fewer.
typedef void iq_work(const iq_lane *lane, int64_t begin, int64_t end);

// The first member of each kind's own struct.
struct iq_action {
  iq_work *work;
  int64_t units;
  int64_t coarse_units; // if not 0, a run of this many shares work, and is best kept whole
  int64_t cycles;       // a rough guess at one core's time, to decide how finely to split
  size_t scratch_bytes; // for each thread
  double operations;
  const void *weights; // set if reading them takes the time, and `work` serves partners
  size_t weight_bytes;
  bool keeps_denormals;

  iq_place scratch;
  size_t step_index;
  const iq_node *node; // the step's
  iq_action *next;
};

static inline char *iq_address(const iq_frame *frame, iq_place place) {
  return (char *)(frame->bases[place.base] + place.offset); // NOLINT(performance-no-int-to-ptr)
}

// For a unit that may be long. If this is true the run is over, and it may leave its work undone.
static inline bool iq_lane_stops(const iq_lane *lane) {
  iq_code reason = iq_stop_reason(lane->frame->stop);
  if (reason != IQ_OK) {
    atomic_store_explicit(&lane->frame->stopped, reason, memory_order_relaxed);
  }
  return reason != IQ_OK;
}

// Consumes the status, which may be null.
static inline void iq_lane_report(const iq_lane *lane, iq_status *status) {
  iq_status *none = NULL;
  if (status && !atomic_compare_exchange_strong(&lane->frame->failure, &none, status)) {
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
