#include "passes/decoder/cached_attention.h"

#include <math.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/infer.h"
#include "passes/match.h"
#include "passes/rules.h"

enum {
  MOST_CHAIN_VALUES = 24,
  MOST_MASK_NODES = 8,
};

typedef struct match {
  iq_rewriter *rewriter;
  const iq_node *attention;
  iq_cache_site site;
  iq_value *inputs[IQ_CACHED_INPUT_COUNT];
  const iq_value *presents[2];
  const iq_value *chain[MOST_CHAIN_VALUES]; // from the pasts to the attention
  int chain_length;
} match;

// ---- The cache ----

// Notes a value of the chain, and returns the operand that it is made from.
static iq_value *climb(match *found, const iq_value *value, size_t operand) {
  found->chain[found->chain_length++] = value;
  return value->producer->inputs[operand];
}

static bool has_axis(const iq_node *node, int64_t fallback, int axis) {
  int64_t own = iq_attribute_int(node->attributes, "axis", fallback);
  return own == axis || own == axis - 4;
}

// Exporters compute these sizes in ways that hide them, so only a number can tell against one.
static bool may_keep(int64_t size, int64_t copied, int64_t joined) {
  return (copied < 0 || copied == size) && (joined < 0 || joined == size);
}

// From [batch, heads, length, size], through [batch, heads, copies, length, size].
static iq_value *climb_repeats(match *found, iq_value *value) {
  const iq_node *expand = iq_made_by(iq_operand(iq_made_by(value, "Reshape"), 0), "Expand");
  const iq_node *widen = expand ? expand->inputs[0]->producer : NULL;
  if (!widen || !(widen->op->flags & IQ_OP_RESHAPES)) {
    return value;
  }
  const iq_shape *own = &widen->inputs[0]->view.shape;
  const iq_shape *wide = &expand->inputs[0]->view.shape;
  const iq_shape *copies = &expand->outputs[0]->view.shape;
  const int64_t *joined = value->view.shape.dims;
  bool repeats = own->rank == 4 && wide->rank == 5 && copies->rank == 5 && own->dims[1] > 0 &&
                 own->dims[3] > 0 && wide->dims[0] == own->dims[0] &&
                 wide->dims[1] == own->dims[1] && wide->dims[2] == 1 &&
                 wide->dims[4] == own->dims[3] && copies->dims[1] == own->dims[1] &&
                 copies->dims[4] == own->dims[3] && copies->dims[2] > 0 &&
                 joined[1] == own->dims[1] * copies->dims[2] && joined[3] == own->dims[3] &&
                 may_keep(own->dims[0], copies->dims[0], joined[0]) &&
                 may_keep(own->dims[2], copies->dims[3], joined[2]);
  return repeats ? climb(found, climb(found, climb(found, value, 0), 0), 0) : value;
}

// The end of a Range that counts from 0, or null.
static const iq_value *end_of_count(const iq_value *value) {
  const iq_node *range = iq_made_by(value, "Range");
  bool counts = iq_scalar_is(iq_operand(range, 0), 0) && iq_scalar_is(iq_operand(range, 2), 1);
  return counts && range->inputs[1]->view.data ? range->inputs[1] : NULL;
}

// If the value is a cache with zeros after each item's length, those lengths. Otherwise null.
static iq_value *lengths_of_cleared(const iq_value *value) {
  const iq_node *choice = iq_made_by(value, "Where");
  const iq_node *less = iq_made_by(iq_operand(choice, 0), "Less");
  const iq_node *column = less ? less->inputs[0]->producer : NULL;
  const iq_value *end =
      column && (column->op->flags & IQ_OP_RESHAPES) ? end_of_count(column->inputs[0]) : NULL;
  const iq_shape *lengths = end ? &less->inputs[1]->view.shape : NULL;
  bool clears = end && iq_scalar_is(iq_operand(choice, 2), 0) && lengths->rank == 4 &&
                iq_shape_product(lengths, 1, 4) == 1 && less->inputs[1]->view.type == IQ_I64 &&
                column->outputs[0]->view.shape.rank == 2 &&
                column->outputs[0]->view.shape.dims[1] == 1 &&
                iq_view_integer(&end->view, 0) == choice->inputs[1]->view.shape.dims[2];
  return clears ? less->inputs[1] : NULL;
}

