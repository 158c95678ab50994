#include "onnx/custom_node.h"

#include "onnx/model_def.h"

namespace ingot::importer {
namespace {

Setting setting_from(const AttributeDef& attribute) {
  const auto convert = [&]<class T>(const T& value) -> Setting {
    if constexpr (std::is_constructible_v<Setting::Value, T>) {
      return {attribute.name, value};
    } else {
      throw Unsupported("the attribute {:?} is of a kind that custom operators cannot take",
                        attribute.name);
    }
  };
  return std::visit(convert, attribute.value);
}

}  // namespace

const CustomOperator* find_custom(const Plugins& plugins, const NodeDef& node) {
  if (plugins.empty()) return nullptr;
  return ingot::find_custom(plugins, qualified_name(node.domain, node.op_type));
}

Values import_custom(const OnnxNode& node, const CustomOperator& op) {
  Builder& b = node.builder();
  int64_t count = node.input_count();
  while (count > 0 && !node.has_input(count - 1)) --count;
  Values inputs;
  for (int64_t i = 0; i < count; ++i) {
    inputs.push_back(node.has_input(i) ? node.input(i) : b.constant(Tensor(DType::F32, {0})));
  }
  Settings settings;
  for (const AttributeDef& attribute : node.def().attributes) {
    settings.push_back(setting_from(attribute));
  }
  return add_custom(b, node.symbols(), op, std::move(settings), inputs);
}

}  // namespace ingot::importer
