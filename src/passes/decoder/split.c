#include "passes/decoder/split.h"

#include "ops/infer.h"
#include "passes/decoder/cached_attention.h"

// What is known of a value.
enum {
  FROM_INPUT = 1 << 0,  // it depends on an input
  FROM_DATA = 1 << 1,   // and not only on shapes
  AFTER_CACHE = 1 << 2, // it depends on a variable, or later on an attention with a cache
  IN_MASK = 1 << 3,     // its elements go into a mask or a length
  GROWS = 1 << 4,       // it depends on a cache, or on an input that is IN_MASK
  HOLDS_CACHE = 1 << 5, // it is made of a cache's elements, and only its shape may be read
  IN_PRELUDE = 1 << 6,
  NEEDED = 1 << 7,       // by the body
  NEEDED_EARLY = 1 << 8, // for a shape there
};

typedef struct splitter {
  iq_graph *graph;
  iq_decoder_split *split;
  uint16_t *marks; // these two are by value id
  size_t *numbers; // among the run's tensors, and 1
  iq_value **tensors;
} splitter;

static void *allocate(splitter *at, size_t count, size_t size) {
  return iq_arena_allocate(&at->split->arena, count, size);
}

static bool is_cached(const iq_node *node) {
  return node->op == &iq_cached_attention_op;
}

static bool reads_shape(const iq_node *node) {
  return node->op->flags & IQ_OP_READS_SHAPE_ONLY;
}

static unsigned marks_of(const splitter *at, iq_value *const *values, size_t count) {
  unsigned marks = 0;
  for (size_t i = 0; i < count; i++) {
    marks |= values[i] ? at->marks[values[i]->id] : 0;
  }
  return marks;
}

static void mark(const splitter *at, iq_value *const *values, size_t count, unsigned marks) {
  for (size_t i = 0; i < count; i++) {
    if (values[i]) {
      at->marks[values[i]->id] |= (uint16_t)marks;
    }
  }
}

// For the values that there are now. The inputs are the first tensors.
static bool start_marking(splitter *at) {
  const iq_graph *graph = at->graph;
  at->marks = allocate(at, graph->value_count, sizeof *at->marks);
  at->numbers = allocate(at, graph->value_count, sizeof *at->numbers);
  at->tensors = allocate(at, graph->value_count, sizeof *at->tensors);
  for (size_t i = 0; at->marks && at->numbers && at->tensors && i < graph->input_count; i++) {
    at->tensors[i] = graph->inputs[i].value;
    at->numbers[at->tensors[i]->id] = i + 1;
    at->marks[at->tensors[i]->id] = FROM_INPUT | FROM_DATA;
  }
  return at->marks && at->numbers && at->tensors;
}

static iq_status *extract(const splitter *at, iq_values inputs, iq_values outputs,
                          iq_graph **out_part) {
  IQ_TRY(iq_graph_extract(at->graph, inputs, outputs, out_part));
  return iq_infer_graph(*out_part);
}

// ---- Variables ----

static bool is_variable(const splitter *at, const iq_node *node) {
  return iq_node_is(node, "inferq.Variable") && at->numbers[node->inputs[0]->id] &&
         iq_value_sole_user(node->inputs[0]) && node->outputs[0]->view.shape.rank >= 0 &&
         !(at->marks[node->inputs[1]->id] & AFTER_CACHE);
}

// Their first values get a graph of their own, which runs only when one is not set.
static iq_status *take_variables(splitter *at) {
  iq_graph *graph = at->graph;
  iq_decoder_split *split = at->split;
  iq_node **nodes = allocate(at, graph->input_count, sizeof *nodes);
  iq_value **firsts = allocate(at, graph->input_count, sizeof *firsts);
  split->variables = allocate(at, graph->input_count, sizeof *split->variables);
  split->variable_shapes = allocate(at, graph->input_count, sizeof *split->variable_shapes);
  if (!nodes || !firsts || !split->variables || !split->variable_shapes || !start_marking(at)) {
    return iq_out_of_memory();
  }
  size_t count = 0;
  IQ_FOR_EACH_NODE (node, graph) {
    bool takes = is_variable(at, node);
    mark(at, node->outputs, node->output_count,
         takes ? AFTER_CACHE : marks_of(at, node->inputs, node->input_count));
    if (takes) {
      split->variables[count] = at->numbers[node->inputs[0]->id] - 1;
      split->variable_shapes[count] = node->outputs[0]->view.shape;
      firsts[count] = node->inputs[1];
      nodes[count++] = node;
    }
  }
  split->variable_count = count;
  IQ_TRY(count ? extract(at, (iq_values){at->tensors, graph->input_count},
                         (iq_values){firsts, count}, &split->start)
               : NULL);
  for (size_t i = 0; i < count; i++) {
    nodes[i]->inputs[0]->view = nodes[i]->outputs[0]->view;
    iq_graph_replace_uses(graph, nodes[i]->outputs[0], nodes[i]->inputs[0]);
  }
  iq_graph_prune(graph);
  return NULL;
}

