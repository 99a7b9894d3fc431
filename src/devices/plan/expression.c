// Works deferred values out while binding. Views change the strides of an expression's leaves,
// elementwise nodes add to its program, and a Concat hands each part a slice of the destination.
#include "devices/plan/expression.h"

#include "devices/plan/cost.h"
#include "devices/plan/formula.h"
#include "ops/infer.h"
#include "ops/layout/index.h"
#include "ops/layout/join.h"
#include "ops/layout/layout.h"
#include "ops/support.h"

static void set_leaf(iq_expression *expression, const iq_strided *tensor) {
  expression->type = tensor->type;
  expression->leaf_count = 1;
  expression->instruction_count = 0;
  expression->leaves[0] = *tensor;
}

static bool find_stored(const iq_binding *binding, const iq_value *value, iq_strided *out_tensor) {
  const iq_storage *storage = binding->stored[value->id];
  const iq_view *view = iq_view_of(binding, value);
  if (storage) {
    *out_tensor = storage->tensor;
  } else if (view->data || iq_view_count(view) == 0) {
    // An empty value is not at null either, where even adding 0 is undefined.
    iq_place place = view->data ? iq_place_of(view->data) : (iq_place){IQ_BASE_ARENA};
    *out_tensor = iq_strided_dense(place, view->type, &view->shape, IQ_ROW_MAJOR);
  } else {
    return false;
  }
  return true;
}

// Computes the expression into the step's own memory, and makes it that one leaf.
static iq_status *spill(iq_binding *binding, iq_expression *expression, int inner) {
  iq_strided copy;
  IQ_TRY(iq_reserve_tensor(binding, NULL, expression->type, &expression->leaves[0].shape, inner,
                           &copy));
  IQ_TRY(iq_add_map(binding, expression, &copy));
  set_leaf(expression, &copy);
  return NULL;
}

// The same for a value's own expression, of which there may be a copy already.
static iq_status *spill_value(iq_binding *binding, const iq_value *value, iq_expression *expression,
                              int inner) {
  const iq_memo *memo = binding->memos[value->id];
  for (const iq_storage *kept = memo ? memo->copies : NULL; kept; kept = kept->next) {
    if (iq_strided_is_dense(&kept->tensor, inner)) {
      set_leaf(expression, &kept->tensor);
      return NULL;
    }
  }
  iq_strided copy;
  IQ_TRY(iq_reserve_copy(binding, value, expression->type, inner, &copy));
  IQ_TRY(iq_add_map(binding, expression, &copy));
  set_leaf(expression, &copy);
  return NULL;
}

static int order_of(const iq_strided *tensor) {
  bool is_channels_last = tensor->shape.rank > 2 && tensor->shape.dims[1] > 1 &&
                          iq_strided_is_adjacent(tensor, IQ_CHANNELS_LAST);
  return is_channels_last ? IQ_CHANNELS_LAST : IQ_ROW_MAJOR;
}

static iq_status *spill_as_it_lies(iq_binding *binding, iq_expression *expression) {
  return spill(binding, expression, order_of(&expression->leaves[0]));
}

// A computed value is stored before it is repeated.
static iq_status *broadcast(iq_binding *binding, iq_expression *expression, const iq_shape *shape) {
  if (expression->instruction_count > 0 &&
      iq_shape_count(&expression->leaves[0].shape) != iq_shape_count(shape)) {
    IQ_TRY(spill_as_it_lies(binding, expression));
  }
  for (int i = 0; i < expression->leaf_count; i++) {
    iq_strided_broadcast(&expression->leaves[i], shape);
  }
  return NULL;
}

static iq_status *reshape(iq_binding *binding, const iq_value *value, iq_expression *expression,
                          const iq_shape *shape) {
  for (int i = 0; i < expression->leaf_count; i++) {
    iq_strided trial = expression->leaves[i];
    if (!iq_strided_reshape(&trial, shape)) {
      IQ_TRY(spill_value(binding, value, expression, IQ_ROW_MAJOR));
    }
  }
  for (int i = 0; i < expression->leaf_count; i++) {
    iq_strided_reshape(&expression->leaves[i], shape);
  }
  return NULL;
}

