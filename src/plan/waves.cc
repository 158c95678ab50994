#include "plan/waves.h"

#include <algorithm>

namespace ingot {
namespace {

// In waves.
struct Use {
  int64_t first = kUnbounded;
  int64_t last = -1;
  int64_t written = -1;

  void touch(int64_t wave) {
    first = std::min(first, wave);
    last = std::max(last, wave);
  }
};

std::vector<Use> form_waves(Schedule& schedule) {
  std::vector<Use> uses(schedule.buffers.size());
  int64_t wave = 0;
  const auto is_being_written = [&](const Operand& x) { return uses[x.buffer].written == wave; };
  for (Stage& stage : schedule.stages) {
    uses[stage.scratch].touch(wave + 1);
    for (Step& step : stage.steps) {
      step.waits = step.waits || schedule.threads == 1 || &step == stage.steps.data() ||
                   !step.kernel || std::ranges::any_of(step.launch.in, is_being_written);
      if (step.waits) ++wave;
      for (const Operand& in : step.launch.in) uses[in.buffer].touch(wave);
      for (const Operand& out : step.launch.out) {
        uses[out.buffer].touch(wave);
        uses[out.buffer].written = wave;
      }
      uses[stage.scratch].touch(wave);
    }
  }
  return uses;
}

}  // namespace

void plan_memory(Schedule& schedule) {
  const std::vector<Use> uses = form_waves(schedule);
  std::vector<std::vector<Lifetime>> lifetimes(schedule.stages.size());
  for (uint32_t index = 0; index < uses.size(); ++index) {
    const Buffer& buffer = schedule.buffers[index];
    const Use& use = uses[index];
    if (buffer.home != Buffer::Home::Arena || use.last < 0) continue;
    const Dim bytes = element_count(buffer.type.shape) * size_of(buffer.type.dtype);
    lifetimes[buffer.stage].push_back({index, use.first, use.last, bytes.typical()});
  }
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    schedule.stages[i].arena = Arena(std::move(lifetimes[i]));
  }
}

}  // namespace ingot
