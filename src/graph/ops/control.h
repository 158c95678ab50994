// Primitives that run subgraphs. A size of a result that only the run can tell is a symbol in
// `defines`, and takes its value from what the subgraph gave.
#pragma once

#include "graph/op.h"

namespace ingot {

// Inputs: a Bool with one element, then the inputs of either branch.
struct If {
  static constexpr std::string_view kName = "If";
  GraphPtr then_branch;
  GraphPtr else_branch;
  Types results;
  Shape defines;

  auto fields() { return std::tie(then_branch, else_branch, results, defines); }
  Types infer(Inference& in) const;
};

// Inputs:       most iterations (I64 scalar), go on (Bool scalar), carried values..., captures...
// Body inputs:  iteration (I64 scalar), go on (Bool scalar), carried values..., captures...
// Body outputs: go on (Bool, one element), carried values..., scanned values...
// Results:      carried values..., scanned values joined along their first axis...
// A carried size that changes is a symbol of the body's own, which its input sets each iteration.
struct Loop {
  static constexpr std::string_view kName = "Loop";
  GraphPtr body;
  int64_t carried = 0;
  Types results;
  Shape defines;

  auto fields() { return std::tie(body, carried, results, defines); }
  Types infer(Inference& in) const;
};

}  // namespace ingot
