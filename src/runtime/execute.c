#include "runtime/execute.h"

#include "base/thread_record.h"
#include "runtime/observe/trace.h"
#include "runtime/observe/watchdog.h"

static iq_tally *tally_for(const iq_model *model, const iq_thread_record *record) {
  return &model->accounts->tallies[record ? record->number & (model->tally_count - 1) : 0];
}

iq_interval iq_model_execute_uncounted(const iq_model *model, const iq_model *variant,
                                       iq_run *const *runs, size_t count) {
  iq_activity activity = {model};
  for (size_t i = 0; i < count; i++) {
    runs[i]->step = &activity.step;
  }
  iq_activity_begin(&activity);
  iq_tally *tally = tally_for(model, activity.record);
  iq_interval time = {iq_nanoseconds()};
  int64_t cpu = iq_tally_start_cpu(tally, time.started);
  iq_executable_run(variant->executable, runs, count);
  cpu = iq_tally_stop_cpu(cpu);
  time.ended = iq_nanoseconds();
  iq_activity_end(&activity);
  iq_tally_add_cpu(tally, cpu, time);
  for (size_t i = 0; i < count; i++) {
    runs[i]->step = NULL;
  }
  return time;
}

void iq_model_count_run(const iq_model *model, const iq_run *run, int64_t waited,
                        iq_interval time) {
  iq_tally *tally = tally_for(model, iq_thread_record_own());
  iq_code code = iq_status_code(run->status);
  iq_tally_add_outcome(tally, code);
  iq_tally_add_run(tally, waited, time);
  iq_trace_run(model, time, waited, code);
}

iq_interval iq_model_execute(const iq_model *model, const iq_model *variant, iq_run *const *runs,
                             size_t count, const int64_t *submitted) {
  iq_interval time = iq_model_execute_uncounted(model, variant, runs, count);
  for (size_t i = 0; i < count; i++) {
    iq_model_count_run(model, runs[i], submitted ? time.started - submitted[i] : 0, time);
  }
  return time;
}

void iq_model_count_dropped(const iq_model *model, iq_code reason) {
  iq_tally_add_outcome(tally_for(model, iq_thread_record_own()), reason);
}
