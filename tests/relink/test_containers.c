// Strings, sequences and maps. Each use of `is_inferq` is a difference in docs/onnxruntime.md.
#include <semaphore.h>
#include <string.h>

#include "fixture.h"

static const char *const container_inputs[] = {"words", "list"};
static const char *const container_outputs[] = {"twice", "rows", "same", "maps"};
static float rows[] = {1, 2, 3, 4, 5, 6};

static OrtValue *make_words(void) {
  OrtValue *words;
  succeed(api->CreateTensorAsOrtValue(allocator, (int64_t[]){3}, 1, STRING, &words));
  succeed(api->FillStringTensor(words, (const char *[]){"one", "", "three"}, 3));
  return words;
}

static OrtValue *make_list(void) {
  OrtValue *items[] = {make_tensor(F32, 2, (int64_t[]){1, 3}, rows),
                       make_tensor(F32, 2, (int64_t[]){1, 3}, rows + 3)};
  OrtValue *list;
  succeed(api->CreateValue((const OrtValue *const *)items, 2, ONNX_TYPE_SEQUENCE, &list));
  api->ReleaseValue(items[0]);
  api->ReleaseValue(items[1]);
  return list;
}

static void expect_item(const OrtValue *container, int index, const void *expected, size_t size) {
  OrtValue *item;
  const void *data;
  succeed(api->GetValue(container, index, allocator, &item));
  succeed(api->GetTensorData(item, &data));
  assert_memory_equal(data, expected, size);
  api->ReleaseValue(item);
}

static void expect_container(const OrtValue *value, ONNXType expected_kind) {
  ONNXType kind;
  size_t count;
  int is_tensor;
  succeed(api->GetValueType(value, &kind));
  succeed(api->GetValueCount(value, &count));
  succeed(api->IsTensor(value, &is_tensor));
  assert_true(kind == expected_kind && count == 2 && !is_tensor);
}

static void expect_results(OrtValue *outputs[4]) {
  char text[16];
  size_t length;
  size_t offsets[6];
  succeed(api->GetStringTensorDataLength(outputs[0], &length));
  assert_int_equal(length, sizeof text);
  succeed(api->GetStringTensorContent(outputs[0], text, sizeof text, offsets, 6));
  assert_memory_equal(text, "onethreeonethree", sizeof text);
  assert_memory_equal(offsets, ((size_t[]){0, 3, 3, 8, 11, 11}), sizeof offsets);
  expect_rows(outputs[1], rows);
  expect_container(outputs[2], ONNX_TYPE_SEQUENCE);
  expect_item(outputs[2], 1, rows + 3, 3 * sizeof *rows);
  OrtValue *map;
  expect_container(outputs[3], ONNX_TYPE_SEQUENCE);
  succeed(api->GetValue(outputs[3], 1, allocator, &map));
  api->ReleaseValue(outputs[3]);
  expect_container(map, ONNX_TYPE_MAP);
  expect_item(map, 0, (int64_t[]){7, 8, 9}, 3 * sizeof(int64_t));
  expect_item(map, 1, rows + 3, 3 * sizeof *rows);
  api->ReleaseValue(map);
  api->ReleaseValue(outputs[0]);
  api->ReleaseValue(outputs[2]);
}

static void on_done(void *done, OrtValue **outputs, size_t count, OrtStatus *status) {
  api->ReleaseStatus(status);
  sem_post(done);
}

static void both_kinds_of_run_take_and_give_them(void **state) {
  OrtSession *runner = create_container_session();
  OrtValue *values[] = {make_words(), make_list()};
  OrtValue *outputs[4] = {NULL};
  OrtValue *later[4] = {NULL};
  succeed(api->Run(runner, NULL, container_inputs, (const OrtValue *const *)values, 2,
                   container_outputs, 4, outputs));
  sem_t done;
  sem_init(&done, 0, 0);
  succeed(api->RunAsync(runner, NULL, container_inputs, (const OrtValue *const *)values, 2,
                        container_outputs, 4, later, on_done, &done));
  if (!is_inferq) {
    sem_wait(&done);
  }
  succeed(api->FillStringTensorElement(values[0], "changed", 0));
  api->ReleaseValue(values[0]);
  api->ReleaseValue(values[1]);
  api->ReleaseSession(runner);
  expect_results(outputs);
  expect_results(later);
}

