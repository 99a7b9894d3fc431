#include "devices/isolation/keeper.h"

#include <errno.h>
#include <stdio.h>

#include "base/memory/buffer.h"
#include "base/os/clock.h"
#include "base/os/library.h"
#include "base/os/path.h"
#include "base/os/thread.h"
#include "devices/cuda/loader.h"
#include "devices/isolation/message.h"
#include "devices/provider/search.h"
#include "devices/wheels/packages.h"
#include "parallel/pool.h"

enum {
  MILLISECOND = 1000000,
  SHORTEST_BACK_OFF_MS = 10,
  LONGEST_BACK_OFF_MS = 10000,
  PATIENT_STARTS = 3,             // after so many fail in a row, requests no longer wait
  FIRST_LOAD_MS = 30 * 60 * 1000, // some providers tune their kernels for minutes
  RELOAD_FACTOR = 10,             // times the first load's time, plus the stall limit
  LOAD_TICK_MS = 100,
  TRIM_MS = 5000,
};

static struct {
  iq_mutex lock;
  iq_keeper *first;
} keepers;

static void lock(void) {
  iq_mutex_lock(&keepers.lock);
}

static void unlock(void) {
  iq_mutex_unlock(&keepers.lock);
}

// Only around a restart does anything wait like this.
static void pause_unlocked(void) {
  unlock();
  iq_sleep(MILLISECOND);
  lock();
}

// ---- The lock is held for these ----

// The keeper's thread gets the news, and does the rest.
static void dismiss(iq_keeper *keeper) {
  keeper->is_ready = false;
  if (keeper->process.id) {
    iq_child_dismiss(&keeper->process);
  }
}

static void trim_if_due(iq_keeper *keeper, int lane, int64_t now) {
  if (now - keeper->trimmed[lane] >= (int64_t)TRIM_MS * MILLISECOND) {
    keeper->trimmed[lane] = now;
    iq_window_trim(&keeper->channel.requests[lane]);
    iq_window_trim(&keeper->channel.replies[lane]);
  }
}

// Under the lock, so that no fork copies a descriptor that is not yet on record.
static iq_status *launch(iq_keeper *keeper) {
  iq_channel *channel = &keeper->channel;
  IQ_TRY(iq_channel_create(channel));
  iq_message message = {&channel->requests[0]};
  IQ_TRY(iq_message_put(&message, &keeper->greeting, sizeof keeper->greeting));
  IQ_TRY(iq_message_put_text(&message, keeper->device));
  IQ_TRY(iq_message_put_text(&message, keeper->packages));
  for (size_t i = 0; i < keeper->signature->input_count; i++) {
    const iq_port *port = &keeper->signature->inputs[i];
    IQ_TRY(iq_message_put_text(&message, port->name_count ? port->names[0] : ""));
  }
  atomic_store(&channel->slots[0].request_bytes, message.position);
  const iq_kept_source *source = &keeper->greeting.source;
  const iq_handle passed[] = {channel->shared.handle, source->model.handle, source->weights.handle};
  return iq_child_start(keeper->program, IQ_HELPER_VERSION, keeper->spec->name, passed,
                        &keeper->process)
             ? NULL
             : iq_error(IQ_SYSTEM_ERROR, "cannot start %s: %s", keeper->program, strerror(errno));
}

// ---- The keeper's thread ----

// Leaves `out_has_answered` false if the helper ended first.
static iq_status *await_load(iq_keeper *keeper, bool *out_has_answered) {
  int64_t limit = keeper->load_nanoseconds ? RELOAD_FACTOR * keeper->load_nanoseconds
                                           : (int64_t)FIRST_LOAD_MS * MILLISECOND;
  limit += keeper->stall_nanoseconds;
  for (int64_t waited = 0; !iq_child_has_news(&keeper->process, LOAD_TICK_MS);
       waited += LOAD_TICK_MS * MILLISECOND) {
    if (waited > limit) {
      return iq_error(IQ_SYSTEM_ERROR, "%s: the helper process did not load the model in %.3g s",
                      keeper->spec->name, (double)limit * 1e-9);
    }
  }
  *out_has_answered = iq_child_take_readiness(&keeper->process);
  if (!*out_has_answered) {
    return NULL;
  }
  iq_message message;
  IQ_TRY(iq_message_open(&keeper->channel.replies[0],
                         atomic_load(&keeper->channel.slots[0].reply_bytes), &message));
  return iq_message_take_status(&message);
}

// Returns when the helper has ended or has been dismissed.
static void stay(iq_keeper *keeper, int64_t load_nanoseconds) {
  lock();
  bool is_first = !keeper->load_nanoseconds;
  keeper->load_nanoseconds = is_first ? iq_max(load_nanoseconds, 1) : keeper->load_nanoseconds;
  iq_status_free(keeper->failure);
  keeper->failure = NULL;
  keeper->is_ready = true;
  atomic_store(&keeper->is_lost, false);
  unlock();
  iq_event_set(&keeper->settled);
  while (!iq_child_has_news(&keeper->process, TRIM_MS)) {
    lock();
    for (int lane = 0; lane < keeper->spec->lanes; lane++) {
      if (!(keeper->visitors >> lane & 1)) {
        trim_if_due(keeper, lane, iq_nanoseconds());
      }
    }
    unlock();
  }
}

