// Arrays to and from other libraries: DLPack, the buffer protocol and `__array__`.
//
// An export holds an `Array`, so it counts as a holder of the memory, which therefore is never
// updated in place. A GPU works behind the host, so GPU memory goes back to its owner, in either
// direction, only once the work that was queued on it is done.

#include "exchange.h"

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "backends/cuda/backend.h"
#include "base/fail.h"
#include "define.h"
#include "foreign.h"
#include "ops/apply.h"
#include "ops/level.h"
#include "runtime/placement.h"
#include "steppe/ops/device.h"

namespace steppe::python {
namespace {

// The binary interface of DLPack 1.0.
constexpr int32_t kCpuDevice = 1;
constexpr int32_t kCudaDevice = 2;
constexpr int32_t kPinnedHostDevice = 3;
constexpr int32_t kCudaManagedDevice = 13;
constexpr int64_t kUnorderedStream = -1;
constexpr int64_t kLegacyDefaultStream = 1;
constexpr uint64_t kReadOnlyFlag = 1;
constexpr uint64_t kCopiedFlag = 2;

struct TensorType {
  enum Code : uint8_t { Int = 0, UInt = 1, Float = 2, BFloat = 4, Bool = 6 };
  uint8_t code;
  uint8_t bits;
  uint16_t lanes = 1;
  bool operator==(const TensorType&) const = default;
};

struct Tensor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t ndim;
  TensorType type;
  const int64_t* shape;
  const int64_t* strides;
  uint64_t byte_offset;
};

struct LegacyManaged {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";
  Tensor tensor;
  void* context;
  void (*deleter)(LegacyManaged*);
};

struct VersionedManaged {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";
  uint32_t major_version = 1;
  uint32_t minor_version = 0;
  void* context;
  void (*deleter)(VersionedManaged*);
  uint64_t flags;
  Tensor tensor;
};

/// In the order of `DType`.
constexpr TensorType kTensorTypes[kDTypeCount] = {
    {TensorType::Bool, 8},    {TensorType::UInt, 8},   {TensorType::UInt, 32},
    {TensorType::Int, 32},    {TensorType::Int, 64},   {TensorType::Float, 16},
    {TensorType::BFloat, 16}, {TensorType::Float, 32}, {TensorType::Float, 64}};
/// The same for the buffer protocol, which has no bfloat16.
constexpr const char* kBufferFormats[kDTypeCount] = {"?", "B",     "I", "i", "l",
                                                     "e", nullptr, "f", "d"};
static_assert(sizeof(long) == sizeof(int64_t));

constexpr uintptr_t kJaxGpuAlignment = 16;
constexpr std::string_view kNeedsHostCopy =
    "a GPU array reaches the host only as a copy; leave out copy=False";

[[noreturn]] void fail_export(std::string_view operation, std::string_view reason) {
  throw nb::buffer_error(fmt::format("[{}] {}", operation, reason).c_str());
}

/// For a deleter, which cannot report a fault. A GPU that has had one runs nothing more.
void wait_quietly(void (*wait)()) noexcept {
  try {
    wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next use of the GPU reports it.
  }
}

// Import.

/// Our name for a tensor's device, which is then ready for use.
Device device_of(int64_t type, int64_t id, std::string_view operation) {
  if (type == kCpuDevice || type == kPinnedHostDevice) return Device::Cpu;
  if (type != kCudaDevice && type != kCudaManagedDevice) {
    fail(operation, "the tensor must be on the CPU or a CUDA GPU, not on DLPack device {}", type);
  }
  if (id != cuda::ordinal()) {
    fail(operation,
         "the tensor must be on cuda:{}, not cuda:{}; a process uses one GPU, so choose it with "
         "CUDA_VISIBLE_DEVICES",
         cuda::ordinal(), id);
  }
  return Device::Cuda;
}

/// Gathers elements that may lie at any address.
std::byte* copy_bytes(const View& from, int axis, const std::byte* first, std::byte* to) {
  const int64_t width = size_of(from.dtype);
  if (axis == from.rank()) return std::copy_n(first, width, to);
  for (int64_t i = 0; i < from.shape[axis]; ++i) {
    to = copy_bytes(from, axis + 1, first + i * from.strides[axis] * width, to);
  }
  return to;
}

/// Keeps another library's GPU memory until our queued work is done.
class UntilIdle {
 public:
  explicit UntilIdle(std::shared_ptr<void> keeper) : keeper_(std::move(keeper)) {}
  ~UntilIdle() { wait_quietly(synchronize); }
  UntilIdle(const UntilIdle&) = delete;
  UntilIdle& operator=(const UntilIdle&) = delete;

