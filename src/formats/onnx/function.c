// Functions that a model defines. Each call is replaced by the function's nodes.
#include "formats/onnx/scope.h"

// Functions of one name differ by their overload. Names hold no NUL, so one can separate the two.
static iq_bytes key_of(iq_arena *arena, iq_bytes domain, iq_bytes name, iq_bytes overload) {
  const char *text = iq_onnx_operator_name(arena, domain, name);
  size_t length = text ? strlen(text) + 1 : 0;
  uint8_t *key = text ? iq_arena_allocate(arena, length + overload.size, 1) : NULL;
  if (key) {
    memcpy(key, text, length);
  }
  if (key && overload.size) {
    memcpy(key + length, overload.data, overload.size);
  }
  return (iq_bytes){key, length + overload.size};
}

iq_status *iq_onnx_index_functions(iq_onnx_reader *reader, iq_bytes model) {
  iq_arena *arena = &reader->arena;
  for (iq_bytes function; iq_wire_next_bytes(&model, MODEL_FUNCTIONS, &function);) {
    iq_bytes name = iq_wire_bytes(function, FUNCTION_NAME);
    iq_bytes key = key_of(arena, iq_wire_bytes(function, FUNCTION_DOMAIN), name,
                          iq_wire_bytes(function, FUNCTION_OVERLOAD));
    iq_bytes *copy = key.data ? iq_arena_copy(arena, &function, 1, sizeof function) : NULL;
    const iq_bytes *first = iq_table_intern(&reader->functions, arena, key.data, key.size, copy);
    IQ_TRY_ALLOCATION(first);
    if (first != copy) {
      return iq_error(IQ_INVALID_MODEL, "the function \"%s\" is defined twice",
                      iq_onnx_label(reader, name));
    }
  }
  return NULL;
}

iq_status *iq_onnx_find_function(iq_onnx_reader *reader, iq_bytes node, iq_bytes **out_function) {
  *out_function = NULL;
  if (reader->functions.count == 0) {
    return NULL;
  }
  iq_bytes key = key_of(&reader->node_arena, iq_wire_bytes(node, NODE_DOMAIN),
                        iq_wire_bytes(node, NODE_OP_TYPE), iq_wire_bytes(node, NODE_OVERLOAD));
  IQ_TRY_ALLOCATION(key.data);
  *out_function = iq_table_find(&reader->functions, key.data, key.size);
  return NULL;
}

// Adds the attributes in a field of the message, unless they are there already.
static iq_status *bind_attributes(iq_onnx_scope *writer, iq_bytes message, uint32_t field,
                                  iq_table *arguments) {
  iq_arena *arena = &writer->reader->node_arena;
  for (iq_bytes attribute; iq_wire_next_bytes(&message, field, &attribute);) {
    iq_onnx_attribute argument = iq_onnx_follow(writer, attribute);
    iq_bytes name = iq_wire_bytes(attribute, ATTRIBUTE_NAME);
    if (!argument.message.data || name.size == 0) {
      continue;
    }
    void *copy = iq_arena_copy(arena, &argument, 1, sizeof argument);
    IQ_TRY_ALLOCATION(iq_table_intern(arguments, arena, name.data, name.size, copy));
  }
  return NULL;
}

static iq_status *bind_inputs(iq_onnx_scope *scope, iq_bytes function, const iq_onnx_node *node) {
  size_t count = 0;
  for (iq_bytes name; iq_wire_next_bytes(&function, FUNCTION_INPUT, &name); count++) {
    iq_value *value = count < node->input_count ? node->inputs[count] : NULL;
    IQ_TRY(iq_onnx_define(scope, name, (iq_onnx_definition){value}));
  }
  if (node->input_count > count) {
    return iq_error(IQ_INVALID_MODEL, "it has %zu inputs but the function takes %zu",
                    node->input_count, count);
  }
  return NULL;
}

static iq_status *take_outputs(iq_onnx_scope *scope, iq_bytes function, iq_onnx_node *node) {
  for (size_t i = 0; i < node->output_count; i++) {
    iq_bytes name;
    if (iq_wire_next_bytes(&function, FUNCTION_OUTPUT, &name)) {
      IQ_TRY(iq_onnx_resolve(scope, name, &node->outputs[i]));
    }
    if (!node->outputs[i]) {
      return iq_error(IQ_INVALID_MODEL, "the function gives no output %zu", i);
    }
  }
  return NULL;
}

iq_status *iq_onnx_inline(iq_onnx_scope *caller, iq_bytes call, iq_bytes function,
                          iq_onnx_node *node) {
  iq_table arguments = {0};
  iq_onnx_scope scope = {caller->reader, caller->level, caller->opset, .arguments = &arguments};
  IQ_TRY(iq_onnx_spend(caller->reader, function.size));
  IQ_TRY(iq_onnx_read_opset(function, FUNCTION_OPSET_IMPORT, &scope.opset));
  IQ_TRY(bind_attributes(caller, call, NODE_ATTRIBUTE, &arguments));
  IQ_TRY(bind_attributes(&scope, function, FUNCTION_ATTRIBUTE_PROTO, &arguments));
  IQ_TRY(bind_inputs(&scope, function, node));
  IQ_TRY(iq_onnx_add_nodes(&scope, function, FUNCTION_NODE));
  return take_outputs(&scope, function, node);
}
