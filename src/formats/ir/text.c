// The spellings of numbers, lists and shapes.
#include <errno.h>
#include <stdlib.h>

#include "formats/ir/reader.h"

bool iq_ir_parse_integer(const char *text, int64_t *out_number) {
  if (!text) {
    return false;
  }
  char *end = NULL;
  errno = 0;
  *out_number = strtoll(text, &end, 10);
  return errno == 0 && end != text && end[strspn(end, " ")] == '\0';
}

// Ends the item that starts at `item`, in place, and returns where the next starts, or null.
static char *cut_item(char *item) {
  char *from = item + strspn(item, " ");
  char *to = item;
  for (; *from && *from != ','; from++) {
    from += from[0] == '\\' && from[1] == ',';
    *to++ = *from;
  }
  char *next = *from ? from + 1 : NULL;
  while (to > item && to[-1] == ' ') {
    to--;
  }
  *to = '\0';
  return next;
}

iq_status *iq_ir_split(iq_arena *arena, const char *text, const char ***out_items,
                       size_t *out_count) {
  *out_items = NULL;
  *out_count = 0;
  if (!text || text[strspn(text, " ")] == '\0') {
    return NULL;
  }
  size_t room = 1;
  for (const char *comma = strchr(text, ','); comma; comma = strchr(comma + 1, ',')) {
    room++;
  }
  char *item = iq_arena_string(arena, text);
  *out_items = iq_arena_allocate(arena, room, sizeof **out_items);
  IQ_TRY_ALLOCATION(item && *out_items);
  for (; item; item = cut_item(item)) {
    (*out_items)[(*out_count)++] = item;
  }
  return NULL;
}

// A number, "?", -1, or a range whose ends may be left out.
static bool parse_size(const char *text, int64_t *out_size) {
  static const char digits[] = "0123456789";
  size_t length = strspn(text, digits);
  if (strncmp(text + length, "..", 2) == 0) {
    const char *upper = text + length + 2;
    bool is_fixed = strlen(upper) == length && strncmp(text, upper, length) == 0;
    if (!is_fixed || !iq_ir_parse_integer(upper, out_size)) {
      *out_size = IQ_UNKNOWN;
    }
    return upper[strspn(upper, digits)] == '\0';
  }
  *out_size = IQ_UNKNOWN;
  return strcmp(text, "?") == 0 || (iq_ir_parse_integer(text, out_size) && *out_size >= -1);
}

iq_status *iq_ir_parse_shape(iq_arena *arena, const char *text, iq_shape *out_shape) {
  if (!text) {
    return iq_error(IQ_INVALID_MODEL, "the attribute shape is missing");
  }
  if (strcmp(text, "...") == 0) {
    *out_shape = (iq_shape){IQ_UNKNOWN};
    return NULL;
  }
  const char **items;
  size_t rank;
  IQ_TRY(iq_ir_split(arena, text, &items, &rank));
  IQ_TRY(iq_shape_from_dims(rank, (const int64_t[IQ_MAX_RANK]){0}, out_shape));
  for (size_t axis = 0; axis < rank; axis++) {
    if (!parse_size(items[axis], &out_shape->dims[axis])) {
      return iq_error(IQ_INVALID_MODEL, "\"%.80s\" is not a shape", text);
    }
  }
  return iq_shape_check(out_shape);
}