 private:
  std::shared_ptr<void> keeper_;
};

Array view_tensor(const Tensor& tensor, Buffer::Ownership ownership, std::shared_ptr<void> keeper,
                  std::string_view operation) {
  const Device device = device_of(tensor.device_type, tensor.device_id, operation);
  if (tensor.ndim < 0 || tensor.ndim > kMaxRank) {
    fail(operation, "an array has at most {} axes, not {}", kMaxRank, tensor.ndim);
  }
  const TensorType* type = std::ranges::find(kTensorTypes, tensor.type);
  if (type == std::end(kTensorTypes)) {
    constexpr std::string_view kKinds[] = {"int", "uint", "float", "handle", "bfloat", "complex"};
    fail<TypeError>(operation, "Steppe has no type {}{}; convert it first, with astype or to",
                    tensor.type.code < std::size(kKinds) ? kKinds[tensor.type.code] : "float",
                    tensor.type.bits);
  }
  const auto dtype = static_cast<DType>(type - kTensorTypes);
  Layout layout = Layout::row_major(Dims(tensor.shape, tensor.shape + tensor.ndim));
  if (layout.size() == 0) return allocate_array(dtype, layout.shape, device);
  if (tensor.strides != nullptr) std::copy_n(tensor.strides, tensor.ndim, layout.strides.begin());
  std::byte* first = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  if (reinterpret_cast<uintptr_t>(first) % size_of(dtype) != 0) {
    if (device != Device::Cpu)
      fail(operation, "a GPU tensor's elements must be aligned; copy it first");
    Array copy = allocate_array(dtype, layout.shape);
    copy_bytes(layout.over(first, dtype), 0, first, ArrayData::of(copy).view().bytes());
    return copy;
  }
  if (device != Device::Cpu) keeper = std::make_shared<UntilIdle>(std::move(keeper));
  return make_array(std::make_shared<Buffer>(first, ownership, std::move(keeper), device), dtype,
                    std::move(layout));
}

template <class Managed>
Array consume(nb::handle capsule, Buffer::Ownership ownership, std::string_view operation) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::kName));
  if constexpr (std::is_same_v<Managed, VersionedManaged>) {
    if (managed->major_version != 1) fail_export(operation, "only DLPack 1 is understood");
  }
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  auto keeper = keep(managed, [](void* resource) {
    auto* self = static_cast<Managed*>(resource);
    if (self->deleter != nullptr) self->deleter(self);
  });
  return view_tensor(managed->tensor, ownership, std::move(keeper), operation);
}

bool is_on_gpu(nb::handle tensor, std::string_view operation) {
  const nb::object ask = nb::getattr(tensor, "__dlpack_device__", nb::none());
  if (ask.is_none()) return false;
  const nb::object answer = ask();
  const auto part = [&](int i) { return to_size(answer[i], operation).pin(); };
  return device_of(part(0), part(1), operation) == Device::Cuda;
}

nb::object request_capsule(nb::handle tensor, std::string_view operation) {
  const nb::dict options;
  if (is_on_gpu(tensor, operation)) options["stream"] = cuda::stream();
  try {
    return tensor.attr("__dlpack__")(nb::arg("max_version") = nb::make_tuple(1, 0), **options);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    return tensor.attr("__dlpack__")(**options);
  }
}

