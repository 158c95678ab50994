// Where the time of a model goes, and how near each step is to the machine's limit.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/profile.h"

namespace ingot {

using RunProfile = std::vector<StepProfile>;

// Of one step or of several, in one run.
struct Cost {
  double seconds = 0;
  int64_t flops = 0;
  int64_t bytes = 0;
  // The least time that the arithmetic alone would take, and the memory traffic alone.
  double arithmetic_seconds = 0;
  double traffic_seconds = 0;
  double least_seconds = 0;  // for one step, the greater of those

  Cost& operator+=(const Cost& other);
  bool is_bound_by_arithmetic() const { return arithmetic_seconds > traffic_seconds; }
  // Such as "120 GFLOP/s" or "35 GB/s", for whichever sets the limit.
  std::string rate() const;
  double share_of_limit() const { return seconds == 0 ? 0 : least_seconds / seconds; }
};

// All the calls of a step together, as a loop or a sliced batch makes several.
struct StepCost {
  StepProfile first_call;
  int64_t calls = 0;
  Cost cost;

  const Launch& launch() const { return first_call.step->launch; }
  // What sets the limit: the kernel's arithmetic, or "memory".
  std::string_view bound() const;
  // The model's nodes that the step stands for, each once. The first is the one that names it.
  std::vector<std::string_view> sources() const;
};

struct KernelCost {
  std::string_view name;
  int64_t steps = 0;
  Cost cost;
};

// It points into a schedule of the model.
struct Costs {
  std::vector<StepCost> steps;      // in running order
  std::vector<KernelCost> kernels;  // the slowest first
  Cost total;
  RunProfile fastest_run;

  double share_of_time(const Cost& part) const {
    return total.seconds == 0 ? 0 : part.seconds / total.seconds;
  }
};

// Each step's median over the runs that fit in that time. Then measures the machine's limits.
Costs measure_costs(const std::function<void(RunProfile&)>& run, double seconds, int threads);

}  // namespace ingot
