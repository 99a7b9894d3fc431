#include "runtime/variants.h"

#include <stdlib.h>

#include "base/os/thread.h"
#include "runtime/inputs.h"
#include "runtime/schedule/scheduler.h"

enum {
  // Each has its own copy of the weights.
  MOST_VARIANTS = 8
};

struct iq_variants {
  iq_graph *ports;
  iq_table by_name;
  iq_variant_maker *maker;
  iq_mutex making; // so that many threads with the same first job compile once

  // Guarded by iq_models_hold.
  unsigned generation;             // of the process that `making` belongs to
  iq_model *recent[MOST_VARIANTS]; // the one that was used last comes first
};

iq_status *iq_variants_create(const iq_graph *defaults, iq_variant_maker *maker,
                              iq_variants **out_variants) {
  iq_variants *variants = *out_variants = malloc(sizeof *variants);
  if (!variants) {
    maker->release(maker);
    return iq_out_of_memory();
  }
  *variants = (iq_variants){.maker = maker};
  IQ_TRY(iq_graph_duplicate(defaults, false, &variants->ports));
  iq_graph *ports = variants->ports;
  return iq_ports_index(ports->inputs, ports->input_count, &ports->arena, &variants->by_name)
             ? NULL
             : iq_out_of_memory();
}

void iq_variants_release(iq_variants *variants) {
  if (variants) {
    for (size_t i = 0; i < MOST_VARIANTS; i++) {
      iq_model_release(variants->recent[i]);
    }
    variants->maker->release(variants->maker);
    iq_graph_release(variants->ports);
    free(variants);
  }
}

const iq_graph *iq_variants_ports(const iq_variants *variants) {
  return variants->ports;
}

const iq_port *iq_variants_find_port(const iq_variants *variants, const char *name) {
  return variants && name ? iq_table_find(&variants->by_name, name, strlen(name)) : NULL;
}

// Among the job's inputs, how many default ones the table has.
static size_t count_fed(const iq_variants *variants, const iq_job *job, const iq_table *by_name) {
  size_t count = 0;
  for (size_t i = 0; i < job->input_count; i++) {
    const char *name = job->inputs[i].name;
    count += iq_variants_find_port(variants, name) && iq_table_find(by_name, name, strlen(name));
  }
  return count;
}

// Overwrites the variant at `place`.
static void put_first(iq_variants *variants, size_t place, iq_model *variant) {
  memmove(variants->recent + 1, variants->recent, place * sizeof *variants->recent);
  variants->recent[0] = variant;
}

static iq_model *find_variant(const iq_model *model, const iq_job *job, size_t fed) {
  iq_variants *variants = model->variants;
  iq_model *found = NULL;
  iq_models_hold();
  if (variants->generation != iq_scheduler_generation()) {
    // The child of a fork lacks the thread that may have been compiling.
    variants->generation = iq_scheduler_generation();
    variants->making = (iq_mutex){0};
  }
  for (size_t place = 0; !found && place < MOST_VARIANTS; place++) {
    iq_model *each = variants->recent[place];
    if (each && each->signature->input_count == model->signature->input_count + fed &&
        count_fed(variants, job, &each->input_ports) == fed) {
      found = iq_model_retain(each);
      put_first(variants, place, found);
    }
  }
  iq_models_let_go();
  return found;
}

static iq_status *collect_names(const iq_variants *variants, const iq_job *job, iq_arena *arena,
                                iq_table *fed) {
  for (size_t i = 0; i < job->input_count; i++) {
    const char *name = job->inputs[i].name;
    if (!iq_variants_find_port(variants, name)) {
      continue;
    }
    void **slot = iq_table_slot(fed, arena, name, strlen(name));
    if (!slot) {
      return iq_out_of_memory();
    }
    if (*slot) {
      return iq_error(IQ_INVALID_ARGUMENT, "input \"%s\" is given twice", name);
    }
    *slot = fed;
  }
  return NULL;
}

// Callers go by the types in the model's own signature.
static iq_status *check_outputs(const iq_graph *own, const iq_graph *variant) {
  for (size_t i = 0; i < own->output_count; i++) {
    if (own->outputs[i].value->view.type != variant->outputs[i].value->view.type) {
      return iq_error(IQ_INVALID_MODEL,
                      "an input's declared type is not that of its default value");
    }
  }
  return NULL;
}

static iq_status *make_variant(const iq_model *model, const iq_job *job, iq_model **out_variant) {
  iq_variants *variants = model->variants;
  iq_arena arena = {0};
  iq_table fed = {0};
  iq_model *variant = NULL;
  iq_status *status = collect_names(variants, job, &arena, &fed);
  status = status ? status
                  : iq_status_annotate(variants->maker->make(variants->maker, &fed, &variant),
                                       "compiling the model for the default inputs that are fed");
  iq_arena_free(&arena);
  status = status ? status : check_outputs(model->signature, variant->signature);
  if (status) {
    iq_model_release(variant);
    return status;
  }
  iq_models_hold();
  iq_model *oldest = variants->recent[MOST_VARIANTS - 1];
  put_first(variants, MOST_VARIANTS - 1, iq_model_retain(variant));
  iq_models_let_go();
  iq_model_release(oldest);
  *out_variant = variant;
  return NULL;
}

iq_status *iq_variants_select(const iq_model *model, const iq_job *job, iq_model **out_variant) {
  iq_variants *variants = model->variants;
  size_t fed = variants ? count_fed(variants, job, &variants->by_name) : 0;
  *out_variant = fed ? find_variant(model, job, fed) : NULL;
  if (!fed || *out_variant) {
    return NULL;
  }
  iq_mutex_lock(&variants->making);
  *out_variant = find_variant(model, job, fed);
  iq_status *status = *out_variant ? NULL : make_variant(model, job, out_variant);
  iq_mutex_unlock(&variants->making);
  return status;
}
