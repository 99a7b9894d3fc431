// Helpers that crash, hang, are killed or write nonsense, and parents that fork or die.
#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "devices/isolation/message.h"
#include "support/fleet_support.h"

enum {
  BYSTANDERS = 3
};

// Waits for one that is not `old`.
static pid_t helper_of(const iq_model *model, pid_t old) {
  for (int waited = 0; waited < TEST_PATIENCE * 1000; waited++) {
    pid_t helper = test_report(model, 0).helper;
    if (helper && helper != old) {
      return helper;
    }
    test_sleep(0.001);
  }
  fail_msg("no helper has started");
  abort();
}

// The session is serial, so the bystanders are stuck behind the culprit when its helper ends.
static void expect_only_the_culprit_fails(const char *settings, int64_t command, iq_job job,
                                          iq_code code, const char *text) {
  iq_model *model = test_load_on("ort:cuda(serial=1,batch=1,log=%s%s)", test_new_log(), settings);
  iq_queue *queue = NULL;
  iq_request *bystanders[BYSTANDERS];
  iq_request *culprit = NULL;
  assert_ok(iq_queue_create(model, 0, &queue));
  pid_t first = helper_of(model, 0);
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
  assert_int_not_equal(helper_of(model, 0), first);
  iq_queue_release(queue);
  iq_model_release(model);
}

