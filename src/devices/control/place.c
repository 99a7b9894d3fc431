#include "devices/control/place.h"

#include <math.h>

// Rough costs, in cycles of one core.
enum {
  ROUND_TRIP_CYCLES = 100000, // to launch a part and wait for it
  COPIED_BYTES_PER_CYCLE = 2, // through staging memory and over the bus
  WEIGHT_BYTES_PER_CYCLE = 8,
  PRODUCTS_PER_CYCLE = 32,
  ELEMENTS_PER_CYCLE = 4,
  USUAL_SIZE = 32, // stands for one that is dynamic
  // Nodes move when parts merge, which can leave another part trivial.
  MOST_ROUNDS = 3,
};

// ---- What the accelerator can run ----

static bool is_oversized(const iq_accelerator *accelerator, iq_value *const *values, size_t count) {
  bool is = false;
  for (size_t i = 0; i < count; i++) {
    is = is || (values[i] && iq_view_count(&values[i]->view) > accelerator->most_elements);
  }
  return is;
}

static bool reads_only_weights(const iq_node *node, const bool *is_weights) {
  bool only = true;
  for (size_t i = 0; i < node->input_count; i++) {
    const iq_value *input = node->inputs[i];
    only =
        only && (!input || input->constant || (input->producer && is_weights[input->producer->id]));
  }
  return only;
}

static iq_verdict judge(const iq_accelerator *accelerator, const iq_program *program,
                        const iq_node *node, bool is_weights) {
  if (is_oversized(accelerator, node->inputs, node->input_count) ||
      is_oversized(accelerator, node->outputs, node->output_count)) {
    return IQ_NODE_OVERSIZED;
  }
  if (iq_plan_of(program, node->outputs[0])->is_early) {
    return IQ_NODE_FLOATS;
  }
  if (accelerator->target->lacks(node)) {
    return IQ_NODE_LACKED;
  }
  return is_weights ? IQ_NODE_FLOATS : IQ_NODE_ACCELERATED;
}

// ---- The order of the parts ----

static bool is_on_host(const iq_placement *placement, size_t distance) {
  return (distance % 2 == 0) == placement->ends_on_host;
}

// An accelerator's part has all its shapes before it starts. So a value that is computed from data
// and decides a shape must come from an earlier part.
static bool needs_gap(const iq_placement *placement, const iq_node *node, const iq_use *use) {
  return placement->verdicts[node->id] != IQ_NODE_FLOATS &&
         placement->verdicts[use->node->id] == IQ_NODE_ACCELERATED &&
         iq_is_shape_input(use->node, use->index);
}

static size_t latest_part(const iq_placement *placement, const iq_node *node) {
  size_t distance = 0;
  for (size_t i = 0; i < node->output_count; i++) {
    IQ_FOR_EACH_USE (use, node->outputs[i]) {
      size_t least =
          placement->partition.distances[use->node->id] + needs_gap(placement, node, use);
      distance = least > distance ? least : distance;
    }
  }
  iq_verdict verdict = placement->verdicts[node->id];
  return distance + (verdict != IQ_NODE_FLOATS &&
                     (verdict != IQ_NODE_ACCELERATED) != is_on_host(placement, distance));
}

// Puts each node in the latest part that will do, which no other order betters. Returns a cost that
// counts the parts, and among equals the accelerator's.
static size_t arrange(const iq_graph *graph, bool ends_on_host, bool *is_filled,
                      iq_placement *placement) {
  iq_partition *partition = &placement->partition;
  placement->ends_on_host = ends_on_host;
  partition->count = 0;
  for (const iq_node *node = graph->last; node; node = node->previous) {
    size_t distance = partition->distances[node->id] = latest_part(placement, node);
    partition->count = distance < partition->count ? partition->count : distance + 1;
    is_filled[distance] = true;
  }
  size_t accelerated = 0;
  placement->part_count = 0;
  for (size_t distance = 0; distance < partition->count; distance++) {
    placement->part_count += is_filled[distance];
    accelerated += is_filled[distance] && !is_on_host(placement, distance);
    is_filled[distance] = false;
  }
  return placement->part_count + accelerated;
}

static iq_status *arrange_best(const iq_graph *graph, iq_arena *arena, iq_placement *placement) {
  // A node is at most two parts before its user.
  bool *is_filled = iq_arena_allocate(arena, 2 * graph->node_count + 1, sizeof *is_filled);
  IQ_TRY_ALLOCATION(is_filled);
  size_t ending_on_host = arrange(graph, true, is_filled, placement);
  if (ending_on_host < arrange(graph, false, is_filled, placement)) {
    arrange(graph, true, is_filled, placement);
  }
  return NULL;
}

iq_status *iq_place_nodes(const iq_accelerator *accelerator, iq_graph *graph, iq_arena *arena,
                          iq_placement *out_placement) {
  iq_program program = {accelerator->target, graph};
  IQ_TRY(iq_program_find_early(&program));
  iq_verdict *verdicts = iq_arena_allocate(arena, graph->node_count, sizeof *verdicts);
  size_t *distances = iq_arena_allocate(arena, graph->node_count, sizeof *distances);
  bool *is_weights = iq_arena_allocate(arena, graph->node_count, sizeof *is_weights);
  IQ_TRY_ALLOCATION(verdicts && distances && is_weights);
  IQ_FOR_EACH_NODE (node, graph) {
    is_weights[node->id] = reads_only_weights(node, is_weights);
    verdicts[node->id] = judge(accelerator, &program, node, is_weights[node->id]);
  }
  *out_placement = (iq_placement){verdicts, {distances}};
  return arrange_best(graph, arena, out_placement);
}

