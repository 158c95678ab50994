#include "cuda/products.h"

#include <algorithm>
#include <limits>

namespace ingot::cuda {
namespace {

constexpr int64_t kCublasWorkspace = int64_t{4} << 20;

// A shallower product is as quick in a plain kernel, and stays in float32. It may well hold
// positions or coordinates, which float16 would spoil.
constexpr int64_t kLeastLibraryDepth = 5;

// An epilogue that a library can do.
struct Fusion {
  std::optional<Operand> bias;
  std::optional<Operand> residual;
  Activation activation = Activation::None;
};

// Reads an epilogue as activation(x + bias + residual), where each part may be missing.
class FusionMatcher {
 public:
  FusionMatcher(const Program& epilogue, const Lowering& l) : epilogue_(epilogue), l_(l) {}

  std::optional<Fusion> match() {
    int64_t latest = 0;
    for (size_t i = 0; i < epilogue_.code.size(); ++i) {
      Ints others = epilogue_.code[i].args;
      if (std::erase(others, latest) != 1 || fusion_.activation != Activation::None ||
          !take(epilogue_.code[i].fn, others)) {
        return std::nullopt;
      }
      latest = epilogue_.inputs + static_cast<int64_t>(i);
    }
    return fusion_;
  }

 private:
  bool take(Fn fn, const Ints& others) {
    if (fn == Fn::Gelu || fn == Fn::GeluTanh) return activate(Activation::Gelu);
    if (others.size() != 1 || others[0] == 0 || others[0] >= epilogue_.inputs) return false;
    const int64_t input = l_.input_count() - epilogue_.inputs + others[0];
    if (fn == Fn::Add) return add(l_.input(input));
    const Tensor* floor = l_.constant(input);
    return fn == Fn::Max && floor != nullptr && floor->size() == 1 && floor->as_double(0) == 0 &&
           activate(Activation::Relu);
  }

  bool activate(Activation activation) {
    fusion_.activation = activation;
    return true;
  }

  bool add(const Operand& x) {
    const Shape& result = l_.output_type(0).shape;
    if (x.rank() == 0 || !x.is_dense()) return false;
    const bool is_row = x.dim(-1) == result.back() && element_count(x.shape) == result.back();
    if (is_row && !fusion_.bias) {
      fusion_.bias = x.reshaped({result.back()});
    } else if (x.shape == result && !fusion_.residual) {
      fusion_.residual = x;
    } else {
      return false;
    }
    return true;
  }

