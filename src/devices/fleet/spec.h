// The text that names devices, such as "ort:tensorrt+ort:cuda(device_id=1,lanes=4),cpu".
#pragma once

#include "base/memory/arena.h"
#include "base/status.h"

enum {
  IQ_MOST_LANES = 64, // of one device; a set of them is one word
  IQ_MOST_MEMBERS = 16,
  IQ_MOST_JOINED = 256, // requests in one run
};

typedef struct iq_setting {
  const char *key;
  const char *value;
} iq_setting;

// Which of a model's nodes a GPU leaves to the CPU.
typedef enum iq_fallback {
  IQ_FALLBACK_AUTO,   // those that it lacks, and parts too small to repay their copies
  IQ_FALLBACK_NEEDED, // only those that it lacks
  IQ_FALLBACK_NEVER,
} iq_fallback;

// One device of the list.
typedef struct iq_spec {
  const char *text;     // as given
  const char *name;     // without the settings
  const char *provider; // what follows "ort:", or null for one of inferq's own devices
  bool is_cuda;
  int device_id; // of the GPU
  iq_fallback fallback;
  bool isolates;
  int lanes;    // 0 for automatic
  int sessions; // the same
  int batch;    // the same. The fleet lowers it to 1 where requests cannot be joined
  // The fleet sets these three.
  const char *batch_obstacle; // why it has lowered the batch, or null
  bool rounds_batches;        // the device gains from seeing few shapes
  bool is_widened;            // it runs a model with a batch of 1 at any batch size
  double stall_seconds;
  const char *library;  // may be null
  iq_setting *settings; // those that are the provider's, with each key once
  size_t setting_count;
  // The provider after a "+", for the nodes that this one leaves. Only its provider, its settings
  // and its own next count; the device's settings are in the first, wherever they were written.
  struct iq_spec *next;
} iq_spec;

// `out_specs` has room for IQ_MOST_MEMBERS. All that they point to is in the arena.
iq_status *iq_specs_parse(const char *text, iq_arena *arena, iq_spec *out_specs, size_t *out_count);

// The value of one of the provider's settings, or null.
const char *iq_spec_setting(const iq_spec *spec, const char *key);

// The text for the same device, with the same lanes, inside a helper. Null if memory is short.
const char *iq_spec_without_isolation(const iq_spec *spec, iq_arena *arena);