static void ports_describe_what_they_hold(void **state) {
  OrtSession *runner = create_container_session();
  OrtTypeInfo *infos[3];
  const OrtSequenceTypeInfo *sequence;
  const OrtMapTypeInfo *map;
  const OrtTensorTypeAndShapeInfo *tensor;
  ONNXTensorElementDataType key_type;
  ONNXTensorElementDataType value_type;
  succeed(api->SessionGetOutputTypeInfo(runner, 3, &infos[0]));
  succeed(api->CastTypeInfoToTensorInfo(infos[0], &tensor));
  assert_null(tensor);
  succeed(api->CastTypeInfoToSequenceTypeInfo(infos[0], &sequence));
  succeed(api->GetSequenceElementType(sequence, &infos[1]));
  succeed(api->CastTypeInfoToMapTypeInfo(infos[1], &map));
  succeed(api->GetMapKeyType(map, &key_type));
  succeed(api->GetMapValueType(map, &infos[2]));
  succeed(api->CastTypeInfoToTensorInfo(infos[2], &tensor));
  succeed(api->GetTensorElementType(tensor, &value_type));
  assert_true(key_type == I64 && value_type == F32);
  for (size_t i = 0; i < 3; i++) {
    api->ReleaseTypeInfo(infos[i]);
  }
  api->ReleaseSession(runner);
}

static void single_strings_are_read_and_replaced(void **state) {
  OrtValue *words = make_words();
  char *buffer;
  char text[3];
  size_t length;
  succeed(api->GetResizedStringTensorElementBuffer(words, 1, 3, &buffer));
  memcpy(buffer, "a\0b", 3);
  succeed(api->GetStringTensorElementLength(words, 1, &length));
  succeed(api->GetStringTensorElement(words, sizeof text, 1, text));
  assert_true(length == 3 && memcmp(text, "a\0b", 3) == 0);
  succeed(api->GetResizedStringTensorElementBuffer(words, 0, 5, &buffer));
  assert_memory_equal(buffer, "one\0\0", 5);
  succeed(api->GetResizedStringTensorElementBuffer(words, 0, 2, &buffer));
  assert_memory_equal(buffer, "on", 2);
  succeed(api->GetResizedStringTensorElementBuffer(words, 0, 3, &buffer));
  succeed(api->FillStringTensorElement(words, buffer + 1, 0));
  succeed(api->GetStringTensorElement(words, sizeof text, 0, text));
  assert_int_equal(text[0], 'n');
  fail_with(ORT_FAIL, "too small", api->GetStringTensorElement(words, sizeof text, 2, text));
  fail_with(ORT_INVALID_ARGUMENT, "out of bounds", api->FillStringTensorElement(words, "", 3));
  fail_with(ORT_INVALID_ARGUMENT, "", api->FillStringTensor(words, container_inputs, 2));
  void *data;
  fail_with(is_inferq ? ORT_INVALID_ARGUMENT : ORT_OK, "", api->GetTensorMutableData(words, &data));
  api->ReleaseValue(words);
}

// For failures whose code differs between releases of ONNX Runtime.
static OrtErrorCode consume(OrtStatus *status) {
  OrtErrorCode code = status ? api->GetErrorCode(status) : ORT_OK;
  api->ReleaseStatus(status);
  return code;
}

static void the_program_may_supply_the_outputs(void **state) {
  OrtSession *runner = create_container_session();
  OrtValue *values[] = {make_words(), make_list()};
  OrtValue *outputs[4] = {make_words()};
  const OrtValue *const *fed = (const OrtValue *const *)values;
  assert_int_not_equal(
      consume(api->Run(runner, NULL, container_inputs, fed, 2, container_outputs, 4, outputs)),
      ORT_OK);
  api->ReleaseValue(outputs[0]);
  succeed(api->CreateTensorAsOrtValue(allocator, (int64_t[]){6}, 1, STRING, &outputs[0]));
  const OrtValue *supplied = outputs[0];
  succeed(api->Run(runner, NULL, container_inputs, fed, 2, container_outputs, 4, outputs));
  assert_ptr_equal(outputs[0], supplied);
  api->ReleaseValue(values[0]);
  api->ReleaseValue(values[1]);
  api->ReleaseSession(runner);
  expect_results(outputs);
}

// Releases the two.
static OrtStatus *create_value(OrtValue *first, OrtValue *second, ONNXType kind, OrtValue **out) {
  OrtStatus *status = api->CreateValue((const OrtValue *[]){first, second}, 2, kind, out);
  api->ReleaseValue(first);
  api->ReleaseValue(second);
  return status;
}

static OrtValue *make_three(ONNXTensorElementDataType type, void *data) {
  return make_tensor(type, 1, (int64_t[]){3}, data);
}

