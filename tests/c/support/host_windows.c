#include "base/os/windows/api.h"

#include <process.h>
#include <psapi.h>
#include <stdlib.h>
#include <tlhelp32.h>

#include "base/os/library.h"
#include "support.h"

int setenv(const char *name, const char *value, int replaces) {
  return replaces || !getenv(name) ? _putenv_s(name, value) : 0;
}

int unsetenv(const char *name) {
  return _putenv_s(name, "");
}

test_path test_temporary_file(void) {
  char folder[MAX_PATH];
  char path[MAX_PATH];
  test_path made;
  assert_true(GetTempPathA(sizeof folder, folder) && GetTempFileNameA(folder, "iq", 0, path));
  snprintf(made.text, sizeof made.text, "%s", path);
  return made;
}

bool test_remove_folder(const char *path) {
  wchar_t wide[IQ_PATH_BYTES];
  return iq_windows_path(path, wide) && RemoveDirectoryW(wide);
}

int64_t test_resident_bytes(void) {
  PROCESS_MEMORY_COUNTERS counts;
  assert_true(GetProcessMemoryInfo(GetCurrentProcess(), &counts, sizeof counts));
  return (int64_t)counts.WorkingSetSize;
}

bool test_is_mapped(void *address) {
  MEMORY_BASIC_INFORMATION region;
  return VirtualQuery(address, &region, sizeof region) && region.State == MEM_COMMIT;
}

// The system's own pool comes and goes, and its threads have no names.
size_t test_thread_count(void) {
  HANDLE all = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
  THREADENTRY32 thread = {sizeof thread};
  size_t count = 0;
  for (BOOL more = Thread32First(all, &thread); more; more = Thread32Next(all, &thread)) {
    count += thread.th32OwnerProcessID == GetCurrentProcessId() &&
             strstr(iq_thread_name_of((int)thread.th32ThreadID).text, "inferq");
  }
  CloseHandle(all);
  return count;
}

// Wine's GetProcessHandleCount gives 0.
size_t test_handle_count(void) {
  size_t count = 0;
  for (iq_handle handle = 4; handle < 4096; handle += 4) {
    count += GetHandleInformation(iq_native_handle(handle), &(DWORD){0}) != 0;
  }
  return count;
}

bool test_has_remains_of_helpers(void) {
  return false;
}

uint64_t test_affinity(void) {
  GROUP_AFFINITY affinity;
  assert_true(GetThreadGroupAffinity(GetCurrentThread(), &affinity));
  return affinity.Mask;
}

uint64_t test_take_notifications(iq_handle notifier, int milliseconds) {
  return WaitForSingleObject(iq_native_handle(notifier), (DWORD)milliseconds) == WAIT_OBJECT_0;
}

void test_signal(int process, test_deed deed) {
  HANDLE handle = OpenProcess(PROCESS_ALL_ACCESS, FALSE, (DWORD)process);
  if (!handle) {
    return;
  }
  if (deed >= TEST_TERMINATE) {
    TerminateProcess(handle, 9);
  } else {
    void *function = (void *)GetProcAddress(
        GetModuleHandleW(L"ntdll"), deed == TEST_STOP ? "NtSuspendProcess" : "NtResumeProcess");
    ((LONG(*)(HANDLE))function)(handle);
  }
  CloseHandle(handle);
}

// On a busy machine, Wine now and then fails to create a process.
intptr_t test_start_self(const char *argument) {
  intptr_t child = -1;
  for (int attempt = 0; child == -1 && attempt < 3; attempt++) {
    child = _spawnl(_P_NOWAIT, iq_own_file(), "test", argument, NULL);
    if (child == -1) {
      print_message("a process did not start: error %lu\n", GetLastError());
    }
  }
  assert_int_not_equal(child, -1);
  return child;
}

int test_await_exit(intptr_t child) {
  int status = -1;
  _cwait(&status, child, 0);
  return status;
}
