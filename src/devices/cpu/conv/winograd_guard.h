// Keeps both of Winograd's methods to the convolution's answer. They mix all the inputs of a tile,
// so each output's error follows the tile's magnitude and not its own window's. A NaN or a no-data
// value would spread, and a window of zeros would not give zero. Such tiles are computed directly.
#pragma once

#include "devices/cpu/gemm/product.h"

// A Winograd layer's two sets of weights.
enum {
  IQ_DIRECT_WEIGHTS,
  IQ_TRANSFORMED_WEIGHTS,
};

// Sets the gains: how much the filters make of each channel, padded with zeros to whole vectors.
// They are null if a filter counts, averages or selects, since its results are then taken as exact.
iq_status *iq_winograd_weigh_filters(iq_program *program, const iq_view *weights,
                                     const float **out_gains);

// A patch is a padded copy of the inputs of one tile, and `product` convolves it.
typedef struct iq_winograd_guard {
  const float *gains;
  iq_math before; // of each input
  iq_bound_product product;
  size_t scratch_offset;
} iq_winograd_guard;

// For tiles that give `lines` by `pixels` outputs, a dilation apart, and mix `width` inputs along
// x. The caller has set `before`. Adds the guard's scratch to the action's.
iq_status *iq_winograd_guard_bind(iq_binding *binding, const iq_layer *layer, const iq_image *input,
                                  int64_t lines, int64_t pixels, int64_t width, iq_action *action,
                                  iq_winograd_guard *guard);

// A tile's first output.
typedef struct iq_tile_corner {
  int64_t image;
  int64_t y;
  int64_t x;
} iq_tile_corner;

// The full test, for a tile that has failed the transform's quick one.
bool iq_winograd_spoils(const iq_winograd_guard *guard, const iq_task *task, const iq_image *input,
                        iq_tile_corner corner);

// One panel of the tile's sums with their bias, in a row for each of its outputs. Those past the
// image's end are meaningless.
void iq_winograd_compute_directly(const iq_winograd_guard *guard, const iq_task *task,
                                  const iq_image *input, iq_tile_corner corner, int64_t panel,
                                  iq_rows sums);
