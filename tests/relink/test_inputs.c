// Default inputs, scalars with an axis, and the options that change what a session takes.
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fixture.h"

static char folder[] = "/tmp/relink-XXXXXX";
static char weights[sizeof folder + sizeof "/w.bin"];
static OrtSessionOptions *options;
static OrtSession *own;

static int open_session(void **state) {
  set_up(state);
  assert_non_null(mkdtemp(folder));
  snprintf(weights, sizeof weights, "%s/w.bin", folder);
  FILE *file = fopen(weights, "wb");
  assert_int_equal(fwrite(&(float){100}, sizeof(float), 1, file), 1);
  fclose(file);
  succeed(api->CreateSessionOptions(&options));
  succeed(api->SetIntraOpNumThreads(options, 2));
  succeed(api->AddFreeDimensionOverride(options, "data_batch", 2));
  succeed(api->AddSessionConfigEntry(
      options, "session.model_external_initializers_file_folder_path", folder));
  succeed(create_default_session(options, &own));
  return 0;
}

static int close_session(void **state) {
  api->ReleaseSession(own);
  api->ReleaseSessionOptions(options);
  unlink(weights);
  rmdir(folder);
  return tear_down(state);
}

static void expect_size(OrtTypeInfo *info, int64_t expected) {
  const OrtTensorTypeAndShapeInfo *tensor;
  int64_t size;
  succeed(api->CastTypeInfoToTensorInfo(info, &tensor));
  succeed(api->GetDimensions(tensor, &size, 1));
  assert_int_equal(size, expected);
  api->ReleaseTypeInfo(info);
}

static void defaults_are_listed_apart(void **state) {
  size_t count;
  char *name;
  OrtTypeInfo *info;
  succeed(api->SessionGetInputCount(own, &count));
  assert_int_equal(count, 2);
  succeed(api->SessionGetOverridableInitializerCount(own, &count));
  assert_int_equal(count, 1);
  succeed(api->SessionGetOverridableInitializerName(own, 0, allocator, &name));
  expect_text(name, "offset");
  succeed(api->SessionGetOverridableInitializerTypeInfo(own, 0, &info));
  expect_size(info, 1);
}

static void a_denotation_fixes_a_size(void **state) {
  OrtTypeInfo *info;
  succeed(api->SessionGetInputTypeInfo(own, 0, &info));
  expect_size(info, 2);
  succeed(api->SessionGetOutputTypeInfo(own, 0, &info));
  expect_size(info, 2);
}

static void post(void *done, OrtValue **outputs, size_t count, OrtStatus *status) {
  api->ReleaseStatus(status);
  sem_post(done);
}

static void a_default_is_fed_or_left_out(void **state) {
  const char *const names[] = {"x", "rate", "offset"};
  const char *const wanted[] = {"y"};
  OrtValue *values[] = {make_tensor(F32, 1, (int64_t[]){2}, (float[]){1, 2}),
                        make_tensor(F32, 1, (int64_t[]){1}, (float[]){3}),
                        make_tensor(F32, 1, (int64_t[]){1}, (float[]){20})};
  const OrtValue *const *fed = (const OrtValue *const *)values;
  sem_t done;
  sem_init(&done, 0, 0);
  for (int turn = 0; turn < 4; turn++) {
    size_t count = turn % 2 ? 2 : 3;
    float offset = turn % 2 ? 10 : 20;
    float y[2] = {0};
    OrtValue *output = make_tensor(F32, 1, (int64_t[]){2}, y);
    if (turn < 2) {
      succeed(api->Run(own, NULL, names, fed, count, wanted, 1, &output));
    } else {
      succeed(api->RunAsync(own, NULL, names, fed, count, wanted, 1, &output, post, &done));
      sem_wait(&done);
    }
    assert_true(y[0] == 103 + offset && y[1] == 106 + offset);
    api->ReleaseValue(output);
  }
  for (size_t i = 0; i < 3; i++) {
    api->ReleaseValue(values[i]);
  }
}

static void only_a_scalar_result_fits_any_axes(void **state) {
  OrtSession *sums = create_sum_session();
  float sum = 0;
  OrtValue *output = make_tensor(F32, 3, (int64_t[]){1, 1, 1}, &sum);
  fail_with(ORT_INVALID_ARGUMENT, "",
            api->Run(sums, NULL, input_names, inputs, 1, (const char *[]){"matrix"}, 1, &output));
  // ONNX Runtime 1.32 takes it too, but 1.24 does not.
  if (is_inferq) {
    succeed(api->Run(sums, NULL, input_names, inputs, 1, (const char *[]){"scalar"}, 1, &output));
    assert_true(sum == 21);
  }
  api->ReleaseValue(output);
  api->ReleaseSession(sums);
}

static void the_cpu_may_be_forbidden(void **state) {
  OrtSession *created;
  succeed(api->AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback", "1"));
  fail_with(ORT_FAIL, "explicitly disabled", create_default_session(options, &created));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(defaults_are_listed_apart),
      cmocka_unit_test(a_denotation_fixes_a_size),
      cmocka_unit_test(a_default_is_fed_or_left_out),
      cmocka_unit_test(only_a_scalar_result_fits_any_axes),
      cmocka_unit_test(the_cpu_may_be_forbidden),
  };
  return cmocka_run_group_tests(tests, open_session, close_session);
}
