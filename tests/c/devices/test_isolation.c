// Helpers that crash, hang, are killed or write nonsense.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/os/library.h"
#include "devices/isolation/message.h"
#include "support/fleet_support.h"

enum {
  BYSTANDERS = 3
};

// The session is serial, so the bystanders are stuck behind the culprit when its helper ends.
static void expect_only_the_culprit_fails(const char *settings, int64_t command, iq_job job,
                                          iq_code code, const char *text) {
  iq_model *model = test_load_on("ort:cuda(serial=1,batch=1,log=%s%s)", test_new_log(), settings);
  iq_queue *queue = NULL;
  iq_request *bystanders[BYSTANDERS];
  iq_request *culprit = NULL;
  assert_ok(iq_queue_create(model, 0, &queue));
  int first = test_helper_of(model, 0);
  assert_ok(test_submit(queue, command, job, &culprit));
  test_await_in_log("run", 1);
  for (int i = 0; i < BYSTANDERS; i++) {
    assert_ok(test_submit(queue, FAKE_PAUSE, (iq_job){0}, &bystanders[i]));
  }
  test_expect_end(culprit, code, text);
  for (int i = 0; i < BYSTANDERS; i++) {
    assert_ok(iq_request_wait(bystanders[i], TEST_PATIENCE));
    assert_true(test_has_answer(bystanders[i], FAKE_PAUSE));
    iq_request_release(bystanders[i]);
  }
  assert_ok(test_run_value(model, 1, (iq_job){0}));
  assert_in_range(test_report(model, 0).restarts, 1, 2);
  assert_in_range(test_count_in_log("run -5"), BYSTANDERS, 2 * BYSTANDERS);
  assert_int_equal(iq_model_statistics(model).succeeded, BYSTANDERS + 1);
  assert_int_not_equal(test_helper_of(model, 0), first);
  iq_queue_release(queue);
  iq_model_release(model);
}

TEST(a_crash_fails_its_own_request) {
  expect_only_the_culprit_fails("", FAKE_CRASH, (iq_job){0}, IQ_SYSTEM_ERROR,
                                "ran nothing else and exited with status 9");
  assert_int_equal(test_count_in_log("run -2"), 2);
}

TEST(a_run_that_outlives_its_deadline_is_ended) {
  expect_only_the_culprit_fails("", FAKE_HANG, (iq_job){.timeout = 2}, IQ_TIMED_OUT,
                                "timed out and would not stop");
}

TEST(a_run_that_stalls_is_ended) {
  expect_only_the_culprit_fails(",stall_ms=2000", FAKE_HANG, (iq_job){0}, IQ_TIMED_OUT,
                                "passed the stall limit of 2 s");
}

static void append(const char *path, const void *bytes, size_t size) {
  FILE *file = fopen(path, "ab");
  assert_non_null(file);
  assert_int_equal(fwrite(bytes, 1, size, file), size);
  fclose(file);
}

TEST(a_device_that_is_gone_fails_requests_until_it_returns) {
  const char *log = test_new_log();
  char marker[2 * sizeof(test_path)];
  snprintf(marker, sizeof marker, "%s.gone", log);
  iq_model *model = test_load_on("ort:cuda(refuse_if=%s)", marker);
  append(marker, "", 0);
  test_signal(test_helper_of(model, 0), TEST_KILL);
  assert_error(test_run_value(model, 1, (iq_job){0}), IQ_SYSTEM_ERROR,
               "cannot be restarted: ort:cuda: the device is gone");
  test_sleep(0.5);
  // Without a back-off there would have been dozens.
  assert_in_range(test_report(model, 0).restarts, 3, 10);
  iq_path_remove(marker);
  for (int waited = 0; test_code(test_run_value(model, 1, (iq_job){0})) != IQ_OK; waited++) {
    assert_true(waited < TEST_PATIENCE * 100);
    test_sleep(0.01);
  }
  iq_model_release(model);
}