// ---- Whether a part repays its copies ----

static double guess_size(const iq_value *value, int axis) {
  const iq_shape *shape = &value->view.shape;
  axis += axis < 0 ? shape->rank : 0;
  bool is_known = axis >= 0 && axis < shape->rank && shape->dims[axis] >= 0;
  return is_known ? (double)shape->dims[axis] : USUAL_SIZE;
}

static double guess_count(const iq_value *value) {
  double count = value->view.shape.rank < 0 ? USUAL_SIZE * USUAL_SIZE : 1;
  for (int axis = 0; axis < value->view.shape.rank; axis++) {
    count *= guess_size(value, axis);
  }
  return count;
}

static double guess_bytes(const iq_value *value) {
  return guess_count(value) * (double)iq_type_size(value->view.type);
}

static bool has_prefix(const iq_node *node, const char *prefix) {
  return strncmp(node->op->name, prefix, strlen(prefix)) == 0;
}

// 0 for a node that multiplies no matrices.
static double guess_products(const iq_node *node) {
  iq_value *const *inputs = node->inputs;
  double results = guess_count(node->outputs[0]);
  if (has_prefix(node, "MatMul")) {
    return results * guess_size(inputs[0], -1);
  }
  if (has_prefix(node, "Conv")) {
    double windows = iq_node_is(node, "ConvTranspose") ? guess_count(inputs[0]) : results;
    return windows * guess_count(inputs[1]) / fmax(guess_size(inputs[1], 0), 1);
  }
  return iq_node_is(node, "inferq.Attention") ? 2 * results * guess_size(inputs[2], -2) : 0;
}

// On the CPU.
static double guess_cycles(const iq_node *node) {
  double products = guess_products(node);
  if (products > 0) {
    return products / PRODUCTS_PER_CYCLE + guess_bytes(node->inputs[1]) / WEIGHT_BYTES_PER_CYCLE;
  }
  double elements = node->op->flags & IQ_OP_RESHAPES ? 0 : guess_count(node->outputs[0]);
  if (!(node->op->flags & IQ_OP_MOVES_ELEMENTS) && iq_node_input(node, 0)) {
    elements = fmax(elements, guess_count(node->inputs[0]));
  }
  return elements / ELEMENTS_PER_CYCLE;
}

// Charges the value's copy to each of the accelerator's parts that it enters or leaves.
// `charged` has, by part, the value that it last paid for.
static void charge_copies(const iq_placement *placement, const iq_value *value,
                          const iq_value **charged, double *gains) {
  const size_t *distances = placement->partition.distances;
  size_t home = value->producer ? distances[value->producer->id] : SIZE_MAX;
  double cycles = guess_bytes(value) / COPIED_BYTES_PER_CYCLE;
  bool leaves = value->port_count > 0;
  IQ_FOR_EACH_USE (use, value) {
    size_t distance = distances[use->node->id];
    if (distance != home && charged[distance] != value) {
      charged[distance] = value;
      gains[distance] -= cycles;
      leaves = true;
    }
  }
  if (leaves && value->producer) {
    gains[home] -= cycles;
  }
}

static iq_status *drop_trivial_parts(const iq_graph *graph, iq_arena *arena,
                                     const iq_placement *placement, bool *out_has_dropped) {
  const iq_partition *partition = &placement->partition;
  double *gains = iq_arena_allocate(arena, partition->count, sizeof *gains);
  const iq_value **charged = iq_arena_allocate(arena, partition->count, sizeof *charged);
  IQ_TRY_ALLOCATION(gains && charged);
  for (const iq_value *value = graph->newest_value; value; value = value->older) {
    if (value->producer ? placement->verdicts[value->producer->id] != IQ_NODE_FLOATS
                        : !value->constant) {
      charge_copies(placement, value, charged, gains);
    }
  }
  IQ_FOR_EACH_NODE (node, graph) {
    if (placement->verdicts[node->id] == IQ_NODE_ACCELERATED) {
      gains[partition->distances[node->id]] += guess_cycles(node);
    }
  }
  *out_has_dropped = false;
  IQ_FOR_EACH_NODE (node, graph) {
    if (placement->verdicts[node->id] == IQ_NODE_ACCELERATED &&
        gains[partition->distances[node->id]] < ROUND_TRIP_CYCLES) {
      placement->verdicts[node->id] = IQ_NODE_TRIVIAL;
      *out_has_dropped = true;
    }
  }
  return NULL;
}

iq_status *iq_place_trivial_parts(const iq_graph *graph, iq_arena *arena, iq_placement *placement) {
  bool has_dropped = true;
  for (int round = 0; has_dropped && round < MOST_ROUNDS; round++) {
    IQ_TRY(drop_trivial_parts(graph, arena, placement, &has_dropped));
    IQ_TRY(has_dropped ? arrange_best(graph, arena, placement) : NULL);
  }
  return NULL;
}
