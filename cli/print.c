// Names, tensors and times as text.
#include <math.h>

#include "cli.h"

enum {
  SHOWN_ELEMENTS = 10,
  REPLACEMENT_CHARACTER = 0xfffd
};

// Moves past one character of UTF-8. A byte that starts none counts as U+FFFD.
static uint32_t take_character(const char **text) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  const unsigned char *bytes = (const unsigned char *)(*text)++;
  if (bytes[0] < 0x80) {
    return bytes[0];
  }
  size_t length = bytes[0] < 0xc0 ? 0 : bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
  uint32_t character = bytes[0] & (0xff >> length);
  size_t taken = 1;
  for (; taken < length && (bytes[taken] & 0xc0) == 0x80; taken++) {
    character = character << 6 | (bytes[taken] & 0x3f);
  }
  bool is_surrogate = character >= 0xd800 && character < 0xe000;
  if (taken != length || character < least[length] || character > 0x10ffff || is_surrogate) {
    return REPLACEMENT_CHARACTER;
  }
  *text += length - 1;
  return character;
}

// Control characters, and those that end a line or turn its direction.
static bool is_control(uint32_t character) {
  return character < ' ' || (character >= 0x7f && character < 0xa0) ||
         (character >= 0x2028 && character <= 0x202e) ||
         (character >= 0x2066 && character <= 0x2069) || character == REPLACEMENT_CHARACTER;
}

void print_text(FILE *stream, const char *text) {
  while (*text) {
    const char *start = text;
    if (is_control(take_character(&text))) {
      fputc('?', stream);
    } else {
      fwrite(start, 1, (size_t)(text - start), stream);
    }
  }
}

void print_json_text(const char *text) {
  printf("\"");
  while (*text) {
    const char *start = text;
    uint32_t character = take_character(&text);
    if (is_control(character)) {
      printf("\\u%04x", character);
    } else {
      printf("%s%.*s", character == '"' || character == '\\' ? "\\" : "", (int)(text - start),
             start);
    }
  }
  printf("\"");
}

void print_shape(const iq_tensor *tensor) {
  printf("[");
  for (size_t axis = 0; axis < iq_tensor_rank(tensor); axis++) {
    printf("%s%lld", axis ? "," : "", (long long)iq_tensor_dims(tensor)[axis]);
  }
  printf("]");
}

void print_tensor_heading(const char *name, const iq_tensor *tensor) {
  print_text(stdout, name);
  printf("  %s ", iq_type_name(iq_tensor_type(tensor)));
  print_shape(tensor);
}

void print_port(const iq_port *port) {
  for (size_t i = 0; iq_port_name(port, i); i++) {
    printf("%s", i ? " or " : "");
    print_text(stdout, iq_port_name(port, i));
  }
  printf("  %s [%s", iq_type_name(iq_port_type(port)), iq_port_rank(port) < 0 ? "..." : "");
  for (int axis = 0; axis < iq_port_rank(port); axis++) {
    const char *name = iq_port_dim_name(port, axis);
    printf("%s", axis ? "," : "");
    if (iq_port_dim(port, axis) >= 0) {
      printf("%lld", (long long)iq_port_dim(port, axis));
    } else {
      print_text(stdout, name ? name : "?");
    }
  }
  printf("]");
}

static double half_to_double(uint64_t bits) {
  int exponent = (int)(bits >> 10 & 0x1f);
  int fraction = (int)(bits & 0x3ff);
  double magnitude = exponent == 0x1f ? (fraction ? NAN : INFINITY)
                     : exponent == 0  ? ldexp(fraction, -24)
                                      : ldexp(fraction + 0x400, exponent - 25);
  return bits >> 15 ? -magnitude : magnitude;
}

bool is_float(iq_type type) {
  return type == IQ_F16 || type == IQ_BF16 || type == IQ_F32 || type == IQ_F64;
}

double read_float(iq_type type, const char *element) {
  union {
    uint64_t bits;
    float single;
    double real;
  } value = {0};
  memcpy(&value, element, iq_type_size(type));
  value.bits <<= type == IQ_BF16 ? 16 : 0;
  return type == IQ_F64 ? value.real : type == IQ_F16 ? half_to_double(value.bits) : value.single;
}

static void print_element(iq_type type, const char *element) {
  uint64_t bits = 0;
  size_t size = iq_type_size(type);
  memcpy(&bits, element, size);
  if (is_float(type)) {
    printf(" %g", read_float(type, element));
  } else if (type == IQ_I8 || type == IQ_I16 || type == IQ_I32 || type == IQ_I64) {
    size_t unused_bits = 8 * (sizeof bits - size);
    printf(" %lld", (long long)(bits << unused_bits) >> unused_bits);
  } else {
    printf(" %llu", (unsigned long long)bits);
  }
}

void print_elements(const iq_tensor *tensor) {
  if (iq_tensor_type(tensor) == IQ_TEXT || iq_tensor_type(tensor) > IQ_BF16) {
    printf(" (elements of this type are not shown)");
    return;
  }
  size_t size = iq_type_size(iq_tensor_type(tensor));
  size_t count = iq_tensor_bytes(tensor) / size;
  for (size_t i = 0; i < count && i < SHOWN_ELEMENTS; i++) {
    print_element(iq_tensor_type(tensor), (const char *)iq_tensor_data(tensor) + i * size);
  }
  printf("%s", count > SHOWN_ELEMENTS ? " ..." : "");
}

seconds_text format_seconds(double seconds) {
  double scale = seconds < 1e-3 ? 1e6 : seconds < 1 ? 1e3 : 1;
  const char *unit = seconds < 1e-3 ? "us" : seconds < 1 ? "ms" : "s";
  seconds_text result;
  snprintf(result.text, sizeof result.text, "%.*f %s", seconds * scale < 10 ? 2 : 1,
           seconds * scale, unit);
  return result;
}