// ---- The prelude and the body ----

static void mark_masks(const splitter *at) {
  for (const iq_node *node = at->graph->last; node; node = node->previous) {
    if (is_cached(node)) {
      mark(at, node->inputs + IQ_CACHED_MASK, IQ_CACHED_BEAMS - IQ_CACHED_MASK, IN_MASK);
      mark(at, node->inputs + IQ_CACHED_PLACES, IQ_CACHED_INPUT_COUNT - IQ_CACHED_PLACES, IN_MASK);
      for (int i = 0; i < 2; i++) {
        mark(at, &at->tensors[iq_cache_site_of(node)->pasts[i]], 1, GROWS | HOLDS_CACHE);
      }
    } else if (!reads_shape(node)) {
      mark(at, node->inputs, node->input_count,
           marks_of(at, node->outputs, node->output_count) & IN_MASK);
    }
  }
  for (size_t i = 0; i < at->graph->input_count; i++) {
    mark(at, &at->tensors[i], 1, at->marks[at->tensors[i]->id] & IN_MASK ? GROWS : 0);
    at->split->grows[i] = at->marks[at->tensors[i]->id] & GROWS;
  }
}

static void mark_prelude(const splitter *at) {
  IQ_FOR_EACH_NODE (node, at->graph) {
    unsigned inherited = FROM_INPUT | AFTER_CACHE | GROWS;
    inherited |= reads_shape(node) ? 0 : FROM_DATA | HOLDS_CACHE;
    mark(at, node->outputs, node->output_count,
         (marks_of(at, node->inputs, node->input_count) & inherited) |
             (is_cached(node) ? FROM_INPUT | FROM_DATA | AFTER_CACHE : 0));
  }
  for (const iq_node *node = at->graph->last; node; node = node->previous) {
    unsigned marks = marks_of(at, node->outputs, node->output_count);
    if ((marks & IN_PRELUDE) || (marks & (GROWS | AFTER_CACHE | HOLDS_CACHE)) == GROWS) {
      mark(at, node->outputs, node->output_count, IN_PRELUDE);
      mark(at, node->inputs, node->input_count, IN_PRELUDE);
    }
  }
}

// Whether the run has the value before the body starts, or may be given it.
static bool can_hand_over(const splitter *at, const iq_value *value) {
  unsigned marks = at->marks[value->id];
  return at->numbers[value->id] ||
         ((marks & (IN_PRELUDE | FROM_INPUT | HOLDS_CACHE)) == (IN_PRELUDE | FROM_INPUT) &&
          value->view.shape.rank >= 0);
}

static size_t hand_over(splitter *at, iq_value *value) {
  if (!at->numbers[value->id]) {
    at->tensors[at->split->tensor_count++] = value;
    at->numbers[value->id] = at->split->tensor_count;
  }
  return at->numbers[value->id] - 1;
}

// A mask has a column for each key, so the body must not see its shape.
static void take_masks_away(splitter *at, iq_node *node) {
  for (size_t i = 0; i < 2; i++) {
    iq_value *mask = node->inputs[IQ_CACHED_MASK + i];
    if (mask && can_hand_over(at, mask)) {
      iq_cache_site_of(node)->late[i] = (int64_t)hand_over(at, mask);
      iq_node_set_input(node, IQ_CACHED_MASK + i, NULL);
    }
  }
}

// The body computes again what it needs for a shape: handed over, that would be data.
static bool is_for_body(const splitter *at, const iq_value *value) {
  unsigned marks = at->marks[value->id];
  return (marks & NEEDED) &&
         (!can_hand_over(at, value) || (marks & (NEEDED_EARLY | FROM_DATA)) == NEEDED_EARLY);
}

// Returns the number of the body's inputs.
static size_t find_body_inputs(splitter *at, iq_value **out_inputs) {
  size_t count = 0;
  for (iq_node *node = at->graph->last; node; node = node->previous) {
    bool stays = false;
    for (size_t i = 0; i < node->output_count; i++) {
      stays = stays || is_for_body(at, node->outputs[i]);
    }
    for (size_t i = 0; !stays && i < node->output_count; i++) {
      if (at->marks[node->outputs[i]->id] & NEEDED) {
        out_inputs[count++] = node->outputs[i];
      }
    }
    if (stays && is_cached(node)) {
      take_masks_away(at, node);
    }
    unsigned marks = marks_of(at, node->outputs, node->output_count);
    bool is_early = (marks & (NEEDED_EARLY | FROM_DATA)) == NEEDED_EARLY && !reads_shape(node);
    for (size_t i = 0; stays && i < node->input_count; i++) {
      bool shapes = is_early || (i < 32 && (node->op->shape_inputs & IQ_INPUT_BIT(i)));
      mark(at, &node->inputs[i], 1, NEEDED | (shapes ? NEEDED_EARLY : 0));
    }
  }
  for (size_t i = 0; i < at->graph->input_count; i++) {
    if (at->marks[at->tensors[i]->id] & NEEDED) {
      out_inputs[count++] = at->tensors[i];
    }
  }
  return count;
}

