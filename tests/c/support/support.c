#include "support.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/os/clock.h"
#include "devices/cpu/cpu.h"

iq_code test_code(iq_status *status) {
  iq_code code = iq_status_code(status);
  iq_status_free(status);
  return code;
}

void test_check(iq_status *status, iq_code code, const char *text, const char *file, int line) {
  bool expected = iq_status_code(status) == code && strstr(iq_status_message(status), text);
  if (!expected) {
    print_error("expected code %d with \"%s\" but got code %d: %s\n", (int)code, text,
                (int)iq_status_code(status), iq_status_message(status));
  }
  iq_status_free(status);
  if (!expected) {
    _fail(file, line);
  }
}

// SplitMix64.
static uint64_t next_random(test_random *random) {
  uint64_t bits = random->state += UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
  return bits ^ bits >> 31;
}

uint64_t test_random_below(test_random *random, uint64_t end) {
  return next_random(random) % end;
}

iq_tensor *test_random_tensor(test_random *random, iq_type type, iq_shape shape) {
  iq_tensor *tensor = NULL;
  assert_ok(iq_tensor_create(type, (size_t)shape.rank, shape.dims, &tensor));
  for (int64_t i = 0; i < iq_shape_count(&shape); i++) {
    uint64_t bits = next_random(random);
    if (iq_type_is_float(type)) {
      iq_store_float(type, iq_tensor_data(tensor), i, (double)(bits >> 40) * 0x1p-23 - 1);
    } else {
      iq_store_integer(type, iq_tensor_data(tensor), i,
                       (int64_t)(type == IQ_BOOL ? bits & 1 : bits));
    }
  }
  return tensor;
}

iq_builder test_builder(void) {
  iq_builder builder = {.graph = iq_graph_create()};
  assert_non_null(builder.graph);
  return builder;
}

iq_value *test_input(iq_builder *builder, const char *name, iq_type type, iq_shape shape) {
  for (int axis = 0; axis < shape.rank; axis++) {
    if (shape.dims[axis] == IQ_UNKNOWN) {
      shape.dims[axis] = iq_graph_new_symbol(builder->graph);
    }
  }
  iq_value *value = iq_graph_add_value(builder->graph);
  assert_non_null(value);
  value->view = (iq_view){type, shape};
  assert_non_null(iq_graph_add_input(builder->graph, value, name));
  return value;
}

iq_value *test_random_constant(iq_builder *builder, test_random *random, iq_type type,
                               iq_shape shape) {
  iq_value *value = iq_graph_add_constant(builder->graph, test_random_tensor(random, type, shape));
  assert_non_null(value);
  return value;
}

void test_output(iq_builder *builder, const char *name, iq_value *value) {
  assert_ok(builder->status);
  assert_non_null(iq_graph_add_output(builder->graph, value, name));
}

iq_model *test_compile(const iq_graph *graph, const char *device) {
  iq_model *model = NULL;
  assert_ok(iq_model_compile(graph, &(iq_model_options){.device = device}, &model));
  return model;
}

iq_program *test_plan(iq_graph *graph) {
  iq_executable *executable = NULL;
  assert_ok(iq_cpu_device.compile(graph, &(iq_setup){&(iq_model_options){0}}, &executable));
  return &((iq_cpu_program *)executable)->plan;
}

iq_input test_as_input(const char *name, const iq_tensor *tensor) {
  return (iq_input){name, iq_tensor_type(tensor), iq_tensor_rank(tensor), iq_tensor_dims(tensor),
                    iq_tensor_data(tensor)};
}

void test_run(iq_model *model, iq_tensor *const *inputs, iq_tensor **out_outputs) {
  size_t count = iq_graph_input_count(iq_model_signature(model));
  iq_input *arrays = calloc(count + 1, sizeof *arrays);
  assert_non_null(arrays);
  for (size_t i = 0; i < count; i++) {
    arrays[i] = test_as_input(NULL, inputs[i]);
  }
  iq_status *status = iq_model_run(model, &(iq_job){arrays, count}, out_outputs);
  free(arrays);
  assert_ok(status);
}

bool test_is_full_size(void) {
  return getenv("INFERQ_STRESS") != NULL;
}

void test_skip_without_fork(void) {
#ifdef IQ_TEST_NO_FORK
  skip();
#endif
}

void test_sleep(double seconds) {
  iq_sleep((int64_t)(seconds * 1e9));
}
