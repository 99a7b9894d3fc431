// The helper lives in a job that ends with its last handle, and so with the parent. The link is the
// parent's id and then its handles, of which the helper takes copies: none is ever inheritable.
#include "base/os/process.h"

#include <stdlib.h>

#include "base/os/handle.h"
#include "base/os/windows/api.h"

// A child's handles. Of those that are signalled, a wait reports the first.
enum {
  DISMISSED,
  READY,
  PROCESS,
  JOB
};

enum {
  END_MILLISECONDS = 1000,
  KILLED = 137,
  // From here on, an exit code is the number of an exception.
  FIRST_EXCEPTION = 0x40000000,
};

static HANDLE ready_event;

int iq_process_id(void) {
  return (int)GetCurrentProcessId();
}

static HANDLE handle_of(const iq_child *child, int which) {
  return iq_native_handle(child->handles[which]);
}

static bool start_in_job(const char *program, const char *arguments, iq_child *child) {
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits = {
      {.LimitFlags =
           JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION}};
  wchar_t path[IQ_PATH_BYTES];
  wchar_t line[IQ_PATH_BYTES];
  PROCESS_INFORMATION started;
  if (!iq_windows_path(program, path) || !iq_path_to_native(arguments, line)) {
    return false;
  }
  // With a hidden console of its own, it gets no Ctrl-C and shows no window.
  if (!SetInformationJobObject(handle_of(child, JOB), JobObjectExtendedLimitInformation, &limits,
                               sizeof limits) ||
      !CreateProcessW(path, line, NULL, NULL, FALSE, CREATE_SUSPENDED | CREATE_NO_WINDOW, NULL,
                      NULL, &(STARTUPINFOW){sizeof(STARTUPINFOW)}, &started)) {
    return iq_windows_failure();
  }
  child->id = (int)started.dwProcessId;
  child->handles[PROCESS] = iq_windows_handle(started.hProcess);
  bool is_held =
      AssignProcessToJobObject(handle_of(child, JOB), started.hProcess) || iq_windows_failure();
  if (is_held) {
    ResumeThread(started.hThread);
  } else {
    TerminateProcess(started.hProcess, KILLED);
  }
  CloseHandle(started.hThread);
  return is_held;
}

static void close_handles(const iq_child *child) {
  for (int i = 0; i <= JOB; i++) {
    iq_handle_close(child->handles[i]);
  }
}

bool iq_child_start(const char *program, const char *version, const char *name,
                    const iq_handle passed[IQ_MOST_PASSED], iq_child *out_child) {
  iq_child child = {0,
                    {iq_windows_handle(CreateEventW(NULL, TRUE, FALSE, NULL)),
                     iq_windows_handle(CreateEventW(NULL, TRUE, FALSE, NULL)), IQ_NO_HANDLE,
                     iq_windows_handle(CreateJobObjectW(NULL, NULL))}};
  // The name is only shown, so it ends before anything that would need quoting.
  char arguments[IQ_PATH_BYTES];
  snprintf(arguments, sizeof arguments, "\"%s\" %s %d,%d,%d,%d,%d \"%.*s\"", iq_path_name(program),
           version, iq_process_id(), child.handles[READY], passed[0], passed[1], passed[2],
           (int)strcspn(name, "\"\\"), name);
  if (child.handles[DISMISSED] == IQ_NO_HANDLE || child.handles[READY] == IQ_NO_HANDLE ||
      child.handles[JOB] == IQ_NO_HANDLE || !start_in_job(program, arguments, &child)) {
    close_handles(&child);
    return false;
  }
  *out_child = child;
  return true;
}

static DWORD await_news(const iq_child *child, DWORD milliseconds) {
  HANDLE handles[] = {handle_of(child, DISMISSED), handle_of(child, READY),
                      handle_of(child, PROCESS)};
  return WaitForMultipleObjects(PROCESS + 1, handles, FALSE, milliseconds);
}

bool iq_child_has_news(const iq_child *child, int milliseconds) {
  return await_news(child, (DWORD)milliseconds) != WAIT_TIMEOUT;
}

bool iq_child_take_readiness(const iq_child *child) {
  return await_news(child, 0) == WAIT_OBJECT_0 + READY && ResetEvent(handle_of(child, READY));
}

void iq_child_dismiss(const iq_child *child) {
  SetEvent(handle_of(child, DISMISSED));
}

iq_ending iq_child_end(const iq_child *child) {
  iq_ending ending = {"ended"};
  DWORD code = 0;
  const bool had_ended = WaitForSingleObject(handle_of(child, PROCESS), 0) == WAIT_OBJECT_0;
  TerminateJobObject(handle_of(child, JOB), KILLED);
  WaitForSingleObject(handle_of(child, PROCESS), END_MILLISECONDS);
  if (had_ended && GetExitCodeProcess(handle_of(child, PROCESS), &code)) {
    snprintf(ending.text, sizeof ending.text,
             code >= FIRST_EXCEPTION ? "crashed with the exception 0x%08lX"
                                     : "exited with status %lu",
             code);
  }
  return ending;
}

void iq_child_close(iq_child *child) {
  if (child->id) {
    close_handles(child);
  }
  child->id = 0;
}

bool iq_parent_attach(const char *link, iq_handle out_passed[IQ_MOST_PASSED]) {
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
  char *rest = NULL;
  HANDLE parent = OpenProcess(PROCESS_DUP_HANDLE, FALSE, strtoul(link, &rest, 10));
  if (!parent) {
    return false;
  }
  bool has_all = true;
  for (int i = -1; has_all && i < IQ_MOST_PASSED; i++) {
    iq_handle theirs = *rest == ',' ? strtol(rest + 1, &rest, 10) : 0;
    HANDLE own = NULL;
    has_all = theirs == IQ_NO_HANDLE ||
              DuplicateHandle(parent, iq_native_handle(theirs), GetCurrentProcess(), &own, 0, FALSE,
                              DUPLICATE_SAME_ACCESS);
    if (i < 0) {
      ready_event = own;
    } else {
      out_passed[i] = iq_windows_handle(own);
    }
  }
  CloseHandle(parent);
  return has_all;
}

// Dismissal ends the job.
void iq_parent_await_dismissal(void) {
  if (SetEvent(ready_event)) {
    Sleep(INFINITE);
  }
}

// ExitProcess would still call each library.
void iq_process_exit(int status) {
  TerminateProcess(GetCurrentProcess(), (UINT)status);
  __builtin_unreachable();
}
