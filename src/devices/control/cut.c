// Cuts a graph into stages. A plain node goes into the latest part that will do, which keeps it
// with its users.
#include "base/sizes.h"
#include "devices/control/staged.h"
#include "ops/control/control.h"
#include "ops/control/dynamic.h"
#include "ops/infer.h"

// A value that takes at most this many nodes to work out from constants and sizes is worked out
// again in each part that needs it. Weights then reach their users, and shapes are known early.
enum {
  MOST_REPEATED_NODES = 24
};

// What is known of one of the graph's values.
typedef struct fact {
  int cost;             // in nodes; past MOST_REPEATED_NODES if it cannot be repeated
  bool needs_sizes;     // and not only constants
  iq_graph_stage *home; // the part that computes it, if any
  iq_value *at_home;
  size_t visit; // the latest of the cutter's visits that has a copy
  iq_value *copy;
  iq_slot *slot;
} fact;

typedef struct cutter {
  iq_graph *graph;
  iq_stages *stages;
  iq_graph_stage **next_stage;
  const iq_partition *partition; // may be null
  iq_arena scratch;
  fact *facts; // by value id

  // Where values are being copied to: a part, or without a stage, the front of a subgraph.
  size_t visit;
  iq_graph *target;
  iq_node *before;
  iq_graph_stage *stage;
} cutter;

iq_status *iq_graph_check_types(const iq_graph *graph) {
  IQ_FOR_EACH_NODE (node, graph) {
    IQ_TRY(iq_node_check_types(node));
  }
  return NULL;
}

bool iq_graph_needs_stages(const iq_graph *graph) {
  for (const iq_value *value = graph->newest_value; value; value = value->older) {
    if (iq_type_holds_tensors(value->view.type)) {
      return true;
    }
  }
  IQ_FOR_EACH_NODE (node, graph) {
    if (iq_node_needs_stage(node)) {
      return true;
    }
  }
  return false;
}

// ---- Values that are cheaper to repeat than to pass on ----

// Small values that inference worked out count as constants.
static bool is_known(const iq_value *value) {
  return value->constant ||
         (value->view.data && !value->has_symbols && !iq_type_holds_tensors(value->view.type));
}

static void weigh_node(cutter *state, const iq_node *node) {
  uint32_t flags = node->op->flags;
  fact *own = &state->facts[node->outputs[0]->id];
  bool is_simple = (flags & (IQ_OP_ELEMENTWISE | IQ_OP_MOVES_ELEMENTS | IQ_OP_READS_SHAPE_ONLY)) ||
                   iq_node_is(node, "DequantizeLinear");
  if (!is_simple || iq_node_needs_stage(node) || node->output_count > 1) {
    return;
  }
  int64_t cost = 1;
  own->needs_sizes = (flags & IQ_OP_READS_SHAPE_ONLY) != 0;
  for (size_t i = 0; !(flags & IQ_OP_READS_SHAPE_ONLY) && i < node->input_count; i++) {
    const fact *input = node->inputs[i] ? &state->facts[node->inputs[i]->id] : &(fact){0};
    cost += input->cost;
    own->needs_sizes = own->needs_sizes || input->needs_sizes;
  }
  int64_t count = iq_view_count(&node->outputs[0]->view);
  if (!own->needs_sizes || (count >= 0 && count <= IQ_SMALL_VALUE_ELEMENTS)) {
    own->cost = (int)iq_min(cost, MOST_REPEATED_NODES + 1);
  }
}

static void weigh_values(cutter *state) {
  for (const iq_value *value = state->graph->newest_value; value; value = value->older) {
    state->facts[value->id].cost = value->constant ? 0 : MOST_REPEATED_NODES + 1;
  }
  IQ_FOR_EACH_NODE (node, state->graph) {
    weigh_node(state, node);
  }
}

static bool is_repeated(const cutter *state, const iq_value *value) {
  return state->facts[value->id].cost <= MOST_REPEATED_NODES;
}