static bool has_heads_in_order(const iq_value *keys, const int expected[4]) {
  int order[IQ_MAX_RANK] = {0};
  return iq_match_transpose(iq_made_by(keys, "Transpose"), order) &&
         memcmp(order, expected, 4 * sizeof *order) == 0;
}

// Both parts must have the same.
static bool agree(match *found, int part, int input, iq_value *value) {
  bool agrees = part == 0 || found->inputs[input] == value;
  found->inputs[input] = value;
  return agrees;
}

static int64_t port_of(const iq_port *ports, size_t count, const iq_value *value) {
  size_t index = 0;
  while (index < count && ports[index].value != value) {
    index++;
  }
  return index < count ? (int64_t)index : -1;
}

bool iq_may_be_a_cache(const iq_value *value) {
  const iq_node *node = value ? value->producer : NULL;
  return node && value->port_count == 1 && value->view.type == IQ_F32 &&
         value->view.shape.rank == 4 &&
         (iq_node_is(node, "inferq.CacheUpdate") ||
          (iq_node_is(node, "Concat") && node->input_count == 2 && has_axis(node, 0, 2)) ||
          (iq_node_is(node, "TensorScatter") && has_axis(node, -2, 2) &&
           strcmp(iq_attribute_string(node->attributes, "mode", "linear"), "linear") == 0));
}

// Part 0 is the keys, and 1 the values.
static bool match_cache(match *found, int part, iq_value *value) {
  const iq_graph *graph = found->attention->graph;
  value = value->view.shape.rank == 4 ? climb_repeats(found, value) : value;
  iq_value *lengths = lengths_of_cleared(value);
  value = lengths ? climb(found, value, 1) : value;
  if (!iq_may_be_a_cache(value) || value == found->presents[0]) {
    return false;
  }
  const iq_node *node = value->producer;
  const int64_t update = iq_node_is(node, "Concat")          ? IQ_CACHE_CONCAT
                         : iq_node_is(node, "TensorScatter") ? IQ_CACHE_SCATTER
                                                             : IQ_CACHE_UPDATE;
  found->presents[part] = value;
  found->inputs[IQ_CACHED_KEYS + part] = node->inputs[1];
  iq_value *past = climb(found, value, 0);
  const iq_node *gather = iq_made_by(past, "Gather");
  gather =
      gather && has_axis(gather, 0, 0) && gather->inputs[1]->view.shape.rank == 1 ? gather : NULL;
  past = gather ? climb(found, past, 0) : past;
  found->chain[found->chain_length++] = past;
  bool agrees = agree(found, part, IQ_CACHED_BEAMS, iq_operand(gather, 1)) &&
                agree(found, part, IQ_CACHED_PLACES, iq_node_input(node, 2)) &&
                agree(found, part, IQ_CACHED_ROOM, iq_node_input(node, 3)) &&
                agree(found, part, IQ_CACHED_LENGTHS, lengths) &&
                (part == 0 || found->site.update == update);
  found->site.update = update;
  found->site.zeroes_missing_beams =
      gather && iq_attribute_int(gather->attributes, "zero_out_of_range", 0);
  found->site.pasts[part] = port_of(graph->inputs, graph->input_count, past);
  found->site.presents[part] = port_of(graph->outputs, graph->output_count, value);
  return agrees && found->site.pasts[part] >= 0 && past->view.shape.rank == 4 &&
         node->inputs[1]->view.shape.rank == 4 &&
         (part == 0 || found->site.pasts[0] != found->site.pasts[1]);
}

// Attention also broadcasts keys against values, which a cache does not.
static bool have_same_rows(const iq_value *keys, const iq_value *values) {
  bool have = true;
  for (int axis = 0; axis < 3; axis++) {
    const int64_t a = keys->view.shape.dims[axis];
    const int64_t b = values->view.shape.dims[axis];
    have = have && (a == b || ((a < 0 || b < 0) && a != 1 && b != 1));
  }
  return have;
}

static bool is_in_chain(const match *found, const iq_value *value) {
  bool is_in = false;
  for (int i = 0; i < found->chain_length; i++) {
    is_in |= found->chain[i] == value;
  }
  return is_in;
}

