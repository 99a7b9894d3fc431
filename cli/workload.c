// Turns the command line's files and shapes into sets of inputs.
#include "workload.h"

enum {
  // All sets stay in memory, and more would not change a measurement.
  MOST_FILES_OF_A_FOLDER = 64
};

static bool is_given(const options *given, const char *name) {
  for (size_t i = 0; i < given->inputs.count; i++) {
    if (given->inputs.items[i].name && strcmp(given->inputs.items[i].name, name) == 0) {
      return true;
    }
  }
  return false;
}

iq_model *load_model(const options *given) {
  iq_model *model = NULL;
  check(iq_model_load(&(iq_source){given->model_path}, &given->model, &model));
  // In the variant, the default inputs that are given files are inputs like any other.
  iq_input *named = allocate(given->inputs.count, sizeof *named);
  size_t count = 0;
  for (size_t i = 0; i < iq_model_default_input_count(model); i++) {
    const char *name = iq_port_name(iq_model_default_input(model, i), 0);
    if (is_given(given, name)) {
      named[count++].name = name;
    }
  }
  iq_model *variant = NULL;
  check(iq_model_variant(model, &(iq_job){named, count}, &variant));
  iq_model_release(model);
  free(named);
  return variant;
}

bool is_called(const iq_port *port, const char *name) {
  for (size_t i = 0; iq_port_name(port, i); i++) {
    if (strcmp(iq_port_name(port, i), name) == 0) {
      return true;
    }
  }
  const char *node_name = iq_port_get_labels(port).node_name;
  return node_name && strcmp(node_name, name) == 0;
}

size_t find_input(const options *given, const iq_graph *graph, const char *name) {
  size_t count = iq_graph_input_count(graph);
  size_t size = 1;
  for (size_t i = 0; i < count; i++) {
    if (name ? is_called(iq_graph_input(graph, i), name) : count == 1) {
      return i;
    }
    size += strlen(input_name(graph, i)) + strlen(", ");
  }
  if (count == 0) {
    fail(EXIT_USAGE, "%s takes no inputs", given->model_path);
  }
  char *names = allocate(size, 1);
  char *end = names;
  for (size_t i = 0; i < count; i++) {
    end = stpcpy(stpcpy(end, i ? ", " : ""), input_name(graph, i));
  }
  if (!name) {
    fail(EXIT_USAGE, "%s has %zu inputs (%s), so each file or shape needs its name, as in %s%s",
         given->model_path, count, names, input_name(graph, 0),
         given->app.is_chosen ? ":PATH" : "=...");
  }
  fail(EXIT_FAILURE, "%s has no input \"%s\"; its inputs are: %s", given->model_path, name, names);
}

iq_input as_input(const iq_tensor *tensor) {
  return (iq_input){NULL, iq_tensor_type(tensor), iq_tensor_rank(tensor), iq_tensor_dims(tensor),
                    iq_tensor_data(tensor)};
}

// Floats are small and of either sign. Wide integers are 0 or 1, which is valid as a token, an
// index and a mask.
static uint64_t random_element(iq_type type, uint32_t random) {
  double real = random * 0x1p-31 - 1;
  float single = (float)real;
  uint64_t bits = 0;
  switch (type) {
  case IQ_F64:
    memcpy(&bits, &real, sizeof real);
    return bits;
  case IQ_F32:
  case IQ_BF16:
    memcpy(&bits, &single, sizeof single);
    return type == IQ_BF16 ? bits >> 16 : bits;
  case IQ_F16:
    return (random & 0x83ff) | 0x3800; // a sign and a fraction, with the exponent of 0.5
  case IQ_U8:
  case IQ_I8:
    return random;
  default:
    return random & 1;
  }
}

// Knuth's linear congruential generator, which gives the same inputs on every system.
static uint32_t random_bits(void) {
  static uint64_t state;
  state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (uint32_t)(state >> 32);
}

