#include "cuda/nvidia/gpu.h"

#include "core/error.h"

namespace ingot::cuda {
namespace {

constexpr int kDevice = 0;

}  // namespace

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next library to ask would take it for its own
  throw RunError("CUDA failed to {}: {}", what, cudaGetErrorString(status));
}

DeviceScope::DeviceScope() {
  cudaError_t status = cudaGetDevice(&previous_);
  if (status == cudaSuccess) status = cudaSetDevice(kDevice);
  if (status != cudaSuccess) {
    throw Unsupported("CUDA has no GPU to use: {}", cudaGetErrorString(status));
  }
}

DeviceScope::~DeviceScope() {
  if (previous_ != kDevice) cudaSetDevice(previous_);
}

int architecture() {
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, kDevice), "name the GPU");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, kDevice), "name the GPU");
  return (10 * major) + minor;
}

Device locate(const void* address) {
  const DeviceScope scope;
  cudaPointerAttributes found{};
  check(cudaPointerGetAttributes(&found, address), "locate memory");
  if (found.type != cudaMemoryTypeDevice && found.type != cudaMemoryTypeManaged) return Device::Cpu;
  if (found.device != kDevice) {
    throw InvalidArgument("{} is on GPU {}, and models run on GPU {}", address, found.device,
                          kDevice);
  }
  return Device::Cuda;
}

std::shared_ptr<std::byte> allocate(Device device, int64_t bytes) {
  const DeviceScope scope;
  const bool is_pinned = device == Device::Cpu;
  void* memory = nullptr;
  const cudaError_t status =
      is_pinned ? cudaHostAlloc(&memory, bytes, cudaHostAllocMapped) : cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    throw RunError("out of {} memory: cannot allocate {} bytes", is_pinned ? "pinned" : "GPU",
                   bytes);
  }
  check(status, "allocate memory");
  return {static_cast<std::byte*>(memory), is_pinned ? cudaFreeHost : cudaFree};
}

void copy(const std::byte* from, std::byte* to, int64_t bytes, cudaStream_t stream) {
  if (bytes != 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy");
}

}  // namespace ingot::cuda
