#include "api/load.h"

#include "base/memory/buffer.h"
#include "devices/fleet/fleet.h"
#include "formats/onnx/ports_only.h"
#include "runtime/model.h"

// A provider is never chosen for the caller, but the error says when one would help.
static iq_status *suggest_provider(const iq_source *source, iq_status *status) {
  if (iq_status_code(status) != IQ_UNSUPPORTED) {
    return status;
  }
  iq_graph *ports = NULL;
  iq_status_free(iq_graph_read_with(iq_onnx_read_ports_only, &(iq_reading){source}, &ports));
  if (!ports) {
    return status;
  }
  iq_graph_release(ports);
  iq_status *longer = iq_error(IQ_UNSUPPORTED, "%s; device=\"ort:cpu\" hands it to ONNX Runtime",
                               iq_status_message(status));
  iq_status_free(status);
  return longer;
}

// Providers read the nodes themselves, so inferq reads them only to prove that requests may be
// joined.
static void plan_batches_of_providers(const iq_reading *reading, const iq_model *model) {
  iq_fleet *fleet = iq_fleet_of(model->executable);
  if (!fleet->joins) {
    return;
  }
  iq_graph *graph = NULL;
  iq_status *failure = iq_graph_read_with(
      iq_read_any_format, &(iq_reading){reading->source, reading->fed, .stamps = reading->stamps},
      &graph);
  iq_fleet_plan_batches(fleet, model->signature, graph, failure);
  iq_status_free(failure);
  iq_graph_release(graph);
  iq_buffer_trim();
}

iq_status *iq_model_load_as(const iq_reading *reading, const char *label,
                            const iq_model_options *options, iq_model **out_model) {
  *out_model = NULL;
  const iq_source *source = reading->source;
  bool needs_only_ports = false;
  if (options && !iq_device_named(options->device) && source && (source->path || source->bytes)) {
    IQ_TRY(iq_fleet_is_all_providers(options->device, &needs_only_ports));
  }
  iq_graph *graph = NULL;
  IQ_TRY(needs_only_ports
             ? iq_graph_read_with(iq_onnx_read_ports_only, reading, &graph)
             : suggest_provider(source, iq_graph_read_with(iq_read_any_format, reading, &graph)));
  IQ_TRY(iq_model_create(graph, source, label, options, out_model));
  if (needs_only_ports) {
    plan_batches_of_providers(reading, *out_model);
  }
  return NULL;
}

iq_status *iq_model_load(const iq_source *source, const iq_model_options *options,
                         iq_model **out_model) {
  *out_model = NULL;
  iq_stamps stamps = {0};
  iq_reading reading = {source, .defaults = iq_graph_create(), .stamps = &stamps};
  iq_model *model = NULL;
  iq_status *status =
      reading.defaults ? iq_model_load_as(&reading, source ? source->path : NULL, options, &model)
                       : iq_out_of_memory();
  if (!status && reading.defaults->input_count) {
    status = iq_model_allow_defaults(model, &reading, options);
  }
  iq_graph_release(reading.defaults);
  iq_arena_free(&stamps.arena);
  if (status) {
    iq_model_release(model);
    return status;
  }
  *out_model = model;
  return NULL;
}
