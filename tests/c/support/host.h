// What the tests ask of the system, beyond what the engine does. See host_linux.c and
// host_windows.c.
#pragma once

#include "base/os/path.h"

#ifdef _WIN32
#define TEST_ON_WINDOWS true
int setenv(const char *name, const char *value, int replaces);
int unsetenv(const char *name);
#else
#define TEST_ON_WINDOWS false
#endif

typedef struct test_path {
  char text[256];
} test_path;

// A new, empty file.
test_path test_temporary_file(void);

bool test_remove_folder(const char *path);

// On Linux, not counting mapped files.
int64_t test_resident_bytes(void);
bool test_is_mapped(void *address);
size_t test_thread_count(void);
size_t test_handle_count(void);

// Whether a child or shared memory is left. On Windows, each would show as a handle instead.
bool test_has_remains_of_helpers(void);

// The first 64 CPUs of the calling thread's.
uint64_t test_affinity(void);

// Waits for a queue's descriptor and resets it. Returns how often it was raised, as far as it
// tells.
uint64_t test_take_notifications(iq_handle notifier, int milliseconds);

typedef enum test_deed {
  TEST_STOP,
  TEST_CONTINUE,
  TEST_TERMINATE,
  TEST_KILL,
} test_deed;

// The process may have ended.
void test_signal(int process, test_deed deed);

// Starts this program again with one argument. The second waits for it, and returns its status.
intptr_t test_start_self(const char *argument);
int test_await_exit(intptr_t child);