// Export.

bool is_being_differentiated(const Array& x) {
  for (const Array* at = &x; at->defined(); at = &ArrayData::of(*at).inner) {
    const Level* level = ArrayData::of(*at).level.get();
    if (level != nullptr && level->kind() == Level::Kind::Tape && level->is_open()) return true;
  }
  return false;
}

/// The stored array behind `x`. No transform can follow what another library does with it.
Array exported(Array x, std::string_view operation) {
  if (is_being_differentiated(x)) {
    fail<TraceError>(operation,
                     "an array that is being differentiated cannot go to NumPy or another library, "
                     "which would drop its gradient; use Steppe's function (steppe.exp for "
                     "numpy.exp), or export steppe.stop_gradient(x) if a constant is meant");
  }
  innermost_owner({&x, 1});  // A leak has its own message.
  try {
    return concrete(x, operation);
  } catch (const TraceError&) {
    fail<TraceError>(operation,
                     "an array under jit or vmap has no values to give to NumPy or another "
                     "library; use Steppe's function (steppe.exp for numpy.exp), and to index a "
                     "NumPy table write steppe.asarray(table)[ids]");
  }
}

/// The strides of `view`, with those that mean nothing set as in a contiguous array.
Dims tidy_strides(const View& view) {
  Dims strides = Layout::row_major(Dims(view.shape.begin(), view.shape.end())).strides;
  if (view.contiguous()) return strides;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] != 1) strides[axis] = view.strides[axis];
  }
  return strides;
}

/// PyTorch aborts on a negative stride. JAX, which asks for no version, takes no gaps or repeats.
bool can_export_in_place(const View& view, bool versioned) {
  if (!versioned) return is_dense(view.shape, view.strides);
  return std::ranges::none_of(tidy_strides(view), [](int64_t stride) { return stride < 0; });
}

bool is_safer_copied(const Array& stored, bool versioned) {
  const ArrayData& data = ArrayData::of(stored);
  if (data.device == Device::Cpu) return false;
  const View view = data.view();
  if (!versioned && reinterpret_cast<uintptr_t>(view.bytes()) % kJaxGpuAlignment != 0) return true;
  // `transfer` keeps one copy of a number for all its uses, and PyTorch ignores the read-only flag.
  return data.buffer->ownership() == Buffer::Ownership::Owned && reach_of(view).count == 1;
}

int32_t dlpack_device(Device device) { return device == Device::Cpu ? kCpuDevice : kCudaDevice; }

int32_t dlpack_id(Device device) { return device == Device::Cpu ? 0 : cuda::ordinal(); }

nb::object dlpack_name_of(Device device) {
  return nb::make_tuple(dlpack_device(device), dlpack_id(device));
}

/// The consumer's stream, unless that is ordered with ours already.
std::optional<int64_t> other_stream(const Call& c, Device device) {
  if (!c.given(1)) return {};
  const int64_t stream = c.size(1).pin();
  if (device == Device::Cpu) {
    if (stream != kUnorderedStream) fail_export(c.name, "the CPU has no streams");
    return {};
  }
  if (stream == 0 || stream < kUnorderedStream) {
    fail_export(c.name, "'stream' must be None, -1, 1, 2 or the address of a CUDA stream");
  }
  if (stream == kLegacyDefaultStream || stream == cuda::stream()) return {};
  return stream;
}

