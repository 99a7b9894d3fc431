// Everything but running. Each use of `is_inferq` is a difference in docs/onnxruntime.md.
#include <stdlib.h>
#include <string.h>

#include "fixture.h"

OrtStatus *OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions *options, int use_arena);

static void the_table_is_whole(void **state) {
  assert_ptr_equal(OrtGetApiBase()->GetApi(1), api);
  assert_null(OrtGetApiBase()->GetApi(1000));
  assert_true(strtod(OrtGetApiBase()->GetVersionString() + strlen("1."), NULL) >= ORT_API_VERSION);
  void *slots[sizeof *api / sizeof(void *)];
  memcpy(slots, api, sizeof *api);
  for (size_t i = 0; i < sizeof slots / sizeof *slots; i++) {
    assert_non_null(slots[i]);
  }
  OrtCustomOpDomain *domain = NULL;
  fail_with(is_inferq ? ORT_NOT_IMPLEMENTED : ORT_OK, is_inferq ? "CreateCustomOpDomain" : "",
            api->CreateCustomOpDomain("mine", &domain));
  api->ReleaseCustomOpDomain(domain);
  fail_with(ORT_EP_FAIL, "100%s mine", api->CreateStatus(ORT_EP_FAIL, "100%s mine"));
}

static void every_release_accepts_null(void **state) {
  api->ReleaseEnv(NULL);
  api->ReleaseStatus(NULL);
  api->ReleaseMemoryInfo(NULL);
  api->ReleaseSession(NULL);
  api->ReleaseValue(NULL);
  api->ReleaseRunOptions(NULL);
  api->ReleaseTypeInfo(NULL);
  api->ReleaseTensorTypeAndShapeInfo(NULL);
  api->ReleaseSessionOptions(NULL);
  api->ReleaseModelMetadata(NULL);
  api->ReleaseThreadingOptions(NULL);
  api->ReleaseAllocator(NULL);
  api->ReleaseIoBinding(NULL);
  api->ReleaseArenaCfg(NULL);
  api->ReleaseKeyValuePairs(NULL);
  api->ReleasePrepackedWeightsContainer(NULL);
  size_t count;
  succeed(api->SessionGetInputCount(session, &count));
  assert_int_equal(count, 2);
}

static void loading_fails_with_the_cause(void **state) {
  OrtSession *failed = NULL;
  fail_with(ORT_NO_SUCHFILE, "absent.onnx",
            api->CreateSession(environment, "absent.onnx", NULL, &failed));
  fail_with(ORT_INVALID_PROTOBUF, "",
            api->CreateSessionFromArray(environment, "not a model", 11, NULL, &failed));
  assert_null(failed);
}

// Releases the description.
static void expect_shape(OrtTypeInfo *info, int64_t first_size, const char *first_name) {
  const OrtTensorTypeAndShapeInfo *tensor;
  const OrtMapTypeInfo *map;
  enum ONNXType kind;
  ONNXTensorElementDataType type;
  size_t rank;
  int64_t dims[2];
  const char *names[2];
  succeed(api->GetOnnxTypeFromTypeInfo(info, &kind));
  succeed(api->CastTypeInfoToMapTypeInfo(info, &map));
  succeed(api->CastTypeInfoToTensorInfo(info, &tensor));
  succeed(api->GetTensorElementType(tensor, &type));
  succeed(api->GetDimensionsCount(tensor, &rank));
  succeed(api->GetDimensions(tensor, dims, 2));
  succeed(api->GetSymbolicDimensions(tensor, names, 2));
  assert_true(kind == ONNX_TYPE_TENSOR && !map && type == F32 && rank == 2);
  assert_true(api->TensorTypeAndShape_HasShape(tensor) && dims[0] == first_size && dims[1] == 3);
  assert_string_equal(names[0], first_name);
  assert_string_equal(names[1], "");
  api->ReleaseTypeInfo(info);
}

