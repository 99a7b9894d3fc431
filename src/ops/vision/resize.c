// Resize, one axis at a time. Sizes and coordinates are computed in f32, as ONNX Runtime does,
// because which neighbour is nearest often hangs on their rounding. The attribute
// "openvino_filter" makes it IR's Interpolate, which differs in such details.
#include "ops/vision/resize.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"
#include "ops/wide.h"

enum {
  REGION_INPUT = 1,
  SCALES_INPUT,
  SIZES_INPUT,
  // Lines that share the work of finding their weights, and still stay in the cache together.
  LINES_AT_ONCE = 64,
};

// The values of the string attributes, in the order of the names below. The first is the default.
enum {
  NEAREST,
  LINEAR,
  CUBIC,
};
enum {
  HALF_PIXEL,
  HALF_PIXEL_SYMMETRIC,
  PYTORCH_HALF_PIXEL,
  ALIGN_CORNERS,
  ASYMMETRIC,
  TF_HALF_PIXEL,
  CROP,
};
enum {
  ROUND_PREFER_FLOOR,
  ROUND_PREFER_CEIL,
  FLOOR,
  CEIL,
  SIMPLE, // up along axes that shrink, and down along the others; for opset 10 and IR
};
enum {
  STRETCH,
  NOT_LARGER,
  NOT_SMALLER,
};

enum {
  ONNX,
  OPENVINO_PLAIN,
  OPENVINO_PILLOW,
};

// Each is an attribute's name, then its values, then null.
static const char *const modes[] = {"mode", "nearest", "linear", "cubic", NULL};
static const char *const mappings[] = {"coordinate_transformation_mode",
                                       "half_pixel",
                                       "half_pixel_symmetric",
                                       "pytorch_half_pixel",
                                       "align_corners",
                                       "asymmetric",
                                       "tf_half_pixel_for_nn",
                                       "tf_crop_and_resize",
                                       NULL};
static const char *const roundings[] = {
    "nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple", NULL};
static const char *const policies[] = {"keep_aspect_ratio_policy", "stretch", "not_larger",
                                       "not_smaller", NULL};
static const char *const dialects[] = {"openvino_filter", "", "plain", "pillow", NULL};

// The first name is the attribute's. The type rule has checked its value.
static int choice(iq_attributes attributes, const char *const *names) {
  int chosen = -1;
  iq_status_free(iq_read_choice(attributes, names[0], names + 1, &chosen));
  return chosen;
}

// What the inputs say of each resized axis.
typedef struct request {
  int count;
  int axes[IQ_MAX_RANK];
  const iq_view *scales; // one of these two is null
  const iq_view *sizes;
  int policy;
  int dialect;
} request;

// One axis.
typedef struct line {
  int64_t input;
  int64_t output;
  float scale;
  float region_start;
  float region_end;
  int mapping;
  int rounding;
  int dialect;
  bool shrinks_any; // for OPENVINO_PLAIN: whether any axis has a scale below 1
} line;

// Older models pass an empty tensor for an input that they leave out.
static const iq_view *given(const iq_call *call, size_t index) {
  const iq_view *input = iq_call_input(call, index);
  return input && iq_view_count(input) != 0 ? input : NULL;
}

// Checks nothing.
static request request_of(const iq_call *call) {
  int rank = call->inputs[0]->shape.rank;
  const iq_attribute *axes = iq_attribute_find(call->attributes, "axes", IQ_ATTRIBUTE_INTS);
  bool listed = axes && axes->count > 0;
  request result = {listed ? (int)axes->count : rank, .sizes = given(call, SIZES_INPUT),
                    .policy = choice(call->attributes, policies),
                    .dialect = choice(call->attributes, dialects)};
  result.scales = result.sizes ? NULL : given(call, SCALES_INPUT);
  for (int i = 0; i < result.count; i++) {
    result.axes[i] = listed ? (int)(((const int64_t *)axes->data)[i] + rank) % rank : i;
  }
  return result;
}

// The one scale of all axes under a policy that keeps proportions, or NaN if it is not known.
static float common_scale(const request *asked, const iq_shape *input) {
  float scale = asked->policy == NOT_LARGER ? INFINITY : 0;
  for (int i = 0; i < asked->count; i++) {
    int64_t from = input->dims[asked->axes[i]];
    int64_t to = iq_view_integer(asked->sizes, i);
    if (from < 0 || to < 0) {
      return NAN;
    }
    float ratio = from ? (float)to / (float)from : 1;
    scale = asked->policy == NOT_LARGER ? fminf(scale, ratio) : fmaxf(scale, ratio);
  }
  return scale;
}

