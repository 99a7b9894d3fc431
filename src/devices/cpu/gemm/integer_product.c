// MatMulInteger and ConvInteger whose sums are wanted as they are, and not scaled to floats.
#include "devices/cpu/conv/conv.h"
#include "devices/cpu/lower.h"

static bool convolves(const iq_node *node) {
  return iq_node_is(node, "ConvInteger");
}

bool iq_is_integer_layer(const iq_node *node) {
  const iq_value *weights = node->inputs[1];
  const iq_value *left_zero = iq_node_input(node, 2);
  const iq_value *right_zero = iq_node_input(node, 3);
  int rank = weights->view.shape.rank;
  return weights->constant && iq_view_count(&weights->view) > 0 &&
         (convolves(node) ? rank <= 4 : rank == 2) && node->inputs[0]->view.shape.rank > 0 &&
         (!left_zero || iq_view_count(&left_zero->view) == 1) &&
         (!right_zero || (right_zero->constant && (right_zero->view.shape.rank <= 1 ||
                                                   iq_view_count(&right_zero->view) == 1)));
}

bool iq_is_integer_stack(const iq_node *node) {
  const iq_shape *left = &node->inputs[0]->view.shape;
  bool suits = !convolves(node) && !iq_is_integer_layer(node) && left->rank >= 2 &&
               node->inputs[1]->view.shape.rank >= 2 && left->dims[left->rank - 1] > 0 &&
               left->dims[left->rank - 1] % 4 == 0;
  for (size_t i = 2; i < node->input_count; i++) {
    suits = suits && (!node->inputs[i] || iq_view_count(&node->inputs[i]->view) == 1);
  }
  return suits;
}

iq_status *iq_lower_integer_product(iq_program *program, iq_node *node) {
  if (iq_is_integer_stack(node) && node->inputs[0]->view.type == IQ_U8 &&
      node->inputs[1]->view.type == IQ_U8) {
    return iq_lower_stacks(program, node);
  }
  if (!iq_is_integer_layer(node) || node->inputs[0]->view.type != IQ_U8) {
    return iq_decline(node, "its weights are not constant, or its zero points vary along its rows");
  }
  int64_t groups = convolves(node) ? iq_conv_groups(node->attributes) : 1;
  iq_layer *layer = NULL;
  IQ_TRY(iq_layer_create(program, node, "integer product",
                         convolves(node) ? iq_bind_conv : iq_bind_matmul, groups, &layer));
  iq_constant_source source;
  IQ_TRY(
      iq_source_open(program, node->inputs[1], !convolves(node), groups, IQ_INPUT_BYTES, &source));
  source.offer.zero_points = iq_parameter_grid(iq_node_input(node, 3), 0);
  const iq_matrix matrix = iq_matrix_of(&node->inputs[1]->view.shape);
  IQ_TRY(convolves(node) ? iq_conv_pack(program, node, &source, layer->weights)
                         : iq_weights_pack(program, &source, &matrix, layer->weights));
  iq_source_close(program, &source);
  layer->groups = groups;
  layer->gives_integers = true;
  for (int64_t group = 0; group < groups; group++) {
    layer->weights[group].scales = NULL;
  }
  IQ_TRY(iq_layer_finish(program, node, layer, 0));
  layer->input.zero_point = iq_node_input(node, 2);
  return iq_step_read(program, program->node_steps[node->id], layer->input.zero_point);
}
