#include "devices/cpu/ops/slide.h"

#include "devices/cpu/gemm/image.h"
#include "kernels/loops.h"

enum {
  ACROSS = IQ_WINDOW_AXES - 1,
  // A block's combined lines stay in the first-level cache.
  BLOCK_BYTES = 8 << 10,
  // A long line is cut into pieces of at least this many outputs.
  PIECE_COLUMNS = 512,
  // The widest window, with which every piece still reads whole vectors of the input.
  MOST_REACH = PIECE_COLUMNS / 4,
  // Binding lists the lines of every window of one plane, outside the deadline and memory limit.
  MOST_TAPS = 1 << 19,
  // Past this many lines in the window of a volume, one pass for each axis does less work.
  MOST_VOLUME_LINES = 16,
};

// A unit is one piece of a line of the output. All lines of one piece come before the next piece's.
typedef struct slide_action {
  iq_action base;
  iq_slide slide; // of a whole plane
  iq_window_axis across;
  iq_placed_rows planes;
  iq_placed_rows output;
  int64_t lines;
  int64_t pieces;
  int64_t block_lines;
} slide_action;

float iq_pool_divisor(const iq_call *call, const iq_window *window, int index, int64_t output) {
  iq_window_axis axis = iq_window_axis_of(window, index);
  if (iq_pool_counts_padding(call->attributes)) {
    axis.input += axis.pad + window->pads_end[index];
    axis.pad = 0;
  }
  iq_window_span counted = iq_axis_taps(&axis, output);
  return (float)(counted.end - counted.first);
}

bool iq_pool_needs_division(const iq_window *window) {
  return window->kernel[0] > 2 || window->kernel[1] > 2 || window->kernel[ACROSS] > 2;
}

// The padded columns that the kernel reads for so many outputs.
static int64_t span_of(const iq_window_axis *axis, int64_t outputs) {
  return outputs * axis->stride + (axis->kernel - 1) * axis->dilation;
}

static void work(const iq_task *task, int64_t begin, int64_t end) {
  const slide_action *action = (const slide_action *)task->action;
  const iq_window_axis *across = &action->across;
  const iq_slide *whole = &action->slide;
  iq_slide slide = *whole;
  for (int64_t unit = begin; unit < end; unit += slide.lines.rows) {
    int64_t piece = unit / action->lines;
    int64_t line = unit % action->lines;
    int64_t row = line % whole->lines.rows;
    int64_t column = iq_share_start(across->output, action->pieces, piece);
    slide.columns = iq_share_start(across->output, action->pieces, piece + 1) - column;
    int64_t start = column * across->stride - across->pad;
    int64_t span = span_of(across, slide.columns);
    slide.before = iq_max(-start, 0);
    start += slide.before;
    slide.lines.columns = iq_min(across->input - start, span);
    slide.after = span - slide.before - slide.lines.columns;
    slide.lines.rows = iq_min(iq_min(action->block_lines, whole->lines.rows - row), end - unit);
    slide.lines.starts = whole->lines.starts + row;
    slide.lines.input.data =
        iq_rows_from(task->frame, action->planes, line / whole->lines.rows).data + 4 * start;
    slide.lines.output.data = task->scratch + 4 * slide.before;
    slide.output = iq_rows_from(task->frame, action->output, line);
    slide.output.data += 4 * column;
    if (!whole->lines.takes_largest) {
      slide.row_divisors = whole->row_divisors + row;
      slide.column_divisors = whole->column_divisors + column;
    }
    task->frame->kernels->loops->slide(&slide);
  }
}

bool iq_slide_gains(const iq_binding *binding, const iq_window *window, const iq_strided *input) {
  const iq_window_axis across = iq_window_axis_of(window, ACROSS);
  if (input->type != IQ_F32 || !iq_strided_is_dense(input, IQ_ROW_MAJOR) ||
      iq_min(across.input, across.output) < iq_kernels_of(binding->program)->simd_width ||
      across.stride > 2 || across.kernel > MOST_REACH || across.dilation > MOST_REACH ||
      span_of(&across, 1) > MOST_REACH ||
      iq_max(window->kernel[0], window->kernel[1]) > MOST_TAPS) {
    return false;
  }
  int64_t lines = window->kernel[0] * window->kernel[1];
  return (window->kernel[0] == 1 || lines <= MOST_VOLUME_LINES) &&
         window->output[0] * window->output[1] <= MOST_TAPS / lines;
}

