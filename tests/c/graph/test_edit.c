// Building, inspecting and editing graphs through the public header alone.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "inferq.h"

static void expect_success(iq_status *status) {
  assert_string_equal(iq_status_message(status), "");
}

static void expect_error(iq_status *status, const char *part) {
  if (!strstr(iq_status_message(status), part)) {
    fail_msg("\"%s\" does not contain \"%s\"", iq_status_message(status), part);
  }
  iq_status_free(status);
}

static void expect_port(const iq_port *port, iq_type type, iq_partial_shape shape) {
  iq_partial_shape found = iq_value_get_shape(iq_port_get_value(port));
  assert_int_equal(iq_port_type(port), type);
  assert_int_equal(found.rank, shape.rank);
  assert_memory_equal(found.dims, shape.dims, sizeof shape.dims);
}

static iq_value *append_vector(iq_graph *graph, const float *elements, int64_t count) {
  iq_tensor *tensor = NULL;
  iq_value *value = NULL;
  expect_success(iq_tensor_create(IQ_F32, 1, &count, &tensor));
  memcpy(iq_tensor_data(tensor), elements, iq_tensor_bytes(tensor));
  expect_success(iq_graph_append_constant(graph, tensor, &value));
  iq_tensor_release(tensor);
  return value;
}

// y = x + [10, 20, 30], for x of [2,3].
static iq_graph *make_sum(void) {
  iq_graph *graph = NULL;
  iq_value *operands[2];
  iq_value *sum = NULL;
  expect_success(iq_graph_create_empty("sum", &graph));
  expect_success(
      iq_graph_append_input(graph, "x", IQ_F32, &(iq_partial_shape){2, {2, 3}}, &operands[0]));
  operands[1] = append_vector(graph, (const float[]){10, 20, 30}, 3);
  iq_operation add = {"Add", "add", operands, 2, .output_count = 1};
  expect_success(iq_graph_append_node(graph, &add, &sum));
  expect_success(iq_graph_append_output(graph, "y", sum));
  return graph;
}

static iq_graph *make_part(iq_type type, iq_partial_shape shape, const char *op,
                           iq_attribute attribute) {
  iq_graph *graph = NULL;
  iq_value *input = NULL;
  iq_value *output = NULL;
  expect_success(iq_graph_create_empty(NULL, &graph));
  expect_success(iq_graph_append_input(graph, NULL, type, &shape, &input));
  expect_success(
      iq_graph_append_node(graph, &(iq_operation){op, op, &input, 1, &attribute, 1, 1}, &output));
  expect_success(iq_graph_append_output(graph, NULL, output));
  return graph;
}

static void nodes_are_listed_as_built(void **state) {
  (void)state;
  iq_graph *graph = make_sum();
  const iq_node *node = iq_graph_next_node(graph, NULL);
  iq_operation add = iq_node_get_operation(node);
  assert_string_equal(add.op, "Add");
  assert_string_equal(add.name, "add");
  assert_ptr_equal(add.inputs[0], iq_port_get_value(iq_graph_input(graph, 0)));
  assert_null(iq_value_get_constant(add.inputs[0]));
  assert_int_equal(iq_tensor_bytes(iq_value_get_constant(add.inputs[1])), 3 * sizeof(float));
  assert_ptr_equal(iq_node_get_output(node, 0), iq_port_get_value(iq_graph_output(graph, 0)));
  assert_null(iq_node_get_output(node, 1));
  assert_null(iq_graph_next_node(graph, node));
  iq_graph_release(graph);
}

static void a_refused_node_leaves_no_trace(void **state) {
  (void)state;
  iq_graph *graph = make_sum();
  iq_value *operands[] = {iq_port_get_value(iq_graph_input(graph, 0)),
                          append_vector(graph, (const float[]){1, 2}, 2)};
  iq_value *output = NULL;
  iq_operation operation = {"Mul", "bad", operands, 2, .output_count = 1};
  expect_error(iq_graph_append_node(graph, &operation, &output), "cannot be broadcast");
  assert_null(output);
  operation.op = "Frobnicate";
  expect_error(iq_graph_append_node(graph, &operation, &output), "not supported");
  assert_null(iq_graph_next_node(graph, iq_graph_next_node(graph, NULL)));
  assert_non_null(iq_value_get_constant(operands[1]));
  expect_error(iq_graph_append_input(graph, "z", IQ_TYPE_NONE, &(iq_partial_shape){0}, &output),
               "not an element type");
  assert_int_equal(iq_graph_input_count(graph), 1);
  iq_graph_release(graph);
}

