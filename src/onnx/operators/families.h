// Each file in this folder imports one family of operators and ends with their table:
//
//   OperatorTable pool_operators() {
//     static constexpr auto kTable = std::to_array<Operator>({{"MaxPool", max_pool}, ...});
//     return kTable;
//   }
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "onnx/item.h"
#include "onnx/node.h"

namespace ingot::importer {

inline constexpr std::string_view kMicrosoft = "com.microsoft";

struct Operator {
  std::string_view name;
  // Gives the outputs in order. It may give more than the node has, and may leave off the end
  // those that the node does not name.
  Values (*import)(OnnxNode& node);
  std::string_view domain;
  // In place of `import`, for an operator that may give sequences or optionals.
  Items (*import_items)(OnnxNode& node) = nullptr;
};
using OperatorTable = std::span<const Operator>;

// One line here and one in kFamilies for each file.
OperatorTable activation_operators();
OperatorTable attention_operators();
OperatorTable control_operators();
OperatorTable einsum_operators();
OperatorTable elementwise_operators();
OperatorTable generator_operators();
OperatorTable indexing_operators();
OperatorTable integer_product_operators();
OperatorTable normalization_operators();
OperatorTable numeric_operators();
OperatorTable pool_operators();
OperatorTable product_operators();
OperatorTable quantize_operators();
OperatorTable quantized_fusion_operators();
OperatorTable recurrent_operators();
OperatorTable reduction_operators();
OperatorTable resampling_operators();
OperatorTable reshape_operators();
OperatorTable search_operators();
OperatorTable sequence_operators();
OperatorTable slicing_operators();

// clang-format off
inline constexpr std::array kFamilies = {
    activation_operators,
    attention_operators,
    control_operators,
    einsum_operators,
    elementwise_operators,
    generator_operators,
    indexing_operators,
    integer_product_operators,
    normalization_operators,
    numeric_operators,
    pool_operators,
    product_operators,
    quantize_operators,
    quantized_fusion_operators,
    recurrent_operators,
    reduction_operators,
    resampling_operators,
    reshape_operators,
    search_operators,
    sequence_operators,
    slicing_operators,
};
// clang-format on

}  // namespace ingot::importer
