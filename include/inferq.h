// inferq: an inference engine for ONNX and OpenVINO IR models, built for many requests in flight.
//
// A function that can fail returns an iq_status: null on success, otherwise an error that the
// caller frees. Any thread may call any function unless its comment says otherwise. Every
// release and free function accepts null.
#ifndef INFERQ_H
#define INFERQ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __GNUC__
#define IQ_API __attribute__((visibility("default")))
#else
#define IQ_API
#endif
#define IQ_VERSION "0.1.0"

// The most axes that a tensor may have.
#define IQ_MAX_RANK 8

// A timeout that never expires.
#define IQ_FOREVER (-1.0)

// ---- Process ----

IQ_API const char *iq_version(void);

// The kernels in use, such as "avx512". INFERQ_ISA selects a lower set.
IQ_API const char *iq_instruction_set(void);

// The size of the process's one worker pool.
IQ_API int iq_thread_count(void);

// The bytes held for weights, inputs, intermediate tensors and results, in blocks above 32 KiB.
IQ_API size_t iq_memory_held(void);

// A load or a request that would take that past the limit fails with IQ_OUT_OF_MEMORY. Setting 0
// restores the default: INFERQ_MEMORY_LIMIT, or else the memory of the machine or the cgroup.
IQ_API size_t iq_memory_limit(void);
IQ_API void iq_memory_set_limit(size_t bytes);

// ---- Errors ----

typedef struct iq_status iq_status;

typedef enum iq_code {
  IQ_OK,
  IQ_INVALID_ARGUMENT, // an input or option is wrong
  IQ_NOT_FOUND,        // a file is missing or cannot be read
  IQ_INVALID_MODEL,    // a file is not a model, is damaged or contradicts itself
  IQ_UNSUPPORTED,      // a valid model needs something that inferq lacks
  IQ_OUT_OF_MEMORY,
  IQ_QUEUE_FULL,
  IQ_TIMED_OUT,
  IQ_CANCELLED,
  IQ_WOULD_DEADLOCK, // a callback waited for something that needs it to return
  IQ_SYSTEM_ERROR,
} iq_code;

IQ_API iq_code iq_status_code(const iq_status *status);

// Valid until the status is freed. Empty for null.
IQ_API const char *iq_status_message(const iq_status *status);

IQ_API void iq_status_free(iq_status *status);

// ---- Tensors ----

// The numbers are ONNX's.
typedef enum iq_type {
  IQ_TYPE_NONE = 0,
  IQ_F32 = 1,
  IQ_U8 = 2,
  IQ_I8 = 3,
  IQ_U16 = 4,
  IQ_I16 = 5,
  IQ_I32 = 6,
  IQ_I64 = 7,
  IQ_TEXT = 8, // each element is an iq_tensor *: a list of u8, or null for the empty string
  IQ_BOOL = 9,
  IQ_F16 = 10,
  IQ_F64 = 11,
  IQ_U32 = 12,
  IQ_U64 = 13,
  IQ_BF16 = 16,

  // Each of these takes the low bits of a byte of its own.
  IQ_F8E4M3FN = 17,
  IQ_F8E4M3FNUZ = 18,
  IQ_F8E5M2 = 19,
  IQ_F8E5M2FNUZ = 20,
  IQ_U4 = 21,
  IQ_I4 = 22,
  IQ_F4E2M1 = 23,
  IQ_F8E8M0 = 24,
  IQ_U2 = 25,
  IQ_I2 = 26,
  IQ_F6E2M3 = 27,
  IQ_F6E3M2 = 28,

  // Added to a type, as in IQ_SEQUENCE | IQ_F32, each gives a list whose elements are iq_tensor *.
  IQ_MAP = 0x100, // two: keys of the type, and as many f32 values
  IQ_SEQUENCE = 0x200,
  IQ_OPTIONAL = 0x400, // none or one
} iq_type;

