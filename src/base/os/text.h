// Text that must not depend on the program's locale.
#pragma once

#include "base/os/system.h"

// Calls the function with the calling thread in the "C" locale. False if memory is too short.
bool iq_in_plain_locale(void (*function)(void *), void *context);

// Unicode's simple mapping of one character, or 0 if the system's tables cannot be loaded.
uint32_t iq_character_in_case(uint32_t code, bool is_upper);
