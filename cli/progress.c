#include <stdarg.h>

#include "base/os/console.h"
#include "cli.h"

enum {
  BAR_WIDTH = 20,
  // For a terminal that does not tell its own.
  USUAL_COLUMNS = 80
};

static const double seconds_between_updates = 0.1;

static double next_update; // 0 until first asked
static bool is_shown;

// Work that ends at once shows none.
bool progress_is_due(double time) {
  if (time < next_update) {
    return false;
  }
  bool is_first = next_update == 0;
  next_update = time + seconds_between_updates;
  return !is_first && iq_console_columns(USUAL_COLUMNS) > 0;
}

void show_progress(double share, const char *format, ...) {
  share = share < 1 ? share : 1;
  char bar[BAR_WIDTH + 1] = "";
  memset(bar, '#', (size_t)(share * BAR_WIDTH));
  char line[2 * USUAL_COLUMNS];
  int length = snprintf(line, sizeof line, "[%-*s] %3d%%  ", BAR_WIDTH, bar, (int)(100 * share));
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line + length, sizeof line - (size_t)length, format, arguments);
  va_end(arguments);
  fflush(stdout);
  // A line that wrapped could not be written over.
  fprintf(stderr, "\r%.*s\033[K", iq_console_columns(USUAL_COLUMNS) - 1, line);
  fflush(stderr);
  is_shown = true;
}

void clear_progress(void) {
  if (is_shown) {
    fputs("\r\033[K", stderr);
    fflush(stderr);
    is_shown = false;
  }
}
