// The workers, and parallel_for. docs/scheduler.md gives the reasons.
#include "parallel/pool.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory/workspace.h"
#include "base/os/clock.h"
#include "base/os/memory.h"
#include "base/os/thread.h"
#include "base/resources.h"
#include "base/sizes.h"
#include "parallel/event.h"

enum {
  MAX_TEAM = 64, // a team's seats are on the caller's stack
  // A blocking caller in a loop is back within this time, and would find its core taken.
  RETURN_NANOSECONDS = 200000,
  // Most steps need less, so a worker that helps for the first time seldom has to allocate.
  FIXED_SCRATCH_BYTES = 1 << 20,
};

// One thread's part in a parallel_for. All that a helper needs is in this one cache line.
typedef struct seat {
  _Alignas(IQ_ALIGNMENT) atomic_size_t next;
  size_t end;
  iq_task_function *task;
  void *context;
  int slot;
  int width;
  struct worker *helper; // null if the offer failed
  size_t scratch_bytes;
  iq_event left;
} seat;

_Static_assert(sizeof(seat) == IQ_ALIGNMENT, "a seat is one cache line");

// A worker's state is one of these, or the address of a seat that it has been offered.
enum {
  SPINNING,
  SLEEPING,
  HELPING,
  SERVING,
};

typedef struct worker {
  _Alignas(IQ_ALIGNMENT) _Atomic(void *) state;
  iq_event alarm; // set by whoever moves the state on from SLEEPING
} worker;

// Each group of fields is written at different times, and so has its own cache line.
static struct { // NOLINT(clang-analyzer-optin.performance.Padding)
  _Alignas(IQ_ALIGNMENT) atomic_int started;
  iq_mutex start_lock;
  _Alignas(IQ_ALIGNMENT) atomic_size_t backlog;
  _Atomic(void (*)(void)) serve;
  _Alignas(IQ_ALIGNMENT) atomic_int busy; // blocking callers and serving workers
  _Atomic int64_t vacated;                // when a caller left the others and has not come back
} pool;

static worker workers[IQ_MAX_THREADS];
static char *fixed_scratch[IQ_MAX_THREADS]; // by worker; a forked child's workers take them over
static atomic_int pool_size;
static unsigned forks;
static _Thread_local int entered;
static _Thread_local char *scratch;

// Gives the named states addresses that no seat has.
static char states[SERVING + 1];

static bool change_state(worker *self, void *from, void *to) {
  return atomic_compare_exchange_strong(&self->state, &from, to);
}

static bool has_backlog(void) {
  return atomic_load(&pool.backlog) > 0;
}

// Works through the seat's own share and then the others'. The caller, in seat 0, never leaves.
static void run_tasks(seat *own) {
  seat *seats = own - own->slot;
  for (int i = 0; i < own->width; i++) {
    seat *share = &seats[own->slot + i - (own->slot + i < own->width ? 0 : own->width)];
    while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->end) {
      if (own->slot != 0 && has_backlog()) {
        return;
      }
      size_t index = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed);
      if (index < share->end) {
        own->task(own->context, index, own->slot);
      }
    }
  }
}

// A helper is running no request of its own, so its workspace is free.
static void run_tasks_in_workspace(seat *own) {
  iq_workspace *outer = iq_workspace_enter();
  scratch = iq_workspace_reserve(own->scratch_bytes, 0);
  if (scratch) {
    run_tasks(own);
  }
  iq_workspace_leave(outer);
}

static void help(worker *self, seat *offer) {
  scratch = fixed_scratch[self - workers];
  (offer->scratch_bytes <= FIXED_SCRATCH_BYTES ? run_tasks : run_tasks_in_workspace)(offer);
  // Before leaving, so that the caller's next step finds this worker idle.
  atomic_store_explicit(&self->state, &states[SPINNING], memory_order_release);
  iq_event_set(&offer->left);
}

