// Classifies handwritten digits with a model that is built into the command. See demo/train.py.
#include "bench/bench.h"

// Defines `name` and `name_end` around the bytes of a file in demo/.
#define EMBED(name, file)                                                                          \
  __asm__(IQ_CONSTANT_SECTION "\n" #name ": .incbin \"" DEMO_FOLDER "/" file "\"\n" #name          \
                              "_end:\n.text");                                                     \
  extern const uint8_t name[] __attribute__((visibility("hidden")));                               \
  extern const uint8_t name##_end[] __attribute__((visibility("hidden")))

EMBED(demo_model, "digits.onnx");
EMBED(demo_images, "images.npy");
EMBED(demo_labels, "labels.npy");

enum {
  SIDE = 8,
  DARKEST_PIXEL = 16,
  DIGIT_COUNT = 10,
  SHOWN_DIGITS = 5,
  // Where numpy.save starts the elements of an array with few axes.
  NPY_HEADER_BYTES = 128
};

static const double timed_seconds = 1;

typedef struct answer {
  int digit; // -1 if the request failed
  float probability;
} answer;

static void on_done(iq_request *request, void *user_data) {
  answer *best = user_data;
  *best = (answer){-1};
  if (iq_request_status(request)) {
    return;
  }
  const float *probabilities = iq_tensor_data(iq_request_output(request, 0));
  for (int digit = 0; digit < DIGIT_COUNT; digit++) {
    if (probabilities[digit] > best->probability) {
      *best = (answer){digit, probabilities[digit]};
    }
  }
}

static answer *classify(const workload *work) {
  answer *answers = allocate(work->set_count, sizeof *answers);
  iq_queue *queue = NULL;
  check(iq_queue_create(work->model, 0, &queue));
  for (size_t i = 0; i < work->set_count; i++) {
    iq_job job = workload_job(work, i);
    job.on_done = on_done;
    job.user_data = &answers[i];
    check(iq_queue_submit(queue, &job, NULL));
  }
  check(iq_queue_wait_all(queue, IQ_FOREVER));
  iq_queue_release(queue);
  return answers;
}

static void draw(const uint8_t *images, const uint8_t *labels, const answer *answers) {
  static const char shades[] = " .:+#";
  for (int row = 0; row < SIDE; row++) {
    for (int image = 0; image < SHOWN_DIGITS; image++) {
      for (int column = 0; column < SIDE; column++) {
        size_t pixel = images[(image * SIDE + row) * SIDE + column];
        char shade = shades[pixel * strlen(shades) / (DARKEST_PIXEL + 1)];
        printf("%c%c", shade, shade);
      }
    }
    printf("\n");
  }
  for (int i = 0; i < SHOWN_DIGITS; i++) {
    printf("  read %d (%3.0f%%) ", answers[i].digit, 100 * answers[i].probability);
  }
  printf("\n");
  for (int i = 0; i < SHOWN_DIGITS; i++) {
    printf("  true %-9d", labels[i]);
  }
  printf("\n\n");
}

void demo_command(const options *given) {
  static const int64_t dims[] = {1, 1, SIDE, SIDE};
  const uint8_t *images = demo_images + NPY_HEADER_BYTES;
  const uint8_t *labels = demo_labels + NPY_HEADER_BYTES;
  size_t count = (uintptr_t)demo_labels_end - (uintptr_t)labels;
  workload work = {NULL, count, 1, allocate(count, sizeof(iq_input))};
  iq_source source = {"digits.onnx", demo_model, (uintptr_t)demo_model_end - (uintptr_t)demo_model};
  check(iq_model_load(&source, &given->model, &work.model));
  for (size_t i = 0; i < count; i++) {
    work.inputs[i] = (iq_input){"image", IQ_U8, COUNT_OF(dims), dims, images + i * SIDE * SIDE};
  }

  answer *answers = classify(&work);
  size_t correct = 0;
  for (size_t i = 0; i < count; i++) {
    if (answers[i].digit < 0) {
      fail(EXIT_FAILURE, "the request for image %zu failed", i);
    }
    correct += answers[i].digit == labels[i];
  }
  printf("A small convolutional network reads %zu handwritten digits that it was not trained on,\n"
         "one request each. The first %d:\n\n",
         count, SHOWN_DIGITS);
  draw(images, labels, answers);
  printf("%-12s%zu of %zu correct (%.1f%%)\n", "accuracy", correct, count,
         100.0 * (double)correct / (double)count);
  trial timed = measure(&work, (plan){.seconds = timed_seconds, .warms_up = true});
  print_trial(&timed, NULL);
  release_trial(&timed);
  printf("\nDigits: E. Alpaydin and C. Kaynak, Optical Recognition of Handwritten Digits, UCI.\n");
  free(answers);
  release_workload(&work);
}
