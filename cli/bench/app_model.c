// Reads, reshapes, retypes and compiles a model as benchmark_app's flags ask.
#include <ctype.h>

#include "bench.h"

enum {
  // benchmark_app takes an axis this short for an image's colours.
  MOST_COLOURS = 4
};

// What each input is to be.
typedef struct wishes {
  iq_partial_shape *shapes;
  int *batch_axes;
} wishes;

// The outputs count on from the inputs.
static const iq_port *port_at(const iq_graph *graph, size_t index) {
  size_t inputs = iq_graph_input_count(graph);
  return index < inputs ? iq_graph_input(graph, index) : iq_graph_output(graph, index - inputs);
}

static void print_ports(const iq_graph *graph) {
  printf("[ INFO ] Model inputs:\n");
  size_t inputs = iq_graph_input_count(graph);
  for (size_t i = 0; i < inputs + iq_graph_output_count(graph); i++) {
    printf("%s[ INFO ]     ", i == inputs ? "[ INFO ] Model outputs:\n" : "");
    print_port(port_at(graph, i));
    printf("\n");
  }
}

// The layout is NCHW or N,C,H,W, with or without brackets. -1 if it has no N before any "...".
static int find_batch_letter(const char *layout) {
  layout += *layout == '[';
  bool has_commas = strchr(layout, ',') != NULL;
  for (int axis = 0; *layout && *layout != '.'; axis++) {
    size_t length = has_commas ? strcspn(layout, ",]") : 1;
    if (length == 1 && toupper((unsigned char)*layout) == 'N') {
      return axis;
    }
    layout += length + (has_commas && layout[length]);
  }
  return -1;
}

static int guess_batch_axis(const iq_port *port, const iq_partial_shape *shape, bool has_batch) {
  const char *layout = iq_port_get_labels(port).layout;
  if (layout && find_batch_letter(layout) >= 0) {
    return find_batch_letter(layout);
  }
  const int64_t *dims = shape->dims;
  bool is_image = shape->rank == 4 && (dims[1] <= MOST_COLOURS) != (dims[3] <= MOST_COLOURS);
  return is_image || (has_batch && shape->rank > 0 && dims[0] <= 1) ? 0 : -1;
}

// Without a name, a flag speaks of every input.
static bool speaks_of(const options *given, const iq_graph *graph, const char *name, size_t index) {
  return !name || find_input(given, graph, name) == index;
}

static void apply_batch(const options *given, size_t count, const wishes *wanted) {
  bool has_axis = false;
  for (size_t i = 0; i < count; i++) {
    if (wanted->batch_axes[i] >= 0) {
      wanted->shapes[i].dims[wanted->batch_axes[i]] = (int64_t)given->app.batch;
      has_axis = true;
    }
  }
  if (!has_axis) {
    fail(EXIT_USAGE, "-b finds no batch axis in %s; name it with -layout, as in [NC]",
         given->model_path);
  }
}

static wishes read_wishes(const options *given, const iq_graph *graph) {
  size_t count = iq_graph_input_count(graph);
  wishes wanted = {allocate(count, sizeof *wanted.shapes), allocate(count, sizeof(int))};
  for (size_t i = 0; i < count; i++) {
    const iq_port *port = iq_graph_input(graph, i);
    wanted.shapes[i] = iq_value_get_shape(iq_port_get_value(port));
    for (size_t j = 0; j < given->app.shapes.count; j++) {
      const assignment *each = &given->app.shapes.items[j];
      wanted.shapes[i] = speaks_of(given, graph, each->name, i) ? each->shape : wanted.shapes[i];
    }
    wanted.batch_axes[i] = guess_batch_axis(port, &wanted.shapes[i], given->app.batch > 0);
  }
  char *layouts = given->app.layouts;
  const char *name = NULL;
  for (const char *layout; (layout = next_bracket("-layout", &layouts, &name));) {
    for (size_t i = 0; i < count; i++) {
      wanted.batch_axes[i] =
          speaks_of(given, graph, name, i) ? find_batch_letter(layout) : wanted.batch_axes[i];
    }
  }
  for (size_t i = 0; i < count; i++) {
    wanted.batch_axes[i] = wanted.batch_axes[i] < wanted.shapes[i].rank ? wanted.batch_axes[i] : -1;
  }
  if (given->app.batch) {
    apply_batch(given, count, &wanted);
  }
  return wanted;
}

