// inferq.Forest: decision trees in a form that is walked without a branch.
//
// Every node asks whether a column's key is above its own, and then goes to the second of two
// adjacent children. The output is [rows, "target_count"]: f64 for an f64 input, and otherwise f32.
#pragma once

#include <string.h>

#include "graph/op.h"

// The inputs. All but the first are constants.
enum {
  IQ_FOREST_COLUMNS,    // [rows, columns]
  IQ_FOREST_NAN_IS_LOW, // a bool for each column
  IQ_FOREST_ROOTS,      // i64
  IQ_FOREST_NODES,      // i64 pairs that hold iq_tree_node
  IQ_FOREST_VOTES,      // i64 pairs that hold iq_tree_vote
  IQ_FOREST_INPUTS,
};

// The attribute "aggregate".
enum {
  IQ_FOREST_SUM,
  IQ_FOREST_MIN,
  IQ_FOREST_MAX
};

// Children follow their parent. A leaf is its own child, and its key holds where its votes are.
typedef struct iq_tree_node {
  int64_t key;
  uint32_t column;
  uint32_t child;
} iq_tree_node;

typedef struct iq_tree_vote {
  int64_t target;
  double weight;
} iq_tree_vote;

#define IQ_INFINITY_KEY (INT64_C(0x7ff) << 52)
// Above every element's key. A leaf adds its first vote, and the number of its votes times 2^32.
#define IQ_LEAF_KEY (INT64_C(0xfff) << 51)
#define IQ_MOST_LEAF_VOTES ((INT64_C(1) << 19) - 1)

// An integer that sorts as the number does. NaN is just above infinity.
static inline int64_t iq_forest_key(double value) {
  int64_t bits;
  memcpy(&bits, &value, sizeof bits);
  int64_t magnitude = bits & INT64_MAX;
  return magnitude > IQ_INFINITY_KEY ? IQ_INFINITY_KEY + 1 : bits < 0 ? -magnitude : magnitude;
}
