// The files that a session writes. Each use of `is_inferq` is a difference in docs/onnxruntime.md.
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "fixture.h"

static OrtSessionOptions *options;
static char folder[sizeof "/tmp/relink-XXXXXX"];

static int enter_folder(void **state) {
  assert_non_null(mkdtemp(strcpy(folder, "/tmp/relink-XXXXXX")));
  succeed(api->CreateSessionOptions(&options));
  return chdir(folder);
}

// Fails if a file is left that the test did not expect.
static int leave_folder(void **state) {
  api->ReleaseSessionOptions(options);
  return chdir("/") || rmdir(folder);
}

static void run_and_check(OrtSession *runner) {
  OrtValue *output = NULL;
  succeed(api->Run(runner, NULL, input_names, inputs, 2, output_names, 1, &output));
  expect_rows(output, (float[]){2, 4, 6, 8, 10, 12});
}

// Removes the file.
static void expect_profile(const char *path, size_t expected_runs) {
  static char text[1 << 16];
  FILE *file = fopen(path, "r");
  assert_non_null(file);
  size_t size = fread(text, 1, sizeof text - 1, file);
  fclose(file);
  unlink(path);
  text[size] = '\0';
  size_t runs = 0;
  for (const char *rest = text; (rest = strstr(rest, "\"model_run\"")); rest++) {
    runs++;
  }
  assert_int_equal(runs, expected_runs);
  assert_true(text[0] == '[' && strcmp(text + size - strlen("}\n]\n"), "}\n]\n") == 0);
  assert_true(strstr(text, "\"session_initialization\"") && strstr(text, "_kernel_time\""));
}

static void a_profile_ends_on_request(void **state) {
  OrtSessionOptions *clone;
  OrtSession *runner;
  succeed(api->EnableProfiling(options, "asked"));
  succeed(api->CloneSessionOptions(options, &clone));
  succeed(api->DisableProfiling(options));
  succeed(create_session(clone, &runner));
  api->ReleaseSessionOptions(clone);
  uint64_t start;
  succeed(api->SessionGetProfilingStartTimeNs(runner, &start));
  assert_in_range(start / 1000000000, time(NULL) - 3600, time(NULL) + 3600);
  run_and_check(runner);
  run_and_check(runner);
  char *path;
  succeed(api->SessionEndProfiling(runner, allocator, &path));
  run_and_check(runner);
  assert_true(strncmp(path, "asked_2", 7) == 0 && strcmp(strrchr(path, '.'), ".json") == 0);
  expect_profile(path, 2);
  succeed(api->AllocatorFree(allocator, path));
  succeed(api->SessionEndProfiling(runner, allocator, &path));
  expect_text(path, "");
  api->ReleaseSession(runner);
  succeed(create_session(options, &runner));
  api->ReleaseSession(runner);
}

static void a_profile_ends_with_its_session(void **state) {
  // ONNX Runtime gives two sessions of one instant the same file.
  size_t count = is_inferq ? 4 : 1;
  succeed(api->EnableProfiling(options, "left"));
  for (size_t i = 0; i < count; i++) {
    OrtSession *runner;
    succeed(create_session(options, &runner));
    run_and_check(runner);
    api->ReleaseSession(runner);
  }
  glob_t found;
  assert_int_equal(glob("left_*.json", 0, NULL, &found), 0);
  assert_int_equal(found.gl_pathc, count);
  for (size_t i = 0; i < count; i++) {
    expect_profile(found.gl_pathv[i], 1);
  }
  globfree(&found);
}

static void a_saved_model_loads_and_saves_again(void **state) {
  OrtSession *runner;
  OrtPrepackedWeightsContainer *container;
  size_t size;
  const void *model = get_model(&size);
  succeed(api->CreatePrepackedWeightsContainer(&container));
  succeed(api->SetOptimizedModelFilePath(options, "first.onnx"));
  succeed(api->CreateSessionFromArrayWithPrepackedWeightsContainer(environment, model, size,
                                                                   options, container, &runner));
  api->ReleaseSession(runner);
  succeed(api->SetOptimizedModelFilePath(options, "second.onnx"));
  // The second load saves the model over itself, and the third reads that.
  for (int turn = 0; turn < 3; turn++) {
    succeed(api->CreateSessionWithPrepackedWeightsContainer(
        environment, turn ? "second.onnx" : "first.onnx", options, container, &runner));
    run_and_check(runner);
    api->ReleaseSession(runner);
  }
  api->ReleasePrepackedWeightsContainer(container);
  assert_true(unlink("first.onnx") == 0 && unlink("second.onnx") == 0);
}

static void inferq_says_what_it_cannot_write(void **state) {
  if (!is_inferq) {
    skip();
  }
  OrtSession *runner;
  succeed(api->SetOptimizedModelFilePath(options, "model.ort"));
  fail_with(ORT_NOT_IMPLEMENTED, "ORT format", create_session(options, &runner));
  succeed(api->SetOptimizedModelFilePath(options, "absent/model.onnx"));
  fail_with(ORT_FAIL, "absent/model.onnx: cannot save", create_session(options, &runner));
  succeed(api->EnableProfiling(options, "absent/profile"));
  fail_with(ORT_FAIL, "cannot write the profile", create_session(options, &runner));
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_FOLDER(a_profile_ends_on_request),
      IN_FOLDER(a_profile_ends_with_its_session),
      IN_FOLDER(a_saved_model_loads_and_saves_again),
      IN_FOLDER(inferq_says_what_it_cannot_write),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