// Whether nothing but the attention and the two outputs needs the elements of the chain.
static bool is_private(const match *found) {
  bool is = true;
  for (int i = 0; is && i < found->chain_length; i++) {
    const iq_value *value = found->chain[i];
    is = value->port_count == (value == found->presents[0] || value == found->presents[1]);
    IQ_FOR_EACH_USE (use, value) {
      is = is &&
           (use->node == found->attention ? use->index == 1 || use->index == 2
                                          : (use->node->op->flags & IQ_OP_READS_SHAPE_ONLY) ||
                                                (use->index == iq_node_is(use->node, "Where") &&
                                                 is_in_chain(found, use->node->outputs[0])));
    }
  }
  return is;
}

// Whether the first value of a variable is computed from a past's elements.
static bool starts_a_variable(const match *found) {
  const iq_graph *start = found->rewriter->context;
  bool starts = false;
  for (int part = 0; start && part < 2; part++) {
    const iq_value *past = start->inputs[found->site.pasts[part]].value;
    starts = starts || past->port_count > 0;
    IQ_FOR_EACH_USE (use, past) {
      starts = starts || !(use->node->op->flags & IQ_OP_READS_SHAPE_ONLY);
    }
  }
  return starts;
}

// ---- The mask, of which whatever hangs on this cache's length goes into the node ----

static bool is_key_count(const match *found, const iq_value *value) {
  if (!value || !value->view.data || iq_view_count(&value->view) != 1) {
    return false;
  }
  int64_t count = iq_view_integer(&value->view, 0);
  if (count == IQ_UNKNOWN) {
    return false; // as the end of a Slice, it leaves out the last
  }
  return count == found->presents[0]->view.shape.dims[2] ||
         count == found->presents[1]->view.shape.dims[2] ||
         count == found->attention->inputs[1]->view.shape.dims[3] ||
         count == found->attention->inputs[2]->view.shape.dims[2];
}

static bool is_last_axis(const iq_value *axes, const iq_value *value) {
  return iq_scalar_is(axes, -1) || iq_scalar_is(axes, value->view.shape.rank - 1);
}

// What a Slice takes as many columns of as there are keys, or null.
static iq_value *under_cut(const match *found, const iq_value *mask) {
  const iq_node *slice = iq_made_by(mask, "Slice");
  bool cuts = iq_scalar_is(iq_operand(slice, 1), 0) && is_key_count(found, iq_operand(slice, 2)) &&
              is_last_axis(iq_operand(slice, 3), mask) &&
              (!iq_operand(slice, 4) || iq_scalar_is(iq_operand(slice, 4), 1));
  return cuts ? slice->inputs[0] : NULL;
}

// What ONNX's Attention has padded with minus infinity up to the keys, or null.
static iq_value *under_padding(const match *found, const iq_value *mask) {
  const iq_node *pad = iq_made_by(mask, "Pad");
  const iq_node *pads = iq_made_by(iq_operand(pad, 1), "Concat");
  const iq_node *most = iq_made_by(iq_operand(pads, 1), "Max");
  const iq_node *missing = iq_made_by(iq_operand(most, 0), "Sub");
  const iq_view *own = missing ? &missing->inputs[1]->view : NULL;
  double fill = 0;
  bool pads_keys =
      own && own->data && iq_scalar_is(pads->inputs[0], 0) &&
      iq_scalar_is(iq_operand(most, 1), 0) && iq_is_scalar(iq_operand(pad, 2), &fill) &&
      fill == -INFINITY && is_last_axis(iq_operand(pad, 3), mask) &&
      strcmp(iq_attribute_string(pad->attributes, "mode", "constant"), "constant") == 0 &&
      is_key_count(found, missing->inputs[0]) && mask->view.shape.rank > 0 &&
      iq_view_integer(own, 0) == pad->inputs[0]->view.shape.dims[mask->view.shape.rank - 1];
  return pads_keys ? pad->inputs[0] : NULL;
}

static const char *const comparisons[] = {"GreaterOrEqual", "Greater", "Less", "LessOrEqual"};

// Which of those the condition is, between each key's position and a number for each query, or -1.
static int comparison_of(const match *found, const iq_value *condition) {
  const iq_value *bound = iq_operand(condition->producer, 1);
  if (!is_key_count(found, end_of_count(iq_operand(condition->producer, 0))) || !bound ||
      bound->view.type != IQ_I64 ||
      (bound->view.shape.rank > 0 && bound->view.shape.dims[bound->view.shape.rank - 1] != 1)) {
    return -1;
  }
  int kind = (int)IQ_COUNT_OF(comparisons) - 1;
  while (kind >= 0 && !iq_made_by(condition, comparisons[kind])) {
    kind--;
  }
  return kind;
}