static void ports_are_described(void **state) {
  size_t count;
  char *name;
  OrtTypeInfo *info;
  succeed(api->SessionGetOutputCount(session, &count));
  assert_int_equal(count, 2);
  succeed(api->SessionGetOverridableInitializerCount(session, &count));
  assert_int_equal(count, 0);
  for (size_t i = 0; i < 2; i++) {
    succeed(api->SessionGetInputName(session, i, allocator, &name));
    expect_text(name, input_names[i]);
    succeed(api->SessionGetOutputName(session, i, allocator, &name));
    expect_text(name, output_names[i]);
  }
  fail_with(ORT_FAIL, "index", api->SessionGetInputName(session, 2, allocator, &name));
  fail_with(ORT_FAIL, "index", api->SessionGetOutputTypeInfo(session, 2, &info));
  succeed(api->SessionGetInputTypeInfo(session, 0, &info));
  expect_shape(info, -1, "batch");
  succeed(api->SessionGetOutputTypeInfo(session, 1, &info));
  expect_shape(info, 2, "");
  succeed(api->GetTypeInfo(inputs[0], &info));
  expect_shape(info, 2, "");
}

static void an_output_has_its_declared_sizes(void **state) {
  OrtSession *declaring = create_declaring_session();
  OrtTypeInfo *info;
  const OrtTensorTypeAndShapeInfo *tensor;
  size_t count;
  succeed(api->SessionGetOutputTypeInfo(declaring, 0, &info));
  expect_shape(info, -1, "n");
  succeed(api->SessionGetOutputTypeInfo(declaring, 1, &info));
  succeed(api->CastTypeInfoToTensorInfo(info, &tensor));
  succeed(api->GetTensorShapeElementCount(tensor, &count));
  assert_int_equal(count, 4);
  api->ReleaseTypeInfo(info);
  api->ReleaseSession(declaring);
}

static void a_shape_can_be_built(void **state) {
  OrtTensorTypeAndShapeInfo *info;
  size_t count;
  succeed(api->CreateTensorTypeAndShapeInfo(&info));
  succeed(api->SetTensorElementType(info, I64));
  succeed(api->SetDimensions(info, (int64_t[]){4, 5}, 2));
  succeed(api->GetTensorShapeElementCount(info, &count));
  assert_int_equal(count, 20);
  succeed(api->SetDimensions(info, (int64_t[]){-1, 5}, 2));
  fail_with(ORT_FAIL, "", api->GetTensorShapeElementCount(info, &count));
  fail_with(ORT_INVALID_ARGUMENT, "", api->SetDimensions(info, (int64_t[]){-2}, 1));
  api->ReleaseTensorTypeAndShapeInfo(info);
}

// Rust's ort does this for every tensor that it makes.
static void sizes_can_be_named(void **state) {
  OrtTensorTypeAndShapeInfo *info;
  const char *names[3];
  int64_t dims[3];
  size_t rank;
  succeed(api->CreateTensorTypeAndShapeInfo(&info));
  succeed(api->SetSymbolicDimensions(info, names, 0));
  succeed(api->SetDimensions(info, (int64_t[]){-1, 5}, 2));
  succeed(api->SetSymbolicDimensions(info, (const char *[]){"batch", ""}, 2));
  succeed(api->SetDimensions(info, (int64_t[]){-1, 6}, 2));
  succeed(api->GetSymbolicDimensions(info, names, 2));
  assert_true(strcmp(names[0], "batch") == 0 && strcmp(names[1], "") == 0);
  succeed(api->SetSymbolicDimensions(info, (const char *[]){"", "", "added"}, 3));
  succeed(api->GetDimensionsCount(info, &rank));
  succeed(api->GetDimensions(info, dims, 3));
  succeed(api->GetSymbolicDimensions(info, names, 3));
  assert_true(rank == 3 && dims[1] == 6 && dims[2] == -1);
  assert_true(strcmp(names[0], "") == 0 && strcmp(names[2], "added") == 0);
  api->ReleaseTensorTypeAndShapeInfo(info);
}

