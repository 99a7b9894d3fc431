// What language bindings do before they run a model: tables, devices, arenas and checked options.
// Each use of `is_inferq` is a difference in docs/onnxruntime.md.
#include <stdlib.h>
#include <string.h>

#include "fixture.h"

static OrtSessionOptions *options;

static int create_options(void **state) {
  succeed(api->CreateSessionOptions(&options));
  return 0;
}

static int release_options(void **state) {
  api->ReleaseSessionOptions(options);
  return 0;
}

static void expect_session_runs(void) {
  OrtSession *runner;
  OrtValue *output = NULL;
  succeed(create_session(options, &runner));
  succeed(api->Run(runner, NULL, input_names, inputs, 2, output_names + 1, 1, &output));
  expect_rows(output, (float[]){4, 5, 6, 1, 2, 3});
  api->ReleaseSession(runner);
}

static void expect_whole(const void *table, size_t size) {
  assert_non_null(table);
  for (size_t i = 0; i < size / sizeof(void *); i++) {
    assert_non_null(((void *const *)table)[i]);
  }
}

// C# makes a delegate of every entry as it starts.
static void the_other_tables_are_whole(void **state) {
  const OrtCompileApi *compiler = api->GetCompileApi();
  expect_whole(compiler, sizeof *compiler);
  expect_whole(api->GetModelEditorApi(), sizeof(OrtModelEditorApi));
  expect_whole(api->GetEpApi(), sizeof(OrtEpApi));
  expect_whole(api->GetInteropApi(), sizeof(OrtInteropApi));
  assert_true((api->GetTrainingApi(ORT_API_VERSION) != NULL) == is_inferq);
  OrtModelCompilationOptions *compiling = NULL;
  fail_with(
      is_inferq ? ORT_NOT_IMPLEMENTED : ORT_OK, is_inferq ? "Compile API" : "",
      compiler->CreateModelCompilationOptionsFromSessionOptions(environment, options, &compiling));
  compiler->ReleaseModelCompilationOptions(compiling);
  OrtGraph *graph = NULL;
  fail_with(is_inferq ? ORT_NOT_IMPLEMENTED : ORT_OK, is_inferq ? "Model Editor API" : "",
            api->GetModelEditorApi()->CreateGraph(&graph));
  api->ReleaseGraph(graph);
}

// The header is too old to name GetExperimentalFunction and GetModelPackageApi.
static void newer_entries_give_no_status_for_a_pointer(void **state) {
  if (strtol(OrtGetApiBase()->GetVersionString() + strlen("1."), NULL, 10) < 32) {
    skip();
  }
  void *const *slots = (void *const *)OrtGetApiBase()->GetApi(32);
  assert_null(((void *(*)(const char *))slots[422])("no such function"));
  expect_whole(((const void *(*)(void))slots[427])(), 9 * sizeof(void *));
}

static void wrong_options_are_refused(void **state) {
  const int levels[] = {-24, 4, 98, 100};
  for (size_t i = 0; i < sizeof levels / sizeof *levels; i++) {
    fail_with(ORT_INVALID_ARGUMENT, "graph_optimization_level is not valid",
              api->SetSessionGraphOptimizationLevel(options, levels[i]));
  }
  succeed(api->SetSessionGraphOptimizationLevel(options, ORT_ENABLE_LAYOUT));
  succeed(api->SetSessionGraphOptimizationLevel(options, ORT_ENABLE_ALL));
  fail_with(ORT_INVALID_ARGUMENT, "execution_mode", api->SetSessionExecutionMode(options, 2));
  succeed(api->SetSessionExecutionMode(options, ORT_PARALLEL));
  fail_with(ORT_INVALID_ARGUMENT, "", api->AddSessionConfigEntry(options, "", "value"));
  OrtSession *refused;
  succeed(api->SetSessionLogSeverityLevel(options, 5));
  fail_with(ORT_FAIL, "log severity level", create_session(options, &refused));
  succeed(api->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL));
  succeed(api->SessionOptionsSetLoadCancellationFlag(options, true));
  fail_with(ORT_MODEL_LOAD_CANCELED, "", create_session(options, &refused));
  succeed(api->SessionOptionsSetLoadCancellationFlag(options, false));
  expect_session_runs();
}

