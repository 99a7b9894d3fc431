#include "passes/independence/independence.h"

#include "base/sizes.h"
#include "ops/layout/index.h"
#include "ops/layout/join.h"
#include "ops/layout/layout.h"
#include "passes/independence/axes.h"
#include "passes/match.h"

// Enough for the sizes of a Pad.
enum {
  MOST_ELEMENTS = 2 * IQ_MAX_RANK
};

static const char mixes[] = "combines, chooses or reorders the items";
static const char counts[] = "uses the number of items as a number";
static const char numbers[] = "uses the place of an item as a number";
static const char misfits[] = "pairs the items with an axis of another size";
static const char scrambles[] = "does not keep the items whole";
static const char is_unranked[] = "has an operand or a result of unknown rank";

static iq_item_facts *facts_of(const iq_independence *analysis, const iq_value *value) {
  return &analysis->facts[value->id];
}

// The number of elements of a short list of integers, and otherwise 0.
static int list_length(const iq_value *value) {
  const int64_t count = iq_view_count(&value->view);
  return (value->view.type == IQ_I64 || value->view.type == IQ_I32) &&
                 value->view.shape.rank <= 1 && count > 0 && count <= MOST_ELEMENTS
             ? (int)count
             : 0;
}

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

// The one element of a list, or null.
static const iq_extent *only_element(const iq_independence *analysis, const iq_value *value) {
  return value && list_length(value) == 1 ? facts_of(analysis, value)->elements : NULL;
}

static bool element_is(const iq_independence *analysis, const iq_value *value, int64_t number) {
  const iq_extent *element = only_element(analysis, value);
  return element && iq_extent_is(element, number);
}

// ---- Lists of sizes ----

// Appends `count` of the operand's elements, from `start` on.
static bool take(const iq_independence *analysis, const iq_value *operand, int64_t start,
                 int64_t count, iq_extent **next) {
  const iq_extent *elements = facts_of(analysis, operand)->elements;
  if (!elements || start < 0 || start + count > list_length(operand)) {
    return false;
  }
  memcpy(*next, elements + start, (size_t)count * sizeof *elements);
  *next += count;
  return true;
}

static bool is_plain_list(const iq_value *value) {
  return !value || (value->view.data && !value->has_symbols);
}

static bool slice_list(const iq_independence *analysis, const iq_node *node, iq_extent *next) {
  iq_node_call storage;
  int64_t starts[IQ_MAX_RANK];
  int64_t steps[IQ_MAX_RANK];
  iq_shape shape;
  bool is_taken = list_length(node->inputs[0]) > 0;
  for (size_t i = 1; i < node->input_count; i++) {
    is_taken = is_taken && is_plain_list(node->inputs[i]);
  }
  is_taken =
      is_taken && iq_succeeds(iq_slice_resolve(iq_call_of(node, &storage), starts, steps, &shape));
  for (int i = 0; is_taken && i < list_length(node->outputs[0]); i++) {
    is_taken = take(analysis, node->inputs[0], starts[0] + i * steps[0], 1, &next);
  }
  return is_taken;
}

// Works out the elements of a node that only hands sizes on, or multiplies two.
static bool compute_list(const iq_independence *analysis, const iq_node *node, iq_extent *list) {
  const int count = list_length(node->outputs[0]);
  const iq_value *first = node->inputs[0];
  bool is_known = true;
  if (iq_node_is(node, "Shape")) {
    memcpy(list, facts_of(analysis, first)->dims + iq_shape_start(node), count * sizeof *list);
  } else if (iq_node_is(node, "Concat")) {
    for (size_t i = 0; is_known && i < node->input_count; i++) {
      const int64_t length = iq_view_count(&node->inputs[i]->view);
      is_known = length == 0 || (length > 0 && take(analysis, node->inputs[i], 0, length, &list));
    }
  } else if (iq_node_is(node, "Gather")) {
    is_known = is_plain_list(node->inputs[1]) && list_length(first) > 0;
    for (int i = 0; is_known && i < count; i++) {
      const int64_t index = iq_view_integer(&node->inputs[1]->view, i);
      is_known = take(analysis, first, index < 0 ? index + list_length(first) : index, 1, &list);
    }
  } else if (iq_node_is(node, "Mul")) {
    const iq_extent *inner = only_element(analysis, node->inputs[1]);
    iq_extent *next = list;
    is_known = count == 1 && inner && take(analysis, first, 0, 1, &next) &&
               iq_extent_multiply(list, inner);
  } else if (iq_node_is(node, "Slice")) {
    is_known = slice_list(analysis, node, list);
  } else {
    is_known = ((node->op->flags & IQ_OP_RESHAPES) || iq_node_is(node, "Cast")) &&
               take(analysis, first, 0, count, &list);
  }
  return is_known;
}

// ---- Indices ----

static bool is_placed(const iq_item_facts *facts) {
  return iq_extent_is_followed(&facts->range);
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
    if (is_passed || (!own->numberer && !is_placed(own))) {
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
    if (node->inputs[0]->view.shape.dims[axis] > 0 && end->count == 1 &&
        iq_is_symbol(end->factors[0]) && !iq_extent_is_followed(end)) {
      facts_of(analysis, node->outputs[0])->dims[axis].capped = end->factors[0];
    }
  } else if (iq_node_is(node, "Expand")) {
    const iq_extent *sizes = facts_of(analysis, node->inputs[1])->elements;
    const int count = sizes ? list_length(node->inputs[1]) : rank;
    for (int i = 0; i < count; i++) {
      const iq_extent unknown = iq_extent_of(node->outputs[0]->view.shape.dims[i]);
      meet(analysis, node, at, rank - count + i, sizes ? &sizes[i] : &unknown);
    }
    return node->inputs[1];
  } else if (iq_node_is(node, "Resize") && iq_node_input(node, 3) &&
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

static void follow_mapped(iq_independence *analysis, const iq_node *node) {
  meeting at = {.broadcasts = iq_node_broadcasts(node)};
  iq_axis_map map = iq_axis_map_of(node, 0);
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
    if (operand && (i == 0 || operand != sizes)) {
      refuse_counts(analysis, node, operand);
    }
  }
  for (size_t i = 0; i < node->output_count; i++) {
    const iq_shape *shape = &node->outputs[i]->view.shape;
    for (int axis = 0; axis < shape->rank; axis++) {
      if (at.is_set[axis] && !at.is_open[axis] &&
          (shape->dims[axis] < 0 || iq_extent_is_followed(&at.dims[axis]))) {
        facts_of(analysis, node->outputs[i])->dims[axis] = at.dims[axis];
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
  if (facts_of(analysis, node->outputs[0])->elements && compute_list(analysis, node, list)) {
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
  *analysis = (iq_independence){graph};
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
    if (facts->numberer || is_placed(facts)) {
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
      found = is_plain && !facts->numberer && !is_placed(facts) ? axis : IQ_ENTANGLED;
    }
  }
  return any_has(facts->elements, list_length(value), which) ? IQ_ENTANGLED : found;
}

bool iq_axis_is_followed(const iq_independence *analysis, const iq_value *value, int axis,
                         int which) {
  return axis >= 0 && axis < value->view.shape.rank &&
         iq_extent_is(&facts_of(analysis, value)->dims[axis], IQ_FOLLOWED(which));
}