static OrtSessionOptions *create_tuned_options(void) {
  OrtSessionOptions *options;
  succeed(api->CreateSessionOptions(&options));
  succeed(api->SetIntraOpNumThreads(options, 1));
  succeed(api->SetInterOpNumThreads(options, 1));
  succeed(api->SetSessionGraphOptimizationLevel(options, ORT_ENABLE_BASIC));
  succeed(api->SetSessionLogId(options, "tuned"));
  succeed(api->SetSessionLogVerbosityLevel(options, 0));
  succeed(api->EnableMemPattern(options));
  succeed(api->EnableCpuMemArena(options));
  succeed(api->AddFreeDimensionOverride(options, "DATA_BATCH", 1));
  succeed(OrtSessionOptionsAppendExecutionProvider_CPU(options, 1));
  return options;
}

static void a_clone_has_its_own_options(void **state) {
  OrtSessionOptions *options = create_tuned_options();
  OrtSessionOptions *clone;
  succeed(api->AddFreeDimensionOverrideByName(options, "batch", 5));
  succeed(api->AddSessionConfigEntry(options, "key", "old"));
  succeed(api->AddSessionConfigEntry(options, "key", "value"));
  succeed(api->CloneSessionOptions(options, &clone));
  succeed(api->AddSessionConfigEntry(options, "later", "value"));
  api->ReleaseSessionOptions(options);
  char text[6];
  size_t size = 1;
  int has;
  succeed(api->HasSessionConfigEntry(clone, "later", &has));
  assert_false(has);
  fail_with(ORT_INVALID_ARGUMENT, "later", api->GetSessionConfigEntry(clone, "later", text, &size));
  fail_with(ORT_INVALID_ARGUMENT, "", api->GetSessionConfigEntry(clone, "key", text, &size));
  succeed(api->GetSessionConfigEntry(clone, "key", text, &size));
  assert_string_equal(text, "value");
  OrtSession *fixed;
  OrtTypeInfo *info;
  succeed(create_session(clone, &fixed));
  succeed(api->SessionGetInputTypeInfo(fixed, 0, &info));
  api->ReleaseSession(fixed);
  api->ReleaseSessionOptions(clone);
  expect_shape(info, 5, "");
}

static void run_options_read_back(void **state) {
  OrtRunOptions *options;
  const char *tag;
  int severity;
  int verbosity;
  succeed(api->CreateRunOptions(&options));
  succeed(api->RunOptionsSetRunTag(options, "tag"));
  succeed(api->RunOptionsSetRunLogVerbosityLevel(options, 3));
  succeed(api->AddRunConfigEntry(options, "key", "value"));
  succeed(api->RunOptionsGetRunTag(options, &tag));
  succeed(api->RunOptionsGetRunLogSeverityLevel(options, &severity));
  succeed(api->RunOptionsGetRunLogVerbosityLevel(options, &verbosity));
  assert_true(strcmp(tag, "tag") == 0 && severity == -1 && verbosity == 3);
  assert_string_equal(api->GetRunConfigEntry(options, "key"), "value");
  assert_null(api->GetRunConfigEntry(options, "other"));
  api->ReleaseRunOptions(options);
}

static void the_cpu_is_the_last_provider(void **state) {
  char **names;
  int count;
  succeed(api->GetAvailableProviders(&names, &count));
  assert_string_equal(names[count - 1], "CPUExecutionProvider");
  succeed(api->ReleaseAvailableProviders(names, count));
  OrtSessionOptions *options = create_tuned_options();
  fail_with(ORT_INVALID_ARGUMENT, "not supported in this build",
            api->SessionOptionsAppendExecutionProvider(options, "QNN", NULL, NULL, 0));
  api->ReleaseSessionOptions(options);
}