// ---- Slots. These return false if memory is short ----

static bool append_slot(cutter *state, iq_slots *slots, iq_slot *slot) {
  iq_arena *arena = &state->stages->nodes->arena;
  iq_slot **items = iq_arena_grow(arena, slots->items, slots->count, sizeof *items);
  if (items) {
    slots->items = items;
    items[slots->count++] = slot;
  }
  return items != NULL;
}

static bool create_slot(cutter *state, const iq_value *value) {
  iq_stages *stages = state->stages;
  iq_slot *slot = iq_arena_allocate(&stages->nodes->arena, 1, sizeof *slot);
  if (!slot) {
    return false;
  }
  *slot = (iq_slot){stages->slot_count++, .older = stages->newest_slot};
  slot->constant = value->constant ? iq_tensor_retain(value->constant) : NULL;
  stages->newest_slot = slot;
  fact *own = &state->facts[value->id];
  own->slot = slot;
  return !own->home || (iq_graph_add_output(own->home->part, own->at_home, NULL) &&
                        append_slot(state, &own->home->outputs, slot));
}

// Adds the value's slot to a list of a stage's, or with no stage, of the whole graph's.
static bool connect(cutter *state, const iq_value *value, const iq_graph_stage *stage,
                    iq_slots *slots) {
  if (!value) {
    return append_slot(state, slots, NULL);
  }
  fact *own = &state->facts[value->id];
  if (!own->slot && !create_slot(state, value)) {
    return false;
  }
  own->slot->last_stage = stage; // NOLINT(clang-analyzer-core.NullDereference): just created
  return append_slot(state, slots, own->slot);
}

// ---- Copying into a part or a subgraph. These return null if memory is short ----

static void start_visit(cutter *state, iq_graph *target, iq_graph_stage *stage) {
  state->visit++;
  state->target = target;
  state->before = target->first;
  state->stage = stage;
}

static iq_value *fetch(cutter *state, const iq_value *value);

static iq_node *copy_node(cutter *state, const iq_node *node) {
  iq_value **inputs = iq_arena_allocate(&state->scratch, node->input_count, sizeof *inputs);
  for (size_t i = 0; inputs && i < node->input_count; i++) {
    inputs[i] = node->inputs[i] ? fetch(state, node->inputs[i]) : NULL;
    if (node->inputs[i] && !inputs[i]) {
      return NULL;
    }
  }
  iq_node *copy = inputs ? iq_graph_add_node(state->target, state->before, node->op, node->name,
                                             (iq_values){inputs, node->input_count},
                                             node->attributes, node->output_count)
                         : NULL;
  for (size_t i = 0; copy && i < node->output_count; i++) {
    fact *own = &state->facts[node->outputs[i]->id];
    own->visit = state->visit;
    own->copy = copy->outputs[i];
    own->copy->view = (iq_view){node->outputs[i]->view.type, node->outputs[i]->view.shape};
  }
  return copy;
}

static iq_value *copy_known(iq_graph *target, const iq_value *value) {
  iq_tensor *tensor = value->constant ? iq_tensor_retain(value->constant) : NULL;
  iq_status_free(tensor ? NULL : iq_tensor_from_view(&value->view, &tensor));
  return tensor ? iq_graph_add_constant(target, tensor) : NULL;
}

static iq_value *take_as_input(cutter *state, const iq_value *value) {
  iq_value *input = iq_graph_add_value(state->target);
  if (!input || !iq_graph_add_input(state->target, input, NULL) ||
      !connect(state, value, state->stage, &state->stage->inputs)) {
    return NULL;
  }
  input->view = (iq_view){value->view.type, value->view.shape};
  return input;
}

// The value as the target has it.
static iq_value *fetch(cutter *state, const iq_value *value) {
  fact *own = &state->facts[value->id];
  if (own->visit == state->visit) {
    return own->copy;
  }
  if (value->producer && is_repeated(state, value)) {
    return copy_node(state, value->producer) ? own->copy : NULL;
  }
  own->visit = state->visit;
  own->copy = is_known(value) ? copy_known(state->target, value) : take_as_input(state, value);
  return own->copy;
}

