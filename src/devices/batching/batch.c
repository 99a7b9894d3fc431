// Copies the inputs of a batch's requests together, and its outputs apart.
#include "devices/batching/batch.h"

#include <stdlib.h>

#include "base/os/thread.h"

// A place in a row-major array of this shape.
typedef struct corner {
  char *data;
  const iq_shape *shape;
} corner;

static corner advance(corner from, int axis, int64_t steps, size_t element_bytes) {
  int64_t stride = iq_shape_product(from.shape, axis + 1, from.shape->rank);
  return (corner){from.data + (size_t)(steps * stride) * element_bytes, from.shape};
}

// Copies the box's axes from `axis` on.
static void copy_box(corner to, corner from, const iq_shape *box, int axis, size_t element_bytes) {
  int64_t inner = iq_shape_product(box, axis + 1, box->rank);
  if (inner == iq_shape_product(to.shape, axis + 1, box->rank) &&
      inner == iq_shape_product(from.shape, axis + 1, box->rank)) {
    memcpy(to.data, from.data, (size_t)(box->dims[axis] * inner) * element_bytes);
    return;
  }
  for (int64_t i = 0; inner > 0 && i < box->dims[axis]; i++) {
    copy_box(advance(to, axis, i, element_bytes), advance(from, axis, i, element_bytes), box,
             axis + 1, element_bytes);
  }
}

static bool is_padded(const iq_batch *batch, const iq_batching_port *port) {
  return port->token_axis >= 0 && batch->length > 0;
}

// ---- Opening and closing ----

static const iq_portion *first_present(const iq_batch *batch) {
  const iq_portion *portion = batch->portions;
  while (!portion->inputs) {
    portion++;
  }
  return portion;
}

iq_status *iq_batch_open(iq_batch *batch, iq_run *run) {
  const iq_batching_plan *plan = &batch->batcher->plan;
  iq_batch_round_up(batch);
  batch->output_count = plan->output_count;
  batch->output_bytes = 0;
  batch->inputs = calloc(plan->input_count, sizeof *batch->inputs);
  batch->results = calloc((batch->count + 1) * plan->output_count, sizeof *batch->results);
  IQ_TRY_ALLOCATION(batch->inputs && batch->results);
  iq_batch_hold(batch);
  for (size_t i = 0; i < plan->input_count; i++) {
    const iq_batching_port *port = &plan->inputs[i];
    iq_view *joined = &batch->inputs[i];
    *joined = first_present(batch)->inputs[i];
    joined->data = NULL;
    if (port->item_axis >= 0) {
      joined->shape.dims[port->item_axis] = batch->items;
    }
    if (is_padded(batch, port)) {
      joined->shape.dims[port->token_axis] = batch->length;
    }
  }
  iq_batch_let_go(batch);
  run->inputs = batch->inputs;
  run->outputs = iq_batch_results(batch, batch->count);
  run->batch = batch;
  return NULL;
}

void iq_batch_close(iq_batch *batch) {
  for (size_t i = 0; batch->results && i < (batch->count + 1) * batch->output_count; i++) {
    iq_tensor_release(batch->results[i]);
  }
  free((void *)batch->results);
  free(batch->inputs);
}

// ---- Inputs ----

bool iq_batch_withdraw(iq_batch *batch, size_t index) {
  if (!iq_mutex_try_lock(&batch->lock)) {
    return false;
  }
  batch->portions[index].inputs = NULL;
  iq_mutex_unlock(&batch->lock);
  return true;
}

void iq_batch_hold(iq_batch *batch) {
  if (batch) {
    iq_mutex_lock(&batch->lock);
  }
}

void iq_batch_let_go(iq_batch *batch) {
  if (batch) {
    iq_mutex_unlock(&batch->lock);
  }
}

// Copies the first `count` items of an input, and returns the place after them.
static corner put_items(corner to, const iq_view *from, int axis, int64_t count) {
  size_t element_bytes = iq_type_size(from->type);
  iq_shape box = from->shape;
  box.dims[axis] = count;
  copy_box(to, (corner){from->data, &from->shape}, &box, 0, element_bytes);
  return advance(to, axis, count, element_bytes);
}

// Filler repeats a real item, since made-up data could be an error, such as a division by zero.
static corner put_filler(corner to, const iq_view *from, int axis, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    to = put_items(to, from, axis, 1);
  }
  return to;
}

void iq_batch_gather(const iq_batch *batch, size_t input, void *to) {
  const iq_batching_port *port = &batch->batcher->plan.inputs[input];
  const iq_view *joined = &batch->inputs[input];
  const iq_view *filler = &first_present(batch)->inputs[input];
  const int axis = port->item_axis;
  if (axis < 0) {
    memcpy(to, filler->data, iq_view_bytes(joined));
    return;
  }
  if (is_padded(batch, port)) {
    memset(to, 0, iq_view_bytes(joined));
  }
  corner next = {to, &joined->shape};
  int64_t spare = batch->items;
  for (const iq_portion *portion = batch->portions; portion < batch->portions + batch->count;
       portion++) {
    next = portion->inputs ? put_items(next, &portion->inputs[input], axis, portion->items)
                           : put_filler(next, filler, axis, portion->items);
    spare -= portion->items;
  }
  put_filler(next, filler, axis, spare);
}

