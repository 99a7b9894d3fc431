// Loads a model of either format on each device and runs it on two shapes. A run that outlasts its
// deadline by long is a finding too, through libFuzzer's own timeout.
#include "support/any_inputs.h"
#include "target.h"

static const double deadline_seconds = 0.05;

static void run(iq_model *model, uint64_t seed) {
  test_inputs inputs;
  iq_tensor *outputs[TEST_MOST_PORTS] = {0};
  if (test_inputs_make(model, seed, &inputs)) {
    iq_job job = {inputs.inputs, inputs.count, .timeout = deadline_seconds};
    iq_status_free(iq_model_run(model, &job, outputs));
  }
  for (size_t i = 0; i < TEST_MOST_PORTS; i++) {
    iq_tensor_release(outputs[i]);
  }
  test_inputs_release(&inputs);
}

// False if the model is refused.
static bool load_and_run(const iq_source *source, const char *device) {
  iq_model *model;
  iq_status_free(iq_model_load(source, &(iq_model_options){.device = device}, &model));
  bool loaded = model != NULL;
  if (loaded) {
    run(model, 0);
    run(model, source->size);
  }
  iq_model_release(model);
  return loaded;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  iq_source source = size > 0 && data[0] == '<' ? fuzz_ir_source(data, size)
                                                : (iq_source){.bytes = data, .size = size};
  if (load_and_run(&source, "reference")) {
    load_and_run(&source, "cpu");
  }
  return 0;
}