// Puts a Cast between the model and its caller, who then sees `type`.
static void retype(iq_graph *graph, size_t position, iq_type type) {
  const iq_port *port = port_at(graph, position);
  bool is_input = position < iq_graph_input_count(graph);
  size_t index = is_input ? position : position - iq_graph_input_count(graph);
  iq_type inner = iq_port_type(port);
  if (type == IQ_TYPE_NONE || type == inner) {
    return;
  }
  iq_partial_shape shape = iq_value_get_shape(iq_port_get_value(port));
  int64_t to = is_input ? inner : type;
  iq_graph *part = NULL;
  iq_value *before = NULL;
  iq_value *after = NULL;
  check(iq_graph_create_empty("cast", &part));
  check(iq_graph_append_input(part, NULL, is_input ? type : inner, &shape, &before));
  iq_operation cast = {"Cast", "cast", &before, 1, &(iq_attribute){"to", IQ_ATTRIBUTE_INTS, 1, &to},
                       1,      1};
  check(iq_graph_append_node(part, &cast, &after));
  check(iq_graph_append_output(part, NULL, after));
  check((is_input ? iq_graph_attach_front : iq_graph_attach_back)(graph, index, part));
  iq_graph_release(part);
}

// One NAME:TYPE of -iop. `types` has the inputs and then the outputs.
static void choose_port_type(const iq_graph *graph, char *text, iq_type *types) {
  char *colon = strrchr(text, ':');
  if (!colon) {
    fail(EXIT_USAGE, "-iop takes NAME:TYPE,NAME:TYPE, not \"%s\"", text);
  }
  *colon = '\0';
  for (size_t i = 0; port_at(graph, i); i++) {
    if (is_called(port_at(graph, i), text)) {
      types[i] = parse_type((argument){"-iop", colon + 1});
      return;
    }
  }
  fail(EXIT_FAILURE, "-iop: the model has no input or output \"%s\"", text);
}

static void retype_ports(const app_options *app, iq_graph *graph) {
  size_t inputs = iq_graph_input_count(graph);
  size_t count = inputs + iq_graph_output_count(graph);
  iq_type *types = allocate(count, sizeof *types);
  for (size_t i = 0; i < count; i++) {
    types[i] = i < inputs ? app->input_type : app->output_type;
  }
  for (char *rest = app->port_types; rest;) {
    rest += strspn(rest, " ");
    choose_port_type(graph, strsep(&rest, ","), types);
  }
  for (size_t i = 0; i < count; i++) {
    retype(graph, i, types[i]);
  }
  free(types);
}

static bool reshapes(const app_options *app) {
  return app->batch || app->shapes.count;
}

static workload read_and_compile(const options *given, wishes *out_wanted) {
  iq_graph *graph = NULL;
  double start = now();
  check(iq_graph_read(&(iq_source){given->model_path}, &graph));
  print_app_time("Read model", now() - start);
  print_app_step(5, NULL);
  *out_wanted = read_wishes(given, graph);
  if (reshapes(&given->app)) {
    start = now();
    check(iq_graph_reshape(graph, out_wanted->shapes));
    print_app_time("Reshape model", now() - start);
  }
  print_app_step(6, NULL);
  retype_ports(&given->app, graph);
  print_ports(graph);
  print_app_step(7, NULL);
  iq_model *model = NULL;
  start = now();
  check(iq_model_compile(graph, &given->model, &model));
  print_app_time("Compile model", now() - start);
  iq_graph_release(graph);
  return make_workload(model, given);
}

// Another device may read the file itself, so there -b and -shape only choose the inputs' shapes.
static workload load_unedited(const options *given, wishes *out_wanted) {
  const app_options *app = &given->app;
  if (app->input_type || app->output_type || app->port_types) {
    fail(EXIT_USAGE, "-ip, -op and -iop edit the model, which only -d CPU can do");
  }
  for (int step = 5; step <= 7; step++) {
    print_app_step(step, NULL);
  }
  double start = now();
  iq_model *model = load_model(given);
  print_app_time("Compile model", now() - start);
  const iq_graph *graph = iq_model_signature(model);
  print_ports(graph);
  *out_wanted = read_wishes(given, graph);
  if (!reshapes(app) || given->inputs.count) {
    return make_workload(model, given);
  }
  options shaped = *given;
  for (size_t i = 0; i < iq_graph_input_count(graph); i++) {
    assignment each = {input_name(graph, i), NULL, out_wanted->shapes[i]};
    for (int axis = 0; axis < each.shape.rank; axis++) {
      each.shape.dims[axis] = each.shape.dims[axis] < 0 ? 1 : each.shape.dims[axis];
    }
    if (each.shape.rank >= 0) {
      add_assignment(&shaped.inputs, each);
    }
  }
  workload work = make_workload(model, &shaped);
  free(shaped.inputs.items);
  return work;
}

workload load_for_app(const options *given, int **out_batch_axes) {
  wishes wanted;
  print_app_step(4, NULL);
  workload work = (given->model.device ? load_unedited : read_and_compile)(given, &wanted);
  free(wanted.shapes);
  *out_batch_axes = wanted.batch_axes;
  return work;
}