static iq_tensor *random_tensor(iq_type type, size_t rank, const int64_t *dims) {
  iq_tensor *tensor = NULL;
  check(iq_tensor_create(type, rank, dims, &tensor));
  size_t size = iq_type_size(type);
  // Strings start empty, and stay so.
  size_t bytes = iq_type_holds_tensors(type) ? 0 : iq_tensor_bytes(tensor);
  char *data = iq_tensor_data(tensor);
  for (size_t offset = 0; offset < bytes; offset += size) {
    uint64_t bits = random_element(type, random_bits());
    memcpy(data + offset, &bits, size);
  }
  return tensor;
}

// The size that another input has on an axis of the same name, or -1.
static int64_t choose_size(const iq_graph *graph, iq_tensor *const *set, const char *dim_name) {
  for (size_t i = 0; dim_name && i < iq_graph_input_count(graph); i++) {
    for (int axis = 0; set[i] && axis < (int)iq_tensor_rank(set[i]); axis++) {
      const char *name = iq_port_dim_name(iq_graph_input(graph, i), axis);
      if (name && strcmp(name, dim_name) == 0) {
        return iq_tensor_dims(set[i])[axis];
      }
    }
  }
  return -1;
}

static iq_tensor *invent_input(workload *work, iq_tensor *const *set, size_t index) {
  const iq_graph *graph = iq_model_signature(work->model);
  const iq_port *port = iq_graph_input(graph, index);
  if (iq_port_rank(port) < 0) {
    fail(EXIT_USAGE, "the model gives input \"%s\" no shape, so it needs --shape or a file",
         input_name(graph, index));
  }
  int64_t dims[IQ_MAX_RANK] = {0};
  for (int axis = 0; axis < iq_port_rank(port); axis++) {
    int64_t size = iq_port_dim(port, axis);
    size = size >= 0 ? size : choose_size(graph, set, iq_port_dim_name(port, axis));
    work->has_guessed_sizes |= size < 0 && axis > 0;
    dims[axis] = size >= 0 ? size : 1;
  }
  return random_tensor(iq_port_type(port), (size_t)iq_port_rank(port), dims);
}

// The tensors given for one input, which take turns.
typedef struct choices {
  iq_tensor **tensors;
  size_t count;
  bool is_named;
  bool has_files;
} choices;

static void add_choice(choices *list, iq_tensor *tensor) {
  list->tensors = grow(list->tensors, list->count, sizeof *list->tensors);
  list->tensors[list->count++] = tensor;
}

static void add_files(choices *list, const iq_port *port, const char *path) {
  list->is_named = list->has_files = true;
  if (!is_folder(path)) {
    add_choice(list, require_input(path, port));
    return;
  }
  listing files = list_folder(path);
  for (size_t i = 0; i < files.count && i < MOST_FILES_OF_A_FOLDER; i++) {
    add_choice(list, require_input(files.paths[i], port));
  }
  free_texts(files.paths, files.count);
}

static void add_shape(choices *list, const iq_port *port, const iq_partial_shape *shape) {
  add_choice(list, random_tensor(iq_port_type(port), (size_t)shape->rank, shape->dims));
}

static bool fits(const iq_port *port, const iq_partial_shape *shape) {
  bool agrees = iq_port_rank(port) == shape->rank;
  for (int axis = 0; agrees && axis < shape->rank; axis++) {
    agrees = iq_port_dim(port, axis) < 0 || iq_port_dim(port, axis) == shape->dims[axis];
  }
  return agrees || iq_port_rank(port) < 0;
}

// A shape without a name goes to each input that it fits and that is given nothing else.
static void spread_shape(const options *given, const iq_graph *graph, choices *lists,
                         const iq_partial_shape *shape) {
  bool fits_any = false;
  for (size_t i = 0; i < iq_graph_input_count(graph); i++) {
    bool is_taken = iq_graph_input_count(graph) == 1 || fits(iq_graph_input(graph, i), shape);
    fits_any |= is_taken;
    if (is_taken && !lists[i].is_named) {
      add_shape(&lists[i], iq_graph_input(graph, i), shape);
    }
  }
  if (!fits_any) {
    fail(EXIT_FAILURE, "the shape fits no input of %s; \"inferq info\" shows them",
         given->model_path);
  }
}

