// States, and outputs in the caller's memory.
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/sizes.h"
#include "runtime/schedule/request.h"
#include "support/gated_model.h"

static const int64_t one[] = {1};
static iq_model *model;
static iq_queue *queue;

// Each run negates it.
static iq_state *state_with(int64_t value) {
  iq_state *state = NULL;
  assert_ok(iq_state_create(model, &(iq_state_pair){"x", "y"}, 1, &state));
  assert_ok(iq_state_set(state, 0, &(iq_input){NULL, IQ_I64, 1, one, &value}));
  return state;
}

static bool holds(iq_state *state, int64_t value) {
  iq_tensor *tensor = NULL;
  bool equal = test_code(iq_state_get(state, 0, &tensor)) == IQ_OK &&
               iq_tensor_bytes(tensor) == sizeof value &&
               *(int64_t *)iq_tensor_data(tensor) == value;
  iq_tensor_release(tensor);
  return equal;
}

static iq_code step(iq_job job) {
  iq_tensor *output = NULL;
  iq_code code = test_code(iq_model_run(model, &job, &output));
  bool is_returned = output != NULL;
  iq_tensor_release(output);
  return is_returned ? IQ_SYSTEM_ERROR : code;
}

// Submits a run that stays on the device until the gate opens.
static iq_request *hold_up(iq_job job) {
  iq_request *request = NULL;
  size_t started = test_gate.started;
  test_gate.closed = true;
  assert_ok(iq_queue_submit(queue, &job, &request));
  test_await(&test_gate.started, started + 1);
  return request;
}

static iq_code finish(iq_request *request) {
  assert_ok(iq_request_wait(request, TEST_PATIENCE));
  iq_code code = iq_status_code(iq_request_status(request));
  assert_null(iq_request_output(request, 0));
  iq_request_release(request);
  return code;
}

static void a_copy_goes_its_own_way(void **unused) {
  (void)unused;
  iq_state *state = state_with(3);
  iq_state *copy = NULL;
  size_t index = SIZE_MAX;
  assert_ok(iq_state_find(state, "x", &index));
  assert_string_equal(iq_state_name(state, index), "x");
  assert_null(iq_state_name(state, iq_state_count(state)));
  assert_ok(iq_state_copy(state, &copy));
  assert_int_equal(step((iq_job){.state = state}), IQ_OK);
  assert_true(holds(state, -3) && holds(copy, 3));
  assert_ok(iq_state_reset(state));
  assert_false(holds(state, -3));
  iq_state_release(state);
  assert_true(holds(copy, 3));
  iq_state_release(copy);
}

static void wrong_arguments_are_named(void **unused) {
  (void)unused;
  iq_state *state = NULL;
  assert_error(iq_state_create(model, NULL, 0, &state), IQ_INVALID_ARGUMENT, "no variables");
  assert_error(iq_state_create(model, NULL, 1, &state), IQ_INVALID_ARGUMENT, "null");
  assert_error(iq_state_create(model, (iq_state_pair[]){{"x", "y"}, {"x"}}, 2, &state),
               IQ_INVALID_ARGUMENT, "two pairs");
  state = state_with(1);
  assert_error(iq_state_set(state, 1, NULL), IQ_INVALID_ARGUMENT, "no variable 1");
  assert_error(iq_state_set(state, 0, &(iq_input){NULL, IQ_I64, 1, one}), IQ_INVALID_ARGUMENT,
               "data is null");
  assert_error(test_submit(queue, 1, (iq_job){.state = state}, NULL), IQ_INVALID_ARGUMENT,
               "comes from the state");
  iq_model *other = test_gated_model();
  assert_error(iq_model_run(other, &(iq_job){.state = state}, &(iq_tensor *){NULL}),
               IQ_INVALID_ARGUMENT, "another model");
  iq_model_release(other);
  assert_error(test_submit(queue, 1, (iq_job){.outputs = &(iq_output){IQ_I64, 1, one}}, NULL),
               IQ_INVALID_ARGUMENT, "output \"y\": its data is null");
  assert_true(holds(state, 1));
  iq_state_release(state);
}

static void a_step_that_does_not_succeed_changes_nothing(void **unused) {
  (void)unused;
  iq_state *poisoned = state_with(TEST_POISON);
  assert_int_equal(step((iq_job){.state = poisoned}), IQ_INVALID_ARGUMENT);
  assert_true(holds(poisoned, TEST_POISON));
  iq_state_release(poisoned);

  iq_state *state = state_with(3);
  iq_request *request = hold_up((iq_job){.state = state});
  iq_request_cancel(request);
  assert_int_equal(finish(request), IQ_CANCELLED);
  assert_ok(iq_queue_submit(queue, &(iq_job){.state = state, .timeout = 1e-3}, &request));
  assert_int_equal(finish(request), IQ_TIMED_OUT);
  test_gate.closed = false;
  assert_true(holds(state, 3));
  iq_state_release(state);
}

