// Threads, and waiting for them. A deadline of 0 is none.
#pragma once

#include <stdatomic.h>

#include "base/os/system.h"

// These three are ready for use when zeroed, and need no destroying.
typedef struct iq_mutex {
  iq_native_mutex native;
} iq_mutex;

typedef struct iq_condition {
  iq_native_condition native;
} iq_condition;

typedef struct iq_once {
  iq_native_once native;
} iq_once;

void iq_mutex_lock(iq_mutex *mutex);
bool iq_mutex_try_lock(iq_mutex *mutex);
void iq_mutex_unlock(iq_mutex *mutex);

// It may return for no reason, and after its deadline by a tick of the system.
void iq_condition_wait(iq_condition *condition, iq_mutex *mutex, int64_t deadline);
void iq_condition_signal(iq_condition *condition);
void iq_condition_broadcast(iq_condition *condition);

void iq_call_once(iq_once *once, void (*function)(void));

// Sleeps while the word has this value, but may return for no reason. False after the deadline.
bool iq_address_wait(atomic_uint *word, unsigned value, int64_t deadline);

// Wakes one thread, without touching the word's memory.
void iq_address_wake(atomic_uint *word);

// Starts a detached thread that takes no signals. `name` has at most 15 characters.
bool iq_thread_start(const char *name, void *(*function)(void *), void *argument);
_Noreturn void iq_thread_exit(void);
void iq_thread_yield(void);

// As the system's tools show it.
int iq_thread_id(void);
void iq_thread_set_name(const char *name);

typedef struct iq_thread_name {
  char text[64];
} iq_thread_name;

// Empty if it has none, or has ended.
iq_thread_name iq_thread_name_of(int id);

// When a thread ends, `at_end` gets the value that it has set, unless that is null.
unsigned iq_thread_key_create(void (*at_end)(void *));
void iq_thread_key_set(unsigned key, void *value);

// As pthread_atfork. Any may be null. False if memory is short.
bool iq_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

// If the caller is the main thread, its exit calls the function before any handler of atexit.
void iq_at_main_exit(void (*function)(void *));
