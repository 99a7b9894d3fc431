// How many threads the process can keep running, and how much memory it can use.
#pragma once

#include <stdint.h>

enum {
  IQ_MAX_THREADS = 1024
};

// INFERQ_THREADS if it is a positive number, else what the system allows. From 1 to IQ_MAX_THREADS.
int iq_cpu_count(void);

// INFERQ_MEMORY_LIMIT if it is a positive number of bytes, which may end in K, M or G, else what
// the system allows.
int64_t iq_memory_allowance(void);
