#include "any_inputs.h"

#include "tensor/tensor.h"

enum {
  MOST_ELEMENTS = 1 << 14,
  SIZES = 4,
  VALUES = 5,
};

static int64_t choose_size(uint64_t seed) {
  return (int64_t)((seed + 2) % SIZES);
}

// A sequence's items, a map's keys and values, and a string's bytes are lists of the chosen size.
static iq_tensor *make_tensor(iq_type type, int rank, const int64_t *dims, uint64_t seed) {
  iq_tensor *tensor = NULL;
  iq_status_free(iq_tensor_create(type, (size_t)rank, dims, &tensor));
  for (int64_t i = 0; tensor && i < iq_view_count(&tensor->view); i++) {
    int64_t value = seed == 0 ? 1 : (int64_t)((seed / SIZES + (uint64_t)i) % VALUES) - 1;
    if ((type & IQ_MAP) && !(type & (IQ_SEQUENCE | IQ_OPTIONAL))) {
      iq_view_items(&tensor->view)[i] =
          make_tensor(i == 0 ? type & ~IQ_MAP : IQ_F32, 1, &(int64_t){choose_size(seed)}, seed);
    } else if (iq_type_holds_tensors(type)) {
      iq_view_items(&tensor->view)[i] =
          make_tensor(type == IQ_TEXT ? IQ_U8 : iq_type_item(type), 1,
                      &(int64_t){choose_size(seed)}, seed * (uint64_t)(i + 1));
    } else if (iq_type_is_float(type)) {
      iq_store_float(type, iq_tensor_data(tensor), i, (double)value);
    } else {
      iq_store_integer(type, iq_tensor_data(tensor), i, type == IQ_BOOL ? value & 1 : value);
    }
  }
  return tensor;
}

static iq_tensor *make_input(const iq_port *port, uint64_t seed) {
  int64_t dims[IQ_MAX_RANK];
  int rank = iq_port_rank(port) < 0 ? 1 : iq_port_rank(port);
  int64_t count = 1;
  for (int axis = 0; axis < rank; axis++) {
    int64_t fixed = iq_port_type(port) & IQ_OPTIONAL ? !(seed % 2) : iq_port_dim(port, axis);
    dims[axis] = fixed < 0 ? choose_size(seed) : fixed;
    if (__builtin_mul_overflow(count, dims[axis], &count) || count > MOST_ELEMENTS) {
      return NULL;
    }
  }
  return make_tensor(iq_port_type(port), rank, dims, seed);
}

bool test_inputs_make(const iq_model *model, uint64_t seed, test_inputs *out_inputs) {
  const iq_graph *signature = iq_model_signature(model);
  out_inputs->count = 0;
  out_inputs->must_be_shared = false;
  if (iq_graph_input_count(signature) > TEST_MOST_PORTS ||
      iq_graph_output_count(signature) > TEST_MOST_PORTS) {
    return false;
  }
  for (const iq_port *port; (port = iq_graph_input(signature, out_inputs->count));) {
    iq_tensor *tensor = make_input(port, seed);
    if (!tensor) {
      return false;
    }
    out_inputs->must_be_shared |= iq_type_holds_tensors(iq_port_type(port));
    out_inputs->tensors[out_inputs->count] = tensor;
    out_inputs->inputs[out_inputs->count++] =
        (iq_input){NULL, iq_tensor_type(tensor), iq_tensor_rank(tensor), iq_tensor_dims(tensor),
                   iq_tensor_data(tensor)};
  }
  return true;
}

void test_inputs_release(test_inputs *inputs) {
  while (inputs->count > 0) {
    iq_tensor_release(inputs->tensors[--inputs->count]);
  }
}
