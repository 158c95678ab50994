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

#include "onnx/node.h"

namespace ingot::importer {

inline constexpr std::string_view kMicrosoft = "com.microsoft";

struct Operator {
  std::string_view name;
  // Gives the outputs in order. It may give more than the node has, and may leave off the end
  // those that the node does not name.
  Values (*import)(OnnxNode& node);
  std::string_view domain;
};
using OperatorTable = std::span<const Operator>;

// One line here and one in kFamilies for each file.
OperatorTable elementwise_operators();

inline constexpr std::array kFamilies = {
    elementwise_operators,
};

}  // namespace ingot::importer
