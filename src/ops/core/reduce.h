// What devices and passes share with the reference about the Reduce operators.
#pragma once

#include "graph/op.h"

// Of the Reduce operators, the running totals, and the searches ArgMax and ArgMin.
typedef struct iq_reduce_attributes {
  bool keeps_axes;
  bool needs_axes; // with none it reduces nothing, and not everything
  bool excludes;   // a total leaves out its own element
  bool reverses;   // a total runs backwards
  bool takes_last; // of a search's equal extremes
} iq_reduce_attributes;

iq_reduce_attributes iq_reduce_attributes_of(iq_attributes given);

// One flag for every axis of input 0. Needs the data of the axes.
iq_status *iq_reduce_axes(const iq_call *call, bool *out_reduced);

// The input's shape without the flagged axes, or with a size of 1 there if "keepdims" says so.
iq_shape iq_reduced_shape(const iq_call *call, const bool *reduced);

// The one axis of a running total or a search: input 1, or else the attribute, by default 0.
iq_status *iq_running_axis(const iq_call *call, int *out_axis);
