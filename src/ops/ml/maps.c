// The operators of ai.onnx.ml that turn a map into a row of features.
#include "ops/compose.h"
#include "ops/ml/lookup.h"
#include "ops/ml/scores.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/text/text.h"

enum {
  KEYS,
  VALUES
};

static iq_status *infer_unzip(const iq_node *node) {
  iq_type type = node->inputs[0]->view.type;
  if ((type != (IQ_MAP | IQ_I64) && type != (IQ_MAP | IQ_TEXT)) || node->output_count != 2) {
    return iq_error(IQ_INVALID_ARGUMENT, "the input is %s but must be a map", iq_type_name(type));
  }
  node->outputs[KEYS]->view = (iq_view){type & ~IQ_MAP, {1, {IQ_UNKNOWN}}};
  node->outputs[VALUES]->view = (iq_view){IQ_F32, {1, {IQ_UNKNOWN}}};
  return NULL;
}

static iq_status *unzip(const iq_computation *computation) {
  iq_tensor **halves = iq_view_items(&computation->inputs[0]->view);
  IQ_TRY(iq_tensor_keep(halves[KEYS], &computation->outputs[KEYS]));
  return iq_tensor_keep(halves[VALUES], &computation->outputs[VALUES]);
}

// Zeros, with the values at their places. Those whose place is `width` are dropped.
static iq_value *spread(iq_builder *builder, iq_value *values, iq_value *places, int64_t width) {
  iq_value *zeros = iq_emit_filled(builder, IQ_F32, 0, iq_emit_list(builder, width + 1));
  return iq_emit_part(builder, iq_emit(builder, "ScatterElements", zeros, places, values), 0,
                      iq_emit_list(builder, 0), iq_emit_list(builder, width));
}

IQ_EXPANSION(expand_vectorizer) {
  iq_value *map[2];
  iq_emit_many(builder, "inferq.Unzip", inputs, IQ_NO_ATTRIBUTES, map, 2);
  iq_value *vocabulary =
      iq_emit_listed(builder, attributes,
                     map[KEYS]->view.type == IQ_TEXT ? "string_vocabulary" : "int64_vocabulary");
  iq_require(builder, vocabulary, "it has no vocabulary of the keys' type");
  if (!builder->status) {
    iq_value *places = iq_emit_lookup(builder, map[KEYS], vocabulary, false);
    iq_value *row = spread(builder, map[VALUES], places, iq_view_count(&vocabulary->view));
    outputs[0] = iq_emit_unsqueezed(builder, row, 0);
  }
}

IQ_EXPANSION(expand_cast) {
  bool is_sparse =
      iq_require_choice(builder, attributes, "map_form", IQ_CHOICES("DENSE", "SPARSE"));
  bool gives_integers =
      iq_require_choice(builder, attributes, "cast_to", IQ_CHOICES("TO_FLOAT", "TO_INT64"));
  iq_value *map[2];
  iq_emit_many(builder, "inferq.Unzip", inputs, IQ_NO_ATTRIBUTES, map, 2);
  iq_require(builder, map[KEYS]->view.type == IQ_I64, "the keys must be i64");
  iq_value *row = NULL;
  if (is_sparse) {
    int64_t width = iq_require_int(builder, attributes, "max_map", 1, 1);
    iq_value *end = iq_emit_list(builder, width);
    iq_value *is_negative = iq_emit(builder, "Less", map[KEYS], iq_emit_list(builder, 0));
    // A negative key is an error, as an index out of range.
    iq_value *places = iq_emit(builder, "Where", is_negative, iq_emit_list(builder, width + 1),
                               iq_emit(builder, "Min", map[KEYS], end));
    row = spread(builder, map[VALUES], places, width);
  } else {
    iq_value *sorted[2];
    iq_emit_many(builder, "TopK", IQ_VALUES(map[KEYS], iq_emit_size(builder, map[KEYS], 0)),
                 IQ_ATTRIBUTES(IQ_INT("largest", 0)), sorted, 2);
    row = iq_emit(builder, "Gather", map[VALUES], sorted[1]);
  }
  row = iq_emit_cast(builder, row, gives_integers ? IQ_I64 : IQ_F32);
  outputs[0] = iq_emit_unsqueezed(builder, row, 0);
}

static const iq_op ops[] = {
    {"ai.onnx.ml.CastMap", 1, 1, .expand = expand_cast},
    {"ai.onnx.ml.DictVectorizer", 1, 1, .expand = expand_vectorizer},
    IQ_DYNAMIC_OP("inferq.Unzip", 1, 1, 2, infer_unzip, unzip),
};

const iq_op_family iq_map_ops = IQ_OP_FAMILY(ops);
