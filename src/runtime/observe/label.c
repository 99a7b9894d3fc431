#include "runtime/observe/label.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/os/system.h"

static size_t width_of(char byte) {
  bool is_plain = byte >= ' ' && byte <= '~' && !strchr("\"\\%", byte);
  return is_plain ? 1 : strlen("%XX");
}

iq_label iq_label_from(const char *name) {
  iq_label label = {""};
  name = name ? name : "";
  const char *start = name + strlen(name);
  for (size_t room = sizeof label.text - sizeof "...";
       start > name && width_of(start[-1]) <= room;) {
    room -= width_of(*--start);
  }
  char *to = stpcpy(label.text, start > name ? "..." : "");
  for (; *start; to += width_of(*start++)) {
    snprintf(to, width_of(*start) + 1, width_of(*start) == 1 ? "%c" : "%%%02X",
             (unsigned char)*start);
  }
  return label;
}
