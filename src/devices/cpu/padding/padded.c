#include "devices/cpu/padding/padded.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "devices/cpu/padding/select.h"

// A prime, so that the usual lengths fall apart.
enum {
  SIZE_BUCKETS = 251
};

typedef struct padded {
  iq_executable executable;
  iq_padding_split split;
  iq_executable *prelude; // may be null
  iq_executable *body;
  iq_type *input_types;                       // the body's
  atomic_uchar lockstep_limits[SIZE_BUCKETS]; // by the number of elements in the inputs
} padded;

typedef struct request {
  iq_run *whole;
  iq_run part;
  iq_arena arena;
  iq_tensor **handed; // the prelude's outputs
  iq_view *inputs;    // the body's, for the whole batch
  iq_selection selection;
} request;

// One group's run of the body.
typedef struct turn {
  iq_run run;
  iq_view *inputs;
  iq_tensor **tensors; // those behind the inputs, and then the outputs
} turn;

static size_t prelude_steps(const padded *own) {
  return own->executable.step_count - own->body->step_count;
}

static size_t bucket_of(const padded *own, const iq_view *inputs) {
  size_t elements = 0;
  for (size_t i = 0; i < own->split.model_input_count; i++) {
    elements += (size_t)iq_view_count(&inputs[i]);
  }
  return elements % SIZE_BUCKETS;
}

static size_t lockstep_limit(const iq_executable *executable, const iq_view *inputs) {
  const padded *own = (const padded *)executable;
  const atomic_uchar *limit = &own->lockstep_limits[bucket_of(own, inputs)];
  return (size_t)iq_max(atomic_load_explicit(limit, memory_order_relaxed), 1);
}

// ---- Selections ----

// Where a dense tensor's indices lie in a larger one.
typedef struct window {
  const iq_view *whole;
  iq_view part;
  const int64_t *places[IQ_MAX_RANK]; // null for an axis that is taken whole
  int last_axis;                      // of those that have places, or -1
  bool is_written;                    // from the part to the whole
} window;

static window window_of(const iq_view *whole, const iq_group *group, int batch_axis,
                        unsigned token_axes) {
  window view = {whole, {whole->type, whole->shape}, .last_axis = -1};
  for (int axis = 0; axis < whole->shape.rank; axis++) {
    if (axis == batch_axis || token_axes >> axis & 1) {
      view.places[axis] = axis == batch_axis ? group->sequences : group->tokens;
      view.part.shape.dims[axis] = axis == batch_axis ? group->count : group->length;
      view.last_axis = axis;
    }
  }
  return view;
}

// Returns the end of what it has copied in the part.
static char *copy_window(const window *view, int axis, char *whole, char *part) {
  const iq_shape *shape = &view->whole->shape;
  const int64_t *places = view->places[axis];
  const int64_t count = view->part.shape.dims[axis];
  const size_t stride =
      (size_t)iq_shape_product(shape, axis + 1, shape->rank) * iq_type_size(view->whole->type);
  for (int64_t first = 0, end = 1; first < count; first = end++) {
    char *place = whole + (size_t)(places ? places[first] : first) * stride;
    if (axis < view->last_axis) {
      part = copy_window(view, axis + 1, place, part);
      continue;
    }
    while (places && end < count && places[end] == places[end - 1] + 1) {
      end++;
    }
    const size_t bytes = (size_t)(end - first) * stride;
    memcpy(view->is_written ? place : part, view->is_written ? part : place, bytes);
    part += bytes;
  }
  return part;
}

static iq_status *select_inputs(const padded *own, const request *each, const iq_group *group,
                                const turn *next) {
  for (size_t i = 0; i < own->split.input_count; i++) {
    const iq_body_input *input = &own->split.inputs[i];
    const window view = window_of(&each->inputs[i], group, input->batch_axis, input->token_axes);
    next->inputs[i] = view.part;
    next->inputs[i].data = each->inputs[i].data;
    if (view.last_axis >= 0 && !input->is_shape_only) {
      IQ_TRY(iq_tensor_from_view(&view.part, &next->tensors[i]));
      next->inputs[i].data = next->tensors[i]->view.data;
      copy_window(&view, 0, each->inputs[i].data, next->inputs[i].data);
    }
  }
  return NULL;
}