// ---- Subgraphs ----

// Null if memory is short.
static iq_stages *create_stages(void) {
  iq_graph *nodes = iq_graph_create();
  iq_stages *stages = nodes ? iq_arena_allocate(&nodes->arena, 1, sizeof *stages) : NULL;
  if (!stages) {
    iq_graph_release(nodes);
    return NULL;
  }
  stages->nodes = nodes;
  return stages;
}

iq_status *iq_stages_defer(iq_stages *subgraph, const iq_node *node, iq_status *status) {
  if (!subgraph || !iq_node_is(node, "If") || !iq_branch_failure_can_wait(status)) {
    return status;
  }
  subgraph->failure = status;
  return NULL;
}

static bool is_weight(const cutter *state, const iq_value *value) {
  return is_repeated(state, value) && !state->facts[value->id].needs_sizes;
}

// TensorFlow's loops carry their weights along, and hand them back unchanged. The nodes get copies,
// which a device can pack.
static iq_status *absorb_unchanged(cutter *state, const iq_node *loop, size_t end, iq_graph *body) {
  for (size_t i = IQ_FIRST_CARRIED; i < end; i++) {
    iq_value *input = body->inputs[i].value;
    iq_value *output = body->outputs[i - 1].value;
    const iq_value *source = output;
    while (iq_node_is(source->producer, "Identity")) {
      source = source->producer->inputs[0];
    }
    if (source != input) {
      continue;
    }
    if (output != input) {
      iq_graph_replace_uses(body, output, input);
    }
    if (is_weight(state, loop->inputs[i])) {
      iq_value *copy = fetch(state, loop->inputs[i]);
      IQ_TRY_ALLOCATION(copy);
      while (input->uses) {
        iq_node_set_input(input->uses->node, input->uses->index, copy);
      }
    }
  }
  return NULL;
}

// Gives a subgraph its own copies of the captures that depend on no input of the model.
static iq_status *absorb_captures(cutter *state, const iq_node *node, iq_captures captures,
                                  iq_graph *subgraph, bool *is_absorbed) {
  start_visit(state, subgraph, NULL);
  IQ_TRY(iq_node_is(node, "Loop") ? absorb_unchanged(state, node, captures.first_input, subgraph)
                                  : NULL);
  for (size_t i = captures.first_input; i < subgraph->input_count; i++) {
    size_t operand = captures.first_operand + i - captures.first_input;
    const iq_value *value = node->inputs[operand];
    if (is_weight(state, value) || is_known(value)) {
      iq_value *copy = is_weight(state, value) ? fetch(state, value) : copy_known(subgraph, value);
      IQ_TRY_ALLOCATION(copy);
      iq_graph_replace_uses(subgraph, subgraph->inputs[i].value, copy);
      is_absorbed[operand] = true;
    }
  }
  return iq_infer_graph(subgraph);
}

// The node without its operands, and with subgraphs that have only their ports.
static const iq_node *keep_node(cutter *state, const iq_node *node, iq_graph *const *ports) {
  iq_attribute *items =
      iq_arena_copy(&state->scratch, node->attributes.items, node->attributes.count, sizeof *items);
  iq_value **nothing = iq_arena_allocate(&state->scratch, node->input_count, sizeof *nothing);
  if (!items || !nothing) {
    return NULL;
  }
  for (size_t i = 0; i < node->attributes.count; i++) {
    items[i].data = ports[i] ? ports[i] : items[i].data;
  }
  iq_node *kept = iq_graph_add_node(
      state->stages->nodes, NULL, node->op, node->name, (iq_values){nothing, node->input_count},
      (iq_attributes){items, node->attributes.count}, node->output_count);
  for (size_t i = 0; kept && i < node->output_count; i++) {
    kept->outputs[i]->view = (iq_view){node->outputs[i]->view.type, node->outputs[i]->view.shape};
  }
  return kept;
}