static void inferq_checks_its_entries(void **state) {
  if (!is_inferq) {
    skip();
  }
  OrtSessionOptions *options = create_tuned_options();
  OrtSession *created;
  char *path;
  succeed(api->AddSessionConfigEntry(options, "inferq.precision", "f8"));
  fail_with(ORT_INVALID_ARGUMENT, "f8", create_session(options, &created));
  succeed(api->AddSessionConfigEntry(options, "inferq.precision", "bf16"));
  succeed(api->AddSessionConfigEntry(options, "inferq.device", "abacus"));
  fail_with(ORT_INVALID_ARGUMENT, "abacus", create_session(options, &created));
  succeed(api->AddSessionConfigEntry(options, "inferq.device", "reference"));
  succeed(api->AddSessionConfigEntry(options, "session.gqa_value_layout", "BNHS"));
  fail_with(ORT_NOT_IMPLEMENTED, "gqa_value_layout", create_session(options, &created));
  succeed(api->AddSessionConfigEntry(options, "session.gqa_value_layout", "BNSH"));
  succeed(api->DisablePerSessionThreads(options));
  succeed(create_session(options, &created));
  succeed(api->SessionEndProfiling(created, allocator, &path));
  expect_text(path, "");
  api->ReleaseSession(created);
  api->ReleaseSessionOptions(options);
}

static void metadata_is_read(void **state) {
  OrtModelMetadata *metadata;
  char *text;
  char **keys;
  int64_t number;
  succeed(api->SessionGetModelMetadata(session, &metadata));
  succeed(api->ModelMetadataGetProducerName(metadata, allocator, &text));
  expect_text(text, "the producer");
  succeed(api->ModelMetadataGetGraphName(metadata, allocator, &text));
  expect_text(text, "the graph");
  succeed(api->ModelMetadataGetDomain(metadata, allocator, &text));
  expect_text(text, "the domain");
  succeed(api->ModelMetadataGetDescription(metadata, allocator, &text));
  expect_text(text, "about the model");
  succeed(api->ModelMetadataGetGraphDescription(metadata, allocator, &text));
  expect_text(text, "about the graph");
  succeed(api->ModelMetadataGetVersion(metadata, &number));
  assert_int_equal(number, 7);
  succeed(api->ModelMetadataLookupCustomMetadataMap(metadata, allocator, "colour", &text));
  expect_text(text, "green");
  succeed(api->ModelMetadataLookupCustomMetadataMap(metadata, allocator, "onnx.domain", &text));
  assert_null(text);
  succeed(api->ModelMetadataGetCustomMetadataMapKeys(metadata, allocator, &keys, &number));
  assert_int_equal(number, 1);
  expect_text(keys[0], "colour");
  allocator->Free(allocator, keys);
  api->ReleaseModelMetadata(metadata);
}

static void memory_is_described(void **state) {
  OrtMemoryInfo *plain;
  const OrtMemoryInfo *of_tensor;
  const OrtMemoryInfo *of_allocator;
  succeed(api->CreateMemoryInfo("Cpu", OrtDeviceAllocator, 0, OrtMemTypeDefault, &plain));
  succeed(api->AllocatorGetInfo(allocator, &of_allocator));
  succeed(api->GetTensorMemoryInfo(inputs[0], &of_tensor));
  int difference;
  const char *name;
  OrtAllocatorType type;
  OrtMemType memory_type;
  OrtMemoryInfoDeviceType device;
  succeed(api->CompareMemoryInfo(plain, of_allocator, &difference));
  succeed(api->MemoryInfoGetName(of_tensor, &name));
  succeed(api->MemoryInfoGetType(of_tensor, &type));
  succeed(api->MemoryInfoGetMemType(of_tensor, &memory_type));
  api->MemoryInfoGetDeviceType(of_tensor, &device);
  assert_true(difference == 0 && strcmp(name, "Cpu") == 0 && type == OrtArenaAllocator);
  assert_true(memory_type == OrtMemTypeDefault && device == OrtMemoryInfoDeviceType_CPU);
  OrtAllocator *own;
  void *memory;
  succeed(api->CreateAllocator(session, plain, &own));
  succeed(api->AllocatorAlloc(own, 100, &memory));
  assert_int_equal((uintptr_t)memset(memory, 1, 100) % 64, 0);
  succeed(api->AllocatorFree(own, memory));
  api->ReleaseAllocator(own);
  api->ReleaseMemoryInfo(plain);
  fail_with(ORT_INVALID_ARGUMENT, "",
            api->CreateMemoryInfo("Abacus", OrtDeviceAllocator, 0, OrtMemTypeDefault, &plain));
}

static int live_blocks;

