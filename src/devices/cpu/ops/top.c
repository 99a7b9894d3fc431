// TopK. Elements that beat the worst one kept so far are put in their places, or if many are
// wanted, sorted in batches and merged with those.
#include "devices/cpu/elementwise/recipe.h"
#include "devices/cpu/lower.h"
#include "ops/core/rank.h"

enum {
  MOST_INSERTED = 64,
  // Elements moved between two looks for a reason to stop.
  POLLED_ELEMENTS = 1 << 14,
};

// A unit is one row.
typedef struct top_action {
  iq_action base;
  iq_math_kernel *read_keys;
  iq_placed_rows input;
  iq_placed_rows values;
  iq_placed_rows indices; // may have no place
  int64_t length;
  int64_t wanted;
  int64_t flip; // all ones if the smallest are wanted
  int size;
} top_action;

// Each list has room for as many as are wanted.
typedef struct selection {
  const iq_task *task;
  iq_candidate *kept; // best first
  iq_candidate *fresh;
  iq_candidate *spare;
  int64_t kept_count;
  int64_t fresh_count;
} selection;

static void swap(iq_candidate **a, iq_candidate **b) {
  iq_candidate *held = *a;
  *a = *b;
  *b = held;
}

static bool stops_after(const iq_task *task, int64_t elements) {
  return elements % POLLED_ELEMENTS == 0 && iq_task_stops(task);
}

// What is left of two sorted lists.
typedef struct sources {
  const iq_candidate *a;
  const iq_candidate *a_end;
  const iq_candidate *b;
  const iq_candidate *b_end;
} sources;

// Writes the best `count`, and returns the rest. Among equals, those of `a` come first. Which list
// is next cannot be foreseen, so no branch depends on it.
static inline sources merge_some(iq_candidate *to, int64_t count, sources from) {
  const iq_candidate *end = to + count;
  for (; to < end && from.a < from.a_end && from.b < from.b_end; to++) {
    ptrdiff_t takes_b = from.b->key > from.a->key;
    const iq_candidate *const both[] = {from.a, from.b};
    *to = *both[takes_b];
    from.a += 1 - takes_b;
    from.b += takes_b;
  }
  for (; to < end && from.a < from.a_end; to++) {
    *to = *from.a++;
  }
  for (; to < end; to++) {
    *to = *from.b++;
  }
  return from;
}

// Fills the spare list from `start` up to `end`. This and the next two give false if the run was
// stopped.
static inline bool merge(const selection *at, int64_t start, int64_t end, sources from) {
  while (start < end) {
    int64_t count = iq_min(end - start, POLLED_ELEMENTS);
    from = merge_some(at->spare + start, count, from);
    start += count;
    if (stops_after(at->task, start)) {
      return false;
    }
  }
  return true;
}

static bool absorb_batch(selection *at, int64_t wanted) {
  int64_t count = at->fresh_count;
  for (int64_t width = 1; width < count; width *= 2) {
    for (int64_t start = 0; start < count; start += 2 * width) {
      const iq_candidate *middle = at->fresh + iq_min(start + width, count);
      int64_t end = iq_min(start + 2 * width, count);
      if (!merge(at, start, end, (sources){at->fresh + start, middle, middle, at->fresh + end})) {
        return false;
      }
    }
    swap(&at->fresh, &at->spare);
  }
  const sources both = {at->kept, at->kept + at->kept_count, at->fresh, at->fresh + count};
  at->kept_count = iq_min(at->kept_count + count, wanted);
  at->fresh_count = 0;
  bool is_done = merge(at, 0, at->kept_count, both);
  swap(&at->kept, &at->spare);
  return is_done;
}

static bool admit(selection *at, int64_t wanted, iq_candidate newcomer) {
  if (wanted > MOST_INSERTED) {
    at->fresh[at->fresh_count++] = newcomer;
    return at->fresh_count < wanted || absorb_batch(at, wanted);
  }
  at->kept_count += at->kept_count < wanted;
  iq_candidate *place = at->kept + at->kept_count - 1;
  for (; place > at->kept && place[-1].key < newcomer.key; place--) {
    *place = place[-1];
  }
  *place = newcomer;
  return true;
}

