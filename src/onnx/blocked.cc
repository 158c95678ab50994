#include "onnx/blocked.h"

#include <algorithm>
#include <memory>
#include <optional>

#include "core/checked.h"
#include "onnx/operators/compose.h"
#include "onnx/scope.h"

namespace ingot::importer {
namespace {

// Column after column, unsigned and packed. `flip` is the sign bit of codes that have one.
Tensor packed_codes(const BlockLayout& layout, const Tensor& codes, bool is_turned, unsigned flip) {
  constexpr int64_t kColumns = 64;  // at a time, so that each cache line is read once
  const int64_t pitch = layout.blocks() * layout.block * layout.bits / 8;
  const int64_t bits = layout.bits;
  const int64_t depth_stride = is_turned ? 1 : layout.columns;
  const int64_t column_stride = is_turned ? layout.depth : 1;
  Tensor packed = Tensor::zeros(DType::U8, {layout.columns, pitch});
  const std::byte* from = codes.data();
  std::byte* to = packed.mutable_data();
  for (int64_t first = 0; first < layout.columns; first += kColumns) {
    const int64_t end = std::min(first + kColumns, layout.columns);
    for (int64_t k = 0; k < layout.depth; ++k) {
      for (int64_t n = first; n < end; ++n) {
        const std::byte code = from[(k * depth_stride) + (n * column_stride)] ^ std::byte(flip);
        to[(n * pitch) + (k * bits / 8)] |= (code & std::byte((1 << bits) - 1)) << (k * bits % 8);
      }
    }
  }
  return packed;
}

// Anything unusual or wrong is left to the operator's own import.
std::optional<BlockedMatrix> packed_matrix(const OnnxNode& node) {
  const auto constant = [&](int64_t index) {
    return node.has_input(index) ? node.builder().graph().constant(node.moved_input(index))
                                 : nullptr;
  };
  const int64_t block = node.integer("block_size", 0);
  const Tensor* codes = block > 0 ? constant(0) : nullptr;
  if (codes == nullptr || codes->dims().size() != 2) return std::nullopt;
  const DType dtype = codes->dtype();
  const int64_t bits = dtype == DType::I4 || dtype == DType::U4   ? 4
                       : dtype == DType::I8 || dtype == DType::U8 ? 8
                                                                  : 0;
  const int64_t axis = node.axis("axis", 2, 1);
  const BlockLayout layout{codes->dims()[axis], codes->dims()[1 - axis], bits, block};
  if (!layout.is_valid()) return std::nullopt;

  Ints dims = codes->dims();
  dims[axis] = layout.blocks();
  const Tensor* scales = constant(1);
  const Tensor* zeros = constant(2);
  if (scales == nullptr || scales->dims() != dims ||
      (scales->dtype() != DType::F32 && !is_half(scales->dtype())) ||
      (node.has_input(2) &&
       (zeros == nullptr || zeros->dims() != dims || zeros->dtype() != dtype))) {
    return std::nullopt;
  }
  const bool is_turned = axis == 1;
  const unsigned shift = dtype == DType::I4 || dtype == DType::I8 ? layout.middle() : 0;
  Builder& b = node.builder();
  const auto by_column = [&](int64_t index) {
    const ValueId numbers = b.cast(node.input(index), DType::F32);
    return Term(b, is_turned ? numbers : b.transpose(numbers, {1, 0}));
  };
  scales = b.graph().constant(by_column(1));
  if (scales == nullptr) return std::nullopt;
  if (zeros != nullptr) {
    zeros = b.graph().constant(by_column(2) + static_cast<double>(shift));
    if (zeros == nullptr) return std::nullopt;
  } else if (shift == 0) {  // as no zeros would stand for the middle
    zeros = b.graph().constant(b.constant(Tensor::zeros(DType::F32, scales->dims())));
  }
  const DType result = node.element_type("output_dtype", node.dtype(1));
  return BlockedMatrix{
      cpu::pack_weights(layout, packed_codes(layout, *codes, is_turned, shift), *scales, zeros),
      is_turned, is_half(result) ? result : DType::F32};
}

const BlockedMatrix* blocked_input(const OnnxNode& node, int64_t index) {
  return node.has_input(index) ? node.scope().blocked(node.def().inputs[index]) : nullptr;
}

std::optional<BlockedMatrix> transposed(const OnnxNode& node) {
  const BlockedMatrix* matrix = blocked_input(node, 0);
  if (matrix == nullptr || node.integers("perm", {1, 0}) != Ints{1, 0}) return std::nullopt;
  return BlockedMatrix{matrix->weights, !matrix->is_turned, matrix->dtype};
}

std::optional<Item> product(const OnnxNode& node, bool is_gemm) {
  const BlockedMatrix* matrix = blocked_input(node, 1);
  if (matrix == nullptr || matrix->is_turned != (is_gemm && node.flag("transB")))
    return std::nullopt;
  const bool has_bias = is_gemm && node.has_input(2);
  if (is_gemm && (node.flag("transA") || node.real("alpha", 1) != 1 || node.real("beta", 1) != 1 ||
                  node.rank(0) != 2 || (has_bias && node.rank(2) > 2))) {
    return std::nullopt;
  }
  Builder& b = node.builder();
  const Term y(b, b.add(BlockMatMul{matrix->weights.layout},
                        {node.input(0), b.constant(matrix->weights.data)}));
  return Item{matrix->dtype, {has_bias ? y + node.input(2) : y}};
}

std::optional<Item> looked_up(const OnnxNode& node) {
  const BlockedMatrix* matrix = blocked_input(node, 0);
  if (matrix == nullptr || !matrix->is_turned || node.axis("axis", 2, 0) != 0) return std::nullopt;
  Builder& b = node.builder();
  return Item{matrix->dtype,
              {b.add(BlockGather{matrix->weights.layout},
                     {node.input(1), b.constant(matrix->weights.data)})}};
}

}  // namespace

Item BlockedMatrix::expanded(Builder& b) const {
  const ValueId columns = b.constant(cpu::expand_weights(weights.layout, weights.data.data()));
  return {dtype, {is_turned ? columns : b.transpose(columns, {1, 0})}};
}

bool import_blocked(const OnnxNode& node) {
  if (!node.def().domain.empty() || node.output_count() != 1 || !node.has_output(0)) return false;
  const auto bind = [&](auto result) {
    if (result) node.scope().bind(node.def().outputs[0], std::move(*result));
    return result.has_value();
  };
  const std::string_view type = node.op_type();
  if (type == "DequantizeLinear") return bind(packed_matrix(node));
  if (type == "Transpose") return bind(transposed(node));
  if (type == "MatMul" || type == "Gemm") return bind(product(node, type == "Gemm"));
  return type == "Gather" && bind(looked_up(node));
}

}  // namespace ingot::importer
