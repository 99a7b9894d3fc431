// DepthToSpace and SpaceToDepth, as a transposition between two reshapes.
#include <inttypes.h>

#include "ops/compose.h"
#include "ops/registry.h"
#include "ops/support.h"

enum {
  // Its square is the limit on a tensor's elements.
  LARGEST_BLOCK = 1 << 20,
};

typedef struct blocked {
  iq_value *batch, *channels, *height, *width;
  iq_value *side, *area;
  bool channels_first; // in the depth: a channel's block is contiguous
} blocked;

static iq_value *to_space(iq_builder *builder, iq_value *x, blocked b) {
  iq_value *channels = iq_emit(builder, "Div", b.channels, b.area);
  x = iq_emit_reshaped(builder, x,
                       b.channels_first
                           ? IQ_VALUES(b.batch, channels, b.side, b.side, b.height, b.width)
                           : IQ_VALUES(b.batch, b.side, b.side, channels, b.height, b.width));
  x = b.channels_first ? iq_emit_permuted(builder, x, 0, 1, 4, 2, 5, 3)
                       : iq_emit_permuted(builder, x, 0, 3, 4, 1, 5, 2);
  iq_value *height = iq_emit(builder, "Mul", b.height, b.side);
  iq_value *width = iq_emit(builder, "Mul", b.width, b.side);
  return iq_emit_reshaped(builder, x, IQ_VALUES(b.batch, channels, height, width));
}

static iq_value *to_depth(iq_builder *builder, iq_value *x, blocked b) {
  iq_value *height = iq_emit(builder, "Div", b.height, b.side);
  iq_value *width = iq_emit(builder, "Div", b.width, b.side);
  x = iq_emit_reshaped(builder, x, IQ_VALUES(b.batch, b.channels, height, b.side, width, b.side));
  x = b.channels_first ? iq_emit_permuted(builder, x, 0, 1, 3, 5, 2, 4)
                       : iq_emit_permuted(builder, x, 0, 3, 5, 1, 2, 4);
  iq_value *channels = iq_emit(builder, "Mul", b.channels, b.area);
  return iq_emit_reshaped(builder, x, IQ_VALUES(b.batch, channels, height, width));
}

IQ_EXPANSION(expand_blocks) {
  const bool *spreads = op->variant;
  iq_value *x = inputs.items[0];
  int64_t side = iq_attribute_int(attributes, "blocksize", 0);
  if (side < 1 || side > LARGEST_BLOCK) {
    outputs[0] = iq_builder_error(builder, IQ_INVALID_ARGUMENT,
                                  "\"blocksize\" is %" PRId64 " but must be from 1 to %d", side,
                                  LARGEST_BLOCK);
    return;
  }
  blocked b = {.channels_first =
                   iq_require_choice(builder, attributes, "mode", IQ_CHOICES("DCR", "CRD"))};
  iq_require_rank(builder, "the input", x, 4, 4);
  b.batch = iq_emit_size(builder, x, 0);
  b.channels = iq_emit_size(builder, x, 1);
  b.height = iq_emit_size(builder, x, 2);
  b.width = iq_emit_size(builder, x, 3);
  b.side = iq_emit_list(builder, side);
  b.area = iq_emit_list(builder, side * side);
  outputs[0] = *spreads ? to_space(builder, x, b) : to_depth(builder, x, b);
}

static const iq_op ops[] = {
    {"DepthToSpace", 1, 1, .variant = &(const bool){true}, .expand = expand_blocks},
    {"SpaceToDepth", 1, 1, .variant = &(const bool){false}, .expand = expand_blocks},
};

const iq_op_family iq_block_ops = IQ_OP_FAMILY(ops);
