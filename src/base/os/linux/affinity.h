// Which CPUs the process may use.
#pragma once

#include <sched.h>
#include <stdbool.h>

// Room for 8,192 CPUs, the most that Linux can be built for.
typedef struct iq_cpu_mask {
  cpu_set_t sets[8];
} iq_cpu_mask;

// The main thread's mask, since the caller may be a thread that was pinned to one CPU. If OpenMP
// has pinned the main thread, the CPUs of all of OpenMP's places.
bool iq_process_affinity(iq_cpu_mask *out_mask);
