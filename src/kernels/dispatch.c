// Chooses among the tables. The one file here that is compiled once, for the baseline.
#include <stdlib.h>
#include <string.h>

#include "base/os/machine.h"
#include "base/os/thread.h"
#include "base/sizes.h"
#include "kernels/kernels.h"

extern const iq_kernels iq_table_avx512vnni, iq_table_avx512, iq_table_avxvnni, iq_table_avx2;
extern const iq_kernels iq_table_neondot, iq_table_neon, iq_table_portable;

// Each is found only together with those that it builds on.
enum {
  HAS_AVX2 = 1 << 0,
  HAS_AVX_VNNI = 1 << 1,
  HAS_AVX512 = 1 << 2,
  HAS_AVX512_VNNI = 1 << 3,
  HAS_AVX512_BF16 = 1 << 4,
  HAS_NEON_DOT = 1 << 5,
};

// The best comes first.
static const struct {
  const char *name;
  const iq_kernels *table;
  unsigned needs;
} offers[] = {
#if defined(__x86_64__)
    {"avx512bf16", &iq_table_avx512vnni, HAS_AVX512_BF16},
    {"avx512vnni", &iq_table_avx512vnni, HAS_AVX512_VNNI},
    {"avx512", &iq_table_avx512, HAS_AVX512},
#ifdef IQ_BUILDS_AVXVNNI
    {"avxvnni", &iq_table_avxvnni, HAS_AVX_VNNI},
#endif
    {"avx2", &iq_table_avx2, HAS_AVX2},
#elif defined(__aarch64__)
    {"neondot", &iq_table_neondot, HAS_NEON_DOT},
    {"neon", &iq_table_neon},
#endif
    {"portable", &iq_table_portable},
};

static iq_kernels tables[IQ_COUNT_OF(offers)];
static unsigned features;

#if defined(__x86_64__)
#include <cpuid.h>

// Older compilers' __builtin_cpu_supports does not know it.
static bool has_avx_vnni(void) {
#ifdef IQ_EMULATE_AVXVNNI
  return true;
#else
  unsigned eax = 0;
  unsigned others = 0;
  return __get_cpuid_count(7, 0, &eax, &others, &others, &others) && eax >= 1 &&
         __get_cpuid_count(7, 1, &eax, &others, &others, &others) && (eax >> 4 & 1);
#endif
}

static unsigned find_features(void) {
  __builtin_cpu_init();
  bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  bool bf16 = vnni && __builtin_cpu_supports("avx512bf16");
#ifdef IQ_EMULATE_AVX512
  avx512 = vnni = bf16 = true;
#endif
  return avx2 * HAS_AVX2 | (avx2 && has_avx_vnni()) * HAS_AVX_VNNI | avx512 * HAS_AVX512 |
         vnni * HAS_AVX512_VNNI | bf16 * HAS_AVX512_BF16;
}
#elif defined(__aarch64__)
static unsigned find_features(void) {
  return iq_machine_has_dot_products() ? HAS_NEON_DOT : 0;
}
#else
static unsigned find_features(void) {
  return 0;
}
#endif

static void find_tables(void) {
  features = find_features();
  for (size_t i = 0; i < IQ_COUNT_OF(offers); i++) {
    tables[i] = *offers[i].table;
    tables[i].name = offers[i].name;
    tables[i].has_bf16 = offers[i].needs == HAS_AVX512_BF16;
  }
}

// Counts the usable tables from offer `first` on.
static const iq_kernels *usable_at(size_t first, size_t index) {
  static iq_once once;
  iq_call_once(&once, find_tables);
#ifdef IQ_EMULATE_AVXVNNI
  // The ordinary test programs try the other tables.
  if (features & HAS_AVX_VNNI) {
    while (first + 1 < IQ_COUNT_OF(offers) && offers[first].needs > HAS_AVX_VNNI) {
      first++;
    }
    return index == 0 ? &tables[first] : NULL;
  }
#endif
  for (size_t i = first; i < IQ_COUNT_OF(offers); i++) {
    if ((offers[i].needs & ~features) == 0 && index-- == 0) {
      return &tables[i];
    }
  }
  return NULL;
}

const iq_kernels *iq_kernels_at(size_t index) {
  return usable_at(0, index);
}

const iq_kernels *iq_kernels_best(void) {
  const char *limit = getenv("INFERQ_ISA");
  for (size_t i = 0; i < IQ_COUNT_OF(offers); i++) {
    if (!limit || !*limit || strcmp(limit, offers[i].name) == 0) {
      return usable_at(i, 0);
    }
  }
  return NULL;
}
