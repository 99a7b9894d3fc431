// Until the last step, all shapes are those of one item.
#include "passes/batching/widen.h"

#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/infer.h"
#include "passes/batching/single.h"
#include "passes/independence/axes.h"
#include "passes/match.h"

// Stands for every dynamic size where the items' place is guessed. It is prime, so that it divides
// no likely size.
enum {
  SOME_SIZE = 10007
};

// The axis will have the factors `outer`, the number of items, and the rest of its size.
typedef struct place {
  int axis;
  int64_t outer;
} place;

typedef struct widener {
  iq_builder builder;
  iq_arena arena;
  iq_table places; // by value id, for the values that hold items
  iq_value *count; // of the items, as a list of one
} widener;

static const place *place_of(const widener *at, const iq_value *value) {
  return value ? iq_table_find(&at->places, &value->id, sizeof value->id) : NULL;
}

static iq_value *put(widener *at, iq_value *value, place where) {
  if (!at->builder.status && !iq_table_intern(&at->places, &at->arena, &value->id, sizeof value->id,
                                              iq_arena_copy(&at->arena, &where, 1, sizeof where))) {
    iq_builder_fail(&at->builder, iq_out_of_memory());
  }
  return value;
}

static void set_input(widener *at, iq_node *node, size_t index, iq_value *value) {
  if (!at->builder.status) {
    iq_node_set_input(node, index, value);
  }
}

static void replace_result(widener *at, const iq_node *node, iq_value *value) {
  if (!at->builder.status) {
    iq_graph_replace_uses(at->builder.graph, node->outputs[0], value);
  }
}

static double elements_before(const iq_shape *shape, place where) {
  double count = (double)where.outer;
  for (int axis = 0; axis < where.axis; axis++) {
    count *= shape->dims[axis] < 0 ? SOME_SIZE : (double)shape->dims[axis];
  }
  return count;
}

// The first place in `shape` that leaves the items in the same order. Its axis may be -1.
static place find_place(const widener *at, const iq_value *value, const iq_shape *shape) {
  const double wanted = elements_before(&value->view.shape, *place_of(at, value));
  place found = {-1};
  for (int axis = 0; axis < shape->rank && found.outer != 1; axis++) {
    const double outer = wanted / elements_before(shape, (place){axis, 1});
    found = outer >= 1 && outer <= (double)IQ_MAX_ELEMENTS ? (place){axis, (int64_t)outer} : found;
  }
  return found;
}

static iq_value *emit_multiplied(widener *at, int64_t size) {
  return size == 1 ? at->count
                   : iq_emit(&at->builder, "Mul", at->count, iq_emit_list(&at->builder, size));
}

// False if the element is not a known number.
static bool read_element(const iq_value *list, int index, int64_t *out_number) {
  *out_number = list->view.data ? iq_view_integer(&list->view, index) : 0;
  return list->view.data && !iq_is_symbol(*out_number);
}

// One element of a list of sizes, as a list. It may be multiplied by the number of items.
static iq_value *emit_element(widener *at, iq_value *list, int index, bool has_items) {
  iq_builder *builder = &at->builder;
  int64_t number = 0;
  if (read_element(list, index, &number)) {
    return has_items && number > 0 ? emit_multiplied(at, number) : iq_emit_list(builder, number);
  }
  iq_value *element =
      iq_emit_cast(builder, iq_emit_gather(builder, list, iq_emit_list(builder, index), 0), IQ_I64);
  return has_items ? iq_emit(builder, "Mul", at->count, element) : element;
}

// ---- Regrouping ----

