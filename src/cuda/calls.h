// Calls of cuBLASLt and cuDNN as plain data. Equal descriptions share one plan of the library's.
#pragma once

#include <compare>
#include <cstdint>
#include <variant>
#include <vector>

#include "core/shape.h"

namespace ingot::cuda {

enum class Activation : uint8_t { None, Relu, Gelu };

// No kernel of the libraries gains from more.
inline constexpr int64_t kMostAlignment = 16;
inline int64_t alignment_of(const void* address) {
  const auto bits = static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) | kMostAlignment);
  return bits & -bits;
}

// Row-major: result = activation(scale * a b + residual + bias), summed in float32.
struct Gemm {
  struct Matrix {
    bool is_transposed = false;  // its columns are dense, instead of its rows
    int64_t leading = 0;         // from one dense row or column to the next
    int64_t batch_stride = 0;
    int64_t alignment = kMostAlignment;

    auto operator<=>(const Matrix&) const = default;
  };
  // The order of the call's pointers.
  enum Pointer : uint8_t { kA, kB, kBias, kResidual, kResult };

  DType dtype = DType::F32;
  int64_t batch = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  float scale = 1;
  Matrix a;
  Matrix b;
  Matrix residual;
  Matrix result;
  bool has_bias = false;
  bool has_residual = false;
  Activation activation = Activation::None;

  auto operator<=>(const Gemm&) const = default;
};

// A graph for cuDNN, computed in float32. The call has a pointer for each tensor.
struct OpGraph {
  struct Tensor {
    enum class Place : uint8_t { Memory, Virtual, Scale };

    Place place = Place::Virtual;
    DType dtype = DType::F32;
    Ints dims;
    Ints strides;
    int64_t alignment = kMostAlignment;

    auto operator<=>(const Tensor&) const = default;
  };
  enum class Kind : uint8_t { Conv, MatMul, Add, Sub, Mul, Div, Exp, Relu, Max, Sum };
  struct Operation {
    Kind kind = Kind::Conv;
    Ints inputs;
    int64_t output = 0;

    auto operator<=>(const Operation&) const = default;
  };

  std::vector<Tensor> tensors;
  std::vector<Operation> operations;
  float scale = 1;
  // Of the convolution, which pads both ends alike.
  Ints strides;
  Ints dilations;
  Ints pads;

  auto operator<=>(const OpGraph&) const = default;
};

using Description = std::variant<Gemm, OpGraph>;

struct LibraryCall {
  Description description;
  std::vector<void*> pointers;
};

// Builds a call of cuDNN. Tensors go by their numbers.
class GraphCall {
 public:
  using Kind = OpGraph::Kind;
  using Place = OpGraph::Tensor::Place;

  OpGraph graph;

  int64_t add(OpGraph::Tensor tensor, void* data = nullptr) {
    tensor.alignment = alignment_of(data);
    graph.tensors.push_back(std::move(tensor));
    pointers_.push_back(data);
    return std::ssize(pointers_) - 1;
  }
  int64_t apply(Kind kind, Ints inputs, const OpGraph::Tensor& result) {
    graph.operations.push_back({kind, std::move(inputs), add(result)});
    return graph.operations.back().output;
  }
  // The latest result goes to memory.
  LibraryCall finish(OpGraph::Tensor result, void* data) && {
    graph.tensors.pop_back();
    pointers_.pop_back();
    add(std::move(result), data);
    return {std::move(graph), std::move(pointers_)};
  }

 private:
  std::vector<void*> pointers_;
};

}  // namespace ingot::cuda
