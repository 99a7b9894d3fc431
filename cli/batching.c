// Shows whether a model's devices join its requests.
#include "workload.h"

void print_batching(const iq_model *model) {
  iq_device_report report;
  for (size_t i = 0; iq_model_device(model, i, &report); i++) {
    if (report.batch == 1 && !report.batch_obstacle) {
      continue;
    }
    printf("%-12s", "batching");
    print_text(stdout, report.name);
    if (report.batch_obstacle) {
      printf(" cannot join requests: ");
      print_text(stdout, report.batch_obstacle);
    } else {
      printf(" joins up to %d requests", report.batch);
    }
    printf("\n");
  }
}
