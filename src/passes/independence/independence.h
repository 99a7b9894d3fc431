// Proves that the items along an axis do not affect each other, or names the node that stops that.
//
// Mark where the items lie with iq_independence_follow, and call iq_independence_run. If no node
// stops it, then any selection of the items, in any order, gives the same selection of the results.
// That holds for the runs in which all axes that are marked alike have one size, which is at least
// 1. The graph is freshly inferred, and draws no random numbers.
#pragma once

#include "graph/graph.h"
#include "passes/independence/extent.h"

typedef struct iq_independence iq_independence;

// Asked about an operand's axis that holds followed items and nothing else, and that the node would
// mix. True if the caller answers for that, and the analysis then goes on.
typedef bool iq_mixing_excuse(const iq_independence *analysis, const iq_node *node, int which);

// What is known of a value.
typedef struct iq_item_facts {
  iq_extent *dims;     // null if the rank is not known
  iq_extent *elements; // of a short list of integers, or null
  // If it has factors, the elements are indices into an axis of this extent. If that is followed,
  // each index lies in the part of its own item.
  iq_extent range;
  iq_extent room;          // such an index may grow by less than this
  bool has_coordinates;    // only index 0 along the last axis holds such indices
  const iq_node *numberer; // it made the elements depend on their item's place in another way
  bool is_start;
} iq_item_facts;

struct iq_independence {
  const iq_graph *graph;
  iq_mixing_excuse *excuse; // may be null
  void *context;            // for the excuse
  // Set this to prove less: that the first so many items give the first so many results, as long as
  // there are at most `most_items`. An item may then know its place and the items before it.
  bool is_ordered;
  int64_t most_items;
  const iq_node *stopper; // null if none stopped the analysis
  const char *reason;     // static, and follows the node's name: "combines the items"
  int stopped;            // the followed axis that the reason is about
  iq_item_facts *facts;   // by value id
  iq_arena arena;
};

// It is to be freed even if this fails.
iq_status *iq_independence_start(iq_independence *analysis, const iq_graph *graph);
void iq_independence_free(iq_independence *analysis);

// Says that a value's axis holds the items of followed axis `which`, which is below
// IQ_MOST_FOLLOWED. The value need not be an input.
void iq_independence_follow(iq_independence *analysis, const iq_value *value, int axis, int which);

void iq_independence_run(iq_independence *analysis);

// What iq_followed_axis gives in place of an axis.
enum {
  IQ_WITHOUT_ITEMS = -1, // the value is the same for any selection of the items
  IQ_ENTANGLED = -2      // they share an axis, lie along several, or are counted or numbered
};

// The one axis that holds the items and nothing else, for a value that the analysis has reached.
int iq_followed_axis(const iq_independence *analysis, const iq_value *value, int which);

// Whether this axis of the value holds the items and nothing else.
bool iq_axis_is_followed(const iq_independence *analysis, const iq_value *value, int axis,
                         int which);
