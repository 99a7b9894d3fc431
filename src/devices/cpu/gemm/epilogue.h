// The elementwise nodes after a layer that it computes itself, as its kernels' epilogue.
#pragma once

#include "devices/cpu/exec/action.h"

typedef struct iq_epilogue_plan {
  const iq_value *head; // the layer's own result
  int count;
  struct {
    iq_math math;
    const iq_value *operand;
    const iq_value *result;
  } stages[IQ_MAX_STAGES];
} iq_epilogue_plan;

// What a layer's epilogue can do beyond functions of one value.
enum {
  IQ_EPILOGUE_OPERANDS = 1 << 0,
  IQ_EPILOGUE_RESHAPES = 1 << 1, // that keep the last axis
};

// Layers flush denormals. Whether a function may run inside one: it would not make a denormal of an
// ordinary number, or the reverse. `operand` may be null.
bool iq_bears_flushing(const iq_math *math, const iq_value *operand);

// Takes for the step as many of the nodes after its result as fit.
iq_status *iq_epilogue_fuse(iq_program *program, iq_step *step, unsigned abilities,
                            iq_epilogue_plan *out_epilogue);

// An epilogue with places for addresses.
typedef struct iq_bound_epilogue {
  iq_epilogue partial; // without its addresses
  iq_place output;
  iq_place residual;
  iq_place operands[IQ_MAX_STAGES];
  iq_type type; // of the output
} iq_bound_epilogue;

// Reads the operands and stores the result, with `inner` innermost. If an operand turns out to
// enlarge the result, the epilogue is left empty, and its nodes become actions of their own.
iq_status *iq_epilogue_bind(iq_binding *binding, const iq_epilogue_plan *epilogue,
                            const iq_value *result, int inner, iq_bound_epilogue *out_epilogue);

// The same for an epilogue without operands, whose output the caller sees to.
void iq_epilogue_bind_functions(const iq_epilogue_plan *epilogue, iq_bound_epilogue *out_epilogue);

void iq_epilogue_resolve(const iq_bound_epilogue *bound, const iq_frame *frame,
                         iq_epilogue *out_epilogue);

// Turns the residual and the clamp into stages, of which there is then at least one. The kernels'
// `finish` then does everything, for sums that were taken apart from it.
void iq_epilogue_as_stages(iq_epilogue *epilogue);

// Makes row i of the epilogue what was row first + i * step.
void iq_epilogue_select(iq_epilogue *epilogue, int64_t first, int64_t step);
