#include <ctype.h>
#include <stdarg.h>
#include <time.h>

#include "base/os/clock.h"
#include "cli.h"

enum {
  // No command or option is longer.
  LONGEST_WORD = 40,
  // One slip is allowed for each of so many letters.
  LETTERS_PER_SLIP = 3
};

const char *current_command;

static void print_error(const char *format, va_list arguments) {
  char *message = NULL;
  int length = vasprintf(&message, format, arguments);
  clear_progress();
  fflush(stdout);
  fputs("inferq: ", stderr);
  print_text(stderr, length < 0 ? "out of memory" : message);
  free(length < 0 ? NULL : message);
}

void complain(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_error(format, arguments);
  va_end(arguments);
  fputs("\n", stderr);
}

void fail(int exit_code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_error(format, arguments);
  va_end(arguments);
  if (exit_code == EXIT_USAGE) {
    fprintf(stderr, "; see \"inferq %s%s--help\"", current_command ? current_command : "",
            current_command ? " " : "");
  }
  fputs("\n", stderr);
  exit(exit_code);
}

void check(iq_status *status) {
  if (status) {
    fail(EXIT_FAILURE, "%s", iq_status_message(status));
  }
}

static void *or_fail(void *memory) {
  if (!memory) {
    fail(EXIT_FAILURE, "out of memory");
  }
  return memory;
}

void *allocate(size_t count, size_t size) {
  return or_fail(calloc(count ? count : 1, size));
}

// The room doubles whenever the count reaches a power of two.
static int compare_doubles(const void *left, const void *right) {
  double a = *(const double *)left;
  double b = *(const double *)right;
  return (a > b) - (a < b);
}

double median(double *values, size_t count) {
  qsort(values, count, sizeof *values, compare_doubles);
  return values[count / 2];
}

void *grow(void *list, size_t count, size_t size) {
  return count & (count - 1) ? list : or_fail(reallocarray(list, count ? 2 * count : 1, size));
}

void release_tensors(iq_tensor **tensors, size_t count) {
  for (size_t i = 0; i < count; i++) {
    iq_tensor_release(tensors[i]);
  }
  free(tensors);
}

void free_texts(char **texts, size_t count) {
  for (size_t i = 0; i < count; i++) {
    free(texts[i]);
  }
  free(texts);
}

char *format_text(const char *format, ...) {
  char *text = NULL;
  va_list arguments;
  va_start(arguments, format);
  int length = vasprintf(&text, format, arguments);
  va_end(arguments);
  return or_fail(length < 0 ? NULL : text);
}

double now(void) {
  return iq_seconds();
}

const char *port_name(const iq_port *port) {
  return iq_port_name(port, 0) ? iq_port_name(port, 0) : "";
}

const char *input_name(const iq_graph *graph, size_t index) {
  return port_name(iq_graph_input(graph, index));
}

const char *output_name(const iq_graph *graph, size_t index) {
  return port_name(iq_graph_output(graph, index));
}

static size_t smaller(size_t a, size_t b) {
  return a < b ? a : b;
}

// Counts the letters added, dropped, changed or swapped, whatever their case.
static size_t count_slips(const char *a, const char *b) {
  size_t slips[LONGEST_WORD + 1][LONGEST_WORD + 1] = {{0}};
  for (size_t i = 0; i <= strlen(a); i++) {
    for (size_t j = 0; j <= strlen(b); j++) {
      size_t least = i + j;
      if (i > 0 && j > 0) {
        bool differs = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
        least =
            smaller(slips[i - 1][j - 1] + differs, smaller(slips[i - 1][j], slips[i][j - 1]) + 1);
      }
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        least = smaller(least, slips[i - 2][j - 2] + 1);
      }
      slips[i][j] = least;
    }
  }
  return slips[strlen(a)][strlen(b)];
}

bool is_closer(const char *typed, const char *word, size_t *distance) {
  typed += strspn(typed, "-");
  word += strspn(word, "-");
  size_t shorter = smaller(strlen(typed), strlen(word));
  if (strlen(typed) > LONGEST_WORD || strlen(word) > LONGEST_WORD) {
    return false;
  }
  size_t slips = count_slips(typed, word);
  bool starts_alike = shorter >= LETTERS_PER_SLIP && strncmp(typed, word, shorter) == 0;
  if (slips >= *distance || (!starts_alike && slips > strlen(word) / LETTERS_PER_SLIP)) {
    return false;
  }
  *distance = slips;
  return true;
}
