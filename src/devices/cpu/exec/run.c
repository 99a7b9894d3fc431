// Takes requests through a program: finds or makes their bindings, and runs their actions, together
// where they read the same weights.
#include <stdlib.h>

#include "base/memory/workspace.h"
#include "base/os/clock.h"
#include "base/os/memory.h"
#include "devices/cpu/exec/action.h"

enum {
  // Bindings are kept for this many different shapes before one is bound again. More are made only
  // when all are held.
  KEPT_BINDINGS = 16,
  // What one core reads from memory, for weighing that against computing.
  WEIGHT_BYTES_PER_CYCLE = 8,
  // Lockstep delays a request's end, so it must save this fraction of the time.
  LEAST_LOCKSTEP_SAVING = 10,
  // A light run has little more than one operation for each float of its inputs.
  LIGHT_BYTES_PER_CYCLE = 12,
};

typedef struct request {
  iq_run *run;
  iq_cpu_binding *binding;
  iq_frame frame;
  const iq_action *next;
} request;

// Never 0.
static uint64_t hash_shapes(const iq_graph *graph, const iq_view *inputs) {
  uint64_t hash = 0;
  for (size_t i = 0; i < graph->input_count; i++) {
    for (int axis = 0; axis < inputs[i].shape.rank; axis++) {
      hash = (hash + (uint64_t)inputs[i].shape.dims[axis]) * 0x9e3779b97f4a7c15U;
      hash ^= hash >> 29;
    }
  }
  return hash | UINT64_C(1) << 63;
}

size_t iq_cpu_lockstep_limit(const iq_executable *executable, const iq_view *inputs) {
  const iq_cpu_program *cpu = (const iq_cpu_program *)executable;
  size_t bucket = hash_shapes(cpu->plan.graph, inputs) % IQ_SHAPE_BUCKETS;
  bool gains = atomic_load_explicit(&cpu->gains_from_lockstep[bucket], memory_order_relaxed);
  return gains ? IQ_MAX_LOCKSTEP : 1;
}

bool iq_cpu_is_light(const iq_executable *executable, const iq_view *inputs) {
  const iq_cpu_program *cpu = (const iq_cpu_program *)executable;
  uint64_t key = hash_shapes(cpu->plan.graph, inputs);
  return atomic_load_explicit(&cpu->light_shapes[key % IQ_SHAPE_BUCKETS], memory_order_relaxed) ==
         key;
}

static bool try_hold(iq_cpu_binding *binding) {
  return !atomic_load_explicit(&binding->is_held, memory_order_relaxed) &&
         !atomic_exchange_explicit(&binding->is_held, true, memory_order_acquire);
}

static bool has_key(iq_cpu_binding *binding, uint64_t key) {
  return atomic_load_explicit(&binding->key, memory_order_relaxed) == key;
}

// Of the bindings that are free, one that keeps no shapes, or else the least recently used.
static iq_cpu_binding *find_victim(iq_cpu_binding *newest) {
  iq_cpu_binding *victim = NULL;
  uint64_t earliest = UINT64_MAX;
  for (iq_cpu_binding *each = newest; each && earliest > 0; each = each->older) {
    uint64_t used =
        has_key(each, 0) ? 0 : atomic_load_explicit(&each->last_used, memory_order_relaxed);
    if (used <= earliest && !atomic_load_explicit(&each->is_held, memory_order_relaxed)) {
      victim = each;
      earliest = used;
    }
  }
  return victim;
}

// It is held. Null if memory is short.
static iq_cpu_binding *create_binding(const iq_program *program) {
  iq_cpu_binding *binding = iq_aligned_allocate(IQ_ALIGNMENT, sizeof *binding);
  if (!binding) {
    return NULL;
  }
  *binding = (iq_cpu_binding){.is_held = true};
  if (!iq_binding_open(&binding->plan, program)) {
    iq_binding_close(&binding->plan);
    iq_aligned_free(binding);
    return NULL;
  }
  return binding;
}

static iq_status *bind_segment(const request *own, const iq_segment *segment) {
  own->binding->first_action = NULL;
  own->binding->next_action = &own->binding->first_action;
  return iq_binding_bind(&own->binding->plan, segment, own->run->stop);
}

// Never waits: a thread that finds every binding held makes another.
static iq_status *hold_binding(iq_cpu_program *cpu, uint64_t key, iq_cpu_binding **out_binding) {
  iq_cpu_binding *newest = atomic_load_explicit(&cpu->bindings, memory_order_acquire);
  size_t count = 0;
  for (*out_binding = newest; *out_binding; *out_binding = (*out_binding)->older, count++) {
    if (has_key(*out_binding, key) && try_hold(*out_binding)) {
      return NULL;
    }
  }
  bool may_keep_another = count < KEPT_BINDINGS && !cpu->plan.first_segment.next;
  while ((*out_binding = find_victim(newest)) && (!may_keep_another || has_key(*out_binding, 0))) {
    if (try_hold(*out_binding)) {
      return NULL;
    }
  }
  *out_binding = create_binding(&cpu->plan);
  if (!*out_binding) {
    return iq_out_of_memory();
  }
  do {
    (*out_binding)->older = newest;
  } while (!atomic_compare_exchange_weak(&cpu->bindings, &newest, *out_binding));
  return NULL;
}

