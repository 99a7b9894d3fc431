// Splits one step of a request over the idle workers of the process's pool.
#pragma once

#include <stddef.h>

// At least 1, and constant for the life of the process.
int iq_pool_size(void);

// How many threads a parallel_for would get now, the caller included: from 1 to `limit`.
int iq_parallel_width(int limit);

// `slot` is below `limit`, and no two tasks that run at once have the same. The caller's is 0.
typedef void iq_task_function(void *context, size_t index, int slot);

// Runs tasks 0 to count - 1 on the caller and on up to limit - 1 idle workers, and returns when all
// are done. Each slot starts on its own contiguous share, so that successive steps find their data
// in cache, and then takes from the others. Never waits for a worker to arrive, and never
// allocates.
void iq_parallel_for(int limit, size_t count, iq_task_function *task, void *context);

// The same for tasks that need working memory. The caller brings its own, and each helper has
// `scratch_bytes` of its thread's at iq_helper_scratch. A helper that cannot get them takes no
// task.
void iq_parallel_for_with_scratch(int limit, size_t count, size_t scratch_bytes,
                                  iq_task_function *task, void *context);

// For a task whose slot is not 0. Aligned to IQ_ALIGNMENT.
char *iq_helper_scratch(void);
