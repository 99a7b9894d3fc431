// What devices and passes share with the reference about Pad.
#pragma once

#include "graph/op.h"

typedef enum iq_pad_mode {
  IQ_PAD_CONSTANT,
  IQ_PAD_EDGE,
  IQ_PAD_REFLECT,
  IQ_PAD_WRAP,
} iq_pad_mode;

// The elements added before and after every axis of the input; negative numbers remove some.
typedef struct iq_padding {
  iq_pad_mode mode;
  int64_t begins[IQ_MAX_RANK];
  int64_t ends[IQ_MAX_RANK];
  int64_t kept[IQ_MAX_RANK]; // of the input's elements, where its size is known
  int last_axis;             // after it, none is padded
} iq_padding;

// Needs the data of the pads and of the axes.
iq_status *iq_padding_read(const iq_call *call, iq_padding *out_padding);

// Where one output index on one axis reads from, or -1 for the constant. The shape rule has passed
// with all known.
int64_t iq_pad_locate(const iq_padding *padding, int axis, int64_t index);
