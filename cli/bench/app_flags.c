// The flags of OpenVINO's benchmark_app.

#include "options.h"

// How long benchmark_app measures on a CPU.
static const double default_seconds = 60;

// Returns the value's position among the choices, which are parted by "|".
static size_t parse_choice(argument given, const char *choices) {
  size_t length = strlen(given.value);
  size_t position = 0;
  for (const char *choice = choices; *choice; position++) {
    size_t size = strcspn(choice, "|");
    if (size == length && strncasecmp(choice, given.value, size) == 0) {
      return position;
    }
    choice += size + (choice[size] == '|');
  }
  fail(EXIT_USAGE, "%s takes %s, not \"%s\"", given.option, choices, given.value);
}

static bool parse_truth(argument given) {
  return !given.value || parse_choice(given, "true|false|yes|no|t|f|y|n|1|0") % 2 == 0;
}

// Settings may name their device, as in CPU:4.
static argument without_device(argument given) {
  given.value += strncasecmp(given.value, "CPU:", strlen("CPU:")) == 0 ? strlen("CPU:") : 0;
  return given;
}

iq_type parse_type(argument given) {
  for (iq_type type = IQ_F32; type <= IQ_BF16; type++) {
    if (iq_type_size(type) && type != IQ_TEXT && names_type(given.value, iq_type_name(type))) {
      return type;
    }
  }
  fail(EXIT_USAGE, "%s takes a type such as u8, f16 or f32, not \"%s\"", given.option, given.value);
}

char *next_bracket(const char *flag, char **list, const char **name) {
  char *start = *list ? *list + strspn(*list, ", ") : "";
  if (!*start) {
    return NULL;
  }
  char *opening = strchr(start, '[');
  char *closing = opening ? strchr(opening, ']') : NULL;
  if (!closing) {
    fail(EXIT_USAGE, "%s takes [...] or NAME[...],NAME[...], not \"%s\"", flag, start);
  }
  *opening = *closing = '\0';
  *name = *start ? start : *name;
  *list = closing + 1;
  return opening + 1;
}

static void parse_shapes(argument given, bool may_be_open, assignments *shapes) {
  assignment each = {0};
  for (char *sizes; (sizes = next_bracket(given.option, &given.value, &each.name));) {
    if (*parse_sizes(sizes, may_be_open, &each.shape)) {
      fail(EXIT_USAGE, "%s takes up to %d %ssizes, as in [1,3,224,224], not [%s]", given.option,
           IQ_MAX_RANK, may_be_open ? "" : "fixed ", sizes);
    }
    add_assignment(shapes, each);
  }
}

static void set_model(options *parsed, argument given) {
  if (parsed->model_path) {
    fail(EXIT_USAGE, "\"%s\" is one argument too many", parsed->model_path);
  }
  parsed->model_path = given.value;
  parsed->app.is_chosen = true;
}

static void set_device(options *parsed, argument given) {
  bool is_cpu = strcasecmp(given.value, "CPU") == 0 || strcmp(given.value, "AUTO") == 0 ||
                strcmp(given.value, "AUTO:CPU") == 0;
  parsed->model.device = is_cpu ? NULL : given.value;
}

static void set_hint(options *parsed, argument given) {
  parsed->app.wants_latency =
      parse_choice(given, "latency|throughput|tput|cumulative_throughput|ctput|none") == 0;
}

static void set_api(options *parsed, argument given) {
  parsed->sync = parse_choice(given, "sync|async") == 0;
  parsed->app.has_api = true;
}

static void set_iterations(options *parsed, argument given) {
  parsed->count = parse_count(given, 0, INT32_MAX);
  parsed->app.only_compiles = parsed->count == 0;
}

static void set_streams(options *parsed, argument given) {
  given = without_device(given);
  parsed->app.streams = strstr(given.value, "AUTO") ? 0 : parse_count(given, 1, LARGEST_NUMBER);
}

