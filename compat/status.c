#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "compat.h"

iq_ort_status iq_ort_memory_error = {IQ_ORT_FAIL, "out of memory", true};

iq_ort_status *iq_ort_error(iq_ort_code code, const char *format, ...) {
  iq_ort_status *status = malloc(sizeof *status);
  va_list arguments;
  va_start(arguments, format);
  int length = status ? vasprintf(&status->message, format, arguments) : -1;
  va_end(arguments);
  if (length < 0) {
    free(status);
    return iq_ort_out_of_memory();
  }
  status->code = code;
  status->is_static = false;
  return status;
}

iq_ort_status *iq_ort_translate(const iq_status *status) {
  const char *message = iq_status_message(status);
  switch (iq_status_code(status)) {
  case IQ_OK:
    return NULL;
  case IQ_INVALID_ARGUMENT:
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "%s", message);
  case IQ_NOT_FOUND:
    return iq_ort_error(IQ_ORT_NO_SUCH_FILE, "%s", message);
  case IQ_INVALID_MODEL:
    return iq_ort_error(IQ_ORT_INVALID_PROTOBUF, "%s", message);
  case IQ_UNSUPPORTED:
    return iq_ort_error(IQ_ORT_NOT_IMPLEMENTED, "%s", message);
  case IQ_CANCELLED:
    return iq_ort_error(IQ_ORT_FAIL, "Exiting due to terminate flag being set to true.");
  default:
    return iq_ort_error(IQ_ORT_FAIL, "%s", message);
  }
}

iq_ort_status *iq_ort_check(iq_status *status) {
  iq_ort_status *translated = iq_ort_translate(status);
  iq_status_free(status);
  return translated;
}

static iq_ort_status *create(iq_ort_code code, const char *message) {
  return iq_ort_error(code, "%s", message ? message : "");
}

static iq_ort_code get_code(const iq_ort_status *status) {
  return status ? status->code : IQ_ORT_OK;
}

static const char *get_message(const iq_ort_status *status) {
  return status ? status->message : "";
}

void iq_ort_status_release(iq_ort_status *status) {
  if (status && !status->is_static) {
    free(status->message);
    free(status);
  }
}

void iq_ort_fill_status(iq_ort_api *api) {
  api->CreateStatus = create;
  api->GetErrorCode = get_code;
  api->GetErrorMessage = get_message;
  api->ReleaseStatus = iq_ort_status_release;
}
