// Finds the translation for a type of layer, and runs it.
#include <stdio.h>

#include "base/sizes.h"
#include "formats/ir/layer.h"

enum {
  // The newest whose changes the translations have been checked against.
  NEWEST_OPSET = 17,
  MOST_LISTED_TYPES = 40,
  // A type and a version, each cut to 40 characters.
  LABEL_BYTES = 96
};

static iq_value *translate_constant(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *value = NULL;
  iq_status *status = iq_ir_read_constant(layer->net, layer->data, &value);
  return status ? iq_builder_fail(builder, status) : value;
}

// Those without a translation are ports of their net.
static const iq_ir_kind structural_kinds[] = {{"Const", translate_constant},
                                              {"Constant", translate_constant},
                                              {"Parameter"},
                                              {"Result"},
                                              {0}};

static const iq_ir_kind *const families[] = {
    structural_kinds,    iq_ir_elementwise_kinds, iq_ir_movement_kinds,  iq_ir_indexing_kinds,
    iq_ir_network_kinds, iq_ir_window_kinds,      iq_ir_sampling_kinds,  iq_ir_recurrent_kinds,
    iq_ir_signal_kinds,  iq_ir_prior_kinds,       iq_ir_detection_kinds, iq_ir_proposal_kinds,
    iq_ir_control_kinds, iq_ir_state_kinds,       iq_ir_scatter_kinds,   iq_ir_generator_kinds,
};

// 0 for an extension's layer, and for an opset that is too new.
static int64_t opset_of(const iq_xml *layer) {
  static const char prefix[] = "opset";
  const char *version = iq_xml_attribute(layer, "version");
  int64_t opset = 0;
  bool is_known = version && strncmp(version, prefix, sizeof prefix - 1) == 0 &&
                  iq_ir_parse_integer(version + sizeof prefix - 1, &opset) && opset > 0 &&
                  opset <= NEWEST_OPSET;
  return is_known ? opset : 0;
}

static const iq_ir_kind *kind_of(const iq_xml *layer) {
  const char *type = opset_of(layer) ? iq_xml_attribute(layer, "type") : NULL;
  for (size_t i = 0; type && i < IQ_COUNT_OF(families); i++) {
    for (const iq_ir_kind *kind = families[i]; kind->type; kind++) {
      if (strcasecmp(kind->type, type) == 0) {
        return kind;
      }
    }
  }
  return NULL;
}

typedef struct listing {
  iq_table labels;
  size_t length;
  char text[(MOST_LISTED_TYPES + 1) * LABEL_BYTES];
} listing;

static bool add_to_listing(iq_arena *arena, listing *missing, const iq_xml *layer) {
  const char *type = iq_xml_attribute(layer, "type");
  const char *version = iq_xml_attribute(layer, "version");
  char *label = iq_arena_format(arena, "%.40s (%.40s)", type ? type : "no type",
                                version ? version : "no version");
  const char *first =
      label ? iq_table_intern(&missing->labels, arena, label, strlen(label), label) : NULL;
  if (first && first == label) {
    missing->length += (size_t)snprintf(
        missing->text + missing->length, LABEL_BYTES, "%s%s", missing->length ? ", " : "",
        missing->labels.count > MOST_LISTED_TYPES ? "and more" : label);
  }
  return first != NULL;
}

iq_status *iq_ir_check_layers(iq_ir_reader *reader, const iq_xml *root) {
  listing missing = {0};
  for (const iq_xml *at = root->first_child; at; at = iq_xml_following(at, root)) {
    bool is_layer = strcmp(at->tag, "layer") == 0 && strcmp(at->parent->tag, "layers") == 0;
    bool has_room = missing.labels.count <= MOST_LISTED_TYPES;
    if (is_layer && has_room && !kind_of(at) && !add_to_listing(&reader->arena, &missing, at)) {
      return iq_out_of_memory();
    }
  }
  if (missing.length > 0) {
    return iq_error(IQ_UNSUPPORTED, "these types of layer are not supported: %s", missing.text);
  }
  return NULL;
}

static iq_status *check_counts(const iq_ir_kind *kind, const iq_ir_vertex *vertex) {
  if (vertex->input_count < kind->min_inputs || vertex->input_count > kind->max_inputs) {
    bool has_few = vertex->input_count < kind->min_inputs;
    return iq_error(has_few ? IQ_INVALID_MODEL : IQ_UNSUPPORTED,
                    "it has %zu inputs but takes at %s %zu", vertex->input_count,
                    has_few ? "least" : "most", has_few ? kind->min_inputs : kind->max_inputs);
  }
  return NULL;
}

iq_status *iq_ir_translate(iq_ir_net *net, iq_ir_vertex *vertex) {
  iq_arena *arena = &net->reader->arena;
  const iq_ir_kind *kind = kind_of(vertex->element);
  if (!kind || !kind->translate) {
    return iq_error(IQ_INVALID_MODEL, "nothing gives it a value");
  }
  IQ_TRY(check_counts(kind, vertex));
  iq_ir_layer layer = {
      net,
      vertex,
      vertex->data,
      opset_of(vertex->element),
      kind->variant,
      iq_arena_allocate(arena, vertex->input_count + IQ_IR_PLACES, sizeof(iq_value *)),
      vertex->input_count,
      iq_arena_allocate(arena, vertex->output_count + IQ_IR_PLACES, sizeof(iq_value *))};
  IQ_TRY_ALLOCATION(layer.inputs && layer.outputs);
  for (size_t i = 0; i < vertex->input_count; i++) {
    layer.inputs[i] = vertex->inputs[i].source->value;
  }
  net->builder->name = vertex->name;
  layer.outputs[0] = kind->translate(net->builder, &layer);
  IQ_TRY(iq_builder_take_status(net->builder));
  for (size_t i = 0; i < vertex->output_count; i++) {
    vertex->outputs[i].value = layer.outputs[i];
    if (!layer.outputs[i] && vertex->outputs[i].is_used) {
      return iq_error(IQ_UNSUPPORTED, "its output %zu is not supported", i);
    }
  }
  return NULL;
}
