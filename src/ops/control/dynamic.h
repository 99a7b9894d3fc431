// Operators whose results cannot be shaped before they are computed, such as Loop. They make their
// own tensors, and run between the parts of a graph that a device compiles: see
// devices/control/staged.h.
#pragma once

#include "graph/graph.h"

// One application of such an operator.
typedef struct iq_computation iq_computation;
struct iq_computation {
  const iq_node *node;      // for its attributes and what inference knew of its outputs
  iq_tensor *const *inputs; // possibly borrowed, so pass them on with iq_tensor_keep
  iq_tensor **outputs;      // null at first; the caller releases them, even on failure
  const iq_stop *stop;

  // Runs the subgraph in an attribute. Its outputs must be null, and are null again on failure.
  iq_status *(*run)(const iq_computation *computation, const iq_attribute *subgraph,
                    iq_tensor *const *inputs, iq_tensor **outputs);
  void *context;

  atomic_uint_fast64_t *draws; // where the node is in its stream of random numbers, for all threads
};

// Of the type that inference gave it.
iq_status *iq_create_output(const iq_computation *computation, size_t index, iq_shape shape);

// As iq_call_poll.
iq_status *iq_computation_poll(const iq_computation *computation, int64_t iteration);

typedef struct iq_dynamic_rules {
  // Checks the inputs, whose ranks may be unknown, and sets what is known of the outputs.
  iq_status *(*infer)(const iq_node *node);
  iq_status *(*compute)(const iq_computation *computation);
} iq_dynamic_rules;

iq_status *iq_dynamic_types(const iq_call *call);
iq_status *iq_dynamic_shapes(const iq_call *call);
iq_status *iq_dynamic_evaluate(const iq_call *call);

#define IQ_DYNAMIC_OP(name, min_inputs, max_inputs, max_outputs, infer, compute)                   \
  {                                                                                                \
    (name), (min_inputs), (max_inputs), (max_outputs),                                             \
        .variant = &(const iq_dynamic_rules){(infer), (compute)}, .types = iq_dynamic_types,       \
        .shapes = iq_dynamic_shapes, .evaluate = iq_dynamic_evaluate                               \
  }

// Null for any other operator.
static inline const iq_dynamic_rules *iq_dynamic_rules_of(const iq_op *op) {
  return op->types == iq_dynamic_types ? op->variant : NULL;
}

// Whether devices cannot run the node: it is dynamic, or it moves strings.
bool iq_node_needs_stage(const iq_node *node);

// Refuses strings, sequences, optionals and narrow types where an operator knows nothing of them.
iq_status *iq_node_check_types(const iq_node *node);

// Makes the outputs of a plain operator, all of one type, which may be strings that it moves.
// The call needs no outputs and no scratch.
iq_status *iq_call_compute(const iq_call *call, const char *name, iq_type type,
                           iq_tensor **out_outputs);
