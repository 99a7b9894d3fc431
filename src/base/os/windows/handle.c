#include "base/os/handle.h"

#include "base/os/windows/api.h"

void iq_handle_close(iq_handle handle) {
  if (handle != IQ_NO_HANDLE) {
    CloseHandle(iq_native_handle(handle));
  }
}

iq_handle iq_handle_open(const char *path, iq_file_facts *out_facts) {
  iq_handle handle = iq_windows_open(path, GENERIC_READ, 0);
  if (handle != IQ_NO_HANDLE && !iq_windows_facts(handle, out_facts)) {
    iq_handle_close(handle);
    return IQ_NO_HANDLE;
  }
  return handle;
}

// Windows does not let a file be replaced while anybody has it open.
iq_handle iq_handle_keep_file(const char *path, iq_file_facts *out_facts) {
  iq_handle file = iq_handle_open(path, out_facts);
  if (file == IQ_NO_HANDLE) {
    return file;
  }
  size_t size = out_facts->kind == IQ_REGULAR_FILE ? out_facts->size : 0;
  const void *bytes = size ? iq_handle_map(file, size) : "";
  iq_handle kept = bytes ? iq_handle_keep_bytes(bytes, size, &(iq_file_facts){0}) : IQ_NO_HANDLE;
  if (bytes && size) {
    iq_handle_unmap(bytes, size);
  }
  iq_handle_close(file);
  return kept;
}

iq_handle iq_handle_keep_bytes(const void *bytes, size_t size, iq_file_facts *out_facts) {
  *out_facts = (iq_file_facts){IQ_REGULAR_FILE, .size = size};
  const uint64_t room = size + 1; // a section cannot be empty
  HANDLE section = CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE,
                                      (DWORD)(room >> 32), (DWORD)room, NULL);
  void *copy = section ? MapViewOfFile(section, FILE_MAP_WRITE, 0, 0, 0) : NULL;
  if (!copy) {
    iq_windows_failure();
    if (section) {
      CloseHandle(section);
    }
    return IQ_NO_HANDLE;
  }
  memcpy(copy, bytes, size);
  UnmapViewOfFile(copy);
  return iq_windows_handle(section);
}

bool iq_handle_is_intact(iq_handle kept, const iq_file_facts *facts) {
  (void)kept, (void)facts;
  return true;
}

// What was kept is a section already.
const void *iq_handle_map(iq_handle handle, size_t size) {
  HANDLE given = iq_native_handle(handle);
  HANDLE section = CreateFileMappingW(given, NULL, PAGE_READONLY, 0, 0, NULL);
  section = !section && GetLastError() == ERROR_INVALID_HANDLE ? given : section;
  const void *bytes = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, size) : NULL;
  if (!bytes) {
    iq_windows_failure();
  }
  if (section && section != given) {
    CloseHandle(section);
  }
  return bytes;
}

void iq_handle_unmap(const void *bytes, size_t size) {
  (void)size;
  UnmapViewOfFile(bytes);
}

iq_handle iq_notifier_open(size_t count) {
  return iq_windows_handle(CreateEventW(NULL, FALSE, count > 0, NULL));
}

void iq_notifier_raise(iq_handle notifier) {
  SetEvent(iq_native_handle(notifier));
}

iq_handle iq_notifier_renew(iq_handle inherited) {
  return inherited;
}
