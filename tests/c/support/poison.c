// The linker sends the engine's calls here: see CMakeLists.txt.
#include "poison.h"

#include <stdatomic.h>
#include <string.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
void *__real_iq_buffer_allocate(size_t bytes);
void *__wrap_iq_buffer_allocate(size_t bytes);
char *__real_iq_workspace_reserve(size_t bytes, size_t kept_bytes);
char *__wrap_iq_workspace_reserve(size_t bytes, size_t kept_bytes);

static atomic_int poison = TEST_NO_POISON;

void test_poison_with(int byte) {
  poison = byte;
}

static char *fill(char *memory, size_t begin, size_t end) {
  int byte = poison;
  if (memory && byte != TEST_NO_POISON && begin < end) {
    memset(memory + begin, byte, end - begin);
  }
  return memory;
}

void *__wrap_iq_buffer_allocate(size_t bytes) {
  return fill(__real_iq_buffer_allocate(bytes), 0, bytes);
}

char *__wrap_iq_workspace_reserve(size_t bytes, size_t kept_bytes) {
  return fill(__real_iq_workspace_reserve(bytes, kept_bytes), kept_bytes, bytes);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
