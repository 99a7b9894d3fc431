// DynamicQuantizeLinear: one action finds the range of each piece, and the next quantizes.
#include "devices/cpu/exec/action.h"
#include "devices/cpu/lower.h"
#include "ops/quant/quantize.h"

enum {
  PIECE = 2048
};

// A unit is one piece.
typedef struct quantize_action {
  iq_action base;
  int64_t count;
  iq_place input;
  iq_place ranges;
  iq_place outputs[3]; // the bytes, the scale and the zero point
} quantize_action;

static void find_ranges(const iq_task *task, int64_t begin, int64_t end) {
  const quantize_action *action = (const quantize_action *)task->action;
  float *ranges = (float *)iq_address(task->frame, action->ranges);
  const float *input = (const float *)iq_address(task->frame, action->input);
  // The whole share's range goes in its first piece's place. Zero is in every range.
  memset(ranges + 2 * begin, 0, (size_t)(end - begin) * 2 * sizeof *ranges);
  task->frame->kernels->extend_range(ranges + 2 * begin, input + begin * PIECE,
                                     iq_min(end * PIECE, action->count) - begin * PIECE);
}

static void quantize(const iq_task *task, int64_t begin, int64_t end) {
  const quantize_action *action = (const quantize_action *)task->action;
  const iq_frame *frame = task->frame;
  float range[2] = {0, 0};
  frame->kernels->extend_range(range, (const float *)iq_address(frame, action->ranges),
                               2 * action->base.units);
  float scale = 0;
  int zero_point = 0;
  iq_dynamic_quantization(range[0], range[1], &scale, &zero_point);
  if (begin == 0) {
    *(float *)iq_address(frame, action->outputs[1]) = scale;
    *(uint8_t *)iq_address(frame, action->outputs[2]) = (uint8_t)zero_point;
  }
  iq_math math = {IQ_MATH_QUANTIZE_EXACTLY, scale, (float)zero_point, (float)-zero_point,
                  (float)(UINT8_MAX - zero_point)};
  iq_rows input = {iq_address(frame, action->input) + begin * PIECE * 4};
  iq_rows output = {iq_address(frame, action->outputs[0]) + begin * PIECE};
  frame->kernels->math[math.kind](&math, output, input, input, 1,
                                  iq_min(end * PIECE, action->count) - begin * PIECE);
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  const iq_node *node = step->node;
  quantize_action action = {{find_ranges}, iq_view_count(iq_view_of(binding, step->result))};
  if (action.count == 0) {
    return iq_bind_reference_step(binding, step);
  }
  int order = iq_natural_order(binding, node->inputs[0]);
  iq_strided tensor;
  IQ_TRY(iq_read(binding, node->inputs[0], IQ_DENSE, order, &tensor));
  action.input = tensor.place;
  for (size_t i = 0; i < IQ_COUNT_OF(action.outputs); i++) {
    IQ_TRY(iq_store(binding, node->outputs[i], i == 0 ? order : IQ_ROW_MAJOR, &tensor));
    action.outputs[i] = tensor.place;
  }
  action.base.units = iq_divide_up(action.count, PIECE);
  action.base.cycles = action.count / 4;
  IQ_TRY(iq_reserve(binding, (size_t)action.base.units * 2 * sizeof(float), &action.ranges));
  IQ_TRY(iq_add_action(binding, &action.base, sizeof action));
  action.base.work = quantize;
  return iq_add_action(binding, &action.base, sizeof action);
}

iq_status *iq_lower_dynamic_quantize(iq_program *program, iq_node *node) {
  if (node->output_count < 3) {
    return iq_decline(node, "its scale or zero point is left out");
  }
  return iq_step_create_plain(program, node, "dynamic quantize", bind);
}
