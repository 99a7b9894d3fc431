// Providers and devices. There is one of each, the CPU, so every way of choosing leads to it.
#include <string.h>

#include "compat.h"

struct iq_ort_hardware {
  const char *vendor;
  uint32_t vendor_id; // on the PCI bus
};

struct iq_ort_ep_device {
  iq_ort_hardware hardware;
  iq_ort_pairs metadata;
};

static iq_ort_ep_device cpu = {{"", 0},
                               {(const char *[]){"version"}, (const char *[]){IQ_ORT_VERSION}, 1}};

// Its arrays are not null, since Rust makes slices of them.
static const iq_ort_pairs no_pairs = {(const char *[]){NULL}, (const char *[]){NULL}, 0};

static void identify_cpu(void) {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_is("intel")) {
    cpu.hardware = (iq_ort_hardware){"Intel", 0x8086};
  } else if (__builtin_cpu_is("amd")) {
    cpu.hardware = (iq_ort_hardware){"AMD", 0x1022};
  }
#endif
}

static iq_ort_status *get_providers(char ***out_names, int *out_count) {
  static char name[] = IQ_ORT_PROVIDER;
  static char *names[] = {name};
  *out_names = names;
  *out_count = 1;
  return NULL;
}

static iq_ort_status *release_providers(char **names, int count) {
  (void)names, (void)count;
  return NULL;
}

static iq_ort_status *get_devices(const iq_ort_environment *environment,
                                  const iq_ort_ep_device *const **out_devices, size_t *out_count) {
  (void)environment;
  static const iq_ort_ep_device *const devices[] = {&cpu};
  *out_devices = devices;
  *out_count = 1;
  return NULL;
}

static iq_ort_status *count_hardware(const iq_ort_environment *environment, size_t *out_count) {
  (void)environment;
  *out_count = 1;
  return NULL;
}

static iq_ort_status *get_all_hardware(const iq_ort_environment *environment,
                                       const iq_ort_hardware **out_hardware, size_t room) {
  (void)environment;
  if (room == 0) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "the array needs room for one device");
  }
  *out_hardware = &cpu.hardware;
  return NULL;
}

static int get_hardware_type(const iq_ort_hardware *hardware) {
  (void)hardware;
  return IQ_ORT_DEVICE_CPU;
}

static const char *get_hardware_vendor(const iq_ort_hardware *hardware) {
  return hardware->vendor;
}

static uint32_t get_hardware_vendor_id(const iq_ort_hardware *hardware) {
  return hardware->vendor_id;
}

static uint32_t get_hardware_id(const iq_ort_hardware *hardware) {
  (void)hardware;
  return 0;
}

static const iq_ort_pairs *get_hardware_metadata(const iq_ort_hardware *hardware) {
  (void)hardware;
  return &no_pairs;
}

static const char *get_name(const iq_ort_ep_device *device) {
  (void)device;
  return IQ_ORT_PROVIDER;
}

static const char *get_vendor(const iq_ort_ep_device *device) {
  (void)device;
  return "inferq";
}

static const iq_ort_pairs *get_metadata(const iq_ort_ep_device *device) {
  return &device->metadata;
}

static const iq_ort_pairs *get_options(const iq_ort_ep_device *device) {
  (void)device;
  return &no_pairs;
}

static const iq_ort_hardware *get_hardware(const iq_ort_ep_device *device) {
  return &device->hardware;
}

static const iq_ort_memory_info *get_memory(const iq_ort_ep_device *device, int memory_type) {
  (void)device, (void)memory_type;
  return &iq_ort_heap_info;
}

static iq_ort_status *check_devices(const iq_ort_ep_device *const *devices, size_t count) {
  return count == 1 && devices && devices[0] == &cpu
             ? NULL
             : iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "give the one device that GetEpDevices lists");
}

static iq_ort_status *append_by_name(iq_ort_session_options *options, const char *name,
                                     const char *const *keys, const char *const *values,
                                     size_t count) {
  (void)options, (void)keys, (void)values, (void)count;
  if (strcmp(name, "CPU") == 0 || strcmp(name, IQ_ORT_PROVIDER) == 0) {
    return NULL;
  }
  return iq_ort_error(IQ_ORT_INVALID_ARGUMENT,
                      "%s execution provider is not supported in this build: inferq runs on the "
                      "CPU, which needs no appending",
                      name);
}