TEST(a_restart_loads_the_same_model_or_none) {
  const test_path made = test_temporary_file();
  const char *path = made.text;
  iq_source source = test_negation_source();
  append(path, source.bytes, source.size);
  iq_model *model = NULL;
  assert_ok(iq_model_load(&(iq_source){path}, &(iq_model_options){"cpu(isolate=1)"}, &model));
  const test_path moved = test_temporary_file();
  assert_true(iq_path_rename(path, moved.text));
  int first = test_helper_of(model, 0);
  test_signal(first, TEST_KILL);
  assert_ok(test_run_value(model, 1, (iq_job){0}));
  append(moved.text, "", 1);
  test_signal(test_helper_of(model, first), TEST_KILL);
  // Windows has kept a copy.
  assert_error(test_run_value(model, 1, (iq_job){0}), TEST_ON_WINDOWS ? IQ_OK : IQ_SYSTEM_ERROR,
               TEST_ON_WINDOWS ? "" : "has been written to");
  assert_true(iq_path_remove(moved.text));
  iq_model_release(model);
}

static void a_helper_that_is_missing_or_wrong_is_named(void **state) {
  setenv("INFERQ_HELPER", "/nowhere", true);
  assert_error(iq_device_check("cpu(isolate=1)"), IQ_NOT_FOUND, "INFERQ_HELPER is /nowhere");
  setenv("INFERQ_HELPER", iq_own_file(), true);
  assert_error(iq_device_check("cpu(isolate=1)"), IQ_SYSTEM_ERROR, "while it loaded the model");
  test_use_fake_provider(state);
}

// ---- Killing at random ----

typedef struct load {
  iq_queue *queue;
  atomic_bool is_over;
  size_t submitted;
  atomic_size_t succeeded;
  atomic_size_t blamed;
  atomic_size_t wrong;
} load;

typedef struct ticket {
  load *owner;
  int64_t first;
  int64_t count;
} ticket;

// A second completion would use the ticket after it is freed, and spoil the counts.
static void check_ticket(iq_request *request, void *user_data) {
  ticket *own = user_data;
  const iq_status *status = iq_request_status(request);
  const iq_tensor *output = iq_request_output(request, 0);
  bool is_right = status ? !output && strstr(iq_status_message(status), "helper process")
                         : iq_view_count(&output->view) == own->count;
  for (int64_t i = 0; !status && is_right && i < own->count; i++) {
    is_right = ((const int64_t *)output->view.data)[i] == -(own->first + i);
  }
  ++*(!is_right ? &own->owner->wrong : status ? &own->owner->blamed : &own->owner->succeeded);
  free(own);
}

static void *keep_submitting(void *argument) {
  enum {
    LONGEST = 20000
  };
  static int64_t values[LONGEST];
  load *work = argument;
  for (test_random random = {7}; !work->is_over; work->submitted++) {
    ticket *own = malloc(sizeof *own);
    if (!own) {
      break;
    }
    *own = (ticket){work, (int64_t)test_random_below(&random, 1000000000),
                    (int64_t)test_random_below(&random, work->submitted % 8 ? 16 : LONGEST)};
    for (int64_t i = 0; i < own->count; i++) {
      values[i] = own->first + i;
    }
    iq_input input = {"x", IQ_I64, 1, (int64_t[]){own->count}, values};
    iq_job job = {&input, 1, .on_done = check_ticket, .user_data = own};
    work->wrong += test_code(iq_queue_submit(work->queue, &job, NULL)) != IQ_OK;
  }
  return NULL;
}

// Most signals come while it serves, and some while it loads or reruns. A stop lasts for a moment,
// or until the stall limit ends it.
static void torment(iq_model *model, load *work, int rounds) {
  test_random random = {11};
  int ended = 0;
  for (int round = 0; round < rounds; round++) {
    int helper = test_helper_of(model, ended);
    size_t before = work->succeeded;
    for (int waited = 0; round % 4 != 3 && work->succeeded < before + 20; waited++) {
      assert_true(waited < TEST_PATIENCE * 1000);
      test_sleep(0.001);
      helper = test_helper_of(model, ended);
    }
    test_sleep((double)test_random_below(&random, 5000) * 1e-6);
    uint64_t choice = test_random_below(&random, 5);
    test_signal(helper, choice < 2 ? TEST_STOP : choice == 2 ? TEST_TERMINATE : TEST_KILL);
    if (choice == 0) {
      test_sleep((double)test_random_below(&random, 20000) * 1e-6);
      test_signal(helper, TEST_CONTINUE);
    }
    ended = choice == 0 ? ended : helper;
  }
}