// The next helper gets new memory, which one that will not die cannot reach.
static void clear_away(iq_keeper *keeper) {
  lock();
  keeper->is_ready = false;
  unlock();
  iq_ending ending = keeper->process.id ? iq_child_end(&keeper->process) : (iq_ending){""};
  lock();
  keeper->ending = ending;
  if (keeper->given_up_for) {
    snprintf(keeper->ending.text, sizeof ending.text, "was ended because it %s",
             keeper->given_up_for);
  }
  keeper->given_up_for = NULL;
  atomic_store(&keeper->is_lost, true);
  for (; keeper->visitors; pause_unlocked()) {
    for (int lane = 0; lane < keeper->spec->lanes; lane++) {
      iq_bell_ring(&keeper->channel, &keeper->channel.slots[lane].answered);
    }
  }
  iq_child_close(&keeper->process);
  iq_channel_close(&keeper->channel);
  unlock();
}

// One helper's life. Fails if it did not load the model.
static iq_status *live(iq_keeper *keeper) {
  int64_t start = iq_nanoseconds();
  lock();
  iq_status *status = keeper->is_closing ? iq_stop_error(IQ_CANCELLED) : launch(keeper);
  unlock();
  bool has_answered = false;
  status = status ? iq_status_annotate(status, "%s", keeper->spec->name)
                  : await_load(keeper, &has_answered);
  if (!status && has_answered) {
    stay(keeper, iq_nanoseconds() - start);
  }
  clear_away(keeper);
  if (!status && !has_answered) {
    return iq_error(IQ_SYSTEM_ERROR, "%s: the helper process %s while it loaded the model",
                    keeper->spec->name, keeper->ending.text);
  }
  return status;
}

static void *keep(void *argument) {
  iq_keeper *keeper = argument;
  int64_t back_off_ms = 0;
  for (int failures = 0;;) {
    iq_status *status = live(keeper);
    lock();
    failures = status ? failures + (failures < PATIENT_STARTS) : 0;
    bool has_never_loaded = !keeper->load_nanoseconds;
    if (failures == PATIENT_STARTS || has_never_loaded) {
      iq_status_free(keeper->failure);
      keeper->failure = status;
    } else {
      iq_status_free(status);
    }
    back_off_ms =
        keeper->has_served ? SHORTEST_BACK_OFF_MS : iq_max(2 * back_off_ms, SHORTEST_BACK_OFF_MS);
    back_off_ms = iq_min(back_off_ms, LONGEST_BACK_OFF_MS);
    keeper->has_served = false;
    keeper->restarts++;
    bool is_over = keeper->is_closing || has_never_loaded;
    unlock();
    if (is_over || iq_event_wait(&keeper->alarm, iq_nanoseconds() + back_off_ms * MILLISECOND)) {
      break;
    }
  }
  iq_event_set(&keeper->settled);
  iq_event_set(&keeper->gone);
  return NULL;
}

// The lock is held.
static iq_status *start_thread(iq_keeper *keeper) {
  keeper->has_thread = keeper->has_thread || iq_thread_start("inferq-keeper", keep, keeper);
  return keeper->has_thread ? NULL : iq_error(IQ_SYSTEM_ERROR, "cannot start a thread");
}

// ---- Opening, closing and forking ----

// The helpers are the parent's. The child starts its own when it first runs a model.
static void forget_helpers(void) {
  for (iq_keeper *keeper = keepers.first; keeper; keeper = keeper->next) {
    iq_child_close(&keeper->process);
    iq_channel_forget(&keeper->channel);
    keeper->has_thread = keeper->is_ready = false;
    keeper->given_up_for = NULL;
    keeper->visitors = 0;
    keeper->reruns = 0;
    keeper->forks++;
  }
  unlock();
}

__attribute__((constructor)) static void watch_for_forks(void) {
  iq_at_fork(lock, unlock, forget_helpers);
}

static iq_status *find_program(char *out_path) {
  const char *given = iq_environment_paths("INFERQ_HELPER");
  if (given && *given) {
    return iq_path_resolve(given, out_path)
               ? NULL
               : iq_error(IQ_NOT_FOUND, "INFERQ_HELPER is %s: %s", given, strerror(errno));
  }
  const char *own_file = iq_own_file();
  const size_t length = (size_t)(iq_path_name(own_file) - own_file);
  if ((length && (iq_path_find(own_file, length - 1, IQ_HELPER_NAME, out_path) ||
                  iq_path_find(own_file, length - 1, "../bin/" IQ_HELPER_NAME, out_path))) ||
      iq_find_in_folders(iq_environment_paths("PATH"), "", IQ_HELPER_NAME, out_path)) {
    return NULL;
  }
  return iq_error(IQ_NOT_FOUND,
                  "cannot find the program " IQ_HELPER_NAME "; put it beside %s or on the PATH, or "
                  "give its path in INFERQ_HELPER",
                  own_file);
}

