// The CUDA device's lanes: graphs, memory, errors, deadlines, and losing the GPU.
#include <dlfcn.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/stand_ins/faulty.h"
#include "devices/cuda/lane.h"
#include "runtime/schedule/request.h"
#include "support/fleet_support.h"
#include "support/gpu_support.h"

static faulty_tally *counts;

static int use_faulty_gpu(void **state) {
  counts = dlsym(dlopen(test_faulty_gpu_module(), RTLD_NOW), "faulty_counts");
  return test_use_fake_provider(state) |
         setenv("INFERQ_CUDA_LIBRARY", test_faulty_gpu_module(), true);
}

// A loop of at least some tenths of a second, times `factor`.
static int64_t dawdling(int64_t factor) {
  return FAULTY_DAWDLES + factor * (test_gpu_is_real() ? 1000000 : 20000000);
}

static void run_length(iq_model *model, int64_t length) {
  iq_tensor *input =
      test_random_tensor(&(test_random){(uint64_t)length}, IQ_I64, TEST_SHAPE(length));
  iq_tensor *output = NULL;
  test_run(model, &input, &output);
  assert_int_equal(iq_view_count(&output->view), length);
  for (int64_t i = 0; i < length; i++) {
    assert_true(((uint64_t *)output->view.data)[i] == -((uint64_t *)input->view.data)[i]);
  }
  iq_tensor_release(input);
  iq_tensor_release(output);
}

TEST(repeated_shapes_replay_from_a_bounded_cache) {
  iq_model *model = test_load_on("cuda(lanes=1)");
  run_length(model, 0);
  assert_int_equal(counts->graphs, 0);
  for (int64_t length = 1; length < 2 * IQ_GPU_KEPT_SHAPES; length++) {
    for (int i = 0; i <= IQ_GPU_RUNS_BEFORE_GRAPH; i++) {
      run_length(model, length);
    }
  }
  assert_int_equal(counts->graphs, IQ_GPU_KEPT_SHAPES);
  long launches = counts->launches;
  long replays = counts->replays;
  run_length(model, IQ_GPU_KEPT_SHAPES + 1);
  assert_int_equal(counts->launches, launches);
  assert_int_equal(counts->replays, replays + 1);
  // Memory that moves takes the graphs with it.
  run_length(model, 500000);
  assert_int_equal(counts->graphs, 0);
  run_length(model, IQ_GPU_KEPT_SHAPES + 1);
  iq_model_release(model);
  assert_int_equal(counts->graphs, 0);
  assert_int_equal(counts->allocations, 0);
}

TEST(large_results_are_reused_only_once_released) {
  enum {
    COUNT = 3 * IQ_GPU_KEPT_RESULTS,
    LENGTH = IQ_GPU_LARGE_OUTPUT_BYTES / sizeof(int64_t) + 1
  };
  iq_model *model = test_load_on("cuda(lanes=1)");
  iq_tensor *input = test_random_tensor(&(test_random){1}, IQ_I64, TEST_SHAPE(LENGTH));
  iq_tensor *outputs[COUNT];
  for (int i = 0; i < COUNT; i++) {
    ((int64_t *)input->view.data)[LENGTH - 1] = i;
    test_run(model, &input, &outputs[i]);
    if (i % 3 == 1) {
      iq_tensor_drop(&outputs[i]);
    }
  }
  // The first run's result is a copy, and the second's was released for the third.
  assert_int_equal(outputs[0]->references, 1);
  assert_int_equal(outputs[2]->references, 2);
  iq_model_release(model);
  for (int i = 0; i < COUNT; i++) {
    assert_true(!outputs[i] || iq_view_integer(&outputs[i]->view, LENGTH - 1) == -i);
    iq_tensor_release(outputs[i]);
  }
  iq_tensor_release(input);
}

