// The Model type, and what goes into and comes out of its runs.
#pragma once

#include "core.h"

typedef struct core_model {
  PyObject_HEAD
  iq_model *handle; // null, as is the queue, once the model is closed and has no users
  iq_queue *queue;  // without a bound: Python's queues count a request until its callback has run
  Py_ssize_t default_depth;
  PyObject *name;
  PyObject *inputs; // tuples of ports
  PyObject *default_inputs;
  PyObject *outputs;
  PyObject *input_positions; // dicts from every name of a port
  PyObject *default_positions;
  PyObject *output_positions;
  PyObject *source;   // the bytes that the engine may read again for default inputs, or null
  bool takes_holders; // an input is strings, a sequence or an optional
  bool is_closed;
  size_t users; // open feeds, and requests that are yet to be delivered
} core_model;

extern PyTypeObject core_model_type;

bool core_model_check_open(const core_model *model);

// Undoes an increment of `users`.
void core_model_leave(core_model *model);

// ---- Ports (ports.c) ----

PyTypeObject *core_port_type_create(void);

// Fills the model's ports and their positions.
bool core_ports_describe(core_model *model);

// ---- Inputs (feed.c) ----

// A run with up to this many inputs allocates nothing to describe them.
enum {
  CORE_FEED_INLINE_COUNT = 8
};

// The shape is a copy, since another thread may change the array's while the GIL is released.
typedef struct core_feed_entry {
  PyObject *name;  // null for an input given by position
  PyObject *value; // once the feed is open, an array or the owner of a tensor
  int64_t dims[IQ_MAX_RANK];
} core_feed_entry;

// Where a run's outputs go besides new arrays. Both are borrowed, and may be null.
typedef struct core_targets {
  struct core_state *state;
  PyObject *out;
} core_targets;

// Either object may be None.
bool core_targets_parse(PyObject *state, PyObject *out, core_targets *out_targets);

// Python's inputs in the engine's form. It must not be moved.
typedef struct core_feed {
  core_model *model;
  struct core_state *state; // borrowed, or null
  PyObject *given;          // null, or a list with the caller's array or null for each output
  iq_output *outputs;       // the same for the engine
  size_t count;
  size_t bytes;
  iq_input *inputs;
  core_feed_entry *entries;
  iq_input inline_inputs[CORE_FEED_INLINE_COUNT];
  core_feed_entry inline_entries[CORE_FEED_INLINE_COUNT];
} core_feed;

// From a mapping by name, a tuple in the model's order, or the only input. After a success, and
// only then, the caller closes the feed.
bool core_feed_open(core_feed *feed, core_model *model, PyObject *inputs, core_targets targets);

// The same from a call's tuple and dict; the dict may be null.
bool core_feed_open_call(core_feed *feed, core_model *model, PyObject *args, PyObject *named,
                         core_targets targets);

// Replaces the arrays with copies that nobody else has.
bool core_feed_copy_arrays(core_feed *feed);

void core_feed_close(core_feed *feed);

// Puts the inputs, the state and the caller's outputs into a job.
void core_feed_fill_job(const core_feed *feed, iq_job *job);

// Runs on this thread without the GIL and closes the feed. Gives a list of the outputs that no
// state has taken.
PyObject *core_feed_run(core_feed *feed, iq_job job);

// ---- Outputs (outputs.c) ----

extern PyTypeObject core_outputs_type;

// The ports of a run's results, and their positions by name.
typedef struct core_result_ports {
  PyObject *ports;
  PyObject *positions;
} core_result_ports;

// Borrowed. The state may be null.
core_result_ports core_result_ports_of(const core_model *model, const struct core_state *state);

// Appends to a list what a run gives for one output: a tensor, which this takes over, or else the
// array in a feed's `given`, or else nothing. A failure clears the list, which may be null already.
void core_results_append(PyObject **arrays, iq_tensor *tensor, PyObject *given, size_t index);

// Takes over `arrays`, a list. Passes null through.
PyObject *core_outputs_wrap(core_result_ports ports, PyObject *arrays);