// Files come first, because an input that has them needs no shape.
static choices *gather_choices(const options *given, const iq_graph *graph) {
  choices *lists = allocate(iq_graph_input_count(graph), sizeof *lists);
  const assignment *items = given->inputs.items;
  for (size_t i = 0; i < given->inputs.count; i++) {
    if (items[i].path) {
      size_t index = find_input(given, graph, items[i].name);
      add_files(&lists[index], iq_graph_input(graph, index), items[i].path);
    }
  }
  for (size_t i = 0; i < given->inputs.count; i++) {
    if (!items[i].path && items[i].name) {
      size_t index = find_input(given, graph, items[i].name);
      lists[index].is_named = true;
      if (!lists[index].has_files) {
        add_shape(&lists[index], iq_graph_input(graph, index), &items[i].shape);
      }
    }
  }
  for (size_t i = 0; i < given->inputs.count; i++) {
    if (!items[i].path && !items[i].name) {
      spread_shape(given, graph, lists, &items[i].shape);
    }
  }
  return lists;
}

static void make_set(const choices *lists, workload *work, size_t turn) {
  iq_tensor **set = work->tensors + turn * work->input_count;
  for (size_t i = 0; i < work->input_count; i++) {
    set[i] = lists[i].count ? iq_tensor_retain(lists[i].tensors[turn % lists[i].count]) : NULL;
  }
  for (size_t i = 0; i < work->input_count; i++) {
    set[i] = set[i] ? set[i] : invent_input(work, set, i);
    work->inputs[turn * work->input_count + i] = as_input(set[i]);
  }
}

workload make_workload(iq_model *model, const options *given) {
  const iq_graph *graph = iq_model_signature(model);
  workload work = {model, 1, iq_graph_input_count(graph)};
  choices *lists = gather_choices(given, graph);
  for (size_t i = 0; i < work.input_count; i++) {
    work.set_count = lists[i].count > work.set_count ? lists[i].count : work.set_count;
  }
  work.inputs = allocate(work.set_count * work.input_count, sizeof *work.inputs);
  work.tensors = allocate(work.set_count * work.input_count, sizeof *work.tensors);
  for (size_t turn = 0; turn < work.set_count; turn++) {
    make_set(lists, &work, turn);
  }
  for (size_t i = 0; i < work.input_count; i++) {
    release_tensors(lists[i].tensors, lists[i].count);
  }
  free(lists);
  return work;
}

void release_workload(workload *work) {
  release_tensors(work->tensors, work->tensors ? work->set_count * work->input_count : 0);
  free(work->inputs);
  iq_model_release(work->model);
}

iq_job workload_job(const workload *work, size_t turn) {
  return (iq_job){work->inputs + turn % work->set_count * work->input_count, work->input_count};
}

static bool have_same_shapes(iq_job a, iq_job b) {
  for (size_t i = 0; i < a.input_count; i++) {
    if (a.inputs[i].rank != b.inputs[i].rank ||
        memcmp(a.inputs[i].dims, b.inputs[i].dims, a.inputs[i].rank * sizeof(int64_t)) != 0) {
      return false;
    }
  }
  return true;
}

bool has_new_shapes(const workload *work, size_t turn) {
  for (size_t earlier = 0; earlier < turn; earlier++) {
    if (have_same_shapes(workload_job(work, earlier), workload_job(work, turn))) {
      return false;
    }
  }
  return true;
}

void print_inputs(const workload *work, size_t turn) {
  printf("%-12s", "inputs");
  for (size_t i = 0; i < work->input_count; i++) {
    printf("%s", i ? ",  " : "");
    print_tensor_heading(input_name(iq_model_signature(work->model), i),
                         work->tensors[turn * work->input_count + i]);
  }
  printf("%s\n", work->has_guessed_sizes ? "  (open sizes are 1; --shape sets them)" : "");
}

iq_tensor **run_workload(const workload *work, size_t turn) {
  size_t count = iq_graph_output_count(iq_model_signature(work->model));
  iq_tensor **outputs = allocate(count, sizeof *outputs);
  iq_job job = workload_job(work, turn);
  check(iq_model_run(work->model, &job, outputs));
  return outputs;
}

void release_outputs(const workload *work, iq_tensor **outputs) {
  release_tensors(outputs, iq_graph_output_count(iq_model_signature(work->model)));
}
