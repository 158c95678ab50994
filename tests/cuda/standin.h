// A stand-in for a GPU: the parts of the CUDA runtime, NVRTC, cuBLASLt and cuDNN that the back end
// calls, done on the host as NVIDIA's headers describe them. It is stricter than a device where it
// can be. The host cannot read its memory, nothing happens until a stream is waited for, and a
// graph runs its branches in the reverse of the order that they were captured in.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace standin {

// Ends the process: the back end has broken a rule of the interface.
void require(bool holds, const char* rule);

// Where the host finds bytes of device memory, which must all be within one allocation.
std::byte* host_address(const void* device, int64_t bytes = 0);

void enqueue(cudaStream_t stream, std::function<void()> work);

// A number that tests read or set by its name.
int64_t& counter(const std::string& name);

}  // namespace standin
