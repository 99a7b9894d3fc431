// Strings, sequences and subgraphs through the C API. The sanitizers check who owns the items.
#include "base/memory/buffer.h"
#include "support/support.h"

static iq_tensor *strings_of(const char *first, const char *second) {
  iq_tensor *strings = NULL;
  assert_ok(iq_tensor_create(IQ_TEXT, 1, (int64_t[]){2}, &strings));
  assert_ok(iq_text_set(&strings->view, 0, (iq_text){first, strlen(first)}));
  assert_ok(iq_text_set(&strings->view, 1, (iq_text){second, strlen(second)}));
  return strings;
}

static void assert_text(const iq_tensor *strings, int64_t index, const char *expected) {
  iq_text text = iq_text_at(&strings->view, index);
  assert_int_equal(text.size, strlen(expected));
  assert_memory_equal(text.data, expected, text.size);
}

// Doubles the strings that it carries, and gives each iteration's as a scan output.
static iq_graph *doubling_body(void) {
  iq_builder body = test_builder();
  test_input(&body, "iteration", IQ_I64, (iq_shape){0});
  iq_value *condition = test_input(&body, "condition", IQ_BOOL, (iq_shape){0});
  iq_value *words = test_input(&body, "words", IQ_TEXT, TEST_SHAPE(2));
  test_output(&body, "more", condition);
  test_output(&body, "next", iq_emit(&body, "StringConcat", words, words));
  test_output(&body, "row", words);
  return body.graph;
}

// Takes a sequence and a count. Gives the sequence with its last item doubled that often added to
// it, and the earlier forms of that item, transposed.
static iq_model *doubling_model(void) {
  iq_builder builder = test_builder();
  iq_value *list = test_input(&builder, "list", IQ_SEQUENCE | IQ_TEXT, (iq_shape){IQ_UNKNOWN});
  iq_value *count = test_input(&builder, "count", IQ_I64, (iq_shape){0});
  iq_value *last = iq_emit(&builder, "SequenceAt", list, iq_emit_scalar(&builder, IQ_I64, -1));
  iq_graph *body = doubling_body();
  iq_value *results[2];
  iq_emit_many(&builder, "Loop", IQ_VALUES(count, iq_emit_scalar(&builder, IQ_BOOL, 1), last),
               IQ_ATTRIBUTES(IQ_GRAPH("body", body), IQ_INT("carried_count", 1)), results, 2);
  iq_graph_release(body);
  test_output(&builder, "longer", iq_emit(&builder, "SequenceInsert", list, results[0]));
  test_output(&builder, "earlier", iq_emit(&builder, "Transpose", results[1]));
  iq_model *model = test_compile(builder.graph, NULL);
  iq_graph_release(builder.graph);
  return model;
}

static const int64_t one = 1;
static const int64_t two = 2;

TEST(results_outlive_the_inputs_and_the_model) {
  iq_model *model = doubling_model();
  iq_tensor *item = strings_of("a", "bc");
  iq_input inputs[] = {{NULL, IQ_SEQUENCE | IQ_TEXT, 1, &one, &item}, {NULL, IQ_I64, .data = &two}};
  iq_tensor *outputs[2];
  assert_ok(iq_model_run(model, &(iq_job){inputs, 2}, outputs));
  iq_tensor **items = iq_tensor_data(outputs[0]);
  assert_ptr_not_equal(items[0], item);
  iq_tensor_release(item);
  iq_model_release(model);

  assert_string_equal(iq_type_name(iq_tensor_type(outputs[0])), "sequence of string");
  assert_int_equal(iq_tensor_dims(outputs[0])[0], 2);
  assert_text(items[0], 1, "bc");
  assert_text(items[1], 0, "aaaa");
  assert_text(outputs[1], 1, "aa");
  assert_text(outputs[1], 2, "bc");
  iq_tensor_release(outputs[0]);
  iq_tensor_release(outputs[1]);
}

