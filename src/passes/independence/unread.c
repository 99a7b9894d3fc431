// Computes only the row that is read, where a Gather or a Slice takes one from row-wise nodes.
#include "passes/independence/unread.h"

#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/infer.h"
#include "ops/symbols.h"
#include "passes/independence/axes.h"
#include "passes/match.h"

// How many nodes may lie between an attention's keys and the output that makes them a KV cache.
enum {
  MOST_CACHE_STEPS = 8
};

// What the users of a value read of it.
typedef struct demand {
  enum {
    NOTHING_YET,
    ONE_ROW,
    EVERYTHING
  } kind;
  int axis;
  int64_t index;    // -1 for the last
  bool is_passed;   // the producer can compute that row from one row of its operands
  bool is_narrowed; // and does, because that saves a product
} demand;

typedef struct narrower {
  iq_builder builder;
  demand *demands; // by value id
} narrower;

static const demand everything = {EVERYTHING};

static void ask(narrower *at, const iq_value *value, demand asked) {
  demand *known = &at->demands[value->id];
  const bool agrees =
      known->kind == asked.kind && known->axis == asked.axis && known->index == asked.index;
  *known = known->kind == NOTHING_YET || agrees ? asked : everything;
}

static bool match_row(const iq_node *node, demand *out_row) {
  iq_pick pick;
  if (!iq_match_pick(node, &pick) || pick.count != 1) {
    return false;
  }
  const iq_shape *shape = &node->inputs[0]->view.shape;
  const int64_t size = shape->dims[pick.axis];
  *out_row = (demand){ONE_ROW, pick.axis, pick.start};
  // The first and the last row of a broadcast operand are its only one, whatever the size is.
  return pick.axis < shape->rank - 1 && size != 1 &&
         (pick.start == 0 || pick.start == -1 || (pick.start > 0 && pick.start < size));
}

// The axis of a Reshape's input that becomes `axis`, or IQ_MIXED. Sizes before it that are only
// known to be the input's or 1 will do for the first and the last row.
static int reshaped_axis(const iq_node *node, demand row) {
  const iq_shape *from = &node->inputs[0]->view.shape;
  const iq_shape *to = &node->outputs[0]->view.shape;
  const iq_view *list = &node->inputs[1]->view;
  const int axis = row.axis;
  const int64_t width = iq_shape_product(to, axis + 1, to->rank);
  if (!list->data || axis >= from->rank || width <= 0 ||
      width != iq_shape_product(from, axis + 1, from->rank)) {
    return IQ_MIXED;
  }
  if (from->dims[axis] == to->dims[axis]) {
    return axis;
  }
  const int64_t asked = iq_view_integer(list, axis);
  bool matches = row.index <= 0 &&
                 (asked == -1 ||
                  (iq_is_symbol(asked) && iq_size_absorbs(node->graph, from->dims[axis], asked)));
  for (int i = 0; i < axis; i++) {
    const int64_t size = iq_view_integer(list, i);
    matches =
        matches && (from->dims[i] == to->dims[i] ||
                    (iq_is_symbol(size) && iq_size_absorbs(node->graph, from->dims[i], size)));
  }
  return matches ? axis : IQ_MIXED;
}

// What the node needs of an operand to compute one row.
static demand demand_of(const iq_node *node, size_t input, demand row) {
  const iq_shape *shape = &node->inputs[input]->view.shape;
  if (iq_node_is(node, "Reshape")) {
    return input == 0 ? (demand){ONE_ROW, row.axis, row.index} : everything;
  }
  const iq_axis_map map = iq_axis_map_of(node, input);
  for (int axis = 0; axis < shape->rank; axis++) {
    if (map.to[axis] == row.axis && shape->dims[axis] != 1) {
      return (demand){ONE_ROW, axis, row.index};
    }
  }
  return everything;
}

// A decoder's attention keeps its queries, by which it is told which keys are new.
static bool reads_cache(const iq_node *attention) {
  const iq_value *keys = attention->inputs[1];
  for (int i = 0; i < MOST_CACHE_STEPS && keys && keys->port_count == 0; i++) {
    keys = iq_operand(keys->producer, 0);
  }
  return keys && keys->port_count > 0;
}

static bool is_product(const iq_node *node) {
  return iq_node_is(node, "MatMul") || iq_node_is(node, "inferq.Attention");
}

static bool can_pass(const iq_node *node, demand row) {
  // One column of a product would need a part of its weights, which may be quantized.
  if (is_product(node) && row.axis == node->outputs[0]->view.shape.rank - 1) {
    return false;
  }
  if (!iq_node_has_ranks(node) || node->output_count != 1 || iq_node_is(node, "Expand") ||
      iq_node_is(node, "Resize") || iq_node_is(node, "GatherElements") ||
      iq_node_is(node, "ScatterElements") ||
      (iq_node_is(node, "inferq.Attention") && reads_cache(node))) {
    return false;
  }
  if (iq_node_is(node, "Reshape")) {
    return reshaped_axis(node, row) != IQ_MIXED;
  }
  bool has_rows = false;
  for (size_t i = 0; i < node->input_count; i++) {
    const demand needed = node->inputs[i] ? demand_of(node, i, row) : everything;
    if (needed.kind == ONE_ROW && row.index > 0 &&
        node->inputs[i]->view.shape.dims[needed.axis] <= row.index) {
      return false;
    }
    has_rows = has_rows || needed.kind == ONE_ROW;
  }
  return has_rows;
}

static bool measures(const iq_node *node, int axis) {
  const int start = iq_shape_start(node);
  return axis >= start && axis < start + iq_view_count(&node->outputs[0]->view);
}

