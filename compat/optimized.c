// The file of SetOptimizedModelFilePath. Programs keep it to load next time, and the engine
// optimizes at every load, so a copy of the model serves them.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/thread.h"
#include "compat.h"

static bool asks_for_ort_format(const iq_ort_session_options *options) {
  const char *format = iq_ort_entries_find(options->configuration, "session.save_model_format");
  const char *extension = strrchr(options->optimized_path, '.');
  return format && *format ? strcmp(format, "ORT") == 0
                           : extension && strcasecmp(extension, ".ort") == 0;
}

static bool is_same_file(const char *a, const char *b) {
  iq_file_facts first;
  iq_file_facts second;
  return iq_path_facts(a, &first) && iq_path_facts(b, &second) && iq_is_one_file(&first, &second);
}

// This and the next leave the cause of a failure in errno.
static bool copy_file(const char *path, FILE *copy) {
  FILE *original = iq_stream_open(path, "r");
  if (!original) {
    return false;
  }
  char buffer[BUFSIZ];
  while (!feof(original) && !ferror(original) && !ferror(copy)) {
    fwrite(buffer, 1, fread(buffer, 1, sizeof buffer, original), copy);
  }
  bool is_whole = !ferror(original) && !ferror(copy);
  fclose(original);
  return is_whole;
}

static bool write_model(const iq_source *source, const char *path) {
  FILE *file = iq_stream_open(path, "w");
  if (!file) {
    return false;
  }
  bool is_whole = source->bytes ? fwrite(source->bytes, 1, source->size, file) == source->size
                                : copy_file(source->path, file);
  return fclose(file) == 0 && is_whole;
}

// A program's next start must not find half a file, so it gets its name only when it is whole.
static iq_ort_status *replace_file(const iq_source *source, const char *path) {
  char *draft = NULL;
  if (asprintf(&draft, "%s.%d.part", path, iq_thread_id()) < 0) {
    return iq_ort_out_of_memory();
  }
  iq_file_facts facts;
  // Such as /dev/null.
  bool is_special = iq_path_read_link(path, (char[IQ_PATH_BYTES]){0}) ||
                    (iq_path_facts(path, &facts) && facts.kind != IQ_REGULAR_FILE);
  bool is_saved = is_special ? write_model(source, path)
                             : write_model(source, draft) && iq_path_rename(draft, path);
  iq_ort_status *status =
      is_saved ? NULL
               : iq_ort_error(IQ_ORT_FAIL, "%s: cannot save the model: %s", path, strerror(errno));
  iq_path_remove(draft);
  free(draft);
  return status;
}

iq_ort_status *iq_ort_save_model(const iq_source *source, const iq_ort_session_options *options) {
  const char *path = options->optimized_path;
  if (asks_for_ort_format(options)) {
    return iq_ort_error(IQ_ORT_NOT_IMPLEMENTED,
                        "%s: inferq cannot save a model in the ORT format; give "
                        "SetOptimizedModelFilePath an .onnx file, or leave it unset",
                        path);
  }
  return source->path && is_same_file(source->path, path) ? NULL : replace_file(source, path);
}
