// Run, RunAsync and bindings. Each use of `is_inferq` is a difference in docs/onnxruntime.md.
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#include "fixture.h"

static const float doubled[] = {2, 4, 6, 8, 10, 12};
static const float picked[] = {4, 5, 6, 1, 2, 3};

static OrtStatus *run_with(const OrtValue *rows, const OrtValue *picks, OrtValue **outputs) {
  return api->Run(session, NULL, input_names, (const OrtValue *[]){rows, picks}, 2, output_names, 2,
                  outputs);
}

static void names_choose_the_ports(void **state) {
  OrtValue *outputs[2] = {NULL};
  succeed(api->Run(session, NULL, (const char *[]){"picks", "rows"},
                   (const OrtValue *[]){inputs[1], inputs[0]}, 2,
                   (const char *[]){"picked", "doubled"}, 2, outputs));
  OrtValue *only = NULL;
  succeed(api->Run(session, NULL, input_names, inputs, 2, output_names + 1, 1, &only));
  expect_rows(outputs[0], picked);
  expect_rows(outputs[1], doubled);
  expect_rows(only, picked);
}

static void given_outputs_are_filled_in_place(void **state) {
  float memory[6] = {0};
  OrtValue *given = make_tensor(F32, 2, (int64_t[]){2, 3}, memory);
  OrtValue *outputs[2] = {NULL, given};
  succeed(run_with(inputs[0], inputs[1], outputs));
  assert_ptr_equal(outputs[1], given);
  assert_memory_equal(memory, picked, sizeof memory);
  expect_rows(outputs[0], doubled);
  api->ReleaseValue(given);
}

static void an_output_may_be_an_input(void **state) {
  float memory[6] = {1, 2, 3, 4, 5, 6};
  OrtValue *given = make_tensor(F32, 2, (int64_t[]){2, 3}, memory);
  const OrtValue *fed[] = {given, inputs[1]};
  succeed(api->Run(session, NULL, input_names, fed, 2, output_names, 1, &given));
  assert_memory_equal(memory, doubled, sizeof memory);
  api->ReleaseValue(given);
}

static void an_unfit_output_fails_and_changes_none(void **state) {
  int64_t memory[6] = {0};
  OrtValue *unfit[] = {make_tensor(F32, 2, (int64_t[]){3, 2}, memory),
                       make_tensor(I64, 2, (int64_t[]){2, 3}, memory)};
  for (size_t i = 0; i < 2; i++) {
    OrtValue *outputs[2] = {NULL, unfit[i]};
    fail_with(ORT_INVALID_ARGUMENT, "output", run_with(inputs[0], inputs[1], outputs));
    assert_null(outputs[0]);
    api->ReleaseValue(unfit[i]);
  }
}

static void bad_arguments_are_named(void **state) {
  int64_t memory[6] = {0, 2};
  OrtValue *outputs[2] = {NULL};
  OrtValue *wrong_type = make_tensor(I64, 2, (int64_t[]){2, 3}, memory);
  OrtValue *wrong_size = make_tensor(F32, 2, (int64_t[]){3, 2}, memory);
  OrtValue *too_far = make_tensor(I64, 1, (int64_t[]){2}, memory);
  fail_with(ORT_INVALID_ARGUMENT, "input", run_with(wrong_type, inputs[1], outputs));
  fail_with(ORT_INVALID_ARGUMENT, "rows", run_with(wrong_size, inputs[1], outputs));
  fail_with(ORT_INVALID_ARGUMENT, "input", run_with(inputs[0], NULL, outputs));
  fail_with(ORT_INVALID_ARGUMENT, "out of data bounds", run_with(inputs[0], too_far, outputs));
  const char *const unknown[] = {"rows", "nobody"};
  fail_with(ORT_INVALID_ARGUMENT, "nobody",
            api->Run(session, NULL, unknown, inputs, 2, output_names, 2, outputs));
  fail_with(ORT_INVALID_ARGUMENT, "nobody",
            api->Run(session, NULL, input_names, inputs, 2, unknown + 1, 1, outputs));
  fail_with(ORT_INVALID_ARGUMENT, "At least one output",
            api->Run(session, NULL, input_names, inputs, 2, output_names, 0, outputs));
  fail_with(is_inferq ? ORT_INVALID_ARGUMENT : ORT_RUNTIME_EXCEPTION, "picks",
            api->Run(session, NULL, input_names, inputs, 1, output_names, 2, outputs));
  assert_true(!outputs[0] && !outputs[1]);
  api->ReleaseValue(wrong_type);
  api->ReleaseValue(wrong_size);
  api->ReleaseValue(too_far);
}

static void terminate_lasts_until_it_is_cleared(void **state) {
  OrtRunOptions *options;
  OrtValue *output = NULL;
  succeed(api->CreateRunOptions(&options));
  succeed(api->RunOptionsSetTerminate(options));
  for (int i = 0; i < 2; i++) {
    fail_with(ORT_FAIL, "terminate flag",
              api->Run(session, options, input_names, inputs, 2, output_names, 1, &output));
  }
  succeed(api->RunOptionsUnsetTerminate(options));
  succeed(api->Run(session, options, input_names, inputs, 2, output_names, 1, &output));
  expect_rows(output, doubled);
  api->ReleaseRunOptions(options);
}

typedef struct pending {
  OrtValue *outputs[2];
  sem_t done;
  pthread_t thread;
  OrtValue **delivered;
  size_t count;
  OrtStatus *status;
} pending;

