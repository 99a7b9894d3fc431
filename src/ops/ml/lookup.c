// Hashes, and the search for strings in a hash table that is built when the model is loaded.
#include "ops/ml/lookup.h"

#include "ops/compose.h"
#include "ops/registry.h"
#include "ops/text/text.h"
#include "ops/walk.h"

// ---- MurmurHash3, in its 32-bit form for x86 ----

static uint32_t rotate(uint32_t word, int bits) {
  return word << bits | word >> (32 - bits);
}

static uint32_t scramble(uint32_t word) {
  return rotate(word * 0xcc9e2d51U, 15) * 0x1b873593U;
}

static uint32_t murmur_hash(iq_text key, uint32_t seed) {
  uint32_t state = seed;
  size_t whole = key.size - key.size % sizeof state;
  for (size_t i = 0; i < whole; i += sizeof state) {
    uint32_t word;
    memcpy(&word, key.data + i, sizeof word);
    state = rotate(state ^ scramble(word), 13) * 5 + 0xe6546b64U;
  }
  uint32_t rest = 0;
  for (size_t i = key.size; i > whole; i--) {
    rest = rest << 8 | (uint8_t)key.data[i - 1];
  }
  state ^= scramble(rest) ^ (uint32_t)key.size;
  state = (state ^ state >> 16) * 0x85ebca6bU;
  state = (state ^ state >> 13) * 0xc2b2ae35U;
  return state ^ state >> 16;
}

static iq_status *infer_hash(const iq_node *node) {
  const iq_view *keys = &node->inputs[0]->view;
  if (keys->type >= IQ_MAP || iq_type_size(keys->type) < sizeof(uint32_t)) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "the input is %s but must be strings or have 32 or 64 bits",
                    iq_type_name(keys->type));
  }
  bool is_positive = iq_attribute_int(node->attributes, "positive", 1) == 1;
  node->outputs[0]->view = (iq_view){is_positive ? IQ_U32 : IQ_I32, keys->shape};
  return NULL;
}

static iq_status *hash(const iq_computation *computation) {
  const iq_view *keys = &computation->inputs[0]->view;
  uint32_t seed = (uint32_t)iq_attribute_int(computation->node->attributes, "seed", 0);
  IQ_TRY(iq_create_output(computation, 0, keys->shape));
  uint32_t *hashes = computation->outputs[0]->view.data;
  for (int64_t i = 0, count = iq_view_count(keys); i < count; i++) {
    IQ_TRY(iq_computation_poll(computation, i));
    iq_text key = keys->type == IQ_TEXT ? iq_text_at(keys, i)
                                        : (iq_text){iq_view_at(keys, i), iq_type_size(keys->type)};
    hashes[i] = murmur_hash(key, seed);
  }
  return NULL;
}

// ---- FindStrings ----

// Open addressing, over a power of two of slots. One that holds no key's position is free.
typedef struct table {
  const iq_view *keys;
  int64_t key_count;
  int64_t *slots;
  int64_t slot_count;
} table;

// The string's slot, or the free one where it would go. Null if the table is full.
static int64_t *find_slot(const table *t, iq_text string) {
  int64_t first = murmur_hash(string, 0);
  for (int64_t i = first; i < first + t->slot_count; i++) {
    int64_t *slot = &t->slots[i & (t->slot_count - 1)];
    if (*slot < 0 || *slot >= t->key_count || iq_text_equal(iq_text_at(t->keys, *slot), string)) {
      return slot;
    }
  }
  return NULL;
}

static iq_status *infer_find(const iq_node *node) {
  iq_value *const *inputs = node->inputs;
  if (inputs[0]->view.type != IQ_TEXT || inputs[1]->view.type != IQ_TEXT ||
      inputs[2]->view.type != IQ_I64) {
    return iq_error(IQ_INVALID_ARGUMENT, "the input is %s but must be strings, as the keys are",
                    iq_type_name(inputs[0]->view.type));
  }
  node->outputs[0]->view = (iq_view){IQ_I64, inputs[0]->view.shape};
  return NULL;
}

static iq_status *find(const iq_computation *computation) {
  const iq_view *strings = &computation->inputs[0]->view;
  const iq_view *keys = &computation->inputs[1]->view;
  const iq_view *slots = &computation->inputs[2]->view;
  table t = {keys, iq_view_count(keys), slots->data, iq_view_count(slots)};
  IQ_TRY(iq_create_output(computation, 0, strings->shape));
  int64_t *positions = computation->outputs[0]->view.data;
  for (int64_t i = 0, count = iq_view_count(strings); i < count; i++) {
    IQ_TRY(iq_computation_poll(computation, i));
    const int64_t *slot = find_slot(&t, iq_text_at(strings, i));
    positions[i] = slot ? *slot : t.key_count;
  }
  return NULL;
}

static iq_value *emit_slots(iq_builder *builder, iq_value *keys) {
  iq_require(builder, keys->constant, "the keys must be constants");
  table t = {&keys->view, builder->status ? 0 : iq_view_count(&keys->view), .slot_count = 1};
  while (t.slot_count < 2 * t.key_count) {
    t.slot_count *= 2;
  }
  iq_value *slots = iq_emit_constant(builder, &(iq_view){IQ_I64, {1, {t.slot_count}}});
  t.slots = slots->view.data;
  for (int64_t i = 0; !builder->status && i < t.slot_count; i++) {
    t.slots[i] = t.key_count;
  }
  for (int64_t i = 0; !builder->status && i < t.key_count; i++) {
    *find_slot(&t, iq_text_at(t.keys, i)) = i;
  }
  return slots;
}

iq_value *iq_emit_lookup(iq_builder *builder, iq_value *input, iq_value *keys, bool insists) {
  iq_value *count = iq_emit_list(builder, iq_view_count(&keys->view));
  if (keys->view.type == IQ_TEXT) {
    iq_value *found =
        iq_emit(builder, "inferq.FindStrings", input, keys, emit_slots(builder, keys));
    return insists ? iq_emit(builder, "Gather", iq_emit_count(builder, count), found) : found;
  }
  iq_value *sorted[2];
  iq_emit_many(builder, "TopK", IQ_VALUES(keys, count), IQ_ATTRIBUTES(IQ_INT("largest", 0)), sorted,
               2);
  input = iq_emit_cast(builder, input, keys->view.type);
  iq_value *found = iq_emit(builder, "inferq.FindSorted", input, sorted[0]);
  iq_value *places = insists ? sorted[1] : iq_emit_joined(builder, IQ_VALUES(sorted[1], count), 0);
  return iq_emit(builder, "Gather", places, found);
}

static const iq_op ops[] = {
    IQ_DYNAMIC_OP("com.microsoft.MurmurHash3", 1, 1, 1, infer_hash, hash),
    IQ_DYNAMIC_OP("inferq.FindStrings", 3, 3, 1, infer_find, find),
};

const iq_op_family iq_lookup_ops = IQ_OP_FAMILY(ops);
