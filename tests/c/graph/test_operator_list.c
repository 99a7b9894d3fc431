// docs/operators.md ends with the registry's operators. With the argument --write, this program
// rewrites that part.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops/registry.h"
#include "support/support.h"

#define PAGE IQ_TEST_ROOT "/docs/operators.md"

static const char heading[] = "## The list\n";

enum {
  MOST_OPERATORS = 1024,
  MOST_PAGE_BYTES = 1 << 16,
  LINE_LENGTH = 100,
};

static const iq_op *sorted[MOST_OPERATORS];
static size_t count;

static size_t domain_length(const iq_op *op) {
  const char *dot = strrchr(op->name, '.');
  return dot ? (size_t)(dot - op->name) + 1 : 0;
}

static int compare_domains(const iq_op *a, const iq_op *b) {
  size_t lengths[] = {domain_length(a), domain_length(b)};
  int order = strncmp(a->name, b->name, lengths[0] < lengths[1] ? lengths[0] : lengths[1]);
  return order ? order : (lengths[0] > lengths[1]) - (lengths[0] < lengths[1]);
}

static int compare_operators(const void *left, const void *right) {
  const iq_op *a = *(const iq_op *const *)left;
  const iq_op *b = *(const iq_op *const *)right;
  int order = compare_domains(a, b);
  return order ? order : strcmp(a->name, b->name);
}

static void sort_operators(void) {
  for (count = 0; count < MOST_OPERATORS && iq_op_at(count); count++) {
    sorted[count] = iq_op_at(count);
  }
  qsort(sorted, count, sizeof *sorted, compare_operators);
}

static void print_list(FILE *stream) {
  fputs(heading, stream);
  for (size_t i = 0, column = 0; i < count; i++) {
    const iq_op *op = sorted[i];
    int domain = (int)domain_length(op);
    const char *mark = op->expand ? "*" : "";
    size_t width = strlen(op->name + domain) + 2 * strlen(mark);
    if (i == 0 || compare_domains(op, sorted[i - 1]) != 0) {
      fprintf(stream, "%s\n### %.*s\n\n", i ? "\n" : "", domain ? domain - 1 : LINE_LENGTH,
              domain ? op->name : "ai.onnx");
      column = 0;
    } else {
      bool wraps = column + width + 3 > LINE_LENGTH;
      fputs(wraps ? ",\n" : ", ", stream);
      column = wraps ? 0 : column + 2;
    }
    column += (size_t)fprintf(stream, "%s%s%s", mark, op->name + domain, mark);
  }
  fputs("\n", stream);
}

// Reads the page, and returns where its list starts.
static char *read_page(char *page) {
  FILE *stream = fopen(PAGE, "r");
  assert_non_null(stream);
  page[fread(page, 1, MOST_PAGE_BYTES - 1, stream)] = '\0';
  fclose(stream);
  char *list = strstr(page, heading);
  assert_non_null(list);
  return list;
}

TEST(test_each_name_is_registered_once) {
  assert_null(iq_op_at(count));
  for (size_t i = 0; i < count; i++) {
    assert_ptr_equal(iq_op_find(sorted[i]->name), sorted[i]);
  }
}

TEST(test_the_page_is_current) {
  static char page[MOST_PAGE_BYTES];
  static char expected[MOST_PAGE_BYTES];
  FILE *stream = tmpfile();
  assert_non_null(stream);
  print_list(stream);
  rewind(stream);
  expected[fread(expected, 1, sizeof expected - 1, stream)] = '\0';
  fclose(stream);
  if (strcmp(read_page(page), expected) != 0) {
    fail_msg("%s", "docs/operators.md is stale; run test_operator_list --write");
  }
}

static int write_page(void) {
  static char page[MOST_PAGE_BYTES];
  *read_page(page) = '\0';
  FILE *stream = fopen(PAGE, "w");
  assert_non_null(stream);
  fputs(page, stream);
  print_list(stream);
  return fclose(stream) != 0;
}

int main(int argument_count, char **arguments) {
  sort_operators();
  if (argument_count == 2 && strcmp(arguments[1], "--write") == 0) {
    return write_page();
  }
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_each_name_is_registered_once),
      cmocka_unit_test(test_the_page_is_current),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
