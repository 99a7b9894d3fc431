// The plan that a device holds for a graph: its nodes grouped into steps. It depends on no dynamic
// size, and does not change once it is made.
#pragma once

#include "base/sizes.h"
#include "graph/graph.h"

// A device keeps a program or a binding inside a struct of its own, which its steps find by this.
#define IQ_CONTAINER_OF(pointer, type, field) ((type *)((char *)(pointer)-offsetof(type, field)))

typedef struct iq_program iq_program;
typedef struct iq_binding iq_binding;
typedef struct iq_step iq_step;

// Turns a step into actions for the binding's shapes.
typedef iq_status *iq_bind_function(iq_binding *binding, const iq_step *step);

struct iq_step {
  const char *kind;
  iq_bind_function *bind;
  const iq_node *node; // the main one; null for a step that hands over a value
  const void *plan;    // for `bind`
  iq_value **reads;    // the values whose elements it needs
  size_t read_count;
  iq_value *result;
  iq_type arithmetic;
  const char *note;
  bool takes_a_home; // it stores its result with iq_store_rows
  size_t position;   // it runs once the nodes below this number have their shapes
  size_t index;
  iq_value *first_release; // of the values that no later step reads
  iq_step *next;
};

// A value that no step stores is deferred: each step that reads it works it out from the values
// behind it. That is how views cost nothing and chains of elementwise nodes fuse.
typedef struct iq_value_plan {
  bool is_early;    // known from the shapes alone, and computed while binding
  bool is_observed; // computed by a step, and needed for a later shape
  bool is_shared;   // read by several steps
  int depth;        // of the deferred nodes between it and its reader
  float reads;      // how often its average element is asked for
  float waste;      // what those nodes spend on computing elements again, in passes over them
  iq_step *last_reader;
  iq_value *next_release;
  const iq_port *port; // the first output that it is
  const iq_node *home; // a Concat in whose result its step writes it
} iq_value_plan;

// Nodes whose shapes can all be known at once, and their steps. The next segment's shapes depend on
// this one's results.
typedef struct iq_segment {
  const iq_node *first_node;
  const iq_node *end_node;
  const iq_step *first_step;
  const iq_step *end_step;
  struct iq_segment *next;
} iq_segment;

struct iq_expression;
struct iq_recipe;
struct iq_strided;

// What differs between the devices that share these plans.
typedef struct iq_target {
  // Gives steps to the nodes that are neither early nor to be deferred.
  iq_status *(*take_nodes)(iq_program *program);
  iq_status *(*add_map)(iq_binding *binding, const struct iq_expression *expression,
                        const struct iq_strided *to);

  // The rest may be null.
  // Whether the device cannot compute a node, which must then follow from the shapes.
  bool (*lacks)(const iq_node *node);
  // For the elementwise nodes that have no formula.
  bool (*find_recipe)(const iq_program *program, const iq_node *node, struct iq_recipe *out_recipe);
  // For the nodes that are left over.
  iq_bind_function *bind_other;
  // Calls iq_write_part for each input of a Concat whose parts interleave in `to`.
  iq_status *(*write_interleaved)(iq_binding *binding, const iq_node *concat, int axis,
                                  const struct iq_strided *to);
} iq_target;

struct iq_program {
  const iq_target *target;
  iq_graph *graph;       // its node ids are their positions
  iq_value_plan *values; // by id
  iq_step **node_steps;  // by id: the step that the node is part of, if any
  iq_step *first_step;
  size_t step_count;
  iq_segment first_segment;
  // The inputs that shapes depend on are then early, and a binding serves only their elements.
  bool keys_on_inputs;
};

static inline iq_value_plan *iq_plan_of(const iq_program *program, const iq_value *value) {
  return &program->values[value->id];
}

static inline bool iq_is_shape_input(const iq_node *node, size_t index) {
  return index < 32 && (node->op->shape_inputs & IQ_INPUT_BIT(index)) && node->inputs[index];
}

// The first stage of lowering: makes the values' plans, and finds the early and the observed ones.
iq_status *iq_program_find_early(iq_program *program);

// Fills in everything about the steps, from the graph.
iq_status *iq_program_lower(iq_program *program);
