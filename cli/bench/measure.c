// Puts a model under load, and times each request.
#include <math.h>
#include <time.h>

#include "base/os/clock.h"
#include "bench.h"

static const double warm_up_share = 0.1;

// Requests that are behind their plan are still sent, until the trial has taken this many times as
// long as planned, and a second more.
static const double longest_overrun = 2;

// Short of this share of the offered rate, a backlog was growing.
static const double keeping_up_share = 0.97;

// What a callback needs to know of its request.
typedef struct ticket {
  struct session *owner;
  double planned; // 0 without a rate
  size_t set;
  atomic_bool is_taken;
} ticket;

typedef struct session {
  const workload *work;
  iq_queue *queue; // null for blocking runs
  trial found;
  ticket *tickets; // one for each slot of the queue, and one for the request that waits for a slot
  size_t next_ticket;
  _Atomic(iq_request *) failed;
} session;

static void record(const trial *found, size_t set, double latency, double running) {
  histogram_add(found->latency, latency);
  histogram_add(found->queued, latency - running);
  histogram_add(found->running, running);
  if (found->sets) {
    histogram_add(&found->sets[set], latency);
  }
}

static void on_done(iq_request *request, void *user_data) {
  ticket *own = user_data;
  if (iq_request_status(request)) {
    iq_request_release(atomic_exchange(&own->owner->failed, iq_request_retain(request)));
  }
  double running = iq_request_run_seconds(request);
  double latency =
      own->planned > 0 ? now() - own->planned : iq_request_queue_seconds(request) + running;
  record(&own->owner->found, own->set, latency, running);
  atomic_store_explicit(&own->is_taken, false, memory_order_release);
}

static ticket *take_ticket(session *state) {
  for (;;) {
    ticket *next = &state->tickets[state->next_ticket++ % (state->found.depth + 1)];
    if (!atomic_load_explicit(&next->is_taken, memory_order_acquire)) {
      atomic_store_explicit(&next->is_taken, true, memory_order_relaxed);
      return next;
    }
  }
}

static void send_request(session *state, double planned) {
  size_t set = state->found.count++ % state->work->set_count;
  if (!state->queue) {
    double start = now();
    iq_tensor **outputs = run_workload(state->work, set);
    double end = now();
    release_outputs(state->work, outputs);
    record(&state->found, set, end - (planned > 0 ? planned : start), end - start);
    return;
  }
  ticket *own = take_ticket(state);
  own->owner = state;
  own->planned = planned;
  own->set = set;
  iq_job job = workload_job(state->work, set);
  job.share_inputs = state->found.asked.share_inputs;
  job.on_done = on_done;
  job.user_data = own;
  check(iq_queue_submit(state->queue, &job, NULL));
}

static void report_progress(const trial *found, double start, double time) {
  if (!progress_is_due(time)) {
    return;
  }
  const plan *asked = &found->asked;
  double of_time = asked->seconds > 0 ? (time - start) / asked->seconds : 1;
  double of_count = asked->count ? (double)found->count / (double)asked->count : 1;
  show_progress(fmin(of_time, of_count), "%zu requests, %.1f a second", found->count,
                (double)found->count / (time - start));
}

static size_t whole_rounds(const session *state, size_t count) {
  size_t sets = state->work->set_count;
  size_t round = state->found.depth > sets ? state->found.depth : sets;
  return state->found.asked.ends_on_whole_round ? (count + round - 1) / round * round : count;
}

static void offer_all_it_takes(session *state, double start) {
  const trial *found = &state->found;
  for (double time = start; !state->failed; time = now()) {
    if (found->count >= found->asked.count && time - start >= found->asked.seconds &&
        found->count == whole_rounds(state, found->count)) {
      return;
    }
    report_progress(found, start, time);
    send_request(state, 0);
  }
}

// The plan never moves. A request that finds the queue full, or this thread late, has that wait in
// its latency, and so has each one behind it.
static void offer_at_rate(session *state, double start) {
  trial *found = &state->found;
  double rate = found->asked.rate;
  double wanted = fmax(ceil(found->asked.seconds * rate), (double)found->asked.count);
  size_t total = whole_rounds(state, (size_t)wanted);
  double deadline = start + longest_overrun * (double)total / rate + 1;
  while (found->count < total && !state->failed) {
    double planned = start + (double)found->count / rate;
    double time = now();
    if (time > deadline && found->count >= found->asked.count) {
      found->unsent = total - found->count;
      return;
    }
    report_progress(found, start, time);
    if (time < planned) {
      iq_sleep_until((int64_t)(planned * 1e9));
    } else {
      send_request(state, planned);
    }
  }
}

static trial run_trial(const workload *work, iq_queue *queue, plan asked) {
  // Every set of inputs runs at least once.
  asked.count = (size_t)fmax((double)asked.count, (double)work->set_count);
  session state = {work, queue, {asked, queue ? iq_queue_depth(queue) : 0}};
  trial *found = &state.found;
  found->latency = allocate(1, sizeof(histogram));
  found->queued = allocate(1, sizeof(histogram));
  found->running = allocate(1, sizeof(histogram));
  found->sets = asked.times_each_set ? allocate(work->set_count, sizeof(histogram)) : NULL;
  state.tickets = allocate(found->depth + 1, sizeof *state.tickets);
  double start = now();
  (asked.rate > 0 ? offer_at_rate : offer_all_it_takes)(&state, start);
  check(queue ? iq_queue_wait_all(queue, IQ_FOREVER) : NULL);
  // At a rate, the last request's turn lasts until the next would be due.
  found->seconds = fmax(now() - start, asked.rate > 0 ? (double)found->count / asked.rate : 0);
  double without_last_run = found->seconds - histogram_percentile(found->running, 50);
  found->is_overloaded = (double)found->count < keeping_up_share * asked.rate * without_last_run;
  clear_progress();
  if (state.failed) {
    fail(EXIT_FAILURE, "%s", iq_status_message(iq_request_status(state.failed)));
  }
  free(state.tickets);
  return *found;
}

size_t default_depth(const workload *work) {
  iq_queue *queue = NULL;
  check(iq_queue_create(work->model, 0, &queue));
  size_t depth = iq_queue_depth(queue);
  iq_queue_release(queue);
  return depth;
}

trial measure(const workload *work, plan asked) {
  iq_queue *queue = NULL;
  check(asked.sync ? NULL : iq_queue_create(work->model, asked.depth, &queue));
  fflush(stdout);
  if (asked.warms_up) {
    plan brief = {asked.seconds * warm_up_share, (size_t)((double)asked.count * warm_up_share),
                  .share_inputs = asked.share_inputs};
    trial discarded = run_trial(work, queue, brief);
    release_trial(&discarded);
  }
  trial found = run_trial(work, queue, asked);
  iq_queue_release(queue);
  return found;
}

void release_trial(trial *found) {
  free(found->latency);
  free(found->queued);
  free(found->running);
  free(found->sets);
}
