// Primitives that move elements by indices. Those are I32 or I64; a negative one counts from the
// end, and one out of range fails the run.
#pragma once

#include "graph/op.h"
#include "graph/ops/reduce.h"

namespace ingot {

// The result has the shape of the indices. Each element is the one that the data has at the same
// position, except along the axis, where its index says.
struct GatherElements {
  static constexpr std::string_view kName = "GatherElements";
  int64_t axis = 0;

  auto fields() { return std::tie(axis); }
  Types infer(Inference& in) const;
};

// Inputs: data, indices that broadcast to the updates, updates. Gives the data with each update put
// where GatherElements would read it, in order. If it `combines`, an update is reduced with what is
// there.
struct Scatter {
  static constexpr std::string_view kName = "Scatter";
  int64_t axis = 0;
  bool combines = false;
  Reduce::Kind kind = Reduce::Kind::Sum;

  auto fields() { return std::tie(axis, combines, kind); }
  Types infer(Inference& in) const;
};

// Turns coordinates [..., axes] into row-major positions [...] in a tensor of these extents.
struct FlatIndex {
  static constexpr std::string_view kName = "FlatIndex";
  Shape extents;

  auto fields() { return std::tie(extents); }
  Types infer(Inference& in) const;
};

// The same bytes as another dtype of the same width, which is not Bool.
struct BitCast {
  static constexpr std::string_view kName = "BitCast";
  DType dtype = DType::F32;

  auto fields() { return std::tie(dtype); }
  Types infer(Inference& in) const;
};

}  // namespace ingot
