// A helper process, from both sides. The helper says once that it is ready, and each side learns
// of the other's end.
#pragma once

#include "base/os/system.h"

enum {
  IQ_MOST_PASSED = 3
};

// There is none while `id` is 0.
typedef struct iq_child {
  int id;
  iq_handle handles[4];
} iq_child;

// Such as "was killed by signal 11 (Segmentation fault)".
typedef struct iq_ending {
  char text[96];
} iq_ending;

int iq_process_id(void);

// Runs `program VERSION LINK NAME`, which gets no signals from the terminal, and is killed when the
// calling thread's process ends, or on Linux the thread. `passed` may end early in IQ_NO_HANDLE.
bool iq_child_start(const char *program, const char *version, const char *name,
                    const iq_handle passed[IQ_MOST_PASSED], iq_child *out_child);

// Whether it has become ready, has ended or has been dismissed, within so long.
bool iq_child_has_news(const iq_child *child, int milliseconds);

// Whether the news is that it is ready, which is then no news any more.
bool iq_child_take_readiness(const iq_child *child);

// For any thread.
void iq_child_dismiss(const iq_child *child);

// Kills it unless it has ended, and waits for that a short time.
iq_ending iq_child_end(const iq_child *child);
void iq_child_close(iq_child *child);

// In the helper. False if the parent is gone.
bool iq_parent_attach(const char *link, iq_handle out_passed[IQ_MOST_PASSED]);

// Says that it is ready, and returns when it is dismissed.
void iq_parent_await_dismissal(void);

// Runs no destructors.
_Noreturn void iq_process_exit(int status);
