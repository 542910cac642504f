// Two "cuda" devices for a CPU build of torch, backed by the host's memory.
//
// An allocator counts their bytes. Every operator checks its arguments' devices as CUDA's would,
// and then runs the CPU's kernel on the same memory. Load this before torch is imported.

#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <cstring>
#include <map>
#include <mutex>
#include <set>

using namespace c10;
using at::Tensor;
using std::optional;
using torch::jit::Stack;

constexpr DeviceIndex kDevices = 2;
static thread_local DeviceIndex current = 0;

// What Python reads and sets.
extern "C" {
int64_t used_bytes[kDevices], peak_bytes[kDevices];
int64_t capacity;  // of each device, in bytes
int64_t failed_allocations;
int64_t waiting_is_an_error;

// Returns the current device, and then changes it unless `index` is negative.
int exchange_device(int index) {
  int before = current;
  if (index >= 0) current = index;
  return before;
}
}

// Devices and memory.

struct Guard : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return kDevices; }
  Device getDevice() const override { return {kCUDA, current}; }
  Device exchangeDevice(Device to) const override {
    return {kCUDA, static_cast<DeviceIndex>(exchange_device(to.index()))};
  }
  void setDevice(Device to) const override { exchange_device(to.index()); }
  void uncheckedSetDevice(Device to) const noexcept override { exchange_device(to.index()); }

  // Nothing is asynchronous, so one stream serves, and events do nothing.
  Stream getStream(Device device) const override { return Stream(Stream::DEFAULT, device); }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream exchangeStream(Stream stream) const override { return stream; }
  void record(void**, const Stream&, DeviceIndex, EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  void recordDataPtrOnStream(const DataPtr&, const Stream&) const override {}
};
C10_REGISTER_GUARD_IMPL(CUDA, Guard);

namespace at {
struct CUDAHooks : CUDAHooksInterface {
  CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool hasCUDA() const override { return true; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return kDevices; }
  DeviceIndex getCurrentDevice() const override { return current; }
  Allocator* getPinnedMemoryAllocator() const override { return GetCPUAllocator(); }
};
REGISTER_CUDA_HOOKS(CUDAHooks);
}  // namespace at

struct Block {
  size_t size;
  DeviceIndex device;
};
static std::mutex blocks_lock;
// Never destroyed, since tensors are still freed while the process exits.
static auto& blocks = *new std::map<void*, Block>;

static void release(void* data) {
  std::lock_guard lock(blocks_lock);
  Block block = blocks.extract(data).mapped();
  used_bytes[block.device] -= block.size;
  free(data);
}

// Like CUDA's own, it allocates on the current device.
static struct CountingAllocator : Allocator {
  DataPtr allocate(size_t size) override {
    std::lock_guard lock(blocks_lock);
    int64_t total = used_bytes[current] + size;
    failed_allocations += total > capacity;
    TORCH_CHECK_WITH(OutOfMemoryError, total <= capacity,
                     "CUDA out of memory. Tried to allocate ", size, " bytes");
    void* data = aligned_alloc(64, size / 64 * 64 + 64);
    memset(data, 0xff, size);  // NaN, so that a read of torch.empty shows
    blocks[data] = {size, current};
    used_bytes[current] = total;
    peak_bytes[current] = std::max(peak_bytes[current], total);
    return {data, data, release, {kCUDA, current}};
  }
  void copy_data(void* to, const void* from, size_t size) const override { memcpy(to, from, size); }
} allocator;
static AllocatorRegisterer<kCUDA> registered(&allocator);

// The operators that make, copy and view tensors.

// Called wherever the host would wait for a real device.
static void wait_for(const std::string& what) {
  TORCH_CHECK(!waiting_is_an_error, "called a synchronizing CUDA operation: ", what);
}

// The same memory as a CPU tensor. To `write`, a copy-on-write tensor first gets its own.
static Tensor on_host(const Tensor& tensor, bool write) {
  if (!tensor.defined() || !tensor.is_cuda()) return tensor;
  auto& storage = tensor.storage();
  void* data = write ? storage.mutable_data() : const_cast<void*>(storage.data());
  Storage alias(Storage::use_byte_size_t(), storage.nbytes(), DataPtr(data, Device(kCPU)), nullptr,
                /*resizable=*/false);
  auto view =
      at::detail::make_tensor<TensorImpl>(std::move(alias), DispatchKey::CPU, tensor.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                    tensor.storage_offset());
  return view;
}

static Tensor empty(IntArrayRef size, optional<ScalarType> dtype, optional<Layout>,
                    optional<Device> device, optional<bool>, optional<MemoryFormat> format) {
  DeviceGuard guard(device.value_or(Device(kCUDA)));
  return at::detail::empty_generic(size, &allocator, DispatchKeySet(DispatchKey::CUDA),
                                   dtype_or_default(dtype), format);
}

static Tensor empty_strided(IntArrayRef size, IntArrayRef stride, optional<ScalarType> dtype,
                            optional<Layout>, optional<Device> device, optional<bool>) {
  DeviceGuard guard(device.value_or(Device(kCUDA)));
  return at::detail::empty_strided_generic(size, stride, &allocator,
                                           DispatchKeySet(DispatchKey::CUDA),
                                           dtype_or_default(dtype));
}

static Tensor& copy(Tensor& to, const Tensor& from, bool non_blocking) {
  if (to.is_meta()) return to;
  if (to.is_cuda() != from.is_cuda() && !non_blocking && to.numel()) wait_for("a blocking copy");
  DeviceGuard guard(to.is_cuda() ? to.device() : from.device());
  Tensor written = on_host(to, true);  // first, since it may move memory that `from` shares
  written.copy_(on_host(from, false));
  return to;
}

