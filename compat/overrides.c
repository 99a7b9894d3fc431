// Overrides of free dimensions. They show in a session's ports; the engine is as fast without them.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "compat.h"

static iq_ort_status *set_size(iq_ort_entries **entries, const char *key, int64_t size) {
  char text[sizeof "-9223372036854775808"];
  snprintf(text, sizeof text, "%" PRId64, size);
  return iq_ort_entries_set(entries, key, text);
}

static iq_ort_status *fix_by_name(iq_ort_session_options *options, const char *name, int64_t size) {
  return set_size(&options->fixed_sizes.by_name, name, size);
}

static iq_ort_status *fix_by_denotation(iq_ort_session_options *options, const char *denotation,
                                        int64_t size) {
  return set_size(&options->fixed_sizes.by_denotation, denotation, size);
}

iq_ort_status *iq_ort_overrides_copy(const iq_ort_overrides *overrides,
                                     iq_ort_overrides *out_copy) {
  *out_copy = (iq_ort_overrides){0};
  IQ_ORT_TRY(iq_ort_entries_copy(overrides->by_name, &out_copy->by_name));
  return iq_ort_entries_copy(overrides->by_denotation, &out_copy->by_denotation);
}

void iq_ort_overrides_free(iq_ort_overrides *overrides) {
  iq_ort_entries_free(overrides->by_name);
  iq_ort_entries_free(overrides->by_denotation);
}

int64_t iq_ort_overrides_size(const iq_ort_overrides *overrides, const iq_port *port, int axis) {
  const char *fixed = iq_ort_entries_find(overrides->by_name, iq_port_dim_name(port, axis));
  if (!fixed && iq_port_dim(port, axis) < 0) {
    fixed =
        iq_ort_entries_find_any_case(overrides->by_denotation, iq_port_dim_denotation(port, axis));
  }
  return fixed ? strtoll(fixed, NULL, 10) : iq_port_dim(port, axis);
}

iq_ort_status *iq_ort_overrides_spread(iq_ort_overrides *overrides, const iq_graph *signature) {
  for (size_t i = 0; i < iq_graph_input_count(signature); i++) {
    const iq_port *port = iq_graph_input(signature, i);
    for (int axis = 0; axis < iq_port_rank(port); axis++) {
      const char *name = iq_port_dim_name(port, axis);
      int64_t size = iq_ort_overrides_size(overrides, port, axis);
      IQ_ORT_TRY(name && size >= 0 ? set_size(&overrides->by_name, name, size) : NULL);
    }
  }
  return NULL;
}

void iq_ort_fill_overrides(iq_ort_api *api) {
  api->AddFreeDimensionOverrideByName = fix_by_name;
  api->AddFreeDimensionOverride = fix_by_denotation;
}
