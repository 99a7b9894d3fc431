#include "base/os/text.h"

#include <locale.h>
#include <stdlib.h>

#include "base/os/windows/api.h"

bool iq_in_plain_locale(void (*function)(void *), void *context) {
  // The thread's locale starts as a copy of the program's.
  int mode = _configthreadlocale(_ENABLE_PER_THREAD_LOCALE);
  wchar_t *callers = _wcsdup(_wsetlocale(LC_ALL, NULL));
  if (callers) {
    _wsetlocale(LC_ALL, L"C");
    function(context);
    _wsetlocale(LC_ALL, callers);
  }
  _configthreadlocale(mode);
  bool was_called = callers != NULL;
  free(callers);
  return was_called;
}

uint32_t iq_character_in_case(uint32_t code, bool is_upper) {
  const bool is_pair = code > 0xffff;
  const wchar_t given[2] = {is_pair ? 0xd7c0 + (code >> 10) : code, 0xdc00 + (code & 0x3ff)};
  wchar_t units[2] = {0};
  // Without the first flag, the rules would be those of file names.
  LCMapStringEx(LOCALE_NAME_INVARIANT,
                LCMAP_LINGUISTIC_CASING | (is_upper ? LCMAP_UPPERCASE : LCMAP_LOWERCASE), given,
                1 + is_pair, units, 1 + is_pair, NULL, NULL, 0);
  return is_pair && units[0] ? (units[0] - 0xd7c0U) << 10 | (units[1] & 0x3ffU) : units[0];
}
