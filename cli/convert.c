// Reads an input's file. NumPy makes f64 and i64 unless told otherwise, so those two take the
// input's type where their values fit it.
#include <math.h>

#include "workload.h"

// The bits of a 16-bit float. Returns whether the value is within its range, and exact if asked.
static bool encode_half(double value, int fraction_bits, bool is_exact, uint64_t *out_bits) {
  int bias = (1 << (14 - fraction_bits)) - 1;
  uint64_t infinity = (uint64_t)(2 * bias + 1) << fraction_bits;
  *out_bits = signbit(value) ? 0x8000 : 0;
  if (!isfinite(value)) {
    *out_bits |= infinity | (uint64_t)(isnan(value) != 0) << (fraction_bits - 1);
    return true;
  }
  int exponent = fabs(value) < ldexp(1, 1 - bias) ? 1 - bias : ilogb(value);
  double scaled = ldexp(fabs(value), fraction_bits - exponent);
  // The leading one, and any carry from rounding, add themselves to the exponent.
  uint64_t magnitude = ((uint64_t)(exponent + bias - 1) << fraction_bits) + (uint64_t)rint(scaled);
  *out_bits |= magnitude;
  return magnitude < infinity && (!is_exact || rint(scaled) == scaled);
}

static bool encode_integer(long double value, iq_type type, uint64_t *out_bits) {
  bool is_signed = type == IQ_I8 || type == IQ_I16 || type == IQ_I32 || type == IQ_I64;
  size_t bits = type == IQ_BOOL ? 1 : 8 * iq_type_size(type) - is_signed;
  long double most = UINT64_MAX >> (64 - bits);
  if (!(value >= (is_signed ? -most - 1 : 0) && value <= most)) {
    return false;
  }
  *out_bits = is_signed ? (uint64_t)(int64_t)value : (uint64_t)value;
  return value == (is_signed ? (long double)(int64_t)*out_bits : (long double)*out_bits);
}

// A float may be rounded to a narrower float. Every other value must stay exactly what it is.
static bool encode(long double value, bool is_exact, iq_type type, uint64_t *out_bits) {
  float single = (float)value;
  double real = (double)value;
  switch (type) {
  case IQ_F32:
    memcpy(out_bits, &single, sizeof single);
    return is_exact ? single == value : !isinf(single) || isinf(real);
  case IQ_F64:
    memcpy(out_bits, &real, sizeof real);
    return real == value;
  case IQ_F16:
  case IQ_BF16:
    return encode_half(real, type == IQ_F16 ? 10 : 7, is_exact, out_bits) &&
           (!is_exact || real == value);
  default:
    return encode_integer(value, type, out_bits);
  }
}

// A long double holds any f64 and any i64 exactly.
static long double element_at(const iq_tensor *tensor, size_t index) {
  const void *data = iq_tensor_data(tensor);
  return iq_tensor_type(tensor) == IQ_F64 ? (long double)((const double *)data)[index]
                                          : (long double)((const int64_t *)data)[index];
}

static void report_misfit(const char *path, const iq_tensor *tensor, size_t index,
                          const iq_port *port) {
  long double value = element_at(tensor, index);
  char place[IQ_MAX_RANK * sizeof ",18446744073709551615"] = "";
  size_t stride = iq_tensor_bytes(tensor) / sizeof(double);
  for (size_t axis = 0, length = 0; axis < iq_tensor_rank(tensor); axis++) {
    stride /= (size_t)iq_tensor_dims(tensor)[axis];
    length += (size_t)snprintf(place + length, sizeof place - length, "%s%zu", axis ? "," : "",
                               index / stride);
    index %= stride;
  }
  // Fifteen digits show 0.1 as it was typed, but would show 1 + 2e-16 as a whole number.
  // Not every C library can print a long double.
  char *brief = format_text("%.15g", (double)value);
  char *full = iq_tensor_type(tensor) == IQ_I64 ? format_text("%lld", (long long)value)
                                                : format_text("%.17g", (double)value);
  bool is_brief = iq_tensor_type(tensor) == IQ_F64 && strtod(brief, NULL) == value;
  complain("%s: the value %s at [%s] does not fit input \"%s\", which is %s", path,
           is_brief ? brief : full, place, port_name(port), iq_type_name(iq_port_type(port)));
  free(brief);
  free(full);
}

static bool convert(const char *path, const iq_tensor *source, const iq_port *port,
                    iq_tensor *target) {
  iq_type type = iq_port_type(port);
  size_t size = iq_type_size(type);
  size_t count = iq_tensor_bytes(target) / size;
  bool is_exact = iq_tensor_type(source) == IQ_I64;
  char *data = iq_tensor_data(target);
  for (size_t i = 0; i < count; i++) {
    uint64_t bits = 0;
    if (!encode(element_at(source, i), is_exact, type, &bits)) {
      report_misfit(path, source, i, port);
      return false;
    }
    memcpy(data + i * size, &bits, size);
  }
  return true;
}

// Any other difference in type is the engine's to report.
static bool is_converted(iq_type from, iq_type to) {
  return (from == IQ_F64 || from == IQ_I64) && to != from && to != IQ_TYPE_NONE && to != IQ_TEXT &&
         to <= IQ_BF16;
}

iq_tensor *read_input(const char *path, const iq_port *port) {
  iq_tensor *source = NULL;
  iq_status *status = iq_tensor_read_npy(path, &source);
  if (!status && !is_converted(iq_tensor_type(source), iq_port_type(port))) {
    return source;
  }
  iq_tensor *target = NULL;
  status = status ? status
                  : iq_tensor_create(iq_port_type(port), iq_tensor_rank(source),
                                     iq_tensor_dims(source), &target);
  if (status) {
    complain("%s", iq_status_message(status));
  } else if (!convert(path, source, port, target)) {
    iq_tensor_release(target);
    target = NULL;
  }
  iq_status_free(status);
  iq_tensor_release(source);
  return target;
}

iq_tensor *require_input(const char *path, const iq_port *port) {
  iq_tensor *tensor = read_input(path, port);
  if (!tensor) {
    exit(EXIT_FAILURE);
  }
  return tensor;
}
