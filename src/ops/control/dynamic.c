// Fits dynamic operators to the rules that inference applies. No device ever sees them.
#include "ops/control/dynamic.h"

#include <stdlib.h>

#include "ops/infer.h"
#include "ops/symbols.h"
#include "ops/vision/resize.h"
#include "ops/walk.h"
#include "tensor/narrow.h"

// The only rule that is applied whatever the ranks, so it does all the work.
iq_status *iq_dynamic_types(const iq_call *call) {
  const iq_node *node = iq_value_of_view(call->outputs[0])->producer;
  IQ_TRY(iq_dynamic_rules_of(call->op)->infer(node));
  for (size_t i = 0; i < call->output_count; i++) {
    IQ_TRY(iq_shape_check(&call->outputs[i]->shape));
    iq_name_unknown_sizes(node->graph, &call->outputs[i]->shape);
  }
  return NULL;
}

iq_status *iq_dynamic_shapes(const iq_call *call) {
  (void)call;
  return NULL;
}

// The elements stay unknown even if the inputs are known, since a Loop may never end.
iq_status *iq_dynamic_evaluate(const iq_call *call) {
  for (size_t i = 0; i < call->output_count; i++) {
    call->outputs[i]->data = NULL;
  }
  return NULL;
}

iq_status *iq_create_output(const iq_computation *computation, size_t index, iq_shape shape) {
  IQ_TRY(iq_shape_check(&shape));
  iq_view view = {computation->node->outputs[index]->view.type, shape};
  return iq_tensor_from_view(&view, &computation->outputs[index]);
}

iq_status *iq_computation_poll(const iq_computation *computation, int64_t iteration) {
  return iq_call_poll(&(iq_call){.stop = computation->stop}, iteration);
}

bool iq_node_needs_stage(const iq_node *node) {
  for (size_t i = 0; i < node->input_count; i++) {
    if (node->inputs[i] && node->inputs[i]->view.type == IQ_TEXT) {
      return true;
    }
  }
  return iq_dynamic_rules_of(node->op) != NULL;
}

// Operators that compute with some numbers, or with some attributes, and just move these strings.
static bool places_strings(const iq_node *node, size_t index) {
  if (iq_node_is(node, "ScatterElements") || iq_node_is(node, "ScatterND")) {
    return index != 1 &&
           !strcmp(iq_attribute_string(node->attributes, "reduction", "none"), "none");
  }
  if (iq_node_is(node, "Resize")) {
    return index == 0 && iq_resize_is_nearest(node->attributes) &&
           !iq_resize_crops(node->attributes);
  }
  return iq_node_is(node, "Where") ? index > 0 : iq_node_is(node, "OneHot") && index == 2;
}

static bool only_moves(const iq_node *node, size_t index, iq_type type) {
  const iq_op *op = node->op;
  uint32_t read = op->shape_inputs | op->index_inputs;
  if (type == IQ_TEXT && places_strings(node, index)) {
    return true;
  }
  return (op->flags & (IQ_OP_MOVES_ELEMENTS | IQ_OP_READS_SHAPE_ONLY)) &&
         (index >= 32 || !(read & IQ_INPUT_BIT(index)));
}

static bool is_special(iq_type type) {
  return iq_type_holds_tensors(type) || iq_narrow_bits(type);
}

iq_status *iq_node_check_types(const iq_node *node) {
  if (iq_dynamic_rules_of(node->op) || iq_node_is(node, "inferq.Convert") ||
      iq_node_is(node, "BitCast")) {
    return NULL;
  }
  iq_type moved = IQ_TYPE_NONE;
  for (size_t i = 0; i < node->input_count; i++) {
    iq_type type = node->inputs[i] ? node->inputs[i]->view.type : IQ_TYPE_NONE;
    if (is_special(type) && (type >= IQ_MAP || !only_moves(node, i, type))) {
      return iq_node_annotate(
          iq_error(IQ_UNSUPPORTED, "%s is not supported as input %zu", iq_type_name(type), i),
          node);
    }
    moved = is_special(type) ? type : moved;
  }
  for (size_t i = 0; i < node->output_count; i++) {
    iq_type type = node->outputs[i]->view.type;
    if (is_special(type) && type != moved) {
      return iq_node_annotate(
          iq_error(IQ_UNSUPPORTED, "%s is not supported as its result", iq_type_name(type)), node);
    }
  }
  return NULL;
}

// An operator moves the addresses of strings as it would any integers.
static iq_type as_number(iq_type type) {
  _Static_assert(sizeof(iq_tensor *) == sizeof(uint64_t), "addresses are moved as u64");
  return type == IQ_TEXT ? IQ_U64 : type;
}

// Results that have only a small part of the inputs' strings get copies of them.
static iq_status *hold_items(const iq_call *call, iq_type type, iq_tensor **outputs) {
  enum {
    SMALL_PART = 4
  };
  int64_t given = 0;
  int64_t taken = 0;
  for (size_t i = 0; i < call->input_count; i++) {
    given +=
        call->inputs[i] && call->inputs[i]->type == IQ_TEXT ? iq_view_count(call->inputs[i]) : 0;
  }
  for (size_t i = 0; i < call->output_count; i++) {
    taken += iq_view_count(&outputs[i]->view);
  }
  for (size_t i = 0; i < call->output_count; i++) {
    outputs[i]->view.type = type;
    if (taken < given / SMALL_PART) {
      IQ_TRY(iq_view_detach_items(&outputs[i]->view));
    } else {
      iq_view_retain_items(&outputs[i]->view);
    }
  }
  return NULL;
}

iq_status *iq_call_compute(const iq_call *call, const char *name, iq_type type,
                           iq_tensor **out_outputs) {
  iq_view *views = calloc(call->input_count + 1, sizeof(iq_view) + sizeof(iq_view *));
  iq_value **results = calloc(call->output_count, sizeof *results);
  if (!views || !results) {
    free(views);
    free(results);
    return iq_out_of_memory();
  }
  const iq_view **inputs = (const iq_view **)(views + call->input_count);
  for (size_t i = 0; i < call->input_count; i++) {
    if (call->inputs[i]) {
      views[i] = *call->inputs[i];
      views[i].type = as_number(views[i].type);
      inputs[i] = &views[i];
    }
  }
  iq_value result = {.view.type = as_number(type)};
  for (size_t i = 0; i < call->output_count; i++) {
    results[i] = &result;
  }
  iq_node node = {.op = call->op,
                  .name = name,
                  .attributes = call->attributes,
                  .input_count = call->input_count,
                  .outputs = results,
                  .output_count = call->output_count};
  iq_status *status = iq_node_evaluate(&node, inputs, call->stop, out_outputs);
  status = status ? status : hold_items(call, type, out_outputs);
  free(views);
  free(results);
  return status;
}
