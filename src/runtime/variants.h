// A model is compiled with its default inputs as constants. A job that feeds some of them runs on a
// variant: the same model compiled with just those as further inputs.
#pragma once

#include "runtime/model.h"

// The first field of whatever can load the model again. It gets one call at a time.
typedef struct iq_variant_maker {
  iq_status *(*make)(struct iq_variant_maker *maker, const iq_table *fed, iq_model **out_variant);
  void (*release)(struct iq_variant_maker *maker);
} iq_variant_maker;

// Copies the inputs of `defaults`. Takes over the maker, even on failure.
iq_status *iq_variants_create(const iq_graph *defaults, iq_variant_maker *maker,
                              iq_variants **out_variants);
void iq_variants_release(iq_variants *variants);

// A graph whose inputs are the default inputs.
const iq_graph *iq_variants_ports(const iq_variants *variants);

// The default input of this name, or null. Both arguments may be null.
const iq_port *iq_variants_find_port(const iq_variants *variants, const char *name);

// Gives null if the job names no default input. The caller releases the variant.
iq_status *iq_variants_select(const iq_model *model, const iq_job *job, iq_model **out_variant);