static iq_status *cut_subgraph(cutter *state, const iq_node *node, const iq_attribute *attribute,
                               bool *is_absorbed, iq_stages **out_stages) {
  iq_graph *subgraph = NULL;
  iq_status *status = iq_subgraph_specialize(node, attribute, &subgraph);
  iq_captures captures = iq_subgraph_captures(node, attribute);
  status = status ? status : absorb_captures(state, node, captures, subgraph, is_absorbed);
  if (status) {
    iq_graph_release(subgraph);
    *out_stages = create_stages();
  } else {
    status = iq_stages_cut(subgraph, NULL, out_stages);
  }
  return iq_stages_defer(*out_stages, node, status);
}

// ---- Stages ----

static iq_graph_stage *add_stage(cutter *state) {
  iq_graph_stage *stage = iq_arena_allocate(&state->stages->nodes->arena, 1, sizeof *stage);
  if (stage) {
    *state->next_stage = stage;
    state->next_stage = &stage->next;
  }
  return stage;
}

static iq_status *add_dynamic_stage(cutter *state, const iq_node *node) {
  size_t count = node->attributes.count;
  iq_graph_stage *stage = add_stage(state);
  bool *is_absorbed = iq_arena_allocate(&state->scratch, node->input_count, sizeof *is_absorbed);
  iq_graph **ports = iq_arena_allocate(&state->scratch, count, sizeof *ports);
  iq_stages **subgraphs = iq_arena_allocate(&state->stages->nodes->arena, count, sizeof *subgraphs);
  IQ_TRY_ALLOCATION(stage && is_absorbed && ports && subgraphs);
  iq_status *status = NULL;
  for (size_t i = 0; !status && i < count; i++) {
    const iq_attribute *attribute = &node->attributes.items[i];
    status = attribute->kind == IQ_ATTRIBUTE_GRAPH
                 ? iq_graph_duplicate(attribute->data, false, &ports[i])
                 : NULL;
  }
  stage->node = status ? NULL : keep_node(state, node, ports);
  stage->subgraphs = subgraphs;
  for (size_t i = 0; i < count; i++) {
    iq_graph_release(ports[i]);
  }
  IQ_TRY(status || stage->node ? status : iq_out_of_memory());
  for (size_t i = 0; i < count; i++) {
    const iq_attribute *attribute = &node->attributes.items[i];
    if (iq_attribute_find(node->attributes, attribute->name, IQ_ATTRIBUTE_GRAPH) == attribute) {
      IQ_TRY(cut_subgraph(state, node, attribute, is_absorbed, &subgraphs[i]));
    }
  }
  bool connected = true;
  for (size_t i = 0; connected && i < node->input_count; i++) {
    connected = connect(state, is_absorbed[i] ? NULL : node->inputs[i], stage, &stage->inputs);
  }
  for (size_t i = 0; connected && i < node->output_count; i++) {
    connected = connect(state, node->outputs[i], stage, &stage->outputs);
  }
  return connected ? NULL : iq_out_of_memory();
}

// The plain nodes that run before one dynamic node or at the end, or one part of a partition.
typedef struct member {
  const iq_node *node;
  struct member *next;
} member;

typedef struct group {
  member *first;
  const iq_node *dynamic; // may be null
  struct group *next;
  size_t distance; // from the end
} group;

static bool add_part(cutter *state, const group *nodes) {
  iq_graph_stage *stage = add_stage(state);
  iq_graph *part = stage ? iq_graph_create() : NULL;
  if (!part) {
    return false;
  }
  stage->part = part;
  stage->device = state->partition ? state->partition->devices[nodes->distance % 2] : NULL;
  part->symbol_count = state->graph->symbol_count;
  start_visit(state, part, stage);
  for (const member *members = nodes->first; members; members = members->next) {
    const iq_node *copy = copy_node(state, members->node);
    if (!copy) {
      return false;
    }
    for (size_t i = 0; i < copy->output_count; i++) {
      fact *own = &state->facts[members->node->outputs[i]->id];
      own->home = stage;
      own->at_home = copy->outputs[i];
    }
  }
  return true;
}

