#include "ops/ml/forest.h"

#include <math.h>

#include "base/sizes.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

enum {
  // Rows that pass through a tree while it is in cache, if their keys and totals fit these bytes.
  BLOCK_ROWS = 256,
  BLOCK_BYTES = 128 << 10,
  // Walks under way at once. They are independent, so the processor overlaps their loads.
  WALKS = 256,
  STEPS_PER_PASS = 3,
};

typedef struct forest {
  const iq_call *call;
  const iq_tree_node *nodes;
  const iq_tree_vote *votes;
  int64_t aggregate;
  int64_t columns;
  int64_t targets;
  int64_t *keys;
  double *totals;
} forest;

// One row on its way through one tree.
typedef struct walker {
  uint32_t node;
  uint16_t row;
  uint16_t number;
} walker;

static int64_t first_vote(const iq_tree_node *leaf) {
  return leaf->key & UINT32_MAX;
}

static int64_t vote_count(const iq_tree_node *leaf) {
  return leaf->key >> 32 & IQ_MOST_LEAF_VOTES;
}

static bool are_tables_sound(const iq_view *const *inputs, int64_t targets) {
  const iq_tree_node *nodes = inputs[IQ_FOREST_NODES]->data;
  const iq_tree_vote *votes = inputs[IQ_FOREST_VOTES]->data;
  const int64_t *roots = inputs[IQ_FOREST_ROOTS]->data;
  int64_t node_count = iq_view_count(inputs[IQ_FOREST_NODES]) / 2;
  int64_t votes_end = iq_view_count(inputs[IQ_FOREST_VOTES]) / 2;
  int64_t columns = iq_view_count(inputs[IQ_FOREST_NAN_IS_LOW]);
  bool sound = node_count <= UINT32_MAX;
  for (int64_t i = 0; i < node_count; i++) {
    const iq_tree_node *node = &nodes[i];
    bool compares = node->key < IQ_LEAF_KEY;
    sound &= node->column < columns && (int64_t)node->child + compares < node_count;
    sound &= node->child == i ? !compares && first_vote(node) + vote_count(node) <= votes_end
                              : node->child > i;
  }
  for (int64_t i = 0; i < votes_end; i++) {
    sound &= votes[i].target >= 0 && votes[i].target < targets;
  }
  for (int64_t i = 0; i < iq_view_count(inputs[IQ_FOREST_ROOTS]); i++) {
    sound &= roots[i] >= 0 && roots[i] < node_count;
  }
  return sound;
}

// The tables are checked here and not by the shape rule, which runs again for every new shape.
static iq_status *forest_types(const iq_call *call) {
  int64_t targets = iq_attribute_int(call->attributes, "target_count", 0);
  bool sound = targets > 0;
  for (size_t i = IQ_FOREST_NAN_IS_LOW; i < IQ_FOREST_INPUTS; i++) {
    sound = sound && call->inputs[i]->data &&
            call->inputs[i]->type == (i == IQ_FOREST_NAN_IS_LOW ? IQ_BOOL : IQ_I64);
  }
  if (!sound || !are_tables_sound(call->inputs, targets)) {
    return iq_error(IQ_INVALID_ARGUMENT, "a child, a target or a vote is out of range");
  }
  call->outputs[0]->type = call->inputs[0]->type == IQ_F64 ? IQ_F64 : IQ_F32;
  return NULL;
}

static iq_status *forest_shapes(const iq_call *call) {
  int64_t columns = iq_view_count(call->inputs[IQ_FOREST_NAN_IS_LOW]);
  int64_t targets = iq_attribute_int(call->attributes, "target_count", 0);
  call->outputs[0]->shape = (iq_shape){2, {call->inputs[0]->shape.dims[0], targets}};
  return iq_require_shape(call, 0, "the input", (iq_shape){2, {IQ_UNKNOWN, columns}});
}

static int64_t row_bytes(const iq_call *call) {
  return (call->inputs[0]->shape.dims[1] + call->outputs[0]->shape.dims[1]) *
         (int64_t)sizeof(double);
}

static int64_t block_rows(const iq_call *call) {
  return iq_max(iq_min(BLOCK_BYTES / row_bytes(call), BLOCK_ROWS), 1);
}

static size_t forest_scratch(const iq_call *call) {
  return (size_t)(block_rows(call) * row_bytes(call));
}

static void read_rows(const forest *f, int64_t first, int64_t rows) {
  const iq_view *input = f->call->inputs[0];
  const bool *nan_is_low = f->call->inputs[IQ_FOREST_NAN_IS_LOW]->data;
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t done = 0; done < f->columns; done += IQ_CHUNK) {
      int64_t count = iq_min(IQ_CHUNK, f->columns - done);
      double values[IQ_CHUNK];
      iq_convert(input->type, iq_view_at(input, (first + row) * f->columns + done), IQ_F64, values,
                 count);
      for (int64_t i = 0; i < count; i++) {
        f->keys[row * f->columns + done + i] =
            isnan(values[i]) && nan_is_low[done + i] ? INT64_MIN : iq_forest_key(values[i]);
      }
    }
  }
}

