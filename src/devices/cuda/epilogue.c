// Looks past a product or a convolution for nodes that the library's epilogue can do. The others
// stay deferred, and whoever reads them computes them.
#include "devices/cuda/steps.h"
#include "devices/plan/formula.h"

static const iq_node *follower(const iq_value *value, iq_math_kind kind, iq_formula *out_formula) {
  const iq_node *user = iq_value_sole_user(value);
  return user && iq_formula_of(user, out_formula) && out_formula->math.kind == kind ? user : NULL;
}

// What is added to the epilogue next, as broadcast to it, if that is in memory already.
static const iq_value *find_addend(const iq_binding *binding, const iq_value *value,
                                   iq_strided *out_addend) {
  iq_formula formula;
  const iq_node *add = follower(value, IQ_MATH_ADD, &formula);
  const iq_storage *stored =
      add ? binding->stored[(formula.a == value ? formula.b : formula.a)->id] : NULL;
  const iq_shape *shape = iq_shape_of(binding, value);
  if (!stored || stored->tensor.split_k_parts > 1 ||
      !iq_shape_equal(iq_shape_of(binding, add->outputs[0]), shape)) {
    return NULL;
  }
  *out_addend = stored->tensor;
  iq_strided_broadcast(out_addend, shape);
  return add->outputs[0];
}

static bool is_bias(const iq_strided *addend, int axis) {
  bool suits = addend->place.base == IQ_BASE_ABSOLUTE;
  for (int other = 0; other < addend->shape.rank; other++) {
    suits = suits && (addend->shape.dims[other] == 1 ||
                      addend->strides[other] == (other == axis ? iq_strided_size(addend) : 0));
  }
  return suits;
}

iq_gpu_epilogue iq_gpu_find_epilogue(const iq_binding *binding, const iq_value *result, int axis,
                                     float least_highest) {
  iq_strided addend;
  const iq_value *sum = find_addend(binding, result, &addend);
  if (!sum || !is_bias(&addend, axis)) {
    return (iq_gpu_epilogue){result};
  }
  iq_gpu_epilogue epilogue = {sum, .bias = addend.place};
  sum = find_addend(binding, sum, &addend);
  if (sum && iq_strided_is_dense(&addend, IQ_ROW_MAJOR)) {
    epilogue.last = sum;
    epilogue.residual = addend.place;
  }
  iq_formula formula;
  const iq_node *clamp = follower(epilogue.last, IQ_MATH_CLAMP, &formula);
  if (clamp && formula.math.lowest == 0 && formula.math.highest >= least_highest) {
    epilogue.last = clamp->outputs[0];
    epilogue.clamps = true;
    epilogue.highest = formula.math.highest;
  }
  return epilogue;
}

iq_status *iq_gpu_store_epilogue(iq_binding *binding, const iq_value *result,
                                 const iq_gpu_epilogue *epilogue, iq_place *out_place) {
  IQ_TRY(iq_gpu_store_dense(binding, epilogue->last, out_place));
  if (epilogue->last != result) {
    iq_storage unowned = {binding->stored[epilogue->last->id]->tensor};
    binding->stored[result->id] = iq_arena_copy(&binding->current, &unowned, 1, sizeof unowned);
  }
  return binding->stored[result->id] ? NULL : iq_out_of_memory();
}
