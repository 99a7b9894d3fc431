// What the tests of providers and helpers share. Their models answer as gated_model.h's does.
#pragma once

#include "devices/provider/fake.h"
#include "devices/provider/negation.h"
#include "gated_model.h"

// For cmocka's group: points the library at this build's helper and at provider/fake.h.
int test_use_fake_provider(void **state);

// Lists a test twice for cmocka. Its state is null for the run without a helper.
#define BOTH_WAYS(test)                                                                            \
  cmocka_unit_test(test), {                                                                        \
#test " in a helper", test, .initial_state = "isolated"                                        \
  }

// The negation model on the devices that the format gives.
IQ_PRINTF(1) iq_model *test_load_on(const char *format, ...);

// A blocking run of one element, whose result it checks. For any thread.
iq_status *test_run_value(iq_model *model, int64_t value, iq_job job);

iq_device_report test_report(const iq_model *model, size_t index);

// The id of the first device's helper, once it has one that is not `old`.
int test_helper_of(const iq_model *model, int old);

// Waits for the request, and checks its error as assert_error does. Releases it.
void test_expect_end(iq_request *request, iq_code code, const char *text);

// A new, empty file for the fake provider's log. The test before it must be done with its own.
const char *test_new_log(void);
size_t test_count_in_log(const char *line);
void test_await_in_log(const char *line, size_t count);

// Keeps the only thread of a model with one lane in the callback of this job, so that the requests
// submitted next all wait, and are then taken together.
void test_hold_lane(iq_queue *queue, iq_job job);
void test_release_lane(void);
