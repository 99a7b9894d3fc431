#include "fleet_support.h"

#include <stdio.h>
#include <stdlib.h>

static test_path log_path;

int test_use_fake_provider(void **state) {
  (void)state;
  return setenv("INFERQ_HELPER", IQ_TEST_HELPER, true) |
         setenv("INFERQ_ORT_LIBRARY", IQ_TEST_FAKE_PROVIDER, true);
}

iq_model *test_load_on(const char *format, ...) {
  char device[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(device, sizeof device, format, arguments);
  va_end(arguments);
  iq_source source = test_negation_source();
  iq_model *model = NULL;
  assert_ok(iq_model_load(&source, &(iq_model_options){device}, &model));
  return model;
}

iq_status *test_run_value(iq_model *model, int64_t value, iq_job job) {
  iq_tensor *output = NULL;
  job.inputs = &(iq_input){"x", IQ_I64, 1, (int64_t[]){1}, &value};
  job.input_count = 1;
  IQ_TRY(iq_model_run(model, &job, &output));
  bool is_right = iq_view_count(&output->view) == 1 && iq_view_integer(&output->view, 0) == -value;
  iq_tensor_release(output);
  return is_right ? NULL : iq_error(IQ_INVALID_MODEL, "the result is wrong");
}

iq_device_report test_report(const iq_model *model, size_t index) {
  iq_device_report report;
  assert_true(iq_model_device(model, index, &report));
  return report;
}

void test_expect_end(iq_request *request, iq_code code, const char *text) {
  assert_ok(iq_request_wait(request, TEST_PATIENCE));
  const iq_status *status = iq_request_status(request);
  assert_error(status ? iq_error(iq_status_code(status), "%s", iq_status_message(status)) : NULL,
               code, text);
  iq_request_release(request);
}

static void remove_log(void) {
  iq_path_remove(log_path.text);
}

const char *test_new_log(void) {
  if (!log_path.text[0]) {
    log_path = test_temporary_file();
    atexit(remove_log);
  }
  FILE *emptied = iq_stream_open(log_path.text, "w");
  assert_non_null(emptied);
  fclose(emptied);
  return log_path.text;
}

size_t test_count_in_log(const char *line) {
  FILE *file = iq_stream_open(log_path.text, "r");
  assert_non_null(file);
  size_t count = 0;
  for (char found[64]; fgets(found, sizeof found, file);) {
    count += strncmp(found, line, strlen(line)) == 0;
  }
  fclose(file);
  return count;
}

void test_await_in_log(const char *line, size_t count) {
  for (int waited = 0; test_count_in_log(line) < count; waited++) {
    assert_true(waited < TEST_PATIENCE * 1000);
    test_sleep(0.001);
  }
}

static atomic_size_t holds;
static atomic_size_t releases;

static void hold(iq_request *request, void *unused) {
  (void)request, (void)unused;
  for (size_t own = ++holds; releases < own;) {
    test_sleep(0.0001);
  }
}

void test_hold_lane(iq_queue *queue, iq_job job) {
  size_t next = holds + 1;
  job.on_done = hold;
  assert_ok(iq_queue_submit(queue, &job, NULL));
  test_await(&holds, next);
}

void test_release_lane(void) {
  releases++;
}

int test_helper_of(const iq_model *model, int old) {
  for (int waited = 0; waited < TEST_PATIENCE * 1000; waited++) {
    int helper = test_report(model, 0).helper;
    if (helper && helper != old) {
      return helper;
    }
    test_sleep(0.001);
  }
  fail_msg("no helper has started");
  abort();
}
