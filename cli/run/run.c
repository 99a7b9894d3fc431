// Takes samples through the queue. This thread reads and saves them, in order, while others run.

#include "run.h"

#include "base/os/console.h"

// The most that the inputs and outputs in flight may take, unless one sample alone needs more: a
// fixed amount, and a share of the memory limit that leaves room for the model and its work.
static const size_t most_bytes_in_flight = 256 << 20;
static const double most_share_of_limit = 0.25;

// Between looks at the signals and the progress, while a request runs.
static const double waiting_seconds = 0.05;

typedef struct slot {
  const sample *chosen;
  iq_request *request;
  iq_tensor **tensors;
  size_t bytes; // of its files
} slot;

typedef struct batch {
  const iq_graph *graph;
  const samples *all;
  const results *saved; // null if the outputs are shown instead
  iq_queue *queue;
  iq_input *inputs; // for the sample being submitted

  // A ring with one for each place in the queue.
  slot *slots;
  size_t oldest;
  size_t in_flight;
  size_t input_bytes;
  size_t output_bytes; // the most that one sample has given

  double start;
  size_t succeeded;
  size_t failed;
  size_t skipped;
  bool cannot_save;
} batch;

static bool must_stop(const batch *state) {
  return iq_console_was_interrupted() || state->cannot_save || ferror(stdout);
}

static void report_progress(const batch *state) {
  double time = now();
  if (state->all->count < 2 || !progress_is_due(time)) {
    return;
  }
  size_t tried = state->succeeded + state->failed;
  size_t done = tried + state->skipped;
  double rate = (double)tried / (time - state->start);
  show_progress((double)done / (double)state->all->count, "%zu of %zu, %zu failed, %s left", done,
                state->all->count, state->failed,
                tried ? format_seconds((double)(state->all->count - done) / rate).text : "?");
}

static void report_failure(batch *state, const sample *chosen, const iq_status *status) {
  complain("%s%s%s", chosen->name ? chosen->files->path : "", chosen->name ? ": " : "",
           iq_status_message(status));
  state->failed++;
}

static void show_outputs(const batch *state, const slot *done) {
  clear_progress();
  for (size_t i = 0; i < iq_graph_output_count(state->graph); i++) {
    const iq_tensor *output = iq_request_output(done->request, i);
    if (done->chosen->name) {
      print_text(stdout, done->chosen->name);
      printf("  ");
    }
    print_tensor_heading(output_name(state->graph, i), output);
    printf(" ");
    if (state->saved) {
      char *path = result_path(state->saved, i, done->chosen);
      printf(" ");
      print_text(stdout, path);
      free(path);
    } else {
      print_elements(output);
    }
    printf("\n");
  }
}

static void deliver(batch *state, const slot *done) {
  size_t bytes = 0;
  for (size_t i = 0; i < iq_graph_output_count(state->graph); i++) {
    bytes += iq_tensor_bytes(iq_request_output(done->request, i));
  }
  state->output_bytes = bytes > state->output_bytes ? bytes : state->output_bytes;
  // What keeps one result from the disk would keep the rest from it too.
  if (state->saved && !save_results(state->saved, done->chosen, done->request)) {
    state->cannot_save = true;
    return;
  }
  if (!state->saved || !done->chosen->name) {
    show_outputs(state, done);
  }
  state->succeeded++;
}

static void empty_slot(const batch *state, slot *used) {
  release_tensors(used->tensors, iq_graph_input_count(state->graph));
  iq_request_release(used->request);
}

static slot *slot_at(const batch *state, size_t age) {
  return &state->slots[(state->oldest + age) % iq_queue_depth(state->queue)];
}

static void drop_oldest(batch *state) {
  state->input_bytes -= slot_at(state, 0)->bytes;
  empty_slot(state, slot_at(state, 0));
  state->oldest++;
  state->in_flight--;
}

// Returns without it if it takes long.
static void finish_oldest(batch *state) {
  slot *oldest = slot_at(state, 0);
  report_progress(state);
  iq_status *waited = iq_request_wait(oldest->request, waiting_seconds);
  if (iq_status_code(waited) == IQ_TIMED_OUT) {
    iq_status_free(waited);
    return;
  }
  check(waited);
  if (iq_request_status(oldest->request)) {
    report_failure(state, oldest->chosen, iq_request_status(oldest->request));
  } else {
    deliver(state, oldest);
  }
  drop_oldest(state);
}

// Until one sample has succeeded, the outputs' size is unknown, and each runs alone.
static bool has_room(const batch *state, size_t bytes) {
  size_t needed = state->input_bytes + bytes + (state->in_flight + 1) * state->output_bytes;
  return state->in_flight < iq_queue_depth(state->queue) && state->succeeded > 0 &&
         needed <= most_bytes_in_flight &&
         (double)needed <= most_share_of_limit * (double)iq_memory_limit();
}

