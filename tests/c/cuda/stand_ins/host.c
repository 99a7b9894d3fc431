// A CUDA module that needs no GPU. It runs the real kernels' element functions, and plain loops for
// the libraries, on a thread for each stream. Like a GPU, it is spoilt for good by a stray address.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "devices/cuda/module.h"
#include "host_kernels.h"

enum {
  ALIGNMENT = 256,
  MOST_BYTES = 1 << 30,
};

typedef struct allocation {
  char *data;
  size_t bytes;
  struct allocation *next;
} allocation;

struct iq_gpu {
  pthread_mutex_t lock;
  allocation *allocations;
  atomic_bool is_spoilt;
};

struct iq_gpu_graph {
  iq_gpu_launch *launches;
  size_t count;
};

struct iq_gpu_stream {
  iq_gpu_graph queued;
  iq_gpu_graph running;
  iq_gpu_graph *recording;
  bool has_thread;
  pthread_t thread;
  atomic_bool is_working;
};

static iq_gpu only = {PTHREAD_MUTEX_INITIALIZER};

static const iq_gpu_error *sticky_error(void) {
  static const iq_gpu_error stray = {IQ_SYSTEM_ERROR, "an illegal memory access was encountered"};
  return atomic_load(&only.is_spoilt) ? &stray : NULL;
}

static const iq_gpu_error *check(iq_gpu_stream *stream, bool *out_is_done) {
  *out_is_done = !atomic_load(&stream->is_working);
  return sticky_error();
}

static const iq_gpu_error *open_gpu(int number, iq_gpu **out_gpu) {
  static const iq_gpu_error absent = {IQ_INVALID_ARGUMENT, "the last GPU is 0"};
  *out_gpu = &only;
  return number == 0 ? NULL : &absent;
}

// No library of its own goes away at exit.
static void close_module(void) {}

static const iq_gpu_error *pin(iq_gpu *gpu, void *data, size_t bytes) {
  allocation *added = malloc(sizeof *added);
  pthread_mutex_lock(&gpu->lock);
  *added = (allocation){data, bytes, gpu->allocations};
  gpu->allocations = added;
  pthread_mutex_unlock(&gpu->lock);
  return NULL;
}

static const iq_gpu_error *allocate(iq_gpu *gpu, iq_gpu_memory where, size_t bytes,
                                    void **out_data) {
  static const iq_gpu_error full = {IQ_OUT_OF_MEMORY, "the GPU's memory is full"};
  (void)where;
  if (bytes > MOST_BYTES || posix_memalign(out_data, ALIGNMENT, bytes) != 0) {
    return &full;
  }
  // NaN, for whatever is read before it is written.
  return pin(gpu, memset(*out_data, 0xff, bytes), bytes);
}

static allocation **link_to(const char *address) {
  allocation **link = &only.allocations;
  while (*link && (uintptr_t)address - (uintptr_t)(*link)->data >= (*link)->bytes) {
    link = &(*link)->next;
  }
  return link;
}

static void unpin(iq_gpu *gpu, void *data) {
  pthread_mutex_lock(&gpu->lock);
  allocation **link = link_to(data);
  allocation *found = *link;
  *link = found->next;
  pthread_mutex_unlock(&gpu->lock);
  free(found);
}

static void free_memory(iq_gpu *gpu, iq_gpu_memory where, void *data) {
  (void)where;
  unpin(gpu, data);
  free(data);
}

static const iq_gpu_error *upload(iq_gpu *gpu, void *to, const void *from, size_t bytes) {
  (void)gpu;
  memcpy(to, from, bytes);
  return NULL;
}

static const iq_gpu_error *create_stream(iq_gpu *gpu, iq_gpu_stream **out_stream) {
  (void)gpu;
  *out_stream = calloc(1, sizeof **out_stream);
  return NULL;
}

static void join(iq_gpu_stream *stream) {
  if (stream->has_thread) {
    pthread_join(stream->thread, NULL);
  }
  stream->has_thread = false;
  free(stream->running.launches);
}

static void release_stream(iq_gpu_stream *stream) {
  if (stream) {
    join(stream);
    free(stream->queued.launches);
    free(stream);
  }
}

static const iq_gpu_error *launch_work(iq_gpu_stream *stream, const iq_gpu_launch *launch) {
  iq_gpu_graph *list = stream->recording ? stream->recording : &stream->queued;
  list->launches =
      realloc(list->launches, (list->count + 1) * sizeof *launch); // NOLINT(bugprone-*)
  list->launches[list->count++] = *launch;
  return sticky_error();
}

static const iq_gpu_error *begin_graph(iq_gpu_stream *stream) {
  stream->recording = calloc(1, sizeof *stream->recording);
  return NULL;
}

static const iq_gpu_error *end_graph(iq_gpu_stream *stream, iq_gpu_graph **out_graph) {
  *out_graph = stream->recording;
  stream->recording = NULL;
  return NULL;
}

static const iq_gpu_error *replay(iq_gpu_stream *stream, iq_gpu_graph *graph) {
  for (size_t i = 0; i < graph->count; i++) {
    launch_work(stream, &graph->launches[i]);
  }
  return sticky_error();
}

static void release_graph(iq_gpu_stream *stream, iq_gpu_graph *graph) {
  (void)stream;
  free(graph->launches);
  free(graph);
}

static void *run(void *argument) {
  iq_gpu_stream *stream = argument;
  for (size_t i = 0; i < stream->running.count; i++) {
    const iq_gpu_launch *launch = &stream->running.launches[i];
    pthread_mutex_lock(&only.lock);
    for (int j = 0; j < IQ_GPU_OPERANDS; j++) {
      if (launch->operands[j] && !*link_to(launch->operands[j])) {
        atomic_store(&only.is_spoilt, true);
      }
    }
    pthread_mutex_unlock(&only.lock);
    if (sticky_error()) {
      return NULL;
    }
    host_run_kernel(launch);
  }
  atomic_store(&stream->is_working, false);
  return NULL;
}

static const iq_gpu_error *mark(iq_gpu_stream *stream) {
  join(stream);
  stream->running = stream->queued;
  stream->queued = (iq_gpu_graph){0};
  atomic_store(&stream->is_working, true);
  stream->has_thread = pthread_create(&stream->thread, NULL, run, stream) == 0;
  return NULL;
}

const iq_gpu_module iq_cuda_module = {IQ_GPU_MODULE_VERSION,
                                      open_gpu,
                                      close_module,
                                      allocate,
                                      free_memory,
                                      pin,
                                      unpin,
                                      upload,
                                      create_stream,
                                      release_stream,
                                      launch_work,
                                      begin_graph,
                                      end_graph,
                                      replay,
                                      release_graph,
                                      mark,
                                      check};
