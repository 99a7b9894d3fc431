// Stands for an extension that is linked with ONNX Runtime. See preload.sh.
#include <onnxruntime_c_api.h>

const char *describe_library(void) {
  return OrtGetApiBase()->GetApi(ORT_API_VERSION)->GetBuildInfoString();
}
