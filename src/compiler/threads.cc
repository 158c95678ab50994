#include "compiler/threads.h"

#include "cpu/split.h"
#include "runtime/thread_pool.h"

namespace ingot {

cpu::Spread spread_over(int threads) {
  return [threads](int64_t items, double cycles_each, const std::function<void(Range)>& body) {
    constexpr double kLeastCycles = 3e5;  // for each thread, as it has to be woken
    const double worth = static_cast<double>(items) * cycles_each / kLeastCycles;
    const auto lanes = static_cast<int>(std::min<double>(threads, worth));
    if (lanes < 2) return body({0, items});
    const cpu::Split split(items, cycles_each, lanes);
    Job(1, lanes).run_tasks(split.tasks(), [&](int64_t task, int /*lane*/) { body(split[task]); });
  };
}

}  // namespace ingot
