// Checks a request's inputs against what a plan's proofs assume.
#include "passes/batching/batching.h"

// The one size that the inputs have along their item or token axes, or 0.
static int64_t common_size(const iq_batching_plan *plan, const iq_view *inputs, bool of_tokens) {
  int64_t size = 0;
  for (size_t i = 0; i < plan->input_count; i++) {
    const int axis = of_tokens ? plan->inputs[i].token_axis : plan->inputs[i].item_axis;
    if (iq_view_count(&inputs[i]) == 0 ||
        (axis >= 0 && size && size != inputs[i].shape.dims[axis])) {
      return 0;
    }
    size = axis >= 0 ? inputs[i].shape.dims[axis] : size;
  }
  return size;
}

int64_t iq_batching_count_items(const iq_batching_plan *plan, const iq_view *inputs) {
  return plan->obstacle ? 0 : common_size(plan, inputs, false);
}

static bool is_plain_mask(const iq_view *mask, int token_axis) {
  const int64_t length = mask->shape.dims[token_axis];
  const int64_t inner = iq_shape_product(&mask->shape, token_axis + 1, mask->shape.rank);
  const int64_t count = iq_view_count(mask);
  for (int64_t i = 0; i < count; i++) {
    const double element = iq_view_float(mask, i);
    if (element != 1 && (element != 0 || i / inner % length == 0)) {
      return false;
    }
  }
  return true;
}

int64_t iq_batching_paddable_length(const iq_batching_plan *plan, const iq_view *inputs) {
  if (iq_batching_count_items(plan, inputs) == 0) {
    return 0;
  }
  const int64_t length = common_size(plan, inputs, true);
  bool holds = length > 0 && length <= plan->max_length;
  for (size_t i = 0; holds && i < plan->input_count; i++) {
    holds = !plan->inputs[i].is_mask || is_plain_mask(&inputs[i], plan->inputs[i].token_axis);
  }
  return holds ? length : 0;
}