// The sizes and the scale of the request's axis number `i`. The scales or sizes have data.
static line measure(const request *asked, const iq_shape *input, int i) {
  line result = {.input = input->dims[asked->axes[i]], .region_end = 1, .dialect = asked->dialect};
  if (asked->sizes && asked->policy == STRETCH) {
    result.output = iq_view_integer(asked->sizes, i);
    result.scale = result.input ? (float)result.output / (float)result.input : 1;
    return result;
  }
  result.scale = asked->sizes ? common_scale(asked, input) : (float)iq_view_float(asked->scales, i);
  if (result.scale == 1) {
    result.output = result.input;
  } else if (result.input < 0 || isnan(result.scale)) {
    result.output = IQ_UNKNOWN;
  } else {
    // OpenVINO's margin keeps a scale that was rounded down, such as 13 / 11, from losing a pixel.
    float scale = asked->dialect == ONNX ? result.scale : result.scale + 1e-6F;
    // A size past the limit stays past it, and is refused with the shape.
    float size = fminf(scale * (float)result.input, 2 * IQ_MAX_ELEMENTS);
    result.output = (int64_t)(asked->sizes ? roundf(size) : size);
    if (asked->dialect == OPENVINO_PILLOW && result.output > 0) {
      result.scale = (float)result.output / (float)result.input;
    }
  }
  return result;
}

static iq_status *check_attributes(const iq_call *call) {
  static const char *const *const all[] = {modes, mappings, roundings, policies, dialects};
  for (size_t i = 0; i < IQ_COUNT_OF(all); i++) {
    IQ_TRY(iq_read_choice(call->attributes, all[i][0], all[i] + 1, &(int){0}));
  }
  const iq_attribute *axes = iq_attribute_find(call->attributes, "axes", IQ_ATTRIBUTE_INTS);
  bool seen[IQ_MAX_RANK] = {false};
  for (size_t i = 0; axes && i < axes->count; i++) {
    int axis = 0;
    IQ_TRY(iq_normalize_axis(((const int64_t *)axes->data)[i], call->inputs[0]->shape.rank, &axis));
    if (seen[axis]) {
      return iq_error(IQ_INVALID_ARGUMENT, "axes names axis %d twice", axis);
    }
    seen[axis] = true;
  }
  return NULL;
}

static iq_status *check_request(const iq_call *call, const request *asked) {
  const iq_view *target = asked->sizes ? asked->sizes : asked->scales;
  const iq_view *scales = given(call, SCALES_INPUT);
  const iq_view *region = given(call, REGION_INPUT);
  if (!target ||
      (asked->sizes && scales && iq_view_count(scales) > 0 && iq_view_count(target) > 0)) {
    return iq_error(IQ_INVALID_ARGUMENT, "it needs either scales or sizes, and not both");
  }
  if (iq_sizes_differ(iq_view_count(target), asked->count)) {
    return iq_error(IQ_INVALID_ARGUMENT, "it has %" PRId64 " %s for %d axes", iq_view_count(target),
                    asked->sizes ? "sizes" : "scales", asked->count);
  }
  if (region && choice(call->attributes, mappings) == CROP &&
      iq_sizes_differ(iq_view_count(region), 2 * asked->count)) {
    return iq_error(IQ_INVALID_ARGUMENT, "roi has %" PRId64 " values but must have %d",
                    iq_view_count(region), 2 * asked->count);
  }
  for (int i = 0; target->data && i < asked->count; i++) {
    double value = iq_view_float(target, i);
    if (asked->sizes ? value < 0 && !iq_is_symbol(iq_view_integer(target, i))
                     : !((float)value > 0 && isfinite((float)value))) {
      return iq_error(IQ_INVALID_ARGUMENT, "%g is not a valid %s", value,
                      asked->sizes ? "size" : "scale");
    }
  }
  return NULL;
}

static iq_status *resize_types(const iq_call *call) {
  return iq_require_integer_type(call, SIZES_INPUT);
}

static iq_status *resize_shapes(const iq_call *call) {
  IQ_TRY(check_attributes(call));
  request asked = request_of(call);
  IQ_TRY(check_request(call, &asked));
  const iq_shape *input = &call->inputs[0]->shape;
  bool known = (asked.sizes ? asked.sizes : asked.scales)->data != NULL;
  call->outputs[0]->shape = *input;
  for (int i = 0; i < asked.count; i++) {
    int64_t size = known ? measure(&asked, input, i).output : IQ_UNKNOWN;
    if (size > 0 && input->dims[asked.axes[i]] == 0) {
      return iq_error(IQ_INVALID_ARGUMENT, "axis %d is empty, so it cannot grow", asked.axes[i]);
    }
    call->outputs[0]->shape.dims[asked.axes[i]] = size;
  }
  return NULL;
}

