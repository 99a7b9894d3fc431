// Fails each allocation in turn while a model is loaded and run. The result must be an error that
// says so, or the right answer; nothing may leak, and the queue and the model must work afterwards.
// Arguments are further model files to try. The build sends the engine's allocations here.
#include <errno.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/sizes.h"
#include "support/any_inputs.h"
#include "support/decoders.h"
#include "support/gated_model.h"
#include "support/sample_models.h"

enum {
  MOST_LIVE = 1 << 16,
  DEPTH = 2,
};

static struct {
  iq_mutex lock;
  bool is_tracking;
  size_t countdown; // to the failure; 0 for none
  bool keeps_failing;
  bool has_failed;
  size_t live_count;
  void *live[MOST_LIVE];
} heap;

static bool must_fail(void) {
  iq_mutex_lock(&heap.lock);
  bool fails = heap.countdown == 1;
  heap.has_failed = heap.has_failed || fails;
  heap.countdown -= heap.countdown > (size_t)heap.keeps_failing;
  iq_mutex_unlock(&heap.lock);
  errno = fails ? ENOMEM : errno;
  return fails;
}

static void *track(void *block) {
  iq_mutex_lock(&heap.lock);
  if (block && heap.is_tracking && heap.live_count < MOST_LIVE) {
    heap.live[heap.live_count++] = block;
  }
  iq_mutex_unlock(&heap.lock);
  return block;
}

static void untrack(const void *block) {
  iq_mutex_lock(&heap.lock);
  for (size_t i = heap.live_count; i-- > 0;) {
    if (heap.live[i] == block) {
      heap.live[i] = heap.live[--heap.live_count];
      break;
    }
  }
  iq_mutex_unlock(&heap.lock);
}

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's names
#define WRAP(type, name, parameters)                                                               \
  type __real_##name parameters;                                                                   \
  type __wrap_##name parameters;                                                                   \
  type __wrap_##name parameters

WRAP(void *, malloc, (size_t size)) {
  return must_fail() ? NULL : track(__real_malloc(size));
}

WRAP(void *, calloc, (size_t count, size_t size)) {
  return must_fail() ? NULL : track(__real_calloc(count, size));
}

WRAP(void *, realloc, (void *block, size_t size)) {
  if (must_fail()) {
    return NULL;
  }
  untrack(block);
  return track(__real_realloc(block, size));
}

WRAP(void *, iq_aligned_allocate, (size_t alignment, size_t size)) {
  return must_fail() ? NULL : track(__real_iq_aligned_allocate(alignment, size));
}

WRAP(void, iq_aligned_free, (void *block)) {
  untrack(block);
  __real_iq_aligned_free(block);
}

WRAP(void *, iq_pages_allocate, (size_t size)) {
  return must_fail() ? NULL : __real_iq_pages_allocate(size);
}

WRAP(const void *, iq_handle_map, (iq_handle handle, size_t size)) {
  return must_fail() ? NULL : __real_iq_handle_map(handle, size);
}

