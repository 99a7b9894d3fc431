// What differs between systems in types and names. Each other header here is implemented by the
// file of its name in linux/ and in windows/. Text and paths are UTF-8 on both, and a function that
// fails without saying more leaves the cause in errno.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
  IQ_PATH_BYTES = 4096,
  IQ_NO_HANDLE = -1,
};

// A descriptor or a HANDLE, of which Windows uses only 32 bits.
typedef int iq_handle;

#ifdef _WIN32
#include "base/os/windows/libc.h"

typedef void *iq_native_mutex;
typedef void *iq_native_condition;
typedef void *iq_native_once;
typedef wchar_t iq_native_char;

#define IQ_PATH_SEPARATORS "/\\"
#define IQ_LIST_SEPARATOR ";"
#define IQ_PROGRAM_SUFFIX ".exe"
#define IQ_LIBRARY_FILE(name) name ".dll"
#define IQ_ORT_LIBRARY "onnxruntime.dll"
#define IQ_ORT_LIBRARIES IQ_ORT_LIBRARY
#define IQ_PYTHON_PACKAGES "Lib/site-packages"
#define IQ_CONSTANT_SECTION ".section .rdata,\"dr\""
#define IQ_HAS_CUDA_MODULE false
#else
#include <pthread.h>
#include <strings.h>

typedef pthread_mutex_t iq_native_mutex;
typedef pthread_cond_t iq_native_condition;
typedef pthread_once_t iq_native_once;
typedef char iq_native_char;

#define IQ_PATH_SEPARATORS "/"
#define IQ_LIST_SEPARATOR ":"
#define IQ_PROGRAM_SUFFIX ""
#define IQ_LIBRARY_FILE(name) "lib" name ".so"
#define IQ_ORT_LIBRARY "libonnxruntime.so.1"
// Wheels have no unversioned name.
#define IQ_ORT_LIBRARIES "libonnxruntime.so*"
#define IQ_PYTHON_PACKAGES "lib/python3*/*-packages"
#define IQ_CONSTANT_SECTION ".section .rodata"
#define IQ_HAS_CUDA_MODULE true
#endif
