// Loading a model, and reading its ports.
#include <stdlib.h>
#include <string.h>

#include "compat.h"

// Past this many outstanding runs, RunAsync waits for one. ONNX Runtime blocks from here on too.
enum {
  QUEUE_DEPTH = 1024
};

static iq_ort_status *choose_options(const iq_ort_environment *environment,
                                     const iq_ort_session_options *options,
                                     iq_model_options *out_options) {
  int threads = options->uses_global_threads ? environment->threads : options->threads;
  *out_options =
      (iq_model_options){.device = iq_ort_entries_find(options->configuration, "inferq.device"),
                         .threads = threads > 0 ? threads : 0};
  const char *precision = iq_ort_entries_find(options->configuration, "inferq.precision");
  out_options->keeps_f32 = precision != NULL;
  iq_status *status = precision ? iq_precision_parse(precision, &out_options->precision) : NULL;
  iq_ort_status *error = status ? iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "inferq.precision: %s",
                                               iq_status_message(status))
                                : NULL;
  iq_status_free(status);
  return error;
}

static bool entry_differs(const iq_ort_session_options *options, const char *key,
                          const char *usual) {
  const char *text = iq_ort_entries_find(options->configuration, key);
  return text && strcmp(text, usual) != 0;
}

// Refuses what would change the results or the files that ONNX Runtime gives.
static iq_ort_status *check_results(const iq_ort_session_options *options) {
  static const struct {
    const char *key;
    const char *usual;
  } entries[] = {{"session.collect_node_memory_stats_to_file", ""},
                 {"session.gqa_value_layout", "BNSH"}};
  for (size_t i = 0; i < IQ_ORT_COUNT_OF(entries); i++) {
    if (entry_differs(options, entries[i].key, entries[i].usual)) {
      return iq_ort_error(IQ_ORT_NOT_IMPLEMENTED, "inferq does not support %s; leave it unset",
                          entries[i].key);
    }
  }
  bool is_on_cpu = !entry_differs(options, "inferq.device", "cpu");
  if (!is_on_cpu && entry_differs(options, "ep.context_enable", "0")) {
    return iq_ort_error(IQ_ORT_NOT_IMPLEMENTED,
                        "inferq writes no file for ep.context_enable; leave it unset");
  }
  if (is_on_cpu && entry_differs(options, "session.disable_cpu_ep_fallback", "0")) {
    return iq_ort_error(IQ_ORT_FAIL,
                        "This session would run on the CPU, but session.disable_cpu_ep_fallback "
                        "has explicitly disabled the fallback to it.");
  }
  return NULL;
}

static iq_ort_status *check_ports(const iq_graph *graph) {
  for (size_t i = 0; i < iq_graph_input_count(graph); i++) {
    IQ_ORT_TRY(iq_ort_check_type(iq_port_type(iq_graph_input(graph, i))));
  }
  for (size_t i = 0; i < iq_graph_output_count(graph); i++) {
    IQ_ORT_TRY(iq_ort_check_type(iq_port_type(iq_graph_output(graph, i))));
  }
  return NULL;
}

static iq_ort_status *check_severity(int severity) {
  return severity >= -1 && severity <= IQ_ORT_LOG_FATAL
             ? NULL
             : iq_ort_error(IQ_ORT_FAIL, "Invalid session log severity level: %d", severity);
}

// The engine cannot stop in the middle of a load, so this is asked before and after.
static iq_ort_status *check_cancellation(const iq_ort_session_options *options) {
  return options->is_cancelled
             ? iq_ort_error(IQ_ORT_LOAD_CANCELLED, "the program cancelled the model's loading")
             : NULL;
}

