// Seeded decoders of two layers, in each form that exporters write.
#pragma once

#include "support.h"

typedef enum test_decoder_form {
  TEST_FUSED,    // Concat, repeated heads and inferq.Attention
  TEST_SEPARATE, // the same with MatMul and Softmax
  TEST_BEAMS,    // the same with variables, from which a Gather chooses
  TEST_GROUPED,  // GroupQueryAttention
  TEST_STANDARD, // ONNX's Attention with a past
  TEST_SCATTER,  // the same behind TensorScatter, with nonpad_kv_seqlen
  TEST_FORM_COUNT,
} test_decoder_form;

// Each decoder has all these inputs, whether it reads them or not.
enum {
  TEST_TOKENS,  // [batch, count, TEST_DECODER_WIDTH]
  TEST_MASK,    // [batch, 1, count, keys]; any of the first three may be 1
  TEST_LENGTHS, // [batch], with the new tokens
  TEST_TOTAL,   // [1]
  TEST_SOURCES, // [batch]: the beams
  TEST_PASTS,
  TEST_CACHES = 4,
  TEST_DECODER_INPUTS = TEST_PASTS + TEST_CACHES,

  // The result, the presents, and then the side outputs.
  TEST_DECODER_OUTPUTS = 1 + TEST_CACHES + 5,
  TEST_DECODER_WIDTH = 12,
  TEST_DECODER_ROOM = 400,
};

typedef struct test_decoder {
  test_decoder_form form;
  int64_t heads; // of the cache
  int64_t group;
  int64_t sizes[2]; // of a key and a value
  bool has_mask;
  bool cuts_mask; // to the cache's length, in the first three forms
  bool is_causal; // these three are for the other forms
  bool rotates;
  int64_t window;        // -1 for none
  bool has_side_outputs; // an input, a constant, shapes of caches, and the result again
} test_decoder;

iq_graph *test_decoder_build(const test_decoder *decoder);

// It pairs the pasts with the presents.
iq_state *test_decoder_state(iq_model *model);
