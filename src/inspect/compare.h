// Checks a compilation against the plainest one, and finds where it goes wrong.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/options.h"
#include "inspect/difference.h"
#include "runtime/context.h"
#include "runtime/source.h"

namespace ingot {

struct Finding {
  Difference difference;
  // The node that makes the tensor, then those that were fused with it. None for an input.
  std::vector<std::string> sources;
};

struct Comparison {
  std::vector<Difference> outputs;
  // Each is looked for only if an output shows it.
  std::optional<Finding>
      first_nan;  // in the reference, and so the fault of the model or its inputs
  std::optional<Finding> first_divergence;
};

// Called for each compilation, and gives the same inputs each time. It may bind weights and states.
using InputMaker = std::function<NamedTensors(Model&, Context&)>;

// The reference has no rewrites, and computes in float32 on the CPU.
Comparison compare_with_reference(const Source& onnx, const CompileOptions& options, int threads,
                                  double tolerance, const InputMaker& make_inputs);

}  // namespace ingot
