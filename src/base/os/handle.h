// Open files, and handles that an event loop can wait for.
#pragma once

#include "base/os/path.h"

void iq_handle_close(iq_handle handle);

// For reading. It does not wait for a pipe's writer. The result is IQ_NO_HANDLE after a failure.
iq_handle iq_handle_open(const char *path, iq_file_facts *out_facts);

// A file's contents, for later, in a way that lets others replace or delete it: the open file on
// Linux, and a copy in memory on Windows.
iq_handle iq_handle_keep_file(const char *path, iq_file_facts *out_facts);
iq_handle iq_handle_keep_bytes(const void *bytes, size_t size, iq_file_facts *out_facts);

// Whether what was kept has not been written to since it had these facts.
bool iq_handle_is_intact(iq_handle kept, const iq_file_facts *facts);

// The first `size` bytes, which is not 0, of an open or a kept file. Null after a failure.
const void *iq_handle_map(iq_handle handle, size_t size);
void iq_handle_unmap(const void *bytes, size_t size);

// An eventfd, or an event that resets itself, which has been raised `count` times.
iq_handle iq_notifier_open(size_t count);
void iq_notifier_raise(iq_handle notifier);

// In the child of a fork, a notifier of its own under the same number, or IQ_NO_HANDLE.
iq_handle iq_notifier_renew(iq_handle inherited);
