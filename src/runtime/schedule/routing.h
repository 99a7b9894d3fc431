// Which member of a fleet a request goes to: the one where it will finish first, going by the time
// that recent runs took. The scheduler's lock is held for all of these functions.
#pragma once

#include "devices/fleet/spec.h"

// One member. Set `lane_count` and zero the rest.
typedef struct iq_route {
  int lane_count;
  uint64_t busy; // a bit for each lane
  uint64_t warm; // the lanes that have had a run
  uint64_t runs;
  uint64_t requests;
  double extra_requests; // beyond the first, in a recent run
  int64_t slowest;       // the time of a recent run
  int failures;          // of the system, in a row
  int64_t shunned_until;
  struct iq_route_lane {
    int64_t started;
    int company; // how many runs the member had when this one started
  } lanes[IQ_MOST_LANES];
  struct iq_route_time {
    int64_t took;
    int64_t noted;
  } times[IQ_MOST_LANES]; // by company, since runs on one device slow each other
} iq_route;

// Finds the member with a free lane that would end a run soonest, or fails if there is none.
// `out_place` is the first place in the run queue for which that beats waiting for a full member.
bool iq_routes_choose(const iq_route *routes, size_t count, int64_t now, int *out_member,
                      size_t *out_place);

// Takes the lowest free lane, so that a light load touches few of them.
int iq_route_enter(iq_route *route, int64_t now);
void iq_route_leave(iq_route *route, int lane, iq_code outcome, int64_t now);

// For each run that ends, with the number of requests that it held.
void iq_route_count(iq_route *route, size_t requests);
