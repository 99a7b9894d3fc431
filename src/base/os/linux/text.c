#include "base/os/text.h"

#include <locale.h>
#include <stdatomic.h>
#include <wctype.h>

bool iq_in_plain_locale(void (*function)(void *), void *context) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!plain) {
    return false;
  }
  locale_t callers = uselocale(plain);
  function(context);
  uselocale(callers);
  freelocale(plain);
  return true;
}

uint32_t iq_character_in_case(uint32_t code, bool is_upper) {
  // glibc loads the tables once, so two threads that both come first waste only a few bytes.
  static _Atomic(locale_t) kept;
  locale_t unicode = atomic_load(&kept);
  if (!unicode && (unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0))) {
    atomic_store(&kept, unicode);
  }
  return !unicode ? 0 : is_upper ? towupper_l(code, unicode) : towlower_l(code, unicode);
}
