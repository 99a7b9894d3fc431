#include "passes/passes.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "graph/print.h"
#include "graph/verify.h"
#include "ops/infer.h"
#include "passes/decompose/decompose.h"
#include "passes/independence/unread.h"
#include "passes/rules.h"

typedef struct pass {
  const char *name;
  iq_rule *const *rules;
  iq_status *(*transform)(iq_graph *graph); // in place of rules
} pass;

#define PASS(name, ...)                                                                            \
  {                                                                                                \
    (name), (iq_rule *const[]) {                                                                   \
      __VA_ARGS__, NULL                                                                            \
    }                                                                                              \
  }

// These tidy what the other rules build, too.
#define TIDY                                                                                       \
  iq_fold_constants, iq_remove_no_op, iq_join_transposes, iq_unwrap_transpose, iq_fix_reshape,     \
      iq_cancel_requantization, iq_merge_repeats
#define FUSE                                                                                       \
  iq_fuse_layer_normalization, iq_fuse_rotation, iq_fuse_partial_rotation,                         \
      iq_fuse_gated_activation, iq_fuse_hard_sigmoid, iq_fuse_attention

static const pass passes[] = {
    PASS("widen", iq_widen_halves),
    // Quantized weights are recognized before folding could turn them into floats.
    PASS("simplify", iq_split_fake_quantization, iq_dequantize_cast, TIDY, iq_absorb_zero_point,
         iq_absorb_scale, iq_dequantize_integer_product, iq_sink_dequantization, iq_gather_levels,
         iq_widen_sizes, iq_compare_sizes, iq_select_sizes, iq_split_into_slices, iq_simplify_power,
         iq_fuse_dynamic_quantization, iq_narrow_integer_product, iq_scale_integer_bias,
         iq_dequantize_groups, iq_gather_one_hot),
    PASS("fuse", TIDY, iq_fold_dequantization, FUSE),
    // After fusing, so that no Shape attaches itself to the inside of a pattern.
    PASS("shorten shapes", TIDY, iq_compare_sizes, iq_select_sizes, iq_take_earliest_sizes),
    // This finds the patterns that a Shape had been attached to.
    PASS("fuse again", TIDY, FUSE, iq_narrow_mask),
    // After attention is fused, and before quantization moves to the products.
    {"skip unread rows", .transform = iq_skip_unread_rows},
    // After all fusing, because it takes constants away from patterns.
    PASS("fold into weights", TIDY, iq_fold_dequantization, iq_fold_padding,
         iq_fold_after_convolution, iq_fold_before_convolution, iq_fold_after_product,
         iq_fold_after_normalization, iq_sink_dequantization, iq_lift_quantization, iq_share_heads),
    // After the weights have taken what follows them.
    PASS("decompose", TIDY, iq_decompose_transposed_to_pixels, iq_decompose_volume_convolution,
         iq_decompose_volume_pool, iq_decompose_computed_convolution, iq_decompose_large_operator),
    PASS("normalize", iq_trim_constant, iq_unshare_dequantization),
    // Rules give each user of shared weights a transposed or scaled copy, and those are often
    // equal.
    PASS("merge weights", iq_merge_weights),
};

iq_status *iq_optimize(iq_graph *graph) {
  const char *setting = getenv("INFERQ_DUMP_GRAPH");
  bool dumps = setting && strcmp(setting, "1") == 0;
  iq_graph_prune(graph);
  IQ_TRY(iq_infer_graph(graph));
  IQ_TRY(dumps ? iq_status_annotate(iq_graph_verify(graph), "before the passes") : NULL);
  int64_t budget = iq_sweep_budget(graph);
  for (size_t i = 0; i < IQ_COUNT_OF(passes); i++) {
    IQ_TRY(passes[i].rules ? iq_sweep(graph, passes[i].rules, &budget, NULL)
                           : passes[i].transform(graph));
    IQ_TRY(dumps ? iq_status_annotate(iq_graph_verify(graph), "after \"%s\"", passes[i].name)
                 : NULL);
  }
  if (dumps) {
    iq_graph_print(graph, stderr);
  }
  return NULL;
}
