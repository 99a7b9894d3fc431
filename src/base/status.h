// Errors: null on success, and a message that gains context on its way up.
#pragma once

#include "base/os/system.h"
#include "inferq.h"

#define IQ_PRINTF(format_index) __attribute__((format(printf, (format_index), (format_index) + 1)))
#define IQ_FAILURE __attribute__((returns_nonnull, warn_unused_result, cold))

#define IQ_TRY(expression)                                                                         \
  do {                                                                                             \
    iq_status *failure_ = (expression);                                                            \
    if (failure_) {                                                                                \
      return failure_;                                                                             \
    }                                                                                              \
  } while (0)

// Returns iq_out_of_memory() if a step that can fail in no other way gave null or false.
#define IQ_TRY_ALLOCATION(result) IQ_TRY((result) ? NULL : iq_out_of_memory())

// Control characters in the message are replaced, so that a model's names stay text.
IQ_FAILURE IQ_PRINTF(2) iq_status *iq_error(iq_code code, const char *format, ...);

// Needs no memory itself.
IQ_FAILURE iq_status *iq_out_of_memory(void);

// Consumes `status` and returns it as "context: message". Null stays null.
IQ_PRINTF(2) iq_status *iq_status_annotate(iq_status *status, const char *format, ...);

// Changes one code to another, as when a bad shape turns out to be the model's fault.
iq_status *iq_status_recode(iq_status *status, iq_code from, iq_code to);

// Clang's analyzer does not read returns_nonnull, and would follow failures as successes.
#ifdef __clang_analyzer__
static inline iq_status *iq_never_null(iq_status *status) {
  __builtin_assume(status);
  return status;
}
#define iq_error(...) iq_never_null(iq_error(__VA_ARGS__))
#define iq_out_of_memory() iq_never_null(iq_out_of_memory())
#define iq_status_annotate(status, ...) (iq_status_annotate(NULL, __VA_ARGS__), (status))
#endif
