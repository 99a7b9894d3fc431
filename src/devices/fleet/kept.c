#include "devices/fleet/kept.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Links are not resolved, since a model's other files lie beside the link.
static bool keep_path(const char *path, iq_kept_file *kept) {
  if (path[0] != '/' && !getcwd(kept->path, sizeof kept->path)) {
    return false;
  }
  size_t used = strlen(kept->path);
  size_t room = sizeof kept->path - used;
  if ((size_t)snprintf(kept->path + used, room, "%s%s", used ? "/" : "", path) >= room) {
    errno = ENAMETOOLONG;
    return false;
  }
  kept->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  return kept->descriptor >= 0;
}

static bool keep_bytes(iq_bytes bytes, iq_kept_file *kept) {
  kept->descriptor = memfd_create("inferq-model", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (kept->descriptor < 0) {
    return false;
  }
  for (size_t done = 0; done < bytes.size;) {
    ssize_t written = write(kept->descriptor, bytes.data + done, bytes.size - done);
    if (written < 0 && errno != EINTR) {
      return false;
    }
    done += written > 0 ? (size_t)written : 0;
  }
  return fcntl(kept->descriptor, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) == 0;
}

static bool keep(const char *path, iq_bytes bytes, iq_kept_file *kept) {
  if (!path && !bytes.data) {
    return true;
  }
  return (bytes.data ? keep_bytes(bytes, kept) : keep_path(path, kept)) &&
         fstat(kept->descriptor, &kept->facts) == 0;
}

iq_status *iq_source_keep(const iq_source *source, iq_kept_source *out_kept) {
  *out_kept = (iq_kept_source){{-1}, {-1}};
  if (!keep(source->path, (iq_bytes){source->bytes, source->size}, &out_kept->model) ||
      !keep(source->weights_path, (iq_bytes){source->weights, source->weights_size},
            &out_kept->weights)) {
    return iq_error(IQ_SYSTEM_ERROR, "cannot keep the model for loading it again: %s",
                    strerror(errno));
  }
  return NULL;
}

static void close_file(iq_kept_file *kept) {
  if (kept->descriptor >= 0) {
    close(kept->descriptor);
  }
  kept->descriptor = -1;
}

void iq_kept_source_close(iq_kept_source *kept) {
  close_file(&kept->model);
  close_file(&kept->weights);
}

static bool is_same(const struct stat *a, const struct stat *b) {
  return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
         a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

static iq_status *reopen(const iq_kept_file *kept, const char **out_path, iq_file *out_file) {
  struct stat facts;
  if (kept->descriptor < 0) {
    return NULL;
  }
  // A folder of external data counts as written to whenever any file is added to it.
  if (S_ISDIR(kept->facts.st_mode) ||
      (kept->path[0] && stat(kept->path, &facts) == 0 && is_same(&facts, &kept->facts))) {
    *out_path = kept->path;
    return NULL;
  }
  if (fstat(kept->descriptor, &facts) != 0 || !is_same(&facts, &kept->facts)) {
    return iq_error(IQ_NOT_FOUND, "the file has been written to since the model was loaded");
  }
  char path[sizeof "/proc/self/fd/-2147483648"];
  snprintf(path, sizeof path, "/proc/self/fd/%d", kept->descriptor);
  return iq_file_open(path, out_file);
}

iq_status *iq_kept_source_reopen(const iq_kept_source *kept, iq_reopened_source *out_reopened) {
  *out_reopened = (iq_reopened_source){0};
  iq_source *source = &out_reopened->source;
  IQ_TRY(reopen(&kept->model, &source->path, &out_reopened->model));
  IQ_TRY(reopen(&kept->weights, &source->weights_path, &out_reopened->weights));
  source->bytes = out_reopened->model.bytes.data;
  source->size = out_reopened->model.bytes.size;
  source->weights = out_reopened->weights.bytes.data;
  source->weights_size = out_reopened->weights.bytes.size;
  return NULL;
}

void iq_reopened_source_close(iq_reopened_source *reopened) {
  iq_file_close(&reopened->model);
  iq_file_close(&reopened->weights);
}
