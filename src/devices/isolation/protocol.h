// How a process and its helper talk.
//
// The helper starts as `inferq-helper VERSION LINK NAME`, and is passed the handles below. The
// request window of lane 0 holds an iq_greeting, the device's text, the package path and the name
// of each input. It loads the model, writes a status in that lane's reply window and says that it
// is ready.
//
// A request is the inputs. A reply is a status and, on success, the outputs.
#pragma once

#include "devices/fleet/kept.h"

#define IQ_HELPER_NAME "inferq-helper" IQ_PROGRAM_SUFFIX

// The number changes with the protocol.
#define IQ_HELPER_VERSION IQ_VERSION "/4"

enum {
  IQ_HELPER_CHANNEL,
  IQ_HELPER_MODEL,
  IQ_HELPER_WEIGHTS, // only if they were given
};

typedef struct iq_greeting {
  iq_kept_source source;
  iq_model_options options; // without the device
  size_t memory_limit;
  size_t input_count;          // their names say which default inputs are fed
  char library[IQ_PATH_BYTES]; // ONNX Runtime's, as the parent found it; may be empty
} iq_greeting;