// Null if the run was stopped.
static const iq_candidate *select_best(const iq_task *task, char *row) {
  const top_action *action = (const top_action *)task->action;
  iq_candidate *lists = (iq_candidate *)task->scratch;
  selection at = {task, lists, lists + action->wanted, lists + 2 * action->wanted};
  const int64_t wanted = action->wanted;
  const int64_t flip = action->flip;
  int64_t worst = 0;
  for (int64_t done = 0; done < action->length; done += IQ_CHUNK) {
    if (iq_task_stops(task)) {
      return NULL;
    }
    _Alignas(IQ_ALIGNMENT) int64_t keys[IQ_CHUNK];
    int64_t count = iq_min(IQ_CHUNK, action->length - done);
    iq_rows from = {row + done * action->size};
    action->read_keys(&(iq_math){0}, (iq_rows){(char *)keys}, from, from, 1, count);
    for (int64_t i = 0; i < count; i++) {
      while (at.kept_count == wanted && i < count && (keys[i] ^ flip) <= worst) {
        i++;
      }
      if (i < count) {
        if (!admit(&at, wanted, (iq_candidate){keys[i] ^ flip, done + i})) {
          return NULL;
        }
        worst = at.kept_count == wanted ? at.kept[wanted - 1].key : worst;
      }
    }
  }
  return absorb_batch(&at, wanted) ? at.kept : NULL;
}

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const top_action *action = (const top_action *)task->action;
  int size = action->size;
  for (int64_t unit = begin; unit < end; unit++) {
    char *row = iq_rows_from(task->frame, action->input, unit).data;
    char *values = iq_rows_from(task->frame, action->values, unit).data;
    int64_t *indices = (int64_t *)iq_rows_from(task->frame, action->indices, unit).data;
    const iq_candidate *best = select_best(task, row);
    for (int64_t i = 0; i < action->wanted; i++) {
      if (!best || stops_after(task, i + 1)) {
        return;
      }
      iq_copy_slice(values + i * size, row + best[i].index * size, (size_t)size);
      if (indices) {
        indices[i] = best[i].index;
      }
    }
  }
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  const iq_call *call = iq_call_of(binding, node);
  int axis = 0;
  IQ_TRY(iq_top_axis(call, &axis));
  if (iq_view_count(call->outputs[0]) == 0) {
    return iq_bind_reference_step(binding, step);
  }
  iq_strided tensor;
  IQ_TRY(iq_read(binding, node->inputs[0], IQ_ROWS, axis, &tensor));
  top_action action = {{work},
                       iq_find_loop(iq_kernels_of(binding->program), "Key", tensor.type),
                       iq_rows_of(&tensor, axis),
                       .length = tensor.shape.dims[axis],
                       .wanted = call->outputs[0]->shape.dims[axis],
                       .flip = iq_top_takes_largest(node->attributes) ? 0 : -1,
                       .size = iq_strided_size(&tensor)};
  action.base.units = iq_shape_count(&tensor.shape) / action.length;
  action.base.cycles = action.base.units * (2 * action.length + 100 * action.wanted);
  action.base.scratch_bytes = 3 * (size_t)action.wanted * sizeof(iq_candidate);
  for (size_t i = 0; i < node->output_count; i++) {
    IQ_TRY(iq_store(binding, node->outputs[i], axis, &tensor));
    *(i == 0 ? &action.values : &action.indices) = iq_rows_of(&tensor, axis);
  }
  return iq_add_action(binding, &action.base, sizeof action);
}

iq_status *iq_lower_top(iq_program *program, iq_node *node) {
  if (!iq_find_loop(iq_kernels_of(program), "Key", node->inputs[0]->view.type)) {
    return iq_decline(node, "there is no kernel for its type");
  }
  return iq_step_create_plain(program, node, "top k", bind);
}
