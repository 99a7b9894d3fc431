// The tree ensembles of ai.onnx.ml. Attributes that may be tensors arrive as constant inputs.
#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/ml/scores.h"
#include "ops/ml/trees.h"
#include "ops/registry.h"
#include "ops/support.h"

enum {
  SPLITS = 1,
  WEIGHTS,
  BASE_VALUES,
  // TreeEnsemble has these in place of the base values.
  QUESTIONS = BASE_VALUES,
  MEMBERS,
};

typedef struct reader {
  iq_builder *builder;
  iq_values inputs;
  iq_attributes attributes;
  iq_trees trees;
} reader;

static int64_t input_length(const reader *r, size_t index) {
  const iq_value *input = iq_values_at(r->inputs, index);
  iq_require(r->builder, !input || input->constant, "the trees must be constants");
  return input && input->constant ? iq_view_count(&input->view) : 0;
}

// Converts a constant input, if there is one, to doubles.
static void read_input(const reader *r, size_t index, double *values) {
  const iq_value *input = iq_values_at(r->inputs, index);
  if (input && !r->builder->status) {
    iq_convert(input->view.type, input->view.data, IQ_F64, values, iq_view_count(&input->view));
  }
}

static double *doubles_of(reader *r, size_t index) {
  double *values = iq_trees_allocate(r->builder, &r->trees, input_length(r, index), sizeof *values);
  read_input(r, index, values);
  return values;
}

// A list of `count` items. Null if it is absent, which is an error unless it is optional.
static const void *list_of(const reader *r, const char *name, iq_attribute_kind kind, int64_t count,
                           bool is_optional) {
  const iq_attribute *list = iq_attribute_find(r->attributes, name, kind);
  size_t found = list ? list->count : 0;
  if (found != (size_t)count && (found > 0 || !is_optional)) {
    iq_builder_error(r->builder, IQ_INVALID_ARGUMENT, "%s has %zu values but must have %zu", name,
                     found, (size_t)count);
  }
  return found > 0 ? list->data : NULL;
}

static const int64_t *integers_of(const reader *r, const char *name, int64_t count) {
  return list_of(r, name, IQ_ATTRIBUTE_INTS, count, false);
}

// Reads what both forms say alike about their first `count` branches.
static void start_branches(reader *r, int64_t count, int64_t leaves) {
  const int64_t *features = integers_of(r, "nodes_featureids", count);
  const int64_t *when_true = integers_of(r, "nodes_truenodeids", count);
  const int64_t *when_false = integers_of(r, "nodes_falsenodeids", count);
  const int64_t *missing =
      list_of(r, "nodes_missing_value_tracks_true", IQ_ATTRIBUTE_INTS, count, true);
  r->trees.branch_count = count + leaves;
  r->trees.branches = iq_trees_allocate(r->builder, &r->trees, count + leaves, sizeof(iq_branch));
  for (int64_t i = 0; i < count && !r->builder->status; i++) {
    r->trees.branches[i] = (iq_branch){.nan_is_true = missing && missing[i],
                                       .feature = features[i],
                                       .children = {when_true[i], when_false[i]},
                                       .first = i,
                                       .count = 1};
  }
}

// ---- The older form, in which a node is named by its tree's number and its own ----

typedef struct name {
  int64_t tree;
  int64_t node;
  int64_t branch;
} name;

static int compare_names(const void *left, const void *right) {
  const name *a = left;
  const name *b = right;
  return a->tree != b->tree ? (a->tree > b->tree) - (a->tree < b->tree)
                            : (a->node > b->node) - (a->node < b->node);
}

// -1 if there is none.
static int64_t find_branch(const reader *r, const name *names, int64_t tree, int64_t node) {
  const name *found = bsearch(&(name){tree, node}, names, (size_t)r->trees.branch_count,
                              sizeof *names, compare_names);
  return found ? found->branch : -1;
}