static iq_ort_status *load(const iq_ort_environment *environment, const iq_source *source,
                           const iq_ort_session_options *options, iq_ort_session *session) {
  IQ_ORT_TRY(check_severity(options->severity));
  IQ_ORT_TRY(check_results(options));
  IQ_ORT_TRY(check_cancellation(options));
  IQ_ORT_TRY(iq_ort_profile_start(options->profile_prefix, &session->profile));
  iq_model_options chosen;
  IQ_ORT_TRY(choose_options(environment, options, &chosen));
  iq_source located = *source;
  const char *folder = iq_ort_entries_find(options->configuration, IQ_ORT_EXTERNAL_DATA_ENTRY);
  located.weights_path = folder && *folder ? folder : NULL;
  IQ_ORT_TRY(iq_ort_check(iq_model_load(&located, &chosen, &session->model)));
  IQ_ORT_TRY(check_cancellation(options));
  IQ_ORT_TRY(check_ports(iq_model_signature(session->model)));
  IQ_ORT_TRY(iq_ort_check(iq_queue_create(session->model, QUEUE_DEPTH, &session->queue)));
  IQ_ORT_TRY(iq_ort_overrides_copy(&options->fixed_sizes, &session->fixed_sizes));
  IQ_ORT_TRY(iq_ort_overrides_spread(&session->fixed_sizes, iq_model_signature(session->model)));
  iq_ort_profile_record_load(session->profile);
  return options->optimized_path ? iq_ort_save_model(source, options) : NULL;
}

static void drain(iq_queue *queue) {
  if (queue) {
    // Fails only in a callback, which cannot wait for itself; its queue outlives the session.
    iq_status_free(iq_queue_wait_all(queue, IQ_FOREVER));
  }
}

// Waits for the callbacks, since a program may free what they use once this returns.
static void release(iq_ort_session *session) {
  if (session) {
    drain(session->queue);
    drain(session->refusals);
    iq_queue_release(session->queue);
    iq_queue_release(session->refusals);
    iq_ort_profile_release(session->profile);
    iq_model_release(session->model);
    iq_ort_overrides_free(&session->fixed_sizes);
    free(session);
  }
}

static iq_ort_status *create(const iq_ort_environment *environment, const iq_source *source,
                             const iq_ort_session_options *options, iq_ort_session **out_session) {
  static const iq_ort_session_options defaults;
  *out_session = NULL;
  if (!environment || (!source->path && !source->bytes)) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "a session needs an environment and a model");
  }
  iq_ort_session *session = calloc(1, sizeof *session);
  if (!session) {
    return iq_ort_out_of_memory();
  }
  iq_ort_status *status = load(environment, source, options ? options : &defaults, session);
  if (status) {
    release(session);
    return status;
  }
  *out_session = session;
  return NULL;
}

static iq_ort_status *create_from_path(const iq_ort_environment *environment,
                                       const iq_ort_path *path,
                                       const iq_ort_session_options *options,
                                       iq_ort_session **out_session) {
  char text[IQ_PATH_BYTES];
  iq_ort_status *status = iq_ort_read_path(path, text);
  return status
             ? status
             : create(environment, &(iq_source){.path = path ? text : NULL}, options, out_session);
}

static iq_ort_status *create_from_bytes(const iq_ort_environment *environment, const void *bytes,
                                        size_t size, const iq_ort_session_options *options,
                                        iq_ort_session **out_session) {
  return create(environment, &(iq_source){.bytes = bytes, .size = size}, options, out_session);
}

static iq_ort_status *no_such_port(size_t index) {
  return iq_ort_error(IQ_ORT_FAIL, "the index %zu is out of bounds for the model's ports", index);
}

static iq_ort_status *copy_name(const iq_port *port, size_t index, iq_ort_allocator *allocator,
                                char **out_name) {
  if (!port) {
    return no_such_port(index);
  }
  const char *name = iq_port_name(port, 0);
  return iq_ort_copy_text(allocator, name ? name : "", out_name);
}

static iq_ort_status *count_inputs(const iq_ort_session *session, size_t *out_count) {
  *out_count = iq_graph_input_count(iq_model_signature(session->model));
  return NULL;
}

static iq_ort_status *count_outputs(const iq_ort_session *session, size_t *out_count) {
  *out_count = iq_graph_output_count(iq_model_signature(session->model));
  return NULL;
}

