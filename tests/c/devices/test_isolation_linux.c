// What only Linux shows of helpers: the pages of their shared file, and parents that fork.
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "devices/isolation/message.h"
#include "support/fleet_support.h"

TEST(shared_memory_returns_after_a_peak) {
  enum {
    PEAK = 4 << 20
  };
  static iq_channel channel;
  struct stat facts;
  iq_window *window = &channel.requests[2];
  assert_ok(iq_channel_create(&channel));
  assert_int_not_equal(ftruncate(channel.shared.handle, 0), 0);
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
  pid_t own_helper = test_helper_of(model, 0);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  fflush(NULL);
  pid_t child = fork();
  if (child == 0) {
    alarm((unsigned)TEST_PATIENCE);
    iq_request *request = NULL;
    bool works =
        test_code(test_submit(queue, 3, (iq_job){0}, &request)) == IQ_OK &&
        test_code(iq_request_wait(request, IQ_FOREVER)) == IQ_OK && test_has_answer(request, 3) &&
        test_code(test_run_value(inside, 1, (iq_job){0})) == IQ_UNSUPPORTED &&
        test_helper_of(model, 0) != own_helper && kill(test_helper_of(model, 0), SIGSTOP) == 0 &&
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
  assert_int_equal(test_helper_of(model, 0), own_helper);
  iq_queue_release(queue);
  iq_model_release(model);
  iq_model_release(inside);
}

TEST(a_signal_that_ends_the_helper_is_named) {
  test_skip_without_fork();
  pid_t child = fork();
  if (child == 0) {
    pause();
  }
  iq_ending ending = iq_child_end(&(iq_child){child});
  assert_non_null(strstr(ending.text, "was killed by signal 9"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(shared_memory_returns_after_a_peak),
      cmocka_unit_test(the_memory_of_an_unread_reply_returns),
      cmocka_unit_test(a_child_gets_its_own_helper_which_dies_with_it),
      cmocka_unit_test(a_signal_that_ends_the_helper_is_named),
  };
  return cmocka_run_group_tests(tests, test_use_fake_provider, NULL);
}
