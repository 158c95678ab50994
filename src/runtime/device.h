// The runtime's side of running on a GPU.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "plan/accelerator.h"
#include "runtime/arguments.h"
#include "runtime/frame.h"

namespace ingot {

// Loads the back end the first time. Throws Unsupported if that fails.
const Accelerator& accelerator();

// Throws InvalidArgument unless a model for `model` can use memory that is said to be on `claimed`,
// and that is where it is.
void check_memory(Device model, Device claimed, std::string_view role, std::string_view name,
                  std::span<const std::byte> memory);

// Memory on the GPU, or pinned on the host. It keeps nothing when it grows.
class DeviceBuffer {
 public:
  explicit DeviceBuffer(Device device = Device::Cuda) : device_(device) {}

  std::byte* reserve(int64_t bytes);
  int64_t capacity() const { return capacity_; }

 private:
  Device device_;
  std::shared_ptr<std::byte> memory_;
  int64_t capacity_ = 0;
};

// Takes a run's inputs to the device and its outputs back, except those that are there already.
class Staging final : private RunMemory {
 public:
  using Body = std::function<void(std::span<const InputRef>, RunMemory&)>;

  // The schedule outlives this.
  explicit Staging(const Schedule& schedule);

  Queue& queue() const { return *queue_; }

  // `out` has the outputs that the caller gave memory for. Nothing is under way afterwards, even if
  // this throws.
  void run(std::span<const InputRef> inputs, std::span<const TensorView> out, RunMemory& memory,
           const Body& body);

 private:
  struct Result {
    DeviceBuffer made;
    std::byte* wanted = nullptr;
    int64_t bytes = 0;
  };

  std::byte* workspace(int64_t bytes) override { return memory_->workspace(bytes); }
  std::byte* output(size_t index, std::span<const int64_t> dims, int64_t bytes) override;
  void upload(std::span<const InputRef> inputs);

  const Schedule* schedule_;
  std::unique_ptr<Queue> queue_;
  DeviceBuffer pinned_{Device::Cpu};
  DeviceBuffer uploaded_;
  std::vector<InputRef> inputs_;
  std::vector<Result> results_;

  // Of the present run.
  RunMemory* memory_ = nullptr;
  std::span<const TensorView> out_;
};

}  // namespace ingot