static void reshaping_infers_again_or_changes_nothing(void **state) {
  (void)state;
  iq_graph *graph = make_sum();
  iq_graph *copy = NULL;
  expect_success(iq_graph_copy(graph, &copy));
  expect_success(iq_graph_reshape(graph, &(iq_partial_shape){3, {-1, 5, 1}}));
  expect_error(iq_graph_reshape(graph, &(iq_partial_shape){1, {4}}), "node \"add\"");
  expect_error(iq_graph_reshape(graph, &(iq_partial_shape){1, {-2}}), "-1 makes it dynamic");
  expect_error(iq_graph_reshape(graph, &(iq_partial_shape){IQ_MAX_RANK + 1}), "the rank is");
  expect_port(iq_graph_input(graph, 0), IQ_F32, (iq_partial_shape){3, {-1, 5, 1}});
  expect_port(iq_graph_output(graph, 0), IQ_F32, (iq_partial_shape){3, {-1, 5, 3}});
  expect_port(iq_graph_output(copy, 0), IQ_F32, (iq_partial_shape){2, {2, 3}});
  iq_graph_release(graph);
  iq_graph_release(copy);
}

static void attached_parts_run_and_keep_the_labels(void **state) {
  (void)state;
  iq_graph *graph = make_sum();
  iq_graph *front =
      make_part(IQ_U8, (iq_partial_shape){2, {2, 3}}, "Cast",
                (iq_attribute){"to", IQ_ATTRIBUTE_INTS, 1, (const int64_t[]){IQ_F32}});
  iq_graph *back = make_part(IQ_F32, (iq_partial_shape){2, {-1, -1}}, "Transpose",
                             (iq_attribute){"perm", IQ_ATTRIBUTE_INTS, 2, (const int64_t[]){1, 0}});
  iq_port_labels labels = {(const char *[]){"image", "data"}, 2, "parameter", "[N,C]"};
  expect_success(iq_graph_label_input(graph, 0, &labels));
  expect_error(iq_graph_label_output(graph, 1, &labels), "there is no output 1");
  expect_error(iq_graph_attach_back(graph, 0, front), "f32 [2,3] cannot feed an input of u8");
  expect_success(iq_graph_attach_front(graph, 0, front));
  expect_success(iq_graph_attach_back(graph, 0, back));
  iq_graph_release(front);
  iq_graph_release(back);

  labels = iq_port_get_labels(iq_graph_input(graph, 0));
  assert_int_equal(labels.name_count, 2);
  assert_string_equal(labels.names[1], "data");
  assert_string_equal(labels.layout, "[N,C]");
  assert_string_equal(iq_port_name(iq_graph_output(graph, 0), 0), "y");
  expect_port(iq_graph_output(graph, 0), IQ_F32, (iq_partial_shape){2, {3, 2}});

  iq_model *model = NULL;
  iq_tensor *output = NULL;
  iq_input input = {"data", IQ_U8, 2, (const int64_t[]){2, 3}, (const uint8_t[]){1, 2, 3, 4, 5, 6}};
  const float expected[] = {11, 14, 22, 25, 33, 36};
  expect_success(iq_model_compile(graph, NULL, &model));
  expect_success(iq_model_run(model, &(iq_job){.inputs = &input, .input_count = 1}, &output));
  assert_memory_equal(iq_tensor_data(output), expected, sizeof expected);
  iq_tensor_release(output);
  iq_model_release(model);
  iq_graph_release(graph);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(nodes_are_listed_as_built),
      cmocka_unit_test(a_refused_node_leaves_no_trace),
      cmocka_unit_test(reshaping_infers_again_or_changes_nothing),
      cmocka_unit_test(attached_parts_run_and_keep_the_labels),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
