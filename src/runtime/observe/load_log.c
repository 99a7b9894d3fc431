#include "runtime/observe/load_log.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/os/console.h"
#include "devices/fleet/fleet.h"

void iq_log_load(const iq_model *model, const iq_model_options *options) {
  const char *setting = getenv("INFERQ_LOG_LOADS");
  if (!setting || !*setting || strcmp(setting, "0") == 0) {
    return;
  }
  bool is_providers = false;
  if (model->lanes) {
    iq_status_free(iq_fleet_is_all_providers(options->device, &is_providers));
  }
  char line[4 * sizeof(iq_label)];
  snprintf(line, sizeof line, "loaded %s: engine %s, device %s, precision %s", model->name.text,
           is_providers ? "onnxruntime" : "inferq",
           model->lanes ? iq_label_from(options->device).text : model->device_name,
           iq_precision_name(model->precision));
  iq_console_warn(line);
}
