// The elementwise nodes after a layer that it computes itself, as its kernels' epilogue.
#pragma once

#include "devices/cpu/exec/action.h"

typedef struct iq_tail {
  const iq_value *head; // the layer's own result
  int count;
  struct {
    iq_math math;
    const iq_value *operand;
    const iq_value *result;
  } stages[IQ_MAX_STAGES];
} iq_tail;

// What a layer's epilogue can do beyond functions of one value.
enum {
  IQ_TAIL_OPERANDS = 1 << 0,
  IQ_TAIL_RESHAPES = 1 << 1, // that keep the last axis
};

// Layers flush denormals. Whether a function may run inside one: it would not make a denormal of an
// ordinary number, or the reverse. `operand` may be null.
bool iq_bears_flushing(const iq_math *math, const iq_value *operand);

// Takes for the step as many of the nodes after its result as fit.
iq_status *iq_tail_fuse(iq_program *program, iq_step *step, unsigned abilities, iq_tail *out_tail);

// An epilogue with places for addresses.
typedef struct iq_bound_tail {
  iq_epilogue epilogue;
  iq_place output;
  iq_place residual;
  iq_place operands[IQ_MAX_STAGES];
  iq_type type; // of the output
} iq_bound_tail;

// Reads the operands and stores the result, with `inner` innermost. If an operand turns out to
// enlarge the result, the epilogue is left empty, and the tail's nodes become actions of their own.
iq_status *iq_tail_bind(iq_binding *binding, const iq_tail *tail, const iq_value *result, int inner,
                        iq_bound_tail *out_tail);

// The same for a tail without operands, whose output the caller sees to.
void iq_tail_bind_functions(const iq_tail *tail, iq_bound_tail *out_tail);

void iq_tail_resolve(const iq_bound_tail *tail, const iq_frame *frame, iq_epilogue *out_epilogue);

// Turns the residual and the clamp into stages, of which there is then at least one. The kernels'
// `finish` then does everything, for sums that were taken apart from it.
void iq_epilogue_as_stages(iq_epilogue *epilogue);

// Makes row i of the epilogue what was row first + i * step.
void iq_epilogue_select(iq_epilogue *epilogue, int64_t first, int64_t step);