static iq_status *place_outputs(const padded *own, const request *each, const iq_group *group,
                                iq_tensor *const *results) {
  for (size_t i = 0; i < own->executable.output_count; i++) {
    const int axis = own->split.output_axes[i];
    iq_tensor **output = &each->whole->outputs[i];
    if (axis < 0) {
      *output = *output ? *output : iq_tensor_retain(results[i]);
      continue;
    }
    iq_view whole = {results[i]->view.type, results[i]->view.shape};
    whole.shape.dims[axis] = each->selection.batch;
    IQ_TRY(*output ? NULL : iq_tensor_from_view(&whole, output));
    window view = window_of(&(*output)->view, group, axis, 0);
    if (!iq_shape_equal(&view.part.shape, &results[i]->view.shape)) {
      return iq_error(IQ_INVALID_ARGUMENT, "output %zu is %s for some sequences but must be %s", i,
                      iq_shape_format(&results[i]->view.shape).text,
                      iq_shape_format(&view.part.shape).text);
    }
    view.is_written = true;
    copy_window(&view, 0, (*output)->view.data, results[i]->view.data);
  }
  return NULL;
}

static void add_reports(const padded *own, const iq_step_report *from, bool is_first,
                        iq_step_report *to) {
  for (size_t i = 0; i < own->body->step_count; i++) {
    const iq_step_report earlier = is_first ? (iq_step_report){0} : to[i];
    to[i] = from[i];
    to[i].seconds += earlier.seconds;
    to[i].operations += earlier.operations;
  }
}

// Runs `count` groups in lockstep.
static iq_status *take_turns(const padded *own, const request *each, const iq_group *groups,
                             size_t count, turn *turns) {
  iq_run *runs[IQ_MAX_LOCKSTEP];
  iq_status *status = NULL;
  for (size_t i = 0; i < count; i++) {
    runs[i] = &turns[i].run;
    runs[i]->status = NULL;
    status = status ? status : select_inputs(own, each, &groups[i], &turns[i]);
  }
  if (!status) {
    iq_executable_run(own->body, runs, count);
  }
  for (size_t i = 0; i < count; i++) {
    iq_status_free(status ? runs[i]->status : NULL);
    status = status ? status : runs[i]->status;
    status = status ? status : place_outputs(own, each, &groups[i], runs[i]->outputs);
    for (size_t j = 0; j < own->split.input_count + own->executable.output_count; j++) {
      iq_tensor_drop(&turns[i].tensors[j]);
    }
  }
  return status;
}

static iq_status *run_groups(const padded *own, request *each) {
  const iq_selection *selection = &each->selection;
  const iq_run *whole = each->whole;
  const size_t inputs = own->split.input_count;
  // Only the first of a lockstep is timed.
  const size_t width = whole->reports ? 1 : IQ_MAX_LOCKSTEP;
  iq_step_report *reports =
      whole->reports ? iq_arena_allocate(&each->arena, own->body->step_count, sizeof *reports)
                     : NULL;
  turn turns[IQ_MAX_LOCKSTEP];
  for (turn *next = turns; next < turns + width; next++) {
    next->inputs = iq_arena_allocate(&each->arena, inputs, sizeof(iq_view));
    next->tensors =
        iq_arena_allocate(&each->arena, inputs + own->executable.output_count, sizeof(iq_tensor *));
    IQ_TRY_ALLOCATION(next->inputs && next->tensors && (reports || !whole->reports));
    next->run =
        (iq_run){next->inputs, next->tensors + inputs, whole->stop, reports, .step = whole->step};
  }
  for (size_t first = 0; first < selection->group_count; first += width) {
    const size_t count = (size_t)iq_min((int64_t)width, (int64_t)(selection->group_count - first));
    IQ_TRY(take_turns(own, each, &selection->groups[first], count, turns));
    if (reports) {
      add_reports(own, reports, first == 0, whole->reports + prelude_steps(own));
    }
  }
  return NULL;
}

// ---- Requests ----

static iq_status *start(const padded *own, request *each) {
  const iq_run *whole = each->whole;
  const size_t handed = own->prelude ? own->prelude->output_count : 0;
  each->handed = iq_arena_allocate(&each->arena, handed, sizeof *each->handed);
  each->inputs = iq_arena_allocate(&each->arena, own->split.input_count, sizeof *each->inputs);
  each->part =
      (iq_run){whole->inputs, each->handed, whole->stop, whole->reports, .step = whole->step};
  return each->handed && each->inputs ? NULL : iq_out_of_memory();
}

