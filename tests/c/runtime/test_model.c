// Options, the signature, and what a caller is told about bad inputs.
#include <math.h>
#include <stdio.h>

#include "base/sizes.h"
#include "support/support.h"

static iq_model *model;
static float zeros[64];

// "image" is [batch,3,2,2], and "scale", also called "gain", is [batch].
static int set_up(void **state) {
  (void)state;
  iq_builder builder = test_builder();
  iq_value *image = test_input(&builder, "image", IQ_F32, TEST_SHAPE(IQ_UNKNOWN, 3, 2, 2));
  iq_value *scale = test_input(&builder, "scale", IQ_F32, TEST_SHAPE(image->view.shape.dims[0]));
  iq_port *ports = builder.graph->inputs;
  ports[0].dim_names[0] = ports[1].dim_names[0] = "batch";
  assert_true(iq_port_add_name(builder.graph, &ports[1], "gain"));
  test_output(&builder, "y", iq_emit(&builder, "Neg", scale));
  model = test_compile(builder.graph, NULL);
  iq_graph_release(builder.graph);
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  iq_model_release(model);
  return 0;
}

static iq_status *run_job(iq_model *target, iq_job job) {
  iq_tensor *output;
  iq_status *status = iq_model_run(target, &job, &output);
  assert_true((status == NULL) == (output != NULL));
  iq_tensor_release(output);
  return status;
}

#define ARRAY(name, ...)                                                                           \
  ((iq_input){name, IQ_F32, IQ_COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__},     \
              zeros})
#define RUN(...)                                                                                   \
  run_job(model, (iq_job){(iq_input[]){__VA_ARGS__}, IQ_COUNT_OF(((iq_input[]){__VA_ARGS__}))})
#define IMAGE ARRAY("image", 1, 3, 2, 2)
#define SCALE ARRAY("scale", 1)
#define assert_refused(status, text) assert_error(status, IQ_INVALID_ARGUMENT, text)

TEST(the_signature_outlives_the_graph) {
  const iq_graph *signature = iq_model_signature(model);
  const iq_port *image = iq_graph_input(signature, 0);
  assert_null(iq_graph_input(signature, 2));
  assert_string_equal(iq_port_name(iq_graph_output(signature, 0), 0), "y");
  assert_null(iq_port_name(image, 1));
  assert_int_equal(iq_port_rank(image), 4);
  assert_int_equal(iq_port_dim(image, 0), -1);
  assert_int_equal(iq_port_dim(image, 1), 3);
  assert_string_equal(iq_port_dim_name(image, 0), "batch");
  assert_null(iq_port_dim_name(image, IQ_MAX_RANK));
}

TEST(inputs_match_by_any_name_or_by_position) {
  assert_ok(RUN(ARRAY("gain", 1), IMAGE));
  assert_ok(RUN(ARRAY(NULL, 2, 3, 2, 2), ARRAY(NULL, 2)));
  assert_ok(RUN(ARRAY(NULL, 0, 3, 2, 2), (iq_input){"scale", IQ_F32, 1, (int64_t[]){0}, NULL}));
  assert_refused(RUN(IMAGE, ARRAY("size", 1)),
                 "there is no input \"size\"; the model takes \"image\", \"scale\"");
  assert_refused(RUN(IMAGE), "input \"scale\" is missing");
  assert_refused(RUN(SCALE, ARRAY("gain", 1)), "input \"scale\" is given twice");
  assert_refused(RUN(IMAGE, SCALE, ARRAY(NULL, 1)), "3 inputs were given but the model takes 2");
}

TEST(a_wrong_shape_comes_with_a_hint) {
  assert_refused(RUN(ARRAY("image", 1, 2, 2, 3), SCALE),
                 "input \"image\" is [1,2,2,3] but the model takes [batch,3,2,2]; it may need "
                 "channels first");
  assert_refused(RUN(ARRAY("image", 3, 2, 2), SCALE), "; it may need a batch axis");
  assert_refused(RUN(ARRAY("image", 2, 2, 3), SCALE), "channels first and a batch axis");
  assert_refused(RUN(IMAGE, ARRAY("scale", 2)), "must be equal: the model calls both \"batch\"");
  assert_refused(RUN(IMAGE, ARRAY("scale", -1)), "input \"scale\": axis 0 has the size -1");
  assert_refused(RUN(IMAGE, ARRAY("scale", INT64_MAX)), "past the limit");
}