static group *earliest_user(const iq_node *node, group *const *groups, group *last) {
  for (size_t i = 0; i < node->output_count; i++) {
    IQ_FOR_EACH_USE (use, node->outputs[i]) {
      last = groups[use->node->id]->distance > last->distance ? groups[use->node->id] : last;
    }
  }
  return last;
}

// The first group, or null if memory is short.
static group *form_groups(cutter *state) {
  const iq_graph *graph = state->graph;
  group **groups = iq_arena_allocate(&state->scratch, graph->node_count, sizeof *groups);
  member *members = iq_arena_allocate(&state->scratch, graph->node_count, sizeof *members);
  group *last = groups && members ? iq_arena_allocate(&state->scratch, 1, sizeof *last) : NULL;
  group *first = last;
  for (const iq_node *node = graph->last; first && node; node = node->previous) {
    if (iq_node_needs_stage(node)) {
      group earlier = {NULL, node, first, first->distance + 1};
      first = iq_arena_copy(&state->scratch, &earlier, 1, sizeof earlier);
      groups[node->id] = first;
    } else {
      group *own = earliest_user(node, groups, last);
      members[node->id] = (member){node, own->first};
      own->first = &members[node->id];
      groups[node->id] = own;
    }
  }
  return first;
}

// The same for a partition.
static group *follow_partition(cutter *state) {
  const iq_graph *graph = state->graph;
  const size_t count = state->partition->count;
  group *groups = iq_arena_allocate(&state->scratch, count, sizeof *groups);
  member *members = iq_arena_allocate(&state->scratch, graph->node_count, sizeof *members);
  if (!groups || !members) {
    return NULL;
  }
  for (size_t i = 1; i < count; i++) {
    groups[i] = (group){.next = &groups[i - 1], .distance = i};
  }
  for (const iq_node *node = graph->last; node; node = node->previous) {
    group *own = &groups[state->partition->distances[node->id]];
    members[node->id] = (member){node, own->first};
    own->first = &members[node->id];
  }
  return &groups[count - 1];
}

static iq_status *cut(cutter *state) {
  iq_graph *graph = state->graph;
  iq_stages *stages = state->stages;
  iq_graph_prune(graph);
  IQ_TRY(state->partition ? NULL : iq_graph_check_types(graph));
  state->facts = iq_arena_allocate(&state->scratch, graph->value_count, sizeof *state->facts);
  const group *each = !state->facts      ? NULL
                      : state->partition ? follow_partition(state)
                                         : form_groups(state);
  bool connected = each != NULL;
  for (size_t i = 0; connected && i < graph->input_count; i++) {
    connected = connect(state, graph->inputs[i].value, NULL, &stages->inputs);
  }
  IQ_TRY_ALLOCATION(connected);
  weigh_values(state);
  for (; each; each = each->next) {
    IQ_TRY_ALLOCATION(!each->first || add_part(state, each));
    IQ_TRY(each->dynamic ? iq_node_annotate(add_dynamic_stage(state, each->dynamic), each->dynamic)
                         : NULL);
  }
  for (size_t i = 0; connected && i < graph->output_count; i++) {
    connected = connect(state, graph->outputs[i].value, NULL, &stages->outputs);
  }
  return connected ? NULL : iq_out_of_memory();
}

iq_status *iq_stages_cut(iq_graph *graph, const iq_partition *partition, iq_stages **out_stages) {
  iq_stages *stages = create_stages();
  *out_stages = stages;
  if (!stages) {
    iq_graph_release(graph);
    return iq_out_of_memory();
  }
  cutter state = {graph, stages, &stages->first, partition};
  iq_status *status = cut(&state);
  iq_arena_free(&state.scratch);
  iq_graph_release(graph);
  return status;
}