static void expect_map(OrtValue *map, ONNXTensorElementDataType keys,
                       ONNXTensorElementDataType values) {
  OrtTypeInfo *infos[2];
  const OrtMapTypeInfo *map_info;
  const OrtTensorTypeAndShapeInfo *tensor;
  ONNXTensorElementDataType types[2];
  expect_container(map, ONNX_TYPE_MAP);
  succeed(api->GetTypeInfo(map, &infos[0]));
  succeed(api->CastTypeInfoToMapTypeInfo(infos[0], &map_info));
  succeed(api->GetMapKeyType(map_info, &types[0]));
  succeed(api->GetMapValueType(map_info, &infos[1]));
  succeed(api->CastTypeInfoToTensorInfo(infos[1], &tensor));
  succeed(api->GetTensorElementType(tensor, &types[1]));
  assert_true(types[0] == keys && types[1] == values);
  api->ReleaseTypeInfo(infos[0]);
  api->ReleaseTypeInfo(infos[1]);
  api->ReleaseValue(map);
}

static void maps_are_sorted_and_keep_a_key_s_first_value(void **state) {
  const ONNXTensorElementDataType f64 = ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE;
  int64_t keys[] = {9, -4, 9};
  double reals[] = {0.1, 1e300, 3};
  OrtValue *map;
  succeed(create_value(make_three(I64, keys), make_three(f64, reals), ONNX_TYPE_MAP, &map));
  expect_item(map, 0, (int64_t[]){-4, 9}, 2 * sizeof *keys);
  expect_item(map, 1, (double[]){1e300, 0.1}, 2 * sizeof *reals);
  expect_map(map, I64, f64);
  succeed(create_value(make_words(), make_three(I64, keys), ONNX_TYPE_MAP, &map));
  expect_item(map, 1, (int64_t[]){-4, 9, 9}, sizeof keys);
  expect_map(map, STRING, I64);
  succeed(create_value(make_three(I64, keys), make_words(), ONNX_TYPE_MAP, &map));
  expect_map(map, I64, STRING);
}

static void maps_make_a_sequence(void **state) {
  OrtValue *maps[2];
  OrtValue *list;
  for (size_t i = 0; i < 2; i++) {
    succeed(create_value(make_words(), make_three(F32, rows + 3 * i), ONNX_TYPE_MAP, &maps[i]));
  }
  succeed(create_value(maps[0], maps[1], ONNX_TYPE_SEQUENCE, &list));
  succeed(api->GetValue(list, 1, allocator, &maps[1]));
  api->ReleaseValue(list);
  expect_item(maps[1], 1, (float[]){5, 4, 6}, 3 * sizeof *rows);
  expect_map(maps[1], STRING, F32);
}

static void wrong_containers_are_refused(void **state) {
  OrtValue *value = NULL;
  OrtValue *two = make_tensor(F32, 1, (int64_t[]){2}, rows);
  assert_int_not_equal(consume(create_value(make_words(), two, ONNX_TYPE_MAP, &value)), ORT_OK);
  fail_with(ORT_FAIL, "", create_value(make_three(F32, rows), make_words(), ONNX_TYPE_MAP, &value));
  fail_with(ORT_FAIL, "", create_value(make_list(), make_list(), ONNX_TYPE_SEQUENCE, &value));
  fail_with(ORT_FAIL, "", create_value(make_words(), make_words(), ONNX_TYPE_TENSOR, &value));
  assert_null(value);
}

static void numbers_are_not_taken_for_pointers(void **state) {
  size_t count;
  OrtValue *value = NULL;
  fail_with(ORT_FAIL, "sequence or map", api->GetValueCount(inputs[0], &count));
  fail_with(ORT_FAIL, "", api->CreateValue(inputs, 2, ONNX_TYPE_SEQUENCE, &value));
  fail_with(is_inferq ? ORT_INVALID_ARGUMENT : ORT_OK, "",
            api->CreateTensorWithDataAsOrtValue(allocator->Info(allocator), rows, sizeof rows,
                                                (int64_t[]){0}, 1, STRING, &value));
  api->ReleaseValue(value);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(both_kinds_of_run_take_and_give_them),
      cmocka_unit_test(ports_describe_what_they_hold),
      cmocka_unit_test(single_strings_are_read_and_replaced),
      cmocka_unit_test(the_program_may_supply_the_outputs),
      cmocka_unit_test(maps_are_sorted_and_keep_a_key_s_first_value),
      cmocka_unit_test(maps_make_a_sequence),
      cmocka_unit_test(wrong_containers_are_refused),
      cmocka_unit_test(numbers_are_not_taken_for_pointers),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
