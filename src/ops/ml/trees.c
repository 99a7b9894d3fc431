#include "ops/ml/trees.h"

#include <math.h>

#include "base/sizes.h"
#include "base/table.h"
#include "ops/compose.h"

// A branch that has a node's place, and is still to be written there.
typedef struct pending {
  int64_t branch;
  int64_t place;
} pending;

typedef struct translation {
  iq_builder *builder;
  iq_trees *trees;
  iq_tree_node *nodes;
  int64_t node_count;
  pending *stack;
  int64_t depth;
  // A column is a feature, and the side to which its NaN goes. Few features need both.
  iq_table columns;
  int64_t *features;
  bool *nan_is_low;
  int64_t column_count;
} translation;

void *iq_trees_allocate(iq_builder *builder, iq_trees *trees, int64_t count, size_t size) {
  void *memory = builder->status ? NULL : iq_arena_allocate(&trees->arena, (size_t)count, size);
  iq_builder_fail(builder, memory ? NULL : iq_out_of_memory());
  return memory;
}

static uint32_t column_of(translation *t, int64_t feature, bool nan_is_low) {
  int64_t key[] = {feature, nan_is_low};
  const int64_t *known = iq_table_find(&t->columns, key, sizeof key);
  if (known) {
    return (uint32_t)(known - t->features);
  }
  const void *copy = iq_arena_copy(&t->trees->arena, key, 1, sizeof key);
  if (!copy || !iq_table_intern(&t->columns, &t->trees->arena, copy, sizeof key,
                                &t->features[t->column_count])) {
    iq_builder_fail(t->builder, iq_out_of_memory());
    return 0;
  }
  t->features[t->column_count] = feature;
  t->nan_is_low[t->column_count] = nan_is_low;
  return (uint32_t)t->column_count++;
}

static void push(translation *t, int64_t index, int64_t place) {
  iq_branch *branch =
      index >= 0 && index < t->trees->branch_count ? &t->trees->branches[index] : NULL;
  iq_require(t->builder, branch, "a root or a child does not exist");
  if (branch) {
    iq_require(t->builder, branch->question == IQ_LEAF || !branch->is_reached,
               "a node is reached in two ways, so this is not a tree");
    branch->is_reached = true;
    t->stack[t->depth++] = (pending){index, place};
  }
}

// Writes a comparison at `place`, and returns the place of its first child.
static int64_t ask(translation *t, int64_t place, uint32_t column, int64_t key) {
  t->nodes[place] = (iq_tree_node){key, column, (uint32_t)t->node_count};
  t->node_count += 2;
  return t->node_count - 2;
}

static void jump(translation *t, int64_t place, int64_t to) {
  t->nodes[place] = (iq_tree_node){IQ_LEAF_KEY, 0, (uint32_t)to};
}

static void write_inequality(translation *t, const iq_branch *branch, int64_t place) {
  iq_question question = branch->question;
  double value = t->trees->values[branch->first];
  bool low_is_true = question == IQ_IS_AT_MOST || question == IQ_IS_LESS;
  int64_t key = iq_forest_key(value) - (question == IQ_IS_LESS || question == IQ_IS_AT_LEAST);
  if (isnan(value)) {
    key = low_is_true ? -IQ_INFINITY_KEY - 1 : IQ_INFINITY_KEY;
  }
  uint32_t column = column_of(t, branch->feature, low_is_true == branch->nan_is_true);
  int64_t low = ask(t, place, column, key);
  push(t, branch->children[low_is_true], low + 1);
  push(t, branch->children[!low_is_true], low);
}

static int64_t membership_nodes(const iq_branch *branch) {
  return 4 + 4 * branch->count;
}

