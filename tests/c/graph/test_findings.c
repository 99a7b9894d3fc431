// Replays the files that once made a fuzzer stop. It takes the sanitizers to see most relapses.
#include <glob.h>

#include "base/file.h"
#include "support/support.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

TEST(each_finding_is_run_or_refused_and_leaves_nothing) {
  LLVMFuzzerInitialize(NULL, NULL);
  glob_t found;
  assert_int_equal(glob(IQ_TEST_ROOT "/fuzz/findings/*", 0, NULL, &found), 0);
  for (size_t i = 0; i < found.gl_pathc; i++) {
    print_message("%s\n", found.gl_pathv[i]);
    iq_file file;
    assert_ok(iq_file_open(found.gl_pathv[i], &file));
    LLVMFuzzerTestOneInput(file.bytes.data, file.bytes.size);
    iq_file_close(&file);
    iq_memory_set_limit(iq_memory_limit()); // which gives back all that was kept
    assert_int_equal(iq_memory_held(), 0);
  }
  globfree(&found);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_finding_is_run_or_refused_and_leaves_nothing)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