TEST(items_are_checked_and_never_copied) {
  iq_model *model = doubling_model();
  iq_queue *queue = NULL;
  assert_ok(iq_queue_create(model, 1, &queue));
  iq_tensor *item = NULL;
  iq_input inputs[] = {{NULL, IQ_SEQUENCE | IQ_TEXT, 1, &one, &item}, {NULL, IQ_I64, .data = &two}};
  iq_job job = {inputs, 2};
  iq_tensor *outputs[2];
  assert_error(iq_model_run(model, &job, outputs), IQ_INVALID_ARGUMENT, "item 0 is null");

  item = strings_of("", "x");
  iq_request *request = NULL;
  assert_error(iq_queue_submit(queue, &job, &request), IQ_INVALID_ARGUMENT, "set share_inputs");
  job.share_inputs = true;
  assert_ok(iq_queue_submit(queue, &job, &request));
  assert_ok(iq_request_wait(request, IQ_FOREVER));
  assert_null(iq_request_status(request));
  assert_text(iq_request_output(request, 1), 3, "xx");
  iq_request_release(request);
  iq_tensor_release(item);
  iq_queue_release(queue);
  iq_model_release(model);
}

enum {
  WORDS = 3000, // they fill several blocks
  WORD_SIZES = 70,
};

static const char letters[WORD_SIZES + 1] =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-*/=<>!";

// Each is the end of `letters`: empty, short or long.
static const char *word(int64_t index) {
  return letters + WORD_SIZES - index % WORD_SIZES;
}

static iq_tensor *many_words(void) {
  const char *strings[WORDS];
  size_t sizes[WORDS];
  for (int64_t i = 0; i < WORDS; i++) {
    strings[i] = word(i);
    sizes[i] = strlen(strings[i]);
  }
  iq_tensor *words = NULL;
  assert_ok(iq_tensor_create_text(1, (int64_t[]){WORDS}, strings, sizes, &words));
  return words;
}

static size_t bytes_in_use(void) {
  iq_buffer_trim();
  return iq_buffer_held();
}

TEST(a_string_outlives_its_neighbours) {
  size_t before = bytes_in_use();
  iq_tensor *words = many_words();
  for (int64_t i = 0; i < WORDS; i++) {
    assert_text(words, i, word(i));
  }
  iq_tensor *kept = iq_tensor_retain(iq_view_items(&words->view)[5]);
  iq_tensor_release(words);
  assert_in_range(bytes_in_use() - before, 1, 129 << 10);
  assert_int_equal(iq_tensor_bytes(kept), 5);
  assert_memory_equal(iq_tensor_data(kept), word(5), 5);
  iq_tensor_release(kept);
  assert_int_equal(bytes_in_use(), before);
}

TEST(lists_of_strings_are_checked) {
  iq_tensor *words = NULL;
  const char *strings[] = {"a", NULL};
  assert_error(iq_tensor_create_text(1, &two, strings, (size_t[]){1, 1}, &words),
               IQ_INVALID_ARGUMENT, "string 1 of 1 bytes is null");
  assert_null(words);
  assert_error(iq_tensor_create_text(1, &one, strings, (size_t[]){SIZE_MAX}, &words),
               IQ_INVALID_ARGUMENT, "too long");
  assert_ok(iq_tensor_create_text(1, (int64_t[]){0}, NULL, NULL, &words));
  iq_tensor_release(words);
}

TEST(a_few_strings_out_of_many_keep_no_blocks) {
  const int64_t places[] = {1, 0, WORD_SIZES - 1, WORDS / 2, WORDS - 1};
  iq_builder builder = test_builder();
  iq_value *list = test_input(&builder, "words", IQ_TEXT, TEST_SHAPE(WORDS));
  test_output(&builder, "few",
              iq_emit(&builder, "Gather", list, iq_emit_integers(&builder, places, 5)));
  iq_model *model = test_compile(builder.graph, NULL);
  iq_graph_release(builder.graph);
  size_t before = bytes_in_use();
  iq_tensor *words = many_words();
  iq_input input = {NULL, IQ_TEXT, 1, iq_tensor_dims(words), iq_tensor_data(words)};
  iq_tensor *few = NULL;
  assert_ok(iq_model_run(model, &(iq_job){&input, 1}, &few));
  iq_tensor_release(words);
  iq_model_release(model);
  assert_in_range(bytes_in_use(), 0, before + (64 << 10));
  for (int64_t i = 0; i < 5; i++) {
    assert_text(few, i, word(places[i]));
  }
  iq_tensor_release(few);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(results_outlive_the_inputs_and_the_model),
      cmocka_unit_test(items_are_checked_and_never_copied),
      cmocka_unit_test(a_string_outlives_its_neighbours),
      cmocka_unit_test(lists_of_strings_are_checked),
      cmocka_unit_test(a_few_strings_out_of_many_keep_no_blocks),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
