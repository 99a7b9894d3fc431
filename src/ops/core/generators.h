// The generators of random bits whose exact output IR's RandomUniform is defined by.
#pragma once

#include <stdint.h>

enum {
  IQ_PHILOX_WORDS = 4,
  IQ_TWISTER_WORDS = 624,
};

// Philox4x32-10. The counter's low half is `block`, and its high half `stream`.
void iq_philox(uint64_t key, uint64_t stream, uint64_t block, uint32_t *out_words);

// MT19937.
typedef struct iq_twister {
  uint32_t state[IQ_TWISTER_WORDS];
  int next;
} iq_twister;

void iq_twister_seed(iq_twister *twister, uint32_t seed);
uint32_t iq_twister_next(iq_twister *twister);
