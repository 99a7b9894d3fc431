// Tree ensembles: the operator's own evaluation, on a share of the rows in each thread.
#include "ops/ml/forest.h"

#include "devices/cpu/exec/action.h"
#include "devices/cpu/lower.h"

enum {
  UNIT_ROWS = 16,
  CYCLES_PER_WALK = 80
};

typedef struct forest_action {
  iq_action base;
  const iq_call *call;
  iq_placed_rows input;
  iq_placed_rows output;
} forest_action;

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const forest_action *action = (const forest_action *)task->action;
  iq_call call = *action->call;
  iq_view input = *call.inputs[IQ_FOREST_COLUMNS];
  iq_view output = *call.outputs[0];
  int64_t first = begin * UNIT_ROWS;
  input.shape.dims[0] = output.shape.dims[0] = iq_min(end * UNIT_ROWS, input.shape.dims[0]) - first;
  input.data = iq_rows_from(task->frame, action->input, first).data;
  output.data = iq_rows_from(task->frame, action->output, first).data;
  const iq_view *inputs[IQ_FOREST_INPUTS];
  memcpy(inputs, call.inputs, sizeof inputs);
  inputs[IQ_FOREST_COLUMNS] = &input;
  iq_view *outputs[] = {&output};
  call.inputs = inputs;
  call.outputs = outputs;
  call.scratch = task->scratch;
  call.stop = task->frame->stop;
  iq_task_report(task, call.op->evaluate(&call));
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  const iq_call *call = iq_call_of(binding, step->node);
  iq_strided input;
  iq_strided output;
  IQ_TRY(iq_read(binding, step->node->inputs[IQ_FOREST_COLUMNS], IQ_DENSE, IQ_ROW_MAJOR, &input));
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &output));
  int64_t rows = output.shape.dims[0];
  forest_action action = {{work, iq_divide_up(rows, UNIT_ROWS)},
                          call,
                          iq_rows_of(&input, IQ_ROW_MAJOR),
                          iq_rows_of(&output, IQ_ROW_MAJOR)};
  double walks = (double)rows * (double)iq_view_count(call->inputs[IQ_FOREST_ROOTS]);
  action.base.cycles = (int64_t)(walks < 0x1p40 ? walks : 0x1p40) * CYCLES_PER_WALK;
  action.base.scratch_bytes = call->op->scratch_bytes(call);
  return iq_add_action(binding, &action.base, sizeof action);
}

iq_status *iq_lower_forest(iq_program *program, iq_node *node) {
  for (size_t i = IQ_FOREST_COLUMNS + 1; i < IQ_FOREST_INPUTS; i++) {
    if (!node->inputs[i]->constant) {
      return iq_decline(node, "its tables are not constants");
    }
  }
  return iq_step_create_plain(program, node, "forest", bind);
}