static bool is_bounds(const match *found, const iq_value *condition) {
  const iq_node *both = iq_made_by(condition, "And");
  return both ? comparison_of(found, both->inputs[0]) >= 0 &&
                    comparison_of(found, both->inputs[1]) >= 0
              : comparison_of(found, condition) >= 0;
}

static void take_bounds(match *found, const iq_value *condition) {
  iq_builder *builder = &found->rewriter->builder;
  if (iq_made_by(condition, "And")) {
    take_bounds(found, condition->producer->inputs[0]);
    take_bounds(found, condition->producer->inputs[1]);
    return;
  }
  int kind = comparison_of(found, condition);
  iq_value *bound = condition->producer->inputs[1];
  if (kind % 2 == 1) {
    bound =
        iq_emit(builder, "Min", bound, iq_emit_scalar(builder, IQ_I64, (double)IQ_MAX_ELEMENTS));
    bound = iq_emit(builder, "Add", bound, iq_emit_scalar(builder, IQ_I64, 1));
  }
  iq_value **slot = &found->inputs[kind < 2 ? IQ_CACHED_FIRST : IQ_CACHED_END];
  *slot = *slot ? iq_emit(builder, kind < 2 ? "Max" : "Min", *slot, bound) : bound;
}

// Exporters cut booleans and then choose numbers by them. The other way round, all layers share one
// mask.
static iq_value *take_cut(match *found, int part, iq_value *mask) {
  const iq_node *choice = iq_made_by(mask, "Where");
  double number = 0;
  bool chooses =
      iq_is_scalar(iq_operand(choice, 1), &number) && iq_is_scalar(iq_operand(choice, 2), &number);
  iq_value *whole = under_cut(found, chooses ? choice->inputs[0] : mask);
  found->site.is_cut[part] = whole != NULL;
  return !whole ? mask : chooses ? iq_emit_copy(found->rewriter, choice, 0, whole) : whole;
}

static iq_value *take_mask(match *found, iq_value *mask) {
  for (int i = 0; mask && i < MOST_MASK_NODES; i++) {
    const iq_node *choice = iq_made_by(mask, "Where");
    iq_value *padded = under_padding(found, mask);
    double fill = 0;
    if (iq_is_scalar(iq_operand(choice, 2), &fill) && fill == -INFINITY &&
        is_bounds(found, choice->inputs[0])) {
      take_bounds(found, choice->inputs[0]);
      // Bounds have a column for each key, so there was nothing to pad.
      found->site.is_padded = false;
      mask = iq_scalar_is(choice->inputs[1], 0) ? NULL : choice->inputs[1];
    } else if (padded) {
      found->site.is_padded = true;
      mask = padded;
    } else {
      return take_cut(found, 0, mask);
    }
  }
  return mask;
}

// ---- The node ----

static iq_status *shapes(const iq_call *call) {
  const int64_t *queries = call->inputs[IQ_CACHED_QUERIES]->shape.dims;
  const int64_t *keys = call->inputs[IQ_CACHED_KEYS]->shape.dims;
  const int64_t *values = call->inputs[IQ_CACHED_VALUES]->shape.dims;
  bool is_known = true;
  for (size_t i = 0; i <= IQ_CACHED_VALUES; i++) {
    is_known = is_known && iq_view_count(call->inputs[i]) >= 0;
  }
  if (is_known && (memcmp(keys, values, 3 * sizeof *keys) != 0 || queries[3] != keys[3] ||
                   (queries[0] != keys[0] && queries[0] != 1 && keys[0] != 1) || keys[1] < 1 ||
                   queries[1] % keys[1] != 0)) {
    return iq_error(IQ_INVALID_ARGUMENT, "the queries %s do not suit the keys %s and the values %s",
                    iq_shape_format(&call->inputs[IQ_CACHED_QUERIES]->shape).text,
                    iq_shape_format(&call->inputs[IQ_CACHED_KEYS]->shape).text,
                    iq_shape_format(&call->inputs[IQ_CACHED_VALUES]->shape).text);
  }
  int64_t batch = queries[0] == 1                         ? keys[0]
                  : keys[0] == 1 || queries[0] == keys[0] ? queries[0]
                                                          : IQ_UNKNOWN;
  call->outputs[0]->shape = (iq_shape){4, {batch, queries[1], queries[2], values[3]}};
  call->outputs[1]->shape = (iq_shape){0};
  return NULL;
}

