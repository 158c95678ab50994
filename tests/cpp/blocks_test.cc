// Products and look-ups on weights in blocks.
#include <cmath>

#include "compiler/rules.h"
#include "cpu/block_weights.h"
#include "harness.h"

namespace ingot::test {
namespace {

// Random weights in any layout, and the same as plain numbers, [columns, depth].
struct Weights {
  explicit Weights(Generator& g) {
    const BlockLayout layout{g.size(600), g.size(100), g.pick({4, 8}),
                             g.pick({16, 32, 32, 32, 128, 256})};
    const Ints per_block{layout.columns, layout.blocks()};
    const double step = 2 / std::sqrt(static_cast<double>(layout.depth)) / layout.middle();
    const bool are_halves = g.coin();
    const auto scale = [&](Index) {
      const double exact = step * g.integer(-99, 99) / 99;
      return are_halves ? std::ldexp(std::round(std::ldexp(exact, 14)), -14) : float(exact);
    };
    const bool has_zeros = g.coin();
    const auto zero = [&](Index) {
      return has_zeros ? g.integer(0, (2 * layout.middle()) - 1) : layout.middle();
    };
    const Array scales = tabulate(per_block, scale);
    const Array zeros = tabulate(per_block, zero);
    const Array bytes = g.array({layout.columns, layout.blocks() * layout.block * layout.bits / 8},
                                0, 255, DType::U8);
    const Tensor zero_tensor = zeros.tensor();
    packed = cpu::pack_weights(layout, bytes.tensor(), scales.tensor(), &zero_tensor);
    plain = tabulate({layout.columns, layout.depth}, [&](Index i) {
      const auto byte = static_cast<int>(bytes[{i[0], i[1] * layout.bits / 8}]);
      const int code = layout.bits == 8 ? byte : i[1] % 2 == 0 ? byte % 16 : byte / 16;
      const Ints block{i[0], i[1] / layout.block};
      return (code - zeros[block]) * scales[block];
    });
  }

  cpu::BlockWeights packed;
  Array plain;
};

void expect_product(Generator& g, const Weights& w, const Array& x, int64_t digits,
                    double tolerance) {
  const Array residual = g.array({x.dims[0], w.plain.dims[0]});
  const auto build = [&](Builder& b, const Values& in) {
    const ValueId y =
        b.add(BlockMatMul{w.packed.layout, digits}, {in[0], b.constant(w.packed.data)});
    return b.map(Fn::Neg, {b.map(Fn::Add, {y, in[1]})});
  };
  const int64_t depth = x.dims[1];
  const auto expected = [&](Index i) {
    double sum = residual[i];
    for (int64_t k = 0; k < depth; ++k) {
      sum += x.values[(i[0] * depth) + k] * w.plain.values[(i[1] * depth) + k];
    }
    return -sum;
  };
  expect_result({x, residual}, build, tabulate(residual.dims, expected), tolerance);
}

TEST(Blocks, Product) {
  for_each_seed(60, [](Generator& g) {
    const Weights w(g);
    const int64_t digits = g.integer(1, 3);
    const Array x = g.array({g.coin() ? g.integer(1, 4) : g.size(70), w.plain.dims[1]});
    // A digit has a step of 1/127 at most, and the errors of a sum are those of a few terms.
    expect_product(g, w, x, digits, digits == 1 ? 2e-2 : digits == 2 ? 1e-4 : 1e-5);
  });
}

TEST(Blocks, RowsThatCannotBeRoundedAreMultipliedInFloats) {
  for_each_seed(12, [](Generator& g) {
    const Weights w(g);
    const int64_t depth = w.plain.dims[1];
    Array x = g.array({4, depth});
    x.values[g.integer(0, depth - 1)] = g.pick<double>({NAN, INFINITY, -INFINITY});
    std::fill_n(x.values.begin() + depth, depth, 0);
    std::fill_n(x.values.begin() + (2 * depth), depth, 0x1p-120);
    expect_product(g, w, x, 3, 1e-5);
  });
}

TEST(Blocks, ExpandForADeviceWithoutTheKernel) {
  for_each_seed(5, [](Generator& g) {
    const Weights w(g);
    Graph graph;
    Builder b(graph);
    const ValueId x = b.input({DType::F32, {2, 3, w.plain.dims[1]}});
    b.output(b.add(BlockMatMul{w.packed.layout}, {x, b.constant(w.packed.data)}));
    rewrite(graph, std::vector<Rule>{rules::expand_blocks});
    ASSERT_NE(graph.made_by<MatMul>(graph.outputs[0]), nullptr);
    const Tensor& weights = *graph.constant(graph.producer(graph.outputs[0])->inputs[1]);
    int64_t index = 0;
    for_each_index(weights.dims(), [&](Index i) {
      ASSERT_NEAR(weights.as_double(index++), (w.plain[{i[1], i[0]}]), 1e-6);
    });
  });
}

TEST(Blocks, Gather) {
  for_each_seed(20, [](Generator& g) {
    const Weights w(g);
    const int64_t count = w.plain.dims[0];
    const Array indices = g.array({2, 3}, -count, count - 1, g.pick({DType::I32, DType::I64}));
    const auto build = [&](Builder& b, const Values& in) {
      return b.add(BlockGather{w.packed.layout}, {in[0], b.constant(w.packed.data)});
    };
    const auto expected = [&](Index i) {
      return w.plain[{(static_cast<int64_t>(indices[{i[0], i[1]}]) + count) % count, i[2]}];
    };
    expect_result({indices}, build, tabulate({2, 3, w.plain.dims[1]}, expected), 1e-6);
  });
}

}  // namespace
}  // namespace ingot::test
