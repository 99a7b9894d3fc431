#include "options.h"

#include <ctype.h>

#include "base/os/library.h"

enum {
  LARGEST_COUNT = 2000000000
};

size_t parse_count(argument given, size_t least, size_t most) {
  char *end;
  unsigned long long value = strtoull(given.value, &end, 10);
  if (!isdigit((unsigned char)*given.value) || *end || value < least || value > most) {
    fail(EXIT_USAGE, "%s takes a whole number from %zu to %zu, not \"%s\"", given.option, least,
         most, given.value);
  }
  return value;
}

double parse_positive(argument given) {
  char *end;
  double value = strtod(given.value, &end);
  if (*end || !(value >= 1.0 / LARGEST_NUMBER && value <= LARGEST_COUNT)) {
    fail(EXIT_USAGE, "%s takes a positive number, not \"%s\"", given.option, given.value);
  }
  return value;
}

static double parse_depth(argument given) {
  return (double)parse_count(given, 1, LARGEST_NUMBER);
}

static void parse_list(argument given, double (*parse)(argument given), numbers *list) {
  for (char *rest = given.value; rest;) {
    if (list->count == MOST_TRIALS) {
      fail(EXIT_USAGE, "%s takes at most %d values", given.option, MOST_TRIALS);
    }
    list->values[list->count++] = parse((argument){given.option, strsep(&rest, ",")});
  }
}

// Returns `text` if no size starts there.
static char *parse_size(char *text, bool may_be_open, int64_t *out_size) {
  size_t digits = strspn(text, "0123456789");
  size_t open = may_be_open ? strspn(text, "0123456789?.-") : digits;
  *out_size = open > digits ? -1 : strtoll(text, NULL, 10);
  return text + open;
}

char *parse_sizes(char *text, bool may_be_open, iq_partial_shape *out_shape) {
  out_shape->rank = 0;
  for (char *next = text; out_shape->rank < IQ_MAX_RANK;) {
    next += strspn(next, " ");
    char *end = parse_size(next, may_be_open, &out_shape->dims[out_shape->rank]);
    if (end == next) {
      return next;
    }
    out_shape->rank++;
    text = end + strspn(end, " ");
    if (*text != ',' && *text != 'x') {
      break;
    }
    next = text + 1;
  }
  return text;
}

void add_assignment(assignments *list, assignment added) {
  list->items = grow(list->items, list->count, sizeof added);
  list->items[list->count++] = added;
}

// Returns the name, or null, and leaves `*text` at what follows it.
static const char *take_name(char **text) {
  return strchr(*text, '=') ? strsep(text, "=") : NULL;
}

static void set_shape(options *parsed, argument given) {
  assignment shape = {take_name(&given.value)};
  // A shape may be pasted as inferq or Python prints it.
  const char *closing = *given.value == '[' ? "]" : *given.value == '(' ? ")" : "";
  if (strcmp(parse_sizes(given.value + strlen(closing), false, &shape.shape), closing) != 0) {
    fail(EXIT_USAGE, "--shape takes up to %d sizes, as in 1,128 or ids=1,128, not \"%s\"",
         IQ_MAX_RANK, given.value);
  }
  add_assignment(&parsed->inputs, shape);
}

void set_seconds(options *parsed, argument given) {
  parsed->seconds = parse_positive(given);
}

bool names_type(const char *typed, const char *name) {
  bool has_p = name[0] == 'f' && strncasecmp(typed, "fp", 2) == 0;
  return has_p ? strcasecmp(typed + 2, name + 1) == 0 : strcasecmp(typed, name) == 0;
}

void set_precision(options *parsed, argument given) {
  for (iq_precision each = IQ_PRECISION_F32; iq_precision_name(each); each++) {
    if (names_type(given.value, iq_precision_name(each))) {
      parsed->model.precision = each;
      parsed->model.keeps_f32 = true;
      return;
    }
  }
  fail(EXIT_USAGE, "%s takes f32, i16, bf16, tf32 or f16, not \"%s\"", given.option, given.value);
}

static void set_cache_type(options *parsed, argument given) {
  static const iq_type types[] = {IQ_F32, IQ_F16, IQ_U8};
  for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
    if (names_type(given.value, iq_type_name(types[i]))) {
      parsed->model.kv_cache_type = types[i] == IQ_F32 ? IQ_TYPE_NONE : types[i];
      return;
    }
  }
  fail(EXIT_USAGE, "%s takes f32, f16 or u8, not \"%s\"", given.option, given.value);
}

static void set_activation_group(options *parsed, argument given) {
  parsed->model.activation_group = (int)parse_count(given, 0, LARGEST_NUMBER);
}

// The pool has not started yet, and takes its size from the environment.
void set_threads(options *parsed, argument given) {
  parsed->model.threads = (int)parse_count(given, 1, LARGEST_NUMBER);
  iq_environment_set("INFERQ_THREADS", given.value);
}

void set_depths(options *parsed, argument given) {
  parse_list(given, parse_depth, &parsed->depths);
}

