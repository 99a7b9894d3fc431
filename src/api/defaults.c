// Default inputs. The readers use the values of constants, so a variant in which some of them are
// inputs starts from the model's source, which is kept for that.

#include <stdlib.h>

#include "api/load.h"
#include "devices/fleet/kept.h"
#include "runtime/variants.h"

enum {
  // A model up to this size is copied. It then holds no descriptor, and its file may be
  // overwritten.
  MOST_COPIED_BYTES = 256 << 10
};

typedef struct origin {
  iq_variant_maker maker;
  iq_stamps stamps; // its arena holds the rest
  iq_model_options options;
  const char *label;
  iq_source in_memory; // or else
  iq_kept_source kept;
  iq_status *failure; // why the source could not be kept, for the job that needs it
} origin;

static iq_status *make(iq_variant_maker *maker, const iq_table *fed, iq_model **out_variant) {
  origin *self = (origin *)maker;
  if (self->failure) {
    return iq_error(iq_status_code(self->failure), "%s", iq_status_message(self->failure));
  }
  iq_reopened_source reopened;
  iq_status *status = iq_kept_source_reopen(&self->kept, &reopened);
  status = status ? status : iq_stamps_check(&self->stamps, "", &reopened.model);
  iq_reading reading = {self->in_memory.bytes ? &self->in_memory : &reopened.source, fed,
                        .stamps = &self->stamps};
  self->in_memory.weights_path = reopened.source.weights_path;
  status = status ? status : iq_model_load_as(&reading, self->label, &self->options, out_variant);
  iq_reopened_source_close(&reopened);
  return status;
}

static void release(iq_variant_maker *maker) {
  origin *self = (origin *)maker;
  iq_kept_source_close(&self->kept);
  iq_status_free(self->failure);
  iq_arena_free(&self->stamps.arena);
  free(self);
}

static void copy_if_small(origin *self, iq_bytes bytes) {
  if (bytes.size <= MOST_COPIED_BYTES) {
    self->in_memory = (iq_source){
        .bytes = iq_arena_copy(&self->stamps.arena, bytes.data, bytes.size, 1), .size = bytes.size};
  }
}

static iq_status *copy_small_file(origin *self, const char *path) {
  iq_file file;
  IQ_TRY(iq_file_open(path, &file));
  iq_status *status = iq_stamps_check(&self->stamps, "", &file);
  if (!status) {
    copy_if_small(self, file.bytes);
  }
  iq_file_close(&file);
  return status;
}

static iq_status *keep(origin *self, const iq_source *source, bool needs_folder) {
  if (source->bytes && source->keeps_bytes) {
    self->in_memory = (iq_source){.bytes = source->bytes, .size = source->size};
  } else if (source->bytes) {
    copy_if_small(self, (iq_bytes){source->bytes, source->size});
  } else if (!needs_folder) {
    IQ_TRY(copy_small_file(self, source->path));
  }
  iq_source rest = self->in_memory.bytes ? (iq_source){0} : *source;
  rest.weights_path = needs_folder ? source->weights_path : NULL;
  return iq_source_keep(&rest, &self->kept);
}

iq_status *iq_model_allow_defaults(iq_model *model, const iq_reading *reading,
                                   const iq_model_options *options) {
  origin *self = malloc(sizeof *self);
  if (!self) {
    return iq_out_of_memory();
  }
  *self = (origin){{make, release},
                   *reading->stamps,
                   options ? *options : (iq_model_options){0},
                   model->label,
                   .kept = {{-1}, {-1}}};
  *reading->stamps = (iq_stamps){0};
  self->options.precision = model->precision;
  self->options.keeps_f32 = true;
  const char *device = self->options.device;
  self->options.device = device ? iq_arena_string(&self->stamps.arena, device) : NULL;
  if (device && !self->options.device) {
    release(&self->maker);
    return iq_out_of_memory();
  }
  // A provider opens external data itself, which leaves no stamp.
  bool needs_folder = model->lanes || self->stamps.by_name.count > !reading->source->bytes;
  self->failure = keep(self, reading->source, needs_folder);
  if (iq_status_code(self->failure) == IQ_OUT_OF_MEMORY) {
    release(&self->maker);
    return iq_out_of_memory();
  }
  return iq_variants_create(reading->defaults, &self->maker, &model->variants);
}

size_t iq_model_default_input_count(const iq_model *model) {
  return model->variants ? iq_variants_ports(model->variants)->input_count : 0;
}

const iq_port *iq_model_default_input(const iq_model *model, size_t index) {
  return model->variants ? iq_graph_input(iq_variants_ports(model->variants), index) : NULL;
}

iq_status *iq_model_variant(iq_model *model, const iq_job *job, iq_model **out_variant) {
  *out_variant = NULL;
  IQ_TRY(job->inputs ? iq_model_annotate(model, iq_variants_select(model, job, out_variant))
                     : NULL);
  *out_variant = *out_variant ? *out_variant : iq_model_retain(model);
  return NULL;
}