// What a Slice or a Gather of one slice takes along each axis of its operand.
typedef struct selection {
  int64_t starts[IQ_MAX_RANK];
  int64_t steps[IQ_MAX_RANK];
  iq_shape shape;
} selection;

static iq_status *resolve_gather(const iq_call *call, selection *out_part) {
  int axis = 0;
  IQ_TRY(iq_normalize_axis(iq_gather_axis(call->attributes), call->inputs[0]->shape.rank, &axis));
  int64_t size = call->inputs[0]->shape.dims[axis];
  int64_t index = iq_view_integer(call->inputs[1], 0);
  if (index < (call->inputs[1]->type == IQ_U64 ? 0 : -size) || index >= size) {
    return iq_index_error(index, size);
  }
  *out_part = (selection){.shape = call->inputs[0]->shape};
  for (int i = 0; i < IQ_MAX_RANK; i++) {
    out_part->steps[i] = 1;
  }
  out_part->starts[axis] = index < 0 ? index + size : index;
  out_part->shape.dims[axis] = 1;
  return NULL;
}

static iq_status *select_part(iq_binding *binding, const iq_node *node, iq_expression *expression) {
  const iq_call *call = iq_call_of(binding, node);
  bool is_slice = iq_node_is(node, "Slice");
  selection part;
  IQ_TRY(iq_node_annotate(is_slice ? iq_slice_resolve(call, part.starts, part.steps, &part.shape)
                                   : resolve_gather(call, &part),
                          node));
  int inner = 0;
  if (iq_transposing_pays(binding->program, node->inputs[0], expression, &part.shape, &inner)) {
    IQ_TRY(spill_value(binding, node->inputs[0], expression, inner));
  }
  for (iq_strided *leaf = expression->leaves; leaf < expression->leaves + expression->leaf_count;
       leaf++) {
    for (int axis = 0; axis < part.shape.rank; axis++) {
      iq_strided_slice(leaf, axis, part.starts[axis], part.steps[axis], part.shape.dims[axis]);
    }
    if (!is_slice) {
      iq_strided_reshape(leaf, &call->outputs[0]->shape);
    }
  }
  return NULL;
}

static iq_status *build_view(iq_binding *binding, const iq_node *node, iq_expression *expression) {
  const iq_shape *shape = iq_shape_of(binding, node->outputs[0]);
  IQ_TRY(iq_express(binding, node->inputs[0], expression));
  if (node->op->flags & IQ_OP_RESHAPES) {
    return reshape(binding, node->inputs[0], expression, shape);
  }
  if (iq_node_is(node, "Slice") || iq_node_is(node, "Gather")) {
    return select_part(binding, node, expression);
  }
  if (iq_node_is(node, "Expand")) {
    return broadcast(binding, expression, shape);
  }
  int order[IQ_MAX_RANK];
  IQ_TRY(iq_transpose_order(node->attributes, shape->rank, order));
  for (int i = 0; i < expression->leaf_count; i++) {
    iq_strided_permute(&expression->leaves[i], order);
  }
  return NULL;
}

static int result_of(const iq_expression *expression) {
  return expression->instruction_count > 0 ? expression->instruction_count - 1 : ~0;
}

// Appends `other` to the expression. Returns the operand that is its value.
static int absorb(iq_expression *expression, const iq_expression *other) {
  int first_leaf = expression->leaf_count;
  int first = expression->instruction_count;
  for (int i = 0; i < other->leaf_count; i++) {
    expression->leaves[expression->leaf_count++] = other->leaves[i];
  }
  for (int i = 0; i < other->instruction_count; i++) {
    iq_instruction moved = other->instructions[i];
    moved.a += moved.a < 0 ? -first_leaf : first;
    moved.b += moved.b < 0 ? -first_leaf : first;
    moved.c += moved.c < 0 ? -first_leaf : first;
    expression->instructions[expression->instruction_count++] = moved;
  }
  return other->instruction_count > 0 ? expression->instruction_count - 1 : ~first_leaf;
}

