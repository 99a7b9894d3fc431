// Arenas, and the allocator that an environment shares. They are checked and have no effect: all
// sessions already share the engine's memory.
#include <stdlib.h>
#include <string.h>

#include "compat.h"

struct iq_ort_arena_options {
  char unused;
};

static iq_ort_status *allocate_options(iq_ort_arena_options **out_options) {
  *out_options = malloc(sizeof **out_options);
  return *out_options ? NULL : iq_ort_out_of_memory();
}

static iq_ort_status *create_options(size_t limit, int strategy, int first_bytes, int dead_bytes,
                                     iq_ort_arena_options **out_options) {
  (void)limit;
  if (strategy < -1 || strategy > 1 || first_bytes < -1 || dead_bytes < -1) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT,
                        "an arena's strategy must be 0 or 1, and its sizes at least 0; -1 stands "
                        "for the default");
  }
  return allocate_options(out_options);
}

static iq_ort_status *check_key(const char *key) {
  static const char *const known[] = {"max_mem",
                                      "arena_extend_strategy",
                                      "initial_chunk_size_bytes",
                                      "max_dead_bytes_per_chunk",
                                      "initial_growth_chunk_size_bytes",
                                      "max_power_of_two_extend_bytes",
                                      "use_cuda_mempool",
                                      "cuda_mempool_release_threshold",
                                      "cuda_mempool_bytes_to_keep_on_shrink"};
  for (size_t i = 0; i < IQ_ORT_COUNT_OF(known); i++) {
    if (strcmp(key, known[i]) == 0) {
      return NULL;
    }
  }
  return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "an arena has no setting \"%s\"", key);
}

static iq_ort_status *create_options_by_key(const char *const *keys, const size_t *values,
                                            size_t count, iq_ort_arena_options **out_options) {
  (void)values;
  for (size_t i = 0; i < count; i++) {
    IQ_ORT_TRY(check_key(keys[i]));
  }
  return allocate_options(out_options);
}

static void release_options(iq_ort_arena_options *options) {
  free(options);
}

static iq_ort_status *share(iq_ort_environment *environment, iq_ort_allocator *allocator) {
  if (!allocator) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "the allocator is null");
  }
  environment->shared_allocator = allocator;
  return NULL;
}

static iq_ort_status *share_heap(iq_ort_environment *environment, const iq_ort_memory_info *memory,
                                 const iq_ort_arena_options *options) {
  (void)options;
  return memory ? share(environment, &iq_ort_heap)
                : iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "the description of memory is null");
}

static iq_ort_status *share_for_provider(iq_ort_environment *environment, const char *provider,
                                         const iq_ort_memory_info *memory,
                                         const iq_ort_arena_options *options,
                                         const char *const *keys, const char *const *values,
                                         size_t count) {
  (void)keys, (void)values, (void)count;
  return strcmp(provider, IQ_ORT_PROVIDER) == 0
             ? share_heap(environment, memory, options)
             : iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "inferq has no allocator for %s", provider);
}

static iq_ort_status *stop_sharing(iq_ort_environment *environment,
                                   const iq_ort_memory_info *memory) {
  (void)memory;
  return atomic_exchange(&environment->shared_allocator, NULL)
             ? NULL
             : iq_ort_error(IQ_ORT_INVALID_ARGUMENT,
                            "No allocator for this device has been registered for sharing.");
}

static iq_ort_status *get_shared(iq_ort_environment *environment, const iq_ort_memory_info *memory,
                                 iq_ort_allocator **out_allocator) {
  (void)memory;
  iq_ort_allocator *shared = environment->shared_allocator;
  *out_allocator = shared ? shared : &iq_ort_heap;
  return NULL;
}

void iq_ort_fill_arenas(iq_ort_api *api) {
  api->CreateArenaCfg = create_options;
  api->CreateArenaCfgV2 = create_options_by_key;
  api->ReleaseArenaCfg = release_options;
  api->CreateAndRegisterAllocator = share_heap;
  api->CreateAndRegisterAllocatorV2 = share_for_provider;
  api->RegisterAllocator = share;
  api->UnregisterAllocator = stop_sharing;
  api->GetSharedAllocator = get_shared;
}
