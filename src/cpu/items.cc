#include "cpu/items.h"

namespace ingot::cpu {
namespace {

// The last two of the call's values are the number of items and the cost of each.
struct ItemKernel {
  ItemLoop loop;
  Split split;

  int64_t prepare(const Call& call) {
    const auto work = call.values.last(2);
    split = Split(work[0], static_cast<double>(work[1]), call.threads);
    return split.tasks();
  }
  void run(const Call& call, Task task) const { loop(call, split[task.index], task.scratch); }
  void run_rows(const Call& call, Range rows, Task task) const { loop(call, rows, task.scratch); }
};

}  // namespace

void emit_items(Lowering& l, Launch launch, const Dim& items, const Dim& cycles_each,
                ItemLoop loop) {
  launch.values.insert(launch.values.end(), {items, cycles_each});
  l.emit(ItemKernel{std::move(loop)}, std::move(launch));
}

}  // namespace ingot::cpu
