// The lanes of a model on a fleet. Its runs mostly wait for a device, so they have a run queue and
// threads of their own, and take no worker from the pool. Blocking calls share the same lanes.
#pragma once

#include "devices/fleet/fleet.h"
#include "runtime/schedule/request.h"

// ---- These take the scheduler's lock ----

// Null if memory is short.
iq_lanes *iq_lanes_create(const iq_fleet *fleet);

// For when the model has no requests. Accepts null.
void iq_lanes_release(iq_lanes *lanes);

// Starts a thread unless there is one. False if the system refuses.
bool iq_lanes_start(iq_lanes *lanes);

// Waits for a lane and runs on the calling thread, unless the call is joined with others.
void iq_lanes_run(const iq_model *model, const iq_model *variant, iq_run *run);

// Sets the report's runs and requests.
void iq_lanes_count_runs(const iq_lanes *lanes, size_t member, iq_device_report *report);

// ---- The lock is held for these ----

iq_run_queue *iq_lanes_run_queue(iq_lanes *lanes);

// Gives free lanes to those who wait. The sweeper repeats it, since waiting may cease to pay.
void iq_lanes_dispatch(iq_lanes *lanes);

// For the sweeper: watches the joined runs, and visits their requests, which may leave meanwhile.
void iq_lanes_visit_joined(const iq_lanes *lanes, void (*visit)(iq_request *request));

// Visits the lanes that have been used. Null gives the first, and follows the last.
iq_lanes *iq_lanes_next(const iq_lanes *lanes);

// Counts a thread of these lanes whose callback blocks. False if that would leave no thread.
bool iq_lanes_block(iq_lanes *lanes);
void iq_lanes_unblock(iq_lanes *lanes);
