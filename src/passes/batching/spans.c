#include "passes/batching/spans.h"

#include <math.h>

#include "base/sizes.h"
#include "ops/layout/index.h"
#include "passes/independence/axes.h"
#include "tensor/narrow.h"

// Integers up to this size are exact as doubles.
static const double EXACT = 0x1p52;

enum {
  MOST_TOKEN_AXES = 2,
  // Larger constants are weights, whose bounds say enough.
  MOST_READ_ELEMENTS = 1 << 16
};

static const iq_span unknown = {NAN, NAN};
static const iq_span nothing = {INFINITY, -INFINITY};

static iq_span join(iq_span a, iq_span b) {
  return isnan(a.low) || isnan(b.low) ? unknown
                                      : (iq_span){fmin(a.low, b.low), fmax(a.high, b.high)};
}

static iq_span within(iq_type type, double largest) {
  if (iq_type_is_float(type)) {
    return isfinite(largest) ? (iq_span){-largest, largest} : unknown;
  }
  return type == IQ_BOOL ? (iq_span){0, 1} : (iq_span){-0x1p64, 0x1p64};
}

static double stored(iq_type type, double number) {
  double storage[2] = {0};
  iq_store_float(type, storage, 0, number);
  return iq_load_float(type, storage, 0);
}

static iq_span truth(bool may_be_false, bool may_be_true) {
  return (iq_span){!may_be_false, may_be_true};
}

static bool may_be_zero(iq_span span) {
  return !(span.low > 0 || span.high < 0);
}

static bool is_zero(iq_span span) {
  return span.low == 0 && span.high == 0;
}

// What exact results become in a type. Rounding keeps their order, but wrapping does not.
static iq_span fit(iq_type type, iq_span exact) {
  if (type == IQ_BOOL) {
    return truth(may_be_zero(exact), !is_zero(exact));
  }
  if (isnan(exact.low) || iq_narrow_bits(type) ||
      (iq_type_is_float(type) && iq_type_size(type) == 1)) {
    return within(type, INFINITY);
  }
  const iq_span kept = {stored(type, exact.low), stored(type, exact.high)};
  const bool is_exact = fabs(exact.low) <= EXACT && fabs(exact.high) <= EXACT &&
                        kept.low == trunc(exact.low) && kept.high == trunc(exact.high);
  return iq_type_is_float(type) || is_exact ? kept : within(type, INFINITY);
}

static void fill(iq_span_grid *grid, iq_span span) {
  for (int i = 0; i < IQ_TOKEN_PARTS * IQ_TOKEN_PARTS; i++) {
    grid->at[i / IQ_TOKEN_PARTS][i % IQ_TOKEN_PARTS] = span;
  }
  grid->is_set = true;
}

static iq_span span_of_constant(const iq_view *view) {
  const int64_t count = iq_view_count(view);
  if (count == 0 || count > MOST_READ_ELEMENTS) {
    return within(view->type, INFINITY);
  }
  iq_span span = nothing;
  for (int64_t i = 0; i < count; i++) {
    const double element = iq_view_float(view, i);
    span = join(span, (iq_span){element, element});
  }
  return fit(view->type, span);
}

iq_span iq_span_of(iq_spans *spans, const iq_value *value, unsigned last, unsigned earlier) {
  iq_span_grid *grid = &spans->grids[value->id];
  if (!grid->is_set) {
    fill(grid, value->constant ? span_of_constant(&value->view) : unknown);
  }
  iq_span span = nothing;
  for (int i = 0; i < IQ_TOKEN_PARTS; i++) {
    for (int j = 0; j < IQ_TOKEN_PARTS; j++) {
      span = (last >> i & 1) && (earlier >> j & 1) ? join(span, grid->at[i][j]) : span;
    }
  }
  return span;
}

// The last comes first. There are none if the tokens share an axis, or lie along too many.
typedef struct token_axes {
  int count;
  int axes[MOST_TOKEN_AXES];
} token_axes;

static token_axes token_axes_of(const iq_spans *spans, const iq_value *value) {
  const iq_extent *dims = spans->analysis->facts[value->id].dims;
  token_axes found = {0};
  for (int axis = value->view.shape.rank; axis-- > 0;) {
    if (iq_extent_is_followed(&dims[axis])) {
      if (dims[axis].count > 1 || found.count == MOST_TOKEN_AXES) {
        return (token_axes){0};
      }
      found.axes[found.count++] = axis;
    }
  }
  return found;
}

