// Balanced products on the data that could make them less accurate than ordinary ones.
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
  Entry x;
  Entry w = as_it_is;
};

// Each result's error is held to a few roundings of the sum of the sizes of its own terms, which is
// the bound of an ordinary product.
void expect_accurate(const Case& c) {
  Generator g(1);
  const Array x = matrix(g, kRows, kDepth, c.x);
  const Array w = matrix(g, kDepth, kColumns, c.w);
  Module module;
  Builder b(module.graph);
  const Tensor input = x.tensor();
  b.output(b.add(MatMul(), {b.input(input.type()), b.constant(w.tensor())}));
  optimize(module);
  EXPECT_EQ(module.graph.made_by<MatMul>(module.graph.outputs[0])->balanced, c.is_balanced);

  const Tensor y = evaluate_graph(module.graph, {&input, 1})[0];
  for (int64_t i = 0; i < y.size(); ++i) {
    double sum = 0;
    double size = 0;
    for (int64_t k = 0; k < kDepth; ++k) {
      const double term =
          x.values[(i / kColumns * kDepth) + k] * w.values[(k * kColumns) + (i % kColumns)];
      sum += term;
      size += std::abs(term);
    }
    if (std::isfinite(sum)) {
      ASSERT_NEAR(y.as_double(i), sum, 24 * FLT_EPSILON * size) << "result " << i;
    } else {
      ASSERT_TRUE(std::isnan(sum) ? std::isnan(y.as_double(i)) : y.as_double(i) == sum) << i;
    }
  }
}

TEST(Balance, StaysAsAccurateAsAnOrdinaryProduct) {
  const auto decade = [](int64_t i) { return std::pow(10., static_cast<double>(i % 13) - 6); };
  const std::vector<Case> cases{
      {"positive inputs", true, [](auto, auto, double v) { return 3 + v; }},
      {"rows of all sizes", true,
       [&](auto r, auto, double v) { return v * std::pow(decade(r), 5); }},
      {"columns of all sizes", true, as_it_is,
       [&](auto, auto n, double v) { return v * decade(n); }},
      {"features in different units", true,
       [&](auto, auto k, double v) { return v * decade(k) / 1e3; },
       [&](auto k, auto, double v) { return v / std::max(decade(k), 1e-2); }},
      {"a huge feature that is ignored", true,
       [](auto, auto k, double v) { return k == 7 ? 1e8 : v; },
       [](auto k, auto, double v) { return k == 7 ? 0 : v; }},
      {"outliers side by side", true,
       [](auto, auto k, double v) { return k / 2 == 195 ? 1e4 : v; }},
      {"rows of zeros", true, [](auto r, auto, double v) { return r % 3 == 0 ? 0 : v; }},
      {"columns of zeros", true, as_it_is,
       [](auto, auto n, double v) { return n % 3 == 0 ? 0 : v; }},
      {"infinities", true,
       [](auto r, auto k, double v) { return r % 5 == 0 && k == r ? INFINITY : v; }},
      {"NaN", true, [](auto r, auto k, double v) { return r % 5 == 0 && k == r ? NAN : v; }},
      {"a filter bank over a wide range", false,
       [&](auto, auto k, double v) { return v * decade(k / 31); },
       [](auto k, auto n, double v) { return std::abs(k - (2 * n)) < 9 ? v : 0; }},
      {"one sparse column", false, [&](auto, auto k, double v) { return k < 100 ? v * 1e5 : v; },
       [](auto k, auto n, double v) { return n == 3 && k < 100 ? 0 : v; }},
      {"whole weights", false, as_it_is, [](auto, auto, double v) { return std::round(100 * v); }},
      {"an infinite weight", false, as_it_is,
       [](auto k, auto n, double v) { return k + n == 0 ? INFINITY : v; }},
  };
  const std::string usual = cpu::instruction_set();
  int sets = 0;
  for (const std::string& name : cpu::instruction_sets()) {
    cpu::use_instruction_set(name);
    if (cpu::pairing() == cpu::Pairing::None) continue;
    ++sets;
    for (const Case& c : cases) {
      SCOPED_TRACE(name + ": " + c.name);
      expect_accurate(c);
    }
  }
  cpu::use_instruction_set(usual);
  if (sets == 0) GTEST_SKIP() << "no instruction set of this machine multiplies in pairs";
}

}  // namespace
}  // namespace ingot::test
