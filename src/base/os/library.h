// Shared libraries, and the environment that says where they are.
#pragma once

#include "base/os/system.h"

// It stays loaded for good. A bare name is sought in the system's folders. Null after a failure.
void *iq_dynamic_load(const char *path);

// Why the calling thread's latest load failed. It starts with the name of the file at fault.
const char *iq_dynamic_error(void);

// Loads a library for others' sake, unless one of its name is loaded. A failure is not reported.
void iq_dynamic_preload(const char *path);

// Within a library's bytes, the first name of one that it needs and that starts with `prefix`. Null
// if there is none, and on Windows.
const char *iq_dynamic_needed(const void *bytes, size_t size, const char *prefix);

// Null if there is none.
void *iq_dynamic_symbol(void *library, const char *name);

// The file that holds this code: the shared library, Python's extension, or the program itself.
// An absolute path with "/" for a separator, or empty if it cannot be told.
const char *iq_own_file(void);

// For a variable that holds paths to code. Null if it is unset, or the program has privileges that
// its user lacks. The text lasts until the variable changes.
const char *iq_environment_paths(const char *name);
void iq_environment_set(const char *name, const char *value);
