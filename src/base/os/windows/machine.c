#include "base/os/machine.h"

#include <stdatomic.h>

#include "base/os/thread.h"
#include "base/os/windows/api.h"
#include "base/sizes.h"

enum {
  WHOLE_RATE = 10000 // of all the machine's processors
};

// A mask that the user or a job has set lies within one group. 0 if there is none.
static int count_chosen(void) {
  DWORD_PTR own = 0;
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
  return own == all ? 0 : __builtin_popcountll(own);
}

int iq_machine_cpus(void) {
  const int64_t all = GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION job = {0};
  QueryInformationJobObject(NULL, JobObjectCpuRateControlInformation, &job, sizeof job, NULL);
  // Of a least and a most rate, the most is the upper half.
  int64_t rate = !(job.ControlFlags & JOB_OBJECT_CPU_RATE_CONTROL_ENABLE)      ? WHOLE_RATE
                 : job.ControlFlags & JOB_OBJECT_CPU_RATE_CONTROL_MIN_MAX_RATE ? HIWORD(job.CpuRate)
                 : job.ControlFlags & JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP     ? job.CpuRate
                                                                               : WHOLE_RATE;
  int chosen = count_chosen();
  return (int)iq_max(iq_min(chosen ? chosen : all, iq_divide_up(all * rate, WHOLE_RATE)), 1);
}

static int64_t physical_bytes;

// Wine answers with zeros while another thread is asking.
static void measure_physical_bytes(void) {
  MEMORYSTATUSEX machine = {sizeof machine};
  physical_bytes = GlobalMemoryStatusEx(&machine) ? (int64_t)machine.ullTotalPhys : INT64_MAX;
}

int64_t iq_machine_memory(void) {
  static iq_once once;
  iq_call_once(&once, measure_physical_bytes);
  int64_t bytes = physical_bytes;
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION job = {0};
  QueryInformationJobObject(NULL, JobObjectExtendedLimitInformation, &job, sizeof job, NULL);
  if (job.BasicLimitInformation.LimitFlags & JOB_OBJECT_LIMIT_PROCESS_MEMORY) {
    bytes = iq_min(bytes, (int64_t)job.ProcessMemoryLimit);
  }
  if (job.BasicLimitInformation.LimitFlags & JOB_OBJECT_LIMIT_JOB_MEMORY) {
    bytes = iq_min(bytes, (int64_t)job.JobMemoryLimit);
  }
  return bytes;
}

// Windows 10 would keep all threads in the process's first group, of at most 64 processors.
void iq_windows_place_thread(HANDLE thread) {
  static atomic_uint placed;
  if (GetActiveProcessorGroupCount() < 2 || count_chosen()) {
    return;
  }
  DWORD place = atomic_fetch_add(&placed, 1) % GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
  for (WORD group = 0; group < GetActiveProcessorGroupCount(); group++) {
    DWORD count = GetActiveProcessorCount(group);
    if (place < count) {
      SetThreadGroupAffinity(thread, &(GROUP_AFFINITY){UINT64_MAX >> (64 - count), group}, NULL);
      return;
    }
    place -= count;
  }
}
