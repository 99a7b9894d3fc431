#include "devices/fleet/kept.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/os/handle.h"

static bool keep(const char *path, iq_bytes bytes, iq_kept_file *kept) {
  // Links are not resolved, since a model's other files lie beside the link.
  if (bytes.data) {
    kept->handle = iq_handle_keep_bytes(bytes.data, bytes.size, &kept->facts);
  } else if (path && iq_path_make_absolute(path, kept->path)) {
    kept->handle = iq_handle_keep_file(path, &kept->facts);
  }
  return kept->handle != IQ_NO_HANDLE || (!path && !bytes.data);
}

iq_status *iq_source_keep(const iq_source *source, iq_kept_source *out_kept) {
  *out_kept = (iq_kept_source){{IQ_NO_HANDLE}, {IQ_NO_HANDLE}};
  if (!keep(source->path, (iq_bytes){source->bytes, source->size}, &out_kept->model) ||
      !keep(source->weights_path, (iq_bytes){source->weights, source->weights_size},
            &out_kept->weights)) {
    return iq_error(IQ_SYSTEM_ERROR, "cannot keep the model for loading it again: %s",
                    strerror(errno));
  }
  return NULL;
}

static void close_file(iq_kept_file *kept) {
  iq_handle_close(kept->handle);
  kept->handle = IQ_NO_HANDLE;
}

void iq_kept_source_close(iq_kept_source *kept) {
  close_file(&kept->model);
  close_file(&kept->weights);
}

static iq_status *reopen(const iq_kept_file *kept, const char **out_path, iq_file *out_file) {
  iq_file_facts now;
  if (kept->handle == IQ_NO_HANDLE) {
    return NULL;
  }
  // A folder of external data counts as written to whenever any file is added to it.
  if (kept->facts.kind == IQ_FOLDER ||
      (kept->path[0] && iq_path_facts(kept->path, &now) && iq_is_unchanged(&now, &kept->facts))) {
    *out_path = kept->path;
    return NULL;
  }
  return iq_handle_is_intact(kept->handle, &kept->facts)
             ? iq_file_map(kept->handle, &kept->facts, out_file)
             : iq_error(IQ_NOT_FOUND, "the file has been written to since the model was loaded");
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
