// The Windows API, and what the files of this folder share.
#pragma once

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <errno.h>

#include "base/os/path.h"

static inline HANDLE iq_native_handle(iq_handle handle) {
  return LongToHandle(handle);
}

// Sets errno from the thread's last error, and returns false.
bool iq_windows_failure(void);

// The same for a handle that is null or invalid.
iq_handle iq_windows_handle(HANDLE handle);

// An absolute path with backslashes, in the form that takes long names if it needs that.
bool iq_windows_path(const char *path, wchar_t out_path[IQ_PATH_BYTES]);

// The other way, to a path with slashes.
bool iq_path_from_windows(const wchar_t *path, char *out_path);

// Opens a file or a folder, and lets others do all with it. IQ_NO_HANDLE after a failure.
iq_handle iq_windows_open(const char *path, DWORD access, DWORD flags);
bool iq_windows_facts(iq_handle handle, iq_file_facts *out_facts);

// How long to wait for a deadline, rounded up. INFINITE for 0.
DWORD iq_milliseconds_until(int64_t deadline);

// A timer that is signalled at the deadline, and not at the next tick. Null after a failure.
HANDLE iq_windows_timer(int64_t deadline);

// Gives a new thread its processor group, on a machine that has several.
void iq_windows_place_thread(HANDLE thread);

HMODULE iq_windows_own_module(void);