// A 0 would copy a size that may now hold the items, or no longer hold them.
static void widen_reshape(widener *at, iq_node *node) {
  const iq_shape *shape = &node->outputs[0]->view.shape;
  const place where = find_place(at, node->inputs[0], shape);
  iq_value *sizes[IQ_MAX_RANK];
  for (int axis = 0; axis < shape->rank; axis++) {
    int64_t number = 0;
    const int64_t size = shape->dims[axis];
    const bool is_copied = read_element(node->inputs[1], axis, &number) && number == 0 && size > 0;
    sizes[axis] = !is_copied           ? emit_element(at, node->inputs[1], axis, axis == where.axis)
                  : axis == where.axis ? emit_multiplied(at, size)
                                       : iq_emit_list(&at->builder, size);
  }
  if (where.axis >= 0) {
    set_input(at, node, 1, iq_emit_joined(&at->builder, (iq_values){sizes, shape->rank}, 0));
    put(at, node->outputs[0], where);
  }
}

// A Reshape to a shape that is known to hold as many elements. Null if it cannot be written.
static iq_value *emit_regrouped(widener *at, iq_value *value, const iq_shape *shape, place where) {
  const iq_shape *own = &value->view.shape;
  iq_value *sizes[IQ_MAX_RANK];
  int open_count = 0;
  for (int axis = 0; axis < shape->rank; axis++) {
    const int64_t size = shape->dims[axis];
    int source = own->rank - 1;
    while (source >= 0 && (own->dims[source] != size || source == place_of(at, value)->axis)) {
      source--;
    }
    const bool is_open = size < 0 && (source < 0 || axis == where.axis);
    open_count += is_open;
    sizes[axis] = is_open              ? iq_emit_list(&at->builder, -1)
                  : size < 0           ? iq_emit_size(&at->builder, value, source)
                  : axis == where.axis ? emit_multiplied(at, size)
                                       : iq_emit_list(&at->builder, size);
  }
  if (where.axis < 0 || open_count > 1) {
    return NULL;
  }
  return put(at, iq_emit_reshaped(&at->builder, value, (iq_values){sizes, shape->rank}), where);
}

static int dynamic_count(const iq_value *value) {
  int count = 0;
  for (int axis = 0; axis < value->view.shape.rank; axis++) {
    count += value->view.shape.dims[axis] < 0;
  }
  return count;
}

// Whether the node only changes the shape of one item, although it would mix several.
static bool regroups(const widener *at, const iq_node *node) {
  const place *from = place_of(at, node->inputs[0]);
  iq_pick pick;
  if (!from || iq_axis_map_of(node, 0).to[from->axis] != IQ_MIXED) {
    return false;
  }
  const int64_t *dims = node->inputs[0]->view.shape.dims;
  if (iq_match_pick(node, &pick)) {
    return dims[pick.axis] == 1 && pick.count == 1 && (pick.start == 0 || pick.start == -1);
  }
  // A Squeeze of a dynamic size also checks it.
  return (node->op->flags & IQ_OP_RESHAPES) &&
         (!iq_node_is(node, "Squeeze") ||
          dynamic_count(node->inputs[0]) == dynamic_count(node->outputs[0]));
}

// Among neighbouring axes of size 1, the items may lie in any. This moves them to one that the node
// takes to `wanted`, or for IQ_MIXED to any that it keeps apart.
static void relocate(widener *at, iq_node *node, size_t index, int wanted) {
  iq_value *operand = node->inputs[index];
  const iq_shape *shape = &operand->view.shape;
  const iq_axis_map map = iq_axis_map_of(node, index);
  const double before = elements_before(shape, *place_of(at, operand));
  const bool is_static = shape->dims[place_of(at, operand)->axis] >= 0;
  for (int axis = 0; is_static && axis < shape->rank; axis++) {
    const place where = {axis, 1};
    if (shape->dims[axis] >= 0 && map.to[axis] != IQ_MIXED &&
        (wanted == IQ_MIXED || map.to[axis] == wanted) && elements_before(shape, where) == before) {
      iq_value *moved = emit_regrouped(at, operand, shape, where);
      set_input(at, node, index, moved ? moved : operand);
      return;
    }
  }
}

// ---- Other nodes ----

