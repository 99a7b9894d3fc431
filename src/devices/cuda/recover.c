#include "devices/cuda/recover.h"

#include "devices/cuda/lane.h"
#include "tensor/narrow.h"

enum {
  PIECE_BYTES = 4 << 20,
};

typedef struct reader {
  iq_gpu_lane lane;             // for its stream alone
  iq_storage *const *constants; // by the original's value ids
  const iq_stop *stop;
  void *pinned;
} reader;

// Each constant is padded to the alignment, so the last piece may be rounded up.
static iq_status *fetch_piece(reader *state, char *from, int64_t bytes) {
  const iq_gpu_module *module = state->lane.access.module;
  iq_gpu_launch launch = {{from, [IQ_GPU_RESULT] = state->pinned},
                          iq_round_up(bytes, IQ_GPU_ALIGNMENT),
                          IQ_GPU_TRANSFER};
  IQ_TRY(iq_gpu_status(module->launch(state->lane.stream, &launch)));
  IQ_TRY(iq_gpu_status(module->mark(state->lane.stream)));
  state->lane.is_working = true;
  return iq_gpu_lane_await(&state->lane, state->stop, &(int64_t){0});
}

// From two levels in each of the first bytes to one in each byte.
static void unpack_levels(const iq_view *levels) {
  uint8_t *bytes = levels->data;
  int64_t count = iq_view_count(levels);
  iq_narrow_unpack(IQ_U4, bytes, count);
  for (int64_t i = 0; levels->type == IQ_I8 && i < count; i++) {
    bytes[i] |= bytes[i] & 8 ? 0xf0 : 0;
  }
}

static iq_status *restore(reader *state, const iq_value *original, iq_value *copy) {
  const iq_storage *stored = original ? state->constants[original->id] : NULL;
  if (!stored || copy->constant) {
    return NULL;
  }
  IQ_TRY(iq_tensor_from_view(&copy->view, &copy->constant));
  copy->view = copy->constant->view; // NOLINT(clang-analyzer-core.NullDereference): just created
  const iq_strided *tensor = &stored->tensor;
  int64_t size = iq_strided_size(tensor);
  bool is_packed = iq_gpu_is_packed(original, tensor->type);
  int64_t count = iq_divide_up(iq_view_count(&copy->view), is_packed ? 2 : 1);
  for (int64_t done = 0, some; done < count; done += some) {
    some = iq_min(count - done, PIECE_BYTES / size);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    IQ_TRY(fetch_piece(state, (char *)(tensor->place.offset + done * size), some * size));
    char *to = (char *)copy->view.data + done * (int64_t)iq_type_size(copy->view.type);
    if (tensor->type == copy->view.type || is_packed) {
      memcpy(to, state->pinned, (size_t)(some * size));
    } else {
      iq_convert(tensor->type, state->pinned, copy->view.type, to, some);
    }
  }
  if (is_packed) {
    unpack_levels(&copy->view);
  }
  return NULL;
}

static iq_status *restore_all(reader *state, const iq_graph *original, const iq_graph *copy) {
  const iq_gpu_access access = state->lane.access;
  IQ_TRY(iq_gpu_status(access.module->create_stream(access.gpu, &state->lane.stream)));
  IQ_TRY(iq_gpu_status(
      access.module->allocate(access.gpu, IQ_GPU_PINNED, PIECE_BYTES, &state->pinned)));
  for (const iq_node *from = original->first, *to = copy->first; from;
       from = from->next, to = to->next) {
    for (size_t i = 0; i < from->input_count; i++) {
      IQ_TRY(restore(state, from->inputs[i], to->inputs[i]));
    }
  }
  for (size_t i = 0; i < original->output_count; i++) {
    IQ_TRY(restore(state, original->outputs[i].value, copy->outputs[i].value));
  }
  return NULL;
}

iq_status *iq_gpu_recover_graph(iq_gpu_access access, const iq_program *program,
                                const iq_stop *stop, iq_graph **out_graph) {
  IQ_TRY(iq_graph_duplicate(program->graph, true, out_graph));
  reader state = {{access}, iq_gpu_constants(program), stop};
  iq_status *status = restore_all(&state, program->graph, *out_graph);
  access.module->release_stream(state.lane.stream);
  if (state.pinned) {
    access.module->free(access.gpu, IQ_GPU_PINNED, state.pinned);
  }
  if (status) {
    iq_graph_release(*out_graph);
    *out_graph = NULL;
  }
  return status;
}