TEST(a_lane_returns_memory_after_a_peak) {
  iq_gpu_lane *lane = test_calloc(1, sizeof *lane);
  assert_ok(iq_gpu_open(NULL, 0, &lane->access));
  size_t bytes = 64 << 20;
  void *data = NULL;
  assert_null(lane->access.module->allocate(lane->access.gpu, IQ_GPU_ON_DEVICE, bytes, &data));
  lane->buffers[IQ_GPU_ON_DEVICE] = (iq_gpu_buffer){data, bytes, bytes};
  iq_gpu_lane_trim(lane);
  assert_int_equal(counts->allocations, 1);
  iq_gpu_lane_trim(lane);
  assert_int_equal(counts->allocations, 0);
  test_free(lane);
}

TEST(staging_memory_waits_for_lanes_and_is_bounded) {
  iq_gpu_staging *staging = test_calloc(1, sizeof *staging);
  assert_ok(iq_gpu_open(NULL, 0, &staging->access));
  const size_t bytes = 40 << 20; // one to a block
  assert_null(iq_gpu_staging_lend(staging, bytes));
  iq_gpu_staging_grow(staging);
  char *lent = iq_gpu_staging_lend(staging, bytes);
  iq_gpu_holds holds = 0;
  assert_true(iq_gpu_staging_hold(staging, lent + 1, &holds));
  assert_false(iq_gpu_staging_hold(staging, staging, &holds));
  iq_gpu_staging_take_back(staging, lent);
  assert_null(iq_gpu_staging_lend(staging, bytes));
  iq_memory_set_limit(1000 << 20);
  iq_gpu_staging_grow(staging);
  iq_memory_set_limit(0);
  iq_gpu_staging_trim(staging);
  iq_gpu_staging_trim(staging);
  assert_int_equal(counts->allocations, 1);
  iq_gpu_staging_let_go(staging, &holds);
  assert_ptr_equal(iq_gpu_staging_lend(staging, bytes), lent);
  iq_gpu_staging_take_back(staging, lent);
  iq_gpu_staging_trim(staging);
  assert_int_equal(counts->allocations, 1);
  iq_gpu_staging_trim(staging);
  assert_int_equal(counts->allocations, 0);
  test_free(staging);
}

// Behind a held lane, so that they are joined. One is shared, one is cancelled, and the rest are
// copied. Returns the transfers that started from the first one's copy.
static long run_long_rows(iq_model *model, size_t count, int64_t length, test_random *random) {
  iq_tensor *tensors[16];
  iq_request *requests[IQ_COUNT_OF(tensors)];
  iq_queue *queue = NULL;
  assert_ok(iq_queue_create(model, IQ_COUNT_OF(requests) + 1, &queue));
  iq_input tiny = {NULL, IQ_I64, 2, (int64_t[]){1, 1}, (int64_t[]){0}};
  test_hold_lane(queue, (iq_job){&tiny, 1});
  for (size_t i = 0; i < count; i++) {
    int64_t rows = 1 + (int64_t)test_random_below(random, 2);
    tensors[i] = test_random_tensor(random, IQ_I64, TEST_SHAPE(rows, length));
    iq_input input = test_as_input(NULL, tensors[i]);
    assert_ok(iq_queue_submit(queue, &(iq_job){&input, 1, .share_inputs = i == 2}, &requests[i]));
  }
  counts->watched = requests[0]->copy.data;
  counts->watched_transfers = 0;
  if (count > 3) {
    iq_request_cancel(requests[3]);
  }
  test_release_lane();
  assert_ok(iq_queue_wait_all(queue, -1));
  for (size_t i = 0; i < count; i++) {
    const uint64_t *input = tensors[i]->view.data;
    for (int64_t j = 0; i != 3 && j < iq_view_count(&tensors[i]->view); j++) {
      assert_true(((uint64_t *)iq_request_output(requests[i], 0)->view.data)[j] == -input[j]);
    }
    test_expect_end(requests[i], i == 3 ? IQ_CANCELLED : IQ_OK, "");
    iq_tensor_release(tensors[i]);
  }
  iq_queue_release(queue);
  return counts->watched_transfers;
}

