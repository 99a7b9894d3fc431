// NonMaxSuppression. A shape rule may not do the work of an operator, so inferq.Suppression fills
// the front of a list of the greatest possible length and counts, and a Slice cuts the list.
#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/core/rank.h"
#include "ops/lists.h"
#include "ops/registry.h"
#include "ops/support.h"

enum {
  BOXES,
  SCORES,
  MOST_KEPT,
  MOST_OVERLAP,
  LEAST_SCORE,
  INPUT_COUNT,
};

typedef struct box {
  float lows[2];
  float highs[2];
  float area;
} box;

typedef struct selection {
  const iq_call *call;
  int64_t box_count;
  int64_t most_kept;
  float most_overlap;
  bool has_centres;
  iq_candidate *heap;
  float *kept;   // a list of `most_kept` for each of a box's numbers
  int64_t *rows; // the next to be written
} selection;

static iq_status *suppression_types(const iq_call *call) {
  for (size_t i = 0; i < call->output_count; i++) {
    call->outputs[i]->type = IQ_I64;
  }
  if (call->inputs[BOXES]->type != IQ_F32) {
    return iq_error(IQ_UNSUPPORTED, "the boxes are %s but must be f32",
                    iq_type_name(call->inputs[BOXES]->type));
  }
  IQ_TRY(iq_require_same_types(call, 2));
  return iq_require_integer_lists(call);
}

// For each class of each image, or IQ_UNKNOWN.
static int64_t most_kept(const iq_call *call) {
  const iq_view *limit = iq_call_input(call, MOST_KEPT);
  int64_t count = call->inputs[SCORES]->shape.dims[2];
  if (limit && (!limit->data || count < 0)) {
    return IQ_UNKNOWN;
  }
  return limit ? iq_max(iq_min(iq_view_integer(limit, 0), count), 0) : 0;
}

static iq_status *suppression_shapes(const iq_call *call) {
  const iq_shape *scores = &call->inputs[SCORES]->shape;
  const int64_t *dims = call->inputs[BOXES]->shape.dims;
  IQ_TRY(iq_require_shape(call, BOXES, "boxes", (iq_shape){3, {IQ_UNKNOWN, IQ_UNKNOWN, 4}}));
  IQ_TRY(iq_require_shape(call, SCORES, "scores", (iq_shape){3, {dims[0], IQ_UNKNOWN, dims[1]}}));
  for (size_t i = MOST_KEPT; i < INPUT_COUNT; i++) {
    IQ_TRY(iq_require_length(call, i, 1));
  }
  iq_shape most = {3, {scores->dims[0], scores->dims[1], most_kept(call)}};
  for (size_t i = 0; i < call->output_count; i++) {
    call->outputs[i]->shape = i ? (iq_shape){1, {1}} : (iq_shape){2, {iq_shape_count(&most), 3}};
  }
  return NULL;
}

static size_t suppression_scratch(const iq_call *call) {
  return (size_t)call->inputs[SCORES]->shape.dims[2] * sizeof(iq_candidate) +
         (size_t)most_kept(call) * sizeof(box);
}

static box read_box(const selection *s, int64_t index) {
  const float *numbers = (const float *)s->call->inputs[BOXES]->data + 4 * index;
  box result = {.area = 1};
  for (int i = 0; i < 2; i++) {
    float a = s->has_centres ? numbers[i] - numbers[2 + i] / 2 : numbers[i];
    float b = s->has_centres ? numbers[i] + numbers[2 + i] / 2 : numbers[2 + i];
    result.lows[i] = a < b || s->has_centres ? a : b;
    result.highs[i] = a < b || s->has_centres ? b : a;
    result.area *= result.highs[i] - result.lows[i];
  }
  return result;
}

static inline float common_length(float a_low, float a_high, float b_low, float b_high) {
  float length = (a_high < b_high ? a_high : b_high) - (a_low > b_low ? a_low : b_low);
  return length > 0 ? length : 0;
}

// Takes a block of boxes at a time without a branch, as vectors.
static bool is_suppressed(const selection *s, int64_t count, box b) {
  const int64_t block = 32;
  int found = 0;
  for (int64_t first = 0; first < count && !found; first += block) {
    for (int64_t i = first, end = iq_min(first + block, count); i < end; i++) {
      const float *a = s->kept + i;
      float shared = common_length(a[0], a[2 * s->most_kept], b.lows[0], b.highs[0]) *
                     common_length(a[s->most_kept], a[3 * s->most_kept], b.lows[1], b.highs[1]);
      found |= (shared > 0) & (shared / (a[4 * s->most_kept] + b.area - shared) > s->most_overlap);
    }
  }
  return found;
}

