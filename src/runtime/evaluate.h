// Runs graphs once, on the kernels of ordinary runs: for constant folding and for tests.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace ingot {

std::vector<Tensor> evaluate_graph(const Graph& graph, std::span<const Tensor> inputs,
                                   size_t symbols = 0, int threads = 1);

// An Evaluator for the Builder.
std::vector<Tensor> evaluate_op(const Op& op, std::span<const Tensor> inputs);

}  // namespace ingot