static bool gains_from_lockstep(const iq_cpu_binding *binding) {
  int64_t cycles = 0;
  int64_t reading = 0;
  for (const iq_action *action = binding->first_action; action; action = action->next) {
    cycles += action->cycles;
    reading += action->weights ? (int64_t)action->weight_bytes / WEIGHT_BYTES_PER_CYCLE : 0;
  }
  return reading * LEAST_LOCKSTEP_SAVING > cycles;
}

static bool is_light(const iq_cpu_program *cpu, const request *own) {
  int64_t cycles = 0;
  for (const iq_action *action = own->binding->first_action; action; action = action->next) {
    if (!action->streams) {
      return false;
    }
    cycles += action->cycles;
  }
  for (size_t i = 0; i < cpu->plan.graph->input_count; i++) {
    cycles -= (int64_t)(iq_view_bytes(&own->run->inputs[i]) / LIGHT_BYTES_PER_CYCLE);
  }
  return cycles <= 0 && cpu->threads > 1;
}

// Keeps what the scheduler will ask about the shapes that were just bound.
static void note_costs(iq_cpu_program *cpu, const request *own, uint64_t key) {
  size_t bucket = key % IQ_SHAPE_BUCKETS;
  atomic_store_explicit(&cpu->gains_from_lockstep[bucket], gains_from_lockstep(own->binding),
                        memory_order_relaxed);
  if (is_light(cpu, own)) {
    atomic_store_explicit(&cpu->light_shapes[bucket], key, memory_order_relaxed);
  }
}

static iq_status *bind_first_segment(iq_cpu_program *cpu, request *own) {
  const iq_view *inputs = own->run->inputs;
  uint64_t key = hash_shapes(cpu->plan.graph, inputs);
  IQ_TRY(hold_binding(cpu, key, &own->binding));
  iq_cpu_binding *binding = own->binding;
  if (!has_key(binding, key) || !iq_binding_has_shapes(&binding->plan, inputs)) {
    atomic_store_explicit(&binding->key, 0, memory_order_relaxed);
    iq_binding_start(&binding->plan, inputs);
    IQ_TRY(bind_segment(own, &cpu->plan.first_segment));
    if (!cpu->plan.first_segment.next && !binding->plan.large_values) {
      atomic_store_explicit(&binding->key, key, memory_order_relaxed);
      uint64_t misses = atomic_fetch_add_explicit(&cpu->cache_misses, 1, memory_order_relaxed);
      atomic_store_explicit(&binding->last_used, 2 * misses + 1, memory_order_relaxed);
      note_costs(cpu, own, key);
    }
  } else {
    uint64_t misses = atomic_load_explicit(&cpu->cache_misses, memory_order_relaxed);
    atomic_store_explicit(&binding->last_used, 2 * misses, memory_order_relaxed);
  }
  own->frame.bases = binding->plan.bases;
  for (size_t i = 0; i < cpu->plan.graph->input_count; i++) {
    binding->plan.bases[IQ_BASE_PORTS + i] = (uintptr_t)inputs[i].data;
  }
  return NULL;
}

// Whether the outputs that were just bound can all go to their destinations. If one cannot, the run
// is going to fail, and should leave the others as they are.
static bool destinations_fit(const iq_binding *plan, const iq_destination *destinations) {
  const iq_graph *graph = plan->program->graph;
  for (size_t i = 0; destinations && i < graph->output_count; i++) {
    const iq_view *given = &destinations[i].view;
    if (plan->has_output[i] && given->type != IQ_TYPE_NONE && !destinations[i].is_written &&
        !iq_shape_equal(&given->shape, &iq_view_of(plan, graph->outputs[i].value)->shape)) {
      return false;
    }
  }
  return destinations != NULL;
}

// Gives the request what the actions that were just bound write to.
static iq_status *provide_memory(request *own, const char *arena) {
  const iq_cpu_binding *binding = own->binding;
  const iq_graph *graph = binding->plan.program->graph;
  if (!arena) {
    return iq_error(IQ_OUT_OF_MEMORY, "no memory for %zu bytes of intermediate tensors",
                    binding->plan.arena_bytes);
  }
  binding->plan.bases[IQ_BASE_ARENA] = (uintptr_t)arena;
  bool may_write = destinations_fit(&binding->plan, own->run->destinations);
  for (size_t i = 0; i < graph->output_count; i++) {
    iq_destination *destination = own->run->destinations ? &own->run->destinations[i] : NULL;
    if (!binding->plan.has_output[i] || own->run->outputs[i] ||
        (destination && destination->is_written)) {
      continue;
    }
    if (may_write && destination && destination->view.data && destination->input < 0) {
      destination->is_written = true;
      binding->plan.bases[IQ_BASE_PORTS + graph->input_count + i] =
          (uintptr_t)destination->view.data;
    } else {
      iq_view view = *iq_view_of(&binding->plan, graph->outputs[i].value);
      view.data = NULL;
      IQ_TRY(iq_tensor_from_view(&view, &own->run->outputs[i]));
      binding->plan.bases[IQ_BASE_PORTS + graph->input_count + i] =
          (uintptr_t)own->run->outputs[i]->view.data;
    }
  }
  own->next = binding->first_action;
  return NULL;
}

