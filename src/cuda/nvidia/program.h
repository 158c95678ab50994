#pragma once

#include <mutex>
#include <vector>

#include "cuda/nvidia/kernels.h"
#include "plan/accelerator.h"

namespace ingot::cuda {

class GpuProgram final : public DeviceProgram {
 public:
  // The steps make resident buffers from constants, once.
  explicit GpuProgram(std::vector<Step> setup) : setup_(std::move(setup)) {}

  std::unique_ptr<Queue> open(const Schedule& schedule) override;

  Kernels& kernels() { return kernels_; }
  std::byte* resident(uint32_t buffer) const { return weights_.get() + offsets_[buffer]; }

 private:
  void compile(const Schedule& schedule);
  void upload(const Schedule& schedule);

  std::vector<Step> setup_;
  Kernels kernels_;

  std::mutex opening_;
  bool is_ready_ = false;
  std::shared_ptr<std::byte> weights_;
  Ints offsets_;  // by buffer
};

// queue.cc
std::unique_ptr<Queue> make_queue(GpuProgram& program);

}  // namespace ingot::cuda