static void submit(batch *state, const sample *chosen, size_t bytes) {
  size_t count = iq_graph_input_count(state->graph);
  slot *next = slot_at(state, state->in_flight);
  *next = (slot){chosen, NULL, allocate(count, sizeof *next->tensors), bytes};
  if (!read_sample(state->all, chosen, state->graph, next->tensors)) {
    state->failed++;
    empty_slot(state, next);
    return;
  }
  for (size_t i = 0; i < count; i++) {
    state->inputs[i] = as_input(next->tensors[i]);
  }
  iq_job job = {state->inputs, count, .share_inputs = true};
  iq_status *status = iq_queue_submit(state->queue, &job, &next->request);
  if (status) {
    report_failure(state, chosen, status);
    iq_status_free(status);
    empty_slot(state, next);
    return;
  }
  state->in_flight++;
  state->input_bytes += bytes;
}

static void run_samples(batch *state, bool resumes) {
  for (size_t i = 0; i < state->all->count && !must_stop(state); i++) {
    const sample *chosen = &state->all->items[i];
    report_progress(state);
    if (resumes && has_results(state->saved, chosen)) {
      state->skipped++;
      continue;
    }
    size_t bytes = 0;
    for (size_t j = 0; j < chosen->file_count; j++) {
      bytes += chosen->files[j].bytes;
    }
    while (state->in_flight && !must_stop(state) &&
           (!has_room(state, bytes) || iq_request_is_done(slot_at(state, 0)->request))) {
      finish_oldest(state);
    }
    if (!must_stop(state)) {
      submit(state, chosen, bytes);
    }
  }
  while (state->in_flight && !must_stop(state)) {
    finish_oldest(state);
  }
  clear_progress();
}

static void print_summary(const batch *state) {
  printf("%-12s%zu of %zu in %s\n", "ran", state->succeeded, state->all->count,
         format_seconds(now() - state->start).text);
  if (state->skipped) {
    printf("%-12s%zu, whose results were there already\n", "skipped", state->skipped);
  }
  if (state->all->ignored) {
    printf("%-12s%zu, whose names do not end in .npy\n", "ignored", state->all->ignored);
  }
  for (size_t i = 0; i < state->saved->count; i++) {
    printf("%-12s", i ? "" : "results");
    print_text(stdout, state->saved->stems[i]);
    printf("/\n");
  }
}

// Returns whether every sample has its results.
static bool conclude(const batch *state) {
  size_t count = state->all->count;
  size_t left = count - state->succeeded - state->failed - state->skipped;
  bool is_many = state->all->items->name != NULL;
  if (is_many && state->saved) {
    print_summary(state);
  }
  if (is_many && state->failed) {
    complain("%zu of %zu failed", state->failed, count);
  }
  if (is_many && left && state->saved) {
    complain("stopped with %zu of %zu left; --resume goes on from here", left, count);
  }
  if (iq_console_was_interrupted()) {
    fflush(stdout);
    iq_console_yield_to_interrupt();
  }
  return state->failed == 0 && !state->cannot_save;
}

// Requests read their inputs in place, so those must outlive them.
static void abandon_requests(batch *state) {
  for (size_t age = 0; age < state->in_flight; age++) {
    iq_request_cancel(slot_at(state, age)->request);
  }
  check(iq_queue_wait_all(state->queue, IQ_FOREVER));
  while (state->in_flight) {
    drop_oldest(state);
  }
}

void run_command(const options *given) {
  iq_model *model = load_model(given);
  const iq_graph *graph = iq_model_signature(model);
  double start = now();
  samples all = find_samples(given, graph);
  results saved = {0};
  if (given->output_path) {
    saved = prepare_results(given->output_path, graph, &all);
    // The run then ends between two results.
    iq_console_catch_interrupts();
  }
  batch state = {graph, &all, given->output_path ? &saved : NULL, .start = start};
  check(iq_queue_create(model, 0, &state.queue));
  state.inputs = allocate(iq_graph_input_count(graph), sizeof *state.inputs);
  state.slots = allocate(iq_queue_depth(state.queue), sizeof *state.slots);
  run_samples(&state, given->resume);
  bool is_complete = conclude(&state);
  abandon_requests(&state);
  free(state.slots);
  free(state.inputs);
  iq_queue_release(state.queue);
  free_texts(saved.stems, saved.count);
  release_samples(&all, iq_graph_input_count(graph));
  iq_model_release(model);
  if (!is_complete) {
    exit(EXIT_FAILURE);
  }
}
