// Joined requests give what lone ones do, on random graphs, whatever befalls their neighbours.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "support/fleet_support.h"
#include "support/gpu_support.h"
#include "support/onnx_writer.h"

enum {
  ROWS = 3,
  COLUMNS = 5,
  WORDS = 7,
  REQUESTS = 48,
  INPUTS = 3,
  OUTPUTS = 2,
};

// ---- Graphs ----

// A chain of nodes, each from [items, ROWS, COLUMNS] to the same.
typedef struct recipe {
  test_random random;
  test_message graph;
  int64_t items; // 1 or IQ_UNKNOWN
  bool mixes_items;
  size_t name_count;
  char names[64][8];
} recipe;

static int64_t below(recipe *self, int64_t end) {
  return (int64_t)test_random_below(&self->random, (uint64_t)end);
}

static const char *new_name(recipe *self) {
  assert_true(self->name_count < IQ_COUNT_OF(self->names));
  char *name = self->names[self->name_count];
  snprintf(name, sizeof *self->names, "v%u", (uint8_t)self->name_count++);
  return name;
}

static const char *add_node(recipe *self, const char *op, test_onnx_attribute attribute,
                            const char *const *inputs) {
  const char *name = new_name(self);
  test_onnx_node(&self->graph, op, inputs, name, attribute);
  return name;
}

#define NODE_WITH(op, attribute, ...)                                                              \
  add_node(self, op, attribute, (const char *const[]){__VA_ARGS__, NULL})
#define NODE(op, ...) NODE_WITH(op, (test_onnx_attribute){0}, __VA_ARGS__)

static const char *add_weights(recipe *self, iq_shape shape) {
  const char *name = new_name(self);
  iq_tensor *weights = test_random_tensor(&self->random, IQ_F32, shape);
  test_onnx_constant(&self->graph, name, &weights->view);
  iq_tensor_release(weights);
  return name;
}

static const char *add_integer(recipe *self, int rank, int64_t value) {
  const char *name = new_name(self);
  test_onnx_constant(&self->graph, name, &(iq_view){IQ_I64, {rank, {1}}, &value});
  return name;
}

static const test_onnx_attribute swap = {"perm", 3, {1, 0, 2}};

// Works along one axis. Along the first, that mixes the items.
static const char *add_along(recipe *self, const char *x, int64_t axis) {
  test_onnx_attribute one = {"axis", 0, {axis}};
  test_onnx_attribute list = {"axes", 1, {axis}};
  switch (below(self, 5)) {
  case 0:
    return NODE_WITH("Softmax", one, x);
  case 1:
    return NODE("Sub", x, NODE_WITH("ReduceMean", list, x));
  case 2:
    return NODE("CumSum", x, add_integer(self, 0, axis));
  case 3: {
    const char *back = add_integer(self, 1, -1);
    const char *end = add_integer(self, 1, INT64_MIN);
    return NODE("Add", x, NODE("Slice", x, back, end, add_integer(self, 1, axis), back));
  }
  default:
    one.values[0] = axis < 2 ? 1 - axis : axis;
    return NODE_WITH("Transpose", swap, NODE_WITH("Softmax", one, NODE_WITH("Transpose", swap, x)));
  }
}

static const char *add_step(recipe *self, const char *x) {
  switch (below(self, 5)) {
  case 0:
    return NODE("Tanh", NODE("Add", x, add_weights(self, TEST_SHAPE(ROWS, 1))));
  case 1:
    return NODE("MatMul", x, add_weights(self, TEST_SHAPE(COLUMNS, COLUMNS)));
  case 2:
    return NODE("Mul", x, "scale");
  default: {
    int64_t axis = below(self, 4) ? 1 + below(self, 2) : 0;
    self->mixes_items = self->mixes_items || axis == 0;
    return add_along(self, x, axis);
  }
  }
}

// An index can be a bad input, the scale has no items, and the second output's are not outermost.
static void write_model(recipe *self, test_message *out_model) {
  test_onnx_input(&self->graph, "x", IQ_F32, TEST_SHAPE(self->items, ROWS, COLUMNS));
  test_onnx_input(&self->graph, "words", IQ_I64, TEST_SHAPE(self->items, ROWS));
  test_onnx_input(&self->graph, "scale", IQ_F32, TEST_SHAPE(COLUMNS));
  const char *table = add_weights(self, TEST_SHAPE(WORDS, COLUMNS));
  const char *x = NODE("Add", "x", NODE("Gather", table, "words"));
  for (int64_t steps = 1 + below(self, 5); steps > 0; steps--) {
    x = add_step(self, x);
  }
  test_onnx_output(&self->graph, x, IQ_F32, TEST_SHAPE(self->items, ROWS, COLUMNS));
  test_onnx_output(&self->graph, NODE_WITH("Transpose", swap, NODE("Mul", x, "scale")), IQ_F32,
                   TEST_SHAPE(ROWS, self->items, COLUMNS));
  test_onnx_model(&self->graph, out_model);
}

