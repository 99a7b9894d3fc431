// A stand-in for ONNX Runtime's library, with a made-up accelerator. Whatever the model, it negates
// one vector of i64, or of f32. It has the providers "cuda", "tensorrt", "openvino" and "fake".
// The first of a session runs it. Their options are:
//
//   latency_us   what a run waits before it computes; runs overlap in this
//   compute_us   what it then takes on the device, which computes one run at a time
//   serial       1 if a session runs one request at a time
//   log          a file that gets a line for each session and for each run that is a command
//   tag          a number, which is logged with the provider's name when that is appended
//   refuse_if    a file; while it exists, no session can be made
#pragma once

// As the first negative element of an input, each of these is a command.
enum {
  FAKE_FAIL = -1,
  FAKE_CRASH = -2, // after a fifth of a second
  FAKE_HANG = -3,  // for good
  FAKE_WAIT = -4,  // until it is told to stop
  FAKE_PAUSE = -5, // succeeds after as long
};