// Such as "f32".
IQ_API const char *iq_type_name(iq_type type);

// Bytes per element, or 0 for a number that is not a type.
IQ_API size_t iq_type_size(iq_type type);

// Whether the elements are iq_tensor *. A tensor owns one reference to each, and starts with nulls.
IQ_API bool iq_type_holds_tensors(iq_type type);

// A row-major array that owns its memory. Results are never overwritten by the library.
typedef struct iq_tensor iq_tensor;

// The elements start undefined.
IQ_API iq_status *iq_tensor_create(iq_type type, size_t rank, const int64_t *dims,
                                   iq_tensor **out_tensor);
// An IQ_TEXT tensor with a copy of `sizes[i]` bytes from `strings[i]` as each element. This is
// quicker than creating them one by one, since short strings share blocks of memory.
IQ_API iq_status *iq_tensor_create_text(size_t rank, const int64_t *dims,
                                        const char *const *strings, const size_t *sizes,
                                        iq_tensor **out_tensor);
IQ_API iq_status *iq_tensor_read_npy(const char *path, iq_tensor **out_tensor);
IQ_API iq_status *iq_tensor_write_npy(const iq_tensor *tensor, const char *path);
IQ_API iq_tensor *iq_tensor_retain(iq_tensor *tensor);
IQ_API void iq_tensor_release(iq_tensor *tensor);

IQ_API iq_type iq_tensor_type(const iq_tensor *tensor);
IQ_API size_t iq_tensor_rank(const iq_tensor *tensor);
IQ_API const int64_t *iq_tensor_dims(const iq_tensor *tensor);
IQ_API size_t iq_tensor_bytes(const iq_tensor *tensor);
IQ_API void *iq_tensor_data(const iq_tensor *tensor);

// ---- Graphs: a model as read, before it is compiled ----

// A graph may be read from several threads at once, but edited by only one.
typedef struct iq_graph iq_graph;

// An input or output. It lives until its graph is edited or released.
typedef struct iq_port iq_port;

// Where a model comes from. The format is recognised by content.
typedef struct iq_source {
  const char *path; // with `bytes`, only a label for errors; may then be null
  const void *bytes;
  size_t size;
  // An IR's .bin, or the folder of an ONNX model's external data. By default both are beside
  // `path`.
  const char *weights_path;
  const void *weights; // IR only
  size_t weights_size;
  // The caller keeps `bytes` unchanged for as long as it submits or runs jobs, so that a model with
  // default inputs needs no copy of them.
  bool keeps_bytes;
} iq_source;

// Nothing refers to the source once this returns.
IQ_API iq_status *iq_graph_read(const iq_source *source, iq_graph **out_graph);
IQ_API void iq_graph_release(iq_graph *graph);

IQ_API const char *iq_graph_name(const iq_graph *graph);
IQ_API size_t iq_graph_input_count(const iq_graph *graph);
IQ_API size_t iq_graph_output_count(const iq_graph *graph);

// Null past the end.
IQ_API const iq_port *iq_graph_input(const iq_graph *graph, size_t index);
IQ_API const iq_port *iq_graph_output(const iq_graph *graph, size_t index);

// The file's own key and value pairs. False past the end.
IQ_API bool iq_graph_metadata(const iq_graph *graph, size_t index, const char **out_key,
                              const char **out_value);

// A port has any number of names, the main one first. Null past the end.
IQ_API const char *iq_port_name(const iq_port *port, size_t index);
IQ_API iq_type iq_port_type(const iq_port *port);

// -1 where the model does not fix the rank or the size.
IQ_API int iq_port_rank(const iq_port *port);
IQ_API int64_t iq_port_dim(const iq_port *port, int axis);

// The model's name for a dynamic size, such as "batch", or null.
IQ_API const char *iq_port_dim_name(const iq_port *port, int axis);

// ONNX's denotation of an axis, such as "DATA_BATCH", or null.
IQ_API const char *iq_port_dim_denotation(const iq_port *port, int axis);

