#include <stdlib.h>
#include <string.h>

#include "compat.h"

struct iq_ort_metadata {
  iq_model *model;
};

// The engine lists the fields of an ONNX file among the model's own pairs, under these keys.
static const char *const field_keys[] = {
    "onnx.producer_name", "onnx.producer_version", "onnx.domain",
    "onnx.model_version", "onnx.doc_string",       "onnx.graph_doc_string",
};

static bool is_field(const char *key) {
  for (size_t i = 0; i < IQ_ORT_COUNT_OF(field_keys); i++) {
    if (strcmp(key, field_keys[i]) == 0) {
      return true;
    }
  }
  return false;
}

static const char *find(const iq_ort_metadata *metadata, const char *wanted, const char *fallback) {
  const char *key = NULL;
  const char *text = NULL;
  for (size_t i = 0; iq_graph_metadata(iq_model_signature(metadata->model), i, &key, &text); i++) {
    if (strcmp(key, wanted) == 0) {
      return text;
    }
  }
  return fallback;
}

static iq_ort_status *create(const iq_ort_session *session, iq_ort_metadata **out_metadata) {
  *out_metadata = malloc(sizeof **out_metadata);
  if (!*out_metadata) {
    return iq_ort_out_of_memory();
  }
  (*out_metadata)->model = iq_model_retain(session->model);
  return NULL;
}

static void release(iq_ort_metadata *metadata) {
  if (metadata) {
    iq_model_release(metadata->model);
    free(metadata);
  }
}

static iq_ort_status *get_producer(const iq_ort_metadata *metadata, iq_ort_allocator *allocator,
                                   char **out_text) {
  return iq_ort_copy_text(allocator, find(metadata, "onnx.producer_name", ""), out_text);
}

static iq_ort_status *get_graph_name(const iq_ort_metadata *metadata, iq_ort_allocator *allocator,
                                     char **out_text) {
  return iq_ort_copy_text(allocator, iq_graph_name(iq_model_signature(metadata->model)), out_text);
}

static iq_ort_status *get_domain(const iq_ort_metadata *metadata, iq_ort_allocator *allocator,
                                 char **out_text) {
  return iq_ort_copy_text(allocator, find(metadata, "onnx.domain", ""), out_text);
}

static iq_ort_status *get_description(const iq_ort_metadata *metadata, iq_ort_allocator *allocator,
                                      char **out_text) {
  return iq_ort_copy_text(allocator, find(metadata, "onnx.doc_string", ""), out_text);
}

static iq_ort_status *get_graph_description(const iq_ort_metadata *metadata,
                                            iq_ort_allocator *allocator, char **out_text) {
  return iq_ort_copy_text(allocator, find(metadata, "onnx.graph_doc_string", ""), out_text);
}

static iq_ort_status *get_version(const iq_ort_metadata *metadata, int64_t *out_version) {
  const char *text = find(metadata, "onnx.model_version", NULL);
  // ONNX Runtime reports the largest number for a model that states none.
  *out_version = text ? strtoll(text, NULL, 10) : INT64_MAX;
  return NULL;
}

static iq_ort_status *look_up(const iq_ort_metadata *metadata, iq_ort_allocator *allocator,
                              const char *key, char **out_text) {
  const char *text = is_field(key) ? NULL : find(metadata, key, NULL);
  *out_text = NULL;
  return text ? iq_ort_copy_text(allocator, text, out_text) : NULL;
}

static iq_ort_status *get_keys(const iq_ort_metadata *metadata, iq_ort_allocator *allocator,
                               char ***out_keys, int64_t *out_count) {
  const iq_graph *signature = iq_model_signature(metadata->model);
  const char *key = NULL;
  const char *text = NULL;
  size_t count = 0;
  for (size_t i = 0; iq_graph_metadata(signature, i, &key, &text); i++) {
    count += !is_field(key);
  }
  void *memory = NULL;
  IQ_ORT_TRY(iq_ort_allocate(allocator, count * sizeof(char *), &memory));
  char **keys = memory;
  for (size_t i = 0, done = 0; done < count && iq_graph_metadata(signature, i, &key, &text); i++) {
    iq_ort_status *status = is_field(key) ? NULL : iq_ort_copy_text(allocator, key, &keys[done]);
    if (status) {
      while (done) {
        allocator->Free(allocator, keys[--done]);
      }
      allocator->Free(allocator, keys);
      return status;
    }
    done += !is_field(key);
  }
  *out_keys = keys;
  *out_count = (int64_t)count;
  return NULL;
}

void iq_ort_fill_metadata(iq_ort_api *api) {
  api->SessionGetModelMetadata = create;
  api->ReleaseModelMetadata = release;
  api->ModelMetadataGetProducerName = get_producer;
  api->ModelMetadataGetGraphName = get_graph_name;
  api->ModelMetadataGetDomain = get_domain;
  api->ModelMetadataGetDescription = get_description;
  api->ModelMetadataGetGraphDescription = get_graph_description;
  api->ModelMetadataGetVersion = get_version;
  api->ModelMetadataLookupCustomMetadataMap = look_up;
  api->ModelMetadataGetCustomMetadataMapKeys = get_keys;
}
