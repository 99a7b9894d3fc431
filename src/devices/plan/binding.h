// A program's memory plan for one set of input shapes, beside which a device keeps the actions that
// its steps add. One thread holds a binding at a time. Binding again reuses its memory, so after
// warm-up a new shape allocates nothing.
#pragma once

#include "devices/plan/program.h"
#include "devices/plan/strided.h"

// A stretch of the arena that is in use.
typedef struct iq_block {
  size_t offset;
  size_t bytes;
  size_t holders;
  struct iq_block *lower;
  struct iq_block *higher;
} iq_block;

typedef struct iq_storage {
  iq_strided tensor;
  iq_block *block;         // null outside the arena
  struct iq_storage *next; // among the copies of one value
} iq_storage;

// What has been worked out about a value that may be needed again.
typedef struct iq_memo {
  iq_storage *copies; // dense, each in another order of axes
  struct iq_expression *expression;
  const iq_step *step; // within which alone the expression holds
} iq_memo;

struct iq_binding {
  const iq_program *program;
  iq_arena lasting;
  iq_view *views;      // by value id; with data only for what is known while binding
  iq_call *calls;      // by node id
  iq_storage **stored; // by value id; null for what is deferred, released or still to come
  iq_memo **memos;     // by value id; mostly null
  uintptr_t *bases;    // for the frame
  bool *has_output;    // by port: whether the actions so far write to it

  iq_arena current; // everything below, until the next shapes
  iq_block *highest_block;
  struct iq_temporary *temporaries;
  struct iq_large_value *large_values; // a binding that has any serves only one run
  size_t arena_bytes;
  const iq_step *step;
};

// False if memory is short. It is to be closed either way.
bool iq_binding_open(iq_binding *binding, const iq_program *program);
void iq_binding_close(iq_binding *binding);

// Forgets the last shapes and takes those of these inputs.
void iq_binding_start(iq_binding *binding, const iq_view *inputs);

// Also compares the elements of early inputs.
bool iq_binding_has_shapes(const iq_binding *binding, const iq_view *inputs);

// Has the segment's steps add their actions. Earlier segments have run.
iq_status *iq_binding_bind(iq_binding *binding, const iq_segment *segment, const iq_stop *stop);
void iq_binding_end_run(iq_binding *binding);

// ---- For the steps ----

static inline const iq_view *iq_view_of(const iq_binding *binding, const iq_value *value) {
  return &binding->views[value->id];
}

static inline const iq_shape *iq_shape_of(const iq_binding *binding, const iq_value *value) {
  return &iq_view_of(binding, value)->shape;
}

static inline const iq_call *iq_call_of(const iq_binding *binding, const iq_node *node) {
  return &binding->calls[node->id];
}

// Zeroed memory that lives until the next shapes. Null if there is none.
static inline void *iq_binding_allocate(iq_binding *binding, size_t count, size_t size) {
  return iq_arena_allocate(&binding->current, count, size);
}

// Room in the arena until the step ends. If `value` is not null, it counts as stored until then.
iq_status *iq_reserve(iq_binding *binding, size_t bytes, iq_place *out_place);
iq_status *iq_reserve_tensor(iq_binding *binding, const iq_value *value, iq_type type,
                             const iq_shape *shape, int inner, iq_strided *out_tensor);

// Made on first use. Null if memory is short.
iq_memo *iq_memo_of(iq_binding *binding, const iq_value *value);

// Room for a dense copy of a value. It lasts, in the value's memo, as long as steps read the
// value, so that each of them need not copy all of it to read a little.
iq_status *iq_reserve_copy(iq_binding *binding, const iq_value *value, iq_type type, int inner,
                           iq_strided *out_tensor);

// Gives a step's result dense memory, with `inner` innermost, for as long as it is needed.
iq_status *iq_store(iq_binding *binding, const iq_value *value, int inner, iq_strided *out_tensor);

// The same, except that there may be gaps between the rows.
iq_status *iq_store_rows(iq_binding *binding, const iq_value *value, int inner,
                         iq_strided *out_tensor);

// The same, dense once it is transposed by `order`.
iq_status *iq_store_transposed(iq_binding *binding, const iq_value *value, const int *order,
                               iq_strided *out_tensor);

// Gives the result `bytes` of the arena, in which it lies as `tensor` says, and moves that there.
iq_status *iq_store_within(iq_binding *binding, const iq_value *value, size_t bytes,
                           iq_strided *tensor);

// A model output's own memory.
iq_strided iq_output_tensor(iq_binding *binding, const iq_port *port);

// Frees what the step was the last to need.
void iq_release_after(iq_binding *binding, const iq_step *step);

// What a step asks of an operand's strides.
typedef enum iq_demand {
  IQ_ANY_STRIDES,
  IQ_ADJACENT,
  IQ_ROWS,
  IQ_DENSE,
} iq_demand;

// Finds a value's elements. If it is deferred or its strides will not do, adds the actions that
// put it in the step's own memory, with `inner` innermost.
iq_status *iq_read(iq_binding *binding, const iq_value *value, iq_demand demand, int inner,
                   iq_strided *out_tensor);

// The same for the value as broadcast to `shape`.
iq_status *iq_read_as(iq_binding *binding, const iq_value *value, const iq_shape *shape,
                      iq_demand demand, int inner, iq_strided *out_tensor);

// Adds the actions that put a value's elements in `to`.
iq_status *iq_write(iq_binding *binding, const iq_value *value, const iq_strided *to);

// The same for a Concat's input that lies from `start` on along an axis of `to`. Advances `start`.
iq_status *iq_write_part(iq_binding *binding, const iq_value *value, int axis, int64_t *start,
                         const iq_strided *to);

// IQ_CHANNELS_LAST if that is how the value, or what it is made from, lies. Else IQ_ROW_MAJOR.
int iq_natural_order(const iq_binding *binding, const iq_value *value);

iq_bind_function iq_bind_map_step;
iq_bind_function iq_bind_output;
iq_bind_function iq_bind_observer;
