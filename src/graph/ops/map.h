#pragma once

#include "graph/op.h"
#include "graph/program.h"

namespace ingot {

// Applies a program to each element. The inputs broadcast, and have the result's rank or rank 0.
struct Map {
  static constexpr std::string_view kName = "Map";
  Program program;

  auto fields() { return std::tie(program); }
  Types infer(Inference& in) const;
};

// An epilogue is a Map fused onto the end of a primitive. Its first input is the primitive's own
// result, and the others are the node's inputs from `first_input` on. It keeps the result's type.
TensorType infer_epilogue(const Program& epilogue, TensorType result, Inference& in,
                          int64_t first_input);

}  // namespace ingot
