#include "base/os/console.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/sizes.h"

static volatile sig_atomic_t caught_signal;

// NOLINTNEXTLINE(readability-non-const-parameter)
bool iq_console_open(int *count, char ***arguments) {
  (void)count, (void)arguments;
  // Each message is then one write, which the messages of other programs cannot split.
  setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
  return true;
}

int iq_console_columns(int usual) {
  const char *kind = getenv("TERM");
  if (!isatty(STDERR_FILENO) || (kind && strcmp(kind, "dumb") == 0)) {
    return 0;
  }
  struct winsize size = {0};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  return size.ws_col ? size.ws_col : usual;
}

static void on_signal(int number) {
  caught_signal = number;
}

// A signal that the caller ignores, as nohup does, stays so.
void iq_console_catch_interrupts(void) {
  static const int caught[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
  for (size_t i = 0; i < IQ_COUNT_OF(caught); i++) {
    struct sigaction before;
    if (sigaction(caught[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN) {
      sigaction(caught[i], &(struct sigaction){.sa_handler = on_signal}, NULL);
    }
  }
  // A file past the size limit is then an error like a full disk.
  signal(SIGXFSZ, SIG_IGN);
}

bool iq_console_was_interrupted(void) {
  return caught_signal != 0;
}

void iq_console_yield_to_interrupt(void) {
  signal(caught_signal, SIG_DFL);
  raise(caught_signal);
}

void iq_console_warn(const char *message) {
  dprintf(STDERR_FILENO, "inferq: %s\n", message);
}
