// Descriptions of memory, and the one allocator.
#include <stdlib.h>
#include <string.h>

#include "base/os/memory.h"
#include "compat.h"

enum {
  ALIGNMENT = 64,         // what programs get from ONNX Runtime's allocator
  ALLOCATOR_VERSION = 18, // has Reserve, and none of the optional members after it
  FIRST_VERSION_WITH_STATISTICS = 23,
};

static const char device_name[] = "Cpu";

static iq_ort_status *create_info(const char *name, int allocator_type, int id, int memory_type,
                                  iq_ort_memory_info **out_info) {
  if (strcmp(name, device_name) != 0) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "inferq has no memory called \"%s\"; use \"%s\"",
                        name, device_name);
  }
  *out_info = malloc(sizeof **out_info);
  if (!*out_info) {
    return iq_ort_out_of_memory();
  }
  **out_info = (iq_ort_memory_info){allocator_type, id, memory_type};
  return NULL;
}

static iq_ort_status *create_cpu_info(int allocator_type, int memory_type,
                                      iq_ort_memory_info **out_info) {
  return create_info(device_name, allocator_type, 0, memory_type, out_info);
}

// A program may give main memory a name of its own, which is not kept.
static iq_ort_status *create_detailed_info(const char *name, int device_type, uint32_t vendor,
                                           int32_t id, int memory_type, size_t alignment,
                                           int allocator_type, iq_ort_memory_info **out_info) {
  (void)vendor, (void)memory_type, (void)alignment;
  if (device_type != IQ_ORT_DEVICE_CPU) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT,
                        "\"%s\" is not main memory, which is all that inferq takes", name);
  }
  return create_info(device_name, allocator_type, id, IQ_ORT_MEMORY_DEFAULT, out_info);
}

static void release_info(iq_ort_memory_info *info) {
  free(info);
}

static iq_ort_status *compare(const iq_ort_memory_info *first, const iq_ort_memory_info *second,
                              int *out_difference) {
  *out_difference = memcmp(first, second, sizeof *first) == 0 ? 0 : -1;
  return NULL;
}

static iq_ort_status *get_name(const iq_ort_memory_info *info, const char **out_name) {
  (void)info;
  *out_name = device_name;
  return NULL;
}

static iq_ort_status *get_id(const iq_ort_memory_info *info, int *out_id) {
  *out_id = info->id;
  return NULL;
}

static iq_ort_status *get_memory_type(const iq_ort_memory_info *info, int *out_type) {
  *out_type = info->memory_type;
  return NULL;
}

static iq_ort_status *get_allocator_type(const iq_ort_memory_info *info, int *out_type) {
  *out_type = info->allocator_type;
  return NULL;
}

static void get_device_type(const iq_ort_memory_info *info, int *out_type) {
  (void)info;
  *out_type = IQ_ORT_DEVICE_CPU;
}

static int get_device_memory_type(const iq_ort_memory_info *info) {
  (void)info;
  return IQ_ORT_MEMORY_DEFAULT;
}

// Main memory has none.
static uint32_t get_vendor(const iq_ort_memory_info *info) {
  (void)info;
  return 0;
}

const iq_ort_memory_info iq_ort_heap_info = {IQ_ORT_ALLOCATOR_DEVICE, 0, IQ_ORT_MEMORY_DEFAULT};

static void *heap_allocate(iq_ort_allocator *allocator, size_t size) {
  (void)allocator;
  return size ? iq_aligned_allocate(ALIGNMENT, size) : NULL;
}

static void heap_free(iq_ort_allocator *allocator, void *memory) {
  (void)allocator;
  iq_aligned_free(memory);
}

static const iq_ort_memory_info *heap_info(const iq_ort_allocator *allocator) {
  (void)allocator;
  return &iq_ort_heap_info;
}

iq_ort_allocator iq_ort_heap = {ALLOCATOR_VERSION, heap_allocate, heap_free, heap_info,
                                heap_allocate};

static iq_ort_status *get_allocator(iq_ort_allocator **out_allocator) {
  *out_allocator = &iq_ort_heap;
  return NULL;
}

static iq_ort_status *create_allocator(const iq_ort_session *session,
                                       const iq_ort_memory_info *info,
                                       iq_ort_allocator **out_allocator) {
  (void)session, (void)info;
  return get_allocator(out_allocator);
}

static void release_allocator(iq_ort_allocator *allocator) {
  (void)allocator;
}

iq_ort_status *iq_ort_allocate(iq_ort_allocator *allocator, size_t size, void **out_memory) {
  *out_memory = size ? allocator->Alloc(allocator, size) : NULL;
  return *out_memory || !size ? NULL : iq_ort_out_of_memory();
}

iq_ort_status *iq_ort_copy_text(iq_ort_allocator *allocator, const char *text, char **out_copy) {
  size_t size = strlen(text) + 1;
  *out_copy = allocator->Alloc(allocator, size);
  if (!*out_copy) {
    return iq_ort_out_of_memory();
  }
  memcpy(*out_copy, text, size);
  return NULL;
}

iq_ort_status *iq_ort_replace_text(char **kept, const char *text) {
  char *copy = text ? strdup(text) : NULL;
  if (text && !copy) {
    return iq_ort_out_of_memory();
  }
  free(*kept);
  *kept = copy;
  return NULL;
}

static iq_ort_status *free_memory(iq_ort_allocator *allocator, void *memory) {
  allocator->Free(allocator, memory);
  return NULL;
}

static iq_ort_status *get_allocator_info(const iq_ort_allocator *allocator,
                                         const iq_ort_memory_info **out_info) {
  *out_info = allocator->Info(allocator);
  return NULL;
}

static iq_ort_status *get_statistics(const iq_ort_allocator *allocator, iq_ort_pairs **out_pairs) {
  return allocator->version >= FIRST_VERSION_WITH_STATISTICS && allocator->GetStats
             ? allocator->GetStats(allocator, out_pairs)
             : iq_ort_pairs_create(NULL, out_pairs);
}

void iq_ort_fill_memory(iq_ort_api *api) {
  api->CreateMemoryInfo = create_info;
  api->CreateCpuMemoryInfo = create_cpu_info;
  api->CreateMemoryInfo_V2 = create_detailed_info;
  api->ReleaseMemoryInfo = release_info;
  api->CompareMemoryInfo = compare;
  api->MemoryInfoGetName = get_name;
  api->MemoryInfoGetId = get_id;
  api->MemoryInfoGetMemType = get_memory_type;
  api->MemoryInfoGetType = get_allocator_type;
  api->MemoryInfoGetDeviceType = get_device_type;
  api->MemoryInfoGetDeviceMemType = get_device_memory_type;
  api->MemoryInfoGetVendorId = get_vendor;
  api->GetAllocatorWithDefaultOptions = get_allocator;
  api->CreateAllocator = create_allocator;
  api->ReleaseAllocator = release_allocator;
  api->AllocatorAlloc = iq_ort_allocate;
  api->AllocatorFree = free_memory;
  api->AllocatorGetInfo = get_allocator_info;
  api->AllocatorGetStats = get_statistics;
}
