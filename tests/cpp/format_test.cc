#include <gtest/gtest.h>

#include <cstdio>

#include "format/file.h"
#include "graph/builder.h"

namespace ingot {
namespace {

TEST(Format, KeepsTheValueOfEveryKindOfDim) {
  Module module;
  const Dim a = module.symbols.add("a", {0, 100}, 1);
  const Dim b = module.symbols.add("b", {1, kUnbounded}, 1);
  const Shape dims{(a * b * 3) - 7, floor_div(a + 5, 4), ceil_div(a, b), min(a, b) * max(a * 2, b),
                   broadcast(broadcast(a, b), min(a, 9))};
  Builder builder(module.graph);
  builder.output(builder.dims(dims, {std::ssize(dims)}));

  const std::string path = testing::TempDir() + "dims.ingot";
  save_module(module, path, {.durable = false});
  Module loaded = read_module(map_file(path), path).module;
  std::remove(path.c_str());

  const Shape read = Builder(loaded.graph).known_elements(loaded.graph.outputs.at(0)).value();
  for (const Ints& values : {Ints{0, 1}, Ints{1, 17}, Ints{7, 7}, Ints{99, 1}}) {
    for (size_t i = 0; i < dims.size(); ++i) {
      EXPECT_EQ(read.at(i).evaluate(values), dims[i].evaluate(values)) << format_as(dims[i]);
    }
  }
}

}  // namespace
}  // namespace ingot
