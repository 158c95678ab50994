// Products of scaled operands, on the data that could make them inaccurate.
#include <cfloat>
#include <cmath>

#include "compiler/optimize.h"
#include "cpu/backend.h"
#include "graph/ops/products.h"
#include "harness.h"
#include "runtime/evaluate.h"

namespace ingot::test {
namespace {

constexpr int64_t kRows = 40;
constexpr int64_t kDepth = 400;
constexpr int64_t kColumns = 200;

using Entry = std::function<double(int64_t row, int64_t column, double noise)>;

double as_it_is(int64_t /*row*/, int64_t /*column*/, double noise) { return noise; }

Array matrix(Generator& g, int64_t rows, int64_t columns, const Entry& entry) {
  const Array noise = g.array({rows, columns});
  return tabulate(noise.dims,
                  [&](Index i) { return static_cast<float>(entry(i[0], i[1], noise[i])); });
}

struct Case {
  const char* name;
  bool is_balanced;
  std::optional<bool> is_int16;  // none if a block of integers has too little range for it
  Entry x;
  Entry w = as_it_is;
};

// Each result's error is held to a share of the sum of the sizes of its own terms. For floats that
// is a few roundings, the bound of an ordinary product. For integers it is that of float16, which
// rounds both factors, but with each weight as large as those whose scale it shares.
void expect_accurate(const Case& c, Precision precision) {
  if (precision == Precision::Fast && !c.is_int16) return;
  Generator g(1);
  const Array x = matrix(g, kRows, kDepth, c.x);
  const Array w = matrix(g, kDepth, kColumns, c.w);
  Module module{.precision = precision};
  Builder b(module.graph);
  const Tensor input = x.tensor();
  b.output(b.add(MatMul(), {b.input(input.type()), b.constant(w.tensor())}));
  optimize(module);
  const Scaling scaling = module.graph.made_by<MatMul>(module.graph.outputs[0])->scaling;
  EXPECT_EQ(scaling == Scaling::Int16, precision == Precision::Fast && c.is_int16 == true);
  if (precision == Precision::F32) {
    EXPECT_EQ(scaling == Scaling::Balanced, c.is_balanced);
  }
  const double tolerance = scaling == Scaling::Int16 ? 0x1p-10 : 24 * FLT_EPSILON;

  const Tensor y = evaluate_graph(module.graph, {&input, 1})[0];
  for (int64_t i = 0; i < y.size(); ++i) {
    double sum = 0;
    double size = 0;
    for (int64_t k = 0; k < kDepth; ++k) {
      const double input = x.values[(i / kColumns * kDepth) + k];
      const double weight = w.values[(k * kColumns) + (i % kColumns)];
      sum += input * weight;
      size += std::abs(input * (scaling == Scaling::Int16 ? c.w(k, i % kColumns, 0.5) : weight));
    }
    if (std::isfinite(sum)) {
      ASSERT_NEAR(y.as_double(i), sum, tolerance * size) << "result " << i;
    } else {
      ASSERT_TRUE(std::isnan(sum) ? std::isnan(y.as_double(i)) : y.as_double(i) == sum) << i;
    }
  }
}

std::vector<Case> hard_cases() {
  const auto decade = [](int64_t i) { return std::pow(10., static_cast<double>(i % 13) - 6); };
  return {
      {"positive inputs", true, true, [](auto, auto, double v) { return 3 + v; }},
      {"rows of all sizes", true, true,
       [=](auto r, auto, double v) { return v * std::pow(decade(r), 5); }},
      {"columns of all sizes", true, true, as_it_is,
       [=](auto, auto n, double v) { return v * decade(n); }},
      {"features in different units", true, true,
       [=](auto, auto k, double v) { return v * decade(k) / 1e3; },
       [=](auto k, auto, double v) { return v / std::max(decade(k), 1e-2); }},
      {"a huge feature that is ignored", true, true,
       [](auto, auto k, double v) { return k == 7 ? 1e8 : v; },
       [](auto k, auto, double v) { return k == 7 ? 0 : v; }},
      {"outliers side by side", true, true,
       [](auto, auto k, double v) { return k / 2 == 195 ? 1e4 : v; }},
      {"rows of zeros", true, true, [](auto r, auto, double v) { return r % 3 == 0 ? 0 : v; }},
      {"columns of zeros", true, true, as_it_is,
       [](auto, auto n, double v) { return n % 3 == 0 ? 0 : v; }},
      {"infinities", true, true,
       [](auto r, auto k, double v) { return r % 5 == 0 && k == r ? INFINITY : v; }},
      {"infinities of both signs", true, true,
       [](auto r, auto k, double v) { return k / 3 == r ? std::copysign(INFINITY, v) : v; }},
      {"the largest sums", true, true, [](auto, auto, auto) { return 1; },
       [](auto, auto, auto) { return 0.5; }},
      {"one input alone", true, true, [](auto r, auto k, double v) { return k == 9 * r ? v : 0; },
       [](auto, auto, double v) { return 2 + v; }},
      {"NaN", true, true, [](auto r, auto k, double v) { return r % 5 == 0 && k == r ? NAN : v; }},
      {"a filter bank over a wide range", false, false,
       [=](auto, auto k, double v) { return v * decade(k / 31); },
       [](auto k, auto n, double v) { return std::abs(k - (2 * n)) < 9 ? v : 0; }},
      {"one sparse column", false, std::nullopt,
       [=](auto, auto k, double v) { return k < 100 ? v * 1e5 : v; },
       [](auto k, auto n, double v) { return n == 3 && k < 100 ? 0 : v; }},
      {"whole weights", false, false, as_it_is,
       [](auto, auto, double v) { return std::round(100 * v); }},
      {"an infinite weight", false, false, as_it_is,
       [](auto k, auto n, double v) { return k + n == 0 ? INFINITY : v; }},
  };
}

void expect_accurate_where(const std::function<bool()>& applies, Precision precision) {
  const std::string usual = cpu::instruction_set();
  int sets = 0;
  for (const std::string& name : cpu::instruction_sets()) {
    cpu::use_instruction_set(name);
    if (!applies()) continue;
    ++sets;
    for (const Case& c : hard_cases()) {
      SCOPED_TRACE(name + ": " + c.name);
      expect_accurate(c, precision);
    }
  }
  cpu::use_instruction_set(usual);
  if (sets == 0) GTEST_SKIP() << "no instruction set of this machine gains from this scaling";
}

TEST(Scaling, BalancedIsAsAccurateAsAnOrdinaryProduct) {
  expect_accurate_where(cpu::multiplies_in_pairs, Precision::F32);
}

TEST(Scaling, Int16IsAsAccurateAsFloat16) {
  expect_accurate_where([] { return cpu::multiply_add_cost(Scaling::Int16) < 1; }, Precision::Fast);
}

}  // namespace
}  // namespace ingot::test
