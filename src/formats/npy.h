// NumPy's .npy files.
#pragma once

#include <stdio.h>

#include "base/status.h"

// Reads to the end of the stream. Errors do not name the file.
iq_status *iq_npy_read(FILE *file, iq_tensor **out_tensor);