TEST(large_inputs_go_up_from_their_submissions_copy) {
  iq_builder builder = test_builder();
  iq_value *rows = test_input(&builder, "x", IQ_I64, TEST_SHAPE(IQ_UNKNOWN, IQ_UNKNOWN));
  test_output(&builder, "y", iq_emit(&builder, "Neg", rows));
  iq_model *model = test_compile(builder.graph, "cuda(lanes=1)");
  test_random random = {1};
  // Rows of this length are not aligned.
  const int64_t length = IQ_GPU_LARGE_INPUT_BYTES / sizeof(int64_t) + 3;
  assert_int_equal(run_long_rows(model, 5, length, &random), 0);
  for (size_t trial = 0; trial < 40; trial++) {
    assert_true(run_long_rows(model, 1 + trial % 10, length, &random) >= 1);
  }
  assert_true(test_report(model, 0).requests > 2 * test_report(model, 0).runs);
  // Short rows make a large batch, which is gathered.
  assert_int_equal(run_long_rows(model, 16, length / 4, &random), 0);
  iq_model_release(model);
  iq_graph_release(builder.graph);
  assert_int_equal(counts->allocations, 0);
}

static iq_request *submit(iq_queue *queue, int64_t value) {
  iq_request *request = NULL;
  iq_input input = {NULL, IQ_I64, 1, (int64_t[]){1}, &value};
  assert_ok(iq_queue_submit(queue, &(iq_job){&input, 1}, &request));
  return request;
}

// With one request of `odd_one` among them, unless that is 0.
static void run_many_at_once(iq_model *model, int64_t odd_one, const char *its_error) {
  iq_queue *queue = NULL;
  iq_request *requests[64];
  assert_ok(iq_queue_create(model, IQ_COUNT_OF(requests), &queue));
  for (int64_t i = 0; i < (int64_t)IQ_COUNT_OF(requests); i++) {
    requests[i] = submit(queue, odd_one && i == 9 ? odd_one : i);
  }
  assert_ok(iq_queue_wait_all(queue, -1));
  for (int64_t i = 0; i < (int64_t)IQ_COUNT_OF(requests); i++) {
    bool fails = odd_one && i == 9;
    const iq_tensor *output = iq_request_output(requests[i], 0);
    assert_true(!output || iq_view_integer(&output->view, 0) == -i);
    test_expect_end(requests[i], fails ? IQ_SYSTEM_ERROR : IQ_OK, fails ? its_error : "");
  }
  iq_queue_release(queue);
}

TEST(an_error_is_its_requests_alone) {
  iq_model *model = test_load_on("cuda(lanes=4)");
  run_many_at_once(model, FAULTY_REFUSES, "the driver refused");
  run_many_at_once(model, 0, NULL);
  iq_model_release(model);
}

static bool stop_at_once(void *unused) {
  (void)unused;
  return true;
}

TEST(requests_give_up_while_the_gpu_works) {
  iq_model *model = test_load_on("cuda(lanes=1)");
  assert_ok(test_run_value(model, 1, (iq_job){0}));
  assert_error(test_run_value(model, dawdling(1), (iq_job){.timeout = 0.02}), IQ_TIMED_OUT,
               "timed out");
  // These wait behind that work, and must not take its end for their own.
  assert_error(test_run_value(model, 2, (iq_job){.timeout = 0.001}), IQ_TIMED_OUT, "timed out");
  assert_ok(test_run_value(model, 3, (iq_job){0}));
  assert_error(test_run_value(model, dawdling(1), (iq_job){.should_stop = stop_at_once}),
               IQ_CANCELLED, "cancelled");
  iq_model_release(model);
}

TEST(a_helper_survives_a_spoilt_context) {
  iq_model *model = test_load_on("cuda(isolate=1,lanes=4)");
  run_many_at_once(model, FAULTY_STRAYS, "illegal memory access");
  assert_ok(test_run_value(model, 5, (iq_job){0}));
  // One more if the culprit was in a batch at first.
  assert_in_range(test_report(model, 0).restarts, 2, 3);
  iq_model_release(model);
}

