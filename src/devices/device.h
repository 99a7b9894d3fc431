// What the runtime asks of a device.
#pragma once

#include "graph/graph.h"

// A compiled graph. Each device defines its own.
typedef struct iq_program iq_program;

// The most requests that one thread runs together.
enum {
  IQ_MAX_LOCKSTEP = 4
};

// One request, as a device sees it.
typedef struct iq_run {
  const iq_view *inputs; // in the graph's order, already checked against its ports
  iq_tensor **outputs;   // null at first; on success new tensors, on failure null again
  const iq_stop *stop;
  iq_step_report *reports;        // one for each step when profiling, else null
  iq_status *status;              // set by the device
  _Atomic(const iq_node *) *step; // what the watchdog reads; may be null
  int member; // on devices/fleet: the device, and the lane of it that this holds
  int lane;
  bool has_lost_device; // set with an error after which this process cannot use the device
} iq_run;

// A device calls this before each step, with a node that lives as long as the program, or null.
static inline void iq_run_publish_step(const iq_run *run, const iq_node *node) {
  if (run->step) {
    atomic_store_explicit(run->step, node, memory_order_relaxed);
  }
}

typedef struct iq_device {
  const char *name;

  // Consumes the graph, even on failure. `options` is not null.
  iq_status *(*compile)(iq_graph *graph, const iq_model_options *options, iq_program **out_program);
  void (*release)(iq_program *program);

  // How many requests with inputs like these gain from running together: 1 to IQ_MAX_LOCKSTEP.
  size_t (*lockstep_limit)(const iq_program *program, const iq_view *inputs);

  // Runs up to IQ_MAX_LOCKSTEP requests on the calling thread. Each succeeds or fails alone. Any
  // number of threads may call this at once.
  void (*run)(iq_program *program, iq_run *const *runs, size_t count);

  size_t (*step_count)(const iq_program *program);
} iq_device;

// A null name means the default device. Null if there is none. Only devices/control/staged.h takes
// graphs with control flow, and any other name is for devices/fleet.
const iq_device *iq_device_named(const char *name);
