#include "compiler/threads.h"

#include <array>

#include "cpu/split.h"
#include "runtime/thread_pool.h"

namespace ingot {
namespace {

struct Parts final : Work {
  Parts(cpu::Split parts, const std::function<void(Range)>& each) : split(parts), body(each) {}
  void run(size_t /*step*/, int64_t task, int /*lane*/) override { body(split[task]); }

  cpu::Split split;
  const std::function<void(Range)>& body;
};

}  // namespace

cpu::Spread spread_over(int threads) {
  return [threads](int64_t items, double cycles_each, const std::function<void(Range)>& body) {
    constexpr double kLeastCycles = 3e5;  // for each thread, as it has to be woken
    const double worth = static_cast<double>(items) * cycles_each / kLeastCycles;
    const auto lanes = static_cast<int>(std::min<double>(threads, worth));
    if (lanes < 2) return body({0, items});
    Parts parts(cpu::Split(items, cycles_each, lanes), body);
    Job job(1, lanes);
    job.deal(std::array{Job::Step{parts.split.tasks()}});
    job.run(parts);
  };
}

}  // namespace ingot
