// As classify.c, but the context provides the memory.
#include <algorithm>
#include <array>
#include <cstdio>
#include <ingot/ingot.hpp>

int main(int argc, char** argv) try {
  ingot::Context context(ingot::Model::load(argc > 1 ? argv[1] : "digits.ingot"));

  std::array<float, 64> image{};
  for (int row = 0; row < 8; ++row) image[(row * 8) + 3] = image[(row * 8) + 4] = 1;
  const std::array<int64_t, 4> dims{1, 1, 8, 8};
  context.run(std::array{ingot::tensor("image", image, dims)});

  const auto odds = ingot::values<float>(context.output("probabilities"));
  std::printf("%td\n", std::ranges::max_element(odds) - odds.begin());
} catch (const ingot::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
