// The memory plan: where in the arena each result and each step's working memory lies.
#include "devices/plan/binding.h"

// Far above any machine's memory, and far below where sums of offsets could overflow.
#define MAX_ARENA_BYTES ((size_t)1 << 48)

// Only this many of the highest gaps are tried, which keeps binding linear in a wide graph.
enum {
  SEARCHED_GAPS = 128
};

typedef struct iq_temporary {
  iq_block *block;
  const iq_value *value;
  struct iq_temporary *next;
} temporary;

static size_t end_of(const iq_block *block) {
  return block ? block->offset + block->bytes : 0;
}

// The link from above to the block that lies under `higher`, or to the highest.
static iq_block **link_under(iq_binding *binding, iq_block *higher) {
  return higher ? &higher->lower : &binding->highest_block;
}

// The lowest gap that fits, which is also the likeliest to be in cache.
static iq_status *take_block(iq_binding *binding, size_t bytes, iq_block **out_block) {
  bytes = iq_align(bytes);
  iq_block *higher = NULL;
  iq_block *each = binding->highest_block;
  for (int i = 0; each && i < SEARCHED_GAPS; i++, each = each->lower) {
    higher = each->offset - end_of(each->lower) >= bytes ? each : higher;
  }
  iq_block **link = link_under(binding, higher);
  size_t offset = end_of(*link);
  iq_block *block = iq_binding_allocate(binding, 1, sizeof *block);
  if (!block || bytes > MAX_ARENA_BYTES - offset) {
    return iq_out_of_memory();
  }
  *block = (iq_block){offset, bytes, 1, *link, higher};
  if (*link) {
    (*link)->higher = block;
  }
  *link = block;
  binding->arena_bytes = (size_t)iq_max((int64_t)binding->arena_bytes, (int64_t)(offset + bytes));
  *out_block = block;
  return NULL;
}

static void drop_block(iq_binding *binding, iq_block *block) {
  if (block && --block->holders == 0) {
    *link_under(binding, block->higher) = block->lower;
    if (block->lower) {
      block->lower->higher = block->higher;
    }
  }
}

static iq_place place_of(const iq_block *block) {
  return (iq_place){IQ_BASE_ARENA, (ptrdiff_t)block->offset};
}

static iq_status *record(iq_binding *binding, const iq_value *value, const iq_strided *tensor,
                         iq_block *block) {
  iq_storage storage = {*tensor, block};
  binding->stored[value->id] = iq_arena_copy(&binding->current, &storage, 1, sizeof storage);
  return binding->stored[value->id] ? NULL : iq_out_of_memory();
}

iq_status *iq_reserve(iq_binding *binding, size_t bytes, iq_place *out_place) {
  temporary *added = iq_binding_allocate(binding, 1, sizeof *added);
  IQ_TRY_ALLOCATION(added);
  IQ_TRY(take_block(binding, bytes, &added->block));
  added->next = binding->temporaries;
  binding->temporaries = added;
  *out_place = place_of(added->block);
  return NULL;
}

iq_status *iq_reserve_tensor(iq_binding *binding, const iq_value *value, iq_type type,
                             const iq_shape *shape, int inner, iq_strided *out_tensor) {
  iq_place place = {0};
  IQ_TRY(iq_reserve(binding, (size_t)iq_shape_count(shape) * iq_type_size(type), &place));
  *out_tensor = iq_strided_dense(place, type, shape, inner);
  binding->temporaries->value = value;
  return value ? record(binding, value, out_tensor, NULL) : NULL;
}

iq_memo *iq_memo_of(iq_binding *binding, const iq_value *value) {
  iq_memo **memo = &binding->memos[value->id];
  *memo = *memo ? *memo : iq_binding_allocate(binding, 1, sizeof **memo);
  return *memo;
}

iq_status *iq_reserve_copy(iq_binding *binding, const iq_value *value, iq_type type, int inner,
                           iq_strided *out_tensor) {
  const iq_shape *shape = iq_shape_of(binding, value);
  const iq_step *last = iq_plan_of(binding->program, value)->last_reader;
  if (!last || last->index < binding->step->index) {
    return iq_reserve_tensor(binding, NULL, type, shape, inner, out_tensor);
  }
  iq_memo *memo = iq_memo_of(binding, value);
  iq_storage *copy = iq_binding_allocate(binding, 1, sizeof *copy);
  IQ_TRY_ALLOCATION(memo && copy);
  IQ_TRY(take_block(binding, (size_t)iq_shape_count(shape) * iq_type_size(type), &copy->block));
  *out_tensor = copy->tensor = iq_strided_dense(place_of(copy->block), type, shape, inner);
  copy->next = memo->copies;
  memo->copies = copy;
  return NULL;
}

