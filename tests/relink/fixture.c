#include "fixture.h"

#include <stdlib.h>
#include <string.h>

const OrtApi *api;
bool is_inferq;
OrtEnv *environment;
OrtAllocator *allocator;
OrtSession *session;
const char *const input_names[2] = {"rows", "picks"};
const char *const output_names[2] = {"doubled", "picked"};
const OrtValue *inputs[2];

// Protobuf, for fields below 16 and numbers below 16,384. The numbers are those of onnx.proto.
typedef struct message {
  size_t size;
  char bytes[800];
} message;

static message number(int field, size_t value) {
  return (message){3, {(char)(field << 3), (char)(value | 128), (char)(value >> 7)}};
}

#define JOIN(...) join((message[]){__VA_ARGS__}, sizeof((message[]){__VA_ARGS__}) / sizeof(message))

static message join(const message *parts, size_t count) {
  message whole = {0};
  for (size_t i = 0; i < count; i++) {
    assert_true(whole.size + parts[i].size <= sizeof whole.bytes);
    memcpy(whole.bytes + whole.size, parts[i].bytes, parts[i].size);
    whole.size += parts[i].size;
  }
  return whole;
}

static message nested(int field, message content) {
  message header = number(field, content.size);
  header.bytes[0] |= 2;
  return JOIN(header, content);
}

static message text(int field, const char *characters) {
  message content = {strlen(characters), {0}};
  memcpy(content.bytes, characters, content.size);
  return nested(field, content);
}

static message port(int field, const char *name, int type, message dims) {
  message tensor_type = nested(1, JOIN(number(1, type), nested(2, dims)));
  return nested(field, JOIN(text(1, name), nested(2, tensor_type)));
}

static message node(const char *op, const char *first, const char *second, const char *output) {
  return nested(1, JOIN(text(1, first), text(1, second), text(2, output), text(4, op)));
}

static message make_model(void) {
  message two = nested(1, number(1, 2));
  message three = nested(1, number(1, 3));
  message rows = JOIN(nested(1, text(2, "batch")), three);
  message graph =
      JOIN(node("Add", "rows", "rows", "doubled"), node("Gather", "rows", "picks", "picked"),
           text(2, "the graph"), text(10, "about the graph"), port(11, "rows", F32, rows),
           port(11, "picks", I64, two), port(12, "doubled", F32, rows),
           port(12, "picked", F32, JOIN(two, three)));
  return JOIN(number(1, 8), text(2, "the producer"), text(4, "the domain"), number(5, 7),
              text(6, "about the model"), nested(7, graph), nested(8, number(2, 17)),
              nested(14, JOIN(text(1, "colour"), text(2, "green"))));
}

OrtStatus *create_session(const OrtSessionOptions *options, OrtSession **out_session) {
  message model = make_model();
  return api->CreateSessionFromArray(environment, model.bytes, model.size, options, out_session);
}

const void *get_model(size_t *out_size) {
  static message model;
  model = make_model();
  *out_size = model.size;
  return model.bytes;
}

OrtStatus *create_default_session(const OrtSessionOptions *options, OrtSession **out_session) {
  message any = nested(1, JOIN(text(2, "n"), text(3, "DATA_BATCH")));
  message one_float = JOIN(number(1, 1), number(2, F32));
  message ten = nested(9, (message){4, {0, 0, 0x20, 0x41}});
  message external = JOIN(nested(13, JOIN(text(1, "location"), text(2, "w.bin"))), number(14, 1));
  message graph = JOIN(
      node("Mul", "x", "rate", "a"), node("Add", "a", "offset", "b"), node("Add", "b", "w", "y"),
      text(2, "defaults"), nested(5, JOIN(one_float, text(8, "offset"), ten)),
      nested(5, JOIN(one_float, text(8, "w"), external)), port(11, "x", F32, any),
      port(11, "offset", F32, nested(1, number(1, 1))), port(11, "rate", F32, (message){0}),
      port(12, "y", F32, nested(1, text(2, "n"))));
  message model = JOIN(number(1, 8), nested(7, graph), nested(8, number(2, 17)));
  return api->CreateSessionFromArray(environment, model.bytes, model.size, options, out_session);
}

static message attribute(const char *name, message content, size_t type) {
  // Field 20 takes a tag of two bytes.
  return nested(5, JOIN(text(1, name), content, (message){3, {(char)0xa0, 1, (char)type}}));
}

static message unary(const char *op, const char *input, const char *output, message more) {
  return nested(1, JOIN(text(1, input), text(2, output), text(4, op), more));
}

static message typed_port(int field, const char *name, message type) {
  return nested(field, JOIN(text(1, name), nested(2, type)));
}

