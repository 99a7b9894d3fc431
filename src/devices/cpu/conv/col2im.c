// Col2Im, which adds each of a kernel's elements to a plane while that is in cache.
#include "devices/cpu/exec/action.h"
#include "devices/cpu/lower.h"
#include "ops/layout/place.h"

// A unit is one plane of the output.
typedef struct columns_action {
  iq_action base;
  iq_window window;
  iq_placed_rows input;
  iq_place output;
} columns_action;

static void add_column(const iq_kernels *kernels, const iq_window *window, int64_t tap,
                       const float *column, float *plane) {
  iq_tap_block block = iq_window_block(window, tap);
  for (int64_t z = 0; z < block.counts[0]; z++) {
    const iq_rows to = {(char *)(plane + block.input + z * block.steps[0]), 4 * block.steps[1]};
    const iq_rows from = {
        (char *)(column + block.output + z * window->output[1] * window->output[2]),
        4 * window->output[2]};
    if (block.steps[2] == 1) {
      kernels->math[IQ_MATH_ADD](&(iq_math){IQ_MATH_ADD}, to, to, from, block.counts[1],
                                 block.counts[2]);
      continue;
    }
    for (int64_t y = 0; y < block.counts[1]; y++) {
      float *sums = (float *)(to.data + y * to.stride);
      const float *terms = (const float *)(from.data + y * from.stride);
      for (int64_t x = 0; x < block.counts[2]; x++) {
        sums[x * block.steps[2]] += terms[x];
      }
    }
  }
}

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const columns_action *action = (const columns_action *)task->action;
  int64_t taps = iq_window_volume(action->window.kernel);
  int64_t area = iq_window_volume(action->window.input);
  for (int64_t unit = begin; unit < end; unit++) {
    float *plane = (float *)iq_address(task->frame, action->output) + unit * area;
    memset(plane, 0, (size_t)area * sizeof *plane);
    for (int64_t tap = 0; tap < taps && !iq_task_stops(task); tap++) {
      const char *column = iq_rows_from(task->frame, action->input, unit * taps + tap).data;
      add_column(task->frame->kernels, &action->window, tap, (const float *)column, plane);
    }
  }
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  columns_action action = {{work}};
  iq_strided input;
  iq_strided output;
  IQ_TRY(iq_columns_window(iq_call_of(binding, step->node), &action.window));
  IQ_TRY(iq_read(binding, step->node->inputs[0], IQ_ROWS, IQ_ROW_MAJOR, &input));
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &output));
  action.input = iq_rows_of(&input, IQ_ROW_MAJOR);
  action.output = output.place;
  action.base.units = iq_shape_product(&output.shape, 0, 2);
  action.base.cycles = iq_shape_count(&input.shape) / 2;
  return iq_add_action(binding, &action.base, sizeof action);
}

iq_status *iq_lower_columns(iq_program *program, iq_node *node) {
  if (node->outputs[0]->view.type != IQ_F32) {
    return iq_decline(node, "it is not f32");
  }
  return iq_step_create_plain(program, node, "columns", bind);
}
