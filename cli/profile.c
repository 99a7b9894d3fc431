#include "workload.h"

enum {
  // Enough for a median, however long they take.
  FEWEST_REPEATS = 3,
  // More would not move the median.
  MOST_REPEATS = 1000
};

size_t measure_steps(iq_model *model, const iq_job *job, double seconds, iq_step_report *steps) {
  size_t count = iq_model_step_count(model);
  double *times = allocate(count * MOST_REPEATS, sizeof *times);
  check(iq_model_profile(model, job, steps));
  size_t repeats = 0;
  for (double end = now() + seconds;
       repeats < FEWEST_REPEATS || (repeats < MOST_REPEATS && now() < end); repeats++) {
    check(iq_model_profile(model, job, steps));
    for (size_t i = 0; i < count; i++) {
      times[i * MOST_REPEATS + repeats] = steps[i].seconds;
    }
  }
  for (size_t i = 0; i < count; i++) {
    steps[i].seconds = median(&times[i * MOST_REPEATS], repeats);
  }
  free(times);
  return repeats;
}

// One core's operations a second, measured when first needed. 0 if there is no such figure.
static double core_peak(iq_type arithmetic) {
  static const iq_type types[] = {IQ_F32, IQ_BF16, IQ_I16, IQ_I8};
  static double peaks[COUNT_OF(types)];
  for (size_t i = 0; i < COUNT_OF(types); i++) {
    if (types[i] == arithmetic && peaks[i] == 0) {
      peaks[i] = iq_measure_peak(arithmetic);
      printf("%-12s%.0f Gop/s of %s on one core\n", "peak", peaks[i] * 1e-9,
             iq_type_name(types[i]));
    }
    if (types[i] == arithmetic) {
      return peaks[i];
    }
  }
  return 0;
}

typedef struct cost {
  double seconds;
  double operations;
  double seconds_at_peak;
} cost;

static cost step_cost(const iq_step_report *step, int threads) {
  double peak = step->operations > 0 ? core_peak(step->arithmetic) * threads : 0;
  return (cost){step->seconds, step->operations, peak > 0 ? step->operations / peak : 0};
}

static cost sum_costs(const iq_step_report *steps, size_t count, const char *kind, int threads) {
  cost sum = {0};
  for (size_t i = 0; i < count; i++) {
    if (!kind || strcmp(steps[i].kind, kind) == 0) {
      cost each = step_cost(&steps[i], threads);
      sum.seconds += each.seconds;
      sum.operations += each.operations;
      sum.seconds_at_peak += each.seconds_at_peak;
    }
  }
  return sum;
}

static void print_heading(const char *first, const char *last) {
  printf("\n%5s  %-22s %10s %6s %8s %7s%s\n", first, "kind", "time", "share", "Gop/s", "of peak",
         last);
}

static void print_row(size_t number, const char *kind, cost row, double total_seconds) {
  printf("%5zu  %-22s %10s %5.1f%% ", number, kind, format_seconds(row.seconds).text,
         total_seconds > 0 ? 100 * row.seconds / total_seconds : 0);
  if (row.seconds_at_peak > 0 && row.seconds > 0) {
    printf("%8.1f %6.0f%%", row.operations / row.seconds * 1e-9,
           100 * row.seconds_at_peak / row.seconds);
  } else {
    printf("%8s %7s", "-", "-");
  }
}

static void print_report(const iq_step_report *steps, size_t count, int threads) {
  print_split(steps, count);
  size_t untimed = count_split_steps(steps, count);
  steps += untimed;
  count -= untimed;
  cost total = sum_costs(steps, count, NULL, threads);
  tally kinds = {0};
  print_heading("step", "  name");
  for (size_t i = 0; i < count; i++) {
    print_row(i, steps[i].kind, step_cost(&steps[i], threads), total.seconds);
    printf("  ");
    print_text(stdout, steps[i].name);
    if (steps[i].note[0]) {
      printf("\n%7snote: ", "");
      print_text(stdout, steps[i].note);
    }
    printf("\n");
    tally_add(&kinds, steps[i].kind, steps[i].seconds);
  }
  tally_sort(&kinds);
  print_heading("steps", "");
  for (size_t i = 0; i < kinds.count; i++) {
    const tally_row *kind = &kinds.rows[i];
    print_row(kind->count, kind->name, sum_costs(steps, count, kind->name, threads), total.seconds);
    printf("\n");
  }
  print_row(count, "total", total, total.seconds);
  printf("\n");
  free(kinds.rows);
}

void profile_command(const options *given) {
  // On one thread, a step's speed says most about its kernel.
  options chosen = *given;
  int threads = given->model.threads ? given->model.threads : 1;
  chosen.model.threads = threads < iq_thread_count() ? threads : iq_thread_count();
  workload work = make_workload(load_model(&chosen), given);
  size_t count = iq_model_step_count(work.model);
  iq_step_report *steps = allocate(count, sizeof *steps);
  double seconds = given->seconds > 0 ? given->seconds : DEFAULT_SECONDS;
  size_t shape_count = 0;
  for (size_t turn = 0; turn < work.set_count; turn++) {
    shape_count += has_new_shapes(&work, turn);
  }
  for (size_t turn = 0; turn < work.set_count; turn++) {
    if (!has_new_shapes(&work, turn)) {
      continue;
    }
    iq_job job = workload_job(&work, turn);
    size_t repeats = measure_steps(work.model, &job, seconds / (double)shape_count, steps);
    printf("%s", turn ? "\n" : "");
    print_inputs(&work, turn);
    printf("%-12s%s kernels, %d thread(s), medians of %zu runs\n", "engine", iq_instruction_set(),
           chosen.model.threads, repeats);
    print_batching(work.model);
    print_report(steps, count, chosen.model.threads);
  }
  free(steps);
  release_workload(&work);
}