// An axis of an output as the file declares it: a size or -1, and a name or null. False past
// the end. Exporters often declare stale sizes, so the functions above give the inferred ones.
IQ_API bool iq_port_declared_dim(const iq_port *port, int axis, int64_t *out_size,
                                 const char **out_name);

// ---- Looking into a graph ----

// Both live until their graph is released, reshaped or given a front or a back.
typedef struct iq_node iq_node;
typedef struct iq_value iq_value; // a graph's input, a constant or a node's output

typedef enum iq_attribute_kind {
  IQ_ATTRIBUTE_INTS, // a single integer is a list of one
  IQ_ATTRIBUTE_FLOATS,
  IQ_ATTRIBUTE_STRING,
  IQ_ATTRIBUTE_STRINGS,
  IQ_ATTRIBUTE_GRAPH, // of an If or a Loop; read-only
} iq_attribute_kind;

typedef struct iq_attribute {
  const char *name;
  iq_attribute_kind kind;
  size_t count;     // unused for a string or a graph
  const void *data; // int64_t, float, a terminated string, pointers to such, or an iq_graph
} iq_attribute;

// One application of an ONNX operator, in the form that the latest opset gives it.
typedef struct iq_operation {
  const char *op; // such as "Conv"
  const char *name;
  iq_value *const *inputs; // null where an optional one is left out
  size_t input_count;
  const iq_attribute *attributes;
  size_t attribute_count;
  size_t output_count;
} iq_operation;

typedef struct iq_partial_shape {
  int rank; // -1, here and in `dims`, where it is not fixed
  int64_t dims[IQ_MAX_RANK];
} iq_partial_shape;

// What a port is called. Only `names` matter to running.
typedef struct iq_port_labels {
  const char *const *names;
  size_t name_count;
  const char *node_name; // of OpenVINO's Parameter or Result node; may be null
  const char *layout;    // such as "[N,C,H,W]"; may be null
} iq_port_labels;

// Nodes come in an order in which they can run. Null gives the first, and follows the last.
IQ_API const iq_node *iq_graph_next_node(const iq_graph *graph, const iq_node *node);

// What these return belongs to the graph.
IQ_API iq_operation iq_node_get_operation(const iq_node *node);
IQ_API iq_value *iq_node_get_output(const iq_node *node, size_t index); // null past the end
IQ_API iq_value *iq_port_get_value(const iq_port *port);
IQ_API iq_port_labels iq_port_get_labels(const iq_port *port);
IQ_API iq_type iq_value_get_type(const iq_value *value);
IQ_API iq_partial_shape iq_value_get_shape(const iq_value *value);
IQ_API iq_tensor *iq_value_get_constant(const iq_value *value); // null unless it is one; read-only

// ---- Building and editing a graph ----
//
// Arguments are copied, and values must be the graph's own. After a failure the graph means what it
// meant before.

IQ_API iq_status *iq_graph_create_empty(const char *name, iq_graph **out_graph);

// The copy shares the constants' memory.
IQ_API iq_status *iq_graph_copy(const iq_graph *graph, iq_graph **out_copy);

// A port's name may be null.
IQ_API iq_status *iq_graph_append_input(iq_graph *graph, const char *name, iq_type type,
                                        const iq_partial_shape *shape, iq_value **out_value);
IQ_API iq_status *iq_graph_append_output(iq_graph *graph, const char *name, iq_value *value);

// Retains the tensor, whose elements must not change afterwards.
IQ_API iq_status *iq_graph_append_constant(iq_graph *graph, iq_tensor *tensor,
                                           iq_value **out_value);

// Checks the operation and infers its outputs. An operator that is a composition of others, such as
// Gemm, becomes several nodes.
IQ_API iq_status *iq_graph_append_node(iq_graph *graph, const iq_operation *operation,
                                       iq_value **out_outputs);

