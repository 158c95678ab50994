// Generated kernels: compiled by NVRTC, and bound to their arguments.
#pragma once

#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "cuda/command.h"
#include "cuda/nvidia/gpu.h"

namespace ingot::cuda {

// Thread-safe. Kernels go by their text, so equal ones are compiled once.
class Kernels {
 public:
  // Those that are new, as one program: that is much quicker than one by one.
  void compile(std::span<const std::string> texts);
  cudaKernel_t find_or_compile(const std::string& text);

 private:
  std::mutex mutex_;
  std::vector<Owned<cudaLibrary_t, cudaLibraryUnload>> libraries_;
  std::unordered_map<std::string, cudaKernel_t> kernels_;
};

class BoundKernel {
 public:
  BoundKernel(Kernels& kernels, const Step& step, const Generated& kernel, const Call& call,
              Fault* fault);

  void launch(cudaStream_t stream);

 private:
  cudaKernel_t kernel_;
  unsigned blocks_;
  unsigned threads_;
  Ints arguments_;  // each is a pointer or an int64_t
};

}  // namespace ingot::cuda