OrtSession *create_container_session(void) {
  enum {
    INT = 2,
    INTS = 7
  };
  message any = nested(1, text(2, "n"));
  message floats = nested(1, number(1, F32));
  message list = nested(4, nested(1, floats));
  message maps = nested(4, nested(1, nested(5, JOIN(number(1, I64), nested(2, floats)))));
  message axis = attribute("axis", number(3, 0), INT);
  message labels =
      attribute("classlabels_int64s", JOIN(number(8, 7), number(8, 8), number(8, 9)), INTS);
  message graph =
      JOIN(unary("Concat", "words", "twice", JOIN(text(1, "words"), axis)),
           unary("ConcatFromSequence", "list", "rows", axis),
           unary("Identity", "list", "same", (message){0}),
           unary("ZipMap", "rows", "maps", JOIN(labels, text(7, "ai.onnx.ml"))),
           text(2, "containers"), port(11, "words", STRING, any), typed_port(11, "list", list),
           typed_port(12, "twice", nested(1, number(1, STRING))), typed_port(12, "rows", floats),
           typed_port(12, "same", list), typed_port(12, "maps", maps));
  message model = JOIN(number(1, 8), nested(7, graph), nested(8, number(2, 17)),
                       nested(8, JOIN(text(1, "ai.onnx.ml"), number(2, 1))));
  OrtSessionOptions *options;
  OrtSession *created;
  succeed(api->CreateSessionOptions(&options));
  succeed(api->SetIntraOpNumThreads(options, 2));
  succeed(api->CreateSessionFromArray(environment, model.bytes, model.size, options, &created));
  api->ReleaseSessionOptions(options);
  return created;
}

static OrtSession *open_graph(message graph) {
  message model = JOIN(number(1, 8), nested(7, graph), nested(8, number(2, 17)));
  OrtSession *created;
  succeed(api->CreateSessionFromArray(environment, model.bytes, model.size, NULL, &created));
  return created;
}

OrtSession *create_sum_session(void) {
  message keep = attribute("keepdims", number(3, 0), 2);
  message one = nested(1, number(1, 1));
  message graph =
      JOIN(unary("ReduceSum", "rows", "scalar", keep),
           unary("ReduceSum", "rows", "matrix", (message){0}), text(2, "sums"),
           port(11, "rows", F32, JOIN(nested(1, number(1, 2)), nested(1, number(1, 3)))),
           port(12, "scalar", F32, (message){0}), port(12, "matrix", F32, JOIN(one, one)));
  return open_graph(graph);
}

OrtSession *create_declaring_session(void) {
  message rows = nested(1, text(2, "n"));
  message graph =
      JOIN(unary("Neg", "x", "same", (message){0}), unary("Squeeze", "x", "narrow", (message){0}),
           text(2, "declaring"), port(11, "x", F32, JOIN(rows, nested(1, text(2, "m")))),
           port(12, "same", F32, JOIN(rows, nested(1, number(1, 3)))),
           port(12, "narrow", F32, nested(1, number(1, 4))));
  return open_graph(graph);
}

OrtValue *make_tensor(ONNXTensorElementDataType type, size_t rank, const int64_t *dims,
                      void *data) {
  size_t size = type == F32 ? sizeof(float) : sizeof(int64_t);
  for (size_t axis = 0; axis < rank; axis++) {
    size *= (size_t)dims[axis];
  }
  OrtMemoryInfo *memory;
  OrtValue *value;
  succeed(api->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
  succeed(api->CreateTensorWithDataAsOrtValue(memory, data, size, dims, rank, type, &value));
  api->ReleaseMemoryInfo(memory);
  return value;
}

int set_up(void **state) {
  (void)state;
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  is_inferq = strstr(api->GetBuildInfoString(), "inferq") != NULL;
  // So that a mistake in linking cannot test one library twice.
  assert_string_equal(is_inferq ? "inferq" : "onnxruntime", getenv("EXPECTED_LIBRARY"));
  succeed(api->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "test", &environment));
  succeed(api->DisableTelemetryEvents(environment));
  succeed(api->GetAllocatorWithDefaultOptions(&allocator));
  OrtSessionOptions *options;
  succeed(api->CreateSessionOptions(&options));
  succeed(api->SetIntraOpNumThreads(options, 3));
  succeed(api->AddSessionConfigEntry(options, "session.intra_op.allow_spinning", "0"));
  succeed(create_session(options, &session));
  api->ReleaseSessionOptions(options);
  static float rows[] = {1, 2, 3, 4, 5, 6};
  static int64_t picks[] = {1, 0};
  inputs[0] = make_tensor(F32, 2, (int64_t[]){2, 3}, rows);
  inputs[1] = make_tensor(I64, 1, (int64_t[]){2}, picks);
  return 0;
}

int tear_down(void **state) {
  (void)state;
  api->ReleaseSession(session);
  api->ReleaseEnv(environment);
  api->ReleaseValue((OrtValue *)inputs[0]);
  api->ReleaseValue((OrtValue *)inputs[1]);
  return 0;
}

void expect_code(OrtStatus *status, OrtErrorCode code, const char *text, const char *file,
                 int line) {
  OrtErrorCode actual = status ? api->GetErrorCode(status) : ORT_OK;
  const char *reason = status ? api->GetErrorMessage(status) : "";
  if (actual != code || !strstr(reason, text)) {
    fail_msg("%s:%d: got %d \"%s\", not %d \"%s\"", file, line, actual, reason, code, text);
  }
  api->ReleaseStatus(status);
}

void expect_text(char *text, const char *expected) {
  assert_string_equal(text, expected);
  succeed(api->AllocatorFree(allocator, text));
}

void expect_rows(OrtValue *value, const float expected[6]) {
  ONNXTensorElementDataType type;
  const int64_t *dims;
  size_t rank;
  const void *data;
  succeed(api->GetTensorElementTypeAndShapeDataReference(value, &type, &dims, &rank));
  succeed(api->GetTensorData(value, &data));
  assert_true(type == F32 && rank == 2 && dims[0] == 2 && dims[1] == 3);
  assert_memory_equal(data, expected, 6 * sizeof *expected);
  api->ReleaseValue(value);
}