static iq_ort_status *append_devices(iq_ort_session_options *options,
                                     iq_ort_environment *environment,
                                     const iq_ort_ep_device *const *devices, size_t device_count,
                                     const char *const *keys, const char *const *values,
                                     size_t count) {
  (void)options, (void)environment, (void)keys, (void)values, (void)count;
  return check_devices(devices, device_count);
}

static iq_ort_status *ignore_policy(iq_ort_session_options *options, int policy) {
  (void)options, (void)policy;
  return NULL;
}

static iq_ort_status *ignore_selector(iq_ort_session_options *options, iq_ort_selector *selector,
                                      void *state) {
  (void)options, (void)selector, (void)state;
  return NULL;
}

static iq_ort_status *ignore_dynamic_options(iq_ort_session *session, const char *const *keys,
                                             const char *const *values, size_t count) {
  (void)session, (void)keys, (void)values;
  return count ? NULL : iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "no options were passed");
}

// The question is about models that a provider has compiled, which the CPU's never does.
static iq_ort_status *get_compatibility(const iq_ort_ep_device *const *devices, size_t count,
                                        const char *description, int *out_answer) {
  (void)description;
  *out_answer = IQ_ORT_COMPATIBILITY_NOT_APPLICABLE;
  return check_devices(devices, count);
}

// Either array may be null. Inputs and outputs are in main memory whatever device runs the model.
static iq_ort_status *locate(size_t count, size_t room, const iq_ort_memory_info **out_memory,
                             const iq_ort_ep_device **out_devices) {
  if (room < count) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "the array needs room for %zu ports", count);
  }
  for (size_t i = 0; out_memory && i < count; i++) {
    out_memory[i] = &iq_ort_heap_info;
  }
  for (size_t i = 0; out_devices && i < count; i++) {
    out_devices[i] = &cpu;
  }
  return NULL;
}

static iq_ort_status *get_input_memory(const iq_ort_session *session,
                                       const iq_ort_memory_info **out_memory, size_t room) {
  return locate(iq_graph_input_count(iq_model_signature(session->model)), room, out_memory, NULL);
}

static iq_ort_status *get_output_memory(const iq_ort_session *session,
                                        const iq_ort_memory_info **out_memory, size_t room) {
  return locate(iq_graph_output_count(iq_model_signature(session->model)), room, out_memory, NULL);
}

static iq_ort_status *get_input_devices(const iq_ort_session *session,
                                        const iq_ort_ep_device **out_devices, size_t room) {
  return locate(iq_graph_input_count(iq_model_signature(session->model)), room, NULL, out_devices);
}

static iq_ort_status *get_output_devices(const iq_ort_session *session,
                                         const iq_ort_ep_device **out_devices, size_t room) {
  return locate(iq_graph_output_count(iq_model_signature(session->model)), room, NULL, out_devices);
}

void iq_ort_fill_devices(iq_ort_api *api) {
  identify_cpu();
  api->GetAvailableProviders = get_providers;
  api->ReleaseAvailableProviders = release_providers;
  api->GetEpDevices = get_devices;
  api->GetNumHardwareDevices = count_hardware;
  api->GetHardwareDevices = get_all_hardware;
  api->HardwareDevice_Type = get_hardware_type;
  api->HardwareDevice_Vendor = get_hardware_vendor;
  api->HardwareDevice_VendorId = get_hardware_vendor_id;
  api->HardwareDevice_DeviceId = get_hardware_id;
  api->HardwareDevice_Metadata = get_hardware_metadata;
  api->EpDevice_EpName = get_name;
  api->EpDevice_EpVendor = get_vendor;
  api->EpDevice_EpMetadata = get_metadata;
  api->EpDevice_EpOptions = get_options;
  api->EpDevice_Device = get_hardware;
  api->EpDevice_MemoryInfo = get_memory;
  api->SessionOptionsAppendExecutionProvider = append_by_name;
  api->SessionOptionsAppendExecutionProvider_V2 = append_devices;
  api->SessionOptionsSetEpSelectionPolicy = ignore_policy;
  api->SessionOptionsSetEpSelectionPolicyDelegate = ignore_selector;
  api->SetEpDynamicOptions = ignore_dynamic_options;
  api->GetModelCompatibilityForEpDevices = get_compatibility;
  api->SessionGetMemoryInfoForInputs = get_input_memory;
  api->SessionGetMemoryInfoForOutputs = get_output_memory;
  api->SessionGetEpDeviceForInputs = get_input_devices;
  api->SessionGetEpDeviceForOutputs = get_output_devices;
}
