// How many threads the process can keep running, and how much memory it can use.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// INFERQ_THREADS if it is a positive number, else the smaller of the affinity mask and the cgroup
// quota. From 1 to IQ_MAX_THREADS.
int iq_cpu_count(void);

enum {
  IQ_MAX_THREADS = 1024
};

// The tightest quota on the process's cgroup and its ancestors, in whole CPUs rounded up, or
// IQ_MAX_THREADS for none. The arguments are the paths of /proc/self/cgroup and mountinfo.
int iq_cgroup_cpu_limit(const char *cgroup_path, const char *mountinfo_path);

// INFERQ_MEMORY_LIMIT if it is a positive number of bytes, which may end in K, M or G, else the
// smaller of the machine's memory and the cgroup's limit.
int64_t iq_memory_allowance(void);

// Like iq_cgroup_cpu_limit, in bytes, or INT64_MAX for none.
int64_t iq_cgroup_memory_limit(const char *cgroup_path, const char *mountinfo_path);