static void serve_requests(worker *self) {
  atomic_fetch_add(&pool.busy, 1);
  void (*serve)(void) = atomic_load(&pool.serve);
  serve();
  atomic_fetch_sub(&pool.busy, 1);
  atomic_store(&self->state, &states[SPINNING]);
}

// iq_pool_wake reads the backlog and then the state, so one of the two sides sees the other.
static void sleep_until_needed(worker *self) {
  if (change_state(self, &states[SPINNING], &states[SLEEPING]) &&
      !(has_backlog() && change_state(self, &states[SLEEPING], &states[SPINNING]))) {
    iq_event_wait(&self->alarm, 0);
  }
}

static void *work(void *argument) {
  worker *self = argument;
  entered = 1;
  for (iq_spin spin = {0};;) {
    void *state = atomic_load(&self->state);
    if (state != &states[SPINNING]) {
      if (change_state(self, state, &states[HELPING])) {
        help(self, state);
      }
      spin = (iq_spin){.eager = true};
    } else if (has_backlog()) {
      if (change_state(self, state, &states[SERVING])) {
        serve_requests(self);
      }
      spin = (iq_spin){0};
    } else if (!iq_spin_again(&spin)) {
      sleep_until_needed(self);
      spin = (iq_spin){.eager = true};
    }
  }
  return NULL;
}

// Only the forking thread exists in the child.
static void forget_workers(void) {
  memset(workers, 0, (size_t)pool_size * sizeof *workers);
  memset(&pool, 0, sizeof pool);
  atomic_store(&pool.busy, entered > 0);
  forks++;
}

static void set_up(void) {
  iq_at_fork(NULL, NULL, forget_workers);
  atomic_store(&pool_size, iq_cpu_count());
}

int iq_pool_size(void) {
  static iq_once once;
  if (atomic_load(&pool_size) == 0) {
    iq_call_once(&once, set_up);
  }
  return atomic_load(&pool_size);
}

static bool start_worker(int number) {
  if (!fixed_scratch[number]) {
    fixed_scratch[number] = iq_aligned_allocate(IQ_ALIGNMENT, FIXED_SCRATCH_BYTES);
  }
  atomic_store(&workers[number].state, &states[SPINNING]);
  return fixed_scratch[number] && iq_thread_start("inferq-worker", work, &workers[number]);
}

int iq_pool_start(void) {
  int count = atomic_load(&pool.started);
  if (count > 0) {
    return count;
  }
  int size = iq_pool_size();
  iq_mutex_lock(&pool.start_lock);
  count = atomic_load(&pool.started);
  for (bool starting = count == 0; starting && count < size; count += starting) {
    starting = start_worker(count);
  }
  atomic_store(&pool.started, count);
  iq_mutex_unlock(&pool.start_lock);
  return count;
}

void iq_pool_set_backlog(size_t count, void (*serve)(void)) {
  atomic_store_explicit(&pool.serve, serve, memory_order_relaxed);
  atomic_store(&pool.backlog, count);
}

void iq_pool_wake(void) {
  size_t wanted = atomic_load(&pool.backlog);
  int count = atomic_load(&pool.started);
  for (int i = 0; i < count && wanted > 0; i++) {
    wanted -= atomic_load(&workers[i].state) == &states[SPINNING];
  }
  for (int i = 0; i < count && wanted > 0; i++) {
    if (atomic_load(&workers[i].state) == &states[SLEEPING] &&
        change_state(&workers[i], &states[SLEEPING], &states[SPINNING])) {
      iq_event_set(&workers[i].alarm);
      wanted--;
    }
  }
}

void iq_pool_enter(void) {
  iq_pool_size(); // so that a fork from now on resets the count
  if (entered++ == 0) {
    atomic_fetch_add(&pool.busy, 1);
    atomic_store_explicit(&pool.vacated, 0, memory_order_relaxed);
  }
}

void iq_pool_leave(void) {
  if (--entered > 0) {
    return;
  }
  if (atomic_load(&pool.busy) > 1) {
    atomic_store_explicit(&pool.vacated, iq_nanoseconds(), memory_order_relaxed);
  }
  atomic_fetch_sub(&pool.busy, 1);
}

