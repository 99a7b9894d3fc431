#include "passes/padding/split.h"

#include <math.h>

#include "ops/builder.h"
#include "ops/infer.h"
#include "passes/match.h"
#include "passes/padding/proof.h"
#include "passes/padding/stages.h"

// The prelude is inferred at these sizes to see which axes have them. That is only a guess, which
// the proof starts from and each run checks.
enum {
  PROBED_BATCH = 3,
  PROBED_LENGTH = 11
};

// What the proof assumes of an input that no normalization bounds.
static const double ORDINARY_MAGNITUDE = 65536;

// How the body uses a value.
enum {
  UNREAD,
  MEASURED,
  READ
};

typedef struct splitter {
  iq_graph *graph; // a copy
  iq_padding_split *split;
  iq_arena arena;
  const unsigned char *stages;
  iq_value **ports; // the model's inputs, and then its outputs
  iq_value **cut;   // the body's inputs
} splitter;

// An attention's mask, or the masked scores of one that was not fused and so needs only a note.
static const iq_value *masked_operand(const iq_node *node) {
  const iq_node *sum = iq_node_is(node, "Softmax") ? iq_made_by(node->inputs[0], "Add") : NULL;
  if (sum && iq_made_by(sum->inputs[0], "MatMul") && !sum->inputs[1]->constant) {
    return sum->outputs[0];
  }
  return iq_node_is(node, "inferq.Attention") ? iq_node_input(node, 3) : NULL;
}

static iq_node *first_masked_attention(const iq_graph *graph) {
  IQ_FOR_EACH_NODE (node, graph) {
    const iq_value *mask = masked_operand(node);
    if (mask && !mask->constant && mask->view.shape.rank > 0) {
      return node;
    }
  }
  return NULL;
}

// Besides the layers, the body has the lists of sizes that it needs, which must be those of the
// selection, and the DequantizeLinear that a product takes in.
static bool is_in_body(const splitter *at, const iq_value *value) {
  const unsigned stage = at->stages[value->id];
  const bool is_list = value->view.shape.rank <= 1 && iq_view_count(&value->view) >= 0 &&
                       !iq_type_is_float(value->view.type);
  return stage == 0 || (stage & IQ_ON_LAYERS) || iq_made_by(value, "DequantizeLinear") ||
         (is_list && !(stage & IQ_ON_INPUT_DATA));
}

static unsigned char *find_uses(splitter *at) {
  const iq_graph *graph = at->graph;
  unsigned char *uses = iq_arena_allocate(&at->arena, graph->value_count, 1);
  for (size_t i = 0; uses && i < graph->output_count; i++) {
    uses[graph->outputs[i].value->id] = READ;
  }
  for (const iq_node *node = graph->last; uses && node; node = node->previous) {
    bool is_needed = false;
    for (size_t i = 0; i < node->output_count; i++) {
      is_needed = is_needed || (uses[node->outputs[i]->id] && is_in_body(at, node->outputs[i]));
    }
    for (size_t i = 0; is_needed && i < node->input_count; i++) {
      if (node->inputs[i] && uses[node->inputs[i]->id] != READ) {
        uses[node->inputs[i]->id] = node->op->flags & IQ_OP_READS_SHAPE_ONLY ? MEASURED : READ;
      }
    }
  }
  return uses;
}

static void add_input(splitter *at, iq_value *value, size_t source, unsigned use) {
  at->cut[at->split->input_count] = value;
  at->split->inputs[at->split->input_count++] = (iq_body_input){source, use == MEASURED, -1};
}

static iq_status *find_cut(splitter *at) {
  const iq_graph *graph = at->graph;
  at->stages = iq_find_stages(graph, &at->arena);
  const unsigned char *uses = at->stages ? find_uses(at) : NULL;
  size_t count = 0;
  for (const iq_value *value = graph->newest_value; uses && value; value = value->older) {
    count += uses[value->id] && !is_in_body(at, value);
  }
  at->cut = iq_arena_allocate(&at->arena, count, sizeof *at->cut);
  at->ports =
      iq_arena_allocate(&at->arena, graph->input_count + graph->output_count, sizeof *at->ports);
  at->split->inputs = iq_arena_allocate(&at->split->arena, count, sizeof(iq_body_input));
  IQ_TRY_ALLOCATION(uses && at->cut && at->ports && at->split->inputs);
  for (size_t i = 0; i < graph->input_count; i++) {
    at->ports[i] = graph->inputs[i].value;
    if (uses[at->ports[i]->id]) {
      add_input(at, at->ports[i], i, uses[at->ports[i]->id]);
    }
  }
  for (size_t i = 0; i < graph->output_count; i++) {
    at->ports[graph->input_count + i] = graph->outputs[i].value;
  }
  size_t source = graph->input_count;
  for (const iq_node *node = graph->first; node; node = node->next) {
    for (size_t i = 0; i < node->output_count; i++) {
      if (uses[node->outputs[i]->id] && !is_in_body(at, node->outputs[i])) {
        add_input(at, node->outputs[i], source++, uses[node->outputs[i]->id]);
      }
    }
  }
  return NULL;
}

static iq_values model_inputs(const splitter *at) {
  return (iq_values){at->ports, at->graph->input_count};
}