// Replaces all the labels of a port.
IQ_API iq_status *iq_graph_label_input(iq_graph *graph, size_t index, const iq_port_labels *labels);
IQ_API iq_status *iq_graph_label_output(iq_graph *graph, size_t index,
                                        const iq_port_labels *labels);

// Takes one shape for each input and infers every other shape again. Constant targets of Reshape
// nodes stay, except the first size of one that gives a vector or the left matrix of a MatMul.
IQ_API iq_status *iq_graph_reshape(iq_graph *graph, const iq_partial_shape *shapes);

// Put the nodes of `part`, a graph with one input and one output, in front of an input or behind an
// output. The port keeps its position and labels, and takes its type and shape from the new nodes.
IQ_API iq_status *iq_graph_attach_front(iq_graph *graph, size_t index, const iq_graph *part);
IQ_API iq_status *iq_graph_attach_back(iq_graph *graph, size_t index, const iq_graph *part);

// ---- Models: compiled, immutable and shared by all threads ----

typedef struct iq_model iq_model;

typedef enum iq_precision {
  IQ_PRECISION_F32,
  IQ_PRECISION_BF16, // products round their operands to bf16 where the device gains by it
  IQ_PRECISION_TF32, // the same for these two on CUDA; on the CPU they mean the next
  IQ_PRECISION_F16,
  IQ_PRECISION_I16, // scaled 16-bit integers where the CPU gains by them; f16 on CUDA
} iq_precision;

// The names are "f32", "bf16", "tf32", "f16" and "i16". Null for any other number.
IQ_API const char *iq_precision_name(iq_precision precision);
IQ_API iq_status *iq_precision_parse(const char *name, iq_precision *out_precision);

// Zeroed options are the defaults, and so is null.
typedef struct iq_model_options {
  const char *device; // "cpu"; others such as "cuda,cpu"; or "reference", which tests use
  iq_precision precision;
  int threads;                   // the most threads that one request is split over; 0 for all
  bool gather_zero_out_of_range; // OpenVINO's meaning; ONNX's is an error
  iq_type kv_cache_type;         // IQ_F16 or IQ_U8 to round the keys and values that a state holds
  // If not 0, matrix multiplications with quantized weights may round their activations to int8,
  // with a scale for each group of at most this many.
  int activation_group;
  bool keeps_f32; // otherwise the environment's INFERQ_PRECISION replaces IQ_PRECISION_F32
} iq_model_options;

IQ_API iq_status *iq_model_load(const iq_source *source, const iq_model_options *options,
                                iq_model **out_model);

// The graph is unchanged, and later edits to it do not reach the model. Providers and isolated
// devices read a model's source, so they need iq_model_load.
IQ_API iq_status *iq_model_compile(const iq_graph *graph, const iq_model_options *options,
                                   iq_model **out_model);

// Queues and requests keep their model alive, so they may be released in any order.
IQ_API iq_model *iq_model_retain(iq_model *model);
IQ_API void iq_model_release(iq_model *model);

// The model's ports and metadata, as a graph without nodes that lives as long as the model.
IQ_API const iq_graph *iq_model_signature(const iq_model *model);

// What the precision that was asked for means on this CPU. For other devices, the one asked for.
IQ_API iq_precision iq_model_precision(const iq_model *model);

// The inputs that have default values, which a job may feed by name. They are not in the signature,
// and only a model from iq_model_load has any. Null past the end.
IQ_API size_t iq_model_default_input_count(const iq_model *model);
IQ_API const iq_port *iq_model_default_input(const iq_model *model, size_t index);

// ---- Devices: docs/devices.md has their names and settings ----

// The devices that inferq knows of, usable here or not. Null past the end.
IQ_API const char *iq_device_name(size_t index);

// Loads and runs a tiny model. The error says why the device cannot be used.
IQ_API iq_status *iq_device_check(const char *device);