static iq_ort_status *name_input(const iq_ort_session *session, size_t index,
                                 iq_ort_allocator *allocator, char **out_name) {
  const iq_port *port = iq_graph_input(iq_model_signature(session->model), index);
  return copy_name(port, index, allocator, out_name);
}

static iq_ort_status *name_output(const iq_ort_session *session, size_t index,
                                  iq_ort_allocator *allocator, char **out_name) {
  const iq_port *port = iq_graph_output(iq_model_signature(session->model), index);
  return copy_name(port, index, allocator, out_name);
}

static iq_ort_status *describe_input(const iq_ort_session *session, size_t index,
                                     iq_ort_type_info **out_info) {
  const iq_port *port = iq_graph_input(iq_model_signature(session->model), index);
  return port ? iq_ort_describe_port(port, &session->fixed_sizes, out_info) : no_such_port(index);
}

static iq_ort_status *describe_output(const iq_ort_session *session, size_t index,
                                      iq_ort_type_info **out_info) {
  const iq_port *port = iq_graph_output(iq_model_signature(session->model), index);
  return port ? iq_ort_describe_port(port, &session->fixed_sizes, out_info) : no_such_port(index);
}

static iq_ort_status *count_initializers(const iq_ort_session *session, size_t *out_count) {
  *out_count = iq_model_default_input_count(session->model);
  return NULL;
}

static iq_ort_status *name_initializer(const iq_ort_session *session, size_t index,
                                       iq_ort_allocator *allocator, char **out_name) {
  return copy_name(iq_model_default_input(session->model, index), index, allocator, out_name);
}

static iq_ort_status *describe_initializer(const iq_ort_session *session, size_t index,
                                           iq_ort_type_info **out_info) {
  const iq_port *port = iq_model_default_input(session->model, index);
  return port ? iq_ort_describe_port(port, &session->fixed_sizes, out_info) : no_such_port(index);
}

// A container is for sharing packed weights between sessions. The engine packs them for each.
struct iq_ort_prepacked_weights {
  char unused;
};

static iq_ort_status *create_container(iq_ort_prepacked_weights **out_container) {
  *out_container = malloc(sizeof **out_container);
  return *out_container ? NULL : iq_ort_out_of_memory();
}

static void release_container(iq_ort_prepacked_weights *container) {
  free(container);
}

static iq_ort_status *create_from_path_with(const iq_ort_environment *environment,
                                            const iq_ort_path *path,
                                            const iq_ort_session_options *options,
                                            iq_ort_prepacked_weights *container,
                                            iq_ort_session **out_session) {
  (void)container;
  return create_from_path(environment, path, options, out_session);
}

static iq_ort_status *create_from_bytes_with(const iq_ort_environment *environment,
                                             const void *bytes, size_t size,
                                             const iq_ort_session_options *options,
                                             iq_ort_prepacked_weights *container,
                                             iq_ort_session **out_session) {
  (void)container;
  return create_from_bytes(environment, bytes, size, options, out_session);
}

void iq_ort_fill_session(iq_ort_api *api) {
  api->CreateSession = create_from_path;
  api->CreateSessionFromArray = create_from_bytes;
  api->CreatePrepackedWeightsContainer = create_container;
  api->ReleasePrepackedWeightsContainer = release_container;
  api->CreateSessionWithPrepackedWeightsContainer = create_from_path_with;
  api->CreateSessionFromArrayWithPrepackedWeightsContainer = create_from_bytes_with;
  api->ReleaseSession = release;
  api->SessionGetInputCount = count_inputs;
  api->SessionGetInputName = name_input;
  api->SessionGetInputTypeInfo = describe_input;
  api->SessionGetOutputCount = count_outputs;
  api->SessionGetOutputName = name_output;
  api->SessionGetOutputTypeInfo = describe_output;
  api->SessionGetOverridableInitializerCount = count_initializers;
  api->SessionGetOverridableInitializerName = name_initializer;
  api->SessionGetOverridableInitializerTypeInfo = describe_initializer;
}
