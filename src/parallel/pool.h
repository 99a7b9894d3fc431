// The process's workers, as the scheduler of whole requests sees them.
#pragma once

#include "parallel/parallel.h"

#include <stdbool.h>

// Starts the workers unless they are running, as is needed again after a fork. Returns how many
// there are, which is below iq_pool_size only if the system refuses threads.
int iq_pool_start(void);

// Says how many requests are waiting. While any are, workers call `serve` and help nobody. Calls
// must not overlap.
void iq_pool_set_backlog(size_t count, void (*serve)(void));

// Wakes a sleeping worker for each waiting request that no spinning worker will take.
void iq_pool_wake(void);

// Between these two the calling thread counts as a busy worker. They nest.
void iq_pool_enter(void);
void iq_pool_leave(void);
