// What inferq knows of each of ONNX Runtime's providers.
#pragma once

#include "devices/fleet/spec.h"

typedef struct iq_provider_kind {
  const char *name;     // as after "ort:"
  const char *ort_name; // for appending it by name; null to use the one that the library lists
  const char *wheel;    // that has it; may be null
  bool has_own_library; // which lies beside the main one
  bool is_on_host;      // it computes on the CPU
  bool overlaps_runs;   // of one session
} iq_provider_kind;

// Of a provider that it does not know, it assumes an accelerator that runs one request a session.
// A list has its first's kind, but is on the host, or overlaps runs, only if all of it does.
iq_provider_kind iq_provider_kind_of(const iq_spec *spec);

// Fills IQ_PATH_BYTES bytes with where its own library lies beside the one at `path`. False if it
// has none, or if that path names no folder.
bool iq_provider_own_library(const iq_provider_kind *kind, const char *path, char *out_path);

// Fails if the provider needs a library of its own that is not beside the one at `path`.
iq_status *iq_provider_check_installed(const iq_provider_kind *kind, const char *path);

// The error for a library that was built without the provider.
iq_status *iq_provider_missing(const iq_provider_kind *kind, const char *path);

// Fails for a port that is not a tensor of numbers of a byte or more.
iq_status *iq_provider_check_port(const char *name, iq_type type);
