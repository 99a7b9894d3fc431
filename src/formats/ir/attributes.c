// A layer's attributes, which are all text.
#include <stdlib.h>

#include "formats/ir/layer.h"

static void complain(const iq_ir_layer *layer, const char *name, const char *expected) {
  const char *text = iq_xml_attribute(layer->data, name);
  iq_builder_fail(
      layer->net->builder,
      text ? iq_error(IQ_INVALID_MODEL, "%s is \"%.80s\" but must be %s", name, text, expected)
           : iq_error(IQ_INVALID_MODEL, "the attribute %s is missing", name));
}

static bool parse_real(const char *text, double *out_number) {
  char *end = NULL;
  *out_number = strtod(text, &end);
  return end != text && end[strspn(end, " ")] == '\0';
}

int64_t iq_ir_integer(const iq_ir_layer *layer, const char *name, int64_t fallback) {
  const char *text = iq_xml_attribute(layer->data, name);
  int64_t number = fallback;
  if ((text || fallback == IQ_IR_REQUIRED) && !iq_ir_parse_integer(text, &number)) {
    complain(layer, name, "an integer");
    return 0;
  }
  return number;
}

double iq_ir_real(const iq_ir_layer *layer, const char *name, double fallback) {
  const char *text = iq_xml_attribute(layer->data, name);
  double number = fallback;
  if (text ? !parse_real(text, &number) : fallback == (double)IQ_IR_REQUIRED) {
    complain(layer, name, "a number");
    return 0;
  }
  return number;
}

bool iq_ir_flag(const iq_ir_layer *layer, const char *name, bool fallback) {
  if (!iq_xml_attribute(layer->data, name)) {
    return fallback;
  }
  return iq_ir_choice(layer, name, "false", "true", "0", "1") % 2 == 1;
}

size_t iq_ir_choose(const iq_ir_layer *layer, const char *name, const char *const *options) {
  const char *text = iq_xml_attribute(layer->data, name);
  for (size_t i = 0; options[i]; i++) {
    if (!text || strcasecmp(text, options[i]) == 0) {
      return i;
    }
  }
  iq_builder_error(layer->net->builder, IQ_UNSUPPORTED, "%s=\"%.80s\" is not supported", name,
                   text);
  return 0;
}

// Returns room for as many numbers of `size` bytes as there are items.
static void *split(const iq_ir_layer *layer, const char *name, size_t size, const char ***out_items,
                   size_t *out_count) {
  iq_arena *arena = &layer->net->reader->arena;
  iq_builder_check(layer->net->builder,
                   iq_ir_split(arena, iq_xml_attribute(layer->data, name), out_items, out_count));
  void *numbers = iq_arena_allocate(arena, *out_count, size);
  if (!numbers) {
    iq_builder_fail(layer->net->builder, iq_out_of_memory());
    *out_count = 0;
  }
  return numbers;
}

iq_ir_integers iq_ir_list(const iq_ir_layer *layer, const char *name) {
  const char **items;
  size_t count;
  int64_t *numbers = split(layer, name, sizeof *numbers, &items, &count);
  for (size_t i = 0; i < count; i++) {
    if (!iq_ir_parse_integer(items[i], &numbers[i])) {
      complain(layer, name, "a list of integers");
      count = 0;
    }
  }
  return (iq_ir_integers){numbers, count};
}

iq_attribute iq_ir_reals(const iq_ir_layer *layer, const char *name) {
  const char **items;
  size_t count;
  float *numbers = split(layer, name, sizeof *numbers, &items, &count);
  for (size_t i = 0; i < count; i++) {
    double number = 0;
    if (!parse_real(items[i], &number)) {
      complain(layer, name, "a list of numbers");
      count = 0;
    }
    numbers[i] = (float)number;
  }
  return (iq_attribute){name, IQ_ATTRIBUTE_FLOATS, count, numbers};
}

iq_type iq_ir_held_type(const iq_ir_layer *layer, const char *name, iq_type fallback) {
  const char *text = iq_xml_attribute(layer->data, name);
  const iq_ir_type *type = NULL;
  iq_builder_check(layer->net->builder, text ? iq_ir_find_type(text, &type) : NULL);
  return type ? type->held : fallback;
}
