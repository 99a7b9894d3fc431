// The command line.
#pragma once

#include "cli.h"

enum {
  DEFAULT_SECONDS = 3,
  // The most values of --depth or --rate.
  MOST_TRIALS = 32,
  // Far past any use, and far from overflow.
  LARGEST_NUMBER = 1000000
};

// What the command line says about an input: a file, a folder or a shape.
typedef struct assignment {
  const char *name; // null if none was given
  const char *path; // null for a shape
  iq_partial_shape shape;
} assignment;

typedef struct assignments {
  assignment *items;
  size_t count;
} assignments;

typedef struct numbers {
  double values[MOST_TRIALS];
  size_t count;
} numbers;

// What only benchmark_app's flags can say. The texts are as they were typed, or null.
typedef struct app_options {
  bool is_chosen; // by -m
  bool has_api;
  bool has_mode; // -inference_only
  bool wants_latency;
  bool only_compiles;
  bool skips_warm_up;
  bool shows_steps;
  bool sorts_steps;
  bool shows_groups;
  bool copies_inputs;
  size_t percentile;
  size_t streams;
  size_t batch;
  double frame_rate;
  assignments shapes;
  char *layouts;
  iq_type input_type;
  iq_type output_type;
  char *port_types;
} app_options;

typedef struct options {
  const char *model_path;
  iq_model_options model;
  assignments inputs;
  const char *output_path;
  bool resume;
  double seconds; // 0 if not given, as is `count`
  size_t count;
  numbers depths;
  numbers rates;
  bool sweep;
  bool share_inputs;
  bool sync;
  bool json;
  bool precisions;
  app_options app;
} options;

// The groups of arguments that a command takes.
enum {
  TAKES_MODEL = 1 << 0,
  TAKES_INPUTS = 1 << 1,
  TAKES_OUTPUT = 1 << 2,
  TAKES_TIMING = 1 << 3,
  TAKES_QUEUE = 1 << 4,
  TAKES_SHAPES = 1 << 5,
  TAKES_APP_FLAGS = 1 << 6,
  TAKES_PRECISIONS = 1 << 7,
};

// An option and its value, which is null where it has none. The value may be edited in place.
typedef struct argument {
  const char *option;
  char *value;
} argument;

typedef enum option_values {
  ONE_VALUE,
  NO_VALUE,
  OPTIONAL_VALUE,
  SEVERAL_VALUES, // `set` is called for each
} option_values;

typedef struct option {
  const char *name;
  const char *other_name; // may be null
  unsigned group;
  option_values values;
  void (*set)(options *parsed, argument given);
  const char *usage; // this and `help` are null for an option that the help leaves out
  const char *help;
} option;

// ---- options.c ----

// `arguments` starts with the command's name, ends with a null and is edited in place.
options parse_options(char **arguments, unsigned takes);
void release_options(options *parsed);
void print_options(unsigned takes);

size_t parse_count(argument given, size_t least, size_t most);
double parse_positive(argument given);
void add_assignment(assignments *list, assignment added);

// Reads sizes parted by commas, and returns what follows them. With `may_be_open`, a size may be
// "?", -1 or a range, which all leave it open.
char *parse_sizes(char *text, bool may_be_open, iq_partial_shape *out_shape);

// In any case, and with FP32 for f32, as benchmark_app's users write it.
bool names_type(const char *typed, const char *name);

// The setters that benchmark_app's flags share.
void set_threads(options *parsed, argument given);
void set_precision(options *parsed, argument given);
void set_seconds(options *parsed, argument given);
void set_depths(options *parsed, argument given);

// ---- app_flags.c ----

// Ends with a zeroed one.
extern const option app_flags[];

// Fills in benchmark_app's defaults.
void finish_app_options(options *parsed);

// Takes the next `NAME[TEXT]` from a list such as a[1,3][2,3],b[4], and returns the text, or null
// at the end. `*name` starts null, and stays as it is where none is given.
char *next_bracket(const char *flag, char **list, const char **name);

iq_type parse_type(argument given);

// ---- The commands, one file each ----

void info_command(const options *given);
void check_command(const options *given);
void run_command(const options *given);
void bench_command(const options *given);
void profile_command(const options *given);
void devices_command(const options *given);
void demo_command(const options *given);
