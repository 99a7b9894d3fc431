// Which devices there are, and which a model is on.
#include "api/load.h"
#include "devices/wheels/packages.h"
#include "runtime/schedule/lanes.h"

const char *iq_device_name(size_t index) {
  static const char *const names[] = {
      "cpu",
      "cpu(isolate=1)",
      "cuda",
      "ort:cpu",
      "ort:cuda",
      "ort:tensorrt",
      "ort:migraphx",
      "ort:openvino",
      "ort:openvino(device_type=GPU)",
      "ort:openvino(device_type=NPU)",
  };
  return index < IQ_COUNT_OF(names) ? names[index] : NULL;
}

const char *iq_precision_name(iq_precision precision) {
  static const char *const names[] = {"f32", "bf16", "tf32", "f16", "i16"};
  return (size_t)precision < IQ_COUNT_OF(names) ? names[precision] : NULL;
}

iq_status *iq_precision_parse(const char *name, iq_precision *out_precision) {
  for (iq_precision each = IQ_PRECISION_F32; iq_precision_name(each); each++) {
    if (strcmp(name, iq_precision_name(each)) == 0) {
      *out_precision = each;
      return NULL;
    }
  }
  return iq_error(
      IQ_INVALID_ARGUMENT,
      "there is no precision \"%s\"; use \"f32\", \"i16\", \"bf16\", \"tf32\" or \"f16\"", name);
}

iq_status *iq_device_check(const char *device) {
#define PORT(name) "\x0f\x0a\x01" name "\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x01"
  // In ONNX's encoding: IR version 7, opset 13, and the graph g: y = Neg(x), both f32 [1].
  static const char tiny[] = "\x08\x07\x42\x02\x10\x0d\x3a\x32\x0a\x0b\x0a\x01x\x12\x01y\x22\x03Neg"
                             "\x12\x01g\x5a" PORT("x") "\x62" PORT("y");
#undef PORT
  iq_model *model = NULL;
  iq_tensor *output = NULL;
  IQ_TRY(iq_model_load_as(&(iq_reading){&(iq_source){NULL, tiny, sizeof tiny - 1}}, NULL,
                          &(iq_model_options){device}, &model));
  iq_input input = {NULL, IQ_F32, 1, (const int64_t[]){1}, (const float[]){2}};
  iq_status *status = iq_model_run(model, &(iq_job){&input, 1}, &output);
  if (!status && (iq_view_count(&output->view) != 1 || iq_view_float(&output->view, 0) != -2)) {
    status = iq_error(IQ_SYSTEM_ERROR, "%s: it gave a wrong result", device ? device : "cpu");
  }
  iq_tensor_release(output);
  iq_model_release(model);
  return status;
}

iq_status *iq_device_set_package_path(const char *folders) {
  return iq_packages_set_path(folders ? folders : "");
}

bool iq_model_device(const iq_model *model, size_t index, iq_device_report *out_report) {
  if (!model->lanes) {
    uint64_t runs = iq_model_statistics(model).runs;
    *out_report =
        (iq_device_report){model->device_name, .runs = runs, .requests = runs, .batch = 1};
    return index == 0;
  }
  const iq_fleet *fleet = iq_fleet_of(model->executable);
  if (index >= fleet->count) {
    return false;
  }
  const iq_spec *spec = &fleet->specs[index];
  *out_report = (iq_device_report){spec->text, spec->lanes, .batch = spec->batch,
                                   .batch_obstacle = spec->batch_obstacle};
  iq_lanes_count_runs(model->lanes, index, out_report);
  iq_executable *member = fleet->members[index];
  if (member->device->count_helpers) {
    member->device->count_helpers(member, &out_report->helper, &out_report->restarts);
  }
  return true;
}
