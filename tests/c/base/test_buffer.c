// Tensor memory: aligned, whole, recycled, and given back.

#include "base/memory/buffer.h"
#include "base/memory/workspace.h"
#include "base/sizes.h"
#include "support/support.h"

TEST(every_size_is_aligned_and_its_own) {
  test_random random = {1};
  struct {
    unsigned char *data;
    size_t bytes;
  } live[8] = {0};
  for (size_t round = 0; round < 400; round++) {
    size_t i = round % IQ_COUNT_OF(live);
    for (size_t at = 0; at < live[i].bytes; at += 1 + (live[i].bytes - at) / 2) {
      assert_int_equal(live[i].data[at], i);
    }
    iq_buffer_free(live[i].data, live[i].bytes);
    // On and around the borders between sizes.
    size_t border = (4 + test_random_below(&random, 4)) << test_random_below(&random, 21);
    live[i].bytes = border - 1 + test_random_below(&random, 3);
    live[i].data = iq_buffer_allocate(live[i].bytes);
    assert_non_null(live[i].data);
    assert_int_equal((uintptr_t)live[i].data % IQ_ALIGNMENT, 0);
    memset(live[i].data, (int)i, live[i].bytes);
    if (round % 50 == 0) {
      iq_buffer_expire();
    }
  }
  for (size_t i = 0; i < IQ_COUNT_OF(live); i++) {
    iq_buffer_free(live[i].data, live[i].bytes);
  }
  iq_buffer_trim();
  assert_null(iq_buffer_allocate(SIZE_MAX));
}

TEST(large_buffers_are_reused_newest_first_until_they_expire) {
  if (IQ_BUFFER_IS_EXACT) {
    skip();
  }
  size_t bytes = 3 << 20;
  void *older = iq_buffer_allocate(bytes);
  void *newer = iq_buffer_allocate(bytes);
  iq_buffer_free(older, bytes);
  iq_buffer_free(newer, bytes);
  iq_buffer_expire();
  assert_ptr_equal(iq_buffer_allocate(bytes - 1), newer);
  iq_buffer_free(newer, bytes - 1);
  iq_buffer_expire();
  assert_false(test_is_mapped(older));
  assert_true(test_is_mapped(newer));
  iq_buffer_trim();
  assert_false(test_is_mapped(newer));
}

TEST(the_whole_cache_of_a_deep_decoder_is_kept_for_reuse_as_it_grows) {
  if (IQ_BUFFER_IS_EXACT) {
    skip();
  }
  void *buffers[2 * 36];
  for (size_t bytes = 2 << 20; bytes <= 3 << 20; bytes += 1 << 19) {
    for (size_t i = 0; i < IQ_COUNT_OF(buffers); i++) {
      buffers[i] = iq_buffer_allocate(bytes);
    }
    for (size_t i = 0; i < IQ_COUNT_OF(buffers); i++) {
      iq_buffer_free(buffers[i], bytes);
    }
    for (size_t i = 0; i < IQ_COUNT_OF(buffers); i++) {
      assert_true(test_is_mapped(buffers[i]));
    }
    assert_in_range(iq_buffer_held(), 0, 256 << 20);
  }
  iq_buffer_trim();
}

TEST(a_header_does_not_cost_a_larger_size) {
  iq_buffer_trim();
  for (int64_t bytes = 32 << 10; bytes <= 16 << 20; bytes *= 2) {
    iq_tensor *tensor = NULL;
    assert_ok(iq_tensor_create(IQ_U8, 1, &bytes, &tensor));
    assert_in_range(iq_buffer_held(), bytes, bytes + 256);
    iq_tensor_release(tensor);
    iq_buffer_trim();
  }
}

TEST(a_region_is_charged_for_what_it_keeps) {
  size_t bytes = (9 << 20) + 1;
  size_t kept = 1 << 20;
  iq_region region = iq_region_allocate(bytes);
  assert_int_equal(iq_buffer_held(), bytes);
  memset(region.data, 1, bytes);
  iq_region_shrink(&region, kept - 1);
  assert_int_equal(iq_buffer_held(), IQ_BUFFER_IS_EXACT ? bytes : kept);
  assert_int_equal(region.data[kept - 2], 1);
  iq_region_free(region);
  assert_int_equal(iq_buffer_held(), 0);
}

static char *use_workspace(size_t bytes) {
  iq_workspace *outer = iq_workspace_enter();
  char *memory = iq_workspace_reserve(bytes, 0);
  iq_workspace_leave(outer);
  return memory;
}

TEST(a_workspace_is_kept_while_it_is_needed_and_no_longer) {
  if (IQ_BUFFER_IS_EXACT) {
    skip();
  }
  size_t bytes = 8 << 20;
  char *memory = use_workspace(bytes);
  for (int second = 0; second < 2 * IQ_WORKSPACE_SECONDS; second++) {
    iq_workspaces_expire();
    assert_ptr_equal(use_workspace(second % 2 ? bytes : 100), memory);
  }
  // The thread is always in a run when the time is looked at.
  for (int second = 0; second < IQ_WORKSPACE_SECONDS; second++) {
    assert_true(iq_buffer_held() >= bytes);
    iq_workspace *outer = iq_workspace_enter();
    assert_ptr_equal(iq_workspace_reserve(100, 0), memory);
    iq_workspaces_expire();
    iq_workspace_leave(outer);
  }
  assert_int_equal(iq_buffer_held(), 0);
}

TEST(a_workspace_grows_with_its_content_and_nests) {
  iq_workspace *outer = iq_workspace_enter();
  memcpy(iq_workspace_reserve(100, 0), "kept", sizeof "kept");
  iq_workspace *middle = iq_workspace_enter();
  memset(iq_workspace_reserve(100, 0), 0, 100);
  iq_workspace_leave(middle);
  assert_string_equal(iq_workspace_reserve(1 << 20, sizeof "kept"), "kept");
  assert_null(iq_workspace_reserve(SIZE_MAX - 1, sizeof "kept"));
  iq_workspace_leave(outer);
  iq_workspaces_trim();
}

TEST(memory_that_is_only_kept_yields_to_the_limit) {
  size_t half = 8 << 20;
  iq_buffer_set_limit(2 * half);
  assert_non_null(use_workspace(half / 2));
  iq_buffer_free(iq_buffer_allocate(half / 2), half / 2);
  void *first = iq_buffer_allocate(half);
  void *second = iq_buffer_allocate(half);
  assert_true(first && second);
  assert_null(iq_buffer_allocate(1 << 20));
  assert_int_equal(iq_buffer_held(), 2 * half);
  iq_buffer_discard(first, half);
  iq_buffer_set_recycling(false);
  iq_buffer_free(second, half);
  assert_int_equal(iq_buffer_held(), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_size_is_aligned_and_its_own),
      cmocka_unit_test(large_buffers_are_reused_newest_first_until_they_expire),
      cmocka_unit_test(the_whole_cache_of_a_deep_decoder_is_kept_for_reuse_as_it_grows),
      cmocka_unit_test(a_header_does_not_cost_a_larger_size),
      cmocka_unit_test(a_region_is_charged_for_what_it_keeps),
      cmocka_unit_test(a_workspace_is_kept_while_it_is_needed_and_no_longer),
      cmocka_unit_test(a_workspace_grows_with_its_content_and_nests),
      cmocka_unit_test(memory_that_is_only_kept_yields_to_the_limit),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