TEST(a_helper_survives_a_hung_kernel) {
  iq_model *model = test_load_on("cuda(isolate=1,stall_ms=2000)");
  assert_error(test_run_value(model, dawdling(100), (iq_job){0}), IQ_TIMED_OUT, "stall limit");
  assert_ok(test_run_value(model, 5, (iq_job){0}));
  iq_model_release(model);
}

TEST(a_forked_child_keeps_its_results_and_cannot_run) {
  test_skip_without_fork();
  iq_model *model = test_load_on("cuda");
  assert_ok(test_run_value(model, 1, (iq_job){0}));
  iq_tensor *input =
      test_random_tensor(&(test_random){1}, IQ_I64, TEST_SHAPE(IQ_GPU_LARGE_OUTPUT_BYTES));
  iq_tensor *pinned = NULL;
  ((int64_t *)input->view.data)[IQ_GPU_LARGE_OUTPUT_BYTES / 2] = 7;
  for (int i = 0; i < 2; i++) {
    iq_tensor_drop(&pinned);
    test_run(model, &input, &pinned);
  }
  iq_tensor_release(input);
  pid_t child = fork();
  if (child == 0) {
    bool is_told = strstr(iq_status_message(test_run_value(model, 2, (iq_job){0})), "after a fork");
    iq_model_release(model);
    _exit(!is_told || iq_view_integer(&pinned->view, IQ_GPU_LARGE_OUTPUT_BYTES / 2) != -7);
  }
  int ending = -1;
  assert_int_equal(waitpid(child, &ending, 0), child);
  assert_int_equal(ending, 0);
  iq_tensor_release(pinned);
  assert_ok(test_run_value(model, 3, (iq_job){0}));
  iq_model_release(model);
}

static void submit_again(iq_request *request, void *queue) {
  (void)request;
  static const float image[2 * 8 * 32 * 32];
  iq_input input = {NULL, IQ_F32, 4, (int64_t[]){2, 8, 32, 32}, image};
  iq_status_free(
      iq_queue_submit(queue, &(iq_job){&input, 1, .on_done = submit_again, queue}, NULL));
}

// The whole of a child program, which leaves while cuDNN is loading or running.
static int leave_under_load(double seconds) {
  iq_builder builder = test_builder();
  iq_value *filters =
      test_random_constant(&builder, &(test_random){1}, IQ_F32, TEST_SHAPE(8, 8, 3, 3));
  test_output(&builder, "y",
              iq_emit(&builder, "Conv", test_input(&builder, "x", IQ_F32, TEST_SHAPE(2, 8, 32, 32)),
                      filters));
  iq_queue *queue = NULL;
  assert_ok(iq_queue_create(test_compile(builder.graph, "cuda"), 0, &queue));
  for (size_t i = 0; i < iq_queue_depth(queue); i++) {
    submit_again(NULL, queue);
  }
  test_sleep(seconds);
  return 0;
}

TEST(a_program_may_exit_with_requests_in_flight) {
  test_skip_without_fork();
  char delays[][4] = {"0", ".02", ".1", ".3", ".6"};
  pid_t children[IQ_COUNT_OF(delays)];
  for (size_t i = 0; i < IQ_COUNT_OF(delays); i++) {
    char *arguments[] = {(char[]){"/proc/self/exe"}, delays[i], NULL};
    assert_int_equal(posix_spawn(&children[i], arguments[0], NULL, NULL, arguments, environ), 0);
  }
  for (size_t i = 0; i < IQ_COUNT_OF(delays); i++) {
    int ending = -1;
    assert_int_equal(waitpid(children[i], &ending, 0), children[i]);
    assert_int_equal(ending, 0);
  }
}

