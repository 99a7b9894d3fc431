#include "runtime/outputs.h"

#include <stdlib.h>

#include "runtime/state.h"

// The memory of an input or of a destination.
typedef struct span {
  uintptr_t start;
  uintptr_t end;
  size_t port;
  bool is_output;
} span;

static const char *name_of(const iq_model *model, size_t output) {
  const iq_port *port = &model->signature->outputs[output];
  return port->name_count ? port->names[0] : "";
}

static iq_status *check_output(const iq_model *model, size_t index, const iq_output *given,
                               const iq_outputs *outputs) {
  iq_type type = model->signature->outputs[index].value->view.type;
  iq_view *view = &outputs->destinations[index].view;
  if (outputs->state && iq_state_takes_output(outputs->state, index)) {
    return iq_error(IQ_INVALID_ARGUMENT, "the state takes this output");
  }
  if (iq_type_holds_tensors(type)) {
    return iq_error(IQ_INVALID_ARGUMENT, "only numbers can be written there, and this is %s",
                    iq_type_name(type));
  }
  if (given->type != type) {
    return iq_error(IQ_INVALID_ARGUMENT, "it is %s but the result is %s",
                    iq_type_size(given->type) ? iq_type_name(given->type) : "of no type",
                    iq_type_name(type));
  }
  if (given->rank && !given->dims) {
    return iq_error(IQ_INVALID_ARGUMENT, "its dims are null");
  }
  IQ_TRY(iq_shape_from_dims(given->rank, given->dims, &view->shape));
  if (!given->data && iq_view_count(view) > 0) {
    return iq_error(IQ_INVALID_ARGUMENT, "its data is null");
  }
  bool is_aligned = ((uintptr_t)given->data & (iq_type_size(type) - 1)) == 0;
  view->type = type;
  view->data = is_aligned && iq_view_count(view) > 0 ? given->data : NULL;
  outputs->memory[index] = given->data;
  return NULL;
}

static int compare_spans(const void *left, const void *right) {
  const span *a = left;
  const span *b = right;
  return a->start != b->start ? (a->start > b->start) - (a->start < b->start)
                              : a->is_output - b->is_output;
}

// The first `count` spans overlap. A device gets a destination among them only if there is nothing
// else but the same array as an input.
static iq_status *resolve_overlap(const iq_model *model, const span *spans, size_t count,
                                  const iq_view *inputs, iq_destination *destinations) {
  if (count == 2 && !spans[0].is_output && spans[1].is_output) {
    const iq_view *input = &inputs[spans[0].port];
    iq_destination *own = &destinations[spans[1].port];
    if (own->view.data == input->data && own->view.type == input->type &&
        iq_shape_equal(&own->view.shape, &input->shape)) {
      own->input = (ptrdiff_t)spans[0].port;
      return NULL;
    }
  }
  const span *earlier = NULL;
  for (const span *own = spans; own < spans + count; own++) {
    if (own->is_output && earlier && earlier->end > own->start) {
      return iq_error(IQ_INVALID_ARGUMENT, "the memory for outputs \"%s\" and \"%s\" overlaps",
                      name_of(model, earlier->port), name_of(model, own->port));
    }
    if (own->is_output) {
      destinations[own->port].view.data = NULL;
      earlier = own;
    }
  }
  return NULL;
}

static size_t add_span(span *spans, size_t count, const iq_view *view, const void *data,
                       size_t port, bool is_output) {
  size_t bytes = iq_view_bytes(view);
  spans[count] = (span){(uintptr_t)data, (uintptr_t)data + bytes, port, is_output};
  return count + (bytes > 0);
}

static iq_status *find_overlaps(const iq_model *model, const iq_view *inputs,
                                const iq_outputs *outputs, span *spans) {
  size_t count = 0;
  for (size_t i = 0; i < model->signature->input_count; i++) {
    if (!outputs->state || !outputs->state->held[i]) {
      count = add_span(spans, count, &inputs[i], inputs[i].data, i, false);
    }
  }
  for (size_t i = 0; i < model->signature->output_count; i++) {
    if (outputs->memory[i]) {
      count = add_span(spans, count, &outputs->destinations[i].view, outputs->memory[i], i, true);
    }
  }
  qsort(spans, count, sizeof *spans, compare_spans);
  for (size_t first = 0, next; first < count; first = next) {
    uintptr_t end = spans[first].end;
    for (next = first + 1; next < count && spans[next].start < end; next++) {
      end = spans[next].end > end ? spans[next].end : end;
    }
    IQ_TRY(next - first > 1
               ? resolve_overlap(model, spans + first, next - first, inputs, outputs->destinations)
               : NULL);
  }
  return NULL;
}

