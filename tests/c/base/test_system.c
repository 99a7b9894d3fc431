// The system layer's promises that no other test reaches, on either system.
#include <errno.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/os/clock.h"
#include "base/os/handle.h"
#include "base/os/text.h"
#include "base/sizes.h"
#include "base/utf8.h"
#include "support/support.h"

static void write_text(const char *path, const char *text) {
  FILE *file = iq_stream_open(path, "w");
  assert_non_null(file);
  fputs(text, file);
  assert_int_equal(fclose(file), 0);
}

static void find_name(const char *name, void *wanted) {
  const char **own = wanted;
  *own = *own && strcmp(*own, name) == 0 ? NULL : *own;
}

TEST(paths_take_spaces_any_script_and_any_length) {
  enum {
    DEPTH = 12
  };
  static const char part[] = "/модели 模型 𝛑 and a longer name";
  char path[IQ_PATH_BYTES];
  char other[IQ_PATH_BYTES];
  char *end = stpcpy(path, test_temporary_file().text);
  assert_true(iq_path_remove(path) && iq_folder_create(path));
  for (int i = 0; i < DEPTH; i++) {
    end = stpcpy(end, part);
    assert_true(iq_folder_create(path));
  }
  const char *sought = "ü.bin";
  stpcpy(end, "/ü.bin");
  write_text(path, "one\r\ntwo\x1a\n");
  assert_null(iq_stream_open(path, "wx"));
  assert_int_equal(errno, EEXIST);
  iq_file file;
  // Wine cannot resolve so long a path.
  assert_true((TEST_ON_WINDOWS ? iq_path_make_absolute : iq_path_resolve)(path, other));
  assert_string_equal(iq_path_name(other), sought);
  assert_ok(iq_file_open(other, &file));
  assert_true(iq_bytes_equal(file.bytes, "one\r\ntwo\x1a\n"));
  iq_file_close(&file);
  *end = '\0';
  assert_true(iq_folder_list(path, find_name, &sought));
  assert_null(sought);
  assert_true(iq_path_remove(other));
  for (int i = 0; i <= DEPTH; i++, end -= i <= DEPTH ? strlen(part) : 0) {
    *end = '\0';
    assert_true(test_remove_folder(path));
  }
}

TEST(a_kept_file_can_be_replaced) {
  const test_path path = test_temporary_file();
  const test_path draft = test_temporary_file();
  write_text(path.text, "old");
  write_text(draft.text, "newer");
  iq_file_facts facts;
  iq_handle kept = iq_handle_keep_file(path.text, &facts);
  assert_true(iq_path_rename(draft.text, path.text) && iq_path_remove(path.text));
  iq_file file;
  assert_true(iq_handle_is_intact(kept, &facts));
  assert_ok(iq_file_map(kept, &facts, &file));
  assert_true(iq_bytes_equal(file.bytes, "old"));
  iq_file_close(&file);
  iq_handle_close(kept);
}

TEST(only_windows_has_drives_streams_and_devices) {
  static const char *const odd[] = {"C:",      "C:x",     "w.bin:more", "NUL",
                                    "con.bin", "Com1 .x", "x.",         ".. "};
  static const char *const ordinary[] = {"w.bin", ".hidden", "null", "con x", "COM", "a b"};
  for (size_t i = 0; i < IQ_COUNT_OF(odd); i++) {
    assert_int_equal(iq_name_is_ordinary(odd[i], strlen(odd[i])), !TEST_ON_WINDOWS);
  }
  for (size_t i = 0; i < IQ_COUNT_OF(ordinary); i++) {
    assert_true(iq_name_is_ordinary(ordinary[i], strlen(ordinary[i])));
  }
  assert_string_equal(iq_path_name("a/b\\c"), TEST_ON_WINDOWS ? "c" : "b\\c");
  assert_string_equal(iq_path_name("C:c"), TEST_ON_WINDOWS ? "c" : "C:c");
  assert_int_equal(iq_path_is_absolute("C:\\c"), TEST_ON_WINDOWS);
  assert_int_equal(iq_path_is_absolute("/c"), !TEST_ON_WINDOWS);
  assert_int_equal(iq_path_drive_length("\\\\host\\share\\c"), TEST_ON_WINDOWS ? 12 : 0);
  assert_false(iq_path_is_absolute("C:c"));
}

TEST(numbers_in_names_go_by_their_value) {
  static const char *const names[] = {"",    "1",  "2",   "10",   "a", "a1",
                                      "a1b", "a2", "a10", "a10b", "b"};
  for (size_t i = 0; i < IQ_COUNT_OF(names); i++) {
    for (size_t j = 0; j < IQ_COUNT_OF(names); j++) {
      int order = strverscmp(names[i], names[j]);
      assert_int_equal((order > 0) - (order < 0), (i > j) - (i < j));
    }
  }
}

TEST(case_follows_unicode) {
  static const uint32_t pairs[][2] = {
      {0xc4, 0xe4}, {0x416, 0x436}, {0x1e00, 0x1e01}, {0x6a21, 0x6a21}};
  for (size_t i = 0; i < IQ_COUNT_OF(pairs); i++) {
    assert_int_equal(iq_character_in_case(pairs[i][0], false), pairs[i][1]);
    assert_int_equal(iq_character_in_case(pairs[i][1], true), pairs[i][0]);
  }
  assert_int_equal(iq_character_in_case(0x1f600, true), 0x1f600);
  for (uint32_t code = 1; code < 0x110000; code += code == 0xd7ff ? 0x801 : 1) {
    char text[IQ_UTF8_MOST_BYTES];
    uint32_t back = 0;
    size_t length = iq_utf8_write(code, text);
    assert_true(iq_utf8_read(text, length, &back) == length && back == code);
  }
}

TEST(a_timed_wait_ends_and_not_early) {
  atomic_uint word = 1;
  for (int64_t time = 100000; time < IQ_SECOND / 10; time *= 20) {
    int64_t deadline = iq_nanoseconds() + time;
    while (iq_address_wait(&word, 1, deadline)) {
    }
    assert_true(iq_nanoseconds() >= deadline);
  }
  assert_true(iq_address_wait(&word, 0, 0));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(paths_take_spaces_any_script_and_any_length),
      cmocka_unit_test(a_kept_file_can_be_replaced),
      cmocka_unit_test(only_windows_has_drives_streams_and_devices),
      cmocka_unit_test(numbers_in_names_go_by_their_value),
      cmocka_unit_test(case_follows_unicode),
      cmocka_unit_test(a_timed_wait_ends_and_not_early),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
