// The CUDA device's steps. They bind as the CPU's do, but into launches.
#pragma once

#include "devices/cuda/loader.h"
#include "devices/device.h"
#include "devices/plan/expression.h"
#include "devices/plan/step.h"

// Kernels count in 32 bits.
#define IQ_GPU_MOST_ELEMENTS INT32_MAX

// The libraries are quickest on this alignment.
enum {
  IQ_GPU_ALIGNMENT = 256
};

// One plain part of a model.
typedef struct iq_gpu_program {
  iq_executable executable;
  iq_program plan;
  iq_precision precision;
  void *weights;
  struct iq_gpu_model *model; // which has the lanes
} iq_gpu_program;

static inline iq_precision iq_gpu_precision(const iq_program *program) {
  return IQ_CONTAINER_OF(program, iq_gpu_program, plan)->precision;
}

typedef struct iq_gpu_action {
  iq_place places[IQ_GPU_OPERANDS]; // these become the launch's operands
  iq_gpu_launch launch;
  const iq_node *node; // its step's
  struct iq_gpu_action *next;
} iq_gpu_action;

// Bytes that binding has worked out, and that go up with the inputs of each run.
typedef struct iq_gpu_known {
  const void *data;
  size_t offset;
  size_t bytes;
  struct iq_gpu_known *older;
} iq_gpu_known;

typedef struct iq_gpu_binding {
  iq_binding plan;
  iq_gpu_action *first_action;
  iq_gpu_action **next_action;
  iq_gpu_known *newest_known;
} iq_gpu_binding;

static inline iq_gpu_binding *iq_gpu_binding_of(const iq_binding *binding) {
  return IQ_CONTAINER_OF(binding, iq_gpu_binding, plan);
}

// Two bases follow those of the ports.
static inline size_t iq_gpu_known_base(const iq_graph *graph) {
  return IQ_BASE_PORTS + graph->input_count + graph->output_count;
}

static inline size_t iq_gpu_fault_base(const iq_graph *graph) {
  return iq_gpu_known_base(graph) + 1;
}

static inline size_t iq_gpu_known_bytes(const iq_binding *binding) {
  const iq_gpu_known *newest = iq_gpu_binding_of(binding)->newest_known;
  return newest
             ? (size_t)iq_round_up((int64_t)(newest->offset + newest->bytes), sizeof(iq_gpu_fault))
             : 0;
}

// ---- Compiling ----

extern const iq_target iq_gpu_target;

// Puts an optimized graph in the forms that the steps take.
iq_status *iq_gpu_legalize(iq_graph *graph);

// Whether binding reads the operand on the host, for a shape or for an early value.
bool iq_gpu_use_is_hosts(const iq_program *program, const iq_use *use);

// Whether a constant or an early value has a reader that needs it on the GPU.
bool iq_gpu_reads(const iq_program *program, const iq_value *value);

// Puts the constants in one allocation that all lanes read, and frees the host's copies that
// binding does not need. The caller frees `out_memory`, even on failure.
iq_status *iq_gpu_upload_constants(iq_gpu_access access, iq_program *program, void **out_memory);

// Whether a constant that the GPU holds in this type has two elements in each byte there.
static inline bool iq_gpu_is_packed(const iq_value *value, iq_type stored) {
  return stored != value->view.type && iq_type_size(stored) == 1;
}

// Adds the step that comes first. `constants` has, by value id, where the GPU holds each.
iq_status *iq_gpu_add_opening(iq_program *program, iq_storage *const *constants);

// Null if the typed kernel does not compute the node.
const iq_gpu_typed *iq_gpu_typed_work(const iq_node *node);

// Whether the kernels can compute with the elements, and not only move them.
bool iq_gpu_has_arithmetic(iq_type type);

// ---- Binding. No step is bound for an empty result. ----