// Folders of Python packages, parted as in PATH, to search for ONNX Runtime and NVIDIA's wheels.
IQ_API iq_status *iq_device_set_package_path(const char *folders);

// One of the devices that a model was loaded on.
typedef struct iq_device_report {
  const char *name;  // as it was given; lives as long as the model
  int lanes;         // 0 where requests run on the pool's workers
  int helper;        // the id of its helper process, or 0 while there is none
  uint64_t runs;     // that have ended
  uint64_t restarts; // of the helper
  uint64_t requests; // in those runs; more than one for a run that joined several
  int batch;         // the most requests that a run joins
  // Why `batch` is 1 although the device would join requests, or null. Lives as long as the model.
  const char *batch_obstacle;
} iq_device_report;

// False past the end.
IQ_API bool iq_model_device(const iq_model *model, size_t index, iq_device_report *out_report);

// ---- Running ----

typedef struct iq_queue iq_queue;
typedef struct iq_request iq_request;

// While set, a token cancels every run that carries it. Runs keep it alive.
typedef struct iq_token iq_token;

IQ_API iq_status *iq_token_create(iq_token **out_token);
IQ_API void iq_token_set(iq_token *token, bool cancelled);
IQ_API void iq_token_release(iq_token *token);

// The caller's row-major array, aligned for its type.
typedef struct iq_input {
  const char *name; // null for the model's input at the same position
  iq_type type;
  size_t rank;
  const int64_t *dims;
  const void *data;
} iq_input;

// The caller's row-major memory for an output, whose type and shape it must have. It may be the
// memory of an input. After a failed run its contents are undefined, unless it is.
typedef struct iq_output {
  iq_type type; // IQ_TYPE_NONE for a new tensor, as usual
  size_t rank;
  const int64_t *dims;
  void *data;
} iq_output;

// One sequence's variables, such as its KV cache: inputs that a job leaves out, and that its
// outputs renew if it succeeds. While a run has a state, other runs and the functions that read or
// change its values fail. It is free again before the callback.
typedef struct iq_state iq_state;

typedef struct iq_state_pair {
  const char *input;
  const char *output; // null for an input that only iq_state_set changes
} iq_state_pair;

// Without pairs, it holds an IR's variables, or else the inputs named "past...", which the outputs
// named "present..." renew. It keeps its model alive, and a run keeps its state alive.
IQ_API iq_status *iq_state_create(iq_model *model, const iq_state_pair *pairs, size_t pair_count,
                                  iq_state **out_state);
IQ_API void iq_state_release(iq_state *state);

// Unsets every variable, and returns its memory.
IQ_API iq_status *iq_state_reset(iq_state *state);

// The copy goes its own way from here. It shares the memory of the values so far.
IQ_API iq_status *iq_state_copy(iq_state *state, iq_state **out_copy);

// A variable has the name of its input. Null past the end.
IQ_API size_t iq_state_count(const iq_state *state);
IQ_API const char *iq_state_name(const iq_state *state, size_t index);
IQ_API iq_status *iq_state_find(const iq_state *state, const char *name, size_t *out_index);

// These take positions among the model's ports.
IQ_API bool iq_state_holds_input(const iq_state *state, size_t input);
IQ_API bool iq_state_takes_output(const iq_state *state, size_t output);

// Both copy. The value's name is not read, and a null value unsets the variable.
IQ_API iq_status *iq_state_get(iq_state *state, size_t index, iq_tensor **out_tensor);
IQ_API iq_status *iq_state_set(iq_state *state, size_t index, const iq_input *value);

// Runs on a worker thread, so it should be brief. `request` is borrowed for the call. The callback
// may submit again: its slot is kept for that, and is free for other threads once it returns.
typedef void iq_callback(iq_request *request, void *user_data);

// Called about every 25 ms during a long blocking run, on the caller's thread. True cancels the
// run. It may call any function of the library.
typedef bool iq_poll(void *user_data);