// Returns the number of the body's outputs. An attention that none of them needs still has a cache
// to give, so its result is one more output, which the run drops.
static size_t find_body_outputs(splitter *at, iq_value **out_outputs) {
  const iq_graph *graph = at->graph;
  size_t count = 0;
  for (size_t i = 0; i < graph->output_count; i++) {
    iq_value *value = graph->outputs[i].value;
    at->split->echoes[i] = (ptrdiff_t)at->numbers[value->id] - 1;
    if (at->split->echoes[i] < 0 && !(at->marks[value->id] & HOLDS_CACHE)) {
      at->split->body_outputs[count] = i;
      out_outputs[count++] = value;
    }
  }
  mark(at, out_outputs, count, NEEDED);
  for (const iq_node *node = graph->last; node; node = node->previous) {
    bool is_read = marks_of(at, node->outputs, node->output_count) & NEEDED;
    if (is_cached(node) && !is_read) {
      at->split->body_outputs[count] = SIZE_MAX;
      out_outputs[count++] = node->outputs[0];
    }
    bool reads = (is_read || is_cached(node)) && !reads_shape(node);
    mark(at, node->inputs, node->input_count, reads ? NEEDED : 0);
  }
  for (size_t id = 0; id < graph->value_count; id++) {
    at->marks[id] &= (uint16_t)~NEEDED;
  }
  mark(at, out_outputs, count, NEEDED);
  return count;
}

static iq_status *take_parts(splitter *at) {
  const iq_graph *graph = at->graph;
  iq_decoder_split *split = at->split;
  const size_t most_outputs = graph->output_count + graph->input_count;
  iq_value **inputs = allocate(at, graph->value_count, sizeof *inputs);
  iq_value **outputs = allocate(at, most_outputs, sizeof *outputs);
  split->grows = allocate(at, graph->input_count, sizeof *split->grows);
  split->body_outputs = allocate(at, most_outputs, sizeof *split->body_outputs);
  split->echoes = allocate(at, graph->output_count, sizeof *split->echoes);
  if (!inputs || !outputs || !split->grows || !split->body_outputs || !split->echoes ||
      !start_marking(at)) {
    return iq_out_of_memory();
  }
  mark_masks(at);
  mark_prelude(at);
  size_t output_count = find_body_outputs(at, outputs);
  size_t input_count = find_body_inputs(at, inputs);
  split->body_inputs = allocate(at, input_count, sizeof *split->body_inputs);
  if (!split->body_inputs) {
    return iq_out_of_memory();
  }
  for (size_t i = 0; i < input_count; i++) {
    split->body_inputs[i] = hand_over(at, inputs[i]);
  }
  iq_values handed = {at->tensors + graph->input_count, split->tensor_count - graph->input_count};
  IQ_TRY(handed.count
             ? extract(at, (iq_values){at->tensors, graph->input_count}, handed, &split->prelude)
             : NULL);
  return extract(at, (iq_values){inputs, input_count}, (iq_values){outputs, output_count},
                 &split->body);
}

iq_status *iq_decoder_split_make(iq_graph *graph, iq_decoder_split *out_split) {
  *out_split =
      (iq_decoder_split){.input_count = graph->input_count, .tensor_count = graph->input_count};
  splitter at = {graph, out_split};
  bool is_decoder = false;
  IQ_FOR_EACH_NODE (node, graph) {
    is_decoder = is_decoder || iq_node_is(node, "inferq.Variable");
  }
  IQ_TRY(is_decoder ? take_variables(&at) : NULL);
  IQ_TRY(iq_fuse_cached_attention(graph, out_split->start));
  is_decoder = out_split->variable_count > 0;
  IQ_FOR_EACH_NODE (node, graph) {
    is_decoder = is_decoder || is_cached(node);
  }
  return is_decoder ? take_parts(&at) : NULL;
}

void iq_decoder_split_free(iq_decoder_split *split) {
  iq_graph_release(split->start);
  iq_graph_release(split->prelude);
  iq_graph_release(split->body);
  iq_arena_free(&split->arena);
}
