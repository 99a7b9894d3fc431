#include "ops/core/generators.h"

#include <string.h>

void iq_philox(uint64_t key, uint64_t stream, uint64_t block, uint32_t *out_words) {
  uint32_t x[] = {(uint32_t)block, (uint32_t)(block >> 32), (uint32_t)stream,
                  (uint32_t)(stream >> 32)};
  for (uint32_t turn = 0; turn < 10; turn++) {
    uint64_t first = x[0] * UINT64_C(0xd2511f53);
    uint64_t second = x[2] * UINT64_C(0xcd9e8d57);
    x[0] = (uint32_t)(second >> 32) ^ x[1] ^ ((uint32_t)key + turn * 0x9e3779b9U);
    x[1] = (uint32_t)second;
    x[2] = (uint32_t)(first >> 32) ^ x[3] ^ ((uint32_t)(key >> 32) + turn * 0xbb67ae85U);
    x[3] = (uint32_t)first;
  }
  memcpy(out_words, x, sizeof x);
}

void iq_twister_seed(iq_twister *twister, uint32_t seed) {
  twister->next = 0;
  for (uint32_t i = 0; i < IQ_TWISTER_WORDS; i++) {
    twister->state[i] = seed;
    seed = 1812433253U * (seed ^ seed >> 30) + i + 1;
  }
}

// Each word of the state is renewed just before it is used.
uint32_t iq_twister_next(iq_twister *twister) {
  uint32_t *state = twister->state;
  int own = twister->next;
  twister->next = (own + 1) % IQ_TWISTER_WORDS;
  uint32_t x = (state[own] & 0x80000000U) | (state[twister->next] & 0x7fffffffU);
  x = state[own] = state[(own + 397) % IQ_TWISTER_WORDS] ^ x >> 1 ^ (x & 1) * 0x9908b0dfU;
  x ^= x >> 11;
  x ^= x << 7 & 0x9d2c5680U;
  x ^= x << 15 & 0xefc60000U;
  return x ^ x >> 18;
}