TEST(an_index_out_of_range_is_an_error) {
  iq_builder builder = test_builder();
  iq_value *table = test_random_constant(&builder, &(test_random){1}, IQ_F32, TEST_SHAPE(10, 300));
  builder.name = "words";
  test_output(&builder, "y",
              iq_emit(&builder, "Gather", table, test_input(&builder, "x", IQ_I64, TEST_SHAPE(2))));
  iq_model *model = test_compile(builder.graph, "cuda");
  for (int64_t index = 8; index < 14; index++) {
    iq_input input = {NULL, IQ_I64, 1, (int64_t[]){2}, (int64_t[]){0, index % 12}};
    iq_tensor *output = NULL;
    iq_status *status = iq_model_run(model, &(iq_job){&input, 1}, &output);
    bool is_outside = index % 12 >= 10;
    assert_true(!is_outside || strstr(iq_status_message(status), "words"));
    assert_error(status, is_outside ? IQ_INVALID_ARGUMENT : IQ_OK,
                 is_outside ? "range [-10,9]" : "");
    iq_tensor_release(output);
  }
  iq_model_release(model);
  iq_graph_release(builder.graph);
}

// A Loop around an If, which takes 2 from a list that has a positive element, and otherwise applies
// the operator and adds 1.
static iq_graph *build_loop(const char *other_op) {
  iq_graph *branches[2];
  for (int i = 0; i < 2; i++) {
    iq_builder branch = test_builder();
    iq_value *x = test_input(&branch, "x", IQ_F32, TEST_SHAPE(IQ_UNKNOWN));
    test_output(&branch, "y",
                iq_emit(&branch, "Add", i ? iq_emit(&branch, other_op, x) : x,
                        iq_emit_scalar(&branch, IQ_F32, i ? 1 : -2)));
    branches[i] = branch.graph;
  }
  iq_builder body = test_builder();
  test_input(&body, "turn", IQ_I64, (iq_shape){0});
  test_output(&body, "more", test_input(&body, "condition", IQ_BOOL, (iq_shape){0}));
  iq_value *x = test_input(&body, "x", IQ_F32, TEST_SHAPE(IQ_UNKNOWN));
  iq_value *is_positive =
      iq_emit(&body, "Greater", iq_emit(&body, "ReduceMax", x), iq_emit_scalar(&body, IQ_F32, 0));
  test_output(&body, "next",
              iq_emit_with(&body, "If", IQ_VALUES(is_positive, x, x),
                           IQ_ATTRIBUTES(IQ_GRAPH("then_branch", branches[0]),
                                         IQ_GRAPH("else_branch", branches[1]))));
  iq_builder builder = test_builder();
  iq_value *start =
      iq_emit(&builder, "Neg", test_input(&builder, "x", IQ_F32, TEST_SHAPE(IQ_UNKNOWN)));
  iq_value *count = test_input(&builder, "count", IQ_I64, (iq_shape){0});
  iq_value *end =
      iq_emit_with(&builder, "Loop", IQ_VALUES(count, iq_emit_scalar(&builder, IQ_BOOL, 1), start),
                   IQ_ATTRIBUTES(IQ_GRAPH("body", body.graph), IQ_INT("carried_count", 1)));
  test_output(&builder, "y", iq_emit(&builder, "Add", end, start));
  iq_graph_release(body.graph);
  iq_graph_release(branches[0]);
  iq_graph_release(branches[1]);
  return builder.graph;
}

TEST(the_parts_of_control_flow_share_a_lane) {
  iq_graph *graph = build_loop("Neg");
  long earlier = counts->allocations;
  iq_model *models[] = {test_compile(graph, "reference"),
                        test_compile(graph, "cuda(lanes=2,fallback=never)")};
  long weights = counts->allocations;
  long replays = counts->replays;
  // More shapes than a lane keeps, so that bindings pass from one part to another.
  for (int64_t i = 0; i < IQ_GPU_KEPT_SHAPES / 2; i++) {
    test_random random = {(uint64_t)i};
    iq_tensor *inputs[] = {
        test_random_tensor(&random, IQ_F32,
                           TEST_SHAPE(i == 9 ? IQ_GPU_LARGE_OUTPUT_BYTES / 4 : i + 1)),
        test_random_tensor(&random, IQ_I64, (iq_shape){0})};
    *(int64_t *)inputs[1]->view.data = i % 7;
    iq_tensor *outputs[2];
    test_run(models[0], inputs, &outputs[0]);
    test_run(models[1], inputs, &outputs[1]);
    assert_true(iq_shape_equal(&outputs[0]->view.shape, &outputs[1]->view.shape));
    assert_memory_equal(outputs[0]->view.data, outputs[1]->view.data, iq_tensor_bytes(outputs[0]));
    for (int j = 0; j < 2; j++) {
      iq_tensor_release(inputs[j]);
      iq_tensor_release(outputs[j]);
    }
  }
  assert_true(counts->replays > replays);
  // One lane has run, with a buffer on each side.
  assert_int_equal(counts->allocations, weights + 2);
  iq_model_release(models[0]);
  iq_model_release(models[1]);
  iq_graph_release(graph);
  graph = build_loop("Unique");
  assert_error(iq_model_compile(graph, &(iq_model_options){"cuda(fallback=never)"}, models),
               IQ_UNSUPPORTED, "the GPU lacks");
  iq_graph_release(graph);
  assert_int_equal(counts->allocations, earlier);
}

