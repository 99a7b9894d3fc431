// Decision trees as a file describes them, and their translation to inferq.Forest.
#pragma once

#include "ops/builder.h"
#include "ops/ml/forest.h"

// The first seven are numbered as TreeEnsemble numbers them.
typedef enum iq_question {
  IQ_IS_AT_MOST,
  IQ_IS_LESS,
  IQ_IS_AT_LEAST,
  IQ_IS_GREATER,
  IQ_IS_EQUAL,
  IQ_IS_UNEQUAL,
  IQ_IS_MEMBER,
  IQ_LEAF,
} iq_question;

typedef struct iq_branch {
  iq_question question;
  bool nan_is_true;
  bool is_reached; // starts as false
  int64_t feature;
  int64_t children[2]; // for true and for false; not yet checked
  int64_t first;       // of its values or, in a leaf, of its votes
  int64_t count;
} iq_branch;

typedef struct iq_trees {
  iq_arena arena; // for whoever builds or translates them
  iq_branch *branches;
  int64_t branch_count;
  int64_t *roots; // not yet checked
  int64_t root_count;
  double *values;
  iq_tree_vote *votes;
  int64_t vote_count;
  int64_t target_count;
  int aggregate;
} iq_trees;

// Zeroed items in the trees' arena. Null, with an error in the builder, if there is one already or
// memory is short.
void *iq_trees_allocate(iq_builder *builder, iq_trees *trees, int64_t count, size_t size);

// The aggregated votes for each row of a matrix of features.
iq_value *iq_emit_forest(iq_builder *builder, iq_trees *trees, iq_value *features);
