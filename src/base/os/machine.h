// How much of the machine the process may use.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The CPUs that it may run on, but no more than its cgroup's or its job's quota, rounded up.
int iq_machine_cpus(void);

// The machine's memory, or the cgroup's or the job's limit if that is less.
int64_t iq_machine_memory(void);

// AArch64's, about which only the system may ask the processor.
bool iq_machine_has_dot_products(void);
