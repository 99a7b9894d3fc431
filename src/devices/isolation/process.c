#include "devices/isolation/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/own_file.h"
#include "parallel/pool.h"

enum {
  END_LOOKS = 1000, // a millisecond apart
  PASSED_COUNT = IQ_HELPER_DESCRIPTOR_END - IQ_HELPER_SOCKET,
};

// ---- Finding the program ----

static bool look_in(const char *folder, size_t length, const char *below, char *out_path) {
  return folder[0] == '/' &&
         snprintf(out_path, PATH_MAX, "%.*s/%s" IQ_HELPER_NAME, (int)length, folder, below) <
             PATH_MAX &&
         access(out_path, X_OK) == 0;
}

iq_status *iq_process_find_program(char *out_path) {
  const char *given = secure_getenv("INFERQ_HELPER");
  if (given && *given) {
    return realpath(given, out_path)
               ? NULL
               : iq_error(IQ_NOT_FOUND, "INFERQ_HELPER is %s: %s", given, strerror(errno));
  }
  const char *own_file = iq_own_file();
  const char *slash = strrchr(own_file, '/');
  size_t own_length = slash ? (size_t)(slash - own_file) : 0;
  bool found = look_in(own_file, own_length, "", out_path) ||
               look_in(own_file, own_length, "../bin/", out_path);
  for (const char *folders = secure_getenv("PATH"); !found && folders && *folders;) {
    size_t length = strcspn(folders, ":");
    found = look_in(folders, length, "", out_path);
    folders += length + (folders[length] == ':');
  }
  return found ? NULL
               : iq_error(IQ_NOT_FOUND,
                          "cannot find the program " IQ_HELPER_NAME "; put it beside %s or on the "
                          "PATH, or give its path in INFERQ_HELPER",
                          own_file);
}

// ---- Starting ----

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
    copies[count] = fcntl(passed[count], F_DUPFD_CLOEXEC, IQ_HELPER_DESCRIPTOR_END);
    error = copies[count] < 0 ? errno
                              : posix_spawn_file_actions_adddup2(&actions, copies[count],
                                                                 IQ_HELPER_SOCKET + count);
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

iq_status *iq_process_start(const char *program, const char *name, int channel,
                            const iq_kept_source *source, iq_process *out_process) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return iq_error(IQ_SYSTEM_ERROR, "cannot make a socket for the helper: %s", strerror(errno));
  }
  char parent[sizeof "-2147483648"];
  snprintf(parent, sizeof parent, "%d", (int)getpid());
  char version[] = IQ_HELPER_VERSION;
  char *arguments[] = {(char *)program, version, parent, (char *)name, NULL};
  int passed[PASSED_COUNT] = {ends[1], channel, source->model.descriptor,
                              source->weights.descriptor};
  pid_t id = 0;
  int error = spawn(arguments, passed, &id);
  close(ends[1]);
  if (error) {
    close(ends[0]);
    return iq_error(IQ_SYSTEM_ERROR, "cannot start %s: %s", program, strerror(error));
  }
  *out_process = (iq_process){id, ends[0]};
  return NULL;
}

// ---- Ending ----

static void *reap(void *id) {
  waitpid((pid_t)(intptr_t)id, NULL, 0);
  return NULL;
}

iq_ending iq_process_end(pid_t id) {
  int state = 0;
  // If the program collects every child itself, the id may be free again and must not be killed.
  pid_t found = waitpid(id, &state, WNOHANG);
  for (int looks = 0; found == 0 && looks < END_LOOKS; looks++) {
    kill(id, SIGKILL);
    nanosleep(&(struct timespec){0, 1000000}, NULL);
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