// The value's users have all asked, except those that read its shape.
static void settle(narrower *at, const iq_node *node) {
  const iq_value *result = node->outputs[0];
  demand *own = &at->demands[result->id];
  own->is_passed = own->kind == ONE_ROW && result->port_count == 0 && can_pass(node, *own);
  IQ_FOR_EACH_USE (use, result) {
    own->is_passed =
        own->is_passed && !(iq_node_is(use->node, "Shape") && measures(use->node, own->axis));
  }
}

static void collect_demands(narrower *at) {
  for (const iq_node *node = at->builder.graph->last; node; node = node->previous) {
    if (node->output_count == 0 || iq_node_is(node, "Shape")) {
      continue;
    }
    settle(at, node);
    const demand own = at->demands[node->outputs[0]->id];
    demand row;
    const bool picks = !own.is_passed && match_row(node, &row);
    for (size_t i = 0; i < node->input_count; i++) {
      if (node->inputs[i]) {
        ask(at, node->inputs[i],
            own.is_passed     ? demand_of(node, i, own)
            : picks && i == 0 ? row
                              : everything);
      }
    }
  }
}

static bool is_narrowed(const narrower *at, const iq_value *value) {
  return value && at->demands[value->id].is_narrowed;
}

static bool saves_work(const narrower *at, const iq_node *node) {
  bool saves = is_product(node);
  for (size_t i = 0; i < node->input_count; i++) {
    saves = saves || is_narrowed(at, node->inputs[i]);
  }
  return saves;
}

static void set_input(narrower *at, iq_node *node, size_t index, iq_value *value) {
  if (!at->builder.status) {
    iq_node_set_input(node, index, value);
  }
}

// The new list has the operand's size, which is 1 unless the axis is empty.
static void narrow_sizes(narrower *at, iq_node *reshape, int axis) {
  iq_builder *builder = &at->builder;
  iq_value *list = reshape->inputs[1];
  const int64_t asked = iq_view_integer(&list->view, axis);
  if (asked == -1 || asked == 0) {
    return;
  }
  iq_value *split = iq_emit_list(builder, axis);
  iq_value *before = iq_emit_part(builder, list, 0, iq_emit_list(builder, 0), split);
  iq_value *after = iq_emit_part(builder, list, 0, iq_emit_list(builder, axis + 1),
                                 iq_emit_list(builder, IQ_MAX_RANK));
  iq_value *size =
      asked > 0 ? iq_emit_list(builder, 1) : iq_emit_size(builder, reshape->inputs[0], axis);
  size = iq_emit_cast(builder, size, list->view.type);
  set_input(at, reshape, 1, iq_emit_joined(builder, IQ_VALUES(before, size, after), 0));
}

static iq_value *emit_row(iq_builder *builder, iq_value *value, demand row) {
  return iq_emit_part(builder, value, row.axis, iq_emit_list(builder, row.index),
                      iq_emit_list(builder, row.index < 0 ? INT64_MAX : row.index + 1));
}

// A Reshape that is given one row of each item may put several items' rows together.
static bool may_gain_rows(const iq_value *value, demand row) {
  const iq_node *reshape = iq_made_by(value, "Reshape");
  return reshape && row.index <= 0 && reshape->inputs[1]->view.data &&
         iq_view_integer(&reshape->inputs[1]->view, row.axis) == -1;
}

// Until the graph is inferred again, narrowed values keep their old shapes, by which the rest of
// the nodes are judged.
static void narrow(narrower *at, iq_node *node, demand row) {
  const size_t count = iq_node_is(node, "Reshape") ? 1 : node->input_count;
  for (size_t i = 0; i < count; i++) {
    const demand needed = node->inputs[i] ? demand_of(node, i, row) : everything;
    if (needed.kind == ONE_ROW &&
        (!is_narrowed(at, node->inputs[i]) || may_gain_rows(node->inputs[i], needed))) {
      set_input(at, node, i, emit_row(&at->builder, node->inputs[i], needed));
    }
  }
  if (iq_node_is(node, "Reshape")) {
    narrow_sizes(at, node, row.axis);
  }
}

// The row that it picks is now the only one.
static void pick_first(narrower *at, iq_node *node) {
  for (size_t i = 1; i < (iq_node_is(node, "Slice") ? 3U : 2U); i++) {
    const iq_view *old = &node->inputs[i]->view;
    iq_value *bound = iq_emit_constant(&at->builder, &(iq_view){old->type, old->shape});
    if (!at->builder.status) {
      iq_store_integer(old->type, bound->view.data, 0, (int64_t)i - 1);
    }
    set_input(at, node, i, bound);
  }
}

iq_status *iq_skip_unread_rows(iq_graph *graph) {
  iq_arena arena = {0};
  narrower at = {{graph}, iq_arena_allocate(&arena, graph->value_count, sizeof(demand))};
  IQ_TRY_ALLOCATION(at.demands);
  collect_demands(&at);
  bool has_changed = false;
  for (iq_node *node = graph->first; node && !at.builder.status; node = node->next) {
    demand *own = node->output_count > 0 ? &at.demands[node->outputs[0]->id] : NULL;
    at.builder.before = node;
    at.builder.name = node->name;
    if (own && own->is_passed && saves_work(&at, node)) {
      own->is_narrowed = has_changed = true;
      narrow(&at, node, *own);
    } else if (!iq_node_is(node, "Shape") && is_narrowed(&at, iq_node_input(node, 0)) &&
               at.demands[node->inputs[0]->id].index > 0) {
      pick_first(&at, node);
    }
  }
  iq_arena_free(&arena);
  IQ_TRY(at.builder.status);
  return has_changed ? iq_infer_graph(graph) : NULL;
}