iq_strided iq_output_tensor(iq_binding *binding, const iq_port *port) {
  const iq_graph *graph = binding->program->graph;
  size_t index = (size_t)(port - graph->outputs);
  const iq_view *view = iq_view_of(binding, port->value);
  binding->has_output[index] = true;
  iq_place place = {IQ_BASE_PORTS + graph->input_count + index, 0};
  return iq_strided_dense(place, view->type, &view->shape, IQ_ROW_MAJOR);
}

iq_status *iq_store_within(iq_binding *binding, const iq_value *value, size_t bytes,
                           iq_strided *tensor) {
  iq_block *block = NULL;
  IQ_TRY(take_block(binding, bytes, &block));
  tensor->place = (iq_place){IQ_BASE_ARENA, (ptrdiff_t)block->offset + tensor->place.offset};
  return record(binding, value, tensor, block);
}

// `tensor` has its strides, and gets its place.
static iq_status *store_as(iq_binding *binding, const iq_value *value, iq_strided *tensor) {
  const iq_port *port = iq_plan_of(binding->program, value)->port;
  if (port && iq_strided_is_dense(tensor, IQ_ROW_MAJOR)) {
    tensor->place = iq_output_tensor(binding, port).place;
    return record(binding, value, tensor, NULL);
  }
  return iq_store_within(binding, value, iq_view_bytes(iq_view_of(binding, value)), tensor);
}

iq_status *iq_store(iq_binding *binding, const iq_value *value, int inner, iq_strided *out_tensor) {
  const iq_view *view = iq_view_of(binding, value);
  *out_tensor = iq_strided_dense((iq_place){0}, view->type, &view->shape, inner);
  return store_as(binding, value, out_tensor);
}

iq_status *iq_store_transposed(iq_binding *binding, const iq_value *value, const int *order,
                               iq_strided *out_tensor) {
  iq_strided tensor = {.type = value->view.type, .shape = *iq_shape_of(binding, value)};
  iq_strided_permute(&tensor, order);
  *out_tensor = iq_strided_dense((iq_place){0}, tensor.type, &tensor.shape, IQ_ROW_MAJOR);
  iq_strided_unpermute(out_tensor, order);
  return store_as(binding, value, out_tensor);
}

iq_status *iq_store_rows(iq_binding *binding, const iq_value *value, int inner,
                         iq_strided *out_tensor) {
  const iq_node *concat = iq_plan_of(binding->program, value)->home;
  if (!concat || inner != IQ_CHANNELS_LAST) {
    return iq_store(binding, value, inner, out_tensor);
  }
  iq_storage **whole = &binding->stored[concat->outputs[0]->id];
  if (!*whole) {
    IQ_TRY(iq_store(binding, concat->outputs[0], inner, out_tensor));
  }
  int64_t start = 0;
  for (size_t i = 0; concat->inputs[i] != value; i++) {
    start += iq_shape_of(binding, concat->inputs[i])->dims[inner];
  }
  *out_tensor = (*whole)->tensor;
  iq_strided_slice(out_tensor, inner, start, 1, iq_shape_of(binding, value)->dims[inner]);
  (*whole)->block->holders++;
  return record(binding, value, out_tensor, (*whole)->block);
}

void iq_release_after(iq_binding *binding, const iq_step *step) {
  for (; binding->temporaries; binding->temporaries = binding->temporaries->next) {
    drop_block(binding, binding->temporaries->block);
    if (binding->temporaries->value) {
      binding->stored[binding->temporaries->value->id] = NULL;
    }
  }
  for (const iq_value *value = step->first_release; value;
       value = iq_plan_of(binding->program, value)->next_release) {
    for (iq_memo *memo = binding->memos[value->id]; memo && memo->copies;
         memo->copies = memo->copies->next) {
      drop_block(binding, memo->copies->block);
    }
    if (value->producer && binding->stored[value->id]) {
      drop_block(binding, binding->stored[value->id]->block);
      binding->stored[value->id] = NULL;
    }
  }
}