// The cores that no request is using or about to use. Writes nothing.
static int spare_cores(void) {
  int spare = iq_pool_size() - atomic_load(&pool.busy) - (entered == 0);
  if (spare <= 0 || has_backlog()) {
    return 0;
  }
  int64_t vacated = atomic_load_explicit(&pool.vacated, memory_order_relaxed);
  return spare - (vacated && iq_nanoseconds() - vacated < RETURN_NANOSECONDS);
}

// Each spare core belongs to one of the first workers that are not serving. All callers agree on
// which these are, so together they never use more, and no counter of helpers is needed.
static int find_helpers(int wanted, worker **out_helpers) {
  int spare = wanted > 0 ? spare_cores() : 0;
  int count = spare > 0 ? iq_pool_start() : 0;
  int found = 0;
  for (int i = 0; i < count && spare > 0 && found < wanted; i++) {
    void *state = atomic_load_explicit(&workers[i].state, memory_order_relaxed);
    spare -= state != &states[SERVING];
    if (state == &states[SPINNING] || state == &states[SLEEPING]) {
      out_helpers[found++] = &workers[i];
    }
  }
  return found;
}

int iq_parallel_width(int limit) {
  worker *helpers[MAX_TEAM];
  return 1 + find_helpers((int)iq_min(limit, MAX_TEAM) - 1, helpers);
}

static bool offer_seat(worker *helper, seat *offer) {
  if (change_state(helper, &states[SPINNING], offer)) {
    return true;
  }
  if (!change_state(helper, &states[SLEEPING], offer)) {
    return false;
  }
  iq_event_set(&helper->alarm);
  return true;
}

// Withdraws an offer that was not taken up, or waits for the helper's last task.
static void dismiss(seat *offer) {
  if (!offer->helper || iq_event_is_set(&offer->left)) {
    return;
  }
  if (atomic_load_explicit(&offer->helper->state, memory_order_relaxed) != offer ||
      !change_state(offer->helper, offer, &states[SPINNING])) {
    iq_event_await(&offer->left, (iq_spin){.eager = true}, 0);
  }
}

static void run_team(worker *const *helpers, int width, size_t begin, size_t count,
                     size_t scratch_bytes, iq_task_function *task, void *context) {
  seat seats[MAX_TEAM];
  size_t first = begin + (count - begin) / (size_t)width;
  seats[0] = (seat){begin, first, task, context, 0, width};
  for (int slot = 1; slot < width; slot++) {
    size_t end = first + (count - first) / (size_t)(width - slot);
    seats[slot] = (seat){first, end, task, context, slot, width, helpers[slot - 1], scratch_bytes};
    first = end;
  }
  for (int slot = 1; slot < width; slot++) {
    if (!offer_seat(helpers[slot - 1], &seats[slot])) {
      seats[slot].helper = NULL;
    }
  }
  unsigned forks_before = forks;
  run_tasks(seats);
  // If a task forked, the child has no helpers to wait for.
  for (int slot = 1; slot < width && forks == forks_before; slot++) {
    dismiss(&seats[slot]);
  }
}

void iq_parallel_for_with_scratch(int limit, size_t count, size_t scratch_bytes,
                                  iq_task_function *task, void *context) {
  worker *helpers[MAX_TEAM];
  for (size_t index = 0; index < count; index++) {
    size_t left = count - index;
    int wanted = (int)iq_min(limit, left < MAX_TEAM ? (int64_t)left : MAX_TEAM) - 1;
    int found = find_helpers(wanted, helpers);
    if (found > 0) {
      run_team(helpers, found + 1, index, count, scratch_bytes, task, context);
      return;
    }
    task(context, index, 0);
  }
}

void iq_parallel_for(int limit, size_t count, iq_task_function *task, void *context) {
  iq_parallel_for_with_scratch(limit, count, 0, task, context);
}

char *iq_helper_scratch(void) {
  return scratch;
}
