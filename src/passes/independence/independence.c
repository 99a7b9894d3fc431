#include "passes/independence/independence.h"

#include "base/sizes.h"
#include "ops/core/reduce.h"
#include "ops/layout/index.h"
#include "ops/layout/join.h"
#include "passes/independence/axes.h"
#include "passes/independence/lists.h"
#include "passes/match.h"

static const char mixes[] = "combines, chooses or reorders the items";
static const char counts[] = "uses the number of items as a number";
static const char numbers[] = "uses the place of an item as a number";
static const char misfits[] = "pairs the items with an axis of another size";
static const char scrambles[] = "does not keep the items whole";
static const char is_unranked[] = "has an operand or a result of unknown rank";

static bool any_has(const iq_extent *extents, int count, int which) {
  bool has = false;
  for (int i = 0; extents && i < count; i++) {
    has = has || iq_extent_has(&extents[i], IQ_FOLLOWED(which));
  }
  return has;
}

// The first followed axis among the extents, or -1.
static int first_followed(const iq_extent *extents, int count) {
  for (int which = 0; which < IQ_MOST_FOLLOWED; which++) {
    if (any_has(extents, count, which)) {
      return which;
    }
  }
  return -1;
}

// Stops the analysis if any of the extents is followed, and says whether it did.
static bool stop_at(iq_independence *analysis, const iq_node *node, const char *reason,
                    const iq_extent *extents, int count) {
  const int which = first_followed(extents, count);
  if (which >= 0 && !analysis->stopper) {
    analysis->stopper = node;
    analysis->reason = reason;
    analysis->stopped = which;
  }
  return which >= 0;
}

static void refuse_items(iq_independence *analysis, const iq_node *node, const char *reason,
                         const iq_value *value) {
  stop_at(analysis, node, reason, facts_of(analysis, value)->dims, value->view.shape.rank);
}

static void refuse_counts(iq_independence *analysis, const iq_node *node, const iq_value *value) {
  stop_at(analysis, node, counts, facts_of(analysis, value)->elements, list_length(value));
}

// ---- Indices ----

static bool is_placed(const iq_item_facts *facts) {
  return iq_extent_is_followed(&facts->range);
}

// Whether the elements would change with the selection of the items.
static bool is_numbered(const iq_independence *analysis, const iq_item_facts *facts) {
  return facts->numberer || (is_placed(facts) && !analysis->is_ordered);
}

static bool follow_range(iq_independence *analysis, const iq_node *node) {
  const iq_extent *end = only_element(analysis, node->inputs[1]);
  iq_item_facts *result = facts_of(analysis, node->outputs[0]);
  if (!element_is(analysis, node->inputs[0], 0) || !element_is(analysis, node->inputs[2], 1) ||
      !end || end->count != 1 || !iq_is_symbol(end->factors[0])) {
    return false;
  }
  result->range = result->dims[0] = *end;
  return true;
}

// Exporters index a mask by item * length + position, or by pairs of the two. True if the node is a
// part of that, and uses the indices in its operand `index` for nothing else.
static bool pass_indices(iq_independence *analysis, const iq_node *node, size_t index) {
  const iq_item_facts *own = facts_of(analysis, node->inputs[index]);
  iq_item_facts *result = facts_of(analysis, node->outputs[0]);
  const iq_value *other = node->input_count == 2 ? node->inputs[!index] : NULL;
  const iq_extent *stride = only_element(analysis, other);
  iq_extent range = own->range;
  iq_extent room = {0};
  if (own->has_coordinates || list_length(node->outputs[0]) > 0 ||
      (node->outputs[0]->view.type != IQ_I64 && node->outputs[0]->view.type != IQ_I32)) {
    return false;
  }
  if (index == 0 && ((node->op->flags & IQ_OP_RESHAPES) || iq_node_is(node, "Expand") ||
                     iq_node_is(node, "Transpose") || iq_node_is(node, "Cast"))) {
    room = own->room;
  } else if (is_placed(own) && iq_node_is(node, "Mul")) {
    if (range.count != 1 || !stride || !iq_extent_multiply(&range, stride)) {
      return false;
    }
    room = *stride;
  } else if (is_placed(own) && iq_node_is(node, "Concat") && index == 0) {
    const iq_shape *shape = &node->inputs[0]->view.shape;
    const int64_t axis = iq_join_axis(node->attributes);
    if (shape->dims[shape->rank - 1] != 1 || (axis != -1 && axis != shape->rank - 1)) {
      return false;
    }
    result->has_coordinates = true;
  } else if (!is_placed(own) || !iq_node_is(node, "Add") || own->room.count == 0 ||
             !iq_extent_equal(&own->room, &facts_of(analysis, other)->range)) {
    return false;
  }
  result->range = range;
  result->room = room;
  return true;
}