template <class Managed>
nb::object make_capsule(const Array& stored, [[maybe_unused]] uint64_t flags,
                        bool used_on_other_stream) {
  struct Export {
    Array array;
    Dims strides;
    bool used_on_other_stream;
    Managed managed = {};
  };
  const View view = ArrayData::of(stored).view();
  auto held = std::make_unique<Export>(Export{stored, tidy_strides(view), used_on_other_stream});
  Managed& managed = held->managed;
  managed.tensor = {.data = view.bytes(),
                    .device_type = dlpack_device(stored.device()),
                    .device_id = dlpack_id(stored.device()),
                    .ndim = view.rank(),
                    .type = kTensorTypes[static_cast<int>(view.dtype)],
                    .shape = view.shape.data(),
                    .strides = held->strides.data(),
                    .byte_offset = 0};
  managed.context = held.get();
  managed.deleter = [](Managed* self) {
    const std::unique_ptr<Export> done(static_cast<Export*>(self->context));
    // The consumer's stream may be gone by now, so it cannot be waited for by name.
    if (done->used_on_other_stream) wait_quietly(cuda::synchronize_all_streams);
  };
  if constexpr (std::is_same_v<Managed, VersionedManaged>) managed.flags = flags;
  nb::object capsule = checked(PyCapsule_New(&managed, Managed::kName, [](PyObject* self) {
    if (PyCapsule_IsValid(self, Managed::kName) == 0) return;  // A consumer took it.
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::kName));
    delete static_cast<Export*>(unused->context);
  }));
  std::ignore = held.release();
  return capsule;
}

nb::object export_dlpack(const Call& c) {
  Array stored = exported(c.array(0), c.name);
  const bool moves = c.given(3) && !c[3].equal(dlpack_name_of(stored.device()));
  if (moves && !c[3].equal(dlpack_name_of(Device::Cpu))) {
    fail_export(c.name, "an array is exported on its own device or the CPU; move it with to");
  }
  if (moves && c.given(4) && !c.flag(4)) fail_export(c.name, kNeedsHostCopy);
  const std::optional<int64_t> stream = other_stream(c, moves ? Device::Cpu : stored.device());
  const bool versioned = c.given(2) && to_size(c[2][0], c.name) >= 1;
  if (moves) stored = transfer(stored, Device::Cpu);
  const bool must_copy = !can_export_in_place(ArrayData::of(stored).view(), versioned);
  const bool copies = c.given(4) ? c.flag(4) : must_copy || is_safer_copied(stored, versioned);
  if (must_copy && !copies) fail_export(c.name, "these strides cannot be exported without a copy");
  if (copies) stored = copy_stored(stored);
  if (stream && *stream != kUnorderedStream) cuda::order_before(*stream);
  if (!versioned) return make_capsule<LegacyManaged>(stored, 0, stream.has_value());
  const uint64_t flags = copies ? kCopiedFlag : kReadOnlyFlag | (moves ? kCopiedFlag : 0);
  return make_capsule<VersionedManaged>(stored, flags, stream.has_value());
}

nb::object to_numpy(const Call& c) {
  const Array stored = transfer(exported(c.array(0), c.name), Device::Cpu);
  const ArrayData& data = ArrayData::of(stored);
  if (data.dtype != bfloat16) {
    return numpy().attr("asarray")(checked(PyMemoryView_FromObject(to_python(stored).ptr())));
  }
  const nb::handle dtype = to_numpy_dtype(bfloat16);
  const nb::object bits = to_python(make_array(data.buffer, float16, data.layout));
  return numpy().attr("asarray")(bits).attr("view")(dtype);
}

nb::object export_numpy(const Call& c) {
  if (c.given(2) && !c.flag(2) && c.array(0).device() != Device::Cpu) {
    fail(c.name, "{}", kNeedsHostCopy);
  }
  const nb::object array = to_numpy(c);
  if (!c.given(2)) return numpy().attr("asarray")(array, c[1]);
  return numpy().attr("array")(array, c[1], nb::arg("copy") = c[2]);
}

struct BufferExport {
  Array array;
  Dims byte_strides;
};

}  // namespace

Array from_dlpack(nb::handle tensor, Buffer::Ownership ownership, std::string_view operation) {
  const nb::object capsule = request_capsule(tensor, operation);
  if (PyCapsule_IsValid(capsule.ptr(), VersionedManaged::kName) != 0) {
    return consume<VersionedManaged>(capsule, ownership, operation);
  }
  if (PyCapsule_IsValid(capsule.ptr(), LegacyManaged::kName) != 0) {
    return consume<LegacyManaged>(capsule, ownership, operation);
  }
  fail<TypeError>(operation, "{}.__dlpack__ did not give an unused DLPack capsule",
                  type_name_of(tensor));
}