// The second output is never stored. It keeps the step, and so the cache, when the first is empty.
const iq_op iq_cached_attention_op = {"inferq.CachedAttention", 3, IQ_CACHED_INPUT_COUNT, 2,
                                      .shapes = shapes};

// Whether it is the mask that gives the result its items or its rows.
static bool is_broadcast_by_mask(const iq_node *node) {
  const int64_t *queries = node->inputs[0]->view.shape.dims;
  const int64_t *result = node->outputs[0]->view.shape.dims;
  return (result[0] > 1 && queries[0] == 1 && node->inputs[1]->view.shape.dims[0] == 1) ||
         (result[2] > 1 && queries[2] == 1);
}

static bool has_plain_operands(const iq_node *node) {
  bool has = iq_gives_floats(node) && node->outputs[0]->view.shape.rank == 4 &&
             node->inputs[0]->view.shape.rank == 4 && node->inputs[1]->view.shape.rank == 4 &&
             node->inputs[0]->view.shape.dims[1] == node->outputs[0]->view.shape.dims[1] &&
             !iq_attribute_find(node->attributes, "score_quantization", IQ_ATTRIBUTE_FLOATS) &&
             !iq_attribute_find(node->attributes, "probability_quantization", IQ_ATTRIBUTE_FLOATS);
  const iq_value *mask = iq_node_input(node, 3);
  return has && !is_broadcast_by_mask(node) && (!mask || mask->view.type == IQ_F32) &&
         has_heads_in_order(node->inputs[1], (const int[]){0, 1, 3, 2});
}

static iq_value *fuse(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  match found = {rewriter, node, {.late = {-1, -1}}};
  if (!iq_node_is(node, "inferq.Attention") || !has_plain_operands(node) ||
      !match_cache(&found, 0, climb(&found, node->inputs[1], 0)) ||
      !match_cache(&found, 1, node->inputs[2]) ||
      !have_same_rows(found.inputs[IQ_CACHED_KEYS], found.inputs[IQ_CACHED_VALUES])) {
    return NULL;
  }
  if (!is_private(&found) || starts_a_variable(&found)) {
    node->note = "the KV cache is copied, because other nodes read it too";
    return NULL;
  }
  iq_value *kept = iq_node_input(node, 4);
  found.inputs[IQ_CACHED_QUERIES] = node->inputs[0];
  found.inputs[IQ_CACHED_MASK] = take_mask(&found, iq_node_input(node, 3));
  found.inputs[IQ_CACHED_KEPT] = kept ? take_cut(&found, 1, kept) : NULL;
  found.site.scale = iq_attribute_float(node->attributes, "scale", 1);
  found.site.zero_masked_rows = iq_attribute_int(node->attributes, "zero_masked_rows", 0);
  found.site.zero_nan_rows = iq_attribute_int(node->attributes, "zero_nan_rows", 0);
  iq_attributes site = IQ_ATTRIBUTES(IQ_INTS("site", &found.site, sizeof found.site / 8));
  iq_node *fused =
      builder->status
          ? NULL
          : iq_graph_add_node(builder->graph, node, &iq_cached_attention_op, node->name,
                              (iq_values){found.inputs, IQ_CACHED_INPUT_COUNT}, site, 2);
  iq_status *status = fused ? iq_infer_node(builder->graph, fused) : iq_out_of_memory();
  return status || !fused ? iq_builder_fail(builder, status) : fused->outputs[0];
}

bool iq_may_have_caches(const iq_graph *graph) {
  bool has = false;
  for (size_t i = 0; i < graph->output_count; i++) {
    has = has || iq_may_be_a_cache(graph->outputs[i].value);
  }
  return has;
}

iq_status *iq_fuse_cached_attention(iq_graph *graph, const iq_graph *start) {
  int64_t budget = IQ_SWEEP_ALLOWANCE;
  return iq_may_have_caches(graph)
             ? iq_sweep(graph, (iq_rule *const[]){fuse, iq_merge_repeats, NULL}, &budget, start)
             : NULL;
}
