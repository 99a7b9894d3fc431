#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

test_path test_temporary_file(void) {
  test_path path = {"/tmp/inferq-test-XXXXXX"};
  assert_int_equal(close(mkstemp(path.text)), 0);
  return path;
}

bool test_remove_folder(const char *path) {
  return rmdir(path) == 0;
}

int64_t test_resident_bytes(void) {
  char text[128];
  FILE *file = fopen("/proc/self/statm", "re");
  assert_non_null(file);
  assert_non_null(fgets(text, sizeof text, file));
  fclose(file);
  char *end = NULL;
  int64_t resident = strtoll(text + strcspn(text, " "), &end, 10);
  // The system drops and reloads pages of files, such as code, as it pleases.
  return (resident - strtoll(end, NULL, 10)) * sysconf(_SC_PAGESIZE);
}

bool test_is_mapped(void *address) {
  unsigned char resident;
  return mincore(address, 1, &resident) == 0;
}

static void count_name(const char *name, void *count) {
  *(size_t *)count += name[0] != '.';
}

static size_t count_names(const char *folder) {
  size_t count = 0;
  assert_true(iq_folder_list(folder, count_name, &count));
  return count;
}

size_t test_thread_count(void) {
  return count_names("/proc/self/task");
}

size_t test_handle_count(void) {
  return count_names("/proc/self/fd");
}

bool test_has_remains_of_helpers(void) {
  FILE *maps = fopen("/proc/self/maps", "re");
  assert_non_null(maps);
  bool found = false;
  for (char line[512]; fgets(line, sizeof line, maps);) {
    found = found || strstr(line, "memfd:inferq");
  }
  fclose(maps);
  return found || waitpid(-1, NULL, WNOHANG) >= 0;
}

uint64_t test_affinity(void) {
  cpu_set_t set;
  uint64_t first = 0;
  assert_int_equal(sched_getaffinity(0, sizeof set, &set), 0);
  memcpy(&first, &set, sizeof first);
  return first;
}

uint64_t test_take_notifications(iq_handle notifier, int milliseconds) {
  uint64_t count = 0;
  if (poll(&(struct pollfd){notifier, POLLIN}, 1, milliseconds) == 1) {
    assert_int_equal(read(notifier, &count, sizeof count), sizeof count);
  }
  return count;
}

void test_signal(int process, test_deed deed) {
  kill(process, (const int[]){SIGSTOP, SIGCONT, SIGTERM, SIGKILL}[deed]);
}

intptr_t test_start_self(const char *argument) {
  pid_t child = 0;
  assert_int_equal(posix_spawn(&child, "/proc/self/exe", NULL, NULL,
                               (char *[]){"test", (char *)argument, NULL}, environ),
                   0);
  return child;
}

int test_await_exit(intptr_t child) {
  int status = 0;
  assert_int_equal(waitpid((pid_t)child, &status, 0), child);
  return status;
}