static void an_environment_is_made_from_options(void **state) {
  OrtThreadingOptions *threading;
  succeed(api->CreateThreadingOptions(&threading));
  succeed(api->SetGlobalDenormalAsZero(threading));
  succeed(api->SetGlobalSpinControl(threading, 0));
  fail_with(ORT_INVALID_ARGUMENT, "allow_spinning", api->SetGlobalSpinControl(threading, 2));
  fail_with(ORT_INVALID_ARGUMENT, "", api->SetGlobalIntraOpThreadAffinity(threading, ""));
  OrtEnvCreationOptions wanted = {ORT_API_VERSION, ORT_LOGGING_LEVEL_FATAL, "test",
                                  .threading_options = threading};
  OrtEnv *created = NULL;
  succeed(api->CreateEnvWithOptions(&wanted, &created));
  assert_non_null(created);
  api->ReleaseEnv(created);
  api->ReleaseThreadingOptions(threading);
}

static void arenas_are_checked_and_shared(void **state) {
  OrtArenaCfg *arena;
  const size_t sizes[] = {1 << 20};
  fail_with(ORT_INVALID_ARGUMENT, "", api->CreateArenaCfg(0, 2, -1, -1, &arena));
  fail_with(ORT_INVALID_ARGUMENT, "", api->CreateArenaCfg(0, 0, -2, -1, &arena));
  fail_with(ORT_INVALID_ARGUMENT, "beans",
            api->CreateArenaCfgV2((const char *[]){"beans"}, sizes, 1, &arena));
  succeed(api->CreateArenaCfgV2((const char *[]){"max_mem"}, sizes, 1, &arena));
  api->ReleaseArenaCfg(arena);
  OrtMemoryInfo *memory;
  OrtAllocator *shared;
  succeed(api->CreateArenaCfg(0, -1, -1, -1, &arena));
  succeed(api->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
  succeed(api->CreateAndRegisterAllocator(environment, memory, arena));
  succeed(api->AddSessionConfigEntry(options, "session.use_env_allocators", "1"));
  expect_session_runs();
  succeed(api->UnregisterAllocator(environment, memory));
  fail_with(ORT_INVALID_ARGUMENT, "registered", api->UnregisterAllocator(environment, memory));
  succeed(api->CreateAndRegisterAllocatorV2(environment, "CPUExecutionProvider", memory, arena,
                                            NULL, NULL, 0));
  succeed(api->UnregisterAllocator(environment, memory));
  succeed(api->RegisterAllocator(environment, allocator));
  succeed(api->GetSharedAllocator(environment, memory, &shared));
  assert_ptr_equal(shared, allocator);
  succeed(api->UnregisterAllocator(environment, memory));
  api->ReleaseMemoryInfo(memory);
  api->ReleaseArenaCfg(arena);
}

static size_t count_pairs(const OrtKeyValuePairs *pairs) {
  const char *const *keys;
  const char *const *values;
  size_t count;
  api->GetKeyValuePairs(pairs, &keys, &values, &count);
  for (size_t i = 0; i < count; i++) {
    assert_string_equal(api->GetKeyValue(pairs, keys[i]), values[i]);
  }
  return count;
}

static void pairs_are_edited_and_listed(void **state) {
  OrtKeyValuePairs *pairs;
  api->CreateKeyValuePairs(&pairs);
  api->AddKeyValuePair(pairs, "a", "old");
  api->AddKeyValuePair(pairs, "b", "");
  api->AddKeyValuePair(pairs, "c", "third");
  api->AddKeyValuePair(pairs, "a", "new");
  api->AddKeyValuePair(pairs, "", "ignored");
  api->RemoveKeyValuePair(pairs, "b");
  api->RemoveKeyValuePair(pairs, "absent");
  assert_int_equal(count_pairs(pairs), 2);
  assert_string_equal(api->GetKeyValue(pairs, "a"), "new");
  assert_null(api->GetKeyValue(pairs, "b"));
  api->ReleaseKeyValuePairs(pairs);
  succeed(api->AddSessionConfigEntry(options, "key", "value"));
  succeed(api->GetSessionOptionsConfigEntries(options, &pairs));
  assert_string_equal(api->GetKeyValue(pairs, "key"), "value");
  api->ReleaseKeyValuePairs(pairs);
  succeed(api->AllocatorGetStats(allocator, &pairs));
  assert_int_equal(count_pairs(pairs), 0);
  api->ReleaseKeyValuePairs(pairs);
}

static const OrtEpDevice *find_cpu(void) {
  const OrtEpDevice *const *devices;
  size_t count;
  succeed(api->GetEpDevices(environment, &devices, &count));
  assert_string_equal(api->EpDevice_EpName(devices[0]), "CPUExecutionProvider");
  return devices[0];
}

static void the_cpu_is_described(void **state) {
  const OrtEpDevice *cpu = find_cpu();
  const OrtHardwareDevice *hardware = api->EpDevice_Device(cpu);
  assert_string_equal(api->EpDevice_EpVendor(cpu), is_inferq ? "inferq" : "Microsoft");
  assert_string_equal(api->GetKeyValue(api->EpDevice_EpMetadata(cpu), "version"),
                      OrtGetApiBase()->GetVersionString());
  assert_int_equal(count_pairs(api->EpDevice_EpOptions(cpu)), 0);
  assert_int_equal(count_pairs(api->HardwareDevice_Metadata(hardware)), 0);
  assert_int_equal(api->HardwareDevice_Type(hardware), OrtHardwareDeviceType_CPU);
  assert_int_equal(api->HardwareDevice_DeviceId(hardware), 0);
#ifdef __x86_64__
  bool is_intel = __builtin_cpu_is("intel");
  assert_string_equal(api->HardwareDevice_Vendor(hardware), is_intel ? "Intel" : "AMD");
  assert_int_equal(api->HardwareDevice_VendorId(hardware), is_intel ? 0x8086 : 0x1022);
#endif
  const OrtHardwareDevice *all[64] = {NULL};
  size_t count;
  size_t listings = 0;
  succeed(api->GetNumHardwareDevices(environment, &count));
  succeed(api->GetHardwareDevices(environment, all, sizeof all / sizeof *all));
  for (size_t i = 0; i < count; i++) {
    listings += all[i] == hardware;
  }
  assert_int_equal(listings, 1);
  OrtCompiledModelCompatibility answer;
  succeed(api->GetModelCompatibilityForEpDevices(&cpu, 1, "anything", &answer));
  assert_int_equal(answer, OrtCompiledModelCompatibility_EP_NOT_APPLICABLE);
}

static void the_cpu_is_chosen_by_device(void **state) {
  const OrtEpDevice *cpu = find_cpu();
  fail_with(
      ORT_INVALID_ARGUMENT, "",
      api->SessionOptionsAppendExecutionProvider_V2(options, environment, &cpu, 0, NULL, NULL, 0));
  succeed(
      api->SessionOptionsAppendExecutionProvider_V2(options, environment, &cpu, 1, NULL, NULL, 0));
  expect_session_runs();
}

static void the_cpu_is_chosen_by_policy(void **state) {
  succeed(api->SessionOptionsSetEpSelectionPolicy(options,
                                                  OrtExecutionProviderDevicePolicy_PREFER_NPU));
  expect_session_runs();
  succeed(api->SetEpDynamicOptions(session, (const char *[]){"ep.dynamic.workload_type"},
                                   (const char *[]){"Efficient"}, 1));
}

static void expect_main_memory(const OrtMemoryInfo *memory) {
  OrtMemoryInfoDeviceType type;
  api->MemoryInfoGetDeviceType(memory, &type);
  assert_int_equal(type, OrtMemoryInfoDeviceType_CPU);
  assert_int_equal(api->MemoryInfoGetDeviceMemType(memory), OrtDeviceMemoryType_DEFAULT);
  assert_int_equal(api->MemoryInfoGetVendorId(memory), 0);
}

static void ports_are_in_main_memory(void **state) {
  const OrtMemoryInfo *memories[4];
  const OrtEpDevice *devices[4];
  fail_with(ORT_INVALID_ARGUMENT, "", api->SessionGetMemoryInfoForInputs(session, memories, 1));
  succeed(api->SessionGetMemoryInfoForInputs(session, memories, 2));
  succeed(api->SessionGetMemoryInfoForOutputs(session, memories + 2, 2));
  succeed(api->SessionGetEpDeviceForInputs(session, devices, 2));
  succeed(api->SessionGetEpDeviceForOutputs(session, devices + 2, 2));
  for (size_t i = 0; i < 4; i++) {
    expect_main_memory(memories[i]);
    assert_ptr_equal(devices[i], find_cpu());
  }
  OrtMemoryInfo *created;
  succeed(api->CreateMemoryInfo_V2("Cpu", OrtMemoryInfoDeviceType_CPU, 0, 0,
                                   OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator, &created));
  expect_main_memory(created);
  api->ReleaseMemoryInfo(created);
}

#define WITH_OPTIONS(test) cmocka_unit_test_setup_teardown(test, create_options, release_options)

int main(void) {
  const struct CMUnitTest tests[] = {
      WITH_OPTIONS(the_other_tables_are_whole),
      cmocka_unit_test(newer_entries_give_no_status_for_a_pointer),
      WITH_OPTIONS(wrong_options_are_refused),
      cmocka_unit_test(an_environment_is_made_from_options),
      WITH_OPTIONS(arenas_are_checked_and_shared),
      WITH_OPTIONS(pairs_are_edited_and_listed),
      cmocka_unit_test(the_cpu_is_described),
      WITH_OPTIONS(the_cpu_is_chosen_by_device),
      WITH_OPTIONS(the_cpu_is_chosen_by_policy),
      cmocka_unit_test(ports_are_in_main_memory),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