// NaN is sent on first. Then two comparisons for each member find it or go on to the next.
static void write_membership(translation *t, const iq_branch *branch, int64_t place) {
  bool inverts = branch->question == IQ_IS_UNEQUAL;
  uint32_t column = column_of(t, branch->feature, false);
  int64_t inside = t->node_count + membership_nodes(branch) - 2;
  place = ask(t, place, column, IQ_INFINITY_KEY);
  jump(t, place + 1, inside + (inverts || !branch->nan_is_true));
  for (int64_t i = 0; i < branch->count; i++) {
    int64_t key = iq_forest_key(t->trees->values[branch->first + i]);
    int64_t below = ask(t, place, column, key - 1);
    int64_t equal = ask(t, below + 1, column, key);
    place = equal + 1;
    jump(t, below, place);
    jump(t, equal, inside);
  }
  jump(t, place, inside + 1);
  t->node_count += 2;
  push(t, branch->children[!inverts], inside + 1);
  push(t, branch->children[inverts], inside);
}

static void write_tree(translation *t, int64_t root) {
  push(t, root, t->node_count++);
  while (t->depth > 0 && !t->builder->status) {
    pending next = t->stack[--t->depth];
    const iq_branch *branch = &t->trees->branches[next.branch];
    if (branch->question == IQ_LEAF) {
      iq_refuse(t->builder, branch->count > IQ_MOST_LEAF_VOTES, "a leaf with so many weights");
      jump(t, next.place, next.place);
      t->nodes[next.place].key += branch->first + ((branch->count & IQ_MOST_LEAF_VOTES) << 32);
      continue;
    }
    iq_require(t->builder, branch->feature >= 0, "a feature's number is negative");
    if (branch->question < IQ_IS_EQUAL) {
      write_inequality(t, branch, next.place);
    } else {
      write_membership(t, branch, next.place);
    }
  }
}

static void allocate_tables(translation *t) {
  iq_trees *trees = t->trees;
  int64_t room = trees->root_count;
  for (int64_t i = 0; i < trees->branch_count; i++) {
    const iq_branch *branch = &trees->branches[i];
    room += branch->question == IQ_LEAF      ? 0
            : branch->question < IQ_IS_EQUAL ? 2
                                             : membership_nodes(branch);
  }
  iq_refuse(t->builder, iq_max(room, trees->vote_count) > UINT32_MAX, "a forest of this size");
  t->nodes = iq_trees_allocate(t->builder, trees, room, sizeof *t->nodes);
  t->stack = iq_trees_allocate(t->builder, trees, trees->branch_count + 2, sizeof *t->stack);
  t->features = iq_trees_allocate(t->builder, trees, trees->branch_count + 1, sizeof *t->features);
  t->nan_is_low = iq_trees_allocate(t->builder, trees, trees->branch_count + 1, sizeof(bool));
}

iq_value *iq_emit_forest(iq_builder *builder, iq_trees *trees, iq_value *features) {
  translation t = {builder, trees};
  if (!builder->status) {
    allocate_tables(&t);
  }
  for (int64_t i = 0; i < trees->root_count && !builder->status; i++) {
    int64_t root = trees->roots[i];
    trees->roots[i] = t.node_count;
    write_tree(&t, root);
  }
  if (builder->status) {
    return iq_builder_fail(builder, NULL);
  }
  // Leaves read column 0 too.
  int64_t columns = iq_max(t.column_count, 1);
  iq_value *operands[IQ_FOREST_INPUTS];
  iq_value *chosen = iq_emit_integers(builder, t.features, (size_t)columns);
  operands[IQ_FOREST_COLUMNS] = iq_emit_gather(builder, features, chosen, 1);
  operands[IQ_FOREST_NAN_IS_LOW] =
      iq_emit_constant(builder, &(iq_view){IQ_BOOL, {1, {columns}}, t.nan_is_low});
  operands[IQ_FOREST_ROOTS] = iq_emit_integers(builder, trees->roots, (size_t)trees->root_count);
  operands[IQ_FOREST_NODES] =
      iq_emit_constant(builder, &(iq_view){IQ_I64, {2, {t.node_count, 2}}, t.nodes});
  operands[IQ_FOREST_VOTES] =
      iq_emit_constant(builder, &(iq_view){IQ_I64, {2, {trees->vote_count, 2}}, trees->votes});
  return iq_emit_with(builder, "inferq.Forest", (iq_values){operands, IQ_FOREST_INPUTS},
                      IQ_ATTRIBUTES(IQ_INT("target_count", trees->target_count),
                                    IQ_INT("aggregate", trees->aggregate)));
}
