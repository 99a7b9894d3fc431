// inferq.Detections, the last step of SSD detectors, which IR calls DetectionOutput. It moves prior
// boxes by predicted offsets, suppresses those that overlap, and lists the best.
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "ops/core/rank.h"
#include "ops/registry.h"
#include "ops/support.h"

enum {
  OFFSETS,
  SCORES,
  PRIORS,
  // The image, the class, the score and four corners.
  ROW_LENGTH = 7
};

typedef struct box {
  float corners[4];
} box;

typedef struct detector {
  const iq_call *call;
  int64_t priors; // these two are IQ_UNKNOWN until the shapes are known
  int64_t classes;
  int64_t prior_length; // without normalized priors, each starts with an unused number
  int64_t most_tried;   // for each class; negative for all
  int64_t most_listed;  // for each image; negative for all
  int64_t background;
  bool shares_boxes;
  bool has_variances;
  bool has_centres;
  bool clips_early;
  bool has_one_class; // for each prior, its best; classes are then counted from 1
  float image_sizes[2];
  float least_score;
  float most_overlap;
  int64_t image;
  iq_candidate *tried; // a candidate's index is its class times `priors`, plus its prior
  iq_candidate *found;
  int64_t found_count;
  box *kept;
} detector;

static detector detector_of(const iq_call *call) {
  iq_attributes attributes = call->attributes;
  bool is_normalized = iq_attribute_int(attributes, "normalized", 0);
  detector d = {
      call,
      .prior_length = is_normalized ? 4 : 5,
      .most_tried = iq_attribute_int(attributes, "top_k", -1),
      .most_listed = iq_attribute_int(attributes, "keep_top_k", -1),
      .background = iq_attribute_int(attributes, "background_label_id", 0),
      .shares_boxes = iq_attribute_int(attributes, "share_location", 1),
      .has_variances = !iq_attribute_int(attributes, "variance_encoded_in_target", 0),
      .has_centres = iq_attribute_int(attributes, "codes_centres", 0),
      .clips_early = iq_attribute_int(attributes, "clip_before_nms", 0),
      .has_one_class = iq_attribute_int(attributes, "decrease_label_id", 0),
      .image_sizes = {is_normalized ? 1 : (float)iq_attribute_int(attributes, "input_width", 1),
                      is_normalized ? 1 : (float)iq_attribute_int(attributes, "input_height", 1)},
      .least_score = iq_attribute_float(attributes, "confidence_threshold", 0),
      .most_overlap = iq_attribute_float(attributes, "nms_threshold", 0)};
  int64_t numbers = call->inputs[PRIORS]->shape.dims[2];
  int64_t scores = call->inputs[SCORES]->shape.dims[1];
  d.priors = numbers < 0 ? IQ_UNKNOWN : numbers / d.prior_length;
  d.classes = d.priors <= 0 || scores < 0 ? IQ_UNKNOWN : scores / d.priors;
  return d;
}

static iq_status *detection_types(const iq_call *call) {
  if (call->inputs[OFFSETS]->type != IQ_F32) {
    return iq_error(IQ_UNSUPPORTED, "the offsets are %s but must be f32",
                    iq_type_name(call->inputs[OFFSETS]->type));
  }
  return iq_require_same_types(call, 3);
}

// The rows for one image, or IQ_UNKNOWN. A count past the limit stays past it.
static int64_t rows_for(const detector *d) {
  int64_t each = d->most_tried > 0 ? d->most_tried : d->priors;
  int64_t rows = d->most_listed;
  if (rows <= 0 && d->classes < 0) {
    return IQ_UNKNOWN;
  }
  bool overflows = rows <= 0 && __builtin_mul_overflow(each, d->classes, &rows);
  return overflows ? INT64_MAX : rows;
}

