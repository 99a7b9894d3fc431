#include "joining.h"

#include <inttypes.h>
#include <math.h>

#include "graph/print.h"
#include "passes/passes.h"

// The passes round differently, and so does an attention that sums more keys.
static const double TOLERANCE = 1e-5;

void joining_views(iq_tensor *const *request, size_t count, iq_view *out_views) {
  for (size_t i = 0; i < count; i++) {
    out_views[i] = request[i]->view;
  }
}

void joining_release(joining_requests requests) {
  for (int i = 0; i < JOINING_REQUESTS * JOINING_MAX_PORTS; i++) {
    iq_tensor_drop(&requests[i / JOINING_MAX_PORTS][i % JOINING_MAX_PORTS]);
  }
}

static bool run(iq_model *model, iq_tensor *const *inputs, iq_tensor **outputs) {
  const size_t count = iq_model_signature(model)->input_count;
  iq_input arrays[JOINING_MAX_PORTS];
  for (size_t i = 0; i < count; i++) {
    arrays[i] = test_as_input(NULL, inputs[i]);
  }
  return test_code(iq_model_run(model, &(iq_job){arrays, count}, outputs)) == IQ_OK;
}

// Where an element of a part lies in the whole, if the part begins at `first` along `item_axis`.
static int64_t locate(const iq_shape *whole, const iq_shape *part, int item_axis, int64_t first,
                      int64_t element) {
  int64_t place = 0;
  int64_t stride = 1;
  for (int axis = part->rank - 1; axis >= 0; axis--) {
    place += stride * (element % part->dims[axis] + (axis == item_axis ? first : 0));
    element /= part->dims[axis];
    stride *= whole->dims[axis];
  }
  return place;
}

static iq_shape joined_shape(joining_requests parts, size_t index, iq_batching_port port,
                             int64_t length) {
  iq_shape shape = parts[0][index]->view.shape;
  for (int i = 1; port.item_axis >= 0 && i < JOINING_REQUESTS; i++) {
    shape.dims[port.item_axis] += parts[i][index]->view.shape.dims[port.item_axis];
  }
  if (length > 0 && port.token_axis >= 0) {
    shape.dims[port.token_axis] = length;
  }
  return shape;
}

static iq_tensor *join(joining_requests requests, size_t index, iq_batching_port port,
                       int64_t length) {
  const iq_view view = {requests[0][index]->view.type, joined_shape(requests, index, port, length)};
  const size_t size = iq_type_size(view.type);
  iq_tensor *whole = NULL;
  assert_ok(iq_tensor_from_view(&view, &whole));
  memset(whole->view.data, 0, iq_view_bytes(&view));
  for (int64_t request = 0, first = 0; request < JOINING_REQUESTS; request++) {
    iq_tensor **part = &requests[request][index];
    if (port.item_axis < 0 && request > 0) {
      iq_tensor_drop(part);
      *part = iq_tensor_retain(requests[0][index]);
    }
    const iq_view *own = &(*part)->view;
    for (int64_t i = 0; i < iq_view_count(own); i++) {
      memcpy((char *)whole->view.data +
                 size * locate(&view.shape, &own->shape, port.item_axis, first, i),
             (const char *)own->data + size * i, size);
    }
    first += port.item_axis >= 0 ? own->shape.dims[port.item_axis] : 0;
  }
  return whole;
}

static bool agrees(const iq_view *whole, joining_requests results, size_t index,
                   iq_batching_port port, int64_t length) {
  const iq_shape expected = joined_shape(results, index, port, length);
  bool is_equal = iq_shape_equal(&whole->shape, &expected);
  for (int64_t request = 0, first = 0; is_equal && request < JOINING_REQUESTS; request++) {
    const iq_view *own = &results[request][index]->view;
    for (int64_t i = 0; is_equal && i < iq_view_count(own); i++) {
      const double a = iq_view_float(own, i);
      const double b =
          iq_view_float(whole, locate(&expected, &own->shape, port.item_axis, first, i));
      is_equal = a == b || (isnan(a) && isnan(b)) || fabs(a - b) <= TOLERANCE * (1 + fabs(a));
    }
    first += port.item_axis >= 0 ? own->shape.dims[port.item_axis] : 0;
  }
  return is_equal;
}

static iq_model *compile(const iq_graph *graph, bool optimizes) {
  iq_graph *copy = NULL;
  assert_ok(iq_graph_duplicate(graph, true, &copy));
  assert_ok(optimizes ? iq_optimize(copy) : NULL);
  iq_model *model = test_compile(copy, "reference");
  iq_graph_release(copy);
  return model;
}

static bool has_dynamic_input(const iq_graph *graph) {
  bool has = false;
  for (size_t i = 0; i < graph->input_count; i++) {
    has = has || iq_view_count(&graph->inputs[i].value->view) < 0;
  }
  return has;
}

// Releases the model.
static bool run_each(iq_model *model, joining_requests requests, joining_requests results) {
  bool succeeds = true;
  for (int i = 0; succeeds && i < JOINING_REQUESTS; i++) {
    succeeds = run(model, requests[i], results[i]);
  }
  iq_model_release(model);
  return succeeds;
}

bool joining_check(const iq_graph *graph, bool may_widen, const iq_batching_plan *plan,
                   joining_requests requests, int64_t length, uint64_t seed) {
  joining_requests results = {{NULL}};
  joining_requests joined = {{NULL}}; // the inputs, and then the outputs
  for (size_t i = 0; i < plan->input_count; i++) {
    joined[0][i] = join(requests, i, plan->inputs[i], length);
  }
  bool succeeds = run_each(compile(graph, false), requests, results);
  // The passes may take out a Reshape that would have failed for a dynamic size.
  const iq_graph *compiled = plan->widened ? plan->widened : graph;
  if (!succeeds && may_widen) {
    joining_release(results);
    succeeds =
        run_each(compile(has_dynamic_input(graph) ? compiled : graph, true), requests, results);
  }
  iq_model *joint = compile(compiled, may_widen);
  bool is_right = run(joint, joined[0], joined[1]) == succeeds;
  for (size_t i = 0; is_right && succeeds && i < plan->output_count; i++) {
    is_right = agrees(&joined[1][i]->view, results, i, plan->outputs[i], length);
  }
  if (!is_right) {
    iq_graph_print(graph, stderr);
    fail_msg("seed %" PRIu64 ": the joined run differs; the lone ones %s", seed,
             succeeds ? "succeed" : "fail");
  }
  joining_release(results);
  joining_release(joined);
  iq_model_release(joint);
  return succeeds;
}
