// A CUDA module around another, which INFERQ_TEST_GPU names. It counts, and misbehaves when a
// request's first input is one of these numbers. On a real GPU the faults are real.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define FAULTY_STRAYS INT64_C(0x5afe00000001)  // a kernel reads an address that is not mapped
#define FAULTY_REFUSES INT64_C(0x5afe00000002) // a call fails, and does no harm
#define FAULTY_DAWDLES INT64_C(0x5aff00000000) // plus the length of a loop for one thread

// The symbol faulty_counts.
typedef struct faulty_tally {
  atomic_long graphs; // these two are alive now
  atomic_long allocations;
  atomic_long replays;
  atomic_long launches;
  // Transfers from this address are counted.
  _Atomic(const void *) watched;
  atomic_long watched_transfers;
} faulty_tally;