WRAP(void, free, (void *block)) {
  untrack(block);
  __real_free(block);
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

// Returns whether an allocation has failed since the last call.
static bool plan_failure(size_t countdown, bool keeps_failing) {
  iq_mutex_lock(&heap.lock);
  bool has_failed = heap.has_failed;
  heap.countdown = countdown;
  heap.keeps_failing = keeps_failing;
  heap.has_failed = false;
  iq_mutex_unlock(&heap.lock);
  return has_failed;
}

static size_t set_tracking(bool is_tracking) {
  iq_mutex_lock(&heap.lock);
  heap.is_tracking = is_tracking;
  size_t live_count = heap.live_count;
  iq_mutex_unlock(&heap.lock);
  return live_count;
}

typedef struct subject {
  iq_source source;
  const iq_graph *graph; // in place of the source, if not null
  iq_model_options options;
  test_inputs inputs;
  const char *default_input; // that is fed the same as the first input; may be null
  bool is_random;            // so its results cannot be compared
  size_t output_count;
  iq_tensor *expected[TEST_MOST_PORTS];
} subject;

static iq_status *load(const subject *on, iq_model **out_model) {
  return on->graph ? iq_model_compile(on->graph, &on->options, out_model)
                   : iq_model_load(&on->source, &on->options, out_model);
}

// Null is an empty string.
static bool is_same(const iq_tensor *actual, const iq_tensor *expected) {
  size_t bytes = expected ? iq_tensor_bytes(expected) : 0;
  bool same = (actual ? iq_tensor_bytes(actual) : 0) == bytes;
  if (!same || bytes == 0) {
    return same;
  }
  if (!iq_type_holds_tensors(iq_tensor_type(expected))) {
    return memcmp(iq_tensor_data(actual), iq_tensor_data(expected), bytes) == 0;
  }
  for (size_t i = 0; same && i < bytes / sizeof(iq_tensor *); i++) {
    same = is_same(((iq_tensor **)iq_tensor_data(actual))[i],
                   ((iq_tensor **)iq_tensor_data(expected))[i]);
  }
  return same;
}

static void check_output(const subject *on, size_t index, const iq_tensor *output) {
  assert_true(on->is_random || is_same(output, on->expected[index]));
}

static bool passed(const iq_status *status) {
  if (status && iq_status_code(status) != IQ_OUT_OF_MEMORY) {
    fail_msg("the error is not of memory: %s", iq_status_message(status));
  }
  return !status;
}

static bool consume(iq_status *status) {
  bool succeeded = passed(status);
  iq_status_free(status);
  return succeeded;
}

// Blocks once and then fills the queue. True if everything succeeded.
static bool run(const subject *on, iq_model *model, iq_queue *queue) {
  iq_job job = {on->inputs.inputs, on->inputs.count, .share_inputs = on->inputs.must_be_shared};
  iq_tensor *outputs[TEST_MOST_PORTS];
  bool succeeded = consume(iq_model_run(model, &job, outputs));
  for (size_t i = 0; succeeded && i < on->output_count; i++) {
    check_output(on, i, outputs[i]);
    iq_tensor_release(outputs[i]);
  }
  iq_request *requests[DEPTH];
  for (size_t i = 0; i < DEPTH; i++) {
    succeeded = consume(iq_queue_try_submit(queue, &job, &requests[i])) && succeeded;
  }
  assert_ok(iq_queue_wait_all(queue, TEST_PATIENCE));
  for (size_t i = 0; i < DEPTH; i++) {
    bool has_outputs = requests[i] && passed(iq_request_status(requests[i]));
    for (size_t j = 0; has_outputs && j < on->output_count; j++) {
      check_output(on, j, iq_request_output(requests[i], j));
    }
    succeeded = succeeded && has_outputs;
    iq_request_release(requests[i]);
  }
  return succeeded;
}

// The worker may be the last to let go of a request or a model.
static void await_release(size_t held) {
  int64_t start = iq_nanoseconds();
  for (;; test_sleep(1e-5)) {
    iq_memory_set_limit(SIZE_MAX); // which also gives back all that was kept
    if ((set_tracking(true) == 0 && iq_memory_held() <= held) ||
        (double)(iq_nanoseconds() - start) * 1e-9 > TEST_PATIENCE / 10) {
      break;
    }
  }
  assert_int_equal(set_tracking(false), 0);
  assert_true(iq_memory_held() <= held);
}

// False once there are fewer allocations than `number`.
static bool fail_one(const subject *on, size_t number, bool keeps_failing) {
  size_t held = iq_memory_held();
  set_tracking(true);
  plan_failure(number, keeps_failing);
  iq_model *model = NULL;
  iq_queue *queue = NULL;
  bool succeeded = consume(load(on, &model)) && consume(iq_queue_create(model, DEPTH, &queue)) &&
                   run(on, model, queue);
  bool has_failed = plan_failure(0, false);
  assert_true(succeeded || has_failed);
  assert_true(!queue || run(on, model, queue));
  iq_queue_release(queue);
  iq_model_release(model);
  await_release(held);
  return has_failed;
}

static bool make_inputs(subject *on, iq_model *model) {
  bool made = test_inputs_make(model, 0, &on->inputs);
  if (made && on->default_input) {
    iq_input *added = &on->inputs.inputs[on->inputs.count++];
    *added = on->inputs.inputs[0];
    added->name = on->default_input;
  }
  return made;
}

// False if the model does not run even with all the memory it wants, or loops for ever on ones.
static bool prepare(subject *on) {
  iq_model *model = NULL;
  iq_queue *queue = NULL;
  bool runs =
      test_code(load(on, &model)) == IQ_OK && make_inputs(on, model) &&
      test_code(iq_model_run(
          model, &(iq_job){on->inputs.inputs, on->inputs.count, .timeout = TEST_PATIENCE / 10},
          on->expected)) == IQ_OK;
  if (runs) {
    on->output_count = iq_graph_output_count(iq_model_signature(model));
    // This starts the threads, whose records are never freed.
    assert_ok(iq_queue_create(model, DEPTH, &queue));
    assert_true(run(on, model, queue));
  }
  iq_queue_release(queue);
  iq_model_release(model);
  return runs;
}

// Returns how many allocations were failed.
static size_t fail_each(subject on) {
  size_t total = 0;
  static const char *const devices[] = {"cpu", "reference"};
  for (size_t i = 0; i < IQ_COUNT_OF(devices); i++) {
    on.options.device = devices[i];
    on.output_count = 0;
    size_t number = 1;
    // Memory comes back after one failure, or stays short. The short test alternates.
    for (bool runs = prepare(&on); runs && fail_one(&on, number, number % 2); number++) {
      if (test_is_full_size()) {
        fail_one(&on, number, !(number % 2));
      }
    }
    total += number - 1;
    test_inputs_release(&on.inputs);
    for (size_t j = 0; j < on.output_count; j++) {
      iq_tensor_release(on.expected[j]);
    }
  }
  return total;
}

TEST(an_onnx_file) {
  assert_true(fail_each((subject){{.path = IQ_TEST_ROOT "/demo/digits.onnx"}}) > 0);
}

TEST(a_default_input_that_is_fed) {
  static const char model[] =
      "\x08\x08\x42\x02\x10\x11\x3a\x44"                   // IR 8, opset 17, a graph
      "\x0a\x0e\x0a\x01x\x0a\x01k\x12\x01y\x22\x03Sub"     // y = x - k
      "\x2a\x0b\x10\x01\x42\x01k\x4a\x04\x00\x00\x00\x40"  // k = 2
      "\x5a\x0b\x0a\x01x\x12\x06\x0a\x04\x08\x01\x12\x00"  // the input x, a scalar
      "\x5a\x0b\x0a\x01k\x12\x06\x0a\x04\x08\x01\x12\x00"  // the input k
      "\x62\x0b\x0a\x01y\x12\x06\x0a\x04\x08\x01\x12\x00"; // the output y
  iq_source source = {.bytes = model, .size = sizeof model - 1};
  assert_true(fail_each((subject){source, .default_input = "k"}) > 0);
}

TEST(an_ir_model) {
  static const char text[] =
      "<net name='sum' version='11'><layers>"
      "<layer id='0' name='x' type='Parameter' version='opset1'>"
      "<data shape='?,2' element_type='f32'/><output><port id='0' names='x'/></output></layer>"
      "<layer id='1' name='c' type='Const' version='opset1'>"
      "<data shape='2' element_type='f32' offset='0' size='8'/>"
      "<output><port id='0'/></output></layer>"
      "<layer id='2' name='add' type='Add' version='opset1'>"
      "<input><port id='0'/><port id='1'/></input><output><port id='2' names='y'/></output></layer>"
      "<layer id='3' name='y' type='Result' version='opset1'><input><port id='0'/></input></layer>"
      "</layers><edges><edge from-layer='0' from-port='0' to-layer='2' to-port='0'/>"
      "<edge from-layer='1' from-port='0' to-layer='2' to-port='1'/>"
      "<edge from-layer='2' from-port='2' to-layer='3' to-port='0'/></edges></net>";
  static const float weights[] = {1, 2};
  iq_source source = {
      .bytes = text, .size = strlen(text), .weights = weights, .weights_size = sizeof weights};
  assert_true(fail_each((subject){source}) > 0);
}

TEST(graphs_of_several_kinds) {
  for (size_t i = 0; i < TEST_SAMPLE_COUNT; i++) {
    iq_graph *graph = test_samples[i].build();
    assert_true(fail_each((subject){.graph = graph}) > 0);
    iq_graph_release(graph);
  }
}

// Two steps of two beams, of which the second shares a page and copies one. True if they succeeded.
static bool decode(iq_model *model, iq_state *kept, int *steps, iq_tensor **outputs) {
  enum {
    COUNT = 3
  };
  float tokens[2 * COUNT * TEST_DECODER_WIDTH];
  for (size_t i = 0; i < IQ_COUNT_OF(tokens); i++) {
    tokens[i] = (float)(i % 7) / 7;
  }
  const iq_input inputs[TEST_PASTS] = {
      {NULL, IQ_F32, 3, (int64_t[]){2, COUNT, TEST_DECODER_WIDTH}, tokens},
      {NULL, IQ_F32, 4, (int64_t[]){1, 1, 1, 2 * COUNT}, tokens},
      {NULL, IQ_I64, 1, (int64_t[]){1}, (int64_t[]){0}},
      {NULL, IQ_I64, 1, (int64_t[]){1}, (int64_t[]){0}},
      {NULL, IQ_I64, 1, (int64_t[]){2}, (int64_t[]){1, 1}}};
  for (; *steps < 2; ++*steps) {
    iq_tensor_drop(outputs);
    if (!consume(iq_model_run(model, &(iq_job){inputs, TEST_PASTS, .state = kept}, outputs))) {
      return false;
    }
  }
  return true;
}

// A step that has failed is tried again, and must then give what it would have.
TEST(a_decoder_with_a_state) {
  iq_graph *graph = test_decoder_build(&(test_decoder){TEST_BEAMS, 1, 2, {4, 4}, true, true});
  iq_tensor *expected = NULL;
  bool has_failed = true;
  for (size_t number = 0; has_failed; number++) {
    size_t held = iq_memory_held();
    set_tracking(number > 0);
    plan_failure(number, number % 2);
    iq_model *model = NULL;
    iq_state *kept = NULL;
    iq_tensor *outputs[TEST_DECODER_OUTPUTS] = {NULL};
    int steps = 0;
    bool succeeded = consume(iq_model_compile(graph, NULL, &model)) &&
                     consume(iq_state_create(model, NULL, 0, &kept)) &&
                     decode(model, kept, &steps, outputs);
    has_failed = plan_failure(0, false) || number == 0;
    assert_true(succeeded || has_failed);
    expected = number == 0 ? iq_tensor_retain(outputs[0]) : expected;
    assert_true(!kept || (decode(model, kept, &steps, outputs) && is_same(outputs[0], expected)));
    iq_tensor_release(outputs[0]);
    iq_state_release(kept);
    iq_model_release(model);
    await_release(held);
  }
  iq_tensor_release(expected);
  iq_graph_release(graph);
}

static bool draws_random_numbers(const char *path) {
  iq_file file;
  assert_ok(iq_file_open(path, &file));
  static const char *const operators[] = {"Bernoulli", "Dropout", "Multinomial", "Random"};
  bool draws = false;
  for (size_t i = 0; i < IQ_COUNT_OF(operators); i++) {
    draws = draws || memmem(file.bytes.data, file.bytes.size, operators[i], strlen(operators[i]));
  }
  iq_file_close(&file);
  return draws;
}

static void the_files_that_were_named(void **state) {
  size_t models = 0;
  size_t failures = 0;
  for (char **path = *state; *path; path++) {
    print_message("%s\n", *path);
    size_t count = fail_each((subject){{.path = *path}, .is_random = draws_random_numbers(*path)});
    models += count > 0;
    failures += count;
  }
  print_message("failed %zu allocations of %zu models\n", failures, models);
  assert_true(models > 0);
}

int main(int argc, char **argv) {
  setenv("INFERQ_THREADS", "1", 1);
  const struct CMUnitTest own[] = {
      cmocka_unit_test(an_onnx_file),
      cmocka_unit_test(a_default_input_that_is_fed),
      cmocka_unit_test(an_ir_model),
      cmocka_unit_test(graphs_of_several_kinds),
      cmocka_unit_test(a_decoder_with_a_state),
  };
  const struct CMUnitTest named[] = {
      cmocka_unit_test_prestate(the_files_that_were_named, argv + 1)};
  return argc > 1 ? cmocka_run_group_tests(named, NULL, NULL)
                  : cmocka_run_group_tests(own, NULL, NULL);
}
