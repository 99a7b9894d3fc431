// An action is a step's work for one set of shapes. A device with no threads of its own to share it
// among sets only `units`.
#pragma once

#include "devices/plan/strided.h"
#include "graph/graph.h"

typedef struct iq_action iq_action;
typedef struct iq_task iq_task;

// Does the units from `begin` up to `end`. In lockstep a request may have fewer.
typedef void iq_work(const iq_task *task, int64_t begin, int64_t end);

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
  bool flushes_denormals; // only products do: one denormal weight could slow a whole layer

  iq_place scratch; // of the thread that leads the request; its helpers bring their own
  size_t step_index;
  const iq_node *node; // the step's
  iq_action *next;
};
