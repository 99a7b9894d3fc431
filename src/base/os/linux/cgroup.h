// The tightest limits on the process's cgroup and its ancestors, or INT64_MAX for none. The
// arguments are the paths of /proc/self/cgroup and mountinfo.
#pragma once

#include <stdint.h>

// In whole CPUs, rounded up.
int64_t iq_cgroup_cpu_limit(const char *cgroup_path, const char *mountinfo_path);

int64_t iq_cgroup_memory_limit(const char *cgroup_path, const char *mountinfo_path);