iq_span iq_span_of_padding(iq_spans *spans, const iq_value *value) {
  const unsigned padding = 1 << IQ_PADDING_TOKENS;
  const iq_span last = iq_span_of(spans, value, padding, IQ_ANY_TOKEN);
  return token_axes_of(spans, value).count < 2
             ? last
             : join(last, iq_span_of(spans, value, IQ_ANY_TOKEN, padding));
}

void iq_span_input(iq_spans *spans, const iq_value *input, bool has_tokens, bool is_mask) {
  iq_span_grid *grid = &spans->grids[input->id];
  fill(grid, is_mask ? (iq_span){0, 1} : within(input->view.type, INFINITY));
  for (int i = 0; has_tokens && i < IQ_TOKEN_PARTS; i++) {
    grid->at[IQ_FIRST_TOKEN][i].low = is_mask ? 1 : grid->at[IQ_FIRST_TOKEN][i].low;
    grid->at[IQ_PADDING_TOKENS][i] = (iq_span){0, 0};
  }
}

// ---- Nodes ----

// The elements of a node's result that lie in one part along each token axis.
typedef struct cell {
  iq_spans *spans;
  const iq_node *node;
  token_axes result;
  int parts[MOST_TOKEN_AXES];
} cell;

// Whether the node is a Gather that takes each token from its own place in the data.
static bool gathers_in_place(const cell *at) {
  const iq_item_facts *facts = at->spans->analysis->facts;
  const iq_node *node = at->node;
  if (!iq_node_is(node, "Gather") || at->result.count != 1) {
    return false;
  }
  const token_axes data = token_axes_of(at->spans, node->inputs[0]);
  const iq_item_facts *indices = &facts[node->inputs[1]->id];
  return data.count == 1 && iq_axis_map_of(node, 0).to[data.axes[0]] == IQ_MIXED &&
         iq_extent_is(&indices->range, IQ_FOLLOWED(0)) && !indices->has_coordinates;
}

// The span of the operand's elements from which the cell's are computed.
static iq_span operand(const cell *at, size_t index) {
  const iq_value *value = at->node->inputs[index];
  const token_axes own = token_axes_of(at->spans, value);
  const iq_axis_map map = iq_axis_map_of(at->node, index);
  const bool keeps_order = own.count == at->result.count &&
                           ((at->node->op->flags & IQ_OP_RESHAPES) || gathers_in_place(at));
  unsigned sets[MOST_TOKEN_AXES] = {IQ_ANY_TOKEN, IQ_ANY_TOKEN};
  for (int i = 0; i < own.count; i++) {
    for (int j = 0; j < at->result.count; j++) {
      if (keeps_order ? i == j : map.to[own.axes[i]] == at->result.axes[j]) {
        sets[i] = 1U << at->parts[j];
      }
    }
  }
  return iq_span_of(at->spans, value, sets[0], sets[1]);
}

static iq_span of_corners(double a, double b, double c, double d) {
  return join(join((iq_span){a, a}, (iq_span){b, b}), join((iq_span){c, c}, (iq_span){d, d}));
}

static iq_span add(iq_span a, iq_span b) {
  return of_corners(a.low + b.low, a.low + b.high, a.high + b.low, a.high + b.high);
}

static iq_span subtract(iq_span a, iq_span b) {
  return add(a, (iq_span){-b.high, -b.low});
}

static bool may_be_infinite(iq_span span) {
  return isinf(span.low) || isinf(span.high);
}

static iq_span multiply(iq_span a, iq_span b) {
  return (may_be_zero(a) && may_be_infinite(b)) || (may_be_zero(b) && may_be_infinite(a))
             ? unknown
             : of_corners(a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high);
}

static iq_span equal(iq_span a, iq_span b) {
  return truth(!(a.low == b.high && a.high == b.low), !(a.low > b.high || a.high < b.low));
}

static iq_span less(iq_span a, iq_span b) {
  return truth(!(a.high < b.low), !(a.low >= b.high));
}

static iq_span less_or_equal(iq_span a, iq_span b) {
  return truth(!(a.high <= b.low), !(a.low > b.high));
}

static iq_span least(iq_span a, iq_span b) {
  return isnan(a.low) || isnan(b.low) ? unknown
                                      : (iq_span){fmin(a.low, b.low), fmin(a.high, b.high)};
}

static iq_span greatest(iq_span a, iq_span b) {
  return isnan(a.low) || isnan(b.low) ? unknown
                                      : (iq_span){fmax(a.low, b.low), fmax(a.high, b.high)};
}