static void run_next(const iq_cpu_program *cpu, request *const *group, size_t count) {
  const iq_action *actions[IQ_MAX_LOCKSTEP];
  iq_frame *frames[IQ_MAX_LOCKSTEP];
  for (size_t i = 0; i < count; i++) {
    actions[i] = group[i]->next;
    frames[i] = &group[i]->frame;
  }
  iq_step_report *reports = group[0]->run->reports;
  int64_t start = reports ? iq_nanoseconds() : 0;
  iq_run_publish_step(group[0]->run, actions[0]->node);
  iq_execute(actions, frames, count, cpu->threads);
  if (reports) {
    reports[actions[0]->step_index].seconds += (double)(iq_nanoseconds() - start) * 1e-9;
    reports[actions[0]->step_index].operations += actions[0]->operations;
  }
  for (size_t i = 0; i < count; i++) {
    group[i]->next = frames[i]->status ? NULL : actions[i]->next;
  }
}

// Each request runs alone, while its data is in cache, up to an action that is bound by weights.
// Those that wait at the earliest such action then take it together.
static void run_actions(const iq_cpu_program *cpu, request *requests, size_t count) {
  for (;;) {
    request *group[IQ_MAX_LOCKSTEP];
    size_t waiting = 0;
    for (request *own = requests; own < requests + count; own++) {
      while (own->next && (count == 1 || !own->next->weights)) {
        run_next(cpu, &own, 1);
      }
      if (own->next && waiting > 0 && own->next->step_index < group[0]->next->step_index) {
        waiting = 0;
      }
      if (own->next && (waiting == 0 || own->next->weights == group[0]->next->weights)) {
        group[waiting++] = own;
      }
    }
    if (waiting == 0) {
      return;
    }
    run_next(cpu, group, waiting);
  }
}

static iq_status *run_later_segments(const iq_cpu_program *cpu, request *own) {
  for (const iq_segment *segment = cpu->plan.first_segment.next; segment && !own->frame.status;
       segment = segment->next) {
    size_t kept_bytes = own->binding->plan.arena_bytes;
    IQ_TRY(bind_segment(own, segment));
    IQ_TRY(provide_memory(own, iq_workspace_reserve(own->binding->plan.arena_bytes, kept_bytes)));
    run_actions(cpu, own, 1);
  }
  return own->frame.status;
}

static void start_reports(const iq_cpu_program *cpu, iq_step_report *reports) {
  for (const iq_step *step = cpu->plan.first_step; step; step = step->next) {
    const iq_node *node = step->node ? step->node : step->reads[0]->producer;
    reports[step->index] =
        (iq_step_report){step->kind, node ? node->name : "", step->note, step->arithmetic};
  }
}

static void finish(const iq_cpu_program *cpu, request *own) {
  own->run->status = run_later_segments(cpu, own);
  if (own->binding) {
    iq_binding_end_run(&own->binding->plan);
    atomic_store_explicit(&own->binding->is_held, false, memory_order_release);
  }
}

void iq_cpu_run(iq_executable *executable, iq_run *const *runs, size_t count) {
  iq_cpu_program *cpu = (iq_cpu_program *)executable;
  if (count > 1 && cpu->plan.first_segment.next) {
    for (size_t i = 0; i < count; i++) {
      iq_cpu_run(executable, &runs[i], 1);
    }
    return;
  }
  request requests[IQ_MAX_LOCKSTEP];
  size_t offsets[IQ_MAX_LOCKSTEP + 1] = {0};
  for (size_t i = 0; i < count; i++) {
    request *own = &requests[i];
    *own = (request){runs[i], .frame = {cpu->kernels, .stop = runs[i]->stop, .run = runs[i]}};
    own->frame.status = bind_first_segment(cpu, own);
    offsets[i + 1] = offsets[i] + (own->frame.status ? 0 : own->binding->plan.arena_bytes);
    if (runs[i]->reports) {
      start_reports(cpu, runs[i]->reports);
    }
  }
  iq_workspace *outer = iq_workspace_enter();
  char *arena = iq_workspace_reserve(offsets[count], 0);
  for (size_t i = 0; i < count; i++) {
    request *own = &requests[i];
    if (!own->frame.status && arena) {
      own->frame.status = provide_memory(own, arena + offsets[i]);
    } else if (!own->frame.status) {
      // There is no room for all at once, and only one that is too large alone should fail.
      own->frame.status =
          provide_memory(own, iq_workspace_reserve(own->binding->plan.arena_bytes, 0));
      run_actions(cpu, own, 1);
    }
  }
  run_actions(cpu, requests, count);
  for (size_t i = 0; i < count; i++) {
    finish(cpu, &requests[i]);
  }
  iq_workspace_leave(outer);
}
