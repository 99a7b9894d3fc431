// GridSample, with vectors across the channels.
#include "devices/cpu/exec/action.h"
#include "devices/cpu/lower.h"
#include "kernels/loops.h"
#include "ops/vision/grid.h"

// A unit is a strip of one image's points.
typedef struct sample_action {
  iq_action base;
  const iq_call *call;
  iq_placed_rows input;
  iq_placed_rows output;
  iq_place grid;
  int64_t area;   // of an input image
  int64_t points; // of an output image
} sample_action;

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const sample_action *action = (const sample_action *)task->action;
  int64_t strips = iq_divide_up(action->points, IQ_GRID_STRIP);
  int starts[IQ_GRID_STRIP + 1];
  iq_mixture mixture = {.taps = (iq_tap *)task->scratch,
                        .starts = starts,
                        .columns = action->call->inputs[0]->shape.dims[1]};
  iq_grid_sampler sampler = iq_grid_sampler_of(action->call);
  sampler.grid = iq_address(task->frame, action->grid);
  for (int64_t unit = begin; unit < end; unit++) {
    int64_t image = unit / strips;
    int64_t first = unit % strips * IQ_GRID_STRIP;
    mixture.rows = iq_min(IQ_GRID_STRIP, action->points - first);
    first += image * action->points;
    iq_grid_list(&sampler, first, mixture.rows, (iq_tap *)task->scratch, starts);
    mixture.input = iq_rows_from(task->frame, action->input, image * action->area);
    mixture.output = iq_rows_from(task->frame, action->output, first);
    task->frame->kernels->loops->mix(&mixture);
  }
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  const iq_call *call = iq_call_of(binding, step->node);
  if (iq_view_count(call->inputs[0]) == 0) {
    return iq_bind_reference_step(binding, step);
  }
  iq_strided input;
  iq_strided grid;
  iq_strided output;
  IQ_TRY(iq_read(binding, step->node->inputs[0], IQ_ROWS, IQ_CHANNELS_LAST, &input));
  IQ_TRY(iq_read(binding, step->node->inputs[1], IQ_DENSE, IQ_ROW_MAJOR, &grid));
  IQ_TRY(iq_store(binding, step->result, IQ_CHANNELS_LAST, &output));
  sample_action action = {{work},
                          call,
                          iq_rows_of(&input, IQ_CHANNELS_LAST),
                          iq_rows_of(&output, IQ_CHANNELS_LAST),
                          grid.place,
                          iq_shape_product(&input.shape, 2, input.shape.rank),
                          iq_shape_product(&output.shape, 2, output.shape.rank)};
  action.base.units = output.shape.dims[0] * iq_divide_up(action.points, IQ_GRID_STRIP);
  action.base.cycles = output.shape.dims[0] * action.points * (60 + output.shape.dims[1]);
  action.base.scratch_bytes = call->op->scratch_bytes(call);
  return iq_add_action(binding, &action.base, sizeof action);
}

iq_status *iq_lower_sample(iq_program *program, iq_node *node) {
  if (node->outputs[0]->view.type != IQ_F32) {
    return iq_decline(node, "it is not f32");
  }
  return iq_step_create_plain(program, node, "sample", bind);
}
