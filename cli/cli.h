// What the files of the command share. Unless a comment says otherwise, a function that meets an
// error prints one message and exits.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/path.h"
#include "inferq.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

// Beside EXIT_SUCCESS and EXIT_FAILURE.
enum {
  EXIT_USAGE = 2
};

// ---- support.c ----

// The subcommand whose help a usage error points to, or null.
extern const char *current_command;

PRINTF_LIKE(1) void complain(const char *format, ...); // one line on standard error; returns
_Noreturn PRINTF_LIKE(2) void fail(int exit_code, const char *format, ...);
void check(iq_status *status);
void *allocate(size_t count, size_t size);                 // zeroed
PRINTF_LIKE(1) char *format_text(const char *format, ...); // the caller frees it
double now(void);                                          // in seconds

double median(double *values, size_t count); // sorts them

// Returns the list, which has `count` items, with room for one more.
void *grow(void *list, size_t count, size_t size);

// These release each item, which may be null, and then free the list.
void release_tensors(iq_tensor **tensors, size_t count);
void free_texts(char **texts, size_t count);

// Empty for a port without a name.
const char *port_name(const iq_port *port);
const char *input_name(const iq_graph *graph, size_t index);
const char *output_name(const iq_graph *graph, size_t index);

// Whether `typed` is a likely slip for `word`, and closer than `*distance`, which it then lowers.
// That starts at SIZE_MAX.
bool is_closer(const char *typed, const char *word, size_t *distance);

// ---- print.c ----

// Prints words from a model or a file's name, so that they cannot control the terminal.
void print_text(FILE *stream, const char *text);

// With its quotes. Bytes that are not UTF-8 become U+FFFD.
void print_json_text(const char *text);

// The second takes the types that the first accepts: f16, bf16, f32 and f64.
bool is_float(iq_type type);
double read_float(iq_type type, const char *element);

// None of these ends the line.
void print_shape(const iq_tensor *tensor);                            // [1,3,224,224]
void print_tensor_heading(const char *name, const iq_tensor *tensor); // image  f32 [1,3,224,224]
void print_port(const iq_port *port);         // image  f32 [batch,3,224,224]
void print_elements(const iq_tensor *tensor); // the first few

// Such as "12.3 ms": format_seconds(seconds).text.
typedef struct seconds_text {
  char text[32];
} seconds_text;

seconds_text format_seconds(double seconds);

// ---- progress.c: one line on standard error, if that is a terminal. For the main thread. ----

// Cheap enough to ask for each request. `time` is now().
bool progress_is_due(double time);
PRINTF_LIKE(2) void show_progress(double share, const char *format, ...);
void clear_progress(void);

// ---- tally.c ----

// Sums by name, for a few dozen names. A zeroed tally is empty, and its owner frees `rows`.
typedef struct tally_row {
  const char *name;
  size_t count;
  double amount;
} tally_row;

typedef struct tally {
  tally_row *rows;
  size_t count;
} tally;

void tally_add(tally *totals, const char *name, double amount);
void tally_sort(tally *totals); // the largest amount first

// ---- hub.c ----

// Returns unless the path starts with hf://.
void refuse_hub_address(const char *path);

// ---- folder.c ----

typedef struct listing {
  char **paths; // of the .npy files, with the numbers in their names in order; at least one
  size_t count;
  size_t others; // entries that are neither those nor hidden
} listing;

bool is_folder(const char *path);
listing list_folder(const char *folder); // the caller frees the paths
void make_folders(const char *path);     // and its parents
