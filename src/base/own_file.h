// Where the engine is installed, for finding what is shipped beside it.
#pragma once

// The file that holds this code: the shared library, Python's extension, or the program itself.
// An absolute path, or empty if it cannot be told.
const char *iq_own_file(void);
