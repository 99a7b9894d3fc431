#include "formats/npy.h"
#include "target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  iq_tensor *tensor = NULL;
  FILE *file = fmemopen((void *)data, size, "rb");
  if (file) {
    iq_status_free(iq_npy_read(file, &tensor));
    fclose(file);
  }
  iq_tensor_release(tensor);
  return 0;
}
