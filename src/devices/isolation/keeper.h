// Keeps one helper alive: a thread starts it, waits for its end and starts the next. Runs visit it
// through iq_keeper_enter and iq_keeper_leave.
#pragma once

#include "base/os/process.h"
#include "devices/device.h"
#include "devices/fleet/spec.h"
#include "devices/isolation/channel.h"
#include "devices/isolation/protocol.h"
#include "parallel/event.h"

typedef struct iq_keeper {
  // Constant once it is open.
  const iq_spec *spec;
  const iq_graph *signature;
  iq_arena arena;
  const char *device;   // for the helper to load on
  const char *packages; // the package path at loading
  iq_greeting greeting;
  char program[IQ_PATH_BYTES];
  int64_t stall_nanoseconds;

  // A visitor may use its own lane of the channel, and read the ending once the helper is lost.
  iq_channel channel;
  atomic_bool is_lost;
  iq_ending ending;
  unsigned forks; // changes only in a new child

  // Guarded by the lock that all keepers share.
  iq_child process;
  bool has_thread;
  bool is_ready;
  bool is_closing;
  const char *given_up_for; // or null
  bool has_served;          // this helper has answered a request
  iq_status *failure;       // of the latest start, after several have failed
  int64_t load_nanoseconds;
  uint64_t restarts;
  uint64_t visitors; // a bit for each lane
  int reruns;        // that are owed or running
  int64_t entered[IQ_MOST_LANES];
  int64_t trimmed[IQ_MOST_LANES];
  struct iq_keeper *next;

  iq_event settled; // the first start has succeeded or failed
  iq_event alarm;   // ends a back-off
  iq_event gone;
} iq_keeper;

// Waits until the first helper has loaded the model. The keeper is zeroed at first, and the caller
// closes it even after a failure.
iq_status *iq_keeper_open(iq_keeper *keeper, const iq_setup *setup);
void iq_keeper_close(iq_keeper *keeper);

void iq_keeper_count(iq_keeper *keeper, int *out_process, uint64_t *out_restarts);

// One request's dealings with the keeper. Set the first three fields.
typedef struct iq_visit {
  iq_keeper *keeper;
  int lane;
  unsigned forks;
  bool is_rerun;
} iq_visit;

// Whether the process has forked, from a caller's function, and this is the child. The visit is
// then over, and nothing of the keeper may be touched.
static inline bool iq_visit_is_inherited(const iq_visit *visit) {
  return visit->forks != visit->keeper->forks;
}

// Waits for a helper. A rerun gets it to itself, so that a second crash has only one suspect.
iq_status *iq_keeper_enter(const iq_visit *visit, const iq_stop *stop);

// After `will_rerun`, the visitor must enter again.
void iq_keeper_leave(iq_visit *visit, bool was_answered, bool will_rerun);

// Has the helper ended, because it did `deed`, which is static. False if that has begun already, so
// that this run is not the cause.
bool iq_keeper_give_up(iq_keeper *keeper, const char *deed);

// Whether another lane's run has lasted for at least this long.
bool iq_keeper_has_other_as_old(const iq_visit *visit, int64_t nanoseconds);