// A copy of a value that is the same for all items, for each item.
static iq_value *emit_repeated(widener *at, iq_value *value, place where) {
  iq_builder *builder = &at->builder;
  const iq_shape *shape = &value->view.shape;
  const int64_t size = shape->dims[where.axis];
  iq_value *sizes[IQ_MAX_RANK];
  if (size == 1) {
    for (int axis = 0; axis < shape->rank; axis++) {
      sizes[axis] = axis == where.axis ? at->count : iq_emit_list(builder, 1);
    }
    iq_value *list = iq_emit_joined(builder, (iq_values){sizes, shape->rank}, 0);
    return iq_emit(builder, "Expand", value, list);
  }
  if (iq_shape_count(shape) <= 0 || size % where.outer != 0) {
    return value;
  }
  const int64_t outer = iq_shape_product(shape, 0, where.axis) * where.outer;
  iq_value *parted = iq_emit(builder, "Reshape", value, iq_emit_list(builder, outer, 1, -1));
  for (int axis = 0; axis < shape->rank; axis++) {
    sizes[axis] =
        axis == where.axis ? emit_multiplied(at, size) : iq_emit_list(builder, shape->dims[axis]);
  }
  iq_value *copies = emit_repeated(at, parted, (place){1, 1});
  return iq_emit_reshaped(builder, copies, (iq_values){sizes, shape->rank});
}

// Resize states the size of the batch, and a Slice may state that it takes all of it.
static void widen_lists(widener *at, iq_node *node) {
  const place *from = place_of(at, node->inputs[0]);
  const bool resizes = iq_node_is(node, "Resize");
  const size_t index = resizes ? 3 : 2;
  iq_value *list = resizes || iq_node_is(node, "Slice") ? iq_node_input(node, index) : NULL;
  const int64_t length = list && from ? iq_view_count(&list->view) : 0;
  const iq_value *axes = resizes ? NULL : iq_node_input(node, 3);
  if (length <= 0 || length > IQ_MAX_RANK) {
    return;
  }
  const iq_shape *shape = &node->inputs[0]->view.shape;
  const int64_t size = shape->dims[from->axis];
  iq_value *elements[IQ_MAX_RANK];
  bool has_changed = false;
  for (int i = 0; i < length; i++) {
    int64_t axis = i;
    int64_t number = 0;
    const bool is_whole = size > 0 && (!axes || read_element(axes, i, &axis)) &&
                          (axis < 0 ? axis + shape->rank : axis) == from->axis &&
                          read_element(list, i, &number) && number >= size;
    elements[i] = is_whole && !resizes ? iq_emit_list(&at->builder, INT64_MAX)
                                       : emit_element(at, list, i, is_whole);
    has_changed = has_changed || is_whole;
  }
  if (has_changed && list->view.type == IQ_I64) {
    set_input(at, node, index, iq_emit_joined(&at->builder, (iq_values){elements, length}, 0));
  }
}

static place mapped_place(const widener *at, const iq_node *node, size_t index) {
  const place *from = place_of(at, node->inputs[index]);
  return (place){iq_axis_map_of(node, index).to[from->axis], from->outer};
}

static void widen_mapped(widener *at, iq_node *node) {
  place result = {IQ_MIXED};
  widen_lists(at, node);
  for (size_t i = 0; i < node->input_count; i++) {
    if (place_of(at, node->inputs[i])) {
      const int axis = mapped_place(at, node, i).axis;
      if (axis == IQ_MIXED || (result.axis != IQ_MIXED && axis != result.axis)) {
        relocate(at, node, i, result.axis);
      }
      result = result.axis == IQ_MIXED ? mapped_place(at, node, i) : result;
    }
  }
  for (size_t i = 0; result.axis != IQ_MIXED && i < node->input_count; i++) {
    iq_value *operand = place_of(at, node->inputs[i]) ? NULL : node->inputs[i];
    const iq_axis_map map = iq_axis_map_of(node, i);
    for (int axis = 0; operand && axis < operand->view.shape.rank; axis++) {
      if (map.to[axis] == result.axis &&
          (operand->view.shape.dims[axis] != 1 || !iq_node_broadcasts(node))) {
        set_input(at, node, i, emit_repeated(at, operand, (place){axis, result.outer}));
      }
    }
  }
  for (size_t i = 0; result.axis != IQ_MIXED && i < node->output_count; i++) {
    const int lacking = node->outputs[0]->view.shape.rank - node->outputs[i]->view.shape.rank;
    if (result.axis >= lacking) {
      put(at, node->outputs[i], (place){result.axis - lacking, result.outer});
    }
  }
}

