#include "runtime/schedule/joined.h"

#include "base/sizes.h"
#include "devices/fleet/fleet.h"
#include "runtime/execute.h"

iq_rider iq_rider_for(const iq_model *variant, const iq_view *inputs) {
  const iq_fleet *fleet = iq_fleet_of(variant->executable);
  return (iq_rider){fleet->joins ? iq_batcher_portion(&fleet->batcher, inputs)
                                 : (iq_portion){inputs}};
}

bool iq_rider_may_lead(const iq_rider *rider, const iq_model *variant, int member) {
  const iq_fleet *fleet = iq_fleet_of(variant->executable);
  const iq_portion *portion = &rider->portion;
  return portion->items > 0 &&
         portion->items <
             iq_batcher_room(&fleet->batcher, &fleet->specs[member], portion->item_bytes);
}

void iq_joined_run_start(iq_joined_run *joined, const iq_model *model, const iq_model *variant,
                         int member, iq_rider *first) {
  iq_fleet *fleet = iq_fleet_of(variant->executable);
  iq_batch_start(&joined->batch, &fleet->batcher, &fleet->specs[member], &first->portion);
  joined->model = model;
  joined->variant = variant;
  joined->staying = 1;
  joined->suspect_at = 0;
  joined->reason = IQ_OK;
  joined->stop = (iq_stop){0};
  joined->run = (iq_run){.stop = &joined->stop};
  joined->riders[0] = first;
  first->index = 0;
}

bool iq_joined_run_add(iq_joined_run *joined, iq_rider *rider) {
  if (!iq_batch_add(&joined->batch, &rider->portion)) {
    return false;
  }
  rider->joined = joined->riders[0]->joined = joined;
  rider->index = joined->staying++;
  joined->riders[rider->index] = rider;
  return true;
}

void iq_joined_run_execute(iq_joined_run *joined) {
  iq_run *run = &joined->run;
  run->status = iq_batch_open(&joined->batch, run);
  joined->time = run->status ? (iq_interval){iq_nanoseconds(), iq_nanoseconds()}
                             : iq_model_execute_uncounted(joined->model, joined->variant, &run, 1);
}

bool iq_rider_leave(iq_rider *rider, iq_code reason) {
  iq_joined_run *joined = rider->joined;
  if (joined->staying == 1) {
    joined->reason = joined->reason ? joined->reason : reason;
    atomic_store(&joined->stop.cancelled, true);
    return false;
  }
  if (!iq_batch_withdraw(&joined->batch, rider->index)) {
    return false;
  }
  if (!joined->suspect_at) {
    joined->suspect_at = iq_nanoseconds() + iq_max(2 * joined->expected, IQ_SECOND);
  }
  joined->staying--;
  joined->riders[rider->index] = NULL;
  rider->joined = NULL;
  return true;
}

bool iq_joined_run_watch(iq_joined_run *joined) {
  if (joined->suspect_at && iq_nanoseconds() >= joined->suspect_at) {
    atomic_store(&joined->stop.cancelled, true);
  }
  return joined->suspect_at && !atomic_load(&joined->stop.cancelled);
}

bool iq_rider_get_off(iq_rider *rider, iq_run *own) {
  const iq_joined_run *joined = rider->joined;
  rider->joined = NULL;
  if (joined->reason) {
    own->status = iq_stop_error(joined->reason);
    return true;
  }
  if (joined->run.status) {
    rider->portion.items = 0;
    return false;
  }
  iq_tensor **results = iq_batch_results(&joined->batch, rider->index);
  for (size_t i = 0; i < joined->batch.output_count; i++) {
    own->outputs[i] = results[i];
    results[i] = NULL;
  }
  return true;
}