static const Tensor& resize(const Tensor& tensor, IntArrayRef size, optional<MemoryFormat>) {
  if (tensor.sizes() == size) return tensor;
  DeviceGuard guard(tensor.device());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  size_t needed = (tensor.numel() + tensor.storage_offset()) * tensor.itemsize();
  if (auto& storage = tensor.storage(); needed > storage.nbytes()) {
    DataPtr larger = allocator.allocate(needed);
    memcpy(larger.get(), storage.data(), storage.nbytes());
    storage.set_data_ptr_noswap(std::move(larger));
    storage.set_nbytes(needed);
  }
  return tensor;
}

// A view touches no data, so the CPU's kernel takes the device's tensor as it is.
static void run_view(const OperatorHandle& op, Stack* stack) {
  op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
}

// Every other operator.

// Turns one call's arguments into the CPU's, and refuses what CUDA would refuse.
struct HostArguments {
  const std::string& name;  // of the operator
  optional<Device> device;  // of the arguments so far

  Tensor convert(const Tensor& tensor, bool write, bool is_index = false) {
    if (!tensor.defined()) return tensor;
    if (is_index && tensor.scalar_type() == kBool) wait_for("indexing by a mask");
    if (!tensor.is_cuda()) {
      if (is_index) wait_for("indices on the CPU");
      TORCH_CHECK(is_index || (tensor.dim() == 0 && !write),
                  "Expected all tensors to be on the same device, but found cuda and cpu in ",
                  name);
      return tensor;
    }
    TORCH_CHECK(!device || *device == tensor.device(),
                "Expected all tensors to be on the same device, but found ", *device, " and ",
                tensor.device(), " in ", name);
    device = tensor.device();
    DeviceGuard guard(tensor.device());
    // The kernel may resize an empty `out=`, which an alias does not allow.
    return write && !tensor.numel() ? on_host(tensor, false).clone() : on_host(tensor, write);
  }

  IValue convert(const IValue& value, bool write) {
    if (value.isTensor()) return convert(value.toTensor(), write);
    if (value.isTensorList()) {
      List<Tensor> list;
      for (const Tensor& each : value.toTensorVector()) list.push_back(convert(each, write));
      return list;
    }
    if (value.isOptionalTensorList()) {
      bool is_index = name == "aten::index" || name == "aten::_index_put_impl_";
      List<optional<Tensor>> list;
      for (auto& each : value.toOptionalTensorVector())
        list.push_back(each ? optional(convert(*each, write, is_index)) : each);
      return list;
    }
    if (value.isDevice()) {
      device = value.toDevice();
      return Device(kCPU);
    }
    TORCH_CHECK(!value.isGenerator(), "Expected a 'cuda' device type for generator");
    return value;
  }
};

// The host needs the results of these, or their sizes.
static const std::set<std::string> kWaiting = {
    "aten::_local_scalar_dense", "aten::_unique2",      "aten::bincount",
    "aten::equal",               "aten::masked_select", "aten::nonzero"};

static void run_on_host(const OperatorHandle& op, Stack* stack) {
  auto& formal = op.schema().arguments();
  size_t count = formal.size();
  Stack given = torch::jit::pop(*stack, count), passed;
  HostArguments arguments{op.schema().name()};
  for (size_t i = 0; i < count; i++) {
    bool write = formal[i].alias_info() && formal[i].alias_info()->isWrite();
    passed.push_back(arguments.convert(given[i], write));
  }
  if (kWaiting.contains(arguments.name)) wait_for(arguments.name);

  DeviceGuard guard(arguments.device.value_or(Device(kCUDA)));
  Stack results = passed;
  op.callBoxed(&results);

  for (size_t i = 0; i < count; i++) {
    if (!given[i].isTensor() || !formal[i].alias_info()) continue;
    const Tensor &out = given[i].toTensor(), &filled = passed[i].toTensor();
    if (out.defined() && !out.numel() && filled.numel())
      on_host(resize(out, filled.sizes(), {}), true).copy_(filled);
  }
  auto to_device = [&](const Tensor& result) -> Tensor {
    if (!result.defined()) return result;
    for (size_t i = 0; i < count; i++)
      if (passed[i].isTensor() && passed[i].toTensor().is_same(result)) return given[i].toTensor();
    Tensor dense = result.is_non_overlapping_and_dense() ? result : result.contiguous();
    Tensor made = empty_strided(dense.sizes(), dense.strides(), dense.scalar_type(), {}, {}, {});
    on_host(made, true).copy_(dense);
    return made;
  };
  for (const IValue& result : results) {
    if (result.isTensor()) {
      stack->push_back(to_device(result.toTensor()));
    } else if (result.isTensorList()) {
      List<Tensor> list;
      for (const Tensor& each : result.toTensorVector()) list.push_back(to_device(each));
      stack->push_back(list);
    } else {
      stack->push_back(result);
    }
  }
}

TORCH_LIBRARY_IMPL(_, CUDA, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("copy_", copy);
  library.impl("resize_", resize);
  for (auto name : {"as_strided", "view", "_reshape_alias", "unfold", "is_set_to",
                    "set_.source_Storage", "set_.source_Storage_storage_offset",
                    "set_.source_Tensor"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&run_view>());
  // torch's generic versions of these look for cuDNN or cuSOLVER, and never reach the fallback.
  for (auto name : {"convolution", "convolution_backward", "_linalg_svd"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
}
