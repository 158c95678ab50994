#include "plan/waves.h"

#include <algorithm>
#include <deque>
#include <unordered_set>

#include "core/aligned_buffer.h"

namespace ingot {
namespace {

// In waves.
struct Use {
  int64_t first = kUnbounded;
  int64_t last = -1;
  int64_t read = -1;
  int64_t written = -1;

  void touch(int64_t wave) {
    first = std::min(first, wave);
    last = std::max(last, wave);
  }
};

struct Wave {
  uint32_t stage = 0;
  std::span<Step> steps;
  double scratch = 0;  // bytes at typical sizes, as is the next
  double tensors = 0;
};

std::vector<Wave> form_waves(Schedule& schedule, std::vector<Use>& uses) {
  std::vector<Wave> waves;
  const auto wave = [&] { return std::ssize(waves) - 1; };
  const auto is_being_written = [&](const Operand& x) { return uses[x.buffer].written == wave(); };
  const auto is_being_read = [&](const Operand& x) { return uses[x.buffer].read == wave(); };
  const bool is_serial = schedule.threads == 1 && !schedule.program;
  for (uint32_t stage = 0; stage < schedule.stages.size(); ++stage) {
    std::vector<Step>& steps = schedule.stages[stage].steps;
    for (Step& step : steps) {
      step.waits = step.waits || is_serial || &step == steps.data() || !step.kernel ||
                   std::ranges::any_of(step.launch.in, is_being_written) ||
                   std::ranges::any_of(step.launch.out, is_being_read);
      if (step.waits) waves.push_back({stage, {&step, 1}});
      Wave& present = waves.back();
      present.steps = {present.steps.data(), &step + 1};
      present.scratch = std::max(
          present.scratch, static_cast<double>(schedule.threads) * step.launch.scratch.typical());
      for (const Operand& in : step.launch.in) uses[in.buffer].touch(uses[in.buffer].read = wave());
      for (const Operand& out : step.launch.out) {
        uses[out.buffer].touch(uses[out.buffer].written = wave());
      }
    }
  }
  return waves;
}

int64_t typical_bytes(const Buffer& buffer) {
  return (element_count(buffer.type.shape) * size_of(buffer.type.dtype)).typical();
}

Dim most_scratch(std::span<const Step> steps) {
  // Pairwise, as a formula may only be so deep.
  std::deque<Dim> sizes{0};
  std::unordered_set<Dim, DimHash> seen;
  for (const Step& step : steps) {
    if (seen.insert(step.launch.scratch).second) sizes.push_back(step.launch.scratch);
  }
  for (; sizes.size() > 1; sizes.erase(sizes.begin(), sizes.begin() + 2)) {
    sizes.push_back(max(sizes[0], sizes[1]));
  }
  return sizes[0];
}

// Sizes are known from there on, so memory can be in that stage's arena, which may be the
// workspace.
uint32_t first_with_its_symbols(const Schedule& schedule, uint32_t stage) {
  while (stage > 0 && schedule.stages[stage - 1].steps.back().control.defines().empty()) --stage;
  return stage;
}

// Scratch that stays in one place stays in its thread's cache, so neighbouring waves share a buffer
// as long as that does not raise the peak.
void add_scratch(Schedule& schedule, std::span<const Wave> waves,
                 std::vector<std::vector<Lifetime>>& lifetimes) {
  double peak = 0;
  for (const Wave& wave : waves) peak = std::max(peak, wave.tensors + wave.scratch);
  for (int64_t first = 0, end = 0; first < std::ssize(waves); first = end) {
    Wave all = waves[first];
    for (end = first + 1; end < std::ssize(waves) && waves[end].stage == all.stage; ++end) {
      all.tensors = std::max(all.tensors, waves[end].tensors);
      all.scratch = std::max(all.scratch, waves[end].scratch);
      if (all.tensors + all.scratch > peak) break;
      all.steps = {all.steps.data(), all.steps.size() + waves[end].steps.size()};
    }
    const uint32_t stage = first_with_its_symbols(schedule, all.stage);
    const auto index = static_cast<uint32_t>(schedule.buffers.size());
    const Dim lane = ceil_div(most_scratch(all.steps), kAlignment) * kAlignment;
    schedule.buffers.push_back(
        {.home = schedule.program ? Buffer::Home::HostArena : Buffer::Home::Arena,
         .stage = stage,
         .type = {DType::U8, {schedule.threads, lane}}});
    lifetimes[stage].push_back({index, first, end - 1, typical_bytes(schedule.buffers[index])});
    for (Step& step : all.steps) step.scratch = index;
  }
}

}  // namespace

void plan_memory(Schedule& schedule) {
  std::vector<Use> uses(schedule.buffers.size());
  std::vector<Wave> waves = form_waves(schedule, uses);
  std::vector<std::vector<Lifetime>> lifetimes(schedule.stages.size());
  std::vector<double> growth(waves.size() + 1);
  for (uint32_t index = 0; index < uses.size(); ++index) {
    const Buffer& buffer = schedule.buffers[index];
    const Use& use = uses[index];
    const bool is_planned =
        buffer.home == Buffer::Home::Arena || buffer.home == Buffer::Home::HostArena;
    if (!is_planned || use.last < 0) continue;
    const int64_t bytes = typical_bytes(buffer);
    lifetimes[buffer.stage].push_back({index, use.first, use.last, bytes});
    growth[use.first] += static_cast<double>(bytes);
    growth[use.last + 1] -= static_cast<double>(bytes);
  }
  double live = 0;
  for (size_t i = 0; i < waves.size(); ++i) waves[i].tensors = live += growth[i];
  add_scratch(schedule, waves, lifetimes);
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    const auto on_host = std::ranges::stable_partition(lifetimes[i], [&](const Lifetime& lifetime) {
      return schedule.buffers[lifetime.buffer].home == Buffer::Home::Arena;
    });
    schedule.stages[i].host_arena = Arena({on_host.begin(), on_host.end()});
    lifetimes[i].erase(on_host.begin(), on_host.end());
    schedule.stages[i].arena = Arena(std::move(lifetimes[i]));
  }
}

}  // namespace ingot
