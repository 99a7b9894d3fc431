#include "runtime/model.h"

#include <stdlib.h>

#include "base/memory/buffer.h"
#include "base/os/memory.h"
#include "base/os/thread.h"
#include "devices/control/staged.h"
#include "devices/cpu/gemm/precision.h"
#include "parallel/parallel.h"
#include "passes/decompose/decompose.h"
#include "runtime/inputs.h"
#include "runtime/observe/load_log.h"
#include "runtime/schedule/lanes.h"
#include "runtime/variants.h"

static struct {
  iq_mutex lock;
  iq_model *oldest;
  iq_model *newest;
} models;

static void lock_models(void) {
  iq_mutex_lock(&models.lock);
}

const iq_model *iq_models_hold(void) {
  lock_models();
  return models.oldest;
}

void iq_models_let_go(void) {
  iq_mutex_unlock(&models.lock);
}

__attribute__((constructor)) static void watch_for_forks(void) {
  iq_at_fork(lock_models, iq_models_let_go, iq_models_let_go);
}

static void enlist(iq_model *model) {
  lock_models();
  model->older = models.newest;
  *(models.newest ? &models.newest->newer : &models.oldest) = model;
  models.newest = model;
  iq_models_let_go();
}

static void delist(iq_model *model) {
  lock_models();
  *(model->older ? &model->older->newer : &models.oldest) = model->newer;
  *(model->newer ? &model->newer->older : &models.newest) = model->older;
  iq_models_let_go();
}

// With a tally for each worker and one for a caller, up to the limit.
static bool open_accounts(iq_model *model) {
  model->tally_count = 1;
  while (model->tally_count < IQ_MOST_TALLIES && (int)model->tally_count <= iq_pool_size()) {
    model->tally_count *= 2;
  }
  size_t bytes = sizeof(iq_accounts) + model->tally_count * sizeof(iq_tally);
  model->accounts = iq_aligned_allocate(IQ_ALIGNMENT, bytes);
  return model->accounts && memset(model->accounts, 0, bytes);
}

static iq_status *check_options(const iq_model_options *options) {
  if (options->threads < 0) {
    return iq_error(IQ_INVALID_ARGUMENT, "threads is %d; use a positive number, or 0 for all",
                    options->threads);
  }
  if (!iq_precision_name(options->precision)) {
    return iq_error(IQ_INVALID_ARGUMENT, "%d is not a precision", (int)options->precision);
  }
  iq_type cache = options->kv_cache_type;
  if (cache != IQ_TYPE_NONE && cache != IQ_F32 && cache != IQ_F16 && cache != IQ_U8) {
    return iq_error(IQ_INVALID_ARGUMENT, "the type of a KV cache must be f32, f16 or u8");
  }
  if (options->activation_group < 0) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "the activation group is %d; use a positive number, or 0 for no rounding",
                    options->activation_group);
  }
  return NULL;
}

// The choice is final, so that helper processes need not see the same environment.
static iq_status *choose_precision(iq_model_options *options) {
  const char *name = getenv("INFERQ_PRECISION");
  bool is_stated = options->keeps_f32 || options->precision != IQ_PRECISION_F32;
  options->keeps_f32 = true;
  iq_status *status =
      name && *name && !is_stated ? iq_precision_parse(name, &options->precision) : NULL;
  return status ? iq_status_annotate(status, "INFERQ_PRECISION") : NULL;
}

static iq_precision precision_in_use(const iq_model *model, iq_precision asked) {
  if (model->lanes) {
    return asked;
  }
  return strcmp(model->device_name, "cpu") == 0 ? iq_cpu_precision(iq_kernels_best(), asked)
                                                : IQ_PRECISION_F32;
}

static size_t constant_bytes(const iq_graph *graph) {
  size_t bytes = 0;
  for (const iq_value *value = graph->newest_value; value; value = value->older) {
    bytes += value->constant ? iq_tensor_bytes(value->constant) : 0;
  }
  return bytes;
}

// All that comes before the device takes the graph.
static iq_status *prepare(iq_model *model, iq_graph *graph, const char *label,
                          iq_model_options *options) {
  IQ_TRY(choose_precision(options));
  IQ_TRY(check_options(options));
  IQ_TRY(options->gather_zero_out_of_range ? iq_make_gathers_lenient(graph) : NULL);
  IQ_TRY(iq_graph_duplicate(graph, false, &model->signature));
  model->label = label ? iq_arena_string(&model->signature->arena, label) : NULL;
  model->weight_bytes = constant_bytes(graph);
  model->name = iq_label_from(label ? label : graph->name && *graph->name ? graph->name : "model");
  model->scalar_reach = iq_scalars_trace(graph, &model->signature->arena);
  bool is_whole = (!label || model->label) && model->scalar_reach && iq_inputs_index(model) &&
                  open_accounts(model);
  return is_whole ? NULL : iq_out_of_memory();
}

// Consumes the graph.
static iq_status *compile(iq_model *model, iq_graph *graph, const iq_source *source,
                          const iq_model_options *options) {
  const iq_device *named = iq_device_named(options->device);
  iq_setup setup = {options, model->signature, source};
  if (named) {
    model->device_name = named->name;
    return iq_compile_in_stages(named, graph, &setup, &model->executable);
  }
  IQ_TRY(iq_fleet_device.compile(graph, &setup, &model->executable));
  model->lanes = iq_lanes_create(iq_fleet_of(model->executable));
  return model->lanes ? NULL : iq_out_of_memory();
}

static void free_model(iq_model *model) {
  iq_variants_release(model->variants);
  iq_lanes_release(model->lanes);
  iq_executable_release(model->executable);
  iq_graph_release(model->signature);
  iq_aligned_free(model->accounts);
  free(model);
}

iq_status *iq_model_create(iq_graph *graph, const iq_source *source, const char *label,
                           const iq_model_options *options, iq_model **out_model) {
  iq_model_options chosen = options ? *options : (iq_model_options){0};
  iq_model *model = calloc(1, sizeof *model);
  if (!model) {
    iq_graph_release(graph);
    return iq_out_of_memory();
  }
  iq_status *status = prepare(model, graph, label, &chosen);
  if (status) {
    iq_graph_release(graph);
  } else {
    status = iq_model_annotate(model, compile(model, graph, source, &chosen));
  }
  // The weights that packing replaced are of no use to a run.
  iq_buffer_trim();
  if (status) {
    free_model(model);
    return status;
  }
  model->precision = precision_in_use(model, chosen.precision);
  atomic_init(&model->references, 1);
  enlist(model);
  iq_log_load(model, &chosen);
  *out_model = model;
  return NULL;
}

iq_status *iq_model_annotate(const iq_model *model, iq_status *status) {
  return status && model->label ? iq_status_annotate(status, "%s", model->label) : status;
}

iq_model *iq_model_retain(iq_model *model) {
  atomic_fetch_add_explicit(&model->references, 1, memory_order_relaxed);
  return model;
}

void iq_model_release(iq_model *model) {
  if (model && atomic_fetch_sub_explicit(&model->references, 1, memory_order_acq_rel) == 1) {
    delist(model);
    free_model(model);
    iq_buffer_trim();
  }
}

const iq_graph *iq_model_signature(const iq_model *model) {
  return model->signature;
}

iq_precision iq_model_precision(const iq_model *model) {
  return model->precision;
}

size_t iq_model_step_count(const iq_model *model) {
  return model->executable->step_count;
}
