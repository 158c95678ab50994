// What fuzzing found. An overflow shows only under `./dev sanitize address`.
#include <gtest/gtest.h>

#include "cpu/backend.h"
#include "graph/builder.h"
#include "graph/ops/movement.h"
#include "graph/ops/products.h"
#include "graph/ops/rows.h"
#include "plan/schedule.h"

namespace ingot {
namespace {

// Sizes this large are planned or refused, whichever comes first.
template <class Build>
void expect_to_plan_or_refuse(const Build& build) {
  Graph graph;
  Builder b(graph);
  b.output(build(b));
  try {
    EXPECT_FALSE(make_schedule(graph, cpu::backend(), 2).stages.front().steps.empty());
  } catch (const InvalidArgument& error) {
    EXPECT_TRUE(std::string_view(error.what()).ends_with("overflows")) << error.what();
  }
}

TEST(BadInput, CostModelsTakeAnySize) {
  expect_to_plan_or_refuse([](Builder& b) {
    return b.add(Gather{}, {b.input({DType::U8, {kUnbounded}}), b.input({DType::I64, {2}})});
  });
  expect_to_plan_or_refuse([](Builder& b) {
    const ValueId x = b.input({DType::F32, {2, kUnbounded / 3}});
    return b.add(Softmax{}, {b.add(Softmax{}, {x})});
  });
}

TEST(BadInput, DividingFormulasDoesNotOverflow) {
  const Dim n = SymbolTable().add("n", {0, 1}, 1);
  EXPECT_EQ(floor_div(n * kUnbounded, n * -2).evaluate(Ints{1}), -(int64_t{1} << 62));
}

TEST(BadInput, AConvolutionsPaddingHasALimit) {
  for (const int64_t padding : {kUnbounded, -kUnbounded}) {
    Graph graph;
    Builder b(graph);
    const Values inputs{b.input({DType::F32, {1, 4, 2}}), b.input({DType::F32, {3, 2, 2}})};
    EXPECT_NO_THROW(b.add(Conv{{{3}, {1}, {1}, {1}, {4}}}, inputs));
    EXPECT_THROW(b.add(Conv{{{3}, {1}, {1}, {padding}, {4}}}, inputs), InvalidModel);
  }
}

}  // namespace
}  // namespace ingot