// The axis of the data that a Gather or a GatherND indexes so that each item reads its own part, or
// -1.
static int own_part_axis(const iq_independence *analysis, const iq_node *node) {
  const bool by_coordinates = iq_node_is(node, "GatherND");
  if (!by_coordinates && !iq_node_is(node, "Gather")) {
    return -1;
  }
  const iq_item_facts *indices = facts_of(analysis, node->inputs[1]);
  const int64_t stated = by_coordinates ? iq_attribute_int(node->attributes, "batch_dims", 0)
                                        : iq_gather_axis(node->attributes);
  const int axis = (int)(stated < 0 ? stated + node->inputs[0]->view.shape.rank : stated);
  return is_placed(indices) && indices->has_coordinates == by_coordinates &&
                 iq_extent_equal(&indices->range, &facts_of(analysis, node->inputs[0])->dims[axis])
             ? axis
             : -1;
}

// Elements that depend on their item's place do no harm while only their shape is read.
static void follow_places(iq_independence *analysis, const iq_node *node) {
  iq_item_facts *result = facts_of(analysis, node->outputs[0]);
  for (size_t i = 0; i < node->input_count; i++) {
    const iq_item_facts *own = node->inputs[i] ? facts_of(analysis, node->inputs[i]) : NULL;
    if (!own || (!own->numberer && own->range.count == 0)) {
      continue;
    }
    const bool is_passed = !own->numberer && ((i == 1 && own_part_axis(analysis, node) >= 0) ||
                                              pass_indices(analysis, node, i));
    if (is_passed || analysis->is_ordered || (!own->numberer && !is_placed(own))) {
      continue;
    }
    if (node->op->flags & IQ_OP_ELEMENTWISE) {
      result->numberer = own->numberer ? own->numberer : node;
    } else {
      refuse_items(analysis, own->numberer ? own->numberer : node, numbers, node->inputs[i]);
    }
  }
}

// ---- Axes ----

// The extents that the operands bring to the result's axes.
typedef struct meeting {
  iq_extent dims[IQ_MAX_RANK];
  bool is_set[IQ_MAX_RANK];
  bool is_open[IQ_MAX_RANK]; // they differ, but none is followed
  bool broadcasts;
} meeting;

static bool yields_to(const iq_extent *size, const iq_extent *other) {
  return size->count == 0 || (size->capped && iq_extent_is(other, size->capped));
}

static void meet(iq_independence *analysis, const iq_node *node, meeting *at, int axis,
                 const iq_extent *size) {
  iq_extent *met = &at->dims[axis];
  if (!at->is_set[axis] || (at->broadcasts && yields_to(met, size))) {
    *met = *size;
  } else if (!iq_extent_equal(met, size) && !(at->broadcasts && yields_to(size, met))) {
    stop_at(analysis, node, misfits, (iq_extent[]){*met, *size}, 2);
    at->is_open[axis] = true;
    *met = met->count ? *met : *size;
  }
  at->is_set[axis] = true;
}

static bool is_excused(const iq_independence *analysis, const iq_node *node,
                       const iq_extent *size) {
  const int which = first_followed(size, 1);
  return which < 0 ||
         (size->count == 1 && analysis->excuse && analysis->excuse(analysis, node, which));
}

// The axis of a Slice that takes the first `end` indices, or -1.
static int leading_part_axis(const iq_independence *analysis, const iq_node *node) {
  if (!iq_node_is(node, "Slice") || !element_is(analysis, node->inputs[1], 0) ||
      !only_element(analysis, node->inputs[2]) ||
      (iq_node_input(node, 4) && !element_is(analysis, node->inputs[4], 1)) ||
      !is_plain_list(iq_node_input(node, 3))) {
    return -1;
  }
  const int64_t axis = iq_node_input(node, 3) ? iq_view_integer(&node->inputs[3]->view, 0) : 0;
  return (int)(axis < 0 ? axis + node->inputs[0]->view.shape.rank : axis);
}

