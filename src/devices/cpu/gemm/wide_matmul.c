// MatMul of doubles and of wide integers, which copies a panel of the right operand at a time.
#include "devices/cpu/elementwise/recipe.h"
#include "devices/cpu/gemm/product.h"
#include "devices/cpu/lower.h"

// Each band copies the panel again, and looks at the stop flag.
enum {
  BAND_ROWS = 256
};

// A unit is one panel's columns of one band of one matrix.
typedef struct wide_action {
  iq_action base;
  iq_panel_kernel *multiply;
  iq_strided left;
  iq_strided right;
  iq_placed_rows output;
  int64_t bands;
  int64_t panels;
} wide_action;

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const wide_action *action = (const wide_action *)task->action;
  const iq_kernels *kernels = task->frame->kernels;
  const iq_strided *right = &action->right;
  int size = iq_strided_size(right);
  int64_t rows = iq_stack_rows(&action->left);
  int64_t depth = iq_stack_rows(right);
  const iq_grid panel = {task->scratch, 4 * kernels->f32->panel_columns, size};
  int64_t width = panel.row_stride / size;
  for (int64_t unit = begin; unit < end; unit++) {
    int64_t matrix = unit / action->panels / action->bands;
    int64_t row = unit / action->panels % action->bands * BAND_ROWS;
    int64_t column = unit % action->panels * width;
    int64_t columns = iq_min(width, iq_stack_columns(right) - column);
    iq_rows from = iq_stack_matrix(right, task->frame, matrix, 0);
    ptrdiff_t step = right->strides[right->shape.rank - 1];
    if (columns < width) {
      // Leftovers might be denormals, which are slow to multiply.
      memset(panel.data, 0, (size_t)(depth * panel.row_stride));
    }
    kernels->copy(panel, (iq_grid){from.data + column * step, from.stride, step}, depth, columns,
                  size);
    iq_rows output = iq_rows_from(task->frame, action->output, matrix * rows + row);
    output.data += column * size;
    action->multiply(output, iq_stack_matrix(&action->left, task->frame, matrix, row), panel.data,
                     iq_min(BAND_ROWS, rows - row), columns, depth);
  }
}

static iq_status *bind(iq_binding *binding, const iq_step *step) {
  const iq_kernels *kernels = iq_kernels_of(binding->program);
  const iq_shape *shape = iq_shape_of(binding, step->result);
  wide_action action = {{work}, iq_find_product(kernels, step->result->view.type)};
  iq_strided output;
  IQ_TRY(iq_read(binding, step->node->inputs[0], IQ_ADJACENT, IQ_ROW_MAJOR, &action.left));
  IQ_TRY(iq_read(binding, step->node->inputs[1], IQ_ANY_STRIDES, IQ_ROW_MAJOR, &action.right));
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &output));
  iq_stack_broadcast(&action.left, shape);
  iq_stack_broadcast(&action.right, shape);
  int64_t depth = iq_stack_rows(&action.right);
  int64_t row_bytes = iq_stack_columns(&output) * iq_strided_size(&output);
  action.output = (iq_placed_rows){output.place, row_bytes};
  action.bands = iq_divide_up(iq_stack_rows(&output), BAND_ROWS);
  action.panels = iq_divide_up(row_bytes, 4 * kernels->f32->panel_columns);
  action.base.units = iq_shape_product(shape, 0, shape->rank - 2) * action.bands * action.panels;
  action.base.scratch_bytes = (size_t)(depth * 4 * kernels->f32->panel_columns);
  action.base.operations = 2.0 * (double)iq_shape_count(shape) * (double)depth;
  action.base.cycles = iq_cycles_for(kernels->f32, 2 * action.base.operations);
  return iq_add_action(binding, &action.base, sizeof action);
}

iq_status *iq_lower_wide_matmul(iq_program *program, iq_node *node) {
  if (!iq_find_product(iq_kernels_of(program), node->outputs[0]->view.type) ||
      node->inputs[0]->view.shape.rank < 2 || node->inputs[1]->view.shape.rank < 2) {
    return iq_decline(node, "there is no kernel for its type, or an operand is a vector");
  }
  return iq_step_create_plain(program, node, "wide matmul", bind);
}