int get_buffer(PyObject* self, Py_buffer* buffer, int flags) {
  buffer->obj = nullptr;
  return guarded(-1, [&] {
    constexpr std::string_view kName = "buffer";
    const auto wants = [&](int request) { return (flags & request) == request; };
    const Array stored = exported(to_array(self, kName), kName);
    if (stored.device() != Device::Cpu) {
      fail_export(kName, "the protocol is for host memory; use x.to('cpu')");
    }
    const View view = ArrayData::of(stored).view();
    const char* format = kBufferFormats[static_cast<int>(view.dtype)];
    if (format == nullptr) fail_export(kName, "the protocol has no bfloat16; use astype");
    if (wants(PyBUF_WRITABLE)) fail_export(kName, "arrays are read-only");
    const bool wants_contiguous = !wants(PyBUF_STRIDES) || wants(PyBUF_C_CONTIGUOUS) ||
                                  wants(PyBUF_F_CONTIGUOUS) || wants(PyBUF_ANY_CONTIGUOUS);
    if ((wants_contiguous && !view.contiguous()) ||
        (wants(PyBUF_F_CONTIGUOUS) && view.rank() > 1)) {
      fail_export(kName, "the elements are not contiguous in the order asked for");
    }
    auto held = std::make_unique<BufferExport>(BufferExport{stored, tidy_strides(view)});
    for (int64_t& stride : held->byte_strides) stride *= size_of(view.dtype);
    buffer->buf = view.bytes();
    buffer->len = byte_count(view.shape, view.dtype);
    buffer->itemsize = size_of(view.dtype);
    buffer->readonly = 1;
    buffer->ndim = wants(PyBUF_ND) ? view.rank() : 1;
    buffer->format = wants(PyBUF_FORMAT) ? const_cast<char*>(format) : nullptr;
    buffer->shape = wants(PyBUF_ND) ? const_cast<int64_t*>(view.shape.data()) : nullptr;
    buffer->strides = wants(PyBUF_STRIDES) ? held->byte_strides.data() : nullptr;
    buffer->suboffsets = nullptr;
    buffer->internal = held.release();
    buffer->obj = Py_NewRef(self);
    return 0;
  });
}

void release_buffer(PyObject* /*self*/, Py_buffer* buffer) {
  delete static_cast<BufferExport*>(buffer->internal);
}

void bind_exchange(nb::module_& module) {
  define_functions(
      module,
      {{"from_dlpack(x: object, /) -> Array",
        "An array that shares the memory of another library's tensor, and so sees changes to it.",
        [](const Call& c) {
          if (is_array(c[0]) || is_variable(c[0])) return c.array(0);
          if (!nb::hasattr(c[0], "__dlpack__")) c.reject(0, "a tensor with __dlpack__");
          return placed(from_dlpack(c[0], Buffer::Ownership::Shared, c.name));
        }}});
  define_methods(
      array_type,
      {{"__dlpack__(self, *, stream: typing.Any = None, max_version: tuple[int, int] | None = "
        "None, dl_device: tuple[int, int] | None = None, copy: bool | None = None) -> "
        "typing.Any",
        "A DLPack capsule of the elements, which must not be written to.", export_dlpack},
       {"__dlpack_device__(self) -> tuple[int, int]", "DLPack's name for the device.",
        [](const Call& c) { return dlpack_name_of(c.array(0).device()); }},
       {"__array__(self, dtype: typing.Any = None, copy: bool | None = None) -> "
        "numpy.typing.NDArray[typing.Any]",
        "A read-only NumPy view of the elements, or from the GPU a copy.", export_numpy},
       {"numpy(self) -> numpy.typing.NDArray[typing.Any]", "`numpy.asarray(self)`.", to_numpy}});
}

}  // namespace steppe::python
