// Compiles only if inferq_ort.h agrees with ONNX Runtime's own header.
#include <type_traits>

#include <onnxruntime_c_api.h>

#include "inferq.h"
#include "inferq_ort.h"

// Two types cross a call alike: both void, or pointers of one depth, or integers of one size.
template <class Ours, class Theirs> constexpr bool alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else if constexpr (std::is_same_v<Ours, const iq_ort_path>) {
    return std::is_void_v<Theirs> || std::is_same_v<Theirs, const ORTCHAR_T> ||
           std::is_class_v<Theirs>;
  } else if constexpr (std::is_arithmetic_v<Theirs> || std::is_enum_v<Theirs>) {
    return !std::is_pointer_v<Ours> && sizeof(Ours) == sizeof(Theirs);
  } else {
    return !std::is_pointer_v<Ours> && !std::is_pointer_v<Theirs> && !std::is_arithmetic_v<Ours>;
  }
}

template <class Ours, class Theirs> struct calls_alike;

template <class OurResult, class... Ours, class TheirResult, class... Theirs>
struct calls_alike<OurResult (*)(Ours...), TheirResult (*)(Theirs...) noexcept>
    : calls_alike<OurResult (*)(Ours...), TheirResult (*)(Theirs...)> {};

template <class OurResult, class... Ours, class TheirResult, class... Theirs>
struct calls_alike<OurResult (*)(Ours...), TheirResult (*)(Theirs...)> {
  static constexpr bool check() {
    // A stub must know whether to return a status.
    constexpr bool results =
        alike<OurResult, TheirResult>() &&
        std::is_same_v<OurResult, iq_ort_status *> == std::is_same_v<TheirResult, OrtStatus *>;
    if constexpr ((std::is_same_v<Ours, iq_ort_unused> || ...)) {
      return results;
    } else {
      return results && (alike<Ours, Theirs>() && ...);
    }
  }
};

#define SAME_MEMBER(ours, theirs, name)                                                            \
  static_assert(offsetof(ours, name) == offsetof(theirs, name), #name);                            \
  static_assert(calls_alike<decltype(ours::name), decltype(theirs::name)>::check(), #name);

#define IQ_ORT_FALLIBLE(name, ...) SAME_MEMBER(iq_ort_api, OrtApi, name)
#define IQ_ORT_INFALLIBLE(result, name, ...) SAME_MEMBER(iq_ort_api, OrtApi, name)
#include "inferq_ort_entries.def"
static_assert(sizeof(iq_ort_api) == sizeof(OrtApi));

SAME_MEMBER(iq_ort_api_base, OrtApiBase, GetApi)
SAME_MEMBER(iq_ort_api_base, OrtApiBase, GetVersionString)
SAME_MEMBER(iq_ort_allocator, OrtAllocator, Alloc)
SAME_MEMBER(iq_ort_allocator, OrtAllocator, Free)
SAME_MEMBER(iq_ort_allocator, OrtAllocator, Info)
SAME_MEMBER(iq_ort_allocator, OrtAllocator, Reserve)
SAME_MEMBER(iq_ort_allocator, OrtAllocator, GetStats)
SAME_MEMBER(iq_ort_allocator, OrtAllocator, AllocOnStream)
static_assert(sizeof(iq_ort_allocator) == sizeof(OrtAllocator));
static_assert(sizeof(iq_ort_environment_options) == sizeof(OrtEnvCreationOptions));
static_assert(offsetof(iq_ort_environment_options, threading_options) ==
              offsetof(OrtEnvCreationOptions, threading_options));
static_assert(calls_alike<iq_ort_logger *, OrtLoggingFunction>::check());
static_assert(calls_alike<iq_ort_callback *, RunAsyncCallbackFn>::check());

#define SAME_NUMBER(ours, theirs) static_assert(int{ours} == int{theirs});
SAME_NUMBER(IQ_ORT_OK, ORT_OK)
SAME_NUMBER(IQ_ORT_FAIL, ORT_FAIL)
SAME_NUMBER(IQ_ORT_INVALID_ARGUMENT, ORT_INVALID_ARGUMENT)
SAME_NUMBER(IQ_ORT_NO_SUCH_FILE, ORT_NO_SUCHFILE)
SAME_NUMBER(IQ_ORT_INVALID_PROTOBUF, ORT_INVALID_PROTOBUF)
SAME_NUMBER(IQ_ORT_NOT_IMPLEMENTED, ORT_NOT_IMPLEMENTED)
SAME_NUMBER(IQ_ORT_INVALID_GRAPH, ORT_INVALID_GRAPH)
SAME_NUMBER(IQ_ORT_LOG_ERROR, ORT_LOGGING_LEVEL_ERROR)
SAME_NUMBER(IQ_ORT_LOAD_CANCELLED, ORT_MODEL_LOAD_CANCELED)
SAME_NUMBER(IQ_ORT_LOG_FATAL, ORT_LOGGING_LEVEL_FATAL)
SAME_NUMBER(IQ_ORT_PARALLEL, ORT_PARALLEL)
SAME_NUMBER(IQ_ORT_OPTIMIZE_LAYOUT, ORT_ENABLE_LAYOUT)
SAME_NUMBER(IQ_ORT_OPTIMIZE_ALL, ORT_ENABLE_ALL)
SAME_NUMBER(IQ_ORT_COMPATIBILITY_NOT_APPLICABLE, OrtCompiledModelCompatibility_EP_NOT_APPLICABLE)
SAME_NUMBER(IQ_ORT_DEVICE_CPU, OrtHardwareDeviceType_CPU)
SAME_NUMBER(IQ_ORT_MEMORY_DEFAULT, OrtDeviceMemoryType_DEFAULT)
SAME_NUMBER(IQ_ORT_ALLOCATOR_ARENA, OrtArenaAllocator)
SAME_NUMBER(IQ_ORT_TYPE_TENSOR, ONNX_TYPE_TENSOR)
SAME_NUMBER(IQ_ORT_TYPE_SEQUENCE, ONNX_TYPE_SEQUENCE)
SAME_NUMBER(IQ_ORT_TYPE_MAP, ONNX_TYPE_MAP)
SAME_NUMBER(IQ_ORT_DEVICE_CPU, OrtMemoryInfoDeviceType_CPU)
SAME_NUMBER(IQ_ORT_ALLOCATOR_DEVICE, OrtDeviceAllocator)
SAME_NUMBER(IQ_ORT_MEMORY_DEFAULT, OrtMemTypeDefault)
SAME_NUMBER(IQ_F32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)
SAME_NUMBER(IQ_TEXT, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING)
SAME_NUMBER(IQ_BOOL, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL)
SAME_NUMBER(IQ_BF16, ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16)
