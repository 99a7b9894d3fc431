// Reads which libraries a shared library needs, without loading it.
#pragma once

#include "base/file.h"

// The first of its DT_NEEDED names that starts with `prefix`, inside the file's bytes. Null if
// there is none, or if the bytes are not those of a 64-bit ELF file.
const char *iq_find_needed(iq_bytes file, const char *prefix);