  const Program& epilogue_;
  const Lowering& l_;
  Fusion fusion_;
};

void lower_fused(const Product& product, const Fusion& fusion, const Operand& result, Lowering& l) {
  Writer w(product.name);
  w.launch().flops = product.flops;
  const Pointer a = w.input(product.a);
  const Pointer b = w.input(product.b);
  const Pointer bias = fusion.bias ? w.input(*fusion.bias) : Pointer();
  const Pointer residual =
      fusion.residual ? w.input(*fusion.residual->reshaped(product.shape)) : Pointer();
  const Pointer y = w.output(result);
  const auto finish = [&](std::string value, const Index& index) {
    if (fusion.bias) value += " + " + w.load(bias, {index.back()}).text;
    if (fusion.residual) value += " + " + w.load(residual, index).text;
    if (fusion.activation != Activation::None) {
      value = combined(fusion.activation == Activation::Relu ? Fn::Max : Fn::Gelu, DType::F32,
                       value, "0");
    }
    w.line("{} = {};", w.at(y, index), value);
    return w.finish();
  };

  std::vector<Way> ways;
  if (product.describe) {
    add_workspace(w, product.workspace, l);
    ways.push_back({[describe = product.describe, fusion](const Call& call) {
      return describe(
          call, {fusion.bias ? &call.in[2] : nullptr,
                 fusion.residual ? &call.in[fusion.bias ? 3 : 2] : nullptr, fusion.activation});
    }});
    if (fusion.bias || fusion.residual || fusion.activation != Activation::None) {
      const Index index = w.for_each(product.shape);
      ways.push_back(
          {[describe = product.describe](const Call& call) { return describe(call, {}); },
           finish(w.load(y, index).text, index)});
    }
  }
  const Index index = w.for_each(product.shape);
  ways.push_back({.kernel = finish(product.sum(w, a, b, index), index)});
  w.emit(l, product.describe ? Command::Kind::Product : Command::Kind::Compute, std::move(ways));
}

// None unless its rows or its columns are dense, and lie apart.
std::optional<Gemm::Matrix> matrix_of(const TensorRef& x) {
  if (x.stride(0) < 0) return std::nullopt;
  for (const int dense : {2, 1}) {
    const int other = 3 - dense;
    const int64_t leading = x.dim(other) == 1 ? x.dim(dense) : x.stride(other);
    if ((x.dim(dense) == 1 || x.stride(dense) == 1) && leading >= x.dim(dense)) {
      return Gemm::Matrix{dense == 1, leading, x.stride(0), alignment_of(x.data)};
    }
  }
  return std::nullopt;
}

std::optional<LibraryCall> describe_gemm(const Call& call, const Fused& fused, float scale) {
  const TensorRef& y = call.out[0];
  const TensorRef& addend = fused.residual != nullptr ? *fused.residual : y;
  void* bias = fused.bias != nullptr ? fused.bias->data : nullptr;
  const auto a = matrix_of(call.in[0]);
  const auto b = matrix_of(call.in[1]);
  const auto residual = matrix_of(addend);
  const auto result = matrix_of(y);
  const int64_t depth = call.in[0].dim(2);
  if (!a || !b || !residual || !result || result->is_transposed || depth == 0 ||
      alignment_of(bias) < kMostAlignment ||
      std::max(std::ranges::max(y.dims), depth) > std::numeric_limits<int32_t>::max()) {
    return std::nullopt;
  }
  return LibraryCall{Gemm{y.dtype, y.dim(0), y.dim(1), y.dim(2), depth, scale, *a, *b, *residual,
                          *result, bias != nullptr, fused.residual != nullptr, fused.activation},
                     {call.in[0].data, call.in[1].data, bias, addend.data, y.data}};
}

// With dense rows or dense columns.
Operand as_matrices(const Operand& x, Lowering& l) {
  const auto is_dense_along = [&](int dense, int other) {
    return (x.dim(dense) == 1 || x.strides[dense] == 1) &&
           (x.dim(other) == 1 || x.strides[other].typical() >= x.dim(dense).typical());
  };
  return is_dense_along(2, 1) || is_dense_along(1, 2) ? x : l.dense(x);
}

}  // namespace

void add_workspace(Writer& w, int64_t bytes, Lowering& l) {
  w.input(l.temporary({DType::U8, {bytes + kLibraryAlignment}}));
}

Product matrix_product(const Operand& a, const Operand& b, float scale, Lowering& l) {
  const Shape shape{a.dim(0), a.dim(1), b.dim(2)};
  Product product{"MatMul", a, b, shape, 2 * element_count(shape) * a.dim(2), Activation::Gelu};
  product.sum = [scale](Writer& w, const Pointer& left, const Pointer& right, const Index& index) {
    const DType dtype = left.operand.dtype;
    const std::string sum = w.let(type_name(dtype), "0");
    const std::string k = w.loop({left.operand.dim(2)})[0];
    const std::string term = combined(Fn::Mul, dtype, w.load(left, {index[0], index[1], k}).text,
                                      w.load(right, {index[0], k, index[2]}).text);
    w.line("{} = {};", sum, combined(Fn::Add, dtype, sum, term));
    w.close();
    if (scale != 1) w.line("{} *= {};", sum, literal(scale));
    return sum;
  };
  if (a.dtype != DType::F32 || a.dim(2).bounds().hi < kLeastLibraryDepth) return product;
  product.a = as_matrices(a, l);
  product.b = as_matrices(b, l);
  product.workspace = kCublasWorkspace;
  product.describe = [scale](const Call& call, const Fused& fused) {
    return describe_gemm(call, fused, scale);
  };
  return product;
}

void lower_bare(const Product& product, const Operand& result, Lowering& l) {
  lower_fused(product, {}, result, l);
}

void lower_with_epilogue(const Product& product, const Program& epilogue, Precision precision,
                         Lowering& l) {
  // The libraries' Relu may drop a NaN, and their Gelu is an approximation.
  const Activation best = precision == Precision::Fast ? product.best_activation : Activation::None;
  const std::optional<Fusion> fusion = FusionMatcher(epilogue, l).match();
  if (fusion && fusion->activation <= best) {
    return lower_fused(product, *fusion, *l.output(0).reshaped(product.shape), l);
  }
  std::vector<Operand> inputs{l.temporary(l.output_type(0))};
  lower_bare(product, *inputs[0].reshaped(product.shape), l);
  for (int64_t i = 2; i < l.input_count(); ++i) inputs.push_back(l.input(i));
  lower_program(epilogue, std::move(inputs), l.output_rows(0), l);
}

bool lower(const MatMul& op, Lowering& l, Precision precision) {
  if (op.encoding != Encoding::Plain || !is_supported(op.epilogue, l, {DType::F32})) return false;
  const Shape& result = l.output_type(0).shape;
  const Shape batch = part(result, 0, std::ssize(result) - 2);
  const auto stacked = [&](const Operand& x) {
    const Shape matrix{x.dim(-2), x.dim(-1)};
    return l.reshaped(x.expanded(joined(batch, matrix)), joined({element_count(batch)}, matrix));
  };
  Operand a = l.input(0);
  Operand b = l.input(1);
  if (element_count(part(b.shape, 0, b.rank() - 2)) == 1) {
    a = l.reshaped(a, {1, element_count(part(a.shape, 0, a.rank() - 1)), a.dim(-1)});
    b = l.reshaped(b, {1, b.dim(-2), b.dim(-1)});
  } else {
    a = stacked(a);
    b = stacked(b);
  }
  lower_with_epilogue(matrix_product(a, b, 1, l), op.epilogue, precision, l);
  return true;
}

}  // namespace ingot::cuda
