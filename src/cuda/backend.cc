// The library's entry, and the choice between a kernel of the GPU's and the host's.
#include "cuda/lower.h"
#include "cuda/nvidia/gpu.h"
#include "cuda/nvidia/program.h"
#include "cuda/passes.h"
#include "graph/ops/all.h"

namespace ingot::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Backend& host, Precision precision) : host_(host), precision_(precision) {}

 private:
  void lower(const Op& op, Lowering& l) const override {
    bool is_done = false;
    visit_op_named<KernelOps>(op.name(), [&]<class T>() {
      if constexpr (requires { cuda::lower(*op.as<T>(), l); }) {
        is_done = cuda::lower(*op.as<T>(), l);
      } else if constexpr (requires { cuda::lower(*op.as<T>(), l, precision_); }) {
        is_done = cuda::lower(*op.as<T>(), l, precision_);
      }
    });
    if (!is_done) host_.lower(op, l);
  }

  void copy(const Operand& from, const Operand& to, Lowering& l) const override {
    lower_program({}, {from}, to, l);
  }

  void regroup(Schedule& schedule) const override {
    if (precision_ == Precision::Fast) narrow_products(schedule);
    std::vector<Step> setup = hoist_constant_copies(schedule);
    place_steps(schedule);
    schedule.program = std::make_shared<GpuProgram>(std::move(setup));
  }

  const Backend& for_subgraphs() const override { return host_; }

  const Backend& host_;
  Precision precision_;
};

class CudaAccelerator final : public Accelerator {
  Schedule plan(const Module& module, const Backend& host, int threads) const override {
    return make_schedule(module.graph, CudaBackend(host, module.precision), threads);
  }
  void require_device() const override { const DeviceScope scope; }
  Device locate(const void* address) const override { return cuda::locate(address); }
  std::shared_ptr<std::byte> allocate(Device device, int64_t bytes) const override {
    return cuda::allocate(device, bytes);
  }
};

}  // namespace
}  // namespace ingot::cuda

const ingot::Accelerator* ingot_accelerator() {
  static const ingot::cuda::CudaAccelerator kAccelerator;
  return &kAccelerator;
}
