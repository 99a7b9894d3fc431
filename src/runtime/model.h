// A compiled model. Running it changes nothing but its accounts.
#pragma once

#include "base/table.h"
#include "devices/device.h"
#include "runtime/observe/label.h"
#include "runtime/observe/tally.h"
#include "runtime/schedule/run_queue.h"

// Two sizes among the inputs that the model declares to be equal.
typedef struct iq_tie {
  size_t inputs[2];
  int axes[2];
} iq_tie;

typedef struct iq_accounts {
  iq_backlog backlogs[IQ_PRIORITY_COUNT]; // guarded by the scheduler's lock
  _Atomic uint64_t stalls;
  iq_tally tallies[];
} iq_accounts;

typedef struct iq_lanes iq_lanes;
typedef struct iq_variants iq_variants;

struct iq_model {
  iq_executable *executable;
  iq_lanes *lanes;      // null unless the device is a fleet
  iq_graph *signature;  // its arena holds the rest
  const char *label;    // the file's path, or null
  iq_table input_ports; // by each of their names
  iq_tie *ties;
  size_t tie_count;
  const uint64_t *scalar_reach; // see runtime/scalars.h
  iq_variants *variants;        // null without default inputs
  iq_accounts *accounts;
  unsigned tally_count; // a power of two
  size_t weight_bytes;
  iq_precision precision;
  iq_label name;
  const char *device_name; // null for a fleet
  iq_model *older;         // among all the models that exist
  iq_model *newer;
  atomic_size_t references;
};

// Consumes the graph, even on failure. `source`, `label` and `options` may be null.
iq_status *iq_model_create(iq_graph *graph, const iq_source *source, const char *label,
                           const iq_model_options *options, iq_model **out_model);

// Between these two no model is made or freed. The first returns the oldest, or null.
const iq_model *iq_models_hold(void);
void iq_models_let_go(void);

// Consumes `status` and adds the model's label. Null stays null.
iq_status *iq_model_annotate(const iq_model *model, iq_status *status);
