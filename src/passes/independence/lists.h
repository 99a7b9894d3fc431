// The short lists of sizes that shape arithmetic computes, for the analysis's own files.
#pragma once

#include "passes/independence/independence.h"

// Enough for the sizes of a Pad.
enum {
  MOST_ELEMENTS = 2 * IQ_MAX_RANK
};

static inline iq_item_facts *facts_of(const iq_independence *analysis, const iq_value *value) {
  return &analysis->facts[value->id];
}

// The number of elements of a short list of integers, and otherwise 0.
static inline int list_length(const iq_value *value) {
  const int64_t count = iq_view_count(&value->view);
  return (value->view.type == IQ_I64 || value->view.type == IQ_I32) &&
                 value->view.shape.rank <= 1 && count > 0 && count <= MOST_ELEMENTS
             ? (int)count
             : 0;
}

// The one element of a list, or null.
static inline const iq_extent *only_element(const iq_independence *analysis,
                                            const iq_value *value) {
  return value && list_length(value) == 1 ? facts_of(analysis, value)->elements : NULL;
}

static inline bool element_is(const iq_independence *analysis, const iq_value *value,
                              int64_t number) {
  const iq_extent *element = only_element(analysis, value);
  return element && iq_extent_is(element, number);
}

static inline bool is_plain_list(const iq_value *value) {
  return !value || (value->view.data && !value->has_symbols);
}

// Works out the elements of a node that only hands sizes on, or multiplies them.
bool iq_compute_list(const iq_independence *analysis, const iq_node *node, iq_extent *list);

// Whether the node asks which elements of a list are negative numbers, as PyTorch's expand does, so
// that its result does not depend on the number of items.
bool iq_compares_with_negatives(const iq_independence *analysis, const iq_node *node);
