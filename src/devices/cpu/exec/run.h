// Takes requests through a program on the CPU.
#pragma once

#include "devices/device.h"

void iq_cpu_run(iq_executable *executable, iq_run *const *runs, size_t count);
size_t iq_cpu_lockstep_limit(const iq_executable *executable, const iq_view *inputs);