// Each pass moves all walkers a few steps, and drops those that have reached their leaves.
static iq_status *walk_to_leaves(const forest *f, walker *walkers, int64_t count,
                                 uint32_t *leaves) {
  const iq_tree_node *nodes = f->nodes;
  const int64_t *all_keys = f->keys;
  int64_t columns = f->columns;
  for (int64_t pass = 0; count > 0; pass++) {
    IQ_TRY(iq_call_poll(f->call, pass));
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++) {
      walker w = walkers[i];
      const int64_t *keys = all_keys + w.row * columns;
      uint32_t before = 0;
#pragma GCC unroll 4
      for (int step = 0; step < STEPS_PER_PASS; step++) {
        const iq_tree_node *node = &nodes[w.node];
        before = w.node;
        w.node = node->child + (keys[node->column] > node->key);
      }
      leaves[w.number] = w.node;
      walkers[kept] = w;
      kept += w.node != before;
    }
    count = kept;
  }
  return NULL;
}

// The least and the greatest start as NaN, which fmin and fmax pass over.
static void take_votes(const forest *f, const iq_tree_node *leaf, double *totals) {
  const iq_tree_vote *vote = f->votes + first_vote(leaf);
  for (const iq_tree_vote *end = vote + vote_count(leaf); vote < end; vote++) {
    double *total = &totals[vote->target];
    *total = f->aggregate == IQ_FOREST_SUM   ? *total + vote->weight
             : f->aggregate == IQ_FOREST_MIN ? fmin(*total, vote->weight)
                                             : fmax(*total, vote->weight);
  }
}

// A row's votes are taken in the order of the trees, however many rows there are.
static iq_status *walk_block(const forest *f, int64_t rows) {
  const int64_t *roots = f->call->inputs[IQ_FOREST_ROOTS]->data;
  int64_t tree_count = iq_view_count(f->call->inputs[IQ_FOREST_ROOTS]);
  for (int64_t first = 0, together = WALKS / rows; first < tree_count; first += together) {
    walker walkers[WALKS];
    uint32_t leaves[WALKS];
    int64_t count = 0;
    for (int64_t tree = first; tree < iq_min(first + together, tree_count); tree++) {
      for (int64_t row = 0; row < rows; row++, count++) {
        walkers[count] = (walker){(uint32_t)roots[tree], (uint16_t)row, (uint16_t)count};
      }
    }
    IQ_TRY(walk_to_leaves(f, walkers, count, leaves));
    for (int64_t i = 0, row = 0; i < count; i++) {
      take_votes(f, &f->nodes[leaves[i]], f->totals + row * f->targets);
      row = row + 1 < rows ? row + 1 : 0;
    }
  }
  return NULL;
}

static iq_status *evaluate_forest(const iq_call *call) {
  const iq_view *output = call->outputs[0];
  int64_t block = block_rows(call);
  forest f = {.call = call,
              .nodes = call->inputs[IQ_FOREST_NODES]->data,
              .votes = call->inputs[IQ_FOREST_VOTES]->data,
              .aggregate = iq_attribute_int(call->attributes, "aggregate", IQ_FOREST_SUM),
              .columns = call->inputs[0]->shape.dims[1],
              .targets = output->shape.dims[1],
              .keys = call->scratch};
  f.totals = (double *)(f.keys + block * f.columns);
  bool sums = f.aggregate == IQ_FOREST_SUM;
  for (int64_t first = 0; first < output->shape.dims[0]; first += block) {
    IQ_TRY(iq_call_stopped(call));
    int64_t rows = iq_min(block, output->shape.dims[0] - first);
    read_rows(&f, first, rows);
    iq_copy_strided(f.totals, &(double){sums ? 0 : NAN}, 0, rows * f.targets, sizeof(double));
    IQ_TRY(walk_block(&f, rows));
    for (int64_t i = 0; !sums && i < rows * f.targets; i++) {
      f.totals[i] = isnan(f.totals[i]) ? 0 : f.totals[i];
    }
    iq_convert(IQ_F64, f.totals, output->type, iq_view_at(output, first * f.targets),
               rows * f.targets);
  }
  return NULL;
}

static const iq_op ops[] = {
    {"inferq.Forest", IQ_FOREST_INPUTS, IQ_FOREST_INPUTS, .types = forest_types,
     .shapes = forest_shapes, .evaluate = evaluate_forest, .scratch_bytes = forest_scratch},
};

const iq_op_family iq_forest_ops = IQ_OP_FAMILY(ops);
