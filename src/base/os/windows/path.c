#include "base/os/path.h"

#include <ctype.h>
#include <fcntl.h>
#include <io.h>
#include <wchar.h>

#include "base/os/handle.h"
#include "base/os/windows/api.h"
#include "base/sizes.h"

#include <winioctl.h>

enum {
  // A folder's path may be only this long without the prefix.
  LONGEST_PLAIN = MAX_PATH - 13
};

// ---- Names ----

bool iq_path_to_native(const char *path, iq_native_char *out_native) {
  return MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, out_native, IQ_PATH_BYTES) ||
         iq_windows_failure();
}

bool iq_path_from_native(const iq_native_char *native, char *out_text) {
  return WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, native, -1, out_text, IQ_PATH_BYTES,
                             NULL, NULL) ||
         iq_windows_failure();
}

bool iq_windows_path(const char *path, wchar_t out_path[IQ_PATH_BYTES]) {
  static const wchar_t share_prefix[] = L"\\\\?\\UNC";
  wchar_t given[IQ_PATH_BYTES];
  if (!iq_path_to_native(path, given)) {
    return false;
  }
  const DWORD room = IQ_PATH_BYTES - IQ_COUNT_OF(share_prefix);
  DWORD length = GetFullPathNameW(given, room, out_path, NULL);
  if (length == 0 || length >= room) {
    errno = length ? ENAMETOOLONG : ENOENT;
    return false;
  }
  const bool is_share = out_path[0] == '\\';
  if (length > LONGEST_PLAIN && !(is_share && wcschr(L"?.", out_path[2]))) {
    const size_t prefix = is_share ? wcslen(share_prefix) : wcslen(L"\\\\?\\");
    wmemmove(out_path + prefix, out_path + is_share, length + 1 - is_share);
    wmemcpy(out_path, share_prefix, prefix);
  }
  return true;
}

bool iq_path_from_windows(const wchar_t *path, char *out_path) {
  const bool has_prefix = wcsncmp(path, L"\\\\?\\", 4) == 0 || wcsncmp(path, L"\\??\\", 4) == 0;
  const bool is_share = has_prefix && wcsncmp(path + 4, L"UNC\\", 4) == 0;
  const bool is_drive = has_prefix && path[4] && path[5] == ':';
  if (!iq_path_from_native(path + (is_share ? 6 : is_drive ? 4 : 0), out_path)) {
    return false;
  }
  for (char *letter = out_path; *letter; letter++) {
    *letter = *letter == '\\' || (is_share && letter == out_path) ? '/' : *letter;
  }
  return true;
}

size_t iq_path_drive_length(const char *path) {
  if (!iq_is_separator(path[0]) || !iq_is_separator(path[1])) {
    return isalpha((unsigned char)path[0]) && path[1] == ':' ? 2 : 0;
  }
  size_t length = 2 + strcspn(path + 2, IQ_PATH_SEPARATORS);
  return path[length] ? length + 1 + strcspn(path + length + 1, IQ_PATH_SEPARATORS) : length;
}

bool iq_path_is_absolute(const char *path) {
  size_t drive = iq_path_drive_length(path);
  return drive > 2 || (drive == 2 && iq_is_separator(path[2]));
}

// Windows drops dots and spaces from the end of a name, and takes a device's name with any suffix.
bool iq_name_is_ordinary(const char *name, size_t length) {
  static const char *const devices[] = {"CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"};
  size_t stem = 0;
  while (stem < length && name[stem] != '.' && name[stem] != ' ') {
    stem++;
  }
  const bool ends_at_stem =
      stem + strspn(name + stem, " ") >= length || name[stem + strspn(name + stem, " ")] == '.';
  bool is_device = stem == 4 && isdigit((unsigned char)name[3]) &&
                   (_strnicmp(name, "COM", 3) == 0 || _strnicmp(name, "LPT", 3) == 0);
  for (size_t i = 0; i < IQ_COUNT_OF(devices); i++) {
    is_device = is_device || (strlen(devices[i]) == stem && _strnicmp(name, devices[i], stem) == 0);
  }
  return !(is_device && ends_at_stem) && !memchr(name, ':', length) &&
         !(length > 0 && strchr(". ", name[length - 1]));
}

bool iq_path_make_absolute(const char *path, char *out_path) {
  wchar_t whole[IQ_PATH_BYTES];
  return iq_windows_path(path, whole) && iq_path_from_windows(whole, out_path);
}

// ---- Looking ----

iq_handle iq_windows_open(const char *path, DWORD access, DWORD flags) {
  wchar_t whole[IQ_PATH_BYTES];
  if (!iq_windows_path(path, whole)) {
    return IQ_NO_HANDLE;
  }
  return iq_windows_handle(CreateFileW(whole, access,
                                       FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                                       OPEN_EXISTING, flags | FILE_FLAG_BACKUP_SEMANTICS, NULL));
}

static uint64_t join(DWORD high, DWORD low) {
  return (uint64_t)high << 32 | low;
}

bool iq_windows_facts(iq_handle handle, iq_file_facts *out_facts) {
  BY_HANDLE_FILE_INFORMATION found;
  *out_facts = (iq_file_facts){IQ_SPECIAL_FILE};
  if (GetFileType(iq_native_handle(handle)) != FILE_TYPE_DISK) {
    return true;
  }
  if (!GetFileInformationByHandle(iq_native_handle(handle), &found)) {
    return iq_windows_failure();
  }
  *out_facts = (iq_file_facts){
      found.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? IQ_FOLDER : IQ_REGULAR_FILE,
      found.dwVolumeSerialNumber, join(found.nFileIndexHigh, found.nFileIndexLow),
      join(found.nFileSizeHigh, found.nFileSizeLow),
      join(found.ftLastWriteTime.dwHighDateTime, found.ftLastWriteTime.dwLowDateTime)};
  return true;
}

