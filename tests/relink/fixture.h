// What the tests of behaviour share. They use ONNX Runtime's own header, and run on both libraries.
#ifndef TESTS_RELINK_FIXTURE_H
#define TESTS_RELINK_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <onnxruntime_c_api.h>

#define F32 ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT
#define STRING ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING
#define I64 ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64

extern const OrtApi *api;
extern bool is_inferq;
extern OrtEnv *environment;
extern OrtAllocator *allocator;

// From "rows", f32 [batch,3], and "picks", i64 [2], to "doubled" and "picked", which is
// rows[picks].
extern OrtSession *session;
extern const char *const input_names[2];
extern const char *const output_names[2];

// Rows {1, 2, 3} and {4, 5, 6}, and picks {1, 0}.
extern const OrtValue *inputs[2];

int set_up(void **state);
int tear_down(void **state);
OrtStatus *create_session(const OrtSessionOptions *options, OrtSession **out_session);
const void *get_model(size_t *out_size); // that session's

// From "words", strings [n], and "list", a sequence of f32, to "twice", which is words and words
// again; "rows", the list concatenated; "same", the list; and "maps", each row keyed by 7, 8 and 9.
OrtSession *create_container_session(void);

// From "x", f32 [n] denoted DATA_BATCH, and the scalar "rate" to "y", which is x * rate + offset +
// w. The input "offset", f32 [1], has the default 10. "w", f32 [1], is the external file "w.bin".
OrtStatus *create_default_session(const OrtSessionOptions *options, OrtSession **out_session);

// From "rows", f32 [2,3], to its sum as "scalar" and as "matrix", f32 [1,1].
OrtSession *create_sum_session(void);

// From "x", f32 [n,m], to "same", declared [n,3], and to its Squeeze "narrow", declared [4].
OrtSession *create_declaring_session(void);

// Borrows `data`, which has the size that the shape needs.
OrtValue *make_tensor(ONNXTensorElementDataType type, size_t rank, const int64_t *dims, void *data);

// Each frees or releases what it checks.
#define succeed(call) expect_code((call), ORT_OK, "", __FILE__, __LINE__)
#define fail_with(code, text, call) expect_code((call), (code), (text), __FILE__, __LINE__)
void expect_code(OrtStatus *status, OrtErrorCode code, const char *text, const char *file,
                 int line);
void expect_text(char *text, const char *expected);
void expect_rows(OrtValue *value, const float expected[6]);

#endif
