// Waits for a lane's event by sleeping and looking. The driver's own waits either spin, or sleep
// with no deadline and wake some 70 us late, which is a quarter of a small model's time.

#include "base/os/clock.h"
#include "devices/cuda/lane.h"

enum {
  SHORTEST_NAP_NANOSECONDS = 20000,
  LONGEST_NAP_NANOSECONDS = 5000000, // so that cancellation is seen
  NAPS_PER_WAIT = 32,                // a nap adds at most this fraction to a long wait
};

static void nap(int64_t now, int64_t nanoseconds, const iq_stop *stop) {
  int64_t end = now + iq_min(nanoseconds, LONGEST_NAP_NANOSECONDS);
  iq_sleep_until(stop->deadline ? iq_min(end, stop->deadline) : end);
}

static iq_status *look_until_done(iq_gpu_lane *lane, const iq_stop *stop, int64_t *quickest) {
  int64_t start = iq_nanoseconds();
  int64_t expected = *quickest - *quickest / 8;
  // The last time at which the work was seen running, or else a little less than was expected.
  int64_t at_least = expected;
  for (int64_t waited = 0;; waited = iq_nanoseconds() - start) {
    if (waited >= expected) {
      bool is_done = false;
      IQ_TRY(iq_gpu_status(lane->access.module->check(lane->stream, &is_done)));
      if (is_done) {
        break;
      }
      at_least = waited;
    }
    IQ_TRY(iq_stop_error(iq_stop_reason(stop)));
    nap(start + waited,
        waited < expected ? expected - waited
                          : iq_max(waited / NAPS_PER_WAIT, SHORTEST_NAP_NANOSECONDS),
        stop);
  }
  // It rises slowly, so that a busy spell does not make later runs oversleep.
  *quickest = *quickest ? iq_min(*quickest + *quickest / 256, at_least) : at_least;
  lane->is_working = false;
  return NULL;
}

iq_status *iq_gpu_lane_await(iq_gpu_lane *lane, const iq_stop *stop, int64_t *quickest) {
  return lane->is_working ? look_until_done(lane, stop, quickest) : NULL;
}

bool iq_gpu_lane_is_idle(const iq_gpu_lane *lane) {
  bool is_done = false;
  return !lane->is_working || (!lane->access.module->check(lane->stream, &is_done) && is_done);
}

bool iq_gpu_lane_is_lost(const iq_gpu_lane *lane) {
  return lane->stream && lane->access.module->check(lane->stream, &(bool){false});
}