static iq_status *choose(const padded *own, request *each) {
  const iq_padding_split *split = &own->split;
  for (size_t i = 0; i < split->input_count; i++) {
    const size_t source = split->inputs[i].source;
    const bool is_handed = source >= split->model_input_count;
    iq_view *view = &each->inputs[i];
    *view = is_handed ? each->handed[source - split->model_input_count]->view
                      : each->whole->inputs[source];
    if (is_handed && split->inputs[i].is_shape_only) {
      view->type = own->input_types[i];
      IQ_TRY(iq_shape_from_dims((size_t)iq_view_count(view), view->data, &view->shape));
    }
  }
  return iq_select_tokens(split, each->inputs, &each->arena, &each->selection);
}

// Runs the part of each request that has not failed and has no groups.
static void run_parts(iq_executable *executable, request *requests, size_t count) {
  iq_run *parts[IQ_MAX_LOCKSTEP];
  size_t ready = 0;
  for (request *each = requests; each < requests + count; each++) {
    if (!each->whole->status && each->selection.group_count == 0) {
      parts[ready++] = &each->part;
    }
  }
  if (executable && ready > 0) {
    iq_executable_run(executable, parts, ready);
  }
  for (request *each = requests; each < requests + count; each++) {
    each->whole->status = each->whole->status ? each->whole->status : each->part.status;
  }
}

static void finish(padded *own, request *each) {
  iq_run *whole = each->whole;
  if (!whole->status) {
    const bool is_grouped = each->selection.group_count > 0;
    const size_t limit = is_grouped ? 1 : iq_lockstep_limit(own->body, each->inputs);
    atomic_store_explicit(&own->lockstep_limits[bucket_of(own, whole->inputs)],
                          (unsigned char)limit, memory_order_relaxed);
    whole->status = is_grouped ? run_groups(own, each) : NULL;
  }
  for (size_t i = 0; each->handed && own->prelude && i < own->prelude->output_count; i++) {
    iq_tensor_release(each->handed[i]);
  }
  iq_arena_free(&each->arena);
}

static void run_together(iq_executable *executable, iq_run *const *runs, size_t count) {
  padded *own = (padded *)executable;
  request requests[IQ_MAX_LOCKSTEP];
  for (size_t i = 0; i < count; i++) {
    requests[i] = (request){runs[i]};
    runs[i]->status = start(own, &requests[i]);
  }
  run_parts(own->prelude, requests, count);
  for (request *each = requests; each < requests + count; each++) {
    iq_run *whole = each->whole;
    whole->status = whole->status ? whole->status : choose(own, each);
    each->part =
        (iq_run){each->inputs,        whole->outputs,
                 whole->stop,         whole->reports ? whole->reports + prelude_steps(own) : NULL,
                 .step = whole->step, .destinations = whole->destinations};
  }
  run_parts(own->body, requests, count);
  for (size_t i = 0; i < count; i++) {
    finish(own, &requests[i]);
  }
}

static void release(iq_executable *executable) {
  padded *own = (padded *)executable;
  iq_executable_release(own->prelude);
  iq_executable_release(own->body);
  iq_padding_split_free(&own->split);
  free(own);
}

// Takes the graph, which may be null, out of the split.
static iq_status *add_part(padded *own, iq_graph **graph, const iq_setup *setup,
                           iq_part_compiler *compile, iq_executable **out_part) {
  iq_graph *taken = *graph;
  *graph = NULL;
  IQ_TRY(taken ? compile(taken, setup, out_part) : NULL);
  own->executable.step_count += taken ? (*out_part)->step_count : 0;
  return NULL;
}

static iq_status *add_parts(padded *own, const iq_setup *setup, iq_part_compiler *compile) {
  iq_padding_split *split = &own->split;
  own->input_types = iq_arena_allocate(&split->arena, split->input_count, sizeof(iq_type));
  IQ_TRY_ALLOCATION(own->input_types);
  for (size_t i = 0; i < split->input_count; i++) {
    own->input_types[i] = split->body->inputs[i].value->view.type;
  }
  IQ_TRY(add_part(own, &split->prelude, setup, compile, &own->prelude));
  return add_part(own, &split->body, setup, compile, &own->body);
}

iq_status *iq_padded_compile(iq_padding_split *split, const iq_setup *setup,
                             iq_part_compiler *compile, iq_executable **out_executable) {
  static const iq_device device = {"cpu", .release = release, .run_together = run_together,
                                   .lockstep_limit = lockstep_limit};
  padded *own = malloc(sizeof *own);
  if (!own) {
    iq_padding_split_free(split);
    return iq_out_of_memory();
  }
  *own = (padded){{&device, split->body->output_count}, *split};
  return iq_compile_end(&own->executable, add_parts(own, setup, compile), out_executable);
}
