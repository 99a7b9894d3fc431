// A command's dealings with its user.
#pragma once

#include <stdio.h>

#include "base/os/system.h"

// First in `main`. Makes the arguments and the output UTF-8 and the standard streams binary, and
// has each line of stderr written at once. False if memory is short.
bool iq_console_open(int *count, char ***arguments);

// The width of the terminal behind stderr, or `usual` if that does not tell its own. 0 if there is
// none that takes escape sequences.
int iq_console_columns(int usual);

// From now on, a request to stop, such as Ctrl-C, is only noted.
void iq_console_catch_interrupts(void);
bool iq_console_was_interrupted(void);

// Ends the process as that request would have, so that a shell ends its loop too.
void iq_console_yield_to_interrupt(void);

// Writes "inferq: message" on stderr, but not through stdio, whose lock a stalled thread may hold.
void iq_console_warn(const char *message);
