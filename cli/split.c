// Shows how a model is split between a GPU and the CPU, from the steps of a profile.
#include "workload.h"

enum {
  MOST_NAMES = 8 // for one reason
};

static bool is_fallback(const iq_step_report *step) {
  return strcmp(step->kind, "fallback") == 0;
}

size_t count_split_steps(const iq_step_report *steps, size_t count) {
  size_t untimed = count > 0 && strcmp(steps[0].kind, "split") == 0;
  while (untimed > 0 && untimed < count && is_fallback(&steps[untimed])) {
    untimed++;
  }
  return untimed;
}

static void print_reason(const iq_step_report *steps, size_t count, const tally_row *reason) {
  printf("%-12s%zu %s: ", "on the CPU", reason->count, reason->count == 1 ? "node" : "nodes");
  print_text(stdout, reason->name);
  size_t shown = 0;
  for (size_t i = 0; i < count && shown <= MOST_NAMES; i++) {
    if (is_fallback(&steps[i]) && steps[i].name[0] && strcmp(steps[i].note, reason->name) == 0) {
      printf(shown ? ", " : "\n              ");
      print_text(stdout, shown++ < MOST_NAMES ? steps[i].name : "...");
    }
  }
  printf("\n");
}

void print_split(const iq_step_report *steps, size_t count) {
  tally reasons = {0};
  for (size_t i = 0; i < count; i++) {
    if (strcmp(steps[i].kind, "split") == 0) {
      printf("%-12s%s\n", "split", steps[i].name);
    } else if (is_fallback(&steps[i])) {
      tally_add(&reasons, steps[i].note, 1);
    }
  }
  for (size_t i = 0; i < reasons.count; i++) {
    print_reason(steps, count, &reasons.rows[i]);
  }
  for (size_t i = 0; i < count; i++) {
    if (strcmp(steps[i].kind, "substitute") == 0) {
      printf("%-12sa part of the GPU's, for these inputs: ", "on the CPU");
      print_text(stdout, steps[i].note);
      printf("\n");
    }
  }
  free(reasons.rows);
}