// A waiting request starts before any of a lower priority. A running one is never set aside.
typedef enum iq_priority {
  IQ_PRIORITY_LOW = -1,
  IQ_PRIORITY_NORMAL,
  IQ_PRIORITY_HIGH,
} iq_priority;

typedef struct iq_job {
  const iq_input *inputs;
  size_t input_count;
  bool share_inputs; // submit does not copy; the data must stay until the request is done
  double timeout;    // seconds from submission until the run is given up; 0 for no limit
  iq_token *token;
  iq_callback *on_done; // ignored by iq_model_run
  void *user_data;
  iq_priority priority; // ignored by iq_model_run
  iq_poll *should_stop; // ignored by queues; may be null
  iq_state *state;      // may be null; inputs without names then count only those that it lacks
  // Null, or one for each output of the model. The memory must stay until the run is done, and an
  // input that is the same array is never copied.
  const iq_output *outputs;
} iq_job;

// Runs on the calling thread, helped by idle workers, and reads the inputs in place.
// `out_outputs` has room for every output of the model; the caller releases each. One that goes
// to the job's state or to its memory is null, here and in a request.
IQ_API iq_status *iq_model_run(iq_model *model, const iq_job *job, iq_tensor **out_outputs);

// The model that runs this job, which the caller releases: the same one, or a variant whose inputs
// are followed by the default inputs that the job feeds. Only the inputs' names are read. The first
// call, run or submission that needs a variant compiles it.
IQ_API iq_status *iq_model_variant(iq_model *model, const iq_job *job, iq_model **out_variant);

// `depth` bounds the requests outstanding; 0 chooses what keeps the machine full.
IQ_API iq_status *iq_queue_create(iq_model *model, size_t depth, iq_queue **out_queue);

// Does not wait: outstanding requests still complete.
IQ_API void iq_queue_release(iq_queue *queue);
IQ_API size_t iq_queue_depth(const iq_queue *queue);

// Queues one run, waiting only while the queue is full and no longer than the job's timeout. On
// success `on_done` is called exactly once, never from inside this call; on failure, never.
// `out_request` may be null; otherwise the caller releases it.
IQ_API iq_status *iq_queue_submit(iq_queue *queue, const iq_job *job, iq_request **out_request);

// The same, but fails with IQ_QUEUE_FULL where iq_queue_submit would wait.
IQ_API iq_status *iq_queue_try_submit(iq_queue *queue, const iq_job *job, iq_request **out_request);

// Waits until nothing is outstanding and every callback has returned, or fails with IQ_TIMED_OUT.
IQ_API iq_status *iq_queue_wait_all(iq_queue *queue, double timeout);

// A descriptor for an event loop, owned by the queue. It becomes readable when a request is done;
// reading its eight-byte count clears it.
// On Windows it is the HANDLE of an auto-reset event, which LongToHandle gives back.
IQ_API iq_status *iq_queue_descriptor(iq_queue *queue, int *out_descriptor);

IQ_API iq_request *iq_request_retain(iq_request *request);
IQ_API void iq_request_release(iq_request *request);

// Waits until the request is done and its callback has returned, or fails with IQ_TIMED_OUT.
// The run's own error is in iq_request_status.
IQ_API iq_status *iq_request_wait(iq_request *request, double timeout);

// The same for the first of several requests, of any queues.
IQ_API iq_status *iq_request_wait_any(iq_request *const *requests, size_t count, double timeout,
                                      size_t *out_index);
IQ_API bool iq_request_is_done(const iq_request *request);

// The request completes with IQ_CANCELLED, unless it finishes first.
IQ_API void iq_request_cancel(iq_request *request);

// These four are valid inside the callback and after the request is done. The status and the
// outputs belong to the request; retain an output to keep it longer.
IQ_API const iq_status *iq_request_status(const iq_request *request);
IQ_API iq_tensor *iq_request_output(const iq_request *request, size_t index);
IQ_API double iq_request_queue_seconds(const iq_request *request);
IQ_API double iq_request_run_seconds(const iq_request *request);

