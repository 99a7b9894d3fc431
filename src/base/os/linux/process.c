// The two sides share a socket, which carries one byte when the helper is ready and is closed when
// either ends. The link is the parent's id and the number of descriptors passed.
#include "base/os/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os/clock.h"
#include "base/os/handle.h"
#include "base/os/thread.h"

enum {
  END_LOOKS = 1000, // a millisecond apart
  SOCKET = 3,       // the helper's descriptor, which those that are passed follow
  PASSED_COUNT = 1 + IQ_MOST_PASSED,
  FIRST_UNUSED = SOCKET + PASSED_COUNT,
};

int iq_process_id(void) {
  return getpid();
}

// Returns an error number. In its own group, the helper gets none of the terminal's signals.
static int spawn_with(const posix_spawn_file_actions_t *actions, char *const *arguments,
                      pid_t *out_id) {
  posix_spawnattr_t attributes;
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
  int error = posix_spawn(out_id, arguments[0], actions, &attributes, arguments, environ);
  posix_spawnattr_destroy(&attributes);
  return error;
}

// Each descriptor passes by way of a high number, so that none is overwritten before its turn.
static int spawn(char *const *arguments, const int *passed, pid_t *out_id) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int copies[PASSED_COUNT];
  int count = 0;
  int error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  for (; !error && count < PASSED_COUNT && passed[count] >= 0; count++) {
    copies[count] = fcntl(passed[count], F_DUPFD_CLOEXEC, FIRST_UNUSED);
    error = copies[count] < 0
                ? errno
                : posix_spawn_file_actions_adddup2(&actions, copies[count], SOCKET + count);
  }
  error = error ? error : spawn_with(&actions, arguments, out_id);
  while (count-- > 0) {
    if (copies[count] >= 0) {
      close(copies[count]);
    }
  }
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

bool iq_child_start(const char *program, const char *version, const char *name,
                    const iq_handle passed[IQ_MOST_PASSED], iq_child *out_child) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return false;
  }
  int all[PASSED_COUNT] = {ends[1]};
  memcpy(all + 1, passed, IQ_MOST_PASSED * sizeof *passed);
  int count = 0;
  while (count < IQ_MOST_PASSED && passed[count] != IQ_NO_HANDLE) {
    count++;
  }
  char link[2 * sizeof "-2147483648"];
  snprintf(link, sizeof link, "%d,%d", (int)getpid(), count);
  pid_t id = 0;
  errno = spawn((char *[]){(char *)program, (char *)version, link, (char *)name, NULL}, all, &id);
  iq_handle_close(ends[1]);
  if (errno) {
    iq_handle_close(ends[0]);
    return false;
  }
  *out_child = (iq_child){id, {ends[0]}};
  return true;
}

bool iq_child_has_news(const iq_child *child, int milliseconds) {
  return poll(&(struct pollfd){child->handles[0], POLLIN}, 1, milliseconds) > 0;
}

bool iq_child_take_readiness(const iq_child *child) {
  return read(child->handles[0], &(char){0}, 1) == 1;
}

void iq_child_dismiss(const iq_child *child) {
  shutdown(child->handles[0], SHUT_RDWR);
}

static void *reap(void *id) {
  waitpid((pid_t)(intptr_t)id, NULL, 0);
  return NULL;
}

// One that is stuck in a driver is left to a thread of its own.
iq_ending iq_child_end(const iq_child *child) {
  const pid_t id = child->id;
  int state = 0;
  // If the program collects every child itself, the id may be free again and must not be killed.
  pid_t found = waitpid(id, &state, WNOHANG);
  for (int looks = 0; found == 0 && looks < END_LOOKS; looks++) {
    kill(id, SIGKILL);
    iq_sleep(IQ_SECOND / 1000);
    found = waitpid(id, &state, WNOHANG);
  }
  iq_ending ending = {"ended"};
  if (found == 0) {
    iq_thread_start("inferq-reaper", reap,
                    (void *)(intptr_t)id); // NOLINT(performance-no-int-to-ptr)
  } else if (found > 0 && WIFSIGNALED(state)) {
    snprintf(ending.text, sizeof ending.text, "was killed by signal %d (%s)", WTERMSIG(state),
             strsignal(WTERMSIG(state)));
  } else if (found > 0) {
    snprintf(ending.text, sizeof ending.text, "exited with status %d", WEXITSTATUS(state));
  }
  return ending;
}

void iq_child_close(iq_child *child) {
  if (child->id) {
    close(child->handles[0]);
  }
  child->id = 0;
}

bool iq_parent_attach(const char *link, iq_handle out_passed[IQ_MOST_PASSED]) {
  // Unlike the socket's end, this also ends a helper that is stopped or still loading.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  char *rest = NULL;
  if (getppid() != strtol(link, &rest, 10) || *rest != ',') {
    return false;
  }
  const int count = (int)strtol(rest + 1, NULL, 10);
  // It keeps nothing else that the parent had open, and passes nothing on to a child of its own.
  syscall(SYS_close_range, SOCKET + 1 + count, ~0U, 0);
  for (int i = 0; i < PASSED_COUNT; i++) {
    fcntl(SOCKET + i, F_SETFD, FD_CLOEXEC);
  }
  for (int i = 0; i < IQ_MOST_PASSED; i++) {
    out_passed[i] = i < count ? SOCKET + 1 + i : IQ_NO_HANDLE;
  }
  return true;
}

void iq_parent_await_dismissal(void) {
  char byte = 0;
  if (write(SOCKET, &byte, 1) == 1) {
    while (read(SOCKET, &byte, 1) < 0 && errno == EINTR) {
    }
  }
}

void iq_process_exit(int status) {
  _exit(status);
}