static void set_rates(options *parsed, argument given) {
  parse_list(given, parse_positive, &parsed->rates);
}

static void set_count(options *parsed, argument given) {
  parsed->count = parse_count(given, 1, LARGEST_COUNT);
}

// Names are taken in any case. Settings, which are in parentheses, keep theirs.
static void set_device(options *parsed, argument given) {
  int depth = 0;
  for (char *each = given.value; *each; each++) {
    depth += (*each == '(') - (*each == ')');
    *each = depth ? *each : (char)tolower((unsigned char)*each);
  }
  parsed->model.device = given.value;
}

static void set_output(options *parsed, argument given) {
  if (!*given.value) {
    fail(EXIT_USAGE, "%s needs the path of a folder or a .npy file", given.option);
  }
  parsed->output_path = given.value;
}

static void set_switch(options *parsed, argument given) {
  parsed->resume |= strcmp(given.option, "--resume") == 0;
  parsed->sweep |= strcmp(given.option, "--sweep") == 0;
  parsed->sync |= strcmp(given.option, "--sync") == 0;
  parsed->share_inputs |= strcmp(given.option, "--share-inputs") == 0;
  parsed->json |= strcmp(given.option, "--json") == 0;
  parsed->precisions |= strcmp(given.option, "--precisions") == 0;
}

static const option own_options[] = {
    {"--output", "-o", TAKES_OUTPUT, ONE_VALUE, set_output, "-o, --output PATH",
     "a folder to save the outputs in, or FILE.npy for a single result"},
    {"--resume", NULL, TAKES_OUTPUT, NO_VALUE, set_switch, "--resume",
     "pass over the files whose results are there already"},
    {"--shape", NULL, TAKES_SHAPES, ONE_VALUE, set_shape, "--shape NAME=1,128",
     "a random input's shape; repeat it for shapes to use in turn"},
    {"--precisions", NULL, TAKES_PRECISIONS, NO_VALUE, set_switch, "--precisions",
     "show each precision's speed, and its error against f32"},
    {"--seconds", NULL, TAKES_TIMING, ONE_VALUE, set_seconds, "--seconds S",
     "how long to measure (3)"},
    {"--count", NULL, TAKES_QUEUE, ONE_VALUE, set_count, "--count N",
     "how many requests to measure; with --seconds, until both are reached"},
    {"--depth", NULL, TAKES_QUEUE, ONE_VALUE, set_depths, "--depth N[,N...]",
     "requests in flight (enough to keep the machine full)"},
    {"--sweep", NULL, TAKES_QUEUE, NO_VALUE, set_switch, "--sweep",
     "try depths 1, 2, 4 and so on, to show throughput against p99"},
    {"--rate", NULL, TAKES_QUEUE, ONE_VALUE, set_rates, "--rate R[,R...]",
     "offer R requests a second, and count latency from the planned time"},
    {"--sync", NULL, TAKES_QUEUE, NO_VALUE, set_switch, "--sync",
     "blocking runs, one at a time, instead of the queue"},
    {"--share-inputs", NULL, TAKES_QUEUE, NO_VALUE, set_switch, "--share-inputs",
     "submit without copying the inputs"},
    {"--json", NULL, TAKES_QUEUE, NO_VALUE, set_switch, "--json", "print one JSON object"},
    {"--device", NULL, TAKES_INPUTS, ONE_VALUE, set_device, "--device D",
     "cpu (the default), or any that \"inferq devices\" lists"},
    {"--precision", NULL, TAKES_INPUTS, ONE_VALUE, set_precision, "--precision P",
     "f32 (the default), i16, bf16, tf32 or f16"},
    {"--kv-cache", NULL, TAKES_INPUTS, ONE_VALUE, set_cache_type, "--kv-cache T",
     "f32 (the default), f16 or u8, for the keys and values that a state holds"},
    {"--activation-group", NULL, TAKES_INPUTS, ONE_VALUE, set_activation_group,
     "--activation-group N", "int8 activations for quantized weights, with a scale for each N"},
    {"--threads", NULL, TAKES_INPUTS, ONE_VALUE, set_threads, "--threads N",
     "threads to compute on (one for each core; 1 for profile)"},
    {0},
};

static void print_table(const char *heading, const option *table, unsigned takes) {
  for (; table->name; table++) {
    if ((table->group & takes) && table->usage) {
      printf("%s  %-22s%s\n", heading, table->usage, table->help);
      heading = "";
    }
  }
}

void print_options(unsigned takes) {
  print_table("\nOptions:\n", own_options, takes);
  print_table("\nWith -m, the flags and the report are those of benchmark_app:\n", app_flags,
              takes);
}

