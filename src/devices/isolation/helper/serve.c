// The helper process: loads one model on one device and serves its lanes until its parent leaves.
// devices/isolation/protocol.h has the protocol.
#include "serve.h"

#include <stdio.h>
#include <stdlib.h>

#include "api/load.h"
#include "base/os/library.h"
#include "base/os/path.h"
#include "base/os/process.h"
#include "base/os/thread.h"
#include "devices/fleet/fleet.h"
#include "devices/isolation/message.h"
#include "devices/isolation/protocol.h"
#include "devices/provider/search.h"
#include "parallel/pool.h"
#include "runtime/execute.h"
#include "runtime/inputs.h"

enum {
  // After a run this short, the next request probably comes before a sleep would have begun.
  QUICK_NANOSECONDS = 40000,
  EXIT_USAGE = 2,
};

typedef struct lane {
  int number;
  iq_view *inputs;
  iq_tensor **tensors; // the outputs, then the inputs that hold tensors
} lane;

static iq_channel channel;
static iq_model *model;
static lane lanes[IQ_MOST_LANES];

// Consumes the status. Outputs that cannot be written become an error, which always fits.
static void reply(int number, iq_status *status, iq_tensor *const *outputs, size_t count) {
  iq_message message = {&channel.replies[number]};
  iq_status *failure = iq_message_put_status(&message, status);
  for (size_t i = 0; !status && !failure && i < count; i++) {
    failure = iq_message_put_view(&message, &outputs[i]->view);
  }
  if (failure) {
    message.position = 0;
    iq_status_free(iq_message_put_status(&message, failure));
  }
  iq_status_free(failure);
  iq_status_free(status);
  atomic_store(&channel.slots[number].reply_bytes, message.position);
}

static iq_status *open_request(int number, iq_message *out_message) {
  return iq_message_open(&channel.requests[number],
                         atomic_load(&channel.slots[number].request_bytes), out_message);
}

static iq_status *read_inputs(const lane *own) {
  const iq_graph *signature = model->signature;
  const iq_spec *spec = &iq_fleet_of(model->executable)->specs[0];
  iq_message message;
  IQ_TRY(open_request(own->number, &message));
  for (size_t i = 0; i < signature->input_count; i++) {
    iq_type type = signature->inputs[i].value->view.type;
    iq_tensor **holder = &own->tensors[signature->output_count + i];
    IQ_TRY(iq_type_holds_tensors(type) ? iq_message_take_tensor(&message, type, holder)
                                       : iq_message_take_view(&message, type, &own->inputs[i]));
    own->inputs[i] = *holder ? (*holder)->view : own->inputs[i];
    // The parent may count on a widening that has failed here.
    bool is_checked = spec->is_cuda && !spec->is_widened && !*holder;
    IQ_TRY(is_checked ? iq_input_check_shape(signature, i, &own->inputs[i].shape) : NULL);
  }
  return NULL;
}

static void *serve(void *argument) {
  const lane *own = argument;
  iq_lane_slot *slot = &channel.slots[own->number];
  size_t output_count = model->signature->output_count;
  for (bool was_quick = false;;) {
    while (!iq_bell_wait(&channel, &slot->asked, was_quick, 0)) {
    }
    iq_stop stop = {.token = &slot->cancelled};
    iq_run run = {own->inputs, own->tensors, &stop, .status = read_inputs(own),
                  .lane = own->number};
    if (!run.status) {
      iq_interval time = iq_model_execute(model, model, (iq_run *[]){&run}, 1, NULL);
      was_quick = time.ended - time.started < QUICK_NANOSECONDS;
    }
    reply(own->number, run.status, own->tensors, output_count);
    atomic_store_explicit(&slot->was_quick, was_quick, memory_order_relaxed);
    atomic_store_explicit(&slot->has_lost_device, run.has_lost_device, memory_order_relaxed);
    atomic_store(&slot->has_reply, true);
    iq_bell_ring(&channel, &slot->answered);
    for (size_t i = 0; i < output_count + model->signature->input_count; i++) {
      iq_tensor_drop(&own->tensors[i]);
    }
  }
  return NULL;
}

