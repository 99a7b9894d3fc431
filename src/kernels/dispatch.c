// Chooses among the tables. The one file here that is compiled once, for the baseline.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "kernels/kernels.h"

extern const iq_kernels iq_table_avx512vnni, iq_table_avx512, iq_table_avx2;
extern const iq_kernels iq_table_neondot, iq_table_neon, iq_table_portable;

// The best comes first, and a CPU that runs one runs all after it.
static const struct {
  const char *name;
  const iq_kernels *table;
  bool has_bf16;
} offers[] = {
#if defined(__x86_64__)
    {"avx512bf16", &iq_table_avx512vnni, true},
    {"avx512vnni", &iq_table_avx512vnni},
    {"avx512", &iq_table_avx512},
    {"avx2", &iq_table_avx2},
#elif defined(__aarch64__)
    {"neondot", &iq_table_neondot},
    {"neon", &iq_table_neon},
#endif
    {"portable", &iq_table_portable},
};

static iq_kernels tables[IQ_COUNT_OF(offers)];
static size_t first_usable;

#if defined(__x86_64__)
static size_t count_unusable(void) {
  __builtin_cpu_init();
  bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  bool bf16 = vnni && __builtin_cpu_supports("avx512bf16");
#ifdef IQ_EMULATE_AVX512
  avx512 = vnni = bf16 = true;
#endif
  _Static_assert(IQ_COUNT_OF(offers) == 5, "each table but the portable one has a test here");
  return bf16 ? 0 : vnni ? 1 : avx512 ? 2 : avx2 ? 3 : 4;
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

static size_t count_unusable(void) {
  _Static_assert(IQ_COUNT_OF(offers) == 3, "each table above neon has a test here");
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? 0 : 1;
}
#else
static size_t count_unusable(void) {
  return 0;
}
#endif

static void find_tables(void) {
  first_usable = count_unusable();
  for (size_t i = 0; i < IQ_COUNT_OF(offers); i++) {
    tables[i] = *offers[i].table;
    tables[i].name = offers[i].name;
    tables[i].has_bf16 = offers[i].has_bf16;
  }
}

const iq_kernels *iq_kernels_at(size_t index) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_tables);
  return index < IQ_COUNT_OF(tables) - first_usable ? &tables[first_usable + index] : NULL;
}

const iq_kernels *iq_kernels_best(void) {
  const iq_kernels *best = iq_kernels_at(0);
  const char *limit = getenv("INFERQ_ISA");
  for (size_t i = 0; limit && i < IQ_COUNT_OF(tables); i++) {
    if (strcmp(limit, tables[i].name) == 0) {
      return i < first_usable ? best : &tables[i];
    }
  }
  return limit && *limit ? NULL : best;
}
