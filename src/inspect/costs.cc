#include "inspect/costs.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "inspect/limits.h"

namespace ingot {
namespace {

using Clock = std::chrono::steady_clock;
using Samples = std::unordered_map<const Step*, std::vector<double>>;

// Gives each step's time in each run, and leaves the fastest run in `fastest`.
Samples sample_times(const std::function<void(RunProfile&)>& run, double seconds,
                     RunProfile& fastest) {
  constexpr int kFewestRuns = 3;
  constexpr int kMostRuns = 1000;
  Samples samples;
  double least = std::numeric_limits<double>::infinity();
  const auto end = Clock::now() + std::chrono::duration<double>(seconds);
  for (int runs = 0; runs < kFewestRuns || (runs < kMostRuns && Clock::now() < end); ++runs) {
    RunProfile profile;
    run(profile);
    double total = 0;
    for (const StepProfile& call : profile) {
      std::vector<double>& times = samples[call.step];
      times.resize(runs + 1);
      times.back() += call.seconds;
      total += call.seconds;
    }
    if (total < least) fastest = std::move(profile);
    least = std::min(least, total);
  }
  return samples;
}

double median(std::vector<double>& times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

// Weights are read again only after all the others, so the whole model decides which cache has
// them.
Cost least_cost(const StepProfile& call, int64_t model_weight_bytes, Limits& limits) {
  const auto reading = [&](int64_t bytes, int64_t working_set) {
    return bytes == 0 ? 0 : static_cast<double>(bytes) / limits.bytes_per_second(working_set);
  };
  const int64_t others = call.bytes - call.weight_bytes;
  Cost cost{.flops = call.flops, .bytes = call.bytes};
  cost.traffic_seconds = reading(call.weight_bytes, model_weight_bytes) + reading(others, others);
  if (call.flops != 0) {
    cost.arithmetic_seconds = static_cast<double>(call.flops) /
                              (limits.flops_per_second() * call.step->launch.arithmetic.speed);
  }
  cost.least_seconds = std::max(cost.arithmetic_seconds, cost.traffic_seconds);
  return cost;
}

std::vector<KernelCost> by_kernel(std::span<const StepCost> steps) {
  std::map<std::string_view, KernelCost> sums;
  for (const StepCost& step : steps) {
    KernelCost& sum = sums[step.launch().name];
    sum.name = step.launch().name;
    sum.cost += step.cost;
    ++sum.steps;
  }
  std::vector<KernelCost> kernels;
  kernels.reserve(sums.size());
  for (const auto& [name, sum] : sums) kernels.push_back(sum);
  std::ranges::sort(kernels, std::greater(), [](const KernelCost& k) { return k.cost.seconds; });
  return kernels;
}

}  // namespace

Cost& Cost::operator+=(const Cost& other) {
  seconds += other.seconds;
  flops += other.flops;
  bytes += other.bytes;
  arithmetic_seconds += other.arithmetic_seconds;
  traffic_seconds += other.traffic_seconds;
  least_seconds += other.least_seconds;
  return *this;
}

std::string Cost::rate() const {
  if (seconds == 0) return "";
  const double billions =
      static_cast<double>(is_bound_by_arithmetic() ? flops : bytes) / seconds / 1e9;
  return fmt::format("{:.{}f} {}", billions, billions < 10 ? 1 : 0,
                     is_bound_by_arithmetic() ? "GFLOP/s" : "GB/s");
}

std::string_view StepCost::bound() const {
  return cost.is_bound_by_arithmetic() ? launch().arithmetic.name : "memory";
}

std::vector<std::string_view> StepCost::sources() const {
  const Step& step = *first_call.step;
  std::vector<std::string_view> all{step.source};
  std::unordered_set<std::string_view> seen{step.source, ""};
  for (const std::string& source : step.absorbed) {
    if (seen.insert(source).second) all.emplace_back(source);
  }
  return all;
}

Costs measure_costs(const std::function<void(RunProfile&)>& run, double seconds, int threads) {
  Costs costs;
  Samples samples = sample_times(run, seconds, costs.fastest_run);

  std::unordered_map<const Step*, size_t> positions;
  int64_t weight_bytes = 0;
  for (const StepProfile& call : costs.fastest_run) {
    if (!positions.emplace(call.step, costs.steps.size()).second) continue;
    costs.steps.push_back({.first_call = call, .cost = {.seconds = median(samples.at(call.step))}});
    weight_bytes += call.weight_bytes;
  }
  Limits limits(threads);
  for (const StepProfile& call : costs.fastest_run) {
    StepCost& step = costs.steps[positions[call.step]];
    step.cost += least_cost(call, weight_bytes, limits);
    ++step.calls;
  }
  for (const StepCost& step : costs.steps) costs.total += step.cost;
  costs.kernels = by_kernel(costs.steps);
  return costs;
}

}  // namespace ingot