// Its users were written for the sizes of one item, and go on getting those.
static void freeze_shape(widener *at, const iq_node *node) {
  const int start = iq_shape_start(node);
  const int64_t count = iq_view_count(&node->outputs[0]->view);
  iq_value *sizes[IQ_MAX_RANK];
  for (int i = 0; i < count; i++) {
    const int64_t size = node->inputs[0]->view.shape.dims[start + i];
    sizes[i] = size >= 0 ? iq_emit_list(&at->builder, size)
                         : iq_emit_size(&at->builder, node->inputs[0], start + i);
  }
  if (count > 0) {
    replace_result(at, node, iq_emit_joined(&at->builder, (iq_values){sizes, count}, 0));
  }
}

static void widen_node(widener *at, iq_node *node) {
  iq_value *first = node->inputs[0];
  const iq_shape *shape = &node->outputs[0]->view.shape;
  const place *from = place_of(at, first);
  // With the operand's own size, later passes can write a 0 for the items and need no -1.
  if (from && first->view.shape.dims[from->axis] == 1 && (node->op->flags & IQ_OP_RESHAPES)) {
    at->count = iq_emit_size(&at->builder, first, from->axis);
  }
  if (iq_node_is(node, "Shape") && from) {
    freeze_shape(at, node);
  } else if (iq_node_is(node, "Reshape") && from) {
    widen_reshape(at, node);
  } else if (regroups(at, node)) {
    iq_value *regrouped = emit_regrouped(at, first, shape, find_place(at, first, shape));
    if (regrouped) {
      replace_result(at, node, regrouped);
    }
  } else {
    widen_mapped(at, node);
  }
}

static void widen_nodes(widener *at, const iq_batching_port *inputs) {
  iq_graph *graph = at->builder.graph;
  iq_node *first = at->builder.before = graph->first;
  for (size_t i = 0; i < graph->input_count; i++) {
    if (inputs[i].item_axis >= 0) {
      iq_value *input = put(at, graph->inputs[i].value, (place){inputs[i].item_axis, 1});
      at->count = at->count ? at->count : iq_emit_size(&at->builder, input, inputs[i].item_axis);
    }
  }
  iq_value *count = at->count;
  for (iq_node *node = first; node && !at->builder.status; node = node->next) {
    at->builder.before = node;
    at->builder.name = node->name;
    at->count = count;
    if (iq_node_has_ranks(node) && iq_node_input(node, 0)) {
      widen_node(at, node);
    }
  }
}

iq_status *iq_widen_batch(iq_graph *graph, const iq_batching_port *inputs) {
  IQ_TRY(iq_simplify_single_item(graph));
  widener at = {{graph}};
  widen_nodes(&at, inputs);
  iq_arena_free(&at.arena);
  IQ_TRY(at.builder.status);
  const int64_t count = iq_graph_new_symbol(graph);
  for (size_t i = 0; i < graph->input_count; i++) {
    if (inputs[i].item_axis >= 0) {
      graph->inputs[i].value->view.shape.dims[inputs[i].item_axis] = count;
    }
  }
  for (size_t i = 0; i < graph->output_count; i++) {
    graph->outputs[i].declared.rank = 0;
  }
  iq_graph_prune(graph);
  return iq_infer_graph(graph);
}