// ---- Requests ----

typedef enum fate {
  BAD_INDEX,
  CANCELLED,
  ON_TOKEN,
  EXPIRES,
  PLAIN,
} fate;

typedef struct ticket {
  fate fate;
  atomic_int completions;
  iq_tensor *tensors[INPUTS];
  iq_input inputs[INPUTS];
  iq_tensor *expected[OUTPUTS];
  iq_request *request;
} ticket;

static void prepare(recipe *self, iq_model *oracle, bool may_be_bad, ticket *own) {
  int64_t items = self->items == 1 || below(self, 3) ? 1 : below(self, 4);
  int64_t choice = below(self, 24);
  bool is_plain = choice > PLAIN || (choice == BAD_INDEX && (!may_be_bad || items == 0));
  *own = (ticket){is_plain ? PLAIN : (fate)choice};
  own->tensors[0] = test_random_tensor(&self->random, IQ_F32, TEST_SHAPE(items, ROWS, COLUMNS));
  own->tensors[1] = test_random_tensor(&self->random, IQ_I64, TEST_SHAPE(items, ROWS));
  own->tensors[2] =
      test_random_tensor(&(test_random){below(self, 6) == 0}, IQ_F32, TEST_SHAPE(COLUMNS));
  int64_t *words = own->tensors[1]->view.data;
  for (int64_t i = 0; i < items * ROWS; i++) {
    words[i] = below(self, 2 * (int64_t)WORDS) - WORDS;
  }
  if (items > 0 && below(self, 8) == 0) {
    *(float *)own->tensors[0]->view.data = NAN;
  }
  test_run(oracle, own->tensors, own->expected);
  if (own->fate == BAD_INDEX) {
    words[below(self, items * ROWS)] = WORDS;
  }
  for (int i = 0; i < INPUTS; i++) {
    own->inputs[i] = test_as_input(NULL, own->tensors[i]);
  }
}

// Shared inputs may go as soon as their request is done.
static void free_inputs(iq_request *request, void *user_data) {
  (void)request;
  ticket *own = user_data;
  own->completions++;
  for (int i = 0; i < INPUTS; i++) {
    iq_tensor_drop(&own->tensors[i]);
  }
}

static void assert_close(const iq_view *actual, const iq_view *expected) {
  assert_true(iq_shape_equal(&actual->shape, &expected->shape));
  for (int64_t i = 0; i < iq_view_count(actual); i++) {
    double a = iq_view_float(actual, i);
    double b = iq_view_float(expected, i);
    assert_true(isnan(b) ? isnan(a) : fabs(a - b) <= 1e-4 * (1 + fabs(b)));
  }
}

// Returns whether it succeeded. A request may end before its cancellation or its deadline comes.
static bool check(ticket *own) {
  static const iq_code codes[] = {IQ_INVALID_ARGUMENT, IQ_CANCELLED, IQ_CANCELLED, IQ_TIMED_OUT,
                                  IQ_OK};
  const iq_status *status = iq_request_status(own->request);
  bool succeeded = !status;
  assert_int_equal(own->completions, 1);
  if (iq_status_code(status) != codes[own->fate] && (status || own->fate == BAD_INDEX)) {
    fail_msg("a request of fate %d: %s", own->fate, status ? iq_status_message(status) : "ran");
  }
  for (size_t i = 0; i < OUTPUTS; i++) {
    const iq_tensor *output = iq_request_output(own->request, i);
    assert_int_equal(output != NULL, succeeded);
    if (output) {
      assert_close(&output->view, &own->expected[i]->view);
    }
    iq_tensor_release(own->expected[i]);
  }
  iq_request_release(own->request);
  return succeeded;
}

static void disturb(recipe *self, iq_model *model, ticket *tickets, iq_token *token) {
  int helper = test_report(model, 0).helper;
  int64_t fatal = helper && below(self, 3) ? below(self, REQUESTS) : -1;
  // So that what follows finds a joined run in the helper, however quick that is.
  if (fatal >= 0) {
    test_signal(helper, TEST_STOP);
  }
  test_release_lane();
  for (int64_t i = 0; i < REQUESTS; i++) {
    test_sleep((double)below(self, 40) * 1e-6);
    iq_token_set(token, i >= REQUESTS / 4);
    if (tickets[i].fate == CANCELLED) {
      iq_request_cancel(tickets[i].request);
    }
    if (i == fatal) {
      test_signal(helper, TEST_KILL);
    }
  }
}

