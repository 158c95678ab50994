// As classify.cc, but as a flow: drawing, the model and picking the digit each have a thread.
#include <algorithm>
#include <array>
#include <cstdio>
#include <ingot/flow.hpp>
#include <ingot/ingot.hpp>

namespace flow = ingot::flow;

flow::Tensors draw(int column) {
  std::array<float, 64> image{};
  for (int row = 0; row < 8; ++row) image[(row * 8) + column] = image[(row * 8) + column + 1] = 1;
  const std::array<int64_t, 4> dims{1, 1, 8, 8};
  return {flow::Tensor::copy_of(ingot::tensor("image", image, dims))};
}

int likeliest(const flow::Tensors& outputs) {
  const auto odds = ingot::values<float>(outputs[0].view());
  return std::ranges::max_element(odds) - odds.begin();
}

int main(int argc, char** argv) try {
  const ingot::Model model = ingot::Model::load(argc > 1 ? argv[1] : "digits.ingot");

  flow::Graph graph;
  const auto images = graph.add("draw", draw, graph.input<int>("column"));
  const auto odds = graph.add("classify", flow::model(model.get()), images, {.batch = 8});
  graph.output("digit", graph.add("pick", likeliest, odds));

  flow::Flow running(graph);
  running.map(std::array{3}, [](flow::Result result) { std::printf("%d\n", result.get<int>()); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
