// check --precisions: each precision's time, and its error against f32, on the same inputs.
#include <math.h>

#include "workload.h"

enum {
  PRECISION_COUNT = 5,
  FEWEST_ROUNDS = 3,
  MOST_ROUNDS = 1000
};

static const iq_precision precisions[PRECISION_COUNT] = {
    IQ_PRECISION_F32, IQ_PRECISION_I16, IQ_PRECISION_BF16, IQ_PRECISION_TF32, IQ_PRECISION_F16};

// The worst over all outputs and sets of inputs.
typedef struct deviation {
  double relative; // an output's error over the output, as L2 norms
  double largest;  // of one element
  size_t changed;  // elements that are not floats
  bool has_other_shapes;
} deviation;

typedef struct contender {
  workload work; // borrows f32's inputs; no model if the precision means another
  iq_precision meaning;
  iq_tensor **outputs; // set after set
  double times[MOST_ROUNDS];
} contender;

static size_t output_count(const workload *work) {
  return iq_graph_output_count(iq_model_signature(work->model));
}

static void compare_floats(const iq_tensor *got, const iq_tensor *exact, deviation *worst) {
  const iq_type type = iq_tensor_type(exact);
  double errors = 0;
  double squares = 0;
  for (size_t at = 0; at < iq_tensor_bytes(exact); at += iq_type_size(type)) {
    const double a = read_float(type, (const char *)iq_tensor_data(got) + at);
    const double b = read_float(type, (const char *)iq_tensor_data(exact) + at);
    const double error = a == b || (isnan(a) && isnan(b)) ? 0
                         : isnan(a - b)                   ? INFINITY
                                                          : fabs(a - b);
    errors += error * error;
    squares += isfinite(b) ? b * b : 0;
    worst->largest = fmax(worst->largest, error);
  }
  worst->relative = fmax(worst->relative, errors > 0 ? sqrt(errors / squares) : 0);
}

static bool have_same_text(const iq_tensor *a, const iq_tensor *b) {
  const size_t bytes = a ? iq_tensor_bytes(a) : 0;
  return bytes == (b ? iq_tensor_bytes(b) : 0) &&
         (bytes == 0 || memcmp(iq_tensor_data(a), iq_tensor_data(b), bytes) == 0);
}

static void compare_tensors(const iq_tensor *got, const iq_tensor *exact, deviation *worst) {
  const iq_type type = iq_tensor_type(exact);
  const size_t rank = iq_tensor_rank(exact);
  if (iq_tensor_rank(got) != rank ||
      memcmp(iq_tensor_dims(got), iq_tensor_dims(exact), rank * sizeof(int64_t)) != 0) {
    worst->has_other_shapes = true;
    return;
  }
  if (is_float(type)) {
    compare_floats(got, exact, worst);
    return;
  }
  const size_t size = iq_type_size(type);
  for (size_t at = 0; at < iq_tensor_bytes(exact); at += size) {
    const void *a = (const char *)iq_tensor_data(got) + at;
    const void *b = (const char *)iq_tensor_data(exact) + at;
    worst->changed += type == IQ_TEXT
                          ? !have_same_text(*(iq_tensor *const *)a, *(iq_tensor *const *)b)
                          : memcmp(a, b, size) != 0;
  }
}

static deviation compare(const contender *own, const contender *other) {
  deviation worst = {0};
  for (size_t i = 0; i < own->work.set_count * output_count(&own->work); i++) {
    compare_tensors(own->outputs[i], other->outputs[i], &worst);
  }
  return worst;
}

static iq_model *load_at(const options *given, iq_precision precision) {
  options own = *given;
  own.model.precision = precision;
  own.model.keeps_f32 = true;
  return load_model(&own);
}

static void enter(contender *own, const workload *inputs, iq_model *model) {
  own->work = *inputs;
  own->work.model = model;
  own->outputs = allocate(inputs->set_count * output_count(inputs), sizeof *own->outputs);
  for (size_t turn = 0; turn < inputs->set_count; turn++) {
    const iq_job job = workload_job(&own->work, turn);
    check(iq_model_run(model, &job, own->outputs + turn * output_count(inputs)));
  }
}

// The precisions take turns, so that a change in the machine's load touches them all. Returns the
// number of rounds.
static size_t time_all(contender *all, double seconds) {
  size_t rounds = 0;
  for (double end = now() + seconds;
       rounds < FEWEST_ROUNDS || (rounds < MOST_ROUNDS && now() < end); rounds++) {
    for (contender *own = all; own < all + PRECISION_COUNT; own++) {
      for (size_t turn = 0; turn < own->work.set_count; turn++) {
        const double start = now();
        iq_tensor **outputs = run_workload(&own->work, turn);
        own->times[rounds] += (now() - start) / (double)own->work.set_count;
        release_outputs(&own->work, outputs);
      }
    }
  }
  return rounds;
}

static void print_deviation(const contender *all, size_t index) {
  for (size_t i = 0; i < index; i++) {
    const deviation found = all[i].work.model ? compare(&all[index], &all[i]) : (deviation){0, 1};
    if (found.largest == 0 && !found.changed && !found.has_other_shapes) {
      printf("  the same outputs as %s", iq_precision_name(precisions[i]));
      return;
    }
  }
  const deviation worst = compare(&all[index], all);
  printf("  %14.1e  %13.1e", worst.relative, worst.largest);
  if (worst.changed) {
    printf("  %zu elements that are not floats differ", worst.changed);
  }
  printf("%s", worst.has_other_shapes ? "  an output has another shape" : "");
}

static void print_table(contender *all, size_t rounds) {
  printf("\nprecision    latency  speedup  relative error  largest error\n");
  for (size_t i = 0; i < PRECISION_COUNT; i++) {
    printf("%-9s", iq_precision_name(precisions[i]));
    if (!all[i].work.model) {
      printf("  means %s on this machine\n", iq_precision_name(all[i].meaning));
      continue;
    }
    const double seconds = median(all[i].times, rounds);
    printf("  %9s  %7.2f", format_seconds(seconds).text, median(all->times, rounds) / seconds);
    if (i > 0) {
      print_deviation(all, i);
    }
    printf("\n");
  }
}

void compare_precisions(const options *given) {
  workload work = make_workload(load_at(given, IQ_PRECISION_F32), given);
  for (size_t turn = 0; turn < work.set_count; turn++) {
    if (has_new_shapes(&work, turn)) {
      print_inputs(&work, turn);
    }
  }
  contender *all = allocate(PRECISION_COUNT, sizeof *all);
  for (size_t i = 0; i < PRECISION_COUNT; i++) {
    iq_model *model = i ? load_at(given, precisions[i]) : iq_model_retain(work.model);
    all[i].meaning = iq_model_precision(model);
    if (all[i].meaning == precisions[i]) {
      enter(&all[i], &work, model);
    } else {
      iq_model_release(model);
    }
  }
  print_table(all, time_all(all, given->seconds > 0 ? given->seconds : DEFAULT_SECONDS));
  for (contender *own = all; own < all + PRECISION_COUNT; own++) {
    release_tensors(own->outputs, own->work.set_count * output_count(&work));
    iq_model_release(own->work.model);
  }
  free(all);
  release_workload(&work);
}
