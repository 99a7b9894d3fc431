#include "base/os/console.h"

#include <fcntl.h>
#include <io.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/os/windows/api.h"

// The C library's, which its headers leave out. NOLINTNEXTLINE(bugprone-reserved-identifier)
int __wgetmainargs(int *count, wchar_t ***arguments, wchar_t ***environment, int expands,
                   int *mode);

static UINT users_code_page;
static atomic_bool is_catching;
static atomic_bool was_interrupted;

// The console belongs to the shell too.
static void restore_console(void) {
  fflush(NULL);
  SetConsoleOutputCP(users_code_page);
}

// It runs on a thread of its own.
static BOOL WINAPI on_interrupt(DWORD event) {
  const bool is_caught = atomic_load(&is_catching) && event <= CTRL_BREAK_EVENT;
  if (is_caught) {
    atomic_store(&was_interrupted, true);
  } else {
    SetConsoleOutputCP(users_code_page);
  }
  return is_caught;
}

bool iq_console_open(int *count, char ***arguments) {
  _setmode(_fileno(stdout), _O_BINARY);
  _setmode(_fileno(stderr), _O_BINARY);
  users_code_page = GetConsoleOutputCP();
  SetConsoleOutputCP(CP_UTF8);
  atexit(restore_console);
  SetConsoleCtrlHandler(on_interrupt, TRUE);
  // Windows' shells leave wildcards to the program.
  wchar_t **wide = NULL;
  char **texts = __wgetmainargs(count, &wide, &(wchar_t **){NULL}, true, &(int){0}) == 0
                     ? calloc((size_t)*count + 1, sizeof *texts)
                     : NULL;
  *count = texts ? *count : 0;
  *arguments = texts;
  for (int i = 0; i < *count; i++) {
    int size = WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, NULL, 0, NULL, NULL);
    texts[i] = malloc((size_t)size);
    if (!texts[i]) {
      return false;
    }
    WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, texts[i], size, NULL, NULL);
  }
  return texts != NULL;
}

int iq_console_columns(int usual) {
  HANDLE console = GetStdHandle(STD_ERROR_HANDLE);
  DWORD mode = 0;
  if (!GetConsoleMode(console, &mode) ||
      !SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING)) {
    return 0;
  }
  CONSOLE_SCREEN_BUFFER_INFO screen;
  return GetConsoleScreenBufferInfo(console, &screen) ? screen.dwSize.X : usual;
}

void iq_console_catch_interrupts(void) {
  atomic_store(&is_catching, true);
}

bool iq_console_was_interrupted(void) {
  return atomic_load(&was_interrupted);
}

void iq_console_yield_to_interrupt(void) {
  restore_console();
  ExitProcess(STATUS_CONTROL_C_EXIT);
}

void iq_console_warn(const char *message) {
  char line[IQ_PATH_BYTES];
  snprintf(line, sizeof line, "inferq: %.*s\n", IQ_PATH_BYTES - 16, message);
  WriteFile(GetStdHandle(STD_ERROR_HANDLE), line, (DWORD)strlen(line), &(DWORD){0}, NULL);
}