static void submit_all(recipe *self, iq_model *model, iq_model *oracle) {
  static ticket tickets[REQUESTS + 1];
  iq_queue *queue = NULL;
  iq_token *token = NULL;
  assert_ok(iq_queue_create(model, REQUESTS + 1, &queue));
  assert_ok(iq_token_create(&token));
  bool may_be_bad = below(self, 2);
  for (int i = 0; i <= REQUESTS; i++) {
    prepare(self, oracle, may_be_bad && i < REQUESTS, &tickets[i]);
  }
  test_hold_lane(queue, (iq_job){tickets[REQUESTS].inputs, INPUTS});
  for (ticket *own = tickets; own < tickets + REQUESTS; own++) {
    iq_job job = {own->inputs, INPUTS, below(self, 2), .on_done = free_inputs, .user_data = own};
    job.timeout = own->fate == EXPIRES ? (double)(1 + below(self, 2000)) * 1e-6 : 0;
    job.token = own->fate == ON_TOKEN ? token : NULL;
    assert_ok(iq_queue_submit(queue, &job, &own->request));
  }
  disturb(self, model, tickets, token);
  assert_ok(iq_queue_wait_all(queue, TEST_PATIENCE));
  uint64_t succeeded = 1;
  for (int i = 0; i < REQUESTS; i++) {
    succeeded += check(&tickets[i]);
  }
  iq_statistics counts = iq_model_statistics(model);
  assert_int_equal(counts.succeeded, succeeded);
  assert_int_equal(counts.failed + counts.cancelled + counts.timed_out, REQUESTS + 1 - succeeded);
  free_inputs(NULL, &tickets[REQUESTS]);
  for (int i = 0; i < OUTPUTS; i++) {
    iq_tensor_release(tickets[REQUESTS].expected[i]);
  }
  iq_token_release(token);
  iq_queue_release(queue);
}

// Only our own CUDA device widens a model with a batch of 1.
static void run_trials(const char *device, uint64_t count) {
  static recipe self;
  static test_message bytes;
  uint64_t mixing = 0;
  count *= test_is_full_size() ? 20 : 1;
  for (uint64_t seed = 0; seed < count; seed++) {
    self = (recipe){{seed}, .items = seed % 4 == 3 ? 1 : IQ_UNKNOWN};
    write_model(&self, &bytes);
    iq_source source = {NULL, bytes.bytes, bytes.size};
    iq_model *oracle = NULL;
    iq_model *model = NULL;
    assert_ok(iq_model_load(&source, &(iq_model_options){"reference"}, &oracle));
    assert_ok(iq_model_load(&source, &(iq_model_options){device}, &model));
    submit_all(&self, model, oracle);
    iq_device_report report = test_report(model, 0);
    bool may_join = !self.mixes_items && (self.items != 1 || strstr(device, "cuda"));
    // Along an axis of one item, a node that would mix them may vanish.
    may_join = may_join || (self.mixes_items && self.items == 1 && !report.batch_obstacle);
    if (may_join != (report.requests > report.runs) || may_join != !report.batch_obstacle) {
      fail_msg("seed %d: %d requests in %d runs; %s", (int)seed, (int)report.requests,
               (int)report.runs, report.batch_obstacle ? report.batch_obstacle : "no obstacle");
    }
    mixing += self.mixes_items;
    iq_model_release(model);
    iq_model_release(oracle);
  }
  assert_in_range(mixing, 1, count / 2);
}

TEST(on_the_cpu) {
  run_trials("cpu(lanes=1,batch=8)", 40);
}

TEST(on_cuda) {
  if (!IQ_HAS_CUDA_MODULE) {
    skip();
  }
  run_trials("cuda(lanes=1,fallback=never)", 40);
}

TEST(in_a_helper_that_is_killed) {
  run_trials("cpu(lanes=1,batch=16,isolate=1)", 16);
  if (IQ_HAS_CUDA_MODULE) {
    run_trials("cuda(lanes=1,batch=11,fallback=never,isolate=1)", 16);
  }
}

static int use_stand_ins(void **state) {
  return test_use_fake_provider(state) | setenv("INFERQ_CUDA_LIBRARY", test_gpu_module(), true);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(on_the_cpu),
      cmocka_unit_test(on_cuda),
      cmocka_unit_test(in_a_helper_that_is_killed),
  };
  return cmocka_run_group_tests(tests, use_stand_ins, NULL);
}