// A scale such as 1.1 may leave a size as it is. ONNX Runtime and PyTorch then copy the input if
// all sizes stay. OpenVINO passes over each such axis, and so does antialiasing, as in Pillow.
static bool is_copied(const iq_call *call, const request *asked, int axis) {
  const iq_shape *input = &call->inputs[0]->shape;
  const iq_shape *output = &call->outputs[0]->shape;
  bool goes_by_axis = asked->dialect != ONNX || iq_attribute_int(call->attributes, "antialias", 0);
  return !iq_resize_crops(call->attributes) &&
         (goes_by_axis ? input->dims[axis] == output->dims[axis] : iq_shape_equal(input, output));
}

static line line_of(const iq_call *call, int axis) {
  const iq_shape *input = &call->inputs[0]->shape;
  request asked = request_of(call);
  const iq_view *region = given(call, REGION_INPUT);
  line result = {input->dims[axis], input->dims[axis], 1, 0, 1, ASYMMETRIC, FLOOR};
  bool shrinks_any = false;
  for (int i = 0; (asked.sizes || asked.scales) && i < asked.count; i++) {
    shrinks_any =
        shrinks_any || (asked.dialect == OPENVINO_PLAIN && measure(&asked, input, i).scale < 1);
    if (asked.axes[i] == axis && !is_copied(call, &asked, axis)) {
      result = measure(&asked, input, i);
      result.mapping = choice(call->attributes, mappings);
      result.rounding = choice(call->attributes, roundings);
      if (region && result.mapping == CROP) {
        result.region_start = (float)iq_view_float(region, i);
        result.region_end = (float)iq_view_float(region, asked.count + i);
      }
    }
  }
  result.shrinks_any = shrinks_any;
  return result;
}

static bool is_unchanged(const line *along) {
  return along->scale == 1 && along->input == along->output && along->region_start == 0 &&
         along->region_end == 1;
}

static float coordinate(const line *along, int64_t index) {
  float x = (float)index;
  float input = (float)along->input;
  float output = (float)along->output;
  float centered = (x + 0.5F) / along->scale - 0.5F;
  switch (is_unchanged(along) ? ASYMMETRIC : along->mapping) {
  case HALF_PIXEL:
    return centered;
  case HALF_PIXEL_SYMMETRIC:
    return (float)(input / 2 * (1 - output / (along->scale * input)) + (x + 0.5) / along->scale -
                   0.5);
  case PYTORCH_HALF_PIXEL:
    return output > 1 ? centered : 0;
  case ALIGN_CORNERS:
    return output <= 1              ? 0
           : along->dialect != ONNX ? x * ((input - 1) / (output - 1))
                                    : x * (input - 1) / (output - 1);
  case ASYMMETRIC:
    return x / along->scale;
  case TF_HALF_PIXEL:
    return (x + 0.5F) / along->scale;
  default:
    if (output > 1) {
      return along->region_start * (input - 1) +
             x * (along->region_end - along->region_start) * (input - 1) / (output - 1);
    }
    return 0.5F * (along->region_start + along->region_end) * (input - 1);
  }
}

static bool is_cropped_away(const line *along, float position) {
  return along->mapping == CROP && !(position >= 0 && position <= (float)(along->input - 1));
}

static int64_t inside(const line *along, int64_t index) {
  return iq_max(0, iq_min(index, along->input - 1));
}

static int64_t nearest(const line *along, float position) {
  float below = floorf(position);
  float fraction = position - below;
  // Dividing by a rounded scale moves an exact tie a little. The margin is ONNX Runtime's.
  bool is_tie = fabsf(fraction - 0.5F) <= (along->dialect == ONNX ? 1e-6F : 0);
  const bool goes_up[] = {[ROUND_PREFER_FLOOR] = fraction > 0.5F && !is_tie,
                          [ROUND_PREFER_CEIL] = fraction > 0.5F || is_tie,
                          [FLOOR] = false,
                          [CEIL] = fraction > 0,
                          [SIMPLE] = fraction > 0 && along->scale < 1};
  return inside(along, (int64_t)below + (along->rounding >= 0 && goes_up[along->rounding]));
}

bool iq_resize_is_nearest(iq_attributes attributes) {
  return choice(attributes, modes) == NEAREST;
}

bool iq_resize_crops(iq_attributes attributes) {
  return choice(attributes, mappings) == CROP;
}

