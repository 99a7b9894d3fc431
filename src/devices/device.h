// The one contract of all devices. Control flow, a fleet and a helper process keep it too, and hand
// their work to other devices through it.
#pragma once

#include "graph/graph.h"

// The most requests that one thread runs together.
enum {
  IQ_MAX_LOCKSTEP = 4
};

// What a run takes from a state and leaves in it. An output that is carried may be returned as one
// of the `held` tensors, or as a cache of tensor/kv_cache.h, which only this executable can read.
typedef struct iq_carry {
  iq_tensor *const *held;       // by input: the tensor behind its view, or null if the job feeds it
  const ptrdiff_t *next_inputs; // by output: the input that it becomes in the next run, or -1
} iq_carry;

// The caller's memory for an output. A device may write the output there, if it has that type and
// shape, and then sets `is_written` in place of making a tensor.
typedef struct iq_destination {
  iq_view view;    // without data if there is none
  ptrdiff_t input; // whose memory and shape it has, or -1 if it overlaps no input. Such an input
                   // must mean the same after a failure
  bool is_written;
} iq_destination;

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
  // These two may be null. A device may ignore them, and none hands them on to another.
  const iq_carry *carry;
  iq_destination *destinations; // by output
  bool has_lost_device;         // set with an error after which this process cannot use the device
  // Null unless this is the run of several requests. The inputs then have no data, and a device
  // reads them and gives its outputs through devices/batching/batch.h.
  struct iq_batch *batch;
} iq_run;

// A device calls this before each step, with a node that lives as long as the program, or null.
static inline void iq_run_publish_step(const iq_run *run, const iq_node *node) {
  if (run->step) {
    atomic_store_explicit(run->step, node, memory_order_relaxed);
  }
}

// What a graph is compiled with. The spec and the signature outlive the result, and the rest the
// call.
typedef struct iq_setup {
  const iq_model_options *options;
  const iq_graph *signature;  // the whole model's ports
  const iq_source *source;    // null for a graph that was built or edited
  const struct iq_spec *spec; // of a fleet's member, with its lanes chosen; else null
  void *context;              // what a device gives to the parts that it compiles
} iq_setup;

typedef struct iq_device iq_device;

// A compiled graph. It is the first field of each device's own struct.
typedef struct iq_executable {
  const iq_device *device;
  size_t output_count;
  size_t step_count; // in a profile
} iq_executable;

struct iq_device {
  const char *name;

  // Consumes the graph, even on failure. A device that reads the source itself is given none.
  iq_status *(*compile)(iq_graph *graph, const iq_setup *setup, iq_executable **out_executable);
  void (*release)(iq_executable *executable);

  // Blocks until the run has ended. Any number of threads may call it at once, but each lane has
  // one run at a time. After a failure it may leave outputs behind.
  iq_status *(*run)(iq_executable *executable, iq_run *run);

  // A device that gains from running requests together has these two in place of `run`. The second
  // says how many with inputs like these gain: 1 to IQ_MAX_LOCKSTEP.
  void (*run_together)(iq_executable *executable, iq_run *const *runs, size_t count);
  size_t (*lockstep_limit)(const iq_executable *executable, const iq_view *inputs);

  // Whether a run that idle workers assist is known to take about as long as a copy of these
  // inputs. May be null.
  bool (*is_light)(const iq_executable *executable, const iq_view *inputs);

  // Memory for a submission's copy of its inputs, which the device reads without copying it again.
  // Both are quick, and the first gives null if there is none. They may be null.
  void *(*lend)(iq_executable *executable, size_t bytes);
  void (*take_back)(iq_executable *executable, void *data);

  // Null for a device without a helper process.
  void (*count_helpers)(iq_executable *executable, int *out_process, uint64_t *out_restarts);

  // Whether `run` takes a run with a batch. Any other device is given the joined tensors instead.
  bool takes_batches;
};

extern const iq_device iq_cpu_device;
extern const iq_device iq_reference_device;
extern const iq_device iq_cuda_device;
extern const iq_device iq_provider_device;
extern const iq_device iq_isolated_device;
extern const iq_device iq_fleet_device;

// A device without lanes, or the default one for a null name. Null for any other name, which is for
// the fleet.
const iq_device *iq_device_named(const char *name);

// Runs up to IQ_MAX_LOCKSTEP requests on the calling thread. Each succeeds or fails alone.
void iq_executable_run(iq_executable *executable, iq_run *const *runs, size_t count);

static inline size_t iq_lockstep_limit(const iq_executable *executable, const iq_view *inputs) {
  const iq_device *device = executable->device;
  return device->lockstep_limit ? device->lockstep_limit(executable, inputs) : 1;
}

static inline void *iq_executable_lend(iq_executable *executable, size_t bytes) {
  return executable->device->lend ? executable->device->lend(executable, bytes) : NULL;
}

// Accepts null.
void iq_executable_release(iq_executable *executable);

// Ends a device's `compile`: hands over the executable, or releases it and returns the failure.
static inline iq_status *iq_compile_end(iq_executable *executable, iq_status *status,
                                        iq_executable **out_executable) {
  iq_executable_release(status ? executable : NULL);
  *out_executable = status ? NULL : executable;
  return status;
}
