#include "devices/cpu/padding/select.h"

#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "passes/padding/proof.h"

// What one more group costs: reading the weights again takes as long as some tokens do, and binding
// and starting a node as long as some multiplications.
enum {
  TOKENS_FOR_WEIGHTS = 6,
  MULTIPLICATIONS_FOR_NODE = 20000
};

// Copying the selection is not free either.
static const double MOST_RELATIVE_COST = 0.97;

typedef struct sequence {
  int64_t index;
  int64_t count;
  int64_t *tokens; // those that are needed, in the order in which they were found
  bool *is_needed; // by token
} sequence;

typedef struct chooser {
  const iq_padding_split *split;
  const iq_view *inputs;
  int64_t batch;
  int64_t length;
} chooser;

// The elements of an input that belong to one sequence, as runs of adjacent ones.
typedef struct slab {
  int64_t runs;
  int64_t run_length;
  int64_t first;
  int64_t step;
} slab;

static slab slab_of(const chooser *at, size_t input, const sequence *own) {
  const iq_shape *shape = &at->inputs[input].shape;
  const int axis = at->split->inputs[input].batch_axis;
  const int64_t inner = iq_shape_product(shape, axis + 1, shape->rank);
  return (slab){iq_shape_product(shape, 0, axis), inner, axis < 0 ? 0 : own->index * inner,
                at->batch * inner};
}

static int64_t locate(const slab *part, int64_t element) {
  return part->first + element / part->run_length * part->step + element % part->run_length;
}

// Sets `size` the first time, and then compares.
static bool agrees(int64_t *size, int64_t found) {
  *size = *size < 0 ? found : *size;
  return *size == found;
}

// False if the inputs do not have the axes that the proof assumed, or if one is empty.
static bool measure(chooser *at) {
  bool fits = true;
  at->batch = at->length = -1;
  for (size_t i = 0; fits && i < at->split->input_count; i++) {
    const iq_body_input *input = &at->split->inputs[i];
    const iq_shape *shape = &at->inputs[i].shape;
    fits = iq_shape_count(shape) > 0;
    for (int axis = 0; fits && axis < shape->rank; axis++) {
      fits = (axis != input->batch_axis || agrees(&at->batch, shape->dims[axis])) &&
             (!(input->token_axes >> axis & 1) || agrees(&at->length, shape->dims[axis]));
    }
  }
  at->batch = iq_max(at->batch, 1);
  return fits && at->length > 1;
}

static void need(sequence *own, int64_t token) {
  if (!own->is_needed[token]) {
    own->is_needed[token] = true;
    own->tokens[own->count++] = token;
  }
}

static void need_range(const chooser *at, sequence *own, int64_t first, int64_t end) {
  for (int64_t token = iq_max(first, 0); token < iq_min(end, at->length); token++) {
    need(own, token);
  }
}

// NaN if the row has one.
static float highest_of(const float *row, int64_t count) {
  float highest = -INFINITY;
  for (int64_t i = 0; i < count; i++) {
    highest = row[i] > highest || isnan(row[i]) ? row[i] : highest;
  }
  return highest;
}

// Adds the keys that a query weighs, in every head. With a `query` of -1, every row is taken.
static void need_keys(const chooser *at, size_t input, sequence *own, int64_t query) {
  const slab part = slab_of(at, input, own);
  const int64_t rows = part.runs * part.run_length / at->length;
  for (int64_t row = iq_max(query, 0); row < rows; row += query < 0 ? 1 : at->length) {
    const float *mask = (const float *)at->inputs[input].data + locate(&part, row * at->length);
    const double highest = highest_of(mask, at->length);
    const double least =
        highest - at->split->inputs[input].margin - fabs(highest) * IQ_MASK_ROUNDING;
    for (int64_t key = 0; key < at->length; key++) {
      if (!isfinite(highest) || mask[key] >= least) {
        need(own, key);
      }
    }
  }
}

static void need_gated(const chooser *at, size_t input, sequence *own) {
  const iq_view *gate = &at->inputs[input];
  const int axis = __builtin_ctz(at->split->inputs[input].token_axes);
  const int64_t inner = iq_shape_product(&gate->shape, axis + 1, gate->shape.rank);
  const slab part = slab_of(at, input, own);
  for (int64_t i = 0; i < part.runs * part.run_length; i++) {
    const int64_t element = locate(&part, i);
    if (iq_view_float(gate, element) != 0) {
      need(own, element / inner % at->length);
    }
  }
}

// A token is needed if a result reads it, or if a token that is needed attends to it.
static void find_needed(const chooser *at, sequence *own) {
  const iq_padding_split *split = at->split;
  need_range(at, own, 0, split->leading);
  need_range(at, own, at->length - split->trailing, at->length);
  for (size_t i = 0; i < split->input_count && own->count < at->length; i++) {
    if (split->inputs[i].margin > 0 && !iq_input_has_queries(&split->inputs[i])) {
      need_keys(at, i, own, -1);
    }
    if (split->inputs[i].is_gate) {
      need_gated(at, i, own);
    }
  }
  for (int64_t next = 0; next < own->count && own->count < at->length; next++) {
    for (size_t i = 0; i < split->input_count; i++) {
      if (iq_input_has_queries(&split->inputs[i])) {
        need_keys(at, i, own, own->tokens[next]);
      }
    }
  }
}