// The first so many rows of a table, such as one of positions.
static bool meet_table(iq_independence *analysis, const iq_node *node, meeting *at, int axis) {
  const iq_extent *end = only_element(analysis, node->inputs[2]);
  const int64_t rows = node->inputs[0]->view.shape.dims[axis];
  if (rows <= 0 || end->count != 1 || !iq_is_symbol(end->factors[0])) {
    return false;
  }
  if (!iq_extent_is_followed(end)) {
    facts_of(analysis, node->outputs[0])->dims[axis].capped = end->factors[0];
    return false;
  }
  if (analysis->is_ordered) {
    analysis->most_items = iq_min(analysis->most_items, rows);
    meet(analysis, node, at, axis, end);
  }
  return analysis->is_ordered;
}

// A Tile of an axis of size 1 is an Expand.
static bool meet_repeats(iq_independence *analysis, const iq_node *node, meeting *at,
                         iq_axis_map *map) {
  const iq_extent *dims = facts_of(analysis, node->inputs[0])->dims;
  const iq_extent *repeats = facts_of(analysis, node->inputs[1])->elements;
  bool is_met = repeats != NULL;
  for (int axis = 0; repeats && axis < node->inputs[0]->view.shape.rank; axis++) {
    if (repeats[axis].count == 0) {
      map->to[axis] = axis;
    } else if (iq_extent_is_followed(&repeats[axis])) {
      is_met = is_met && dims[axis].count == 0;
      meet(analysis, node, at, axis, &repeats[axis]);
    }
  }
  return is_met;
}

// Has the node's list of sizes, if it has one, take part. Returns that operand if it is now
// accounted for, and adds to the map of operand 0 what only the list can tell.
static const iq_value *meet_sizes(iq_independence *analysis, const iq_node *node, meeting *at,
                                  iq_axis_map *map) {
  const iq_extent *dims = facts_of(analysis, node->inputs[0])->dims;
  const int rank = node->outputs[0]->view.shape.rank;
  const int axis = leading_part_axis(analysis, node);
  if (axis >= 0) {
    const iq_extent *end = only_element(analysis, node->inputs[2]);
    if (iq_extent_equal(end, &dims[axis])) {
      map->to[axis] = axis;
      return node->inputs[2];
    }
    return meet_table(analysis, node, at, axis) ? node->inputs[2] : NULL;
  }
  if (iq_node_is(node, "Tile")) {
    return meet_repeats(analysis, node, at, map) ? node->inputs[1] : NULL;
  }
  if (iq_node_is(node, "Expand")) {
    const iq_extent *sizes = facts_of(analysis, node->inputs[1])->elements;
    const int count = sizes ? list_length(node->inputs[1]) : rank;
    for (int i = 0; i < count; i++) {
      const iq_extent unknown = iq_extent_of(node->outputs[0]->view.shape.dims[i]);
      meet(analysis, node, at, rank - count + i, sizes ? &sizes[i] : &unknown);
    }
    return node->inputs[1];
  }
  if (iq_node_is(node, "Resize") && iq_node_input(node, 3) &&
      iq_view_count(&node->inputs[3]->view) != 0) {
    const iq_extent *sizes = facts_of(analysis, node->inputs[3])->elements;
    if (sizes && map->to[0] == 0 && iq_extent_equal(sizes, dims) &&
        first_followed(sizes + 1, list_length(node->inputs[3]) - 1) < 0) {
      return node->inputs[3];
    }
    map->to[0] = IQ_MIXED;
  }
  return NULL;
}

static iq_axis_map map_first_operand(const iq_independence *analysis, const iq_node *node) {
  iq_axis_map map = iq_axis_map_of(node, 0);
  const bool looks_back = analysis->is_ordered && iq_node_is(node, "CumSum") &&
                          is_plain_list(iq_node_input(node, 1)) &&
                          !iq_reduce_attributes_of(node->attributes).reverses;
  for (int axis = 0; looks_back && axis < node->inputs[0]->view.shape.rank; axis++) {
    const iq_extent *size = &facts_of(analysis, node->inputs[0])->dims[axis];
    map.to[axis] = size->count == 1 ? axis : map.to[axis];
  }
  return map;
}