bool iq_resize_is_plain(iq_attributes attributes) {
  int mode = choice(attributes, modes);
  return !iq_resize_crops(attributes) &&
         (mode == NEAREST || (mode == LINEAR && !iq_attribute_int(attributes, "antialias", 0)));
}

iq_resize_tap iq_resize_locate(const iq_call *call, int axis, int64_t index) {
  line along = line_of(call, axis);
  float position = coordinate(&along, index);
  if (choice(call->attributes, modes) == NEAREST) {
    int64_t place = nearest(&along, position);
    return (iq_resize_tap){place, place, 0};
  }
  position = fmaxf(0, fminf(position, (float)(along.input - 1)));
  int64_t low = inside(&along, (int64_t)position);
  float fraction = position - (float)low;
  return (iq_resize_tap){low, inside(&along, low + (fraction > 0)), fraction};
}

// Resizing some lines of one axis. Nearest moves the input's own elements; the others use doubles.
typedef struct pass {
  line along;
  int mode;
  double cubic_coefficient;
  bool antialias;
  bool excludes_outside;
  double extrapolation;
  iq_type type;
  int64_t lines;
  int64_t inner;
  const void *from;
  void *to;
} pass;

static double filter(const pass *step, double position, double width, int64_t place) {
  double x = fabs((double)place - position) / width;
  // Whether a narrow filter reaches any pixel at all hangs on this rounding.
  x = width < 1 ? (float)x : x;
  double a = step->cubic_coefficient;
  if (step->excludes_outside && place != inside(&step->along, place)) {
    return 0;
  }
  if (step->mode == LINEAR) {
    return fmax(1 - x, 0);
  }
  if (x <= 1) {
    return ((a + 2) * x - (a + 3)) * x * x + 1;
  }
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

static void fill(const pass *step, int64_t index, double value) {
  for (int64_t number = 0; number < step->lines; number++) {
    int64_t start = (number * step->along.output + index) * step->inner;
    for (int64_t i = 0; i < step->inner; i++) {
      iq_store_float(step->type, step->to, start + i, value);
    }
  }
}

// The places that count for one output, from `first` up to `end`.
typedef struct support {
  double position;
  double width;
  int64_t first;
  int64_t end;
  double total; // of the filter over them
} support;

// Once any axis shrinks, IR's plain filter also narrows along those that grow.
static double filter_width(const pass *step) {
  return step->antialias && (step->along.scale < 1 || step->along.shrinks_any)
             ? 1.0 / step->along.scale
             : 1;
}

static support support_of(const pass *step, double position) {
  double width = filter_width(step);
  double reach = step->mode == CUBIC ? 2 * width : width;
  // Past either end, plain interpolation gives the end's value, as iq_resize_locate says.
  position = step->mode == LINEAR && width == 1
                 ? fmax(0, fmin(position, (double)step->along.input - 1))
                 : position;
  support found = {position, width, (int64_t)floor(position - reach) + 1,
                   (int64_t)ceil(position + reach)};
  for (int64_t place = found.first; place < found.end; place++) {
    found.total += filter(step, position, width, place);
  }
  return found;
}

static double weight_of(const pass *step, const support *over, int64_t place) {
  return over->total == 0 ? 0 : filter(step, over->position, over->width, place) / over->total;
}

static pass pass_of(iq_attributes attributes) {
  return (pass){.mode = choice(attributes, modes),
                .cubic_coefficient = iq_attribute_float(attributes, "cubic_coeff_a", -0.75F),
                .antialias = iq_attribute_int(attributes, "antialias", 0),
                .excludes_outside = iq_attribute_int(attributes, "exclude_outside", 0),
                .extrapolation = iq_attribute_float(attributes, "extrapolation_value", 0)};
}

int64_t iq_resize_list(const iq_call *call, int axis, iq_tap *taps, int *starts) {
  pass step = pass_of(call->attributes);
  step.along = line_of(call, axis);
  for (int64_t index = 0; taps && index < step.along.output; index++) {
    float position = coordinate(&step.along, index);
    int count = starts[index];
    support over = step.mode == NEAREST ? (support){0} : support_of(&step, position);
    if (step.mode == NEAREST) {
      taps[count++] = (iq_tap){nearest(&step.along, position), 1};
    }
    for (int64_t place = over.first; place < over.end; place++) {
      taps[count] = (iq_tap){inside(&step.along, place), weight_of(&step, &over, place)};
      count += taps[count].weight != 0;
    }
    starts[index + 1] = count;
  }
  double each = step.mode == NEAREST ? 1 : (step.mode == CUBIC ? 4 : 2) * filter_width(&step) + 1;
  return is_unchanged(&step.along) ? 0 : step.along.output * (int64_t)ceil(each);
}

static void blend(const pass *step, int64_t index, double position) {
  const line *along = &step->along;
  support over = support_of(step, position);
  fill(step, index, 0);
  for (int64_t place = over.first; place < over.end; place++) {
    double weight = weight_of(step, &over, place);
    for (int64_t number = 0; weight != 0 && number < step->lines; number++) {
      const double *from =
          (const double *)step->from + (number * along->input + inside(along, place)) * step->inner;
      double *to = (double *)step->to + (number * along->output + index) * step->inner;
      for (int64_t i = 0; i < step->inner; i++) {
        to[i] += weight * from[i];
      }
    }
  }
}

static void copy_nearest(const pass *step, int64_t index, int64_t place) {
  int64_t bytes = step->inner * (int64_t)iq_type_size(step->type);
  for (int64_t number = 0; number < step->lines; number++) {
    memcpy((char *)step->to + (number * step->along.output + index) * bytes,
           (const char *)step->from + (number * step->along.input + place) * bytes, (size_t)bytes);
  }
}

static iq_status *resize_axis(pass step, const iq_call *call) {
  int64_t bytes = step.inner * (int64_t)iq_type_size(step.type);
  for (int64_t left = step.lines; left > 0; left -= step.lines) {
    step.lines = iq_min(left, LINES_AT_ONCE);
    for (int64_t index = 0; index < step.along.output; index++) {
      IQ_TRY(step.lines * step.inner > IQ_CHUNK ? iq_call_stopped(call)
                                                : iq_call_poll(call, index));
      float position = coordinate(&step.along, index);
      if (is_cropped_away(&step.along, position)) {
        fill(&step, index, step.extrapolation);
      } else if (step.mode == NEAREST) {
        copy_nearest(&step, index, nearest(&step.along, position));
      } else {
        blend(&step, index, position);
      }
    }
    step.from = (const char *)step.from + step.lines * step.along.input * bytes;
    step.to = (char *)step.to + step.lines * step.along.output * bytes;
  }
  return NULL;
}

static size_t resize_bytes(const iq_call *call) {
  int64_t count = iq_max(iq_view_count(call->inputs[0]), iq_view_count(call->outputs[0]));
  return 2 * (size_t)count * sizeof(double);
}

static void round_to_integers(double *values, int64_t count, iq_type type) {
  double levels = ldexp(1, (int)iq_type_size(type) * 8);
  double lowest = iq_type_is_signed(type) ? -levels / 2 : 0;
  for (int64_t i = 0; i < count; i++) {
    values[i] = fmax(lowest, fmin(rint(values[i]), lowest + levels - 1));
  }
}

static iq_status *resize(const iq_call *call) {
  const iq_view *input = call->inputs[0];
  iq_view *output = call->outputs[0];
  pass step = pass_of(call->attributes);
  step.type = step.mode == NEAREST ? input->type : IQ_F64;
  void *current = call->scratch;
  void *next = (char *)call->scratch + resize_bytes(call) / 2;
  IQ_TRY(iq_convert_all(call, input->type, input->data, step.type, current, iq_view_count(input)));
  iq_shape shape = input->shape;
  // Axes that shrink go first, so that no stage is larger than both the input and the output.
  for (int turn = 0; turn < 2 * shape.rank; turn++) {
    int axis = turn % shape.rank;
    step.along = line_of(call, axis);
    if (is_unchanged(&step.along) || (step.along.output < step.along.input) != (turn == axis)) {
      continue;
    }
    step.lines = iq_shape_product(&shape, 0, axis);
    step.inner = iq_shape_product(&shape, axis + 1, shape.rank);
    step.from = current;
    step.to = next;
    IQ_TRY(resize_axis(step, call));
    shape.dims[axis] = step.along.output;
    next = current;
    current = step.to;
  }
  if (step.mode != NEAREST && !iq_type_is_float(output->type)) {
    round_to_integers(current, iq_view_count(output), output->type);
  }
  return iq_convert_all(call, step.type, current, output->type, output->data,
                        iq_view_count(output));
}

static const iq_op ops[] = {
    {"Resize", 1, 4, .flags = IQ_OP_SHAPES_FROM_SYMBOLS,
     .shape_inputs = IQ_INPUT_BIT(SCALES_INPUT) | IQ_INPUT_BIT(SIZES_INPUT), .types = resize_types,
     .shapes = resize_shapes, .evaluate = resize, .scratch_bytes = resize_bytes},
};

const iq_op_family iq_resize_ops = IQ_OP_FAMILY(ops);