iq_bind_function iq_gpu_bind_attention;
iq_bind_function iq_gpu_bind_conv;
iq_bind_function iq_gpu_bind_conv_transpose;
iq_bind_function iq_gpu_bind_dequantize;
iq_bind_function iq_gpu_bind_dynamic_quantize; // also for an empty result
iq_bind_function iq_gpu_bind_find_largest;
iq_bind_function iq_gpu_bind_gather;
iq_bind_function iq_gpu_bind_gather_tuples;
iq_bind_function iq_gpu_bind_integer_conv;
iq_bind_function iq_gpu_bind_integer_matmul;
iq_bind_function iq_gpu_bind_layer_norm;
iq_bind_function iq_gpu_bind_matmul;
iq_bind_function iq_gpu_bind_pad;
iq_bind_function iq_gpu_bind_pool;
iq_bind_function iq_gpu_bind_quantize;
iq_bind_function iq_gpu_bind_reduce;
iq_bind_function iq_gpu_bind_resize;
iq_bind_function iq_gpu_bind_running_sum;
iq_bind_function iq_gpu_bind_scatter;
iq_bind_function iq_gpu_bind_softmax;
iq_bind_function iq_gpu_bind_tile;
iq_bind_function iq_gpu_bind_typed;

// Appends a copy, unless its launch counts nothing.
iq_status *iq_gpu_add(iq_binding *binding, const iq_gpu_action *action);

// The data lasts as long as the binding's shapes.
iq_status *iq_gpu_add_known(iq_binding *binding, const void *data, size_t bytes,
                            iq_place *out_place);

// Fails for a tensor that kernels cannot count through.
iq_status *iq_gpu_check_size(const iq_shape *shape);

// The place of a value that is, or is made, row-major. It is null for a null or an empty one.
iq_status *iq_gpu_read_dense(iq_binding *binding, const iq_value *value, iq_place *out_place);

// The same for a result.
iq_status *iq_gpu_store_dense(iq_binding *binding, const iq_value *value, iq_place *out_place);

// `to` may also be f16 or bf16 where the expression is f32.
iq_status *iq_gpu_add_map(iq_binding *binding, const iq_expression *expression,
                          const iq_strided *to);

// These make one f32 number every element of a tensor, and of a result that they store.
iq_status *iq_gpu_add_filler(iq_binding *binding, float number, const iq_strided *to);
iq_status *iq_gpu_fill(iq_binding *binding, const iq_value *value, float number);

// The same with zeros, for a tensor that is not f32.
iq_status *iq_gpu_add_zeros(iq_binding *binding, const iq_strided *to);

// Starts an action that walks over an expression and `to`, which has its shape. The axes that
// `in_row` flags, unless it is null, make up the rows.
iq_status *iq_gpu_describe_walk(iq_binding *binding, iq_expression expression, const iq_strided *to,
                                const bool *in_row, iq_gpu_action *out_action);

// Makes a dense i16 copy of input `operand` of MatMulInteger or ConvInteger, less its zero point.
// That is a vector with `following` axes after its own, or with 0 it is broadcast as it is.
iq_status *iq_gpu_subtract_zero_point(iq_binding *binding, const iq_node *product, size_t operand,
                                      int following, iq_strided *out_tensor);

// Quantizes and dequantizes a dense tensor in place, by one of an attention's lists or not at all.
iq_status *iq_gpu_add_requantization(iq_binding *binding, const float *numbers,
                                     const iq_strided *tensor);

// Along the last axis. `products` broadcasts to `scores`, and may be the same memory.
iq_status *iq_gpu_add_masked_softmax(iq_binding *binding, const iq_node *attention,
                                     iq_strided products, const iq_strided *scores);

// ---- Products, and what follows them ----

// Nodes after a product or a convolution that a library can do in the same launch.
typedef struct iq_gpu_epilogue {
  const iq_value *last; // that it reaches
  bool clamps;
  float highest;
  iq_place bias;
  iq_place residual;
} iq_gpu_epilogue;

// A bias along `axis`, then maybe a residual, then maybe a clamp from 0 up to `least_highest` or
// more.
iq_gpu_epilogue iq_gpu_find_epilogue(const iq_binding *binding, const iq_value *result, int axis,
                                     float least_highest);

// Stores the epilogue's last value, and lets the step's own result count as stored.
iq_status *iq_gpu_store_epilogue(iq_binding *binding, const iq_value *result,
                                 const iq_gpu_epilogue *epilogue, iq_place *out_place);

// Into how many parts the depth of a lone product is best split.
int iq_gpu_split_k(int64_t rows, int64_t columns, int64_t depth);

// Multiplies two f32 matrices into a step's result, which may be left as parts.
iq_status *iq_gpu_add_layer(iq_binding *binding, const iq_value *result, iq_strided left,
                            iq_strided right, const iq_gpu_epilogue *epilogue);
