// Computes in f32 what a model has in f16 or bf16, for which devices have no kernels. Each node
// gets casts around it, and those between two such nodes never come to be.
#include "base/sizes.h"
#include "passes/decompose/decompose.h"
#include "passes/quant/quantized.h"

// Marks the casts that are not the model's own.
#define MARK "follows_widened"

// Their results depend on the width of their operands. IsInf is how models see a half overflow.
static const char *const exempt[] = {"BitCast", "IsInf", "QuantizeLinear", "inferq.Convert"};

static bool is_half(const iq_value *value) {
  return value && (value->view.type == IQ_F16 || value->view.type == IQ_BF16);
}

static bool is_marked(const iq_node *cast) {
  return cast && iq_attribute_int(cast->attributes, MARK, 0);
}

static iq_value *widen(iq_builder *builder, iq_value *value) {
  const iq_node *cast = iq_made_by(value, "Cast");
  bool loses_nothing = is_marked(cast) || (cast && iq_type_is_byte(cast->inputs[0]->view.type));
  return is_half(value) ? iq_emit_cast(builder, loses_nothing ? cast->inputs[0] : value, IQ_F32)
                        : value;
}

static bool gains(const iq_node *node) {
  bool has_halves = false;
  bool has_widened = false;
  for (size_t i = 0; i < node->input_count; i++) {
    has_halves = has_halves || is_half(node->inputs[i]);
    has_widened = has_widened || is_marked(iq_made_by(node->inputs[i], "Cast"));
  }
  for (size_t i = 0; has_halves && i < IQ_COUNT_OF(exempt); i++) {
    has_halves = !iq_node_is(node, exempt[i]);
  }
  // So a table stays narrow, and only the rows that are gathered from it are widened.
  bool only_moves = (node->op->flags & (IQ_OP_MOVES_ELEMENTS | IQ_OP_READS_SHAPE_ONLY)) ||
                    iq_node_is(node, "Cast");
  // So does a cache that is joined and handed back.
  bool is_cache = iq_node_is(node, "Concat") && node->outputs[0]->port_count > 0;
  return has_halves && ((has_widened && !is_cache) || !only_moves);
}

iq_value *iq_widen_halves(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value **inputs =
      gains(node)
          ? iq_rewriter_allocate(rewriter, node->input_count + node->output_count, sizeof *inputs)
          : NULL;
  if (!inputs) {
    return NULL;
  }
  for (size_t i = 0; i < node->input_count; i++) {
    inputs[i] = widen(builder, node->inputs[i]);
  }
  iq_value **outputs = inputs + node->input_count;
  iq_emit_many(builder, node->op->name, (iq_values){inputs, node->input_count}, node->attributes,
               outputs, node->output_count);
  for (size_t i = 0; i < node->output_count && !builder->status; i++) {
    iq_type type = node->outputs[i]->view.type;
    if (outputs[i]->view.type != type) {
      outputs[i] = iq_emit_with(builder, "Cast", IQ_VALUES(outputs[i]),
                                IQ_ATTRIBUTES(IQ_INT("to", type), IQ_INT(MARK, 1)));
    }
  }
  return iq_replace_outputs(rewriter, node, outputs);
}

iq_value *iq_skip_cast(iq_rewriter *rewriter, iq_node *node) {
  return iq_emit_copy(rewriter, node, 0, node->inputs[0]->producer->inputs[0]);
}