TEST(a_crash_fails_its_own_request) {
  expect_only_the_culprit_fails("", FAKE_CRASH, (iq_job){0}, IQ_SYSTEM_ERROR,
                                "ran nothing else and was killed by signal 9");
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

TEST(a_device_that_is_gone_fails_requests_until_it_returns) {
  const char *log = test_new_log();
  char marker[64];
  snprintf(marker, sizeof marker, "%s.gone", log);
  iq_model *model = test_load_on("ort:cuda(refuse_if=%s)", marker);
  assert_int_equal(symlink(log, marker), 0);
  kill(helper_of(model, 0), SIGKILL);
  assert_error(test_run_value(model, 1, (iq_job){0}), IQ_SYSTEM_ERROR,
               "cannot be restarted: ort:cuda: the device is gone");
  test_sleep(0.5);
  // Without a back-off there would have been dozens.
  assert_in_range(test_report(model, 0).restarts, 3, 10);
  unlink(marker);
  for (int waited = 0; test_code(test_run_value(model, 1, (iq_job){0})) != IQ_OK; waited++) {
    assert_true(waited < TEST_PATIENCE * 100);
    test_sleep(0.01);
  }
  iq_model_release(model);
}

TEST(a_restart_loads_the_same_model_or_none) {
  char path[] = "/tmp/inferq-model-XXXXXX";
  iq_source source = test_negation_source();
  int file = mkstemp(path);
  assert_int_equal(write(file, source.bytes, source.size), source.size);
  iq_model *model = NULL;
  assert_ok(iq_model_load(&(iq_source){path}, &(iq_model_options){"cpu(isolate=1)"}, &model));
  unlink(path);
  pid_t first = helper_of(model, 0);
  kill(first, SIGKILL);
  assert_ok(test_run_value(model, 1, (iq_job){0}));
  assert_int_equal(write(file, "", 1), 1);
  kill(helper_of(model, first), SIGKILL);
  assert_error(test_run_value(model, 1, (iq_job){0}), IQ_SYSTEM_ERROR, "has been written to");
  close(file);
  iq_model_release(model);
}

static void a_helper_that_is_missing_or_wrong_is_named(void **state) {
  setenv("INFERQ_HELPER", "/nowhere", true);
  assert_error(iq_device_check("cpu(isolate=1)"), IQ_NOT_FOUND, "INFERQ_HELPER is /nowhere");
  setenv("INFERQ_HELPER", "/bin/false", true);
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

static size_t count_descriptors(void) {
  DIR *folder = opendir("/proc/self/fd");
  assert_non_null(folder);
  size_t count = 0;
  while (readdir(folder)) {
    count++;
  }
  closedir(folder);
  return count;
}

static bool has_shared_memory(void) {
  FILE *maps = fopen("/proc/self/maps", "re");
  assert_non_null(maps);
  bool found = false;
  for (char line[512]; fgets(line, sizeof line, maps);) {
    found = found || strstr(line, "memfd:inferq");
  }
  fclose(maps);
  return found;
}

// Most signals come while it serves, and some while it loads or reruns. A stop lasts for a moment,
// or until the stall limit ends it.
static void torment(iq_model *model, load *work, int rounds) {
  test_random random = {11};
  pid_t ended = 0;
  for (int round = 0; round < rounds; round++) {
    pid_t helper = helper_of(model, ended);
    size_t before = work->succeeded;
    for (int waited = 0; round % 4 != 3 && work->succeeded < before + 20; waited++) {
      assert_true(waited < TEST_PATIENCE * 1000);
      test_sleep(0.001);
      helper = helper_of(model, ended);
    }
    test_sleep((double)test_random_below(&random, 5000) * 1e-6);
    uint64_t choice = test_random_below(&random, 5);
    kill(helper, choice < 2 ? SIGSTOP : choice == 2 ? SIGTERM : SIGKILL);
    if (choice == 0) {
      test_sleep((double)test_random_below(&random, 20000) * 1e-6);
      kill(helper, SIGCONT);
    }
    ended = choice == 0 ? ended : helper;
  }
}

TEST(killing_and_stopping_lose_nothing) {
  static const char *const devices[] = {"ort:fake(latency_us=300,stall_ms=1000)",
                                        "cpu(isolate=1,lanes=3,stall_ms=1000)"};
  for (size_t i = 0; i < IQ_COUNT_OF(devices); i++) {
    int rounds = test_is_full_size() ? 200 : 6;
    size_t descriptors = count_descriptors();
    iq_model *model = test_load_on("%s", devices[i]);
    load work = {0};
    pthread_t submitter;
    assert_ok(iq_queue_create(model, 0, &work.queue));
    assert_int_equal(pthread_create(&submitter, NULL, keep_submitting, &work), 0);
    torment(model, &work, rounds);
    work.is_over = true;
    pthread_join(submitter, NULL);
    assert_ok(iq_queue_wait_all(work.queue, TEST_PATIENCE));
    print_message("%s: %d signals, %d restarts, %zu right, %zu failed\n", devices[i], rounds,
                  (int)test_report(model, 0).restarts, (size_t)work.succeeded, (size_t)work.blamed);
    assert_int_equal(work.wrong, 0);
    assert_int_equal(work.succeeded + work.blamed, work.submitted);
    assert_in_range(work.blamed, 0, rounds);
    iq_queue_release(work.queue);
    iq_model_release(model);
    assert_int_equal(count_descriptors(), descriptors);
    assert_false(has_shared_memory());
    assert_true(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
  }
}

// ---- What crosses ----

TEST(damaged_messages_are_refused) {
  static iq_channel channel;
  static const iq_type type = IQ_SEQUENCE | IQ_TEXT;
  iq_tensor *list = NULL;
  assert_ok(iq_channel_create(&channel));
  assert_int_not_equal(ftruncate(channel.shared.handle, 0), 0);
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

TEST(shared_memory_returns_after_a_peak) {
  enum {
    PEAK = 4 << 20
  };
  static iq_channel channel;
  struct stat facts;
  iq_window *window = &channel.requests[2];
  assert_ok(iq_channel_create(&channel));
  assert_ok(iq_window_reserve(window, PEAK));
  memset(window->view.data, 1, PEAK);
  for (int period = 0; period < 2; period++) {
    assert_ok(iq_window_reserve(window, 100));
    iq_window_trim(window);
    assert_int_equal(fstat(channel.shared.handle, &facts), 0);
    assert_int_equal(facts.st_blocks * 512 >= PEAK, period == 0);
  }
  iq_channel_close(&channel);
}

// As after a cancelled run, whose reply the parent does not open.
TEST(the_memory_of_an_unread_reply_returns) {
  enum {
    PEAK = 4 << 20
  };
  static iq_channel parent;
  static iq_channel helper;
  struct stat facts;
  assert_ok(iq_channel_create(&parent));
  assert_ok(iq_channel_attach(&helper, dup(parent.shared.handle)));
  for (int lane = 0; lane < 2; lane++) {
    assert_ok(iq_window_reserve(&helper.replies[lane], PEAK));
    memset(helper.replies[lane].view.data, 1, PEAK);
  }
  iq_window_trim(&parent.replies[0]);
  assert_int_equal(fstat(parent.shared.handle, &facts), 0);
  assert_in_range(facts.st_blocks * 512, PEAK, 2 * PEAK - 1);
  assert_int_equal(helper.replies[1].view.data[0], 1);
  iq_channel_close(&helper);
  iq_channel_close(&parent);
}

// ---- Forks and exits ----

// The child leaves with a request in flight on a helper that is stopped.
TEST(a_child_gets_its_own_helper_which_dies_with_it) {
  test_skip_without_fork();
  iq_model *model = test_load_on("ort:cuda(lanes=1,log=%s)", test_new_log());
  iq_model *inside = test_load_on("ort:cuda(isolate=0)");
  iq_queue *queue = NULL;
  iq_request *held = NULL;
  assert_ok(iq_queue_create(model, 0, &queue));
  assert_ok(test_submit(queue, FAKE_WAIT, (iq_job){0}, &held));
  test_await_in_log("run", 1);
  pid_t own_helper = helper_of(model, 0);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  fflush(NULL);
  pid_t child = fork();
  if (child == 0) {
    alarm((unsigned)TEST_PATIENCE);
    iq_request *request = NULL;
    bool works = test_code(test_submit(queue, 3, (iq_job){0}, &request)) == IQ_OK &&
                 test_code(iq_request_wait(request, IQ_FOREVER)) == IQ_OK &&
                 test_has_answer(request, 3) &&
                 test_code(test_run_value(inside, 1, (iq_job){0})) == IQ_UNSUPPORTED &&
                 helper_of(model, 0) != own_helper && kill(helper_of(model, 0), SIGSTOP) == 0 &&
                 test_code(test_submit(queue, 3, (iq_job){0}, NULL)) == IQ_OK;
    iq_model_release(inside);
    _exit(works ? 0 : 1);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  assert_int_not_equal(wait(&status), own_helper);
  assert_true(WIFSIGNALED(status));
  prctl(PR_SET_CHILD_SUBREAPER, 0);
  iq_request_cancel(held);
  test_expect_end(held, IQ_CANCELLED, "was cancelled");
  assert_ok(test_run_value(model, 1, (iq_job){0}));
  assert_int_equal(helper_of(model, 0), own_helper);
  iq_queue_release(queue);
  iq_model_release(model);
  iq_model_release(inside);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(killing_and_stopping_lose_nothing),
      cmocka_unit_test(a_crash_fails_its_own_request),
      cmocka_unit_test(a_run_that_outlives_its_deadline_is_ended),
      cmocka_unit_test(a_run_that_stalls_is_ended),
      cmocka_unit_test(a_device_that_is_gone_fails_requests_until_it_returns),
      cmocka_unit_test(a_restart_loads_the_same_model_or_none),
      cmocka_unit_test(a_helper_that_is_missing_or_wrong_is_named),
      cmocka_unit_test(damaged_messages_are_refused),
      cmocka_unit_test(shared_memory_returns_after_a_peak),
      cmocka_unit_test(the_memory_of_an_unread_reply_returns),
      cmocka_unit_test(a_child_gets_its_own_helper_which_dies_with_it),
  };
  return cmocka_run_group_tests(tests, test_use_fake_provider, NULL);
}
