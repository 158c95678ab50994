#include "cuda/nvidia/kernels.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <set>
#include <sstream>

#include "core/checked.h"
#include "cuda/writer.h"
#include "device_sources.h"

namespace ingot::cuda {
namespace {

// Fills any GPU many times over. Kernels loop over the items beyond.
constexpr int64_t kMostBlocks = 1 << 16;

std::string preamble() {
  std::string text(kPrelude);
  text += "enum class Fn {";
  for (size_t fn = 0; fn < kFnCount; ++fn) text += fmt::format(" {},", static_cast<Fn>(fn));
  text += " };\n";
  std::istringstream formulas{std::string(kFormulas)};
  for (std::string line; std::getline(formulas, line);) {
    if (!line.starts_with('#')) text += line + '\n';
  }
  return text + "using namespace ingot::formulas;\n";
}

void check(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) throw RunError("NVRTC failed: {}", nvrtcGetErrorString(status));
}

void destroy(nvrtcProgram program) { nvrtcDestroyProgram(&program); }

std::string compile_to_cubin(const std::string& source) {
  const char* header_name = "intrinsics.cuh";
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "ingot.cu", 1, &kIntrinsics, &header_name));
  const Owned<nvrtcProgram, destroy> owner(program);

  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture());
  // No contraction, as on the CPU.
  const std::array options{target.c_str(), "--std=c++20", "--device-as-default-execution-space",
                           "--fmad=false", "--disable-warnings"};
  size_t size = 0;
  if (const nvrtcResult status = nvrtcCompileProgram(program, options.size(), options.data());
      status != NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(program, log.data()));
    throw RunError("NVRTC failed: {}\n{}", nvrtcGetErrorString(status), log.c_str());
  }
  check(nvrtcGetCUBINSize(program, &size));
  std::string cubin(size, '\0');
  check(nvrtcGetCUBIN(program, cubin.data()));
  return cubin;
}

std::string name_of(size_t number) { return fmt::format("ingot_{}", number); }

}  // namespace

void Kernels::compile(std::span<const std::string> texts) {
  const std::lock_guard lock(mutex_);
  std::set<std::string_view> fresh;
  for (const std::string& text : texts) {
    if (!kernels_.contains(text)) fresh.insert(text);
  }
  if (fresh.empty()) return;
  std::string source = preamble();
  size_t number = kernels_.size();
  for (const std::string_view text : fresh) {
    source +=
        std::string(text).replace(text.find(kKernelName), kKernelName.size(), name_of(number++));
  }

  const std::string cubin = compile_to_cubin(source);
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "load kernels");
  libraries_.emplace_back(library);
  for (const std::string_view text : fresh) {
    cudaKernel_t kernel = nullptr;
    check(cudaLibraryGetKernel(&kernel, library, name_of(kernels_.size()).c_str()),
          "find a kernel");
    kernels_.emplace(text, kernel);
  }
}

cudaKernel_t Kernels::find_or_compile(const std::string& text) {
  compile({&text, 1});
  const std::lock_guard lock(mutex_);
  return kernels_.at(text);
}

BoundKernel::BoundKernel(Kernels& kernels, const Step& step, const Generated& kernel,
                         const Call& call, Fault* fault)
    : kernel_(kernels.find_or_compile(kernel_text(step.launch, kernel))),
      blocks_(std::clamp<int64_t>(
          ceil_div(call.values[kernel.items], kernel.has_block_per_item ? 1 : kernel.threads), 1,
          kMostBlocks)),
      threads_(kernel.threads) {
  const auto add = [&](const void* pointer) {
    arguments_.push_back(reinterpret_cast<intptr_t>(pointer));
  };
  for (const TensorRef& x : call.in) add(x.data);
  for (const TensorRef& y : call.out) add(y.data);
  arguments_.append_range(call.values);
  add(fault);
  add(&step);
}

void BoundKernel::launch(cudaStream_t stream) {
  std::vector<void*> addresses;
  addresses.reserve(arguments_.size());
  for (int64_t& argument : arguments_) addresses.push_back(&argument);
  check(cudaLaunchKernel(kernel_, blocks_, threads_, addresses.data(), 0, stream),
        "launch a kernel");
}

}  // namespace ingot::cuda
