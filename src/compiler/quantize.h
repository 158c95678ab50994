#pragma once

#include "graph/graph.h"

namespace ingot {

// Rounds the constant weights of matrix products to 4 or 8 bits, in blocks that share a scale. An
// embedding table that is also the weights of a product shares them; other large ones get 8 bits.
void quantize_weights(Graph& graph, int64_t bits, int threads);

}  // namespace ingot
