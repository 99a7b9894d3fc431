// A model that negates a vector of i64, on a device that tests can hold up and observe.
#pragma once

#include "support.h"

// Every gated model shares this.
extern struct test_gate {
  atomic_bool closed;           // runs wait while this is set, unless they are stopped
  atomic_size_t lockstep_limit; // 0 means 1
  atomic_size_t started;        // requests that have reached the device
  atomic_size_t largest_group;
  atomic_size_t released; // models
} test_gate;

// The input is "x". A run fails if its first element is TEST_POISON.
iq_model *test_gated_model(void);

enum {
  TEST_POISON = -7
};

// Whether the request succeeded with the one element -value. For any thread.
bool test_has_answer(const iq_request *request, int64_t value);

// Submits one element with the rest of `job`. For any thread.
iq_status *test_submit(iq_queue *queue, int64_t value, iq_job job, iq_request **out_request);
iq_status *test_try_submit(iq_queue *queue, int64_t value, iq_job job, iq_request **out_request);

// Waits for another thread to bring the counter to `value`, and fails if none does.
void test_await(const atomic_size_t *counter, size_t value);

// Seconds after which a wait is taken to be a hang.
#define TEST_PATIENCE 60.0
