// A plug-in with a rewrite that finds x + sin(x)^2, and an operator to put in its place.
#include <cmath>
#include <ingot/graph.hpp>

namespace {

std::optional<ingot::Value> find_snake(const ingot::Builder& b, ingot::Value sum) {
  if (sum.op() != "Add" || sum.dtype() != INGOT_FLOAT32) return std::nullopt;
  const ingot::Value x = sum.input(0);
  const ingot::Value square = sum.input(1);
  if (square.op() != "Pow" || !square.is_private() || sum.shape() != x.shape()) return std::nullopt;
  const ingot::Value sine = square.input(0);
  const auto exponent = square.input(1).elements<float>();
  if (sine.op() != "Sin" || sine.input(0) != x || exponent.size() != 1 || exponent[0] != 2) {
    return std::nullopt;
  }
  return b.op("com.example.Snake", {x});
}

ingot_problem snake_types(ingot_typing* typing) {
  typing->outputs[0] = typing->inputs[0];
  return typing->inputs[0].dtype == INGOT_FLOAT32 ? nullptr : "expected float32";
}

ingot_problem snake(const ingot_call* call) {
  const auto* x = static_cast<const float*>(call->inputs[0].data);
  auto* y = static_cast<float*>(call->outputs[0].data);
  for (int64_t i = 0; i < call->inputs[0].size; ++i) {
    const float sine = std::sin(x[i]);
    y[i] = x[i] + (sine * sine);
  }
  return nullptr;
}

constexpr ingot_operator kOperator{"com.example.Snake", 1, 1, snake_types, snake};
constexpr ingot_rewrite kRewrite = ingot::rewrite<find_snake>("find-snake", "Finds x + sin(x)^2");

}  // namespace

const ingot_plugin ingot_plugin_contents{INGOT_PLUGIN_VERSION, &kOperator, 1, &kRewrite, 1};
