// Builds a model by hand and runs it, and then makes a mistake.
#include <array>
#include <cstdio>
#include <ingot/graph.hpp>

int main() try {
  ingot::Graph g;
  const ingot::Size batch = g.dim("batch", 1, 32);
  const ingot::Value x = g.input("x", INGOT_FLOAT32, {batch, 2});
  const ingot::Value weights = g.constant(std::array<float, 4>{1, 2, 3, 4}, {2, 2});
  const ingot::Value y = g.op("LeakyRelu", {g.op("MatMul", {x, weights}) - 5}, {{"alpha", 0.5}});
  g.output("y", g.op("Reshape", {2 * y, g.sizes({batch * 2})}));

  ingot::Context context(g.compile());
  const std::array<float, 4> values{1, 0, 1, 1};
  const std::array<int64_t, 2> dims{2, 2};
  context.run(std::array{ingot::tensor("x", values, dims)});
  for (const float value : ingot::values<float>(context.output("y"))) std::printf("%g\n", value);

  g.output("z", x + g.constant(std::array<float, 3>{}, {3}));
} catch (const ingot::Error& error) {
  std::printf("%s\n", error.what());
}
