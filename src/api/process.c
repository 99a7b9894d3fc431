#include "base/memory/buffer.h"
#include "base/memory/workspace.h"
#include "inferq.h"
#include "parallel/parallel.h"

const char *iq_version(void) {
  return IQ_VERSION;
}

int iq_thread_count(void) {
  return iq_pool_size();
}

size_t iq_memory_held(void) {
  return iq_buffer_held();
}

size_t iq_memory_limit(void) {
  return iq_buffer_limit();
}

void iq_memory_set_limit(size_t bytes) {
  iq_buffer_set_limit(bytes);
  iq_workspaces_trim();
  iq_buffer_trim();
}