// Stores the longest of the expressions until they fit in one, with an instruction to spare.
static iq_status *make_room(iq_binding *binding, iq_expression *const *parts, int count) {
  for (;;) {
    iq_expression *longest = parts[0];
    int leaves = 0;
    int instructions = 0;
    for (int i = 0; i < count; i++) {
      longest = parts[i]->instruction_count > longest->instruction_count ? parts[i] : longest;
      leaves += parts[i]->leaf_count;
      instructions += parts[i]->instruction_count;
    }
    if (leaves <= IQ_MAX_LEAVES && instructions < IQ_MAX_INSTRUCTIONS) {
      return NULL;
    }
    IQ_TRY(spill_as_it_lies(binding, longest));
  }
}

// Applies an instruction to the expression and to up to two more values.
static iq_status *apply(iq_binding *binding, iq_expression *expression, iq_instruction added,
                        const iq_value *const operands[2]) {
  const iq_shape shape = expression->leaves[0].shape;
  iq_expression others[2];
  iq_expression *const parts[] = {expression, &others[0], &others[1]};
  int count = 0;
  for (; count < 2 && operands[count]; count++) {
    IQ_TRY(iq_express(binding, operands[count], &others[count]));
    IQ_TRY(broadcast(binding, &others[count], &shape));
  }
  IQ_TRY(make_room(binding, parts, 1 + count));
  added.a = result_of(expression);
  added.b = count > 0 ? absorb(expression, &others[0]) : added.a;
  added.c = count > 1 ? absorb(expression, &others[1]) : added.a;
  expression->instructions[expression->instruction_count++] = added;
  return NULL;
}

bool iq_find_recipe(const iq_program *program, const iq_node *node, iq_recipe *out_recipe) {
  iq_formula formula;
  if (!iq_formula_of(node, &formula)) {
    return program->target->find_recipe && program->target->find_recipe(program, node, out_recipe);
  }
  out_recipe->first = formula.a;
  out_recipe->count = 1;
  out_recipe->steps[0] = (iq_recipe_step){
      {formula.math}, {formula.b == formula.a ? NULL : formula.b}, node->outputs[0]->view.type};
  return true;
}

static iq_status *build_formula(iq_binding *binding, const iq_node *node,
                                iq_expression *expression) {
  const iq_view *result = iq_view_of(binding, node->outputs[0]);
  iq_recipe recipe;
  if (!iq_find_recipe(binding->program, node, &recipe)) {
    return iq_error(IQ_SYSTEM_ERROR, "a node that no map computes was deferred");
  }
  const iq_value *first = recipe.first;
  const iq_value **second = &recipe.steps[0].operands[0];
  if (*second && (node->op->flags & IQ_OP_COMMUTES) &&
      iq_view_count(iq_view_of(binding, first)) < iq_view_count(result)) {
    // Only the second operand can repeat without being copied.
    first = *second;
    *second = recipe.first;
  }
  IQ_TRY(iq_express(binding, first, expression));
  IQ_TRY(broadcast(binding, expression, &result->shape));
  for (iq_recipe_step *step = recipe.steps; step < recipe.steps + recipe.count; step++) {
    step->instruction.size = (int)iq_type_size(step->type);
    IQ_TRY(apply(binding, expression, step->instruction, step->operands));
    expression->type = step->type;
  }
  return NULL;
}

// Adds the actions that compute the node's output into `to`, whether or not it counts as stored.
static iq_status *write_node(iq_binding *binding, const iq_node *node, const iq_strided *to);