static bool gives_no_nan(const chooser *at, size_t input, const slab *part) {
  bool is_sound = true;
  for (int64_t i = 0; is_sound && i < part->runs * part->run_length; i += at->length) {
    const float highest =
        highest_of((const float *)at->inputs[input].data + locate(part, i), at->length);
    is_sound = isfinite(highest) || (highest < 0 && at->split->inputs[input].zeroes_masked_rows);
  }
  return is_sound;
}

// Whether the proof holds for this sequence. A NaN in a token that is masked would spread.
static bool is_within_bounds(const chooser *at, const sequence *own) {
  bool is_sound = true;
  for (size_t i = 0; is_sound && i < at->split->input_count; i++) {
    const iq_body_input *input = &at->split->inputs[i];
    const iq_view *view = &at->inputs[i];
    const slab part = slab_of(at, i, own);
    const bool is_bounded = !input->is_shape_only && isfinite(input->largest) &&
                            (iq_type_size(view->type) > 1 || iq_type_is_float(view->type));
    for (int64_t run = 0; is_sound && is_bounded && run < part.runs; run++) {
      is_sound =
          iq_bound_elements(view, part.first + run * part.step, part.run_length) <= input->largest;
    }
    is_sound = is_sound && (!iq_input_has_queries(input) || gives_no_nan(at, i, &part));
  }
  return is_sound;
}

static int longest_first(const void *left, const void *right) {
  const sequence *a = left;
  const sequence *b = right;
  return a->count != b->count ? (a->count < b->count ? 1 : -1) : (a->index < b->index ? -1 : 1);
}

static bool covers(const sequence *leader, const sequence *other) {
  bool is_covered = true;
  for (int64_t i = 0; is_covered && i < other->count; i++) {
    is_covered = leader->is_needed[other->tokens[i]];
  }
  return is_covered;
}

// A shorter sequence joins a longer one while the tokens that it does not need cost less than a
// group of its own. Returns the cost of all the groups, in tokens.
static double form_groups(const chooser *at, sequence *sequences, double group_cost, int64_t *order,
                          iq_selection *selection) {
  // With a mask for each query, such a token might be left without any key.
  double spare = group_cost;
  for (size_t i = 0; i < at->split->input_count; i++) {
    spare = iq_input_has_queries(&at->split->inputs[i]) ? 0 : spare;
  }
  double cost = 0;
  qsort(sequences, (size_t)at->batch, sizeof *sequences, longest_first);
  for (int64_t first = 0, end = 0; first < at->batch; first = end) {
    const sequence *leader = &sequences[first];
    for (int64_t waste = 0; end < at->batch; end++) {
      waste += leader->count - sequences[end].count;
      if ((double)waste > spare || !covers(leader, &sequences[end])) {
        break;
      }
      order[end] = sequences[end].index;
    }
    for (int64_t token = 0, count = 0; token < at->length; token++) {
      if (leader->is_needed[token]) {
        leader->tokens[count++] = token;
      }
    }
    selection->groups[selection->group_count++] =
        (iq_group){order + first, end - first, leader->tokens, leader->count};
    cost += group_cost + (double)((end - first) * leader->count);
  }
  return cost;
}

iq_status *iq_select_tokens(const iq_padding_split *split, const iq_view *inputs, iq_arena *arena,
                            iq_selection *out_selection) {
  chooser at = {split, inputs};
  *out_selection = (iq_selection){0};
  if (!measure(&at)) {
    return NULL;
  }
  const size_t batch = (size_t)at.batch;
  sequence *sequences = iq_arena_allocate(arena, batch, sizeof *sequences);
  int64_t *order = iq_arena_allocate(arena, batch, sizeof *order);
  int64_t *tokens = iq_arena_allocate(arena, batch, (size_t)at.length * sizeof *tokens);
  bool *flags = iq_arena_allocate(arena, batch, (size_t)at.length);
  *out_selection = (iq_selection){at.batch, iq_arena_allocate(arena, batch, sizeof(iq_group))};
  IQ_TRY_ALLOCATION(sequences && order && tokens && flags && out_selection->groups);
  for (int64_t i = 0; i < at.batch; i++) {
    sequence *own = &sequences[i];
    *own = (sequence){i, 0, tokens + i * at.length, flags + i * at.length};
    find_needed(&at, own);
    if (own->count == 0 || (own->count < at.length && !is_within_bounds(&at, own))) {
      need_range(&at, own, 0, at.length);
    }
  }
  const double group_cost = TOKENS_FOR_WEIGHTS + MULTIPLICATIONS_FOR_NODE *
                                                     (double)split->node_count /
                                                     fmax(split->multiplications, 1);
  const double cost = form_groups(&at, sequences, group_cost, order, out_selection);
  if (cost > group_cost + MOST_RELATIVE_COST * (double)(at.batch * at.length)) {
    out_selection->group_count = 0;
  }
  return NULL;
}
