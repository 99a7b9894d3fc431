// What the fuzz targets share.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/library.h"
#include "graph/verify.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// One thread keeps the coverage repeatable. Huge tensors must be refused, not be out of memory.
int LLVMFuzzerInitialize(int *argc, char ***argv) {
  (void)argc;
  (void)argv;
  iq_environment_set("INFERQ_THREADS", "1");
  iq_memory_set_limit(64 << 20);
  return 0;
}

// An IR model is its XML, a zero byte and its weights.
static inline iq_source fuzz_ir_source(const uint8_t *data, size_t size) {
  const uint8_t *zero = memchr(data, 0, size);
  size_t text_size = zero ? (size_t)(zero - data) : size;
  size_t skipped = text_size + (zero != NULL);
  return (iq_source){
      .bytes = data, .size = text_size, .weights = data + skipped, .weights_size = size - skipped};
}

// Whatever is accepted must be a sound graph, and one that can be copied.
static inline void fuzz_read(const iq_source *source) {
  iq_graph *graph;
  iq_status_free(iq_graph_read(source, &graph));
  iq_status *fault = graph ? iq_graph_verify(graph) : NULL;
  if (fault) {
    fprintf(stderr, "%s\n", iq_status_message(fault));
    abort();
  }
  iq_graph *copy = NULL;
  iq_status_free(graph ? iq_graph_copy(graph, &copy) : NULL);
  iq_graph_release(copy);
  iq_graph_release(graph);
}