TEST(bad_types_and_pointers_are_named) {
  const int64_t one[] = {1};
  assert_refused(RUN(IMAGE, (iq_input){"scale", IQ_F64, 1, one, zeros}),
                 "input \"scale\" is f64 but the model takes f32");
  assert_refused(RUN(IMAGE, (iq_input){"scale", IQ_TYPE_NONE, 1, one, zeros}), "not a type");
  assert_refused(RUN(IMAGE, (iq_input){"scale", IQ_F32, 1, one, NULL}), "its data is null");
  assert_refused(RUN(IMAGE, (iq_input){"scale", IQ_F32, 1, NULL, zeros}), "its dims are null");
  assert_refused(run_job(model, (iq_job){.timeout = NAN}), "not a number");
}

TEST(misaligned_data_is_copied_or_refused) {
  iq_input inputs[] = {IMAGE, SCALE};
  inputs[1].data = (char *)zeros + 1;
  iq_job job = {inputs, 2};
  assert_refused(run_job(model, job), "input \"scale\": its data is not aligned");
  iq_queue *queue;
  iq_request *request;
  assert_ok(iq_queue_create(model, 0, &queue));
  assert_ok(iq_queue_submit(queue, &job, &request));
  assert_ok(iq_request_wait(request, IQ_FOREVER));
  assert_null(iq_request_status(request));
  iq_request_release(request);
  job.share_inputs = true;
  assert_refused(iq_queue_submit(queue, &job, NULL), "not aligned");
  iq_queue_release(queue);
}

TEST(a_model_may_have_many_inputs) {
  enum {
    COUNT = 100
  };
  iq_builder builder = test_builder();
  iq_input inputs[COUNT];
  iq_value *last = NULL;
  for (int i = 0; i < COUNT; i++) {
    char name[32];
    snprintf(name, sizeof name, "input_%d", i);
    last = test_input(&builder, name, IQ_F32, (iq_shape){0});
    inputs[i] = (iq_input){.type = IQ_F32, .data = zeros};
  }
  test_output(&builder, "y", iq_emit(&builder, "Neg", last));
  iq_model *wide = test_compile(builder.graph, NULL);
  iq_graph_release(builder.graph);
  assert_ok(run_job(wide, (iq_job){inputs, COUNT}));
  assert_refused(run_job(wide, (iq_job){inputs, COUNT - 1}), "\"input_99\" is missing");
  iq_model_release(wide);
}

TEST(options_are_checked_and_applied) {
  iq_builder builder = test_builder();
  iq_value *index = test_input(&builder, "index", IQ_I64, TEST_SHAPE(1));
  test_output(&builder, "y", iq_emit(&builder, "Gather", iq_emit_list(&builder, 7, 8), index));
  iq_model *gather;
  assert_refused(iq_model_compile(builder.graph, &(iq_model_options){.threads = -1}, &gather),
                 "threads is -1");
  assert_refused(iq_model_compile(builder.graph, &(iq_model_options){"abacus"}, &gather), "abacus");
  iq_input past_the_end = {NULL, IQ_I64, 1, (int64_t[]){1}, (int64_t[]){2}};
  for (int lenient = 1; lenient >= 0; lenient--) {
    iq_model_options options = {.gather_zero_out_of_range = lenient};
    assert_ok(iq_model_compile(builder.graph, &options, &gather));
    assert_int_equal(test_code(run_job(gather, (iq_job){&past_the_end, 1})),
                     lenient ? IQ_OK : IQ_INVALID_ARGUMENT);
    iq_model_release(gather);
  }
  iq_graph_release(builder.graph);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_signature_outlives_the_graph),
      cmocka_unit_test(inputs_match_by_any_name_or_by_position),
      cmocka_unit_test(a_wrong_shape_comes_with_a_hint),
      cmocka_unit_test(bad_types_and_pointers_are_named),
      cmocka_unit_test(misaligned_data_is_copied_or_refused),
      cmocka_unit_test(a_model_may_have_many_inputs),
      cmocka_unit_test(options_are_checked_and_applied),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