static iq_status *prepare(iq_keeper *keeper, const iq_setup *setup) {
  iq_greeting *greeting = &keeper->greeting;
  IQ_TRY(iq_source_keep(setup->source, &greeting->source));
  greeting->options = *setup->options;
  greeting->options.device = NULL;
  greeting->input_count = setup->signature->input_count;
  greeting->memory_limit = iq_buffer_limit();
  IQ_TRY(setup->spec->provider ? iq_provider_find_library(setup->spec, greeting->library) : NULL);
  IQ_TRY(setup->spec->is_cuda ? iq_gpu_check_driver(setup->spec->library) : NULL);
  keeper->packages = iq_packages_path();
  IQ_TRY(find_program(keeper->program));
  keeper->stall_nanoseconds = (int64_t)(setup->spec->stall_seconds * 1e9);
  keeper->device = iq_spec_without_isolation(setup->spec, &keeper->arena);
  return keeper->device ? NULL : iq_out_of_memory();
}

iq_status *iq_keeper_open(iq_keeper *keeper, const iq_setup *setup) {
  keeper->spec = setup->spec;
  keeper->signature = setup->signature;
  IQ_TRY(iq_status_annotate(prepare(keeper, setup), "%s", setup->spec->name));
  lock();
  keeper->next = keepers.first;
  keepers.first = keeper;
  iq_status *status = start_thread(keeper);
  unlock();
  IQ_TRY(status);
  iq_event_wait(&keeper->settled, 0);
  lock();
  if (!keeper->load_nanoseconds) {
    status = keeper->failure;
    keeper->failure = NULL;
  }
  unlock();
  return status;
}

void iq_keeper_close(iq_keeper *keeper) {
  lock();
  keeper->is_closing = true;
  dismiss(keeper);
  bool has_thread = keeper->has_thread;
  unlock();
  if (has_thread) {
    iq_event_set(&keeper->alarm);
    iq_event_wait(&keeper->gone, 0);
  }
  lock();
  for (iq_keeper **link = &keepers.first; *link; link = &(*link)->next) {
    if (*link == keeper) {
      *link = keeper->next;
      break;
    }
  }
  unlock();
  iq_status_free(keeper->failure);
  iq_kept_source_close(&keeper->greeting.source);
  iq_arena_free(&keeper->arena);
}

void iq_keeper_count(iq_keeper *keeper, int *out_process, uint64_t *out_restarts) {
  lock();
  *out_process = keeper->process.id;
  *out_restarts = keeper->restarts;
  unlock();
}

// ---- Visitors ----

static iq_status *explain_absence(iq_keeper *keeper) {
  const iq_status *failure = keeper->failure;
  if (failure && keeper->has_thread) {
    return iq_error(IQ_SYSTEM_ERROR, "the helper process cannot be restarted: %s",
                    iq_status_message(failure));
  }
  return start_thread(keeper);
}

iq_status *iq_keeper_enter(const iq_visit *visit, const iq_stop *stop) {
  iq_keeper *keeper = visit->keeper;
  for (;;) {
    iq_status *status = iq_stop_error(iq_stop_reason(stop));
    if (iq_visit_is_inherited(visit)) {
      return status;
    }
    lock();
    status = status || keeper->is_ready ? status : explain_absence(keeper);
    bool may_enter =
        !status && keeper->is_ready && (visit->is_rerun ? !keeper->visitors : !keeper->reruns);
    if (may_enter) {
      keeper->visitors |= UINT64_C(1) << visit->lane;
      keeper->entered[visit->lane] = iq_nanoseconds();
    }
    keeper->reruns -= status && visit->is_rerun;
    unlock();
    if (status || may_enter) {
      return status;
    }
    iq_sleep(MILLISECOND);
  }
}

void iq_keeper_leave(iq_visit *visit, bool was_answered, bool will_rerun) {
  iq_keeper *keeper = visit->keeper;
  lock();
  if (was_answered) {
    trim_if_due(keeper, visit->lane, keeper->entered[visit->lane]);
  }
  keeper->visitors &= ~(UINT64_C(1) << visit->lane);
  keeper->reruns += will_rerun - visit->is_rerun;
  keeper->has_served = keeper->has_served || was_answered;
  unlock();
  visit->is_rerun = will_rerun;
}

bool iq_keeper_give_up(iq_keeper *keeper, const char *deed) {
  lock();
  bool was_ready = keeper->is_ready;
  keeper->given_up_for = was_ready ? deed : keeper->given_up_for;
  dismiss(keeper);
  unlock();
  return was_ready;
}

bool iq_keeper_has_other_as_old(const iq_visit *visit, int64_t nanoseconds) {
  const iq_keeper *keeper = visit->keeper;
  int64_t since = iq_nanoseconds() - nanoseconds;
  bool found = false;
  lock();
  for (int lane = 0; lane < keeper->spec->lanes; lane++) {
    found = found ||
            (lane != visit->lane && keeper->visitors >> lane & 1 && keeper->entered[lane] <= since);
  }
  unlock();
  return found;
}
