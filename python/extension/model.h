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

// Python's inputs in the engine's form. It must not be moved.
typedef struct core_feed {
  core_model *model;
  size_t count;
  size_t bytes;
  iq_input *inputs;
  core_feed_entry *entries;
  iq_input inline_inputs[CORE_FEED_INLINE_COUNT];
  core_feed_entry inline_entries[CORE_FEED_INLINE_COUNT];
} core_feed;

// From a mapping by name, a tuple in the model's order, or the only input. After a success, and
// only then, the caller closes the feed.
bool core_feed_open(core_feed *feed, core_model *model, PyObject *inputs);

// The same from a call's tuple and dict; the dict may be null.
bool core_feed_open_call(core_feed *feed, core_model *model, PyObject *args, PyObject *named);

// Replaces the arrays with copies that nobody else has.
bool core_feed_copy_arrays(core_feed *feed);

void core_feed_close(core_feed *feed);

// Runs on this thread without the GIL and closes the feed. Gives a list of all the outputs.
PyObject *core_feed_run(core_feed *feed, iq_job job);

// ---- Outputs (outputs.c) ----

extern PyTypeObject core_outputs_type;

// Takes over `arrays`, a list. Passes null through.
PyObject *core_outputs_wrap(const core_model *model, PyObject *arrays);
