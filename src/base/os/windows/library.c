#include "base/os/library.h"

#include <stdlib.h>
#include <wchar.h>

#include "base/os/thread.h"
#include "base/os/windows/api.h"

static char own_file[IQ_PATH_BYTES];
static _Thread_local char load_error[1024];

// From then on the module stays loaded.
HMODULE iq_windows_own_module(void) {
  HMODULE module = NULL;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     (const wchar_t *)own_file, &module);
  return module;
}

static void find_own_file(void) {
  wchar_t path[IQ_PATH_BYTES];
  DWORD length = GetModuleFileNameW(iq_windows_own_module(), path, IQ_PATH_BYTES);
  if (length == 0 || length == IQ_PATH_BYTES || !iq_path_from_windows(path, own_file)) {
    own_file[0] = '\0';
  }
}

const char *iq_own_file(void) {
  static iq_once once;
  iq_call_once(&once, find_own_file);
  return own_file;
}

static void note_failure(const char *path, DWORD error) {
  wchar_t wide[256] = L"";
  char reason[3 * 256] = "";
  FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL, error, 0, wide,
                 256, NULL);
  WideCharToMultiByte(CP_UTF8, 0, wide, (int)wcscspn(wide, L".\r\n"), reason, sizeof reason - 1,
                      NULL, NULL);
  snprintf(load_error, sizeof load_error, "%s: %s", path, reason);
}

// Its own needs are sought beside it and in the system's folders, and never in the working one.
void *iq_dynamic_load(const char *path) {
  const bool is_bare = iq_path_name(path) == path;
  wchar_t wide[IQ_PATH_BYTES];
  HMODULE library = NULL;
  if (is_bare ? iq_path_to_native(path, wide) : iq_windows_path(path, wide)) {
    library = LoadLibraryExW(wide, NULL,
                             LOAD_LIBRARY_SEARCH_DEFAULT_DIRS |
                                 (is_bare ? 0 : LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR));
  }
  if (!library) {
    note_failure(path, GetLastError());
  }
  return library;
}

void iq_dynamic_preload(const char *path) {
  iq_dynamic_load(path);
}

const char *iq_dynamic_needed(const void *bytes, size_t size, const char *prefix) {
  (void)bytes, (void)size, (void)prefix;
  return NULL;
}

const char *iq_dynamic_error(void) {
  return load_error;
}

void *iq_dynamic_symbol(void *library, const char *name) {
  return (void *)GetProcAddress(library, name);
}

// getenv would give the ANSI code page. Each distinct value is converted once, and kept.
const char *iq_environment_paths(const char *name) {
  static iq_mutex lock;
  static struct known {
    struct known *older;
    char text[];
  } * newest;
  wchar_t wide_name[IQ_PATH_BYTES];
  const wchar_t *wide = iq_path_to_native(name, wide_name) ? _wgetenv(wide_name) : NULL;
  int size = wide ? WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL) : 0;
  struct known *fresh = size > 0 ? malloc(sizeof *fresh + (size_t)size) : NULL;
  if (!fresh) {
    return NULL;
  }
  WideCharToMultiByte(CP_UTF8, 0, wide, -1, fresh->text, size, NULL, NULL);
  iq_mutex_lock(&lock);
  struct known *found = newest;
  while (found && strcmp(found->text, fresh->text) != 0) {
    found = found->older;
  }
  if (found) {
    free(fresh);
  } else {
    fresh->older = newest;
    found = newest = fresh;
  }
  iq_mutex_unlock(&lock);
  return found->text;
}

void iq_environment_set(const char *name, const char *value) {
  wchar_t wide_name[IQ_PATH_BYTES];
  wchar_t wide_value[IQ_PATH_BYTES];
  if (iq_path_to_native(name, wide_name) && iq_path_to_native(value, wide_value)) {
    _wputenv_s(wide_name, wide_value);
  }
}