static void on_done(void *user_data, OrtValue **outputs, size_t count, OrtStatus *status) {
  pending *run = user_data;
  run->thread = pthread_self();
  run->delivered = outputs;
  run->count = count;
  run->status = status;
  sem_post(&run->done);
}

static void start(pending *run, OrtSession *runner, const OrtRunOptions *options,
                  const OrtValue *const *values, const char *const *names) {
  *run = (pending){0};
  sem_init(&run->done, 0, 0);
  succeed(
      api->RunAsync(runner, options, input_names, values, 2, names, 2, run->outputs, on_done, run));
}

static OrtStatus *finish(pending *run) {
  sem_wait(&run->done);
  assert_false(pthread_equal(run->thread, pthread_self()));
  assert_ptr_equal(run->delivered, run->outputs);
  assert_int_equal(run->count, run->status ? 0 : 2);
  return run->status;
}

static void many_runs_are_in_flight(void **state) {
  pending runs[200];
  for (size_t i = 0; i < 200; i++) {
    start(&runs[i], session, NULL, inputs, output_names);
  }
  for (size_t i = 0; i < 200; i++) {
    succeed(finish(&runs[i]));
    expect_rows(runs[i].outputs[0], doubled);
    expect_rows(runs[i].outputs[1], picked);
  }
}

static void errors_reach_the_callback(void **state) {
  pending run;
  const OrtValue *swapped[] = {inputs[1], inputs[0]};
  start(&run, session, NULL, swapped, output_names);
  fail_with(ORT_INVALID_ARGUMENT, "input", finish(&run));
  start(&run, session, NULL, inputs, input_names);
  fail_with(ORT_INVALID_ARGUMENT, "Invalid output name", finish(&run));
  OrtRunOptions *options;
  succeed(api->CreateRunOptions(&options));
  succeed(api->RunOptionsSetTerminate(options));
  start(&run, session, options, inputs, output_names);
  fail_with(ORT_FAIL, "terminate flag", finish(&run));
  api->ReleaseRunOptions(options);
}

static OrtSession *create_with_one_thread(void) {
  OrtSessionOptions *options;
  OrtSession *created;
  succeed(api->CreateSessionOptions(&options));
  succeed(api->SetIntraOpNumThreads(options, 1));
  succeed(create_session(options, &created));
  api->ReleaseSessionOptions(options);
  return created;
}

static void one_thread_is_enough_and_release_waits(void **state) {
  OrtSession *narrow = create_with_one_thread();
  pending run = {0};
  sem_init(&run.done, 0, 0);
  fail_with(is_inferq ? ORT_OK : ORT_INVALID_ARGUMENT, "",
            api->RunAsync(narrow, NULL, input_names, inputs, 2, output_names, 1, run.outputs,
                          on_done, &run));
  api->ReleaseSession(narrow);
  if (is_inferq) {
    assert_int_equal(sem_trywait(&run.done), 0);
    expect_rows(run.outputs[0], doubled);
  }
}

static void expect_bound_names(const OrtIoBinding *binding) {
  char *text;
  size_t *lengths;
  size_t count;
  succeed(api->GetBoundOutputNames(binding, allocator, &text, &lengths, &count));
  assert_true(count == 2 && lengths[0] == 6 && lengths[1] == 7);
  assert_memory_equal(text, "pickeddoubled", 13);
  allocator->Free(allocator, text);
  allocator->Free(allocator, lengths);
}

static void a_binding_keeps_its_values(void **state) {
  OrtIoBinding *binding;
  float memory[6] = {0};
  OrtValue *given = make_tensor(F32, 2, (int64_t[]){2, 3}, memory);
  succeed(api->CreateIoBinding(session, &binding));
  succeed(api->BindInput(binding, "rows", given));
  succeed(api->BindInput(binding, "rows", inputs[0]));
  succeed(api->BindInput(binding, "picks", inputs[1]));
  succeed(api->BindOutput(binding, "picked", given));
  succeed(api->BindOutputToDevice(binding, "doubled", allocator->Info(allocator)));
  api->ReleaseValue(given);
  expect_bound_names(binding);
  succeed(api->SynchronizeBoundInputs(binding));
  succeed(api->RunWithBinding(session, NULL, binding));
  succeed(api->RunWithBinding(session, NULL, binding));
  assert_memory_equal(memory, picked, sizeof memory);
  OrtValue **values;
  size_t count;
  succeed(api->GetBoundOutputValues(binding, allocator, &values, &count));
  assert_int_equal(count, 2);
  api->ClearBoundOutputs(binding);
  fail_with(ORT_INVALID_ARGUMENT, "At least one output",
            api->RunWithBinding(session, NULL, binding));
  api->ReleaseIoBinding(binding);
  expect_rows(values[0], picked);
  expect_rows(values[1], doubled);
  allocator->Free(allocator, values);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(names_choose_the_ports),
      cmocka_unit_test(given_outputs_are_filled_in_place),
      cmocka_unit_test(an_output_may_be_an_input),
      cmocka_unit_test(an_unfit_output_fails_and_changes_none),
      cmocka_unit_test(bad_arguments_are_named),
      cmocka_unit_test(terminate_lasts_until_it_is_cleared),
      cmocka_unit_test(many_runs_are_in_flight),
      cmocka_unit_test(errors_reach_the_callback),
      cmocka_unit_test(one_thread_is_enough_and_release_waits),
      cmocka_unit_test(a_binding_keeps_its_values),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
