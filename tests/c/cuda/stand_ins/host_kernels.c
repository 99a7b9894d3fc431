#include "host_kernels.h"

#include "devices/cuda/module/each.h"
#include "devices/cuda/module/rows.h"

// A team has one member.
static inline float pool_team(member *self, bool takes_largest, float value) {
  (void)self, (void)takes_largest;
  return value;
}

static double matrix_element(const iq_gpu_matrix *matrix, const void *data, iq_type type,
                             int64_t batch, int64_t row, int64_t column) {
  int64_t place =
      matrix->is_transposed ? column * matrix->stride + row : row * matrix->stride + column;
  return load_float(data, (int32_t)(batch * matrix->batch_stride + place), type);
}

// `place` is the result's, and `feature` the bias's.
static void finish(const iq_gpu_launch *launch, double sum, int64_t place, int64_t feature,
                   bool clamps, float highest) {
  const float *residual = launch->operands[2];
  const float *bias = launch->operands[IQ_GPU_BIAS];
  float value = (float)(sum + (residual ? residual[place] : 0) + (bias ? bias[feature] : 0));
  ((float *)launch->operands[IQ_GPU_RESULT])[place] = clamps ? clamp(value, 0, highest) : value;
}

static void product_element(const iq_gpu_launch *launch, uint32_t index) {
  const iq_gpu_product *product = &launch->product;
  int64_t column = index % product->columns;
  int64_t row = index / product->columns % product->rows;
  int64_t batch = index / product->columns / product->rows;
  double sum = 0;
  for (int64_t i = 0; i < product->depth; i++) {
    sum += matrix_element(&product->left, launch->operands[0], product->type, batch, row, i) *
           matrix_element(&product->right, launch->operands[1], product->type, batch, i, column);
  }
  finish(launch, sum, batch * product->result.batch_stride + row * product->result.stride + column,
         column, product->rectifies, INFINITY);
}

// For one element of the forward operation's output. Backwards, that is spread over the result.
static void convolve_element(const iq_gpu_launch *launch, uint32_t index) {
  const iq_gpu_window *window = &launch->window;
  const float *image = launch->operands[0];
  uint32_t plane = index;
  point start = find_window(window, &plane);
  uint32_t filter = plane % (uint32_t)window->filters;
  uint32_t channels = (uint32_t)(window->channels / window->groups);
  uint32_t first = first_plane_read(window, plane);
  uint32_t depth = channels * count_taps(window);
  const float *weights = (const float *)launch->operands[1] + (size_t)filter * depth;
  double sum = 0;
  for (uint32_t i = 0; i < depth; i++) {
    uint32_t channel = i;
    point tap = find_tap(window, start, &channel);
    int32_t place = place_of(window, first + channel, tap);
    if (window->is_backwards) {
      ((float *)launch->operands[IQ_GPU_RESULT])[place] += image[index] * weights[i];
    } else if (place >= 0) {
      sum += (double)image[place] * weights[i];
    }
  }
  if (!window->is_backwards) {
    finish(launch, sum, index, filter, launch->operands[IQ_GPU_BIAS], window->highest);
  }
}

static void convolve(const iq_gpu_launch *launch) {
  const iq_gpu_window *window = &launch->window;
  size_t inputs = (size_t)window->batch * (size_t)window->channels;
  uint32_t outputs = (uint32_t)(window->batch * window->filters);
  for (int axis = 0; axis < IQ_GPU_WINDOW_AXES; axis++) {
    inputs *= (size_t)window->axes[axis].input;
    outputs *= window->axes[axis].output.count;
  }
  memset(launch->operands[IQ_GPU_RESULT], 0, window->is_backwards ? inputs * sizeof(float) : 0);
  for (uint32_t i = 0; i < outputs; i++) {
    convolve_element(launch, i);
  }
}

static int form_of(const iq_gpu_launch *launch) {
  const iq_gpu_walk *walk = &launch->walk;
  return !walk->is_plain                          ? ANY_WALK
         : walk->activation.kind == IQ_MATH_CLAMP ? IQ_MATH_CLAMP
                                                  : ANY_ACTIVATION;
}

static void im2col_on_host(const iq_gpu_launch *launch, uint32_t index) {
  im2col_element(launch, index, form_of(launch));
}

static void row_element(const iq_gpu_launch *launch, uint32_t row) {
  work_on_row(
      &(member){launch, form_of(launch), launch->walk.work, row * launch->walk.columns, 0, 1});
}

static void run_map(const iq_gpu_launch *launch) {
  int width = is_wide(launch) ? WIDEST : 1;
  for (uint32_t i = 0; i < launch->count; i += (uint32_t)width) {
    offsets at = locate_in_form(&launch->walk, i, form_of(launch));
    map_element(launch, &at, form_of(launch), width);
  }
}

void host_run_kernel(const iq_gpu_launch *launch) {
  void (*each)(const iq_gpu_launch *, uint32_t) = NULL;
  switch (launch->kind) {
  case IQ_GPU_TRANSFER:
    memcpy(launch->operands[IQ_GPU_RESULT], launch->operands[0], (size_t)launch->count);
    break;
  case IQ_GPU_CONVOLUTION:
    convolve(launch);
    break;
  case IQ_GPU_MAP:
    run_map(launch);
    break;
#define CHOOSE(kind, work)                                                                         \
  case kind:                                                                                       \
    each = work;                                                                                   \
    break;
    EACH_ELEMENT_KINDS(CHOOSE)
#undef CHOOSE
  case IQ_GPU_ROWS:
    each = row_element;
    break;
  case IQ_GPU_IM2COL:
    each = im2col_on_host;
    break;
  case IQ_GPU_PRODUCT:
    each = product_element;
    break;
  }
  for (uint32_t i = 0; each && i < launch->count; i++) {
    each(launch, i);
  }
}
