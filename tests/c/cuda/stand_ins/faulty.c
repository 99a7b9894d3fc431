#include "faulty.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

// Here it is filled in when the module is loaded.
#define iq_cuda_module declared_constant
#include "devices/cuda/module.h"
#undef iq_cuda_module

enum {
  MOST_STREAMS = 256,
  ALIGNMENT = 256,
};

IQ_API iq_gpu_module iq_cuda_module;
IQ_API faulty_tally faulty_counts;

static const iq_gpu_module *inner;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// A stream's newest upload, which alone ends right after the fault.
typedef struct noted {
  iq_gpu_stream *stream;
  iq_gpu_launch upload;
} noted;

static noted *notes_of(iq_gpu_stream *stream) {
  static noted all[MOST_STREAMS];
  pthread_mutex_lock(&lock);
  noted *found = all;
  while (found->stream && found->stream != stream) {
    found++;
  }
  found->stream = stream;
  pthread_mutex_unlock(&lock);
  return found;
}

static const iq_gpu_error *launch_work(iq_gpu_stream *stream, const iq_gpu_launch *launch) {
  faulty_counts.launches++;
  faulty_counts.watched_transfers +=
      launch->kind == IQ_GPU_TRANSFER && launch->operands[0] == faulty_counts.watched;
  if (launch->kind == IQ_GPU_TRANSFER && launch->count % ALIGNMENT == sizeof(iq_gpu_fault)) {
    notes_of(stream)->upload = *launch;
  }
  return inner->launch(stream, launch);
}

// In a batch, a fault need not be first. It is erased, lest it be found in a later run's padding.
static int64_t take_command(int64_t *values) {
  int64_t command = values[0];
  for (size_t i = 0; i < ALIGNMENT / sizeof *values; i++) {
    if (values[i] == FAULTY_STRAYS || values[i] == FAULTY_REFUSES) {
      command = values[i];
      values[i] = 0;
    }
  }
  return command;
}

static const iq_gpu_error *mark(iq_gpu_stream *stream) {
  static const iq_gpu_error refusal = {IQ_SYSTEM_ERROR, "the driver refused"};
  iq_gpu_launch upload = notes_of(stream)->upload;
  int64_t value = take_command(upload.operands[0]);
  if (value == FAULTY_STRAYS) {
    upload.operands[0] = (void *)4096; // NOLINT(performance-no-int-to-ptr)
    inner->launch(stream, &upload);
  } else if (value >> 32 == FAULTY_DAWDLES >> 32) {
    void *input = upload.operands[IQ_GPU_RESULT];
    iq_gpu_walk walk = {0, 1, .types = {IQ_I64, [IQ_GPU_RESULT] = IQ_I64},
                        .columns = (uint32_t)value};
    inner->launch(
        stream,
        &(iq_gpu_launch){{input, [IQ_GPU_RESULT] = input}, 1, IQ_GPU_RUNNING_SUM, .walk = walk});
  }
  return value == FAULTY_REFUSES ? &refusal : inner->mark(stream);
}

static const iq_gpu_error *allocate(iq_gpu *gpu, iq_gpu_memory where, size_t bytes,
                                    void **out_data) {
  const iq_gpu_error *error = inner->allocate(gpu, where, bytes, out_data);
  faulty_counts.allocations += !error;
  return error;
}

static void free_memory(iq_gpu *gpu, iq_gpu_memory where, void *data) {
  faulty_counts.allocations--;
  inner->free(gpu, where, data);
}

static const iq_gpu_error *end_graph(iq_gpu_stream *stream, iq_gpu_graph **out_graph) {
  const iq_gpu_error *error = inner->end_graph(stream, out_graph);
  faulty_counts.graphs += !error;
  return error;
}

static const iq_gpu_error *replay(iq_gpu_stream *stream, iq_gpu_graph *graph) {
  faulty_counts.replays++;
  return inner->replay(stream, graph);
}

static void release_graph(iq_gpu_stream *stream, iq_gpu_graph *graph) {
  faulty_counts.graphs--;
  inner->release_graph(stream, graph);
}

__attribute__((constructor)) static void wrap(void) {
  inner = dlsym(dlopen(getenv("INFERQ_TEST_GPU"), RTLD_NOW), "iq_cuda_module");
  iq_cuda_module = *inner;
  iq_cuda_module.launch = launch_work;
  iq_cuda_module.mark = mark;
  iq_cuda_module.allocate = allocate;
  iq_cuda_module.free = free_memory;
  iq_cuda_module.end_graph = end_graph;
  iq_cuda_module.replay = replay;
  iq_cuda_module.release_graph = release_graph;
}