static iq_status *start_lanes(void) {
  size_t port_count = model->signature->input_count + model->signature->output_count;
  for (int i = 0; i < iq_fleet_of(model->executable)->specs[0].lanes; i++) {
    lanes[i] =
        (lane){i, calloc(port_count, sizeof(iq_view)), calloc(port_count, sizeof(iq_tensor *))};
    IQ_TRY_ALLOCATION(lanes[i].inputs && lanes[i].tensors);
    if (!iq_thread_start("inferq-lane", serve, &lanes[i])) {
      return iq_error(IQ_SYSTEM_ERROR, "the helper process cannot start a thread");
    }
  }
  return NULL;
}

static iq_status *take_names(iq_message *message, size_t count, iq_arena *arena, iq_table *names) {
  for (size_t i = 0; i < count; i++) {
    const char *name = NULL;
    IQ_TRY(iq_message_take_text(message, arena, &name));
    void **slot = iq_table_slot(names, arena, name, strlen(name));
    IQ_TRY_ALLOCATION(slot);
    *slot = names;
  }
  return NULL;
}

static iq_status *load(const iq_handle *passed) {
  static iq_greeting greeting;
  static iq_arena arena;
  iq_message message;
  IQ_TRY(open_request(0, &message));
  IQ_TRY(iq_message_take(&message, &greeting, sizeof greeting));
  IQ_TRY(iq_message_take_text(&message, &arena, &greeting.options.device));
  const char *packages = NULL;
  IQ_TRY(iq_message_take_text(&message, &arena, &packages));
  IQ_TRY(iq_device_set_package_path(packages));
  iq_table fed = {0};
  IQ_TRY(take_names(&message, greeting.input_count, &arena, &fed));
  greeting.source.model.handle = passed[IQ_HELPER_MODEL];
  greeting.source.weights.handle = passed[IQ_HELPER_WEIGHTS];
  // A bare name is for the system's loader, to which the helper's own search comes too.
  iq_environment_set(IQ_ORT_LIBRARY_VARIABLE,
                     iq_path_is_absolute(greeting.library) ? greeting.library : "");
  if (!getenv("ORT_DISABLE_TELEMETRY")) {
    iq_environment_set("ORT_DISABLE_TELEMETRY", "1");
  }
  iq_memory_set_limit(greeting.memory_limit);
  // The parent's watchdog reports the same runs.
  iq_watchdog_set(0, NULL, NULL);
  iq_reopened_source reopened;
  iq_status *status = iq_kept_source_reopen(&greeting.source, &reopened);
  status = status ? status
                  : iq_model_load_as(&(iq_reading){&reopened.source, &fed}, NULL, &greeting.options,
                                     &model);
  iq_reopened_source_close(&reopened);
  return status;
}

// It runs no destructors, because a provider's may wait for a device that hangs.
int iq_helper_serve(int count, char **arguments) {
  if (count != 4 || strcmp(arguments[1], IQ_HELPER_VERSION) != 0) {
    fputs(IQ_HELPER_NAME " is started by inferq " IQ_VERSION ", and by no other version\n", stderr);
    return EXIT_USAGE;
  }
  iq_handle passed[IQ_MOST_PASSED];
  if (!iq_parent_attach(arguments[2], passed) ||
      iq_channel_attach(&channel, passed[IQ_HELPER_CHANNEL])) {
    iq_process_exit(EXIT_FAILURE);
  }
  iq_status *status = load(passed);
  if (!status) {
    // Before lane 0 starts, whose window this is from then on.
    reply(0, NULL, NULL, 0);
    status = start_lanes();
  }
  if (status) {
    reply(0, status, NULL, 0);
  }
  iq_parent_await_dismissal();
  iq_process_exit(EXIT_SUCCESS);
}
