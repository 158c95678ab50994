// Uses the parts of <ingot/graph.hpp> that the example leaves out. Its arguments are the plug-in of
// examples/extend/operators.c and a file to write.
#include <array>
#include <cstdio>
#include <ingot/graph.hpp>

namespace {

void print_error(const auto& mistake) {
  try {
    mistake();
  } catch (const ingot::Error& error) {
    std::puts(error.what());
  }
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::array options{ingot_option{"plugin", argv[1]}};
  ingot::Graph g(options);
  const ingot::Size n = g.dim("n");
  const ingot::Value x = g.input("x", INGOT_FLOAT32, {n, 6});
  const auto halves = g.op("Split", 2, {x}, {{"axis", 1}, {"num_outputs", 2}});
  const ingot::Value capped = g.op("Clip", {-halves[0], {}, g.constant(std::array{-2.F}, {})});
  const ingot::Value turned = g.op("Transpose", {capped / 0.5 + halves[1]}, {{"perm", {1, 0}}});
  const ingot::Value padded = g.op("Pad", {turned, g.sizes({0, 0, 1, 0})}, {{"mode", "edge"}});
  if (padded.shape() != ingot::Shape{4, (n * 4 - n) / 3}) return 1;
  g.output("y", g.op("com.example.Median", {g.op("Transpose", {padded})}));
  g.compile().save(argv[2]);

  ingot::Context context(ingot::Model::load(argv[2], options));
  const std::array<float, 6> values{1, 2, 3, 9, 7, 8};
  context.run(std::array{ingot::tensor("x", values, std::array<int64_t, 2>{1, 6})});
  std::printf("%g\n", ingot::values<float>(context.output("y"))[0]);

  ingot::Graph other;
  print_error([&] { ingot::Model::load(argv[2]); });
  print_error([&] { other.output("y", x); });
  print_error([&] { other.input("x", INGOT_FLOAT32, {n}); });
  print_error([&] { other.input("x", INGOT_FLOAT32, ingot::Shape(17, 1)); });
  print_error([&] { other.constant(values, {7}); });
  print_error([&] { return g.sizes({n}) * 0.5; });
}
