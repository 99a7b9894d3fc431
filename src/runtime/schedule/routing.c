#include "runtime/schedule/routing.h"

#include <math.h>

#include "base/sizes.h"

enum {
  SECOND = 1000000000,
  // A time is forgotten after so many times itself, within these limits. The member is then tried
  // again, at the cost of a small share of its own time.
  MEMORY_FACTOR = 100,
  SHORTEST_MEMORY_SECONDS = 1,
  LONGEST_MEMORY_SECONDS = 60,
  // A member that fails at once would otherwise seem the fastest.
  TOLERATED_FAILURES = 3,
  SHUNNED_SECONDS = 1,
};

static bool is_fresh(const struct iq_route_time *time, int64_t now) {
  int64_t memory = iq_max(time->took * MEMORY_FACTOR, (int64_t)SHORTEST_MEMORY_SECONDS * SECOND);
  return time->noted &&
         now - time->noted < iq_min(memory, (int64_t)LONGEST_MEMORY_SECONDS * SECOND);
}

// The nanoseconds that a run would take beside `company` others. 0 while nothing is known.
static double estimate(const iq_route *route, int company, int64_t now) {
  if (now < route->shunned_until) {
    return INFINITY;
  }
  while (company > 0 && !is_fresh(&route->times[company], now)) {
    company--;
  }
  int64_t took = is_fresh(&route->times[company], now) ? route->times[company].took : 0;
  // A run that has not ended says more than the past does, as when the device hangs.
  for (uint64_t rest = route->busy; rest; rest &= rest - 1) {
    took = iq_max(took, now - route->lanes[__builtin_ctzll(rest)].started);
  }
  return (double)took;
}

bool iq_routes_choose(const iq_route *routes, size_t count, int64_t now, int *out_member,
                      size_t *out_place) {
  double soonest_free = INFINITY;
  double soonest_full = INFINITY;
  double full_rate = 0; // at which the full members take requests
  *out_member = -1;
  for (size_t i = 0; i < count; i++) {
    const iq_route *route = &routes[i];
    int company = __builtin_popcountll(route->busy);
    bool is_full = company == route->lane_count;
    double time = count > 1 ? estimate(route, company - is_full, now) : 0;
    if (is_full) {
      soonest_full = fmin(soonest_full, time);
      full_rate += route->lane_count * (1 + route->extra_requests) / fmax(time, 1);
    } else if (*out_member < 0 || time < soonest_free) {
      soonest_free = time;
      *out_member = (int)i;
    }
  }
  // The request at place p would have a full member's lane after it has taken p others.
  double place = soonest_free > soonest_full ? (soonest_free - soonest_full) * full_rate : 0;
  *out_place = (size_t)fmin(place, UINT32_MAX);
  return *out_member >= 0;
}

int iq_route_enter(iq_route *route, int64_t now) {
  int lane = __builtin_ctzll(~route->busy);
  route->lanes[lane] = (struct iq_route_lane){now, __builtin_popcountll(route->busy)};
  route->busy |= UINT64_C(1) << lane;
  return lane;
}

void iq_route_leave(iq_route *route, int lane, iq_code outcome, int64_t now) {
  uint64_t bit = UINT64_C(1) << lane;
  struct iq_route_time *time = &route->times[route->lanes[lane].company];
  int64_t took = now - route->lanes[lane].started;
  // A lane's first run warms it up, and one that was cut short would have taken longer.
  if (route->warm & bit && (outcome == IQ_OK || took > time->took)) {
    time->took = is_fresh(time, now) ? time->took + (took - time->took) / 4 : took;
    time->noted = now;
  }
  if (outcome == IQ_OK) {
    route->slowest = iq_max(took, route->slowest - route->slowest / 4);
  }
  route->failures = outcome == IQ_SYSTEM_ERROR ? route->failures + 1 : 0;
  if (route->failures == TOLERATED_FAILURES) {
    route->failures--;
    route->shunned_until = now + (int64_t)SHUNNED_SECONDS * SECOND;
  }
  route->warm |= bit;
  route->busy &= ~bit;
  route->runs++;
}

void iq_route_count(iq_route *route, size_t requests) {
  route->requests += requests;
  route->extra_requests += ((double)requests - 1 - route->extra_requests) / 4;
}
