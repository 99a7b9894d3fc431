// How a process and its helper talk.
//
// The helper starts as `inferq-helper VERSION PARENT NAME`, with the descriptors below. The request
// window of lane 0 holds an iq_greeting, the device's text, the package path and the name of each
// input. It loads the model, writes a status in that lane's reply window and sends one byte on the
// socket. The socket then carries nothing: each side learns of the other's end when it closes.
//
// A request is the inputs. A reply is a status and, on success, the outputs.
#pragma once

#include "devices/fleet/kept.h"

#define IQ_HELPER_NAME "inferq-helper"

// The number changes with the protocol.
#define IQ_HELPER_VERSION IQ_VERSION "/3"

enum {
  IQ_HELPER_SOCKET = 3,
  IQ_HELPER_CHANNEL,
  IQ_HELPER_MODEL,
  IQ_HELPER_WEIGHTS, // only if they were given
  IQ_HELPER_DESCRIPTOR_END,
};

typedef struct iq_greeting {
  iq_kept_source source;
  iq_model_options options; // without the device
  size_t memory_limit;
  size_t input_count;     // their names say which default inputs are fed
  char library[PATH_MAX]; // ONNX Runtime's, as the parent found it; may be empty
} iq_greeting;