TEST(refusals_name_their_cause) {
  static const char *const ops[][2] = {{"Det", "lacks Det on f32"}, {"NonZero", "fallback=never"}};
  iq_model *model = NULL;
  for (size_t i = 0; i < IQ_COUNT_OF(ops); i++) {
    iq_builder builder = test_builder();
    test_output(&builder, "y",
                iq_emit(&builder, ops[i][0], test_input(&builder, "x", IQ_F32, TEST_SHAPE(4, 4))));
    assert_error(
        iq_model_compile(builder.graph, &(iq_model_options){"cuda(fallback=never)"}, &model),
        IQ_UNSUPPORTED, ops[i][1]);
    iq_graph_release(builder.graph);
  }
  assert_ok(iq_device_check("cuda"));
  assert_error(iq_device_check("cuda(device_id=999)"), IQ_INVALID_ARGUMENT, "the last GPU");
  assert_error(iq_device_check("cuda(library=/no/such.so)"), IQ_NOT_FOUND, "INFERQ_CUDA=ON");
  assert_error(iq_device_check("cuda(library=libm.so.6)"), IQ_NOT_FOUND, "is not the CUDA module");
  assert_error(iq_device_check("cuda(fallback=1)"), IQ_INVALID_ARGUMENT, "auto, needed or never");
  assert_error(iq_device_check("cuda(sessions=2)"), IQ_INVALID_ARGUMENT, "device_id");
}

// The last test, since nothing can use the GPU afterwards.
TEST(without_a_helper_a_spoilt_context_fails_every_request) {
  iq_model *model = test_load_on("cuda");
  assert_error(test_run_value(model, FAULTY_STRAYS, (iq_job){0}), IQ_SYSTEM_ERROR,
               "illegal memory access");
  assert_error(test_run_value(model, 1, (iq_job){0}), IQ_SYSTEM_ERROR, "isolate=1");
  iq_model_release(model);
}

int main(int count, char **arguments) {
  if (count > 1) {
    return leave_under_load(strtod(arguments[1], NULL));
  }
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(repeated_shapes_replay_from_a_bounded_cache),
      cmocka_unit_test(large_results_are_reused_only_once_released),
      cmocka_unit_test(a_lane_returns_memory_after_a_peak),
      cmocka_unit_test(staging_memory_waits_for_lanes_and_is_bounded),
      cmocka_unit_test(large_inputs_go_up_from_their_submissions_copy),
      cmocka_unit_test(an_error_is_its_requests_alone),
      cmocka_unit_test(requests_give_up_while_the_gpu_works),
      cmocka_unit_test(a_helper_survives_a_spoilt_context),
      cmocka_unit_test(a_helper_survives_a_hung_kernel),
      cmocka_unit_test(a_forked_child_keeps_its_results_and_cannot_run),
      cmocka_unit_test(a_program_may_exit_with_requests_in_flight),
      cmocka_unit_test(an_index_out_of_range_is_an_error),
      cmocka_unit_test(the_parts_of_control_flow_share_a_lane),
      cmocka_unit_test(refusals_name_their_cause),
      cmocka_unit_test(without_a_helper_a_spoilt_context_fails_every_request),
  };
  return cmocka_run_group_tests(tests, use_faulty_gpu, NULL);
}
