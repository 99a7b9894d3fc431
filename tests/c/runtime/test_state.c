// States, and outputs in the caller's memory.
#include <stdlib.h>
#include <unistd.h>

#include "base/sizes.h"
#include "runtime/schedule/request.h"
#include "support/gated_model.h"

static const int64_t one[] = {1};
static iq_model *model;
static iq_queue *queue;

// Each run negates it.
static iq_state *state_with(int64_t value) {
  iq_state *kept = NULL;
  assert_ok(iq_state_create(model, &(iq_state_pair){"x", "y"}, 1, &kept));
  assert_ok(iq_state_set(kept, 0, &(iq_input){NULL, IQ_I64, 1, one, &value}));
  return kept;
}

static bool holds(iq_state *kept, int64_t value) {
  iq_tensor *tensor = NULL;
  bool equal = test_code(iq_state_get(kept, 0, &tensor)) == IQ_OK &&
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

TEST(a_copy_goes_its_own_way) {
  iq_state *kept = state_with(3);
  iq_state *copy = NULL;
  size_t index = SIZE_MAX;
  assert_ok(iq_state_find(kept, "x", &index));
  assert_string_equal(iq_state_name(kept, index), "x");
  assert_null(iq_state_name(kept, iq_state_count(kept)));
  assert_ok(iq_state_copy(kept, &copy));
  assert_int_equal(step((iq_job){.state = kept}), IQ_OK);
  assert_true(holds(kept, -3) && holds(copy, 3));
  assert_ok(iq_state_reset(kept));
  assert_false(holds(kept, -3));
  iq_state_release(kept);
  assert_true(holds(copy, 3));
  iq_state_release(copy);
}

TEST(wrong_arguments_are_named) {
  iq_state *kept = NULL;
  assert_error(iq_state_create(model, NULL, 0, &kept), IQ_INVALID_ARGUMENT, "no variables");
  assert_error(iq_state_create(model, NULL, 1, &kept), IQ_INVALID_ARGUMENT, "null");
  assert_error(iq_state_create(model, (iq_state_pair[]){{"x", "y"}, {"x"}}, 2, &kept),
               IQ_INVALID_ARGUMENT, "two pairs");
  kept = state_with(1);
  assert_error(iq_state_set(kept, 1, NULL), IQ_INVALID_ARGUMENT, "no variable 1");
  assert_error(iq_state_set(kept, 0, &(iq_input){NULL, IQ_I64, 1, one}), IQ_INVALID_ARGUMENT,
               "data is null");
  assert_error(test_submit(queue, 1, (iq_job){.state = kept}, NULL), IQ_INVALID_ARGUMENT,
               "comes from the state");
  iq_model *other = test_gated_model();
  assert_error(iq_model_run(other, &(iq_job){.state = kept}, &(iq_tensor *){NULL}),
               IQ_INVALID_ARGUMENT, "another model");
  iq_model_release(other);
  assert_error(test_submit(queue, 1, (iq_job){.outputs = &(iq_output){IQ_I64, 1, one}}, NULL),
               IQ_INVALID_ARGUMENT, "output \"y\": its data is null");
  assert_true(holds(kept, 1));
  iq_state_release(kept);
}

TEST(a_step_that_does_not_succeed_changes_nothing) {
  iq_state *poisoned = state_with(TEST_POISON);
  assert_int_equal(step((iq_job){.state = poisoned}), IQ_INVALID_ARGUMENT);
  assert_true(holds(poisoned, TEST_POISON));
  iq_state_release(poisoned);

  iq_state *kept = state_with(3);
  iq_request *request = hold_up((iq_job){.state = kept});
  iq_request_cancel(request);
  assert_int_equal(finish(request), IQ_CANCELLED);
  assert_ok(iq_queue_submit(queue, &(iq_job){.state = kept, .timeout = 1e-3}, &request));
  assert_int_equal(finish(request), IQ_TIMED_OUT);
  test_gate.closed = false;
  assert_true(holds(kept, 3));
  iq_state_release(kept);
}

TEST(a_run_has_its_state_to_itself_and_keeps_it_alive) {
  iq_state *kept = state_with(3);
  iq_request *request = hold_up((iq_job){.state = kept});
  assert_error(iq_queue_submit(queue, &(iq_job){.state = kept}, NULL), IQ_INVALID_ARGUMENT,
               "in use");
  assert_error(iq_state_reset(kept), IQ_INVALID_ARGUMENT, "in use");
  assert_error(iq_state_copy(kept, &(iq_state *){NULL}), IQ_INVALID_ARGUMENT, "in use");
  assert_false(holds(kept, 3));
  iq_state_release(kept);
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

TEST(sequences_continue_from_their_callbacks_in_lockstep) {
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

// Each of the two workers starts one sequence's long step. Their shares of the four sequences
// would be two, so a larger group has been gathered. A slow host may need several tries.
TEST(steps_that_come_back_one_by_one_are_gathered) {
  sequence all[4];
  test_gate.lockstep_limit = IQ_MAX_LOCKSTEP;
  test_gate.largest_group = 0;
  for (int attempt = 0; attempt < 500 && test_gate.largest_group <= 2; attempt++) {
    for (size_t i = 0; i < IQ_COUNT_OF(all); i++) {
      all[i] = (sequence){state_with(1), 2};
      iq_job job = {.on_done = step_again, .user_data = &all[i], .state = all[i].state};
      if (i < 2) {
        iq_request_release(hold_up(job));
      } else {
        assert_ok(iq_queue_submit(queue, &job, NULL));
      }
    }
    test_sleep(0.02);
    test_gate.closed = false;
    assert_ok(iq_queue_wait_all(queue, TEST_PATIENCE));
    for (size_t i = 0; i < IQ_COUNT_OF(all); i++) {
      assert_true(holds(all[i].state, 1));
      iq_state_release(all[i].state);
    }
  }
  test_gate.lockstep_limit = 0;
  assert_true(test_gate.largest_group > 2);
}

TEST(a_child_has_the_state_from_before_the_run) {
  test_skip_without_fork();
#ifndef _WIN32
  iq_state *kept = state_with(3);
  iq_request *request = hold_up((iq_job){.state = kept});
  pid_t child = fork();
  test_gate.closed = false;
  if (child == 0) {
    _exit(!(holds(kept, 3) && step((iq_job){.state = kept}) == IQ_OK && holds(kept, -3)));
  }
  assert_int_equal(test_await_exit(child), 0);
  assert_int_equal(finish(request), IQ_OK);
  assert_true(holds(kept, -3));
  iq_state_release(kept);
#endif
}

TEST(only_an_exact_alias_reaches_the_device_and_it_is_not_copied) {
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
      cmocka_unit_test(steps_that_come_back_one_by_one_are_gathered),
      cmocka_unit_test(a_child_has_the_state_from_before_the_run),
      cmocka_unit_test(only_an_exact_alias_reaches_the_device_and_it_is_not_copied),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
