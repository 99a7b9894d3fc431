// Casts between strings and numbers, with ONNX Runtime's spellings.
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/os/text.h"
#include "ops/core/convert.h"
#include "ops/registry.h"
#include "ops/text/text.h"
#include "tensor/narrow.h"

static bool is_plain_number(iq_type type) {
  return !iq_type_holds_tensors(type) && iq_type_size(type) > 0 && !iq_narrow_bits(type);
}

static iq_status *infer_cast(const iq_node *node) {
  const iq_view *from = &node->inputs[0]->view;
  iq_type to = (iq_type)(uint8_t)iq_attribute_int(node->attributes, "to", IQ_TYPE_NONE);
  if (from->type == IQ_TEXT ? !is_plain_number(to)
                            : to != IQ_TEXT || !is_plain_number(from->type)) {
    return iq_error(IQ_UNSUPPORTED, "a cast from %s to %s is not supported",
                    iq_type_name(from->type), iq_type_name(to));
  }
  node->outputs[0]->view = (iq_view){to, from->shape};
  return NULL;
}

static iq_status *print_number(const iq_view *numbers, const iq_view *strings, int64_t index) {
  char text[32];
  double real = iq_view_float(numbers, index);
  if (numbers->type == IQ_U64) {
    snprintf(text, sizeof text, "%" PRIu64, (uint64_t)iq_view_integer(numbers, index));
  } else if (!iq_type_is_float(numbers->type)) {
    snprintf(text, sizeof text, "%" PRId64, iq_view_integer(numbers, index));
  } else if (isfinite(real)) {
    snprintf(text, sizeof text, "%.8g", real);
  } else {
    snprintf(text, sizeof text, "%s", isnan(real) ? "NaN" : real < 0 ? "-INF" : "INF");
  }
  return iq_text_set(strings, index, (iq_text){text, strlen(text)});
}

// Whatever follows the number is ignored, so "2.5" gives the integer 2.
static iq_status *parse_number(iq_arena *arena, const iq_view *strings, const iq_view *numbers,
                               int64_t index) {
  iq_text given = iq_text_at(strings, index);
  iq_arena_reset(arena);
  char *text = iq_arena_text(arena, given.data, given.size);
  IQ_TRY_ALLOCATION(text);
  char *end = text;
  errno = 0;
  if (iq_type_is_float(numbers->type)) {
    iq_store_float(numbers->type, numbers->data, index, strtod(text, &end));
    // Beyond the range of f64 lie infinity and zero.
    errno = 0;
  } else {
    int64_t whole = iq_type_is_signed(numbers->type) ? strtoll(text, &end, 10)
                                                     : (int64_t)strtoull(text, &end, 10);
    iq_store_integer(numbers->type, numbers->data, index, whole);
  }
  if (end == text || errno == ERANGE) {
    return iq_error(IQ_INVALID_ARGUMENT, "string %" PRId64 " does not hold a number of type %s",
                    index, iq_type_name(numbers->type));
  }
  return NULL;
}

static iq_status *cast_with(const iq_computation *computation, iq_arena *arena) {
  const iq_view *from = &computation->inputs[0]->view;
  IQ_TRY(iq_create_output(computation, 0, from->shape));
  const iq_view *to = &computation->outputs[0]->view;
  for (int64_t i = 0, count = iq_view_count(from); i < count; i++) {
    IQ_TRY(iq_computation_poll(computation, i));
    IQ_TRY(to->type == IQ_TEXT ? print_number(from, to, i) : parse_number(arena, from, to, i));
  }
  return NULL;
}

typedef struct casting {
  const iq_computation *computation;
  iq_status *status;
} casting;

static void cast_plainly(void *context) {
  casting *own = context;
  iq_arena arena = {0};
  own->status = cast_with(own->computation, &arena);
  iq_arena_free(&arena);
}

static iq_status *cast(const iq_computation *computation) {
  casting own = {computation};
  return iq_in_plain_locale(cast_plainly, &own) ? own.status : iq_out_of_memory();
}

iq_value *iq_emit_text_cast(iq_builder *builder, iq_value *value, iq_type type,
                            iq_attributes rules) {
  if (value->view.type == type) {
    return value;
  }
  if (iq_narrow_bits(value->view.type)) {
    value = iq_emit_convert(builder, value, IQ_F64, IQ_NO_ATTRIBUTES);
  }
  bool is_narrow = iq_narrow_bits(type) > 0;
  iq_type plain = !is_narrow ? type : iq_narrow_is_float(type) ? IQ_F32 : IQ_I64;
  value = iq_emit_with(builder, "inferq.CastStrings", IQ_VALUES(value),
                       IQ_ATTRIBUTES(IQ_INT("to", plain)));
  return is_narrow ? iq_emit_convert(builder, value, type, rules) : value;
}

static const iq_op ops[] = {IQ_DYNAMIC_OP("inferq.CastStrings", 1, 1, 1, infer_cast, cast)};

const iq_op_family iq_text_cast_ops = IQ_OP_FAMILY(ops);
