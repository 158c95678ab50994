// What matrix products and convolutions share: a library's call, the part of an epilogue that it
// takes, and a plain kernel for what it refuses.
#pragma once

#include "cuda/lower.h"

namespace ingot::cuda {

// What a call must add to the product, whose operands are the first two inputs.
struct Fused {
  const TensorRef* bias = nullptr;
  const TensorRef* residual = nullptr;
  Activation activation = Activation::None;
};

struct Product {
  std::string name;
  Operand a;
  Operand b;
  Shape shape;  // of the result, as the two functions see it: its last axis is the node's
  Dim flops;
  Activation best_activation = Activation::None;  // that the library has
  int64_t workspace = 0;
  // Null if no library is to be asked.
  std::function<std::optional<LibraryCall>(const Call&, const Fused&)> describe;
  // Writes the sum for one element of the result, and gives its variable.
  std::function<std::string(Writer&, const Pointer& a, const Pointer& b, const Index&)> sum;
};

// scale * a b, of [batch, rows, depth] and [batch, depth, columns] with any strides.
Product matrix_product(const Operand& a, const Operand& b, float scale, Lowering& l);

// Into rows that are dense.
void lower_bare(const Product& product, const Operand& result, Lowering& l);
// Into the node's output, through its epilogue.
void lower_with_epilogue(const Product& product, const Program& epilogue, Precision precision,
                         Lowering& l);

// Adds the last input of a launch that calls a library.
void add_workspace(Writer& w, int64_t bytes, Lowering& l);
inline constexpr int64_t kCudnnWorkspace = int64_t{16} << 20;

}  // namespace ingot::cuda
