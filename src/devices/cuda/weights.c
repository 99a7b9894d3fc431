// A program's constants on the GPU.
#include "devices/cuda/steps.h"
#include "ops/infer.h"

static bool is_uploaded(const iq_program *program, const iq_value *value) {
  return value->constant && iq_view_count(&value->view) > 0 && iq_gpu_reads(program, value);
}

// Matrices that only weigh products are kept in the precision that was asked for.
static iq_type stored_type(const iq_program *program, const iq_value *value) {
  bool is_weights = value->view.type == IQ_F32 && value->view.shape.rank == 2 && !value->port_count;
  IQ_FOR_EACH_USE (use, value) {
    is_weights = is_weights && iq_node_is(use->node, "MatMul") && use->index == 1;
  }
  return is_weights && iq_gpu_precision(program) == IQ_PRECISION_F16    ? IQ_F16
         : is_weights && iq_gpu_precision(program) == IQ_PRECISION_BF16 ? IQ_BF16
                                                                        : value->view.type;
}

static size_t stored_bytes(const iq_program *program, const iq_value *value) {
  int64_t bytes = iq_view_count(&value->view) * (int64_t)iq_type_size(stored_type(program, value));
  return (size_t)iq_round_up(bytes, IQ_GPU_ALIGNMENT);
}

static bool host_reads(const iq_program *program, const iq_value *value) {
  bool reads = iq_view_count(&value->view) <= IQ_SMALL_VALUE_ELEMENTS;
  IQ_FOR_EACH_USE (use, value) {
    reads = reads || iq_gpu_use_is_hosts(program, use);
  }
  return reads;
}

static iq_status *upload(iq_gpu_access access, iq_program *program, iq_value *value, char *to,
                         iq_storage **out_storage) {
  iq_view view = {stored_type(program, value), value->view.shape};
  iq_storage *storage = iq_program_allocate(program, sizeof *storage);
  IQ_TRY_ALLOCATION(storage);
  storage->tensor = iq_strided_dense(iq_place_of(to), view.type, &view.shape, IQ_ROW_MAJOR);
  *out_storage = storage;
  iq_tensor *narrow = NULL;
  if (view.type != value->view.type) {
    IQ_TRY(iq_tensor_from_view(&view, &narrow));
    iq_convert(IQ_F32, value->view.data, view.type, narrow->view.data, iq_view_count(&view));
  }
  iq_status *status = iq_gpu_status(access.module->upload(
      access.gpu, to, narrow ? narrow->view.data : value->view.data, iq_view_bytes(&view)));
  iq_tensor_release(narrow);
  if (!host_reads(program, value)) {
    iq_tensor_drop(&value->constant);
    value->view.data = NULL;
  }
  return status;
}

iq_status *iq_gpu_upload_constants(iq_gpu_access access, iq_program *program, void **out_memory) {
  iq_storage **constants =
      iq_program_allocate(program, program->graph->value_count * sizeof *constants);
  IQ_TRY_ALLOCATION(constants);
  size_t bytes = IQ_GPU_ALIGNMENT;
  for (const iq_value *value = program->graph->newest_value; value; value = value->older) {
    bytes += is_uploaded(program, value) ? stored_bytes(program, value) : 0;
  }
  IQ_TRY(iq_gpu_status(access.module->allocate(access.gpu, IQ_GPU_ON_DEVICE, bytes, out_memory)));
  char *to = *out_memory;
  for (iq_value *value = program->graph->newest_value; value; value = value->older) {
    if (is_uploaded(program, value)) {
      IQ_TRY(upload(access, program, value, to, &constants[value->id]));
      to += stored_bytes(program, value);
    }
  }
  return iq_gpu_add_opening(program, constants);
}