static void follow_mapped(iq_independence *analysis, const iq_node *node) {
  meeting at = {.broadcasts = iq_node_broadcasts(node)};
  iq_axis_map map = map_first_operand(analysis, node);
  const iq_value *sizes = meet_sizes(analysis, node, &at, &map);
  const int own_part = own_part_axis(analysis, node);
  for (size_t i = 0; i < node->input_count; i++) {
    const iq_value *operand = node->inputs[i];
    map = i > 0 ? iq_axis_map_of(node, i) : map;
    for (int axis = 0; operand && axis < operand->view.shape.rank; axis++) {
      const iq_extent *size = &facts_of(analysis, operand)->dims[axis];
      if (map.to[axis] != IQ_MIXED) {
        meet(analysis, node, &at, map.to[axis], size);
      } else if ((i > 0 || axis != own_part) && !is_excused(analysis, node, size)) {
        stop_at(analysis, node, mixes, size, 1);
      }
    }
    if (operand && (i == 0 || operand != sizes) && !iq_compares_with_negatives(analysis, node)) {
      refuse_counts(analysis, node, operand);
    }
  }
  for (size_t i = 0; i < node->output_count; i++) {
    const iq_shape *shape = &node->outputs[i]->view.shape;
    const int lacking = node->outputs[0]->view.shape.rank - shape->rank;
    for (int axis = (int)iq_max(-lacking, 0); axis < shape->rank; axis++) {
      const int met = axis + lacking;
      if (at.is_set[met] && !at.is_open[met] &&
          (shape->dims[axis] < 0 || iq_extent_is_followed(&at.dims[met]))) {
        facts_of(analysis, node->outputs[i])->dims[axis] = at.dims[met];
      }
    }
  }
}

static bool follow_flatten(const iq_node *node, const iq_extent *dims, iq_extent *result) {
  const int rank = node->inputs[0]->view.shape.rank;
  const int64_t stated = iq_attribute_int(node->attributes, "axis", 1);
  iq_extent joined[2] = {{0}};
  bool fits = true;
  for (int axis = 0; fits && axis < rank; axis++) {
    fits = iq_extent_multiply(&joined[axis >= (stated < 0 ? stated + rank : stated)], &dims[axis]);
  }
  if (fits) {
    memcpy(result, joined, sizeof joined);
  }
  return fits;
}

static bool follow_reshape(const iq_independence *analysis, const iq_node *node,
                           const iq_extent *dims, iq_extent *result) {
  const iq_extent *list = facts_of(analysis, node->inputs[1])->elements;
  const int input_rank = node->inputs[0]->view.shape.rank;
  const int rank = node->outputs[0]->view.shape.rank;
  const bool copies = !iq_attribute_int(node->attributes, "allowzero", 0);
  iq_extent wanted[IQ_MAX_RANK];
  for (int axis = 0; list && axis < rank; axis++) {
    const bool is_copied = copies && axis < input_rank && iq_extent_is(&list[axis], 0);
    wanted[axis] = is_copied ? dims[axis] : list[axis];
  }
  return list && iq_extent_reshape(dims, input_rank, wanted, rank, result);
}

static void follow_regrouping(iq_independence *analysis, const iq_node *node) {
  const iq_extent *dims = facts_of(analysis, node->inputs[0])->dims;
  iq_extent *result = facts_of(analysis, node->outputs[0])->dims;
  const bool flattens = iq_node_is(node, "Flatten");
  refuse_counts(analysis, node, node->inputs[0]);
  if (!(flattens ? follow_flatten(node, dims, result)
                 : follow_reshape(analysis, node, dims, result))) {
    refuse_items(analysis, node, scrambles, node->inputs[0]);
    refuse_counts(analysis, node, node->inputs[node->input_count - 1]);
  }
}

static void follow_node(iq_independence *analysis, const iq_node *node) {
  if (!iq_node_has_ranks(node) || !iq_node_input(node, 0)) {
    for (size_t i = 0; i < node->input_count; i++) {
      if (node->inputs[i]) {
        refuse_items(analysis, node, is_unranked, node->inputs[i]);
        refuse_counts(analysis, node, node->inputs[i]);
      }
    }
    return;
  }
  iq_extent list[MOST_ELEMENTS];
  const int length = list_length(node->outputs[0]);
  if (facts_of(analysis, node->outputs[0])->elements && iq_compute_list(analysis, node, list)) {
    memcpy(facts_of(analysis, node->outputs[0])->elements, list, length * sizeof *list);
  } else if (node->op->flags & IQ_OP_READS_SHAPE_ONLY) {
    refuse_items(analysis, node, counts, node->inputs[0]);
  } else if (!iq_node_is(node, "Range") || !follow_range(analysis, node)) {
    const bool regroups = iq_node_is(node, "Reshape") || iq_node_is(node, "Flatten");
    (regroups ? follow_regrouping : follow_mapped)(analysis, node);
    follow_places(analysis, node);
  }
}

