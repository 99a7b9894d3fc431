// A program's constants on the GPU.
#include "devices/cuda/steps.h"
#include "ops/infer.h"

static bool is_uploaded(const iq_program *program, const iq_value *value) {
  return value->constant && iq_view_count(&value->view) > 0 && iq_gpu_reads(program, value);
}

static bool is_only_input(const iq_value *value, const char *op_name, size_t index) {
  bool is_only = !value->port_count;
  IQ_FOR_EACH_USE (use, value) {
    is_only = is_only && iq_node_is(use->node, op_name) && use->index == index;
  }
  return is_only;
}

// The graph holds 4-bit levels in bytes.
static bool fits_four_bits(const iq_view *bytes) {
  const uint8_t *codes = bytes->data;
  int shift = bytes->type == IQ_I8 ? 8 : 0;
  bool fits = bytes->type == IQ_I8 || bytes->type == IQ_U8;
  for (int64_t i = 0, count = iq_view_count(bytes); fits && i < count; i++) {
    fits = (uint8_t)(codes[i] + shift) < 16;
  }
  return fits;
}

// Matrices that only weigh products are kept in the precision that was asked for, and levels that
// are only dequantized lie two to a byte if they fit.
static iq_type stored_type(const iq_program *program, const iq_value *value) {
  iq_type type = value->view.type;
  if (is_only_input(value, "DequantizeLinear", 0) && fits_four_bits(&value->view)) {
    return type == IQ_I8 ? IQ_I4 : IQ_U4;
  }
  bool is_weights =
      type == IQ_F32 && value->view.shape.rank == 2 && is_only_input(value, "MatMul", 1);
  return is_weights && iq_gpu_precision(program) == IQ_PRECISION_F16    ? IQ_F16
         : is_weights && iq_gpu_precision(program) == IQ_PRECISION_BF16 ? IQ_BF16
                                                                        : type;
}

static int64_t stored_bytes(const iq_value *value, iq_type stored) {
  int64_t count = iq_view_count(&value->view);
  return iq_gpu_is_packed(value, stored) ? iq_divide_up(count, 2)
                                         : count * (int64_t)iq_type_size(stored);
}

static size_t room_for(const iq_value *value, iq_type stored) {
  return (size_t)iq_round_up(stored_bytes(value, stored), IQ_GPU_ALIGNMENT);
}

static void narrow_elements(const iq_value *value, iq_type stored, uint8_t *to) {
  int64_t count = iq_view_count(&value->view);
  if (!iq_gpu_is_packed(value, stored)) {
    iq_convert(IQ_F32, value->view.data, stored, to, count);
    return;
  }
  const uint8_t *codes = value->view.data;
  for (int64_t i = 0; i < count; i += 2) {
    to[i / 2] = (uint8_t)((codes[i] & 15) | (i + 1 < count ? codes[i + 1] << 4 : 0));
  }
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
    narrow_elements(value, view.type, narrow->view.data);
  }
  iq_status *status = iq_gpu_status(
      access.module->upload(access.gpu, to, narrow ? narrow->view.data : value->view.data,
                            (size_t)stored_bytes(value, view.type)));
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
    bytes += is_uploaded(program, value) ? room_for(value, stored_type(program, value)) : 0;
  }
  IQ_TRY(iq_gpu_status(access.module->allocate(access.gpu, IQ_GPU_ON_DEVICE, bytes, out_memory)));
  char *to = *out_memory;
  for (iq_value *value = program->graph->newest_value; value; value = value->older) {
    if (is_uploaded(program, value)) {
      IQ_TRY(upload(access, program, value, to, &constants[value->id]));
      to += room_for(value, constants[value->id]->tensor.type);
    }
  }
  return iq_gpu_add_opening(program, constants);
}
