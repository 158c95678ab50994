#include "extend/kernel.h"

#include <algorithm>

#include "core/aligned_buffer.h"
#include "core/checked.h"
#include "cpu/split.h"
#include "runtime/thread_pool.h"

namespace ingot {
namespace {

// As the step is alone in its stage, the pool is idle and the scratch of every lane is its own.
class PoolTeam final : public Team {
 public:
  PoolTeam(Job& job, int threads, std::byte* scratch, int64_t scratch_bytes)
      : job_(job), threads_(threads), scratch_(scratch), scratch_bytes_(scratch_bytes) {}

  void share(int64_t items, double cycles_each, const Loop& loop) override {
    if (is_sharing_.exchange(true)) throw RunError("parallel loops do not nest");
    const cpu::Split split(std::max<int64_t>(items, 0), std::max(1.0, cycles_each), threads_);
    job_.run_tasks(split.tasks(), [&](int64_t task, int lane) {
      loop(split[task], scratch_ + (lane * scratch_bytes_));
    });
    is_sharing_ = false;
  }

 private:
  Job& job_;
  int threads_;
  std::byte* scratch_;
  int64_t scratch_bytes_;
  std::atomic<bool> is_sharing_ = false;
};

struct CustomKernel {
  CustomOperator::Compute compute;
  Signature signature;
  std::shared_ptr<Job> job;  // made for each context's copy

  int64_t prepare(const Call& call) {
    if (!job) job = std::make_shared<Job>(1, call.threads);
    return 1;
  }

  void run(const Call& call, Task task) const {
    constexpr int64_t kUnset = -1;
    const size_t outputs = signature.outputs.size();
    const std::span sizes(call.out[outputs].as<int64_t>(), signature.bounded_axis_count());
    std::ranges::fill(sizes, kUnset);
    PoolTeam team(*job, call.threads, task.scratch, round_up(call.values[0], kAlignment));
    compute({call.in, call.out.first(outputs), sizes, call.out.back().data, team});

    auto next = sizes.begin();
    for (size_t i = 0; i < outputs; ++i) {
      for (const int64_t axis : signature.outputs[i].bounded_axes) {
        const int64_t size = *next++;
        if (size >= 0 && size <= call.out[i].dims[axis]) continue;
        throw RunError("the size of output {} along axis {} must be set to 0..{}, but is {}", i,
                       axis, call.out[i].dims[axis], size);
      }
    }
  }
};

}  // namespace

std::shared_ptr<const Kernel> custom_kernel(CustomOperator::Compute compute, Signature signature) {
  return std::make_shared<const KernelOf<CustomKernel>>(
      CustomKernel{std::move(compute), std::move(signature)});
}

}  // namespace ingot