// For each line of a plane of the output, the lines of the input that its windows cover.
static iq_status *list_lines(iq_binding *binding, const iq_window *window, float weight,
                             iq_mixture *lines) {
  const iq_window_axis deep = iq_window_axis_of(window, 0);
  const iq_window_axis down = iq_window_axis_of(window, 1);
  size_t rows = (size_t)lines->rows;
  iq_tap *taps =
      iq_binding_allocate(binding, rows * (size_t)(deep.kernel * down.kernel), sizeof *taps);
  int *starts = iq_binding_allocate(binding, rows + 1, sizeof *starts);
  IQ_TRY_ALLOCATION(taps && starts);
  int count = 0;
  for (int64_t row = 0; row < lines->rows; row++) {
    int64_t z = row / down.output;
    int64_t y = row % down.output;
    iq_window_span slices = iq_axis_taps(&deep, z);
    iq_window_span inside = iq_axis_taps(&down, y);
    for (int64_t i = slices.first; i < slices.end; i++) {
      int64_t top = (z * deep.stride - deep.pad + i * deep.dilation) * down.input +
                    y * down.stride - down.pad;
      for (int64_t j = inside.first; j < inside.end; j++) {
        taps[count++] = (iq_tap){top + j * down.dilation, weight};
      }
    }
    starts[row + 1] = count;
  }
  lines->taps = taps;
  lines->starts = starts;
  return NULL;
}

static iq_status *list_divisors(iq_binding *binding, const iq_call *call, const iq_window *window,
                                float weight, iq_slide *slide) {
  int64_t rows = slide->lines.rows;
  float *divisors =
      iq_binding_allocate(binding, (size_t)(rows + window->output[ACROSS]), sizeof *divisors);
  IQ_TRY_ALLOCATION(divisors);
  for (int64_t row = 0; row < rows; row++) {
    divisors[row] = weight * iq_pool_divisor(call, window, 0, row / window->output[1]) *
                    iq_pool_divisor(call, window, 1, row % window->output[1]);
  }
  for (int64_t column = 0; column < window->output[ACROSS]; column++) {
    divisors[rows + column] = iq_pool_divisor(call, window, ACROSS, column);
  }
  slide->row_divisors = divisors;
  slide->column_divisors = divisors + rows;
  return NULL;
}

static iq_status *describe_plane(iq_binding *binding, const iq_node *node, const iq_window *window,
                                 iq_slide *slide) {
  iq_tap *taps = iq_binding_allocate(binding, (size_t)window->kernel[ACROSS], sizeof *taps);
  IQ_TRY_ALLOCATION(taps);
  for (int64_t i = 0; i < window->kernel[ACROSS]; i++) {
    taps[i].place = i * window->dilations[ACROSS];
  }
  *slide = (iq_slide){{.input.stride = 4 * window->input[ACROSS],
                       .rows = window->output[0] * window->output[1],
                       .takes_largest = !iq_node_is(node, "AveragePool")},
                      .window = taps,
                      .window_size = (int)window->kernel[ACROSS],
                      .stride = (int)window->strides[ACROSS]};
  // Scaling first, where that is exact, keeps the sums from overflowing.
  float weight = iq_pool_needs_division(window) ? 1 : 1 / (float)iq_window_volume(window->kernel);
  IQ_TRY(list_lines(binding, window, weight, &slide->lines));
  return slide->lines.takes_largest
             ? NULL
             : list_divisors(binding, iq_call_of(binding, node), window, weight, slide);
}

iq_status *iq_add_slide(iq_binding *binding, const iq_step *step, const iq_window *window,
                        const iq_strided *input) {
  slide_action action = {{work}, .across = iq_window_axis_of(window, ACROSS)};
  const iq_window_axis *across = &action.across;
  iq_mixture *lines = &action.slide.lines;
  iq_strided output;
  IQ_TRY(describe_plane(binding, step->node, window, &action.slide));
  IQ_TRY(iq_store(binding, step->result, IQ_ROW_MAJOR, &output));
  action.planes = (iq_placed_rows){input->place, 4 * iq_window_volume(window->input)};
  action.output = iq_rows_of(&output, IQ_ROW_MAJOR);
  action.lines = iq_shape_product(&output.shape, 0, output.shape.rank - 1);
  action.pieces = iq_max(across->output / PIECE_COLUMNS, 1);
  int64_t span = span_of(across, iq_divide_up(across->output, action.pieces));
  int64_t room = across->pad + span + iq_kernels_of(binding->program)->simd_width;
  lines->output.stride = (ptrdiff_t)iq_align((size_t)(4 * room));
  action.block_lines = iq_max(BLOCK_BYTES / lines->output.stride, 1);
  action.base.units = action.lines * action.pieces;
  action.base.scratch_bytes = (size_t)(action.block_lines * lines->output.stride);
  action.base.cycles =
      action.base.units * span / 8 * (window->kernel[0] * window->kernel[1] + across->kernel + 2);
  return iq_add_action(binding, &action.base, sizeof action);
}
