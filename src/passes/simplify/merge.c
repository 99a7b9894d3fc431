// Merges equal constants, and nodes that repeat an earlier one.
#include "ops/infer.h"
#include "passes/rules.h"

// Counts bytes while `bytes` is null.
typedef struct key {
  char *bytes;
  size_t length;
} key;

static void append(key *to, const void *data, size_t length) {
  if (to->bytes && length > 0) {
    memcpy(to->bytes + to->length, data, length);
  }
  to->length += length;
}

static void append_number(key *to, size_t number) {
  append(to, &number, sizeof number);
}

// A small constant's whole content, or samples from all over a large one.
static void append_samples(key *to, const iq_view *view) {
  size_t bytes = iq_view_bytes(view);
  if (bytes <= IQ_SMALL_VALUE_ELEMENTS * sizeof(int64_t)) {
    append(to, view->data, bytes);
    return;
  }
  size_t step = (bytes - sizeof(int64_t)) / (IQ_SMALL_VALUE_ELEMENTS - 1);
  for (size_t i = 0; i < IQ_SMALL_VALUE_ELEMENTS; i++) {
    append(to, (const char *)view->data + i * step, sizeof(int64_t));
  }
}

// An equal constant that the sweep has seen, or else this one.
static iq_value *first_equal(iq_rewriter *rewriter, iq_value *value) {
  const iq_view *view = &value->view;
  char bytes[(2 + IQ_MAX_RANK + IQ_SMALL_VALUE_ELEMENTS) * sizeof(int64_t)];
  key content = {bytes, 0};
  append_number(&content, view->type);
  append_number(&content, (size_t)view->shape.rank);
  append(&content, view->shape.dims, (size_t)view->shape.rank * sizeof(int64_t));
  append_samples(&content, view);
  // The earlier one may since have been freed, or changed in place.
  iq_value *earlier = iq_table_find(&rewriter->constants, bytes, content.length);
  if (earlier == value || (earlier && earlier->constant &&
                           memcmp(earlier->view.data, view->data, iq_view_bytes(view)) == 0)) {
    return earlier;
  }
  void **slot = iq_rewriter_slot(rewriter, &rewriter->constants, bytes, content.length);
  if (slot) {
    *slot = value;
  }
  return value;
}

static void merge_constant(iq_rewriter *rewriter, iq_node *node, size_t index) {
  iq_value *value = node->inputs[index];
  if (value && value->constant && iq_view_count(&value->view) <= IQ_SMALL_VALUE_ELEMENTS) {
    iq_value *first = first_equal(rewriter, value);
    if (first != value) {
      iq_node_set_input(node, index, first);
    }
  }
}

iq_value *iq_merge_weights(iq_rewriter *rewriter, iq_node *node) {
  for (size_t i = 0; i < node->input_count; i++) {
    iq_value *value = node->inputs[i];
    // Once for each constant, however many users it has.
    if (value && value->constant && value->uses->node == node) {
      for (iq_value *first = first_equal(rewriter, value); first != value && value->uses;) {
        iq_node_set_input(value->uses->node, value->uses->index, first);
      }
    }
  }
  return NULL;
}

static void append_string(key *to, const char *string) {
  append(to, string, strlen(string) + 1);
}

static void append_attribute(key *to, const iq_attribute *attribute) {
  append_string(to, attribute->name);
  append_number(to, attribute->kind);
  append_number(to, attribute->count);
  switch (attribute->kind) {
  case IQ_ATTRIBUTE_INTS:
    append(to, attribute->data, attribute->count * sizeof(int64_t));
    break;
  case IQ_ATTRIBUTE_FLOATS:
    append(to, attribute->data, attribute->count * sizeof(float));
    break;
  case IQ_ATTRIBUTE_STRING:
    append_string(to, attribute->data);
    break;
  case IQ_ATTRIBUTE_STRINGS:
    for (size_t i = 0; i < attribute->count; i++) {
      append_string(to, ((const char *const *)attribute->data)[i]);
    }
    break;
  case IQ_ATTRIBUTE_GRAPH:
    append_number(to, (uintptr_t)attribute->data);
    break;
  }
}

static void append_node(key *to, const iq_node *node) {
  append_number(to, (uintptr_t)node->op);
  append_number(to, node->output_count);
  append_number(to, node->input_count);
  bool swaps = (node->op->flags & IQ_OP_COMMUTES) && node->input_count == 2 &&
               node->inputs[0]->id > node->inputs[1]->id;
  for (size_t i = 0; i < node->input_count; i++) {
    const iq_value *input = node->inputs[swaps ? 1 - i : i];
    append_number(to, input ? input->id : SIZE_MAX);
  }
  for (size_t i = 0; i < node->attributes.count; i++) {
    append_attribute(to, &node->attributes.items[i]);
  }
}

iq_value *iq_merge_repeats(iq_rewriter *rewriter, iq_node *node) {
  for (size_t i = 0; i < node->input_count; i++) {
    merge_constant(rewriter, node, i);
  }
  key content = {0};
  append_node(&content, node);
  content = (key){iq_rewriter_allocate(rewriter, content.length, 1), 0};
  if (!content.bytes) {
    return NULL;
  }
  append_node(&content, node);
  void **slot = iq_rewriter_slot(rewriter, &rewriter->nodes, content.bytes, content.length);
  if (!slot) {
    return NULL;
  }
  iq_node *earlier = *slot;
  if (!earlier || earlier->removed || earlier == node) {
    *slot = node;
    return NULL;
  }
  return iq_replace_outputs(rewriter, node, earlier->outputs);
}
