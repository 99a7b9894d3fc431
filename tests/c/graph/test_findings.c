// Replays the files that once made a fuzzer stop. It takes the sanitizers to see most relapses.
#include "base/file.h"
#include "support/support.h"

#define FINDINGS IQ_TEST_ROOT "/fuzz/findings"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void replay(const char *name, void *count) {
  if (name[0] == '.') {
    return;
  }
  char path[IQ_PATH_BYTES];
  snprintf(path, sizeof path, FINDINGS "/%s", name);
  print_message("%s\n", path);
  iq_file file;
  assert_ok(iq_file_open(path, &file));
  LLVMFuzzerTestOneInput(file.bytes.data, file.bytes.size);
  iq_file_close(&file);
  iq_memory_set_limit(iq_memory_limit()); // which gives back all that was kept
  assert_int_equal(iq_memory_held(), 0);
  ++*(size_t *)count;
}

TEST(each_finding_is_run_or_refused_and_leaves_nothing) {
  LLVMFuzzerInitialize(NULL, NULL);
  size_t count = 0;
  assert_true(iq_folder_list(FINDINGS, replay, &count) && count > 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_finding_is_run_or_refused_and_leaves_nothing)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