// For a callback: whether another call of the same function follows at once, for a request that ran
// in lockstep with this one. A callback that wakes another thread can leave that to the last call.
IQ_API bool iq_callback_has_follower(void);

// ---- Watching a running program ----

// Of the newest runs of the last minute. NaN if there were none.
typedef struct iq_percentiles {
  double p50;
  double p90;
  double p99;
  double max;
} iq_percentiles;

// Counts and totals run from the model's loading, over all its queues and blocking calls.
typedef struct iq_statistics {
  uint64_t succeeded;
  uint64_t failed;
  uint64_t timed_out;
  uint64_t cancelled;
  uint64_t runs;         // those of the above that started; the times are theirs
  uint64_t stalls;       // reported by the watchdog
  uint64_t waiting;      // for a worker, now
  uint64_t weight_bytes; // of its constants as they were read; packing may change that
  double total_queue_seconds;
  double total_run_seconds;
  iq_percentiles queue_seconds; // of 1,024 runs
  iq_percentiles run_seconds;
  iq_percentiles cpu_seconds; // of the thread that led the run, in 128 runs that were sampled
  double cpu_share;           // their CPU time over their wall time; below 1 if the host held it up
} iq_statistics;

IQ_API iq_statistics iq_model_statistics(const iq_model *model);

// The statistics of every model in Prometheus's text format. The caller passes the text to `free`.
IQ_API iq_status *iq_metrics_text(char **out_text);

// Records each run and callback with its thread, and keeps the newest 65,536.
IQ_API iq_status *iq_trace_start(void);

// Ends the recording and, unless `path` is null, writes a JSON file that Perfetto opens.
IQ_API iq_status *iq_trace_stop(const char *path);

// The strings last for the handler's call.
typedef struct iq_stall {
  const char *message; // says all of the below
  const char *model;
  const char *step; // the name of its main node; may be empty
  bool in_callback;
  int thread; // the kernel's number for it
  double seconds;
} iq_stall;

// Runs on the watchdog's thread, so it should be brief.
typedef void iq_stall_handler(const iq_stall *stall, void *user_data);

// The watchdog reports, once, a run that stays in one step for `seconds` and a callback that takes
// as long. The default is INFERQ_WATCHDOG_SECONDS or 10, and 0 turns it off. With a null handler it
// writes to standard error. A report that has begun may still reach the earlier handler.
IQ_API void iq_watchdog_set(double seconds, iq_stall_handler *handler, void *user_data);
IQ_API double iq_watchdog_seconds(void);

// For a program that hands results to a thread of its own: what that thread does between these two
// is watched and traced as a callback. `model` may be null, and must otherwise live until the end.
IQ_API void iq_delivery_begin(const iq_model *model);
IQ_API void iq_delivery_end(void);

// ---- Profiling ----

// One step of a compiled model: a node, or several that were fused.
typedef struct iq_step_report {
  const char *kind; // such as "conv"; the strings live as long as the model
  const char *name; // of the step's main node
  const char *note; // why the step is not on a faster path, or empty
  iq_type arithmetic;
  double operations; // a multiply and an add count as two; 0 where memory is the limit
  double seconds;
} iq_step_report;

IQ_API size_t iq_model_step_count(const iq_model *model);

// Like iq_model_run, but discards the outputs and fills one report for each step. A state
// stays as it was. For a job that feeds default inputs, give it the model from iq_model_variant.
IQ_API iq_status *iq_model_profile(iq_model *model, const iq_job *job, iq_step_report *out_steps);

// Measures one core's peak for IQ_F32, IQ_BF16, IQ_I16 or IQ_I8 products, in operations a second.
// Takes about a tenth of a second. 0 where the CPU has no such arithmetic.
IQ_API double iq_measure_peak(iq_type arithmetic);

#ifdef __cplusplus
}
#endif

#endif