iq_status *iq_outputs_match(const iq_model *variant, const iq_job *job, const iq_view *inputs,
                            iq_outputs *outputs) {
  size_t count = variant->signature->output_count;
  outputs->destinations =
      calloc(1, count * (sizeof(iq_destination) + sizeof(void *)) +
                    (variant->signature->input_count + count + 1) * sizeof(span));
  if (!outputs->destinations) {
    return iq_out_of_memory();
  }
  outputs->memory = (void **)(outputs->destinations + count);
  for (size_t i = 0; i < count; i++) {
    outputs->destinations[i].input = -1;
    iq_status *status = job->outputs[i].type == IQ_TYPE_NONE
                            ? NULL
                            : check_output(variant, i, &job->outputs[i], outputs);
    if (status) {
      return iq_status_annotate(status, "the memory for output \"%s\"", name_of(variant, i));
    }
  }
  return find_overlaps(variant, inputs, outputs, (span *)(outputs->memory + count));
}

void iq_outputs_attach(const iq_outputs *outputs, iq_run *run) {
  run->carry = outputs->state ? &outputs->state->carry : NULL;
  run->destinations = outputs->destinations;
}

static bool needs_copy(const iq_destination *destination) {
  return destination->view.type != IQ_TYPE_NONE && !destination->is_written;
}

// A scalar fits one element under any number of axes, as it does in an input.
static iq_status *copy_to_destinations(const iq_outputs *outputs, const iq_model *model,
                                       iq_tensor **results) {
  size_t count = model->signature->output_count;
  for (size_t i = 0; i < count; i++) {
    const iq_shape *given = &outputs->destinations[i].view.shape;
    const iq_shape *shape = needs_copy(&outputs->destinations[i]) ? &results[i]->view.shape : given;
    if (!iq_shape_equal(given, shape) && (shape->rank > 0 || iq_shape_count(given) != 1)) {
      return iq_error(IQ_INVALID_ARGUMENT,
                      "the memory for output \"%s\" has the shape %s but the result is %s",
                      name_of(model, i), iq_shape_format(given).text, iq_shape_format(shape).text);
    }
  }
  for (size_t i = 0; i < count; i++) {
    if (needs_copy(&outputs->destinations[i]) && outputs->memory[i]) {
      memcpy(outputs->memory[i], results[i]->view.data, iq_view_bytes(&results[i]->view));
    }
    if (outputs->destinations[i].view.type != IQ_TYPE_NONE) {
      iq_tensor_drop(&results[i]);
    }
  }
  return NULL;
}

// A profile leaves the state as it was.
static iq_status *deliver(const iq_outputs *outputs, const iq_model *variant, iq_tensor **results,
                          bool is_profile) {
  IQ_TRY(outputs->state ? iq_state_take_outputs(outputs->state, results) : NULL);
  iq_scalars_unsqueeze(&outputs->scalar_axes, variant->scalar_reach, results,
                       variant->signature->output_count);
  IQ_TRY(outputs->destinations ? copy_to_destinations(outputs, variant, results) : NULL);
  if (outputs->state && !is_profile) {
    iq_state_commit(outputs->state);
  }
  return NULL;
}

void iq_outputs_deliver(const iq_outputs *outputs, const iq_model *variant, iq_run *run) {
  if (run->status) {
    return;
  }
  run->status = deliver(outputs, variant, run->outputs, run->reports != NULL);
  for (size_t i = 0; run->status && i < variant->signature->output_count; i++) {
    iq_tensor_drop(&run->outputs[i]);
  }
}

void iq_outputs_free(iq_outputs *outputs) {
  if (outputs->state) {
    iq_state_end_claim(outputs->state);
  }
  free(outputs->destinations);
  outputs->state = NULL;
  outputs->destinations = NULL;
}
