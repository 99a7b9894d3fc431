#include "base/resources.h"

#include <stdlib.h>
#include <string.h>

#include "base/os/machine.h"
#include "base/sizes.h"

// 0 unless the text is a size.
static int64_t parse_bytes(char *text) {
  static const char units[] = "KMG";
  int64_t count = strtoll(text, &text, 10);
  const char *unit = *text ? strchr(units, *text) : NULL;
  int shift = unit ? 10 * (int)(unit - units + 1) : 0;
  return count > 0 && !text[unit != NULL] ? iq_min(count, INT64_MAX >> shift) << shift : 0;
}

int64_t iq_memory_allowance(void) {
  char *setting = getenv("INFERQ_MEMORY_LIMIT");
  int64_t requested = setting ? parse_bytes(setting) : 0;
  return requested > 0 ? requested : iq_machine_memory();
}

int iq_cpu_count(void) {
  char *end = getenv("INFERQ_THREADS");
  long requested = end ? strtol(end, &end, 10) : 0;
  return (int)iq_min(requested > 0 && !*end ? requested : iq_machine_cpus(), IQ_MAX_THREADS);
}