// Starts from what inference knows. An element that it does not know gets a symbol of its own.
static bool read_view(iq_independence *analysis, const iq_value *value, int64_t *next_symbol) {
  iq_item_facts *facts = facts_of(analysis, value);
  const int rank = value->view.shape.rank;
  const int length = rank < 0 || iq_value_is_unused(value) ? 0 : list_length(value);
  if (rank < 0) {
    return true;
  }
  facts->dims = iq_arena_allocate(&analysis->arena, (size_t)rank + length, sizeof(iq_extent));
  if (!facts->dims) {
    return false;
  }
  facts->elements = length > 0 ? facts->dims + rank : NULL;
  for (int axis = 0; axis < rank; axis++) {
    facts->dims[axis] = iq_extent_of(value->view.shape.dims[axis]);
  }
  for (int i = 0; i < length; i++) {
    const int64_t element = value->view.data ? iq_view_integer(&value->view, i) : 0;
    const bool is_known = value->view.data && (value->has_symbols || !iq_is_symbol(element));
    facts->elements[i] = iq_extent_of(is_known ? element : (*next_symbol)++);
  }
  return true;
}

iq_status *iq_independence_start(iq_independence *analysis, const iq_graph *graph) {
  *analysis = (iq_independence){graph, .most_items = IQ_MAX_ELEMENTS};
  analysis->facts = iq_arena_allocate(&analysis->arena, graph->value_count, sizeof(iq_item_facts));
  IQ_TRY_ALLOCATION(analysis->facts);
  int64_t next_symbol = IQ_FIRST_SYMBOL + graph->symbol_count;
  for (const iq_value *value = graph->newest_value; value; value = value->older) {
    IQ_TRY_ALLOCATION(read_view(analysis, value, &next_symbol));
  }
  return NULL;
}

void iq_independence_free(iq_independence *analysis) {
  iq_arena_free(&analysis->arena);
}

void iq_independence_follow(iq_independence *analysis, const iq_value *value, int axis, int which) {
  iq_item_facts *facts = facts_of(analysis, value);
  facts->dims[axis] = iq_extent_of(IQ_FOLLOWED(which));
  facts->elements = NULL;
  facts->is_start = true;
}

void iq_independence_run(iq_independence *analysis) {
  const iq_graph *graph = analysis->graph;
  for (const iq_node *node = graph->first; node && !analysis->stopper; node = node->next) {
    if (node->output_count == 0 || !facts_of(analysis, node->outputs[0])->is_start) {
      follow_node(analysis, node);
    }
  }
  for (size_t i = 0; i < graph->output_count; i++) {
    const iq_value *output = graph->outputs[i].value;
    const iq_item_facts *facts = facts_of(analysis, output);
    refuse_counts(analysis, output->producer, output);
    if (is_numbered(analysis, facts)) {
      refuse_items(analysis, facts->numberer ? facts->numberer : output->producer, numbers, output);
    }
  }
}

int iq_followed_axis(const iq_independence *analysis, const iq_value *value, int which) {
  const iq_item_facts *facts = facts_of(analysis, value);
  int found = IQ_WITHOUT_ITEMS;
  for (int axis = 0; axis < value->view.shape.rank; axis++) {
    if (any_has(&facts->dims[axis], 1, which)) {
      const bool is_plain = found == IQ_WITHOUT_ITEMS && facts->dims[axis].count == 1;
      found = is_plain && !is_numbered(analysis, facts) ? axis : IQ_ENTANGLED;
    }
  }
  return any_has(facts->elements, list_length(value), which) ? IQ_ENTANGLED : found;
}

bool iq_axis_is_followed(const iq_independence *analysis, const iq_value *value, int axis,
                         int which) {
  return axis >= 0 && axis < value->view.shape.rank &&
         iq_extent_is(&facts_of(analysis, value)->dims[axis], IQ_FOLLOWED(which));
}