static const struct {
  const char *op_name;
  iq_span (*apply)(iq_span a, iq_span b);
  bool swaps;
} binaries[] = {{"Add", add},
                {"Sub", subtract},
                {"Mul", multiply},
                {"Equal", equal},
                {"Less", less},
                {"Greater", less, true},
                {"LessOrEqual", less_or_equal},
                {"GreaterOrEqual", less_or_equal, true},
                {"And", least},
                {"Min", least},
                {"Or", greatest},
                {"Max", greatest}};

static iq_span span_of_total(const cell *at) {
  const iq_value *terms = at->node->inputs[0];
  const iq_value *axis = iq_node_input(at->node, 1);
  const int rank = terms->view.shape.rank;
  const bool is_along_tokens =
      axis && axis->constant && at->result.count == 1 && !iq_type_is_float(terms->view.type) &&
      (iq_view_integer(&axis->view, 0) + rank) % rank == at->result.axes[0];
  const iq_span each = iq_span_of(at->spans, terms, IQ_ANY_TOKEN, IQ_ANY_TOKEN);
  return is_along_tokens ? multiply(each, (iq_span){0, (double)at->spans->max_length}) : unknown;
}

static iq_span span_of_choice(const cell *at) {
  const iq_span test = operand(at, 0);
  return join(is_zero(test) ? nothing : operand(at, 1),
              may_be_zero(test) ? operand(at, 2) : nothing);
}

// Unknown for the nodes that are not worked out here.
static iq_span span_of_cell(const cell *at) {
  const iq_node *node = at->node;
  for (size_t i = 0; node->input_count == 2 && i < IQ_COUNT_OF(binaries); i++) {
    if (iq_node_is(node, binaries[i].op_name)) {
      return binaries[i].apply(operand(at, binaries[i].swaps), operand(at, !binaries[i].swaps));
    }
  }
  if (iq_node_is(node, "Not")) {
    return subtract((iq_span){1, 1}, operand(at, 0));
  }
  if (iq_node_is(node, "Where")) {
    return span_of_choice(at);
  }
  if (iq_node_is(node, "CumSum")) {
    return span_of_total(at);
  }
  // The analysis lets the tokens into no Range but the one of their positions.
  if (iq_node_is(node, "Range") && at->result.count == 1) {
    const bool is_first = at->parts[0] == IQ_FIRST_TOKEN;
    return (iq_span){!is_first, is_first ? 0 : (double)iq_max(at->spans->max_length - 1, 1)};
  }
  if (iq_node_is(node, "Gather") && !gathers_in_place(at)) {
    const bool is_table = node->inputs[0]->constant && iq_type_is_float(node->inputs[0]->view.type);
    const iq_span fill_in = iq_gather_is_lenient(node->attributes) ? (iq_span){0, 0} : nothing;
    return is_table ? unknown : join(operand(at, 0), fill_in);
  }
  const bool keeps = (node->op->flags & IQ_OP_RESHAPES) || iq_node_is(node, "Cast") ||
                     iq_node_is(node, "Expand") || iq_node_is(node, "Transpose") ||
                     iq_node_is(node, "Slice") || iq_node_is(node, "Tile") ||
                     iq_node_is(node, "Gather") || iq_node_is(node, "GatherElements");
  return keeps ? operand(at, 0) : unknown;
}

void iq_span_node(iq_spans *spans, const iq_node *node) {
  for (size_t i = 0; i < node->output_count; i++) {
    const iq_value *output = node->outputs[i];
    fill(&spans->grids[output->id], within(output->view.type, spans->bounds[output->id].largest));
  }
  if (node->output_count != 1 || !iq_node_has_ranks(node) || !iq_node_input(node, 0)) {
    return;
  }
  const iq_value *result = node->outputs[0];
  iq_span_grid *grid = &spans->grids[result->id];
  cell at = {spans, node, token_axes_of(spans, result)};
  for (int i = 0; i < IQ_TOKEN_PARTS * IQ_TOKEN_PARTS; i++) {
    const int last = at.parts[0] = i / IQ_TOKEN_PARTS;
    const int earlier = at.parts[1] = i % IQ_TOKEN_PARTS;
    const bool is_repeat = earlier > 0 && at.result.count < 2;
    const iq_span span = is_repeat ? grid->at[last][0] : span_of_cell(&at);
    if (!isnan(span.low)) {
      grid->at[last][earlier] = is_repeat ? span : fit(result->view.type, span);
    }
  }
}