static void set_thread_count(options *parsed, argument given) {
  if (strcmp(given.value, "0") != 0) {
    set_threads(parsed, given);
  }
}

static void set_inference_precision(options *parsed, argument given) {
  set_precision(parsed, without_device(given));
}

static void set_batch(options *parsed, argument given) {
  parsed->app.batch = parse_count(given, 0, LARGEST_NUMBER);
}

static void set_model_shapes(options *parsed, argument given) {
  parse_shapes(given, true, &parsed->app.shapes);
}

static void set_data_shapes(options *parsed, argument given) {
  parse_shapes(given, false, &parsed->inputs);
}

static void set_layouts(options *parsed, argument given) {
  parsed->app.layouts = given.value;
}

// PATH,PATH or NAME:PATH,PATH,NAME:PATH. A name may hold colons, as in input:0.
static void set_files(options *parsed, argument given) {
  const char *name = NULL;
  while (given.value) {
    char *path = strsep(&given.value, iq_path_exists(given.value) ? "" : ",");
    char *colon = iq_path_exists(path) ? NULL : strrchr(path, ':');
    // In input:C:\image.npy, the last colon is the drive's.
    if (colon && colon > path && iq_path_drive_length(colon - 1) == 2 &&
        iq_is_separator(colon[1]) && (colon == path + 1 || colon[-2] == ':')) {
      colon = colon == path + 1 ? NULL : colon - 2;
    }
    if (colon) {
      *colon = '\0';
      name = path;
    }
    add_assignment(&parsed->inputs, (assignment){name, colon ? colon + 1 : path});
  }
}

static void set_input_type(options *parsed, argument given) {
  parsed->app.input_type = parse_type(given);
}

static void set_output_type(options *parsed, argument given) {
  parsed->app.output_type = parse_type(given);
}

static void set_port_types(options *parsed, argument given) {
  parsed->app.port_types = given.value;
}

static void set_inference_only(options *parsed, argument given) {
  parsed->app.copies_inputs = !parse_truth(given);
  parsed->app.has_mode = true;
}

static void set_percentile(options *parsed, argument given) {
  parsed->app.percentile = parse_count(given, 1, 100);
}

static void set_frame_rate(options *parsed, argument given) {
  parsed->app.frame_rate = strcmp(given.value, "0") == 0 ? 0 : parse_positive(given);
}

static void set_no_warm_up(options *parsed, argument given) {
  parsed->app.skips_warm_up = parse_truth(given);
}

static void set_steps(options *parsed, argument given) {
  parsed->app.shows_steps = parse_truth(given);
}

static void set_step_order(options *parsed, argument given) {
  parsed->app.sorts_steps = parse_choice(given, "no_sort|sort|simple_sort") != 0;
  parsed->app.shows_steps = true;
}

static void set_groups(options *parsed, argument given) {
  parsed->app.shows_groups = parse_truth(given);
}

static void ignore(options *parsed, argument given) {
  (void)parsed;
  printf("[ WARNING ] %s has no effect: inferq pins no threads and needs no cache\n", given.option);
}

static void refuse(options *parsed, argument given) {
  (void)parsed;
  fail(EXIT_USAGE, "%s is not supported; for a report that programs can read, use --json",
       given.option);
}

#define FLAG(name, other_name, values, ...)                                                        \
  { name, other_name, TAKES_APP_FLAGS, values, __VA_ARGS__ }