bool iq_path_facts(const char *path, iq_file_facts *out_facts) {
  iq_handle handle = iq_windows_open(path, FILE_READ_ATTRIBUTES, 0);
  bool is_there = handle != IQ_NO_HANDLE && iq_windows_facts(handle, out_facts);
  iq_handle_close(handle);
  return is_there;
}

bool iq_path_resolve(const char *path, char *out_path) {
  iq_handle handle = iq_windows_open(path, FILE_READ_ATTRIBUTES, 0);
  if (handle == IQ_NO_HANDLE) {
    return false;
  }
  wchar_t found[IQ_PATH_BYTES];
  DWORD length = GetFinalPathNameByHandleW(iq_native_handle(handle), found, IQ_PATH_BYTES, 0);
  errno = length ? ENAMETOOLONG : EIO;
  iq_handle_close(handle);
  return length > 0 && length < IQ_PATH_BYTES && iq_path_from_windows(found, out_path);
}

bool iq_path_read_link(const char *path, char *out_path) {
  // REPARSE_DATA_BUFFER, which only the driver kit declares. Offsets and lengths are in bytes.
  struct {
    ULONG tag;
    USHORT data_length, reserved, offset, length, shown_offset, shown_length;
    ULONG flags;
    wchar_t names[2 * IQ_PATH_BYTES];
  } link = {0};
  iq_handle handle = iq_windows_open(path, FILE_READ_ATTRIBUTES, FILE_FLAG_OPEN_REPARSE_POINT);
  bool is_link = handle != IQ_NO_HANDLE &&
                 DeviceIoControl(iq_native_handle(handle), FSCTL_GET_REPARSE_POINT, NULL, 0, &link,
                                 sizeof link, &(DWORD){0}, NULL) &&
                 link.tag == IO_REPARSE_TAG_SYMLINK &&
                 (size_t)link.offset + link.length < sizeof link.names;
  iq_handle_close(handle);
  if (is_link) {
    link.names[(link.offset + link.length) / 2] = '\0';
  }
  return is_link && iq_path_from_windows(link.names + link.offset / 2, out_path);
}

bool iq_path_find(const char *folder, size_t length, const char *pattern, char *out_path) {
  char whole[IQ_PATH_BYTES];
  return snprintf(whole, sizeof whole, "%.*s/%s", (int)length, folder, pattern) < IQ_PATH_BYTES &&
         iq_path_exists(whole) && iq_path_make_absolute(whole, out_path);
}

bool iq_folder_list(const char *path, void (*take)(const char *name, void *context),
                    void *context) {
  char text[IQ_PATH_BYTES + 2];
  wchar_t pattern[IQ_PATH_BYTES];
  snprintf(text, sizeof text, "%s/*", path);
  if (!iq_windows_path(text, pattern)) {
    return false;
  }
  WIN32_FIND_DATAW found;
  HANDLE search = FindFirstFileW(pattern, &found);
  if (search == INVALID_HANDLE_VALUE) {
    return iq_windows_failure();
  }
  do {
    // A name that is not Unicode gets a replacement character, and is reported when it is opened.
    WideCharToMultiByte(CP_UTF8, 0, found.cFileName, -1, text, sizeof text, NULL, NULL);
    take(text, context);
  } while (FindNextFileW(search, &found));
  bool is_whole = GetLastError() == ERROR_NO_MORE_FILES || iq_windows_failure();
  FindClose(search);
  return is_whole;
}

// ---- Changing ----

bool iq_path_rename(const char *path, const char *new_path) {
  wchar_t from[IQ_PATH_BYTES];
  wchar_t to[IQ_PATH_BYTES];
  return iq_windows_path(path, from) && iq_windows_path(new_path, to) &&
         (MoveFileExW(from, to, MOVEFILE_REPLACE_EXISTING) || iq_windows_failure());
}

bool iq_path_remove(const char *path) {
  wchar_t whole[IQ_PATH_BYTES];
  return iq_windows_path(path, whole) && (DeleteFileW(whole) || iq_windows_failure());
}

bool iq_folder_create(const char *path) {
  wchar_t whole[IQ_PATH_BYTES];
  return iq_windows_path(path, whole) && (CreateDirectoryW(whole, NULL) || iq_windows_failure());
}

FILE *iq_stream_open(const char *path, const char *mode) {
  if (mode[0] == 'r' && strcmp(path, IQ_STANDARD_INPUT) == 0) {
    int copy = _dup(_fileno(stdin));
    return copy >= 0 && _setmode(copy, _O_BINARY) >= 0 ? _fdopen(copy, "rb") : NULL;
  }
  wchar_t whole[IQ_PATH_BYTES];
  if (!iq_windows_path(path, whole)) {
    return NULL;
  }
  FILE *file = _wfopen(whole, mode[0] == 'r' ? L"rbN" : mode[1] ? L"wbxN" : L"wbN");
  iq_file_facts facts;
  if (!file && errno == EACCES) {
    errno = iq_path_facts(path, &facts) && facts.kind == IQ_FOLDER ? EISDIR : EACCES;
  }
  return file;
}