static iq_batch_span *repeat_span(iq_batch_span *to, iq_batch_span span, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    *to++ = span;
  }
  return to;
}

size_t iq_batch_spans(const iq_batch *batch, size_t input, iq_batch_span *out_spans) {
  const iq_batching_port *port = &batch->batcher->plan.inputs[input];
  const iq_view *joined = &batch->inputs[input];
  if (port->item_axis < 0 || is_padded(batch, port) ||
      iq_shape_product(&joined->shape, 0, port->item_axis) != 1) {
    return 0;
  }
  const iq_batch_span filler = {first_present(batch)->inputs[input].data,
                                iq_view_bytes(joined) / (size_t)batch->items};
  iq_batch_span *next = out_spans;
  int64_t spare = batch->items;
  for (const iq_portion *portion = batch->portions; portion < batch->portions + batch->count;
       portion++) {
    if (portion->inputs) {
      const iq_view *own = &portion->inputs[input];
      *next++ = (iq_batch_span){own->data, iq_view_bytes(own)};
    } else {
      next = repeat_span(next, filler, portion->items);
    }
    spare -= portion->items;
  }
  return (size_t)(repeat_span(next, filler, spare) - out_spans);
}

// ---- Outputs ----

// A provider or a helper may give any shape.
static bool can_split(const iq_batch *batch, const iq_batching_port *port, const iq_shape *shape) {
  if (port->item_axis < 0) {
    return true;
  }
  return port->item_axis < shape->rank && shape->dims[port->item_axis] % batch->items == 0 &&
         (!is_padded(batch, port) ||
          (port->token_axis < shape->rank && shape->dims[port->token_axis] == batch->length));
}

// The items from `first` on are the portion's.
static iq_status *cut(const iq_batch *batch, const iq_batching_port *port, const iq_view *joined,
                      const iq_portion *portion, int64_t first, iq_tensor **out_tensor) {
  if (port->item_axis < 0) {
    return iq_tensor_from_view(joined, out_tensor);
  }
  size_t element_bytes = iq_type_size(joined->type);
  int64_t per_item = joined->shape.dims[port->item_axis] / batch->items;
  iq_view own = {joined->type, joined->shape};
  own.shape.dims[port->item_axis] = portion->items * per_item;
  if (is_padded(batch, port)) {
    own.shape.dims[port->token_axis] = portion->length;
  }
  IQ_TRY(iq_tensor_from_view(&own, out_tensor));
  corner from = advance((corner){joined->data, &joined->shape}, port->item_axis, first * per_item,
                        element_bytes);
  copy_box((corner){(*out_tensor)->view.data, &own.shape}, from, &own.shape, 0, element_bytes);
  return NULL;
}

iq_status *iq_batch_split(iq_batch *batch, size_t output, const iq_view *joined) {
  const iq_batching_port *port = &batch->batcher->plan.outputs[output];
  if (!can_split(batch, port, &joined->shape)) {
    return iq_error(IQ_INVALID_MODEL, "an output of the shape %s does not hold the joined items",
                    iq_shape_format(&joined->shape).text);
  }
  batch->output_bytes += iq_view_bytes(joined);
  int64_t first = 0;
  for (size_t i = 0; i < batch->count; first += batch->portions[i++].items) {
    iq_tensor **result = &iq_batch_results(batch, i)[output];
    IQ_TRY(cut(batch, port, joined, &batch->portions[i], first, result));
    iq_normalize_bools(joined->type, (*result)->view.data, iq_view_count(&(*result)->view));
  }
  return NULL;
}

// ---- Devices that take only tensors ----

static iq_status *join_inputs(iq_batch *batch, iq_tensor **tensors, iq_view *views) {
  size_t count = batch->batcher->plan.input_count;
  for (size_t i = 0; i < count; i++) {
    IQ_TRY(iq_tensor_from_view(&batch->inputs[i], &tensors[i]));
    views[i] = tensors[i]->view;
  }
  iq_batch_hold(batch);
  for (size_t i = 0; i < count; i++) {
    iq_batch_gather(batch, i, views[i].data);
  }
  iq_batch_let_go(batch);
  return NULL;
}

iq_status *iq_batch_run_joined(iq_executable *executable, iq_run *run) {
  iq_batch *batch = run->batch;
  size_t count = batch->batcher->plan.input_count;
  iq_view *views = calloc(count, sizeof(iq_view) + sizeof(iq_tensor *));
  IQ_TRY_ALLOCATION(views);
  iq_tensor **tensors = (iq_tensor **)(views + count);
  iq_run whole = *run;
  whole.inputs = views;
  whole.batch = NULL;
  whole.status = join_inputs(batch, tensors, views);
  if (!whole.status) {
    iq_executable_run(executable, (iq_run *[]){&whole}, 1);
  }
  for (size_t i = 0; i < batch->output_count; i++) {
    whole.status = whole.status ? whole.status : iq_batch_split(batch, i, &whole.outputs[i]->view);
    iq_tensor_drop(&whole.outputs[i]);
  }
  for (size_t i = 0; i < count; i++) {
    iq_tensor_release(tensors[i]);
  }
  free(views);
  run->has_lost_device = whole.has_lost_device;
  return whole.status;
}
