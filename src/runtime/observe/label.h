// Names from a model, as they appear in reports, metrics and traces.
#pragma once

typedef struct iq_label {
  char text[96];
} iq_label;

// Printable ASCII that needs no escaping between quotes: every other byte becomes %XX. Only the end
// of a long name is kept. Accepts null.
iq_label iq_label_from(const char *name);