static void a_run_has_its_state_to_itself_and_keeps_it_alive(void **unused) {
  (void)unused;
  iq_state *state = state_with(3);
  iq_request *request = hold_up((iq_job){.state = state});
  assert_error(iq_queue_submit(queue, &(iq_job){.state = state}, NULL), IQ_INVALID_ARGUMENT,
               "in use");
  assert_error(iq_state_reset(state), IQ_INVALID_ARGUMENT, "in use");
  assert_error(iq_state_copy(state, &(iq_state *){NULL}), IQ_INVALID_ARGUMENT, "in use");
  assert_false(holds(state, 3));
  iq_state_release(state);
  test_gate.closed = false;
  assert_int_equal(finish(request), IQ_OK);
}

typedef struct sequence {
  iq_state *state;
  int steps_left;
} sequence;

static void step_again(iq_request *request, void *user_data) {
  sequence *own = user_data;
  if (!iq_request_status(request) && --own->steps_left > 0) {
    iq_job job = {.on_done = step_again, .user_data = own, .state = own->state};
    iq_status_free(iq_queue_submit(queue, &job, NULL));
  }
}

static void sequences_continue_from_their_callbacks_in_lockstep(void **unused) {
  (void)unused;
  sequence all[8];
  test_gate.lockstep_limit = IQ_MAX_LOCKSTEP;
  test_gate.closed = true;
  for (size_t i = 0; i < IQ_COUNT_OF(all); i++) {
    all[i] = (sequence){state_with(100 + (int64_t)i), 20 + (int)i};
    iq_job job = {.on_done = step_again, .user_data = &all[i], .state = all[i].state};
    assert_ok(iq_queue_submit(queue, &job, NULL));
  }
  test_gate.closed = false;
  assert_ok(iq_queue_wait_all(queue, TEST_PATIENCE));
  test_gate.lockstep_limit = 0;
  assert_true(test_gate.largest_group > 1);
  for (size_t i = 0; i < IQ_COUNT_OF(all); i++) {
    assert_int_equal(all[i].steps_left, 0);
    assert_true(holds(all[i].state, (100 + (int64_t)i) * (i % 2 ? -1 : 1)));
    iq_state_release(all[i].state);
  }
}

static void a_child_has_the_state_from_before_the_run(void **unused) {
  (void)unused;
  test_skip_without_fork();
  iq_state *state = state_with(3);
  iq_request *request = hold_up((iq_job){.state = state});
  pid_t child = fork();
  test_gate.closed = false;
  if (child == 0) {
    _exit(!(holds(state, 3) && step((iq_job){.state = state}) == IQ_OK && holds(state, -3)));
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  assert_int_equal(finish(request), IQ_OK);
  assert_true(holds(state, -3));
  iq_state_release(state);
}

static void only_an_exact_alias_reaches_the_device_and_it_is_not_copied(void **unused) {
  (void)unused;
  int64_t data[] = {1, 2, 3};
  const int64_t two[] = {2};
  iq_input input = {NULL, IQ_I64, 1, two, data};
  iq_request *request = hold_up((iq_job){&input, 1, .outputs = &(iq_output){IQ_I64, 1, two, data}});
  assert_ptr_equal(request->run.inputs[0].data, data);
  assert_int_equal(request->run.destinations[0].input, 0);
  test_gate.closed = false;
  assert_int_equal(finish(request), IQ_OK);
  assert_memory_equal(data, ((int64_t[]){-1, -2, 3}), sizeof data);

  request = hold_up((iq_job){&input, 1, true, .outputs = &(iq_output){IQ_I64, 1, two, data + 1}});
  assert_null(request->run.destinations[0].view.data);
  test_gate.closed = false;
  assert_int_equal(finish(request), IQ_OK);
  assert_memory_equal(data, ((int64_t[]){-1, 1, 2}), sizeof data);
}

static int set_up(void **unused) {
  (void)unused;
  model = test_gated_model();
  assert_ok(iq_queue_create(model, 0, &queue));
  return 0;
}

static int tear_down(void **unused) {
  (void)unused;
  iq_queue_release(queue);
  iq_model_release(model);
  return 0;
}

int main(void) {
  setenv("INFERQ_THREADS", "2", 1);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_copy_goes_its_own_way),
      cmocka_unit_test(wrong_arguments_are_named),
      cmocka_unit_test(a_step_that_does_not_succeed_changes_nothing),
      cmocka_unit_test(a_run_has_its_state_to_itself_and_keeps_it_alive),
      cmocka_unit_test(sequences_continue_from_their_callbacks_in_lockstep),
      cmocka_unit_test(a_child_has_the_state_from_before_the_run),
      cmocka_unit_test(only_an_exact_alias_reaches_the_device_and_it_is_not_copied),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
