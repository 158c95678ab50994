// Primitives that make a tensor from nothing but their fields, and the one that does the reverse.
#pragma once

#include "graph/op.h"

namespace ingot {

struct Constant {
  static constexpr std::string_view kName = "Constant";
  Tensor value;

  auto fields() { return std::tie(value); }
  Types infer(Inference& in) const;
};

// A small tensor of I64, I32 or Bool whose elements are sizes.
struct Dims {
  static constexpr std::string_view kName = "Dims";
  DType dtype = DType::I64;
  Ints extents;
  Shape elements;

  auto fields() { return std::tie(dtype, extents, elements); }
  Types infer(Inference& in) const;
};

// 0, 1, 2 and so on, as I64.
struct Iota {
  static constexpr std::string_view kName = "Iota";
  Dim length;

  auto fields() { return std::tie(length); }
  Types infer(Inference& in) const;
};

// Sets one symbol from each element of an I64 tensor: the way that a size comes to depend on data.
// A value outside its symbol's range fails the run. It has no outputs.
struct ReadDims {
  static constexpr std::string_view kName = "ReadDims";
  Shape defines;

  auto fields() { return std::tie(defines); }
  Types infer(Inference& in) const;
};

}  // namespace ingot
