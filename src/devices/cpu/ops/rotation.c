// Rotary embeddings, read through the strides of whatever view the heads are.
#include "ops/decoder/rotation.h"

#include "devices/cpu/exec/action.h"
#include "devices/cpu/lower.h"

enum {
  OUTPUT,
  INPUT,
  COSINES,
  SINES,
  OPERANDS
};

// A unit is up to this many rows along the inner axis.
enum {
  UNIT_ROWS = 64
};

// The axes are the batch, the outer and the inner one of heads and tokens, in the output's order.
typedef struct operand {
  iq_placed_rows rows;
  ptrdiff_t batch_stride;
  ptrdiff_t outer_stride;
} operand;

typedef struct rotation_action {
  iq_action base;
  operand operands[OPERANDS];
  int64_t outer_count;
  int64_t inner_count;
  iq_rotation partial;
} rotation_action;

static void rotate(const iq_task *task, int64_t begin, int64_t end) {
  const rotation_action *action = (const rotation_action *)task->action;
  int64_t pieces = iq_divide_up(action->inner_count, UNIT_ROWS);
  iq_rotation rotation = action->partial;
  iq_rows *const targets[] = {&rotation.output, &rotation.input, &rotation.cosines,
                              &rotation.sines};
  for (int64_t unit = begin; unit < end; unit++) {
    int64_t batch = unit / pieces / action->outer_count;
    int64_t outer = unit / pieces % action->outer_count;
    int64_t first = unit % pieces * UNIT_ROWS;
    for (int i = 0; i < OPERANDS; i++) {
      operand own = action->operands[i];
      own.rows.place.offset += batch * own.batch_stride + outer * own.outer_stride;
      *targets[i] = iq_rows_from(task->frame, own.rows, first);
    }
    rotation.rows = iq_min(UNIT_ROWS, action->inner_count - first);
    task->frame->kernels->rotate(&rotation);
  }
}

// A single token's heads lie in both orders, and this one takes them in one call of the kernel.
static bool is_token_major(const iq_binding *binding, const iq_step *step,
                           const iq_strided *heads) {
  const int64_t *dims = heads->shape.dims;
  return dims[2] == 1 || (dims[1] > 1 && heads->strides[1] < heads->strides[2] &&
                          !iq_plan_of(binding->program, step->result)->port);
}

// Angles that need a copy get one before they are repeated for every head.
static iq_status *read_angles(iq_binding *binding, const iq_value *value, const iq_shape *shape,
                              iq_strided *out_tensor) {
  iq_shape own = *iq_shape_of(binding, value);
  own.dims[3] = shape->dims[3];
  IQ_TRY(iq_read_as(binding, value, &own, IQ_ADJACENT, IQ_ROW_MAJOR, out_tensor));
  iq_strided_broadcast(out_tensor, shape);
  return NULL;
}

static iq_status *bind_rotation(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  const iq_shape *shape = iq_shape_of(binding, step->result);
  if (iq_shape_count(shape) == 0) {
    return NULL;
  }
  int64_t width = iq_rotation_width(node->attributes);
  iq_shape angles = *shape;
  angles.dims[3] = width ? width : iq_shape_of(binding, node->inputs[1])->dims[3];
  iq_strided tensors[OPERANDS];
  IQ_TRY(iq_read_as(binding, node->inputs[0], shape, IQ_ADJACENT, IQ_ROW_MAJOR, &tensors[INPUT]));
  IQ_TRY(read_angles(binding, node->inputs[1], &angles, &tensors[COSINES]));
  IQ_TRY(read_angles(binding, node->inputs[2], &angles, &tensors[SINES]));
  int outer = is_token_major(binding, step, &tensors[INPUT]) ? 2 : 1;
  int inner = 3 - outer;
  IQ_TRY(iq_store_transposed(binding, step->result, (const int[]){0, outer, inner, 3},
                             &tensors[OUTPUT]));
  rotation_action action = {
      {rotate},
      .outer_count = shape->dims[outer],
      .inner_count = shape->dims[inner],
      .partial = {.columns = shape->dims[3],
                  .pairs = width ? width / 2 : angles.dims[3],
                  .is_interleaved = iq_rotation_is_interleaved(node->attributes),
                  .is_full_width = width > 0}};
  for (int i = 0; i < OPERANDS; i++) {
    const ptrdiff_t *strides = tensors[i].strides;
    action.operands[i] = (operand){{tensors[i].place, strides[inner]}, strides[0], strides[outer]};
  }
  action.base.units =
      shape->dims[0] * action.outer_count * iq_divide_up(action.inner_count, UNIT_ROWS);
  action.base.cycles = 3 * iq_shape_count(shape) / iq_kernels_of(binding->program)->simd_width;
  return iq_add_action(binding, &action.base, sizeof action);
}

iq_status *iq_lower_rotation(iq_program *program, iq_node *node) {
  return iq_step_create_plain(program, node, "rotation", bind_rotation);
}