static iq_status *build_node(iq_binding *binding, const iq_node *node, iq_expression *expression) {
  return iq_node_is_view(node) ? build_view(binding, node, expression)
                               : build_formula(binding, node, expression);
}

// Works a value out once in a step, however many paths lead to it, and so stores its parts once
// too.
static iq_status *build_once(iq_binding *binding, const iq_value *value,
                             iq_expression *out_expression) {
  iq_memo *memo = iq_memo_of(binding, value);
  if (memo && !memo->expression) {
    memo->expression = iq_binding_allocate(binding, 1, sizeof *memo->expression);
  }
  IQ_TRY_ALLOCATION(memo && memo->expression);
  if (memo->step != binding->step) {
    IQ_TRY(build_node(binding, value->producer, memo->expression));
    memo->step = binding->step;
  }
  *out_expression = *memo->expression;
  return NULL;
}

iq_status *iq_express(iq_binding *binding, const iq_value *value, iq_expression *out_expression) {
  iq_strided tensor;
  if (!find_stored(binding, value, &tensor)) {
    if (!iq_node_is(value->producer, "Concat")) {
      return value->use_count > 1 ? build_once(binding, value, out_expression)
                                  : build_node(binding, value->producer, out_expression);
    }
    IQ_TRY(iq_reserve_tensor(binding, value, value->view.type, iq_shape_of(binding, value),
                             iq_natural_order(binding, value), &tensor));
    IQ_TRY(write_node(binding, value->producer, &tensor));
  }
  set_leaf(out_expression, &tensor);
  return NULL;
}

iq_status *iq_write_part(iq_binding *binding, const iq_value *value, int axis, int64_t *start,
                         const iq_strided *to) {
  const iq_shape *shape = iq_shape_of(binding, value);
  if (iq_shape_count(shape) == 0) {
    return NULL;
  }
  iq_strided part = *to;
  iq_strided_slice(&part, axis, *start, 1, shape->dims[axis]);
  *start += shape->dims[axis];
  return iq_write(binding, value, &part);
}

static iq_status *write_parts(iq_binding *binding, const iq_node *concat, const iq_strided *to) {
  int axis = 0;
  IQ_TRY(iq_normalize_axis(iq_join_axis(concat->attributes), to->shape.rank, &axis));
  bool interleaves = false;
  for (int other = 0; other < to->shape.rank; other++) {
    interleaves |= to->shape.dims[other] > 1 && to->strides[other] > to->strides[axis];
  }
  if (interleaves && binding->program->target->write_interleaved) {
    return binding->program->target->write_interleaved(binding, concat, axis, to);
  }
  int64_t start = 0;
  for (size_t i = 0; i < concat->input_count; i++) {
    IQ_TRY(iq_write_part(binding, concat->inputs[i], axis, &start, to));
  }
  return NULL;
}

static iq_status *write_node(iq_binding *binding, const iq_node *node, const iq_strided *to) {
  if (iq_shape_count(&to->shape) == 0) {
    return NULL;
  }
  if (iq_node_is(node, "Concat")) {
    return write_parts(binding, node, to);
  }
  iq_strided before = *to;
  if (iq_node_is(node, "Transpose")) {
    int order[IQ_MAX_RANK];
    IQ_TRY(iq_transpose_order(node->attributes, to->shape.rank, order));
    iq_strided_unpermute(&before, order);
    return iq_write(binding, node->inputs[0], &before);
  }
  if ((node->op->flags & IQ_OP_RESHAPES) &&
      iq_strided_reshape(&before, iq_shape_of(binding, node->inputs[0]))) {
    return iq_write(binding, node->inputs[0], &before);
  }
  iq_expression expression;
  IQ_TRY(build_node(binding, node, &expression));
  return iq_add_map(binding, &expression, to);
}

