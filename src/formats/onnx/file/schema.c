#include "formats/onnx/file/schema.h"

#include "base/sizes.h"
#include "ops/control/control.h"

// Each level of subgraphs takes three messages, and the innermost graph a few of its own.
enum {
  MOST_NESTED_MESSAGES = 3 * IQ_MAX_NESTING + 16
};

typedef enum message {
  MODEL,
  FUNCTION,
  GRAPH,
  NODE,
  ATTRIBUTE,
  TENSOR,
  SPARSE_TENSOR,
  VALUE_INFO,
  TYPE,
  HOLDER,
  MAP,
  TENSOR_TYPE,
  SHAPE,
  LEAF, // any message whose own messages are not visited
} message;

typedef struct nesting {
  message outer;
  uint32_t field;
  message inner;
  bool repeats;
} nesting;

static const nesting nestings[] = {
    {MODEL, MODEL_GRAPH, GRAPH, false},
    {MODEL, MODEL_OPSET_IMPORT, LEAF, true},
    {MODEL, MODEL_METADATA_PROPS, LEAF, true},
    {MODEL, MODEL_FUNCTIONS, FUNCTION, true},
    {FUNCTION, FUNCTION_NODE, NODE, true},
    {FUNCTION, FUNCTION_OPSET_IMPORT, LEAF, true},
    {FUNCTION, FUNCTION_ATTRIBUTE_PROTO, ATTRIBUTE, true},
    {GRAPH, GRAPH_NODE, NODE, true},
    {GRAPH, GRAPH_INITIALIZER, TENSOR, true},
    {GRAPH, GRAPH_INPUT, VALUE_INFO, true},
    {GRAPH, GRAPH_OUTPUT, VALUE_INFO, true},
    {NODE, NODE_ATTRIBUTE, ATTRIBUTE, true},
    {ATTRIBUTE, ATTRIBUTE_T, TENSOR, false},
    {ATTRIBUTE, ATTRIBUTE_G, GRAPH, false},
    {GRAPH, GRAPH_SPARSE_INITIALIZER, SPARSE_TENSOR, true},
    {ATTRIBUTE, ATTRIBUTE_SPARSE_TENSOR, SPARSE_TENSOR, false},
    {SPARSE_TENSOR, SPARSE_TENSOR_VALUES, TENSOR, false},
    {SPARSE_TENSOR, SPARSE_TENSOR_INDICES, TENSOR, false},
    {TENSOR, TENSOR_EXTERNAL_DATA, LEAF, true},
    {VALUE_INFO, VALUE_INFO_TYPE, TYPE, false},
    {ATTRIBUTE, ATTRIBUTE_TP, TYPE, false},
    {TYPE, TYPE_SEQUENCE, HOLDER, false},
    {TYPE, TYPE_OPTIONAL, HOLDER, false},
    {HOLDER, HOLDER_ELEM_TYPE, TYPE, false},
    {TYPE, TYPE_MAP, MAP, false},
    {MAP, MAP_VALUE_TYPE, TYPE, false},
    {TYPE, TYPE_TENSOR, TENSOR_TYPE, false},
    {TENSOR_TYPE, TENSOR_TYPE_SHAPE, SHAPE, false},
    {SHAPE, SHAPE_DIM, LEAF, true},
};

static iq_status *damaged(iq_bytes model, const uint8_t *start) {
  return iq_error(IQ_INVALID_MODEL,
                  "the file is truncated or damaged (in the field at byte %td of %zu); download "
                  "or export it again",
                  start - model.data, model.size);
}

// A singular message that comes twice counts as damage: protobuf would merge the two, and no ONNX
// writer relies on that.
static iq_status *check(iq_bytes model, message kind, iq_bytes rest, int depth) {
  if (depth > MOST_NESTED_MESSAGES) {
    return iq_error(IQ_UNSUPPORTED, "subgraphs or types are nested more than %d deep",
                    IQ_MAX_NESTING);
  }
  bool seen[IQ_COUNT_OF(nestings)] = {false};
  for (iq_wire_field field; iq_wire_next(&rest, &field);) {
    for (size_t i = 0; field.kind == IQ_WIRE_BYTES && i < IQ_COUNT_OF(nestings); i++) {
      const nesting *each = &nestings[i];
      if (each->outer == kind && each->field == field.number) {
        IQ_TRY(seen[i] && !each->repeats ? damaged(model, field.bytes.data)
                                         : check(model, each->inner, field.bytes, depth + 1));
        seen[i] = true;
      }
    }
  }
  return rest.size ? damaged(model, rest.data) : NULL;
}

iq_status *iq_onnx_check_framing(iq_bytes model) {
  return check(model, MODEL, model, 0);
}
