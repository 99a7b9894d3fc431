#include "ops/builder.h"

#include "ops/infer.h"
#include "ops/registry.h"

iq_value *iq_builder_fail(iq_builder *builder, iq_status *status) {
  if (builder->status) {
    iq_status_free(status);
  } else {
    builder->status = status;
  }
  builder->placeholder = (iq_value){.view.shape.rank = IQ_UNKNOWN};
  return &builder->placeholder;
}

static iq_status *check_counts(const iq_op *op, iq_values inputs, size_t output_count) {
  size_t required = op->max_inputs == IQ_ANY_COUNT && inputs.count > op->min_inputs
                        ? inputs.count
                        : op->min_inputs;
  for (size_t i = 0; i < required; i++) {
    if (!iq_values_at(inputs, i)) {
      return iq_error(IQ_INVALID_ARGUMENT, "input %zu is missing", i);
    }
  }
  if (inputs.count > op->max_inputs) {
    return iq_error(IQ_INVALID_ARGUMENT, "it has %zu inputs but takes at most %zu", inputs.count,
                    op->max_inputs);
  }
  size_t max_outputs = op->max_outputs ? op->max_outputs : 1;
  if (output_count == 0 || output_count > max_outputs) {
    return iq_error(IQ_UNSUPPORTED, "it has %zu outputs; from 1 to %zu are supported", output_count,
                    max_outputs);
  }
  return NULL;
}

static iq_status *add_operator(iq_builder *builder, const char *op_name, iq_values inputs,
                               iq_attributes attributes, iq_value **outputs, size_t output_count) {
  const char *name = builder->name ? builder->name : "";
  const iq_op *op = iq_op_find(op_name);
  iq_status *status = op ? check_counts(op, inputs, output_count)
                         : iq_error(IQ_UNSUPPORTED, "the operator is not supported");
  if (status) {
    return iq_status_annotate(status, "node \"%s\" (%s)", name, op_name);
  }
  if (op->expand) {
    op->expand(builder, op, inputs, attributes, outputs, output_count);
    status = builder->status;
    builder->status = NULL;
    return iq_status_annotate(status, "%s \"%s\"", op_name, name);
  }
  iq_node *node = iq_graph_add_node(builder->graph, builder->before, op, name, inputs, attributes,
                                    output_count);
  IQ_TRY_ALLOCATION(node);
  memcpy(outputs, node->outputs, output_count * sizeof *outputs);
  return iq_infer_node(builder->graph, node);
}

void iq_emit_many(iq_builder *builder, const char *op_name, iq_values inputs,
                  iq_attributes attributes, iq_value **out_outputs, size_t output_count) {
  while (inputs.count > 0 && !inputs.items[inputs.count - 1]) {
    inputs.count--;
  }
  if (!builder->status) {
    builder->status = add_operator(builder, op_name, inputs, attributes, out_outputs, output_count);
  }
  for (size_t i = 0; builder->status && i < output_count; i++) {
    out_outputs[i] = iq_builder_fail(builder, NULL);
  }
}

iq_value *iq_emit_with(iq_builder *builder, const char *op_name, iq_values inputs,
                       iq_attributes attributes) {
  iq_value *output = NULL;
  iq_emit_many(builder, op_name, inputs, attributes, &output, 1);
  return output;
}

iq_value *iq_emit_constant(iq_builder *builder, const iq_view *view) {
  if (builder->status) {
    return iq_builder_fail(builder, NULL);
  }
  iq_tensor *tensor = NULL;
  iq_status *status = iq_tensor_from_view(view, &tensor);
  if (status) {
    return iq_builder_fail(builder, status);
  }
  iq_value *value = iq_graph_add_constant(builder->graph, tensor);
  return value ? value : iq_builder_fail(builder, iq_out_of_memory());
}

iq_value *iq_emit_scalar(iq_builder *builder, iq_type type, double value) {
  iq_value *scalar = iq_emit_constant(builder, &(iq_view){.type = type});
  if (!builder->status) {
    iq_store_float(type, scalar->view.data, 0, value);
  }
  return scalar;
}

iq_value *iq_emit_integers(iq_builder *builder, const int64_t *values, size_t count) {
  return iq_emit_constant(builder, &(iq_view){IQ_I64, {1, {(int64_t)count}}, (void *)values});
}

iq_value *iq_emit_cast(iq_builder *builder, iq_value *value, iq_type type) {
  if (value->view.type == type) {
    return value;
  }
  return iq_emit_with(builder, "Cast", IQ_VALUES(value), IQ_ATTRIBUTES(IQ_INT("to", type)));
}