const option app_flags[] = {
    FLAG("-m", "--path_to_model", ONE_VALUE, set_model, "-m MODEL", "the model"),
    FLAG("-d", "--target_device", ONE_VALUE, set_device, "-d DEVICE", "CPU, or as for --device"),
    FLAG("-hint", "--perf_hint", ONE_VALUE, set_hint, "-hint H", "throughput, latency or none"),
    FLAG("-api", "--api_type", ONE_VALUE, set_api, "-api A", "async, or sync as -hint latency has"),
    FLAG("-t", "--time", ONE_VALUE, set_seconds, "-t S", "seconds (60)"),
    FLAG("-niter", "--number_iterations", ONE_VALUE, set_iterations, "-niter N", "iterations"),
    FLAG("-nireq", "--number_infer_requests", ONE_VALUE, set_depths, "-nireq N",
         "requests in flight"),
    FLAG("-nstreams", "--number_streams", ONE_VALUE, set_streams, "-nstreams N",
         "the same, unless -nireq is given"),
    FLAG("-nthreads", "--number_threads", ONE_VALUE, set_thread_count, "-nthreads N", "threads"),
    FLAG("-max_irate", "--maximum_inference_rate", ONE_VALUE, set_frame_rate, "-max_irate R",
         "frames a second, offered as by --rate"),
    FLAG("-b", "--batch_size", ONE_VALUE, set_batch, "-b N", "the batch"),
    FLAG("-shape", NULL, ONE_VALUE, set_model_shapes, "-shape S",
         "reshape, as in [1,3,224,224] or a[1,?],b[1,?]"),
    FLAG("-data_shape", NULL, ONE_VALUE, set_data_shapes, "-data_shape S",
         "shapes to use in turn, as in a[1,8][1,64]"),
    FLAG("-layout", NULL, ONE_VALUE, set_layouts, "-layout L", "where the batch is, as in [NCHW]"),
    FLAG("-i", "--paths_to_input", SEVERAL_VALUES, set_files, "-i [NAME:]PATH...",
         ".npy files, or folders of them"),
    FLAG("-infer_precision", NULL, ONE_VALUE, set_inference_precision, "-infer_precision P",
         "f32, i16, bf16 or f16"),
    FLAG("-ip", "--input_precision", ONE_VALUE, set_input_type, "-ip TYPE", "the inputs' type"),
    FLAG("-op", "--output_precision", ONE_VALUE, set_output_type, "-op TYPE", "the outputs' type"),
    FLAG("-iop", "--input_output_precision", ONE_VALUE, set_port_types, "-iop NAME:TYPE,...",
         "the types of single ports"),
    FLAG("-inference_only", "--inference_only", OPTIONAL_VALUE, set_inference_only,
         "-inference_only [B]", "leave the copying of inputs out, as for static shapes"),
    FLAG("-latency_percentile", "--latency_percentile", ONE_VALUE, set_percentile,
         "-latency_percentile N", "which to report (50)"),
    FLAG("-no_warmup", NULL, NO_VALUE, set_no_warm_up, "-no_warmup", "measure the first run too"),
    FLAG("-pc", "--perf_counts", OPTIONAL_VALUE, set_steps, "-pc", "show each step's time"),
    FLAG("-pcsort", "--perf_counts_sort", ONE_VALUE, set_step_order, "-pcsort sort",
         "the same, the slowest first"),
    FLAG("-pcseq", "--pcseq", OPTIONAL_VALUE, set_groups, "-pcseq", "show each shape's latency"),
    FLAG("-pin", "--infer_threads_pinning", ONE_VALUE, ignore),
    FLAG("-cdir", "--cache_dir", ONE_VALUE, ignore),
    FLAG("-report_type", "--report_type", OPTIONAL_VALUE, refuse),
    FLAG("-report_folder", "--report_folder", OPTIONAL_VALUE, refuse),
    FLAG("-json_stats", "--json_stats", OPTIONAL_VALUE, refuse),
    FLAG("-dump_config", NULL, OPTIONAL_VALUE, refuse),
    {0},
};

void finish_app_options(options *parsed) {
  const app_options *app = &parsed->app;
  parsed->sync |= app->wants_latency && !app->has_api;
  if (parsed->sync) {
    parsed->depths.count = 0;
  } else if (!parsed->depths.count && (app->streams || app->wants_latency)) {
    parsed->depths = (numbers){{app->streams ? (double)app->streams : 1}, 1};
  }
  if (parsed->seconds == 0 && parsed->count == 0) {
    parsed->seconds = default_seconds;
  }
}
