// Everything that needs protobuf or libonnx.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "onnx/import.h"
#include "onnx/model_def.h"

namespace ingot::importer {

// Of a model's own graph, and again of what its functions and subgraphs add.
inline constexpr int64_t kMaxNodes = 500'000;

ModelDef read_model(const OnnxSource& source);

int64_t newest_opset();

// The functions below make libonnx build its schemas, which takes longer than importing most
// models. That is why every common operator has an import function of its own.

// Whether the standard defines the operator in terms of others.
bool has_standard_body(const NodeDef& node, int64_t opset);
// That definition, for a node with these inputs, if it has one.
std::optional<FunctionDef> standard_body(const NodeDef& node, int64_t opset,
                                         std::span<const TypeDef> inputs,
                                         const std::string& model_path);
// The operators of the standard, none of them Native.
std::vector<OperatorSupport> standard_operators();

}  // namespace ingot::importer