static iq_status *detection_shapes(const iq_call *call) {
  const iq_shape *priors = &call->inputs[PRIORS]->shape;
  IQ_TRY(iq_require_shape(call, OFFSETS, "the offsets", (iq_shape){2, {IQ_UNKNOWN, IQ_UNKNOWN}}));
  int64_t batch = call->inputs[OFFSETS]->shape.dims[0];
  IQ_TRY(iq_require_shape(call, SCORES, "the scores", (iq_shape){2, {batch, IQ_UNKNOWN}}));
  IQ_TRY(
      iq_require_shape(call, PRIORS, "the priors",
                       (iq_shape){3, {priors->dims[0] == 1 ? 1 : batch, IQ_UNKNOWN, IQ_UNKNOWN}}));
  detector d = detector_of(call);
  if (d.priors == 0 || d.classes == 0 || priors->dims[1] == 0 ||
      (d.has_variances && priors->dims[1] == 1)) {
    return iq_error(IQ_INVALID_ARGUMENT, "it has no priors, variances or classes");
  }
  if (call->inputs[SCORES]->shape.dims[1] > INT32_MAX) {
    // A class and a rank must fit one key for sorting.
    return iq_error(IQ_UNSUPPORTED, "an image may have at most 2^31 scores");
  }
  if (d.classes > 0) {
    int64_t boxes = d.priors * (d.shares_boxes ? 1 : d.classes);
    IQ_TRY(iq_require_shape(call, OFFSETS, "the offsets", (iq_shape){2, {batch, 4 * boxes}}));
    IQ_TRY(
        iq_require_shape(call, SCORES, "the scores", (iq_shape){2, {batch, d.priors * d.classes}}));
  }
  int64_t rows = batch < 0 ? IQ_UNKNOWN : rows_for(&d);
  if (rows > 0 && __builtin_mul_overflow(rows, batch, &rows)) {
    rows = INT64_MAX; // which the caller refuses as too large
  }
  call->outputs[0]->shape = (iq_shape){4, {1, 1, rows, ROW_LENGTH}};
  return NULL;
}

static size_t detection_scratch(const iq_call *call) {
  detector d = detector_of(call);
  return (size_t)(d.priors * (1 + d.classes)) * sizeof(iq_candidate) +
         (size_t)d.priors * sizeof(box);
}

static void clip(box *b) {
  for (int i = 0; i < 4; i++) {
    b->corners[i] = fmaxf(0, fminf(1, b->corners[i]));
  }
}

static box decode(const detector *d, int64_t index) {
  int64_t prior = index % d->priors;
  int64_t place = d->image * d->priors + prior;
  place = d->shares_boxes ? place : place * d->classes + index / d->priors;
  const float *offsets = (const float *)d->call->inputs[OFFSETS]->data + 4 * place;
  const iq_view *priors = d->call->inputs[PRIORS];
  const int64_t *dims = priors->shape.dims;
  const float *row = (const float *)priors->data + (dims[0] > 1 ? d->image : 0) * dims[1] * dims[2];
  const float *corners = row + (prior + 1) * d->prior_length - 4;
  box result;
  for (int i = 0; i < 2; i++) {
    float low = corners[i] / d->image_sizes[i];
    float high = corners[2 + i] / d->image_sizes[i];
    float first = offsets[i] * (d->has_variances ? row[dims[2] + 4 * prior + i] : 1);
    float second = offsets[2 + i] * (d->has_variances ? row[dims[2] + 4 * prior + 2 + i] : 1);
    float centre = first * (high - low) + (low + high) / 2;
    float half = d->has_centres ? expf(second) * (high - low) / 2 : 0;
    result.corners[i] = d->has_centres ? centre - half : low + first;
    result.corners[2 + i] = d->has_centres ? centre + half : high + second;
  }
  if (d->clips_early) {
    clip(&result);
  }
  return result;
}

static float area_of(const float *corners) {
  return (corners[2] - corners[0]) * (corners[3] - corners[1]);
}

static bool overlaps(const box *a, const box *b, float most) {
  float shared[4];
  for (int i = 0; i < 2; i++) {
    shared[i] = a->corners[i] > b->corners[i] ? a->corners[i] : b->corners[i];
    shared[2 + i] = a->corners[2 + i] < b->corners[2 + i] ? a->corners[2 + i] : b->corners[2 + i];
    if (!(shared[i] < shared[2 + i])) {
      return false;
    }
  }
  return area_of(shared) / (area_of(a->corners) + area_of(b->corners) - area_of(shared)) > most;
}

static float score_of(const detector *d, int64_t class, int64_t prior) {
  const float *scores = d->call->inputs[SCORES]->data;
  return scores[(d->image * d->priors + prior) * d->classes + class];
}

// Keeps the `most` with the highest keys, or all for a negative number, and puts them in falling
// order. Of equal ones, the lower index comes first.
static iq_status *sort_best(const detector *d, iq_candidate *list, int64_t *count, int64_t most) {
  int64_t kept = most < 0 ? *count : iq_min(most, *count);
  for (int64_t place = kept / 2; place-- > 0;) {
    iq_heap_replace(list, kept, place, list[place]);
  }
  for (int64_t i = kept; kept > 0 && i < *count; i++) {
    if (list[i].key > list[0].key ||
        (list[i].key == list[0].key && list[i].index < list[0].index)) {
      iq_heap_replace(list, kept, 0, list[i]);
    }
  }
  for (int64_t end = kept - 1; end > 0; end--) {
    IQ_TRY(iq_call_poll(d->call, end));
    iq_candidate worst = list[0];
    iq_heap_replace(list, end, 0, list[end]);
    list[end] = worst;
  }
  *count = kept;
  return NULL;
}