iq_status *iq_write(iq_binding *binding, const iq_value *value, const iq_strided *to) {
  iq_strided tensor;
  if (!find_stored(binding, value, &tensor)) {
    return write_node(binding, value->producer, to);
  }
  iq_expression expression;
  set_leaf(&expression, &tensor);
  return iq_add_map(binding, &expression, to);
}

static bool meets(const iq_strided *tensor, iq_demand demand, int inner) {
  ptrdiff_t stride = 0;
  return demand == IQ_ANY_STRIDES ||
         (demand == IQ_ADJACENT && iq_strided_is_adjacent(tensor, inner)) ||
         (demand == IQ_ROWS && iq_strided_has_rows(tensor, inner, &stride)) ||
         (demand == IQ_DENSE && iq_strided_is_dense(tensor, inner));
}

iq_status *iq_read_as(iq_binding *binding, const iq_value *value, const iq_shape *shape,
                      iq_demand demand, int inner, iq_strided *out_tensor) {
  if (iq_shape_count(shape) == 0) {
    // A step lays out its padding and its scratch by the strides that it asked for.
    *out_tensor = iq_strided_dense((iq_place){IQ_BASE_ARENA}, value->view.type, shape, inner);
    return NULL;
  }
  iq_expression expression;
  IQ_TRY(iq_express(binding, value, &expression));
  IQ_TRY(broadcast(binding, &expression, shape));
  if (expression.instruction_count > 0 || expression.leaves[0].split_k_parts > 1 ||
      !meets(&expression.leaves[0], demand, inner)) {
    bool is_repeated = !iq_shape_equal(shape, iq_shape_of(binding, value));
    IQ_TRY(is_repeated ? spill(binding, &expression, inner)
                       : spill_value(binding, value, &expression, inner));
  }
  *out_tensor = expression.leaves[0];
  return NULL;
}

iq_status *iq_read(iq_binding *binding, const iq_value *value, iq_demand demand, int inner,
                   iq_strided *out_tensor) {
  return iq_read_as(binding, value, iq_shape_of(binding, value), demand, inner, out_tensor);
}

static int natural_order_of_node(const iq_binding *binding, const iq_node *node) {
  int rank = iq_shape_of(binding, node->outputs[0])->rank;
  if (rank < 3 || (node->op->flags & IQ_OP_RESHAPES) || iq_node_is(node, "Transpose")) {
    return IQ_ROW_MAJOR;
  }
  size_t operands = iq_node_is_view(node) ? 1 : (size_t)iq_min((int64_t)node->input_count, 2);
  for (size_t i = 0; i < operands; i++) {
    const iq_value *input = node->inputs[i];
    const iq_shape *shape = input ? iq_shape_of(binding, input) : NULL;
    // A value with one pixel lies in every order at once.
    if (shape && shape->rank == rank && iq_shape_product(shape, 2, rank) > 1 &&
        (i == 0 || input != node->inputs[0]) &&
        iq_natural_order(binding, input) == IQ_CHANNELS_LAST) {
      return IQ_CHANNELS_LAST;
    }
  }
  return IQ_ROW_MAJOR;
}

int iq_natural_order(const iq_binding *binding, const iq_value *value) {
  iq_strided tensor;
  return find_stored(binding, value, &tensor) ? order_of(&tensor)
                                              : natural_order_of_node(binding, value->producer);
}

iq_status *iq_bind_map_step(iq_binding *binding, const iq_step *step) {
  const iq_value *value = step->result;
  iq_strided tensor;
  if (binding->stored[value->id] && !iq_node_is(value->producer, "Concat")) {
    return NULL; // the step before it has gone this far
  }
  if (binding->stored[value->id]) {
    // A concatenation some of whose parts are in place already.
    tensor = binding->stored[value->id]->tensor;
  } else {
    int inner = value->port_count > 0 ? IQ_ROW_MAJOR : iq_natural_order(binding, value);
    IQ_TRY(iq_store(binding, value, inner, &tensor));
  }
  return write_node(binding, value->producer, &tensor);
}
