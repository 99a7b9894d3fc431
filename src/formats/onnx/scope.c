#include "formats/onnx/scope.h"

#include "ops/symbols.h"

// Calls of functions, and loops whose shapes change, read parts of the file again. Without a limit
// a small file could ask for any number of nodes.
enum {
  MOST_REREADS = 8,
  SPARE_MEGABYTES = 64
};

iq_status *iq_onnx_spend(iq_onnx_reader *reader, size_t bytes) {
  reader->spent_bytes += bytes;
  if (reader->spent_bytes > MOST_REREADS * reader->file->bytes.size + (SPARE_MEGABYTES << 20)) {
    return iq_error(IQ_UNSUPPORTED,
                    "functions and loops expand the model past %d times its size plus %d MB",
                    MOST_REREADS, SPARE_MEGABYTES);
  }
  return NULL;
}

iq_onnx_definition *iq_onnx_find(const iq_onnx_scope *scope, iq_bytes name) {
  return iq_table_find(&scope->definitions, name.data, name.size);
}

iq_status *iq_onnx_define(iq_onnx_scope *scope, iq_bytes name, iq_onnx_definition meaning) {
  iq_arena *arena = &scope->reader->arena;
  void *copy = iq_arena_copy(arena, &meaning, 1, sizeof meaning);
  const void *first = iq_table_intern(&scope->definitions, arena, name.data, name.size, copy);
  if (first && first != copy) {
    return iq_error(IQ_INVALID_MODEL, "the name \"%s\" is defined twice",
                    iq_onnx_label(scope->reader, name));
  }
  return first ? NULL : iq_out_of_memory();
}

// Some converters write a shared weight once for each user.
static iq_status *define_initializer(iq_onnx_scope *scope, iq_bytes name, iq_bytes tensor,
                                     bool is_sparse) {
  const iq_onnx_definition *earlier = iq_onnx_find(scope, name);
  if (earlier && earlier->initializer.size == tensor.size && tensor.size > 0 &&
      memcmp(earlier->initializer.data, tensor.data, tensor.size) == 0) {
    return NULL;
  }
  return iq_onnx_define(scope, name,
                        (iq_onnx_definition){.initializer = tensor, .is_sparse = is_sparse});
}

iq_status *iq_onnx_define_initializers(iq_onnx_scope *scope, iq_bytes graph) {
  iq_bytes rest = graph;
  for (iq_bytes sparse; iq_wire_next_bytes(&rest, GRAPH_SPARSE_INITIALIZER, &sparse);) {
    iq_bytes name = iq_wire_bytes(iq_wire_bytes(sparse, SPARSE_TENSOR_VALUES), TENSOR_NAME);
    IQ_TRY(define_initializer(scope, name, sparse, true));
  }
  for (iq_bytes tensor; iq_wire_next_bytes(&graph, GRAPH_INITIALIZER, &tensor);) {
    iq_bytes name = iq_wire_bytes(tensor, TENSOR_NAME);
    IQ_TRY(define_initializer(scope, name, tensor, false));
  }
  return NULL;
}

static iq_value *add_capture(iq_onnx_reader *reader, iq_onnx_level *level, iq_value *outer) {
  iq_value *input = iq_graph_add_value(level->graph);
  iq_value **captures =
      iq_arena_grow(&reader->arena, level->captures, level->capture_count, sizeof *captures);
  if (!input || !captures || !iq_graph_add_input(level->graph, input, NULL) ||
      !iq_value_learn(level->graph, input, outer)) {
    return NULL;
  }
  level->captures = captures;
  captures[level->capture_count++] = outer;
  iq_shape_forget_symbols(&input->view.shape, 0);
  iq_name_unknown_sizes(level->graph, &input->view.shape);
  return input;
}

iq_value *iq_onnx_capture(iq_onnx_reader *reader, iq_onnx_level *level, iq_value *outer) {
  void **slot = iq_table_slot(&level->copies, &reader->arena, &outer->id, sizeof outer->id);
  if (slot && !*slot) {
    *slot = outer->constant ? iq_graph_add_constant(level->graph, iq_tensor_retain(outer->constant))
                            : add_capture(reader, level, outer);
  }
  return slot ? *slot : NULL;
}

// Through every graph between the value's and this one.
static iq_value *bring_in(iq_onnx_reader *reader, iq_onnx_level *level, const iq_onnx_level *home,
                          iq_value *value) {
  if (level == home) {
    return value;
  }
  iq_value *outer = bring_in(reader, level->outer, home, value);
  return outer ? iq_onnx_capture(reader, level, outer) : NULL;
}

static iq_status *realize(iq_onnx_scope *owner, iq_bytes name, iq_onnx_definition *found) {
  iq_onnx_reader *reader = owner->reader;
  if (found->producer) {
    IQ_TRY(iq_onnx_add_early(owner, found->producer));
    return found->value ? NULL
                        : iq_error(IQ_INVALID_MODEL, "\"%s\" depends on itself",
                                   iq_onnx_label(reader, name));
  }
  if (!found->initializer.data) {
    return NULL;
  }
  iq_graph *graph = reader->builder.graph;
  reader->builder.graph = owner->level->graph;
  iq_status *status = found->is_sparse
                          ? iq_onnx_read_sparse_tensor(reader, found->initializer, &found->value)
                          : iq_onnx_read_tensor(reader, found->initializer, &found->value);
  reader->builder.graph = graph;
  return status ? iq_status_annotate(status, "initializer \"%s\"", iq_onnx_label(reader, name))
                : NULL;
}

iq_status *iq_onnx_resolve(iq_onnx_scope *scope, iq_bytes name, iq_value **out_value) {
  iq_onnx_reader *reader = scope->reader;
  for (iq_onnx_scope *owner = scope; owner; owner = owner->outer) {
    iq_onnx_definition *found = iq_onnx_find(owner, name);
    if (found) {
      IQ_TRY(found->value ? NULL : realize(owner, name, found));
      *out_value = found->value ? bring_in(reader, scope->level, owner->level, found->value) : NULL;
      return found->value && !*out_value ? iq_out_of_memory() : NULL;
    }
  }
  return iq_error(IQ_INVALID_MODEL, "nothing defines \"%s\"", iq_onnx_label(reader, name));
}

iq_onnx_attribute iq_onnx_follow(iq_onnx_scope *scope, iq_bytes attribute) {
  iq_bytes name = iq_wire_bytes(attribute, ATTRIBUTE_REF_ATTR_NAME);
  if (name.size == 0) {
    return (iq_onnx_attribute){attribute, scope};
  }
  const iq_onnx_attribute *argument =
      scope->arguments ? iq_table_find(scope->arguments, name.data, name.size) : NULL;
  return argument ? *argument : (iq_onnx_attribute){{0}};
}