// Adds those of the tried candidates to the found that no better one of their class overlaps.
static iq_status *suppress(detector *d, int64_t count) {
  IQ_TRY(sort_best(d, d->tried, &count, d->most_tried));
  const iq_candidate *found = d->found + d->found_count;
  int64_t kept = 0;
  for (int64_t i = 0; i < count; i++) {
    IQ_TRY(kept > IQ_CHUNK ? iq_call_stopped(d->call) : iq_call_poll(d->call, i));
    box next = decode(d, d->tried[i].index);
    int64_t first = d->tried[i].index - d->tried[i].index % d->priors;
    bool is_hidden = false;
    for (int64_t j = 0; j < kept && !is_hidden; j++) {
      is_hidden = found[j].index >= first && found[j].index < first + d->priors &&
                  overlaps(&d->kept[j], &next, d->most_overlap);
    }
    if (!is_hidden) {
      d->kept[kept++] = next;
      d->found[d->found_count++] = d->tried[i];
    }
  }
  return NULL;
}

static iq_status *search_class(detector *d, int64_t class) {
  int64_t count = 0;
  for (int64_t prior = 0; prior < d->priors; prior++) {
    float score = score_of(d, class, prior);
    if (score > d->least_score) {
      d->tried[count++] = (iq_candidate){iq_f32_key(score), class * d->priors + prior};
    }
  }
  return suppress(d, count);
}

static iq_status *search_best_classes(detector *d) {
  int64_t count = 0;
  for (int64_t prior = 0; prior < d->priors; prior++) {
    int64_t best = 0;
    for (int64_t class = 1; class < d->classes; class ++) {
      bool is_better = best == 0 || score_of(d, class, prior) > score_of(d, best, prior);
      best = is_better && class != d->background ? class : best;
    }
    float score = score_of(d, best, prior);
    if (best > 0 && score >= d->least_score) {
      d->tried[count++] = (iq_candidate){iq_f32_key(score), best * d->priors + prior};
    }
  }
  return suppress(d, count);
}

// Leaves the image's best in `found`, by class and then by falling score.
static iq_status *search_image(detector *d) {
  d->found_count = 0;
  IQ_TRY(d->has_one_class ? search_best_classes(d) : NULL);
  for (int64_t class = 0; !d->has_one_class && class < d->classes; class ++) {
    IQ_TRY(iq_call_stopped(d->call));
    IQ_TRY(class == d->background ? NULL : search_class(d, class));
  }
  IQ_TRY(sort_best(d, d->found, &d->found_count, d->most_listed));
  for (int64_t i = 0; i < d->found_count; i++) {
    d->found[i].key = -(d->found[i].index / d->priors * d->found_count + i);
  }
  return sort_best(d, d->found, &d->found_count, -1);
}

static iq_status *evaluate_detections(const iq_call *call) {
  detector d = detector_of(call);
  d.tried = call->scratch;
  d.found = d.tried + d.priors;
  d.kept = (box *)(d.found + d.priors * d.classes);
  bool clips_late = iq_attribute_int(call->attributes, "clip_after_nms", 0);
  float *row = call->outputs[0]->data;
  const float *end = row + iq_view_count(call->outputs[0]);
  memset(row, 0, iq_view_bytes(call->outputs[0]));
  for (; d.image < call->inputs[OFFSETS]->shape.dims[0]; d.image++) {
    IQ_TRY(search_image(&d));
    for (int64_t i = 0; i < d.found_count && row < end; i++, row += ROW_LENGTH) {
      int64_t class = d.found[i].index / d.priors;
      box found = decode(&d, d.found[i].index);
      if (clips_late) {
        clip(&found);
      }
      row[0] = (float)d.image;
      row[1] = (float)(class - d.has_one_class);
      row[2] = score_of(&d, class, d.found[i].index % d.priors);
      memcpy(row + 3, found.corners, sizeof found.corners);
    }
  }
  if (row < end) {
    row[0] = -1;
  }
  return NULL;
}

static const iq_op ops[] = {
    {"inferq.Detections", 3, 3, .types = detection_types, .shapes = detection_shapes,
     .evaluate = evaluate_detections, .scratch_bytes = detection_scratch},
};

const iq_op_family iq_detection_ops = IQ_OP_FAMILY(ops);
