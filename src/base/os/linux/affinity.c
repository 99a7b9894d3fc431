// Linux keeps a mask for each thread and none for the process. With OMP_PROC_BIND and its
// relatives, an OpenMP runtime pins the main thread to its first place, and GNU's does so as it is
// loaded. Only that runtime then knows the mask that the process was given: it made its places from
// it.
#include "base/os/linux/affinity.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
  MAX_CPUS = sizeof(iq_cpu_mask) * CHAR_BIT
};

// Functions of OpenMP 4.5.
typedef struct openmp {
  int (*get_proc_bind)(void); // 0 if it does not bind
  int (*get_num_places)(void);
  int (*get_place_num_procs)(int place);
  void (*get_place_proc_ids)(int place, int *ids);
} openmp;

static bool binding_is_requested(void) {
  return getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY") ||
         getenv("KMP_AFFINITY");
}

static void add_place(const openmp *runtime, int place, iq_cpu_mask *mask) {
  int ids[MAX_CPUS];
  int count = runtime->get_place_num_procs(place);
  if (count > 0 && count <= MAX_CPUS) {
    runtime->get_place_proc_ids(place, ids);
    for (int i = 0; i < count; i++) {
      CPU_SET_S((size_t)ids[i], sizeof *mask, mask->sets);
    }
  }
}

// A mask other than the first place is the program's own choice, and stays.
static bool widen_to_places(const openmp *runtime, iq_cpu_mask *mask) {
  int count = runtime->get_proc_bind() ? runtime->get_num_places() : 0;
  if (count == 0) {
    return false;
  }
  iq_cpu_mask first = {0};
  add_place(runtime, 0, &first);
  bool is_pinned = CPU_EQUAL_S(sizeof first, first.sets, mask->sets);
  for (int place = 1; is_pinned && place < count; place++) {
    add_place(runtime, place, mask);
  }
  return is_pinned;
}

static bool ask_library(const char *path, iq_cpu_mask *mask) {
  void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (!library) {
    return false;
  }
  openmp runtime = {dlsym(library, "omp_get_proc_bind"), dlsym(library, "omp_get_num_places"),
                    dlsym(library, "omp_get_place_num_procs"),
                    dlsym(library, "omp_get_place_proc_ids")};
  iq_cpu_mask callers;
  bool widened = false;
  if (runtime.get_proc_bind && runtime.get_num_places && runtime.get_place_num_procs &&
      runtime.get_place_proc_ids && sched_getaffinity(0, sizeof callers, callers.sets) == 0) {
    widened = widen_to_places(&runtime, mask);
    // LLVM's and Intel's runtimes pin a thread that asks.
    sched_setaffinity(0, sizeof callers, callers.sets);
  }
  dlclose(library);
  return widened;
}

typedef struct search {
  int skipped;
  char path[PATH_MAX];
} search;

// Wheels bring copies under names such as libgomp-e985bcbb.so.1, which dlsym alone does not find.
static int find_runtime(struct dl_phdr_info *object, size_t size, void *context) {
  (void)size;
  search *wanted = context;
  const char *slash = strrchr(object->dlpi_name, '/');
  const char *name = slash ? slash + 1 : object->dlpi_name;
  bool is_runtime = strstr(name, "libgomp") || strstr(name, "libomp") || strstr(name, "libiomp");
  return is_runtime && wanted->skipped-- == 0 &&
         snprintf(wanted->path, PATH_MAX, "%s", object->dlpi_name) < PATH_MAX;
}

bool iq_process_affinity(iq_cpu_mask *out_mask) {
  if (sched_getaffinity(getpid(), sizeof *out_mask, out_mask->sets) != 0) {
    return false;
  }
  bool may_be_pinned = binding_is_requested() && CPU_COUNT_S(sizeof *out_mask, out_mask->sets) <
                                                     sysconf(_SC_NPROCESSORS_ONLN);
  // One at a time, because dlopen within dl_iterate_phdr may deadlock.
  for (int number = 0; may_be_pinned; number++) {
    search wanted = {number};
    may_be_pinned = dl_iterate_phdr(find_runtime, &wanted) && !ask_library(wanted.path, out_mask);
  }
  return true;
}
