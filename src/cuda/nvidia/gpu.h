// The CUDA runtime, with errors as exceptions and handles that release themselves.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <type_traits>

#include "core/device.h"

namespace ingot::cuda {

// Throws RunError.
void check(cudaError_t status, const char* what);

// Makes the first GPU the thread's own while it lives. Throws Unsupported if there is none.
class DeviceScope {
 public:
  DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int previous_ = 0;
};

template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { kRelease(handle); }
};
template <class Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

// Such as 90, for sm_90.
int architecture();
Device locate(const void* address);
std::shared_ptr<std::byte> allocate(Device device, int64_t bytes);
void copy(const std::byte* from, std::byte* to, int64_t bytes, cudaStream_t stream);

}  // namespace ingot::cuda
