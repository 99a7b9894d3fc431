// The user's ONNX Runtime, loaded into this process.
#pragma once

#include "devices/provider/search.h"
#include "inferq_ort.h"

// Like IQ_TRY, for a call of an entry in the table: IQ_ORT_TRY(library, Run, session, ...).
#define IQ_ORT_CALL(library, entry, ...)                                                           \
  iq_library_status((library), (library)->api->entry(__VA_ARGS__))
#define IQ_ORT_TRY(library, entry, ...) IQ_TRY(IQ_ORT_CALL(library, entry, __VA_ARGS__))

// A zeroed library is closed.
typedef struct iq_library {
  const iq_ort_api *api;
  iq_ort_environment *environment;
  iq_ort_memory_info *host_memory;
  char path[IQ_PATH_BYTES];
} iq_library;

// The caller closes it even after a failure. Its code stays loaded for good.
iq_status *iq_library_open(const iq_spec *spec, iq_library *library);
void iq_library_close(iq_library *library);

// Consumes one of its statuses. Null stays null.
iq_status *iq_library_status(const iq_library *library, iq_ort_status *status);
