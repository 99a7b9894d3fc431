// One of inferq's own devices as a member of a fleet. Each of its lanes is a blocking caller.
#include <stdlib.h>

#include "devices/control/staged.h"
#include "devices/fleet/member.h"
#include "parallel/pool.h"

typedef struct engine {
  iq_member member;
  iq_program *program;
} engine;

static void run_one(iq_member *member, iq_run *run) {
  engine *self = (engine *)member;
  iq_pool_enter();
  iq_staged_device.run(self->program, &run, 1);
  iq_pool_leave();
}

static void release(iq_member *member) {
  engine *self = (engine *)member;
  iq_staged_device.release(self->program);
  free(self);
}

static iq_status *compile(engine *self, const iq_order *order) {
  iq_model_options options = *order->options;
  options.device = order->spec->name;
  iq_graph *copy = NULL;
  IQ_TRY(iq_graph_duplicate(order->graph, true, &copy));
  return iq_staged_device.compile(copy, &options, &self->program);
}

iq_status *iq_engine_open(const iq_order *order, iq_member **out_member) {
  engine *self = malloc(sizeof *self);
  if (!self) {
    return iq_out_of_memory();
  }
  *self = (engine){{run_one, release}};
  iq_status *status = compile(self, order);
  if (status) {
    free(self);
    return status;
  }
  *out_member = &self->member;
  return NULL;
}
