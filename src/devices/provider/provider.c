// One of ONNX Runtime's providers as a member of a fleet, in this process.
#include <stdlib.h>

#include "base/os/process.h"
#include "devices/provider/kinds.h"
#include "devices/provider/sessions.h"
#include "devices/provider/stopper.h"

typedef struct provider {
  iq_executable executable;
  const iq_spec *spec;
  const iq_graph *signature;
  int process; // whose threads the library has
  iq_library library;
  iq_sessions sessions;
  iq_stopper stopper;
  const char **names;    // of the inputs, then of the outputs
  iq_ort_value **values; // as many again for each lane
} provider;

static size_t port_count(const provider *self) {
  return self->signature->input_count + self->signature->output_count;
}

static iq_status *read_view(const iq_library *library, const iq_ort_tensor_info *info,
                            iq_view *out_view) {
  int type = 0;
  size_t rank = 0;
  int64_t dims[IQ_MAX_RANK] = {0};
  IQ_ORT_TRY(library, GetTensorElementType, info, &type);
  IQ_ORT_TRY(library, GetDimensionsCount, info, &rank);
  IQ_ORT_TRY(library, GetDimensions, info, dims, rank < IQ_MAX_RANK ? rank : IQ_MAX_RANK);
  out_view->type = (iq_type)type;
  return iq_shape_from_dims(rank, dims, &out_view->shape);
}

static iq_status *copy_output(const iq_library *library, iq_ort_value *value, iq_type declared,
                              iq_tensor **out_tensor) {
  iq_ort_tensor_info *info = NULL;
  iq_view view = {0};
  IQ_ORT_TRY(library, GetTensorTypeAndShape, value, &info);
  iq_status *status = read_view(library, info, &view);
  library->api->ReleaseTensorTypeAndShapeInfo(info);
  IQ_TRY(status);
  if (view.type != declared) {
    return iq_error(IQ_INVALID_MODEL, "an output is not of the type %s that the model declares",
                    iq_type_name(declared));
  }
  IQ_ORT_TRY(library, GetTensorMutableData, value, &view.data);
  return iq_tensor_from_view(&view, out_tensor);
}

static iq_status *call(provider *self, const iq_run *run, iq_ort_value **values) {
  const iq_library *library = &self->library;
  size_t input_count = self->signature->input_count;
  size_t output_count = self->signature->output_count;
  for (size_t i = 0; i < input_count; i++) {
    const iq_view *input = &run->inputs[i];
    IQ_ORT_TRY(library, CreateTensorWithDataAsOrtValue, library->host_memory, input->data,
               iq_view_bytes(input), input->shape.dims, (size_t)input->shape.rank, (int)input->type,
               &values[i]);
  }
  iq_ort_session *session = iq_sessions_for_lane(&self->sessions, run->lane);
  const iq_ort_run_options *options = iq_stopper_begin(&self->stopper, run->lane, run->stop);
  iq_status *status =
      IQ_ORT_CALL(library, Run, session, options, self->names, (const iq_ort_value *const *)values,
                  input_count, self->names + input_count, output_count, values + input_count);
  iq_code reason = iq_stopper_end(&self->stopper, run->lane);
  if (reason != IQ_OK) {
    iq_status_free(status);
    return iq_stop_error(reason);
  }
  for (size_t i = 0; !status && i < output_count; i++) {
    status = copy_output(library, values[input_count + i],
                         self->signature->outputs[i].value->view.type, &run->outputs[i]);
  }
  return status;
}

static iq_status *run_session(iq_executable *executable, iq_run *run) {
  provider *self = (provider *)executable;
  if (iq_process_id() != self->process) {
    return iq_error(IQ_UNSUPPORTED, "%s: with isolate=0 it cannot be used after a fork",
                    self->spec->name);
  }
  iq_ort_value **values = self->values + (size_t)run->lane * port_count(self);
  iq_status *status = call(self, run, values);
  for (size_t i = 0; i < port_count(self); i++) {
    self->library.api->ReleaseValue(values[i]);
    values[i] = NULL;
  }
  return iq_status_annotate(status, "%s", self->spec->name);
}

// The child of a fork leaves the library's objects alone, since freeing them waits for threads.
static void release(iq_executable *executable) {
  provider *self = (provider *)executable;
  if (iq_process_id() == self->process) {
    iq_stopper_close(&self->stopper);
    iq_sessions_close(&self->sessions);
    iq_library_close(&self->library);
  }
  free((void *)self->names);
  free((void *)self->values);
  free(self);
}

static iq_status *name_ports(const iq_port *ports, size_t count, const char **out_names) {
  for (size_t i = 0; i < count; i++) {
    out_names[i] = ports[i].name_count ? ports[i].names[0] : "";
    IQ_TRY(iq_provider_check_port(out_names[i], ports[i].value->view.type));
  }
  return NULL;
}

static iq_status *prepare(provider *self, const iq_setup *setup) {
  const iq_graph *signature = self->signature;
  self->names = calloc(port_count(self), sizeof *self->names);
  self->values = calloc(port_count(self) * (size_t)self->spec->lanes, sizeof *self->values);
  IQ_TRY_ALLOCATION(self->names && self->values);
  IQ_TRY(name_ports(signature->inputs, signature->input_count, self->names));
  IQ_TRY(name_ports(signature->outputs, signature->output_count,
                    self->names + signature->input_count));
  IQ_TRY(iq_library_open(self->spec, &self->library));
  IQ_TRY(iq_sessions_open(&self->library, setup, &self->sessions));
  return iq_stopper_open(&self->library, self->spec->lanes, &self->stopper);
}

static iq_status *compile(iq_graph *graph, const iq_setup *setup, iq_executable **out_executable) {
  iq_graph_release(graph);
  provider *self = malloc(sizeof *self);
  IQ_TRY_ALLOCATION(self);
  *self = (provider){{&iq_provider_device, setup->signature->output_count},
                     setup->spec,
                     setup->signature,
                     iq_process_id()};
  iq_status *status = iq_status_annotate(prepare(self, setup), "%s", setup->spec->name);
  return iq_compile_end(&self->executable, status, out_executable);
}

const iq_device iq_provider_device = {"provider", compile, release, run_session};
