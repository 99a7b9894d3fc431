// What the engine knows of an operator. The set is ONNX's in its latest form; readers upgrade
// older forms. The descriptors themselves are in ops/.
#pragma once

#include "base/stop.h"
#include "graph/attribute.h"

typedef struct iq_op iq_op;
typedef struct iq_builder iq_builder;

// The part of some work from `begin` up to `end`, out of `whole`. Zeroed, it is all of it.
typedef struct iq_share {
  int64_t begin;
  int64_t end;
  int64_t whole;
} iq_share;

// One application of an operator.
typedef struct iq_call {
  const iq_op *op;
  iq_attributes attributes;
  const iq_view *const *inputs; // null where an optional input is left out
  size_t input_count;
  iq_view *const *outputs; // none is null
  size_t output_count;
  void *scratch;       // for `evaluate`: as many aligned bytes as `scratch_bytes` asked for
  const iq_stop *stop; // long loops return its error
  iq_share share;      // for an operator that has `cycles`
} iq_call;

// A list of operands, some of which may be null: IQ_VALUES(a, b).
typedef struct iq_values {
  iq_value *const *items;
  size_t count;
} iq_values;

#define IQ_VALUES(...)                                                                             \
  ((iq_values){(iq_value *const[]){__VA_ARGS__},                                                   \
               sizeof((iq_value *const[]){__VA_ARGS__}) / sizeof(iq_value *)})

#define IQ_ANY_COUNT SIZE_MAX
#define IQ_INPUT_BIT(index) (UINT32_C(1) << (index))

enum {
  // Each output element depends only on the broadcast input elements at its place.
  IQ_OP_ELEMENTWISE = 1 << 0,
  // The output is input 0's bytes under another shape.
  IQ_OP_RESHAPES = 1 << 1,
  // Output elements are copies of elements of the inputs, other than `index_inputs`, so `evaluate`
  // may be given symbols.
  IQ_OP_MOVES_ELEMENTS = 1 << 2,
  // `evaluate` looks at its input's shape and not at its data. With IQ_OP_MOVES_ELEMENTS too, it
  // only copies the sizes, and may be given symbolic ones.
  IQ_OP_READS_SHAPE_ONLY = 1 << 3,
  // `shapes` copes with symbols among the elements of `shape_inputs`.
  IQ_OP_SHAPES_FROM_SYMBOLS = 1 << 4,
  IQ_OP_COMMUTES = 1 << 5,
  // All but the last two axes of the inputs broadcast to those of the output.
  IQ_OP_BROADCASTS_STACKS = 1 << 6,
};

// Errors say what is wrong, with IQ_INVALID_ARGUMENT or IQ_UNSUPPORTED. Callers add the node's
// name.
struct iq_op {
  const char *name;  // "Conv"; outside ONNX's own domain, "com.microsoft.Attention"
  size_t min_inputs; // these are never null
  size_t max_inputs;
  size_t max_outputs; // 0 means 1
  uint32_t flags;
  uint32_t shape_inputs; // the inputs whose elements, and not only shapes, `shapes` reads
  uint32_t index_inputs; // with IQ_OP_MOVES_ELEMENTS: the inputs that say what goes where
  const void *variant;   // for families that share their functions

  // Checks the input types and sets the output types, which start as input 0's. Optional.
  iq_status *(*types)(const iq_call *call);

  // Checks the attributes and shapes, and sets the output shapes, which start with an unknown rank.
  // Input ranks are known. While compiling, sizes may be symbols and the data of `shape_inputs` may
  // be null: it then says what it can, and IQ_UNKNOWN for the rest. While binding all is known, and
  // success vouches that `evaluate` stays inside its buffers. It allocates nothing.
  iq_status *(*shapes)(const iq_call *call);

  // The plain reference evaluation. Outputs are allocated, overlap no input and are not all empty.
  // It allocates nothing.
  iq_status *(*evaluate)(const iq_call *call);
  size_t (*scratch_bytes)(const iq_call *call); // optional

  // Optional: a guess at one core's time. With it, `evaluate` computes only the call's share of the
  // outputs, so that threads can share a call.
  int64_t (*cycles)(const iq_call *call);

  // An operator that is a composition of others has only this, and never becomes a node. It may
  // depend on types, ranks and constants, but not on sizes that reshaping the model could change.
  void (*expand)(iq_builder *builder, const iq_op *op, iq_values inputs, iq_attributes attributes,
                 iq_value **outputs, size_t output_count);
};

// Null if the input is left out.
static inline const iq_view *iq_call_input(const iq_call *call, size_t index) {
  return index < call->input_count ? call->inputs[index] : NULL;
}

static inline iq_value *iq_values_at(iq_values values, size_t index) {
  return index < values.count ? values.items[index] : NULL;
}
