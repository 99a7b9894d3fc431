// Takes requests through a program on the CPU.
#pragma once

#include "devices/plan/program.h"

void iq_program_run(iq_program *program, iq_run *const *runs, size_t count);
size_t iq_program_lockstep_limit(const iq_program *program, const iq_view *inputs);
