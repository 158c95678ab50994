// Which operators the importer knows.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "onnx/import.h"
#include "onnx/model_def.h"
#include "onnx/operators/families.h"

namespace ingot::importer {

// Null if the operator has no import function.
const Operator* find_operator(const NodeDef& node);
// Null unless the node calls one of the model's own functions.
const FunctionDef* find_function(const ModelDef& model, const NodeDef& node);

// Imports another operator in the node's place, with the node's attributes and these inputs.
Values import_as(const OnnxNode& node, std::string_view op_type,
                 const std::vector<std::optional<ValueId>>& inputs, std::string_view domain = {});

// Such as: node "head/proj" (MatMul)
std::string describe(const NodeDef& node);

// Throws one Unsupported that lists all that the model needs and Ingot lacks.
void require_supported(const ModelDef& model,
                       const std::vector<std::shared_ptr<const Plugin>>& plugins);

}  // namespace ingot::importer
