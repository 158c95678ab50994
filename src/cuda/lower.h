// Lowering for the GPU. Each overload of `lower` is false, having done nothing, if the node has no
// kernel there.
#pragma once

#include <optional>

#include "cuda/writer.h"
#include "graph/module.h"
#include "graph/ops/indexing.h"
#include "graph/ops/map.h"
#include "graph/ops/movement.h"
#include "graph/ops/pad.h"
#include "graph/ops/pool.h"
#include "graph/ops/products.h"
#include "graph/ops/resize.h"
#include "graph/ops/rows.h"
#include "graph/ops/sources.h"

namespace ingot::cuda {

// elementwise.cc
bool lower(const Map& op, Lowering& l);
bool lower(const Dims& op, Lowering& l);
bool lower(const Iota& op, Lowering& l);

// indexing.cc
bool lower(const Gather& op, Lowering& l);
bool lower(const GatherElements& op, Lowering& l);
bool lower(const Scatter& op, Lowering& l);
bool lower(const FlatIndex& op, Lowering& l);
bool lower(const Pad& op, Lowering& l);
bool lower(const Resize& op, Lowering& l);

// reductions.cc
bool lower(const Reduce& op, Lowering& l);
bool lower(const Softmax& op, Lowering& l);
bool lower(const Normalize& op, Lowering& l);

// windows.cc
bool lower(const Pool& op, Lowering& l);
bool lower(const Col2Im& op, Lowering& l);
bool lower(const Conv& op, Lowering& l, Precision precision);

// products.cc and attention.cc
bool lower(const MatMul& op, Lowering& l, Precision precision);
bool lower(const Attention& op, Lowering& l, Precision precision);

// A program whose first input is a kernel's own result, and whose others are the node's last.
class Epilogue {
 public:
  Epilogue(const Program& program, const Lowering& l, Writer& w);
  std::string operator()(const std::string& value, const Index& index) const;

 private:
  const Program* program_;
  Writer* writer_;
  std::vector<Pointer> operands_;
};

// Whether all its casts are ones that the GPU has. Its inputs are the node's last, after `leading`.
bool is_supported(const Program& program, const Lowering& l, std::vector<DType> leading = {});

// The inputs broadcast to the result.
void lower_program(const Program& program, std::vector<Operand> inputs, const Operand& result,
                   Lowering& l);
// The dtypes are equal, or float32 and float16.
Step copy_step(const Operand& from, const Operand& to);

// `value` is for Mode::Constant, where none is zero.
void lower_pad(Pad::Mode mode, const Shape& before, const Operand& x,
               const std::optional<Operand>& value, const Operand& y, Lowering& l);

// Of x + mask, along the last axis.
struct SoftmaxOptions {
  bool log = false;
  bool zero_nan_rows = false;
  std::optional<Operand> mask;
};
void lower_softmax(const Operand& x, const Operand& y, const SoftmaxOptions& options, Lowering& l);

constexpr Fn fn_of(Reduce::Kind kind) {
  switch (kind) {
    case Reduce::Kind::Product: return Fn::Mul;
    case Reduce::Kind::Min: return Fn::Min;
    case Reduce::Kind::Max: return Fn::Max;
    default: return Fn::Add;
  }
}

// The items from `first` up to `last`.
template <class T>
std::vector<T> part(const std::vector<T>& all, int64_t first, int64_t last) {
  return {all.begin() + first, all.begin() + last};
}

template <class T>
std::vector<T> joined(std::vector<T> head, const std::vector<T>& tail) {
  head.append_range(tail);
  return head;
}

}  // namespace ingot::cuda