static void *counted_allocate(OrtAllocator *self, size_t size) {
  live_blocks++;
  return malloc(size);
}

static void counted_free(OrtAllocator *self, void *memory) {
  live_blocks--;
  free(memory);
}

static const OrtMemoryInfo *counted_info(const OrtAllocator *self) {
  return allocator->Info(allocator);
}

static void the_program_s_allocator_is_used(void **state) {
  OrtAllocator counted = {1, counted_allocate, counted_free, counted_info};
  OrtValue *created;
  OrtValue *adopted;
  char *name;
  succeed(api->SessionGetInputName(session, 0, &counted, &name));
  succeed(api->CreateTensorAsOrtValue(&counted, (int64_t[]){2, 3}, 2, F32, &created));
  succeed(api->CreateTensorWithDataAndDeleterAsOrtValue(&counted, counted_allocate(&counted, 8), 8,
                                                        NULL, 0, I64, &adopted));
  assert_int_equal(live_blocks, 3);
  succeed(api->AllocatorFree(&counted, name));
  api->ReleaseValue(created);
  api->ReleaseValue(adopted);
  assert_int_equal(live_blocks, 0);
}

static void tensors_are_checked(void **state) {
  OrtValue *value;
  void *data;
  void *element;
  size_t bytes;
  int is_tensor;
  int has_value;
  succeed(api->CreateTensorAsOrtValue(allocator, (int64_t[]){2, 3}, 2, F32, &value));
  succeed(api->IsTensor(value, &is_tensor));
  succeed(api->HasValue(value, &has_value));
  succeed(api->GetTensorSizeInBytes(value, &bytes));
  succeed(api->GetTensorMutableData(value, &data));
  succeed(api->TensorAt(value, (int64_t[]){1, 1}, 2, &element));
  assert_true(is_tensor && has_value && bytes == 24 && element == (float *)data + 4);
  fail_with(ORT_INVALID_ARGUMENT, "", api->TensorAt(value, (int64_t[]){1, 3}, 2, &element));
  fail_with(ORT_INVALID_ARGUMENT, "", api->TensorAt(value, (int64_t[]){1}, 1, &element));
  OrtValue *refused;
  const OrtMemoryInfo *memory = allocator->Info(allocator);
  fail_with(ORT_INVALID_ARGUMENT, "not enough space",
            api->CreateTensorWithDataAsOrtValue(memory, data, 24, &(int64_t){7}, 1, F32, &refused));
  fail_with(
      ORT_INVALID_ARGUMENT, "negative",
      api->CreateTensorWithDataAsOrtValue(memory, data, 24, &(int64_t){-1}, 1, F32, &refused));
  OrtStatus *status = api->CopyTensors(environment, inputs, &value, NULL, 1);
  // ONNX Runtime copies only between the CPU and a provider's memory.
  fail_with(is_inferq ? ORT_OK : ORT_NOT_IMPLEMENTED, "", status);
  assert_true(!is_inferq || ((float *)data)[5] == 6);
  api->ReleaseValue(value);
  succeed(api->CreateTensorAsOrtValue(allocator, (int64_t[]){0, 3}, 2, F32, &value));
  succeed(api->GetTensorSizeInBytes(value, &bytes));
  assert_int_equal(bytes, 0);
  api->ReleaseValue(value);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_table_is_whole),
      cmocka_unit_test(every_release_accepts_null),
      cmocka_unit_test(loading_fails_with_the_cause),
      cmocka_unit_test(ports_are_described),
      cmocka_unit_test(an_output_has_its_declared_sizes),
      cmocka_unit_test(a_shape_can_be_built),
      cmocka_unit_test(sizes_can_be_named),
      cmocka_unit_test(a_clone_has_its_own_options),
      cmocka_unit_test(run_options_read_back),
      cmocka_unit_test(the_cpu_is_the_last_provider),
      cmocka_unit_test(inferq_checks_its_entries),
      cmocka_unit_test(metadata_is_read),
      cmocka_unit_test(memory_is_described),
      cmocka_unit_test(the_program_s_allocator_is_used),
      cmocka_unit_test(tensors_are_checked),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
