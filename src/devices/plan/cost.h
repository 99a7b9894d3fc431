// The cost rule: whether a step computes a value wherever it needs it, or stores it first.
//
// Going up from a step, each value learns how often its average element is asked for. Slices that
// divide a value ask for each element once, and the three of a stencil three times. A value is
// stored once computing it and its users again would cost as much as storing it. What a step
// repeats is therefore bounded by a constant, however many stages there are.
#pragma once

#include "devices/plan/expression.h"

// For a value whose users have all been placed. A view's or a Concat's recipe has no steps.
bool iq_storing_pays(const iq_value_plan *plan, const iq_recipe *recipe);

// Tells the operands of a node that is deferred what is asked of them.
void iq_pass_on_reads(iq_program *program, const iq_node *node, const iq_recipe *recipe);

// While binding: whether to copy a value, with `out_inner` innermost, before a part of it is taken.
// Many columns are read sooner by one transposition than each by itself.
bool iq_transposing_pays(const iq_program *program, const iq_value *value,
                         const iq_expression *expression, const iq_shape *part, int *out_inner);
