#include "devices/cuda/loader.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/library.h"
#include "base/os/path.h"
#include "base/os/thread.h"
#include "base/sizes.h"
#include "devices/cuda/driver.h"
#include "devices/wheels/nvidia.h"

static _Atomic(const iq_gpu_module *) loaded;
static bool is_inherited;

static void note_fork(void) {
  is_inherited = atomic_load(&loaded);
}

// NVIDIA's libraries take themselves apart at exit, and would crash or hang a request in flight.
static void close_module(void) {
  const iq_gpu_module *module = atomic_load(&loaded);
  if (module && !is_inherited) {
    module->close();
  }
}

static void on_main_exit(void *unused) {
  (void)unused;
  close_module();
}

// They keep adding exit handlers as they run, and the newest goes first.
__attribute__((constructor)) static void watch_the_process(void) {
  iq_at_fork(NULL, NULL, note_fork);
  iq_at_main_exit(on_main_exit);
}

iq_status *iq_gpu_check_process(void) {
  return is_inherited
             ? iq_error(IQ_UNSUPPORTED, "CUDA cannot be used after a fork; start processes "
                                        "by spawning, or use \"cuda(isolate=1)\"")
             : NULL;
}

// Beside the engine, or else among the libraries of its installation.
static bool find_installed(char *out_path) {
  static const char *const folders[] = {"", "../lib/", "../lib64/", "../"};
  const char *own_file = iq_own_file();
  const char *slash = strrchr(own_file, '/');
  for (size_t i = 0; slash && i < IQ_COUNT_OF(folders); i++) {
    if (snprintf(out_path, IQ_PATH_BYTES, "%.*s/%s" IQ_GPU_MODULE_FILE, (int)(slash - own_file),
                 own_file, folders[i]) < IQ_PATH_BYTES &&
        iq_path_exists(out_path)) {
      return true;
    }
  }
  return false;
}

// Gives a path, or a bare name for the system's loader to seek. `room` has IQ_PATH_BYTES bytes.
static const char *locate(const char *library, char *room) {
  library = library ? library : iq_environment_paths("INFERQ_CUDA_LIBRARY");
  if (library && *library) {
    return library;
  }
  return find_installed(room) ? room : IQ_GPU_MODULE_FILE;
}

// A stand-in for the module needs no driver. The system's module is not read, so any version
// passes.
static iq_status *ask_driver(const char *library, iq_status *(*ask)(int version)) {
  if (!IQ_HAS_CUDA_MODULE) {
    return iq_error(IQ_UNSUPPORTED, "inferq's own CUDA device runs only on Linux; install "
                                    "onnxruntime-gpu and use the device \"ort:cuda\"");
  }
  if (!strchr(library, '/')) {
    return strcmp(library, IQ_GPU_MODULE_FILE) == 0 ? ask(0) : NULL;
  }
  iq_file file = {0};
  iq_status_free(iq_file_open(library, &file));
  bool is_needed = iq_dynamic_needed(file.bytes.data, file.bytes.size, IQ_GPU_DRIVER_FILE);
  int version = iq_nvidia_version_needed(file.bytes);
  iq_file_close(&file);
  return is_needed ? ask(version) : NULL;
}

iq_status *iq_gpu_check_driver(const char *library) {
  char room[IQ_PATH_BYTES];
  return ask_driver(locate(library, room), iq_gpu_driver_check);
}

// The wheels of the package path come first, since PyTorch in the same program will ask for them by
// the same names. Then come the module's own folders and the system's, and last any other wheels.
static void *load(const char *library) {
  iq_nvidia_load_wheels(library, (iq_package_places){0});
  void *handle = iq_dynamic_load(library);
  if (handle) {
    return handle;
  }
  iq_nvidia_load_wheels(library, (iq_package_places){.guesses = true});
  return iq_dynamic_load(library);
}

// The loader's message starts with the file that it missed: the module, or a library that it needs.
static iq_status *explain_failure(const char *library, const char *reason) {
  if (strncmp(reason, library, strlen(library)) != 0) {
    return iq_error(IQ_NOT_FOUND,
                    "%s; get NVIDIA's libraries with \"pip install 'inferq[cuda]'\", or put cuBLAS "
                    "13 and cuDNN 9 in a folder that the system or LD_LIBRARY_PATH names",
                    reason);
  }
  return iq_error(IQ_NOT_FOUND,
                  "%s; a build from source has the CUDA module only if it finds the CUDA 13 "
                  "toolkit and cuDNN 9, and with CMake's option -DINFERQ_CUDA=ON it says what is "
                  "missing",
                  reason);
}

iq_status *iq_gpu_open(const char *library, int number, iq_gpu_access *out_access) {
  IQ_TRY(iq_gpu_check_process());
  char room[IQ_PATH_BYTES];
  library = locate(library, room);
  IQ_TRY(ask_driver(library, iq_gpu_driver_start));
  void *handle = load(library);
  if (!handle) {
    return explain_failure(library, iq_dynamic_error());
  }
  const iq_gpu_module *module = iq_dynamic_symbol(handle, "iq_cuda_module");
  if (!module || strcmp(module->version, IQ_GPU_MODULE_VERSION) != 0) {
    return iq_error(IQ_NOT_FOUND, "%s is not the CUDA module of inferq " IQ_VERSION, library);
  }
  bool is_first = !atomic_exchange(&loaded, module);
  out_access->module = module;
  iq_status *status = iq_gpu_status(module->open(number, &out_access->gpu));
  // The next best, for an exit from another thread.
  return is_first && atexit(close_module) != 0 && !status ? iq_out_of_memory() : status;
}