static void assert_nothing_is_lost(const char *device, int rounds) {
  iq_model *model = test_load_on("%s", device);
  load work = {0};
  pthread_t submitter;
  assert_ok(iq_queue_create(model, 0, &work.queue));
  assert_int_equal(pthread_create(&submitter, NULL, keep_submitting, &work), 0);
  torment(model, &work, rounds);
  work.is_over = true;
  pthread_join(submitter, NULL);
  assert_ok(iq_queue_wait_all(work.queue, TEST_PATIENCE));
  print_message("%s: %d signals, %d restarts, %zu right, %zu failed\n", device, rounds,
                (int)test_report(model, 0).restarts, (size_t)work.succeeded, (size_t)work.blamed);
  assert_int_equal(work.wrong, 0);
  assert_int_equal(work.succeeded + work.blamed, work.submitted);
  assert_in_range(work.blamed, 0, rounds);
  iq_queue_release(work.queue);
  iq_model_release(model);
  assert_false(test_has_remains_of_helpers());
}

TEST(killing_and_stopping_lose_nothing) {
  static const char *const devices[] = {"ort:fake(latency_us=300,stall_ms=1000)",
                                        "cpu(isolate=1,lanes=3,stall_ms=1000)"};
  // Windows keeps a few handles for good, from the first use of its timers and threads on.
  assert_nothing_is_lost(devices[0], 6);
  size_t handles = test_handle_count();
  for (size_t i = 0; i < IQ_COUNT_OF(devices); i++) {
    assert_nothing_is_lost(devices[i], test_is_full_size() ? 200 : 6);
    // On Windows, a thread holds a handle for the length of a timed wait.
    size_t now = test_handle_count();
    for (int waited = 0; now != handles && waited < 500; waited++) {
      test_sleep(0.01);
      now = test_handle_count();
    }
    assert_int_equal(now, handles);
  }
}

// ---- What crosses ----

TEST(damaged_messages_are_refused) {
  static iq_channel channel;
  static const iq_type type = IQ_SEQUENCE | IQ_TEXT;
  iq_tensor *list = NULL;
  assert_ok(iq_channel_create(&channel));
  assert_ok(iq_tensor_create(type, 1, (int64_t[]){1}, &list));
  iq_tensor **strings = iq_view_items(&list->view);
  assert_ok(iq_tensor_create(IQ_TEXT, 2, (int64_t[]){1, 2}, strings));
  assert_ok(iq_text_set(&(*strings)->view, 1, (iq_text){"word", 4}));
  test_random random = {3};
  size_t refusals = 0;
  for (int trial = 0; trial < 3000; trial++) {
    iq_message message = {&channel.replies[1]};
    assert_ok(iq_message_put_status(&message, NULL));
    assert_ok(iq_message_put_view(&message, &list->view));
    size_t size = message.position - (trial % 8 == 1 ? test_random_below(&random, 300) : 0);
    if (trial > 0) {
      message.window->view.data[test_random_below(&random, size)] =
          (uint8_t)test_random_below(&random, 256);
    }
    iq_tensor *read = NULL;
    assert_ok(iq_message_open(message.window, size, &message));
    iq_status *status = iq_message_take_status(&message);
    status = status ? status : iq_message_take_tensor(&message, type, &read);
    if (status) {
      assert_true(trial > 0);
      refusals += test_code(status) == IQ_SYSTEM_ERROR;
    } else if (trial == 0) {
      assert_memory_equal(iq_text_at(&iq_view_items(&read->view)[0]->view, 1).data, "word", 4);
    } else {
      assert_ok(iq_view_check_items(&read->view));
    }
    iq_tensor_release(read);
  }
  assert_true(refusals > 500);
  assert_error(iq_message_open(&channel.replies[1], UINT64_MAX, &(iq_message){0}), IQ_OUT_OF_MEMORY,
               "too many");
  iq_tensor_release(list);
  iq_channel_close(&channel);
}

int main(int count, char **arguments) {
  // It stands in for a helper that is wrong.
  if (count > 2 && strchr(arguments[1], '/')) {
    return EXIT_FAILURE;
  }
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(killing_and_stopping_lose_nothing),
      cmocka_unit_test(a_crash_fails_its_own_request),
      cmocka_unit_test(a_run_that_outlives_its_deadline_is_ended),
      cmocka_unit_test(a_run_that_stalls_is_ended),
      cmocka_unit_test(a_device_that_is_gone_fails_requests_until_it_returns),
      cmocka_unit_test(a_restart_loads_the_same_model_or_none),
      cmocka_unit_test(a_helper_that_is_missing_or_wrong_is_named),
      cmocka_unit_test(damaged_messages_are_refused),
  };
  return cmocka_run_group_tests(tests, test_use_fake_provider, NULL);
}