static void read_axes(const iq_shape *declared, const iq_shape *probed, iq_body_input *input) {
  for (int axis = 0; probed->rank == declared->rank && axis < declared->rank; axis++) {
    if (declared->dims[axis] < 0 && probed->dims[axis] == PROBED_BATCH) {
      input->batch_axis = axis;
    }
    input->token_axes |= (declared->dims[axis] < 0 && probed->dims[axis] == PROBED_LENGTH) << axis;
  }
}

static iq_status *guess_axes(splitter *at, const char **out_obstacle) {
  iq_padding_split *split = at->split;
  iq_graph *probe = NULL;
  IQ_TRY(iq_graph_extract(at->graph, model_inputs(at), (iq_values){at->cut, split->input_count},
                          &probe));
  for (size_t i = 0; i < probe->input_count; i++) {
    iq_shape *shape = &probe->inputs[i].value->view.shape;
    for (int axis = 0; axis < shape->rank; axis++) {
      const int64_t probed = axis == 0 ? PROBED_BATCH : PROBED_LENGTH;
      shape->dims[axis] = shape->dims[axis] < 0 ? probed : shape->dims[axis];
    }
  }
  iq_status *status = iq_infer_graph(probe);
  for (size_t i = 0; !status && i < split->input_count; i++) {
    const iq_view *view = &at->cut[i]->view;
    read_axes(&view->shape, &probe->outputs[i].value->view.shape, &split->inputs[i]);
    *out_obstacle = view->shape.rank < 0 ? "a rank is not known" : *out_obstacle;
  }
  iq_graph_release(probe);
  if (status && iq_status_code(status) != IQ_OUT_OF_MEMORY) {
    iq_status_free(status);
    *out_obstacle = "the inputs are not sequences of tokens";
    return NULL;
  }
  return status;
}

static bool is_mask(const iq_value *value) {
  IQ_FOR_EACH_USE (use, value) {
    if (iq_node_is(use->node, "inferq.Attention") && use->index == 3) {
      return true;
    }
  }
  return false;
}

static iq_status *make_body(splitter *at, const char **out_obstacle) {
  iq_padding_split *split = at->split;
  const iq_values outputs = {at->ports + at->graph->input_count, at->graph->output_count};
  IQ_TRY(
      iq_graph_extract(at->graph, (iq_values){at->cut, split->input_count}, outputs, &split->body));
  IQ_TRY(iq_infer_graph(split->body));
  iq_bound *given = iq_arena_allocate(&at->arena, split->input_count, sizeof *given);
  IQ_TRY_ALLOCATION(given);
  for (size_t i = 0; i < split->input_count; i++) {
    given[i] = iq_bound_normalization(at->cut[i]->producer);
    if (!isfinite(given[i].largest) && !is_mask(at->cut[i])) {
      given[i] = (iq_bound){ORDINARY_MAGNITUDE, INFINITY};
    }
  }
  return iq_padding_prove(split, given, out_obstacle);
}

static iq_status *make_prelude(splitter *at) {
  iq_padding_split *split = at->split;
  iq_builder builder = {at->graph};
  size_t count = 0;
  for (size_t i = 0; i < split->input_count; i++) {
    if (split->inputs[i].source >= split->model_input_count) {
      at->cut[count++] =
          split->inputs[i].is_shape_only ? iq_emit(&builder, "Shape", at->cut[i]) : at->cut[i];
    }
  }
  if (builder.status || count == 0) {
    return builder.status;
  }
  IQ_TRY(
      iq_graph_extract(at->graph, model_inputs(at), (iq_values){at->cut, count}, &split->prelude));
  return iq_infer_graph(split->prelude);
}

static iq_status *split_copy(splitter *at, const char **out_obstacle) {
  IQ_TRY(iq_make_masks_early(at->graph));
  IQ_TRY(find_cut(at));
  IQ_TRY(guess_axes(at, out_obstacle));
  IQ_TRY(*out_obstacle ? NULL : make_body(at, out_obstacle));
  return *out_obstacle ? NULL : make_prelude(at);
}

iq_status *iq_padding_split_make(iq_graph *graph, iq_padding_split *out_split) {
  *out_split = (iq_padding_split){.model_input_count = graph->input_count};
  iq_node *attention = first_masked_attention(graph);
  if (!attention) {
    return NULL;
  }
  const iq_shape *mask = &masked_operand(attention)->view.shape;
  const char *obstacle = mask->dims[mask->rank - 1] >= 0 ? "the length is fixed" : NULL;
  splitter at = {.split = out_split};
  iq_status *status = obstacle ? NULL : iq_graph_duplicate(graph, true, &at.graph);
  status = at.graph ? split_copy(&at, &obstacle) : status;
  iq_graph_release(at.graph);
  iq_arena_free(&at.arena);
  if (obstacle && !status) {
    attention->note = iq_arena_format(&graph->arena, "padding is computed: %s", obstacle);
    iq_padding_split_free(out_split);
    IQ_TRY_ALLOCATION(attention->note);
  }
  return status;
}

void iq_padding_split_free(iq_padding_split *split) {
  iq_graph_release(split->prelude);
  iq_graph_release(split->body);
  iq_arena_free(&split->arena);
  *split = (iq_padding_split){0};
}
