// Decides which requests fit in one batch.
#include "base/sizes.h"
#include "devices/batching/batch.h"

enum {
  // Of a batch's inputs and outputs together. Larger requests keep a device busy on their own.
  MOST_BATCH_BYTES = 64 << 20,
  LOWER_LIMIT_SECONDS = 60,
  // Inputs without items are compared under the scheduler's lock.
  MOST_COMPARED_BYTES = 4096,
  // Padding at most doubles a request's tokens, unless they are this few.
  FREE_LENGTH = 32,
};

static int64_t bytes_with_items(const iq_batching_plan *plan, const iq_view *inputs) {
  size_t bytes = 0;
  for (size_t i = 0; i < plan->input_count; i++) {
    bytes += plan->inputs[i].item_axis >= 0 ? iq_view_bytes(&inputs[i]) : 0;
  }
  return (int64_t)bytes;
}

iq_portion iq_batcher_portion(const iq_batcher *batcher, const iq_view *inputs) {
  const iq_batching_plan *plan = &batcher->plan;
  int64_t items = iq_batching_count_items(plan, inputs);
  if (items == 0 || items >= IQ_MOST_JOINED) {
    return (iq_portion){inputs};
  }
  return (iq_portion){inputs, items, iq_batching_paddable_length(plan, inputs),
                      bytes_with_items(plan, inputs) / items};
}

// ---- Memory ----

static int64_t most_input_bytes(const iq_batcher *batcher) {
  int64_t bytes = (int64_t)(MOST_BATCH_BYTES / (1.0 + atomic_load(&batcher->output_ratio)));
  int64_t until = atomic_load(&batcher->lower_until);
  return until && iq_nanoseconds() < until ? iq_min(bytes, atomic_load(&batcher->lower_limit))
                                           : bytes;
}

static int64_t room_for(const iq_spec *spec, int64_t bytes, int64_t item_bytes) {
  return iq_min(spec->batch, bytes / iq_max(item_bytes, 1));
}

int64_t iq_batcher_room(const iq_batcher *batcher, const iq_spec *spec, int64_t item_bytes) {
  return room_for(spec, most_input_bytes(batcher), item_bytes);
}

void iq_batcher_learn(iq_batcher *batcher, const iq_run *run) {
  int64_t input_bytes = bytes_with_items(&batcher->plan, run->inputs);
  iq_code code = iq_status_code(run->status);
  // A batch has no deadline, so it times out only at a helper's stall limit.
  if (run->batch && (code == IQ_OUT_OF_MEMORY || code == IQ_TIMED_OUT)) {
    atomic_store(&batcher->lower_limit, input_bytes / 2);
    atomic_store(&batcher->lower_until,
                 iq_nanoseconds() + (int64_t)LOWER_LIMIT_SECONDS * IQ_SECOND);
  }
  if (run->status || input_bytes == 0) {
    return;
  }
  size_t output_bytes = run->batch ? run->batch->output_bytes : 0;
  for (size_t i = 0; !run->batch && i < batcher->plan.output_count; i++) {
    output_bytes += iq_view_bytes(&run->outputs[i]->view);
  }
  atomic_store(&batcher->output_ratio, (float)output_bytes / (float)input_bytes);
}

// ---- Filling a batch ----

void iq_batch_start(iq_batch *batch, iq_batcher *batcher, const iq_spec *spec,
                    const iq_portion *first) {
  batch->batcher = batcher;
  batch->spec = spec;
  batch->count = 1;
  batch->items = first->items;
  batch->item_bytes = first->item_bytes;
  batch->shortest = batch->length = first->length;
  batch->most_bytes = most_input_bytes(batcher);
  batch->portions[0] = *first;
}

static bool is_alike(const iq_batching_port *port, bool pads, const iq_view *a, const iq_view *b) {
  bool alike = a->shape.rank == b->shape.rank;
  for (int axis = 0; alike && axis < a->shape.rank; axis++) {
    alike = a->shape.dims[axis] == b->shape.dims[axis] || axis == port->item_axis ||
            (pads && axis == port->token_axis);
  }
  if (!alike || port->item_axis >= 0 || a->data == b->data) {
    return alike;
  }
  size_t bytes = iq_view_bytes(a);
  return bytes <= MOST_COMPARED_BYTES && memcmp(a->data, b->data, bytes) == 0;
}

bool iq_batch_add(iq_batch *batch, const iq_portion *portion) {
  const iq_batching_plan *plan = &batch->batcher->plan;
  int64_t item_bytes = iq_max(batch->item_bytes, portion->item_bytes);
  int64_t shortest = iq_min(batch->shortest, portion->length);
  int64_t length = iq_max(batch->length, portion->length);
  bool pads = length > 0;
  bool fits = portion->items > 0 && pads == (shortest > 0) &&
              length <= iq_max(2 * shortest, FREE_LENGTH) &&
              batch->items + portion->items <= room_for(batch->spec, batch->most_bytes, item_bytes);
  for (size_t i = 0; fits && i < plan->input_count; i++) {
    fits = is_alike(&plan->inputs[i], pads, &batch->portions[0].inputs[i], &portion->inputs[i]);
  }
  if (fits) {
    batch->portions[batch->count++] = *portion;
    batch->items += portion->items;
    batch->item_bytes = item_bytes;
    batch->shortest = shortest;
    batch->length = length;
  }
  return fits;
}

bool iq_batch_is_full(const iq_batch *batch) {
  return batch->items >= room_for(batch->spec, batch->most_bytes, batch->item_bytes);
}

// To 2, 3, 4, 6, 8, 12 and so on, so that less than a third is filler.
void iq_batch_round_up(iq_batch *batch) {
  if (batch->spec->rounds_batches) {
    int64_t step = iq_max((INT64_C(1) << (63 - __builtin_clzll((uint64_t)batch->items))) / 2, 1);
    batch->items = iq_min(iq_round_up(batch->items, step),
                          room_for(batch->spec, batch->most_bytes, batch->item_bytes));
  }
}
