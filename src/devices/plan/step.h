// How a device takes nodes into steps while a program is compiled.
#pragma once

#include "devices/plan/program.h"

// Zeroed memory that lives as long as the program. Null if there is none.
static inline void *iq_program_allocate(iq_program *program, size_t size) {
  return iq_arena_allocate(&program->graph->arena, 1, size);
}

// A step that computes the node's first output and reads nothing yet.
iq_status *iq_step_create(iq_program *program, const iq_node *node, const char *kind,
                          iq_bind_function *bind, const void *plan, iq_step **out_step);

// The same, for a step that reads all of the node's inputs.
iq_status *iq_step_create_plain(iq_program *program, const iq_node *node, const char *kind,
                                iq_bind_function *bind);

// Accepts null for an input that is left out.
iq_status *iq_step_read(iq_program *program, iq_step *step, iq_value *value);

// The node that alone uses the value, if a step may still take it. Otherwise null.
iq_node *iq_free_user(const iq_program *program, const iq_value *value);

// Makes the step compute a later node too, and end there.
void iq_step_take(iq_program *program, iq_step *step, const iq_node *node);

// Replaces steps, of which some may be null, with one that ends where the last does. Their results
// go to each other alone.
iq_status *iq_step_join(iq_program *program, const char *kind, iq_bind_function *bind,
                        const void *plan, const iq_step *const *parts, size_t count);