static const option *find_option(const char *name, unsigned takes) {
  const option *const tables[] = {own_options, app_flags};
  const char *closest = NULL;
  size_t distance = SIZE_MAX;
  for (size_t i = 0; i < COUNT_OF(tables); i++) {
    for (const option *each = tables[i]; each->name; each++) {
      if (!(each->group & takes)) {
        continue;
      }
      if (strcmp(each->name, name) == 0 ||
          (each->other_name && strcmp(each->other_name, name) == 0)) {
        return each;
      }
      closest = each->usage && is_closer(name, each->name, &distance) ? each->name : closest;
    }
  }
  if (closest) {
    fail(EXIT_USAGE, "%s has no option \"%s\"; the closest is %s", current_command, name, closest);
  }
  fail(EXIT_USAGE, "%s has no option \"%s\"", current_command, name);
}

static bool is_option(const char *word) {
  return word[0] == '-' && word[1] && !isdigit((unsigned char)word[1]);
}

static bool is_value(const char *word) {
  return word && !is_option(word);
}

// Returns the first word that it did not use.
static char **parse_option(options *parsed, const option *found, argument given, char **words) {
  if (found->values == NO_VALUE && given.value) {
    fail(EXIT_USAGE, "%s takes no value", given.option);
  }
  if (found->values != NO_VALUE && !given.value && is_value(*words)) {
    given.value = *words++;
  }
  if (!given.value && (found->values == ONE_VALUE || found->values == SEVERAL_VALUES)) {
    fail(EXIT_USAGE, "%s needs a value", given.option);
  }
  found->set(parsed, given);
  while (found->values == SEVERAL_VALUES && is_value(*words)) {
    found->set(parsed, (argument){given.option, *words++});
  }
  return words;
}

static void parse_operand(options *parsed, unsigned takes, char *word) {
  // As when a shell variable is not set.
  if (!*word || (word[strlen(word) - 1] == '=' && !iq_path_exists(word))) {
    fail(EXIT_USAGE, "the path in \"%s\" is empty", word);
  }
  if ((takes & TAKES_MODEL) && !parsed->model_path) {
    parsed->model_path = word;
  } else if (takes & TAKES_INPUTS) {
    // A path may hold an equals sign too, as in runs/seed=1/x.npy.
    const char *name = iq_path_exists(word) ? NULL : take_name(&word);
    add_assignment(&parsed->inputs,
                   (assignment){name, strcmp(word, "-") ? word : IQ_STANDARD_INPUT});
  } else {
    fail(EXIT_USAGE, "\"%s\" is one argument too many", word);
  }
}

static void refuse_if(bool is_wrong, const char *message) {
  if (is_wrong) {
    fail(EXIT_USAGE, "%s", message);
  }
}

static void refuse_conflicts(const options *parsed) {
  refuse_if(parsed->sync && (parsed->depths.count || parsed->sweep),
            "--sync runs one request at a time, so it takes no --depth or --sweep");
  refuse_if(parsed->sweep && parsed->depths.count,
            "--sweep chooses the depths, so it takes no --depth");
  refuse_if(parsed->rates.count > 1 && (parsed->sweep || parsed->depths.count > 1),
            "either the rate or the depth can have several values, not both");
  refuse_if(parsed->precisions && parsed->model.keeps_f32,
            "--precisions tries them all, so it takes no --precision");
  refuse_if(parsed->resume && !parsed->output_path, "--resume needs -o with the results' folder");
  refuse_if(parsed->app.is_chosen && (parsed->json || parsed->sweep || parsed->depths.count > 1 ||
                                      parsed->rates.count > 1),
            "benchmark_app's report is one trial in text; for --json or several trials, give the "
            "model without -m");
}

options parse_options(char **arguments, unsigned takes) {
  options parsed = {0};
  const char *app_flag = NULL;
  char **words = arguments + 1;
  while (*words && strcmp(*words, "--") != 0) {
    char *word = *words++;
    if (!is_option(word)) {
      parse_operand(&parsed, takes, word);
      continue;
    }
    const char *name = strsep(&word, "=");
    const option *found = find_option(name, takes);
    app_flag = found->group == TAKES_APP_FLAGS ? name : app_flag;
    words = parse_option(&parsed, found, (argument){name, word}, words);
  }
  for (words += *words != NULL; *words; words++) {
    parse_operand(&parsed, takes, *words);
  }
  if ((takes & TAKES_MODEL) && !parsed.model_path) {
    fail(EXIT_USAGE, "%s needs the path of a model", arguments[0]);
  }
  if (app_flag && !parsed.app.is_chosen) {
    fail(EXIT_USAGE, "%s is a flag of benchmark_app, and those need -m before the model", app_flag);
  }
  if (parsed.app.is_chosen) {
    finish_app_options(&parsed);
  }
  refuse_conflicts(&parsed);
  refuse_if((takes & TAKES_PRECISIONS) && parsed.seconds > 0 && !parsed.precisions,
            "--seconds needs --precisions, since a plain check measures nothing");
  if (parsed.model_path) {
    refuse_hub_address(parsed.model_path);
  }
  return parsed;
}

void release_options(options *parsed) {
  free(parsed->inputs.items);
  free(parsed->app.shapes.items);
}