static iq_question question_named(iq_builder *builder, const char *mode) {
  iq_attributes attributes = IQ_ATTRIBUTES(IQ_STRING("the mode", mode));
  int choice = iq_require_choice(builder, attributes, "the mode",
                                 IQ_CHOICES("LEAF", "BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                            "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"));
  return choice == 0 ? IQ_LEAF : (iq_question)(choice - 1);
}

// A tree's root is the node that is listed first. Returns the names, sorted.
static const name *link_branches(reader *r) {
  iq_trees *trees = &r->trees;
  int64_t count = trees->branch_count;
  const int64_t *tree_ids = integers_of(r, "nodes_treeids", count);
  const int64_t *node_ids = integers_of(r, "nodes_nodeids", count);
  const char *const *modes = list_of(r, "nodes_modes", IQ_ATTRIBUTE_STRINGS, count, false);
  name *names = iq_trees_allocate(r->builder, trees, count, sizeof *names);
  trees->roots = iq_trees_allocate(r->builder, trees, count, sizeof *trees->roots);
  if (r->builder->status) {
    return NULL;
  }
  for (int64_t i = 0; i < count; i++) {
    names[i] = (name){tree_ids[i], node_ids[i], i};
  }
  qsort(names, (size_t)count, sizeof *names, compare_names);
  for (int64_t i = 0; i < count; i++) {
    iq_branch *branch = &trees->branches[i];
    branch->question = question_named(r->builder, modes[i]);
    branch->count = branch->question != IQ_LEAF;
    for (int side = 0; branch->question != IQ_LEAF && side < 2; side++) {
      branch->children[side] = find_branch(r, names, tree_ids[i], branch->children[side]);
    }
    bool is_new = i == 0 || names[i].tree != names[i - 1].tree;
    int64_t *root = &trees->roots[(trees->root_count += is_new) - 1];
    *root = is_new ? names[i].branch : iq_min(*root, names[i].branch);
  }
  return names;
}

// `lists` name the attributes with each weight's tree, node and target. Zeros are left out of sums.
static void read_votes(reader *r, const name *names, const char *const *lists) {
  iq_trees *trees = &r->trees;
  int64_t count = input_length(r, WEIGHTS);
  const int64_t *tree_ids = integers_of(r, lists[0], count);
  const int64_t *node_ids = integers_of(r, lists[1], count);
  const int64_t *targets = integers_of(r, lists[2], count);
  const double *weights = doubles_of(r, WEIGHTS);
  iq_branch **owners = iq_trees_allocate(r->builder, trees, count, sizeof *owners);
  trees->votes = iq_trees_allocate(r->builder, trees, count, sizeof *trees->votes);
  // With one target, ONNX Runtime takes only a leaf's first weight, and skl2onnx relies on that.
  bool takes_first = trees->target_count == 1;
  for (int64_t i = 0; i < count && !r->builder->status; i++) {
    bool counts = weights[i] != 0 || trees->aggregate != IQ_FOREST_SUM || takes_first;
    int64_t index = counts ? find_branch(r, names, tree_ids[i], node_ids[i]) : 0;
    iq_require(r->builder, index >= 0 || weights[i] == 0,
               "a weight belongs to a node that does not exist");
    if (counts && index >= 0 && trees->branches[index].question == IQ_LEAF &&
        !(takes_first && trees->branches[index].count > 0)) {
      owners[i] = &trees->branches[index];
      owners[i]->count++;
    }
  }
  for (int64_t i = 0; i < trees->branch_count && !r->builder->status; i++) {
    iq_branch *leaf = &trees->branches[i];
    if (leaf->question == IQ_LEAF) {
      leaf->first = trees->vote_count += leaf->count;
    }
  }
  for (int64_t i = count - 1; i >= 0 && !r->builder->status; i--) {
    if (owners[i]) {
      trees->votes[--owners[i]->first] = (iq_tree_vote){targets[i], weights[i]};
    }
  }
}

static void read_named_trees(reader *r, const char *const *lists) {
  start_branches(r, input_length(r, SPLITS), 0);
  r->trees.values = doubles_of(r, SPLITS);
  read_votes(r, link_branches(r), lists);
}

// Frees the trees.
static iq_value *emit_totals(reader *r, bool averages) {
  iq_builder *builder = r->builder;
  iq_value *totals = iq_emit_forest(builder, &r->trees, iq_emit_rows(builder, r->inputs.items[0]));
  iq_arena_free(&r->trees.arena);
  iq_value *count = iq_emit_scalar(builder, totals->view.type, (double)r->trees.root_count);
  return averages ? iq_emit(builder, "Div", totals, count) : totals;
}

static iq_value *add_base(iq_builder *builder, iq_value *totals, iq_value *base) {
  return base ? iq_emit(builder, "Add", totals, iq_emit_cast(builder, base, totals->view.type))
              : totals;
}

IQ_EXPANSION(expand_regressor) {
  reader r = {builder, inputs, attributes};
  int aggregate = iq_require_choice(builder, attributes, "aggregate_function",
                                    IQ_CHOICES("SUM", "MIN", "MAX", "AVERAGE"));
  bool averages = aggregate > IQ_FOREST_MAX;
  r.trees.aggregate = averages ? IQ_FOREST_SUM : aggregate;
  r.trees.target_count = iq_require_int(builder, attributes, "n_targets", 1, 1);
  read_named_trees(&r, IQ_CHOICES("target_treeids", "target_nodeids", "target_ids"));
  iq_value *scores =
      add_base(builder, emit_totals(&r, averages), iq_values_at(inputs, BASE_VALUES));
  scores = iq_emit_transform(builder, scores, iq_require_transform(builder, attributes));
  outputs[0] = iq_emit_cast(builder, scores, IQ_F32);
}

// Whether all weights are for one class. They are then the score of the second of two.
static bool has_one_score(const reader *r) {
  int64_t count = input_length(r, WEIGHTS);
  const int64_t *classes = integers_of(r, "class_ids", count);
  bool same = r->trees.target_count == 2;
  for (int64_t i = 1; same && i < count && !r->builder->status; i++) {
    same = classes[i] == classes[0];
  }
  return same;
}

IQ_EXPANSION(expand_classifier) {
  reader r = {builder, inputs, attributes};
  iq_transform transform = iq_require_transform(builder, attributes);
  iq_value *labels = iq_emit_labels(builder, attributes, &r.trees.target_count);
  iq_value *base = iq_values_at(inputs, BASE_VALUES);
  read_named_trees(&r, IQ_CHOICES("class_treeids", "class_nodeids", "class_ids"));
  bool is_single = has_one_score(&r);
  bool is_probability = transform == IQ_NO_TRANSFORM || transform == IQ_PROBIT;
  for (int64_t i = 0; is_single && i < r.trees.vote_count && !builder->status; i++) {
    r.trees.votes[i].target = 0;
    is_probability = is_probability && r.trees.votes[i].weight >= 0;
  }
  if (is_single) {
    r.trees.target_count = 1;
    base = iq_emit_item(builder, base, 0, -1);
  }
  iq_value *scores = add_base(builder, emit_totals(&r, false), base);
  scores = is_single ? iq_emit_both_scores(builder, scores, is_probability) : scores;
  outputs[0] = iq_emit_best_label(builder, labels, scores);
  if (output_count > 1) {
    outputs[1] = iq_emit_cast(builder, iq_emit_transform(builder, scores, transform), IQ_F32);
  }
}

// ---- TreeEnsemble, in which nodes and leaves have lists of their own ----

// The sets follow one another, and NaN ends each.
static void read_questions(reader *r, int64_t count) {
  iq_trees *trees = &r->trees;
  int64_t end = count + input_length(r, MEMBERS);
  iq_require(r->builder, input_length(r, QUESTIONS) == count, "each node needs one mode");
  const double *questions = doubles_of(r, QUESTIONS);
  trees->values = iq_trees_allocate(r->builder, trees, end, sizeof *trees->values);
  if (r->builder->status) {
    return;
  }
  read_input(r, SPLITS, trees->values);
  read_input(r, MEMBERS, trees->values + count);
  for (int64_t i = 0, next = count; i < count; i++) {
    iq_branch *branch = &trees->branches[i];
    bool is_known = questions[i] >= 0 && questions[i] < IQ_LEAF;
    iq_refuse(r->builder, !is_known, "a mode above 6");
    branch->question = is_known ? (iq_question)questions[i] : IQ_IS_AT_MOST;
    if (branch->question == IQ_IS_MEMBER) {
      branch->first = next;
      while (next < end && !isnan(trees->values[next])) {
        next++;
      }
      branch->count = next++ - branch->first;
    }
  }
}

static void read_leaves(reader *r, int64_t count, int64_t leaves) {
  iq_trees *trees = &r->trees;
  const int64_t *ends[] = {integers_of(r, "nodes_trueleafs", count),
                           integers_of(r, "nodes_falseleafs", count)};
  const int64_t *targets = integers_of(r, "leaf_targetids", leaves);
  const double *weights = doubles_of(r, WEIGHTS);
  trees->vote_count = leaves;
  trees->votes = iq_trees_allocate(r->builder, trees, leaves, sizeof *trees->votes);
  for (int64_t i = 0; i < leaves && !r->builder->status; i++) {
    trees->votes[i] = (iq_tree_vote){targets[i], weights[i]};
    trees->branches[count + i] = (iq_branch){IQ_LEAF, .first = i, .count = 1};
  }
  for (int64_t i = 0; i < 2 * count && !r->builder->status; i++) {
    int64_t *child = &trees->branches[i / 2].children[i % 2];
    bool is_leaf = ends[i % 2][i / 2];
    *child = *child < 0 || *child >= (is_leaf ? leaves : count) ? -1 : *child + is_leaf * count;
  }
}

IQ_EXPANSION(expand_ensemble) {
  reader r = {builder, inputs, attributes};
  int64_t aggregate = iq_require_int(builder, attributes, "aggregate_function", 1, 0);
  int64_t transform = iq_require_int(builder, attributes, "post_transform", 0, 0);
  iq_refuse(builder, aggregate - 1 > IQ_FOREST_MAX, "this aggregate_function");
  iq_refuse(builder, transform >= IQ_TRANSFORM_COUNT, "this post_transform");
  r.trees.aggregate = aggregate == 0 ? IQ_FOREST_SUM : (int)aggregate - 1;
  r.trees.target_count = iq_require_int(builder, attributes, "n_targets", 1, 1);
  int64_t count = input_length(&r, SPLITS);
  int64_t leaves = input_length(&r, WEIGHTS);
  start_branches(&r, count, leaves);
  read_questions(&r, count);
  read_leaves(&r, count, leaves);
  const iq_attribute *roots = iq_attribute_find(attributes, "tree_roots", IQ_ATTRIBUTE_INTS);
  r.trees.root_count = roots ? (int64_t)roots->count : 0;
  r.trees.roots = iq_trees_allocate(builder, &r.trees, r.trees.root_count, sizeof(int64_t));
  if (roots && r.trees.roots) {
    memcpy(r.trees.roots, roots->data, roots->count * sizeof(int64_t));
  }
  iq_value *scores =
      iq_emit_transform(builder, emit_totals(&r, aggregate == 0), (iq_transform)transform);
  outputs[0] = iq_emit_cast(builder, scores, inputs.items[0]->view.type);
}

static const iq_op ops[] = {
    {"ai.onnx.ml.TreeEnsembleRegressor", 1, BASE_VALUES + 1, .expand = expand_regressor},
    {"ai.onnx.ml.TreeEnsembleClassifier", 1, BASE_VALUES + 1, 2, .expand = expand_classifier},
    {"ai.onnx.ml.TreeEnsemble", 1, MEMBERS + 1, .expand = expand_ensemble},
};

const iq_op_family iq_ensemble_ops = IQ_OP_FAMILY(ops);