// Makes a heap of the boxes whose scores are high enough. Its keys and indices are negated, so that
// the first of the best is at the root.
static iq_status *gather_candidates(const selection *s, int64_t list, int64_t *out_count) {
  const iq_view *threshold = iq_call_input(s->call, LEAST_SCORE);
  const float *scores = (const float *)s->call->inputs[SCORES]->data + list * s->box_count;
  float least = threshold ? (float)iq_view_float(threshold, 0) : 0;
  int64_t count = 0;
  for (int64_t i = 0; i < s->box_count; i++) {
    IQ_TRY(iq_call_poll(s->call, i));
    if (!threshold || scores[i] > least) {
      s->heap[count++] = (iq_candidate){-iq_f32_key(scores[i]), -i};
    }
  }
  for (int64_t place = count / 2; place-- > 0;) {
    IQ_TRY(iq_call_poll(s->call, place));
    iq_heap_replace(s->heap, count, place, s->heap[place]);
  }
  *out_count = count;
  return NULL;
}

static iq_status *select_class(selection *s, int64_t image, int64_t class) {
  int64_t count = 0;
  IQ_TRY(gather_candidates(s, image * s->call->inputs[SCORES]->shape.dims[1] + class, &count));
  for (int64_t kept = 0; count > 0 && kept < s->most_kept;) {
    IQ_TRY(kept > IQ_CHUNK ? iq_call_stopped(s->call) : iq_call_poll(s->call, count));
    int64_t index = -s->heap[0].index;
    count--;
    iq_heap_replace(s->heap, count, 0, s->heap[count]);
    box next = read_box(s, image * s->box_count + index);
    if (!is_suppressed(s, kept, next)) {
      const float numbers[] = {next.lows[0], next.lows[1], next.highs[0], next.highs[1], next.area};
      for (size_t i = 0; i < IQ_COUNT_OF(numbers); i++) {
        s->kept[i * s->most_kept + kept] = numbers[i];
      }
      kept++;
      memcpy(s->rows, (int64_t[]){image, class, index}, 3 * sizeof(int64_t));
      s->rows += 3;
    }
  }
  return NULL;
}

static iq_status *evaluate_suppression(const iq_call *call) {
  const int64_t *dims = call->inputs[SCORES]->shape.dims;
  const iq_view *overlap = iq_call_input(call, MOST_OVERLAP);
  int64_t *rows = call->outputs[0]->data;
  selection s = {.call = call,
                 .box_count = dims[2],
                 .most_kept = most_kept(call),
                 .most_overlap = overlap ? (float)iq_view_float(overlap, 0) : 0,
                 .has_centres = iq_attribute_int(call->attributes, "center_point_box", 0),
                 .heap = call->scratch,
                 .kept = (float *)((iq_candidate *)call->scratch + dims[2]),
                 .rows = rows};
  for (int64_t list = 0; s.most_kept > 0 && list < dims[0] * dims[1]; list++) {
    IQ_TRY(select_class(&s, list / dims[1], list % dims[1]));
  }
  if (call->output_count > 1) {
    *(int64_t *)call->outputs[1]->data = (s.rows - rows) / 3;
  }
  return NULL;
}

IQ_EXPANSION(expand_suppression) {
  iq_value *operands[INPUT_COUNT];
  for (size_t i = 0; i < INPUT_COUNT; i++) {
    operands[i] = iq_emit_widened(builder, iq_values_at(inputs, i));
  }
  iq_value *found[2];
  iq_emit_many(builder, "inferq.Suppression", (iq_values){operands, INPUT_COUNT}, attributes, found,
               2);
  outputs[0] = iq_emit_part(builder, found[0], 0, iq_emit_list(builder, 0), found[1]);
}

static const iq_op ops[] = {
    {"NonMaxSuppression", 2, INPUT_COUNT, .expand = expand_suppression},
    {"inferq.Suppression", 2, INPUT_COUNT, 2, .shape_inputs = IQ_INPUT_BIT(MOST_KEPT),
     .types = suppression_types, .shapes = suppression_shapes, .evaluate = evaluate_suppression,
     .scratch_bytes = suppression_scratch},
};

const iq_op_family iq_suppression_ops = IQ_OP_FAMILY(ops);
