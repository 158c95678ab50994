// MatMul, Conv and Attention with their epilogues, and the integer product.
#include "graph/ops/products.h"

#include <cmath>
#include <limits>

#include "cpu/encode.h"
#include "graph/ops/numeric.h"
#include "harness.h"
#include "windows.h"

namespace ingot::test {
namespace {

// Sums of this many products of them with values up to 1 stay about that large.
Array weights(Generator& g, const Ints& dims, int64_t depth) {
  const double bound = 2 / std::sqrt(static_cast<double>(std::max<int64_t>(depth, 1)));
  return g.array(dims, -bound, bound);
}

Array multiplied(const Array& a, const Array& b, DType dtype) {
  Ints dims = a.dims;
  for (int64_t i = 0; i < b.rank() - 2; ++i) dims[i] = std::max(dims[i], b.dims[i]);
  dims.back() = b.dims.back();
  Ints left;
  Ints right;
  const auto dot = [&](Index i) {
    left = right = i;
    double sum = 0;
    for (int64_t k = 0; k < a.dims.back(); ++k) {
      left.back() = right.end()[-2] = k;
      sum += a[left] * b[right];
    }
    return sum;
  };
  return tabulate(dims, dot, dtype);
}

// Checks `op` on x and weights that may be constant, followed by some of what networks put there.
// If it names an encoding, the weights get that one, whatever the compiler would have picked.
template <class Product>
void expect_product(Generator& g, Product op, const Array& x, const Array& w, const Array& product,
                    double tolerance = 1e-5) {
  Tensor stored = w.tensor();
  if (op.encoding != Encoding::Plain) {
    op.columns = w.dims.back();
    Window window;
    int64_t groups = 1;
    if constexpr (std::is_same_v<Product, Conv>)
      std::tie(window, groups) = std::tie(op.window, op.groups);
    const Tiling tiling(window, op.encoding);
    stored = op.scaling == Scaling::None ? cpu::encode_weights(stored, groups, tiling)
                                         : cpu::encode_scaled(stored, tiling, op.scaling).value();
  }
  // The error of rounding to integers, which Winograd's transforms magnify.
  if (op.scaling == Scaling::Int16) tolerance = op.encoding == Encoding::Winograd4 ? 3e-3 : 6e-4;
  const bool is_constant = g.integer(0, 4) > 0 || op.encoding != Encoding::Plain;
  const bool has_bias = g.coin();
  const bool has_residual = g.coin();
  const Fn activation = g.pick({Fn::Cast, Fn::Max, Fn::Max, Fn::Clip, Fn::Silu, Fn::Tanh});
  const Array bias = g.array({product.dims.back()});
  const Array residual = g.array(product.dims);
  const auto build = [&](Builder& b, const Values& in) {
    const auto number = [&](double value) { return b.scalar(DType::F32, value); };
    ValueId y = b.add(op, {in[0], is_constant ? b.constant(stored) : in[2]});
    if (has_bias) y = b.map(Fn::Add, {y, b.constant(bias.tensor())});
    if (has_residual) y = b.map(Fn::Add, {in[1], y});
    switch (activation) {
      case Fn::Cast: return y;
      case Fn::Max: return b.map(Fn::Max, {y, number(0)});
      case Fn::Clip: return b.map(Fn::Clip, {y, number(0), number(0.75)});
      default: return b.map(activation, {y});
    }
  };
  const auto expected = [&](Index i) {
    const double y = product[i] + (has_bias ? bias[i] : 0) + (has_residual ? residual[i] : 0);
    switch (activation) {
      case Fn::Cast: return y;
      case Fn::Max: return std::max(y, 0.0);
      case Fn::Clip: return std::clamp(y, 0.0, 0.75);
      case Fn::Silu: return y / (1 + std::exp(-y));
      default: return std::tanh(y);
    }
  };
  std::vector inputs{x, residual};
  if (!is_constant) inputs.push_back(w);
  expect_result(inputs, build, tabulate(product.dims, expected), tolerance);
}

TEST(MatMul, ByOneMatrix) {
  for_each_seed(50, [](Generator& g) {
    const int64_t depth = g.pick<int64_t>({0, g.size(20), g.size(130), g.size(130), g.size(2200)});
    const int64_t most = depth > 130 ? 20 : 100;
    const int64_t rows = g.size(g.pick<int64_t>({3, most, most}));
    const Array x = g.array({g.integer(1, 2), rows, depth});
    const Array w = weights(g, {depth, g.size(most + 50)}, depth);
    expect_product(g, MatMul{}, x, w, multiplied(x, w, DType::F32));
  });
}

TEST(MatMul, ScaledWeights) {
  for_each_seed(30, [](Generator& g) {
    const int64_t depth = 15 + g.size(g.pick({100, 1700}));
    const Array x = g.array({g.size(40), depth});
    const Array w = weights(g, {depth, 15 + g.size(70)}, depth);
    const MatMul op{.encoding = Encoding::Panels,
                    .scaling = g.pick({Scaling::Balanced, Scaling::Int16})};
    expect_product(g, op, x, w, multiplied(x, w, DType::F32));
  });
}

TEST(MatMul, WeightsInHalves) {
  for_each_seed(30, [](Generator& g) {
    const int64_t depth = g.size(g.pick({40, 700}));
    const Array x = g.array({g.size(g.pick({4, 4, 20})), depth});
    Array w = g.array({depth, g.size(150)});
    // Eleven bits need F16, and eight fit BF16.
    const double steps = g.pick({1024, 128});
    for (double& value : w.values) value = std::round(value * steps) / steps / 8;
    const Tensor panels = cpu::encode_halves(w.tensor()).value();
    const MatMul op{.encoding = Encoding::Panels, .columns = w.dims.back()};
    const auto build = [&](Builder& b, const Values& in) {
      return b.add(op, {in[0], b.constant(panels)});
    };
    expect_result({x}, build, multiplied(x, w, DType::F32), 1e-5);
  });
}

TEST(MatMul, BatchesBroadcast) {
  for_each_seed(25, [](Generator& g) {
    const int64_t depth = g.size(70);
    const Array x = g.array({g.pick({1, 2}), g.pick({1, 3}), g.size(40), depth});
    const Array w = weights(g, {g.pick({1, 2}), g.pick({1, 3}), depth, g.size(70)}, depth);
    expect_product(g, MatMul{}, x, w, multiplied(x, w, DType::F32));
  });
}

TEST(MatMul, OtherDtypes) {
  for_each_seed(8, [](Generator& g) {
    const DType dtype = g.pick({DType::F64, DType::I32, DType::I64});
    const int64_t depth = g.size(40);
    const Array x = g.array({2, g.size(20), depth}, -99, 99, dtype);
    const Array w = g.array({depth, g.size(40)}, -99, 99, dtype);
    expect_result({x, w}, MatMul{}, multiplied(x, w, dtype), 1e-10);
  });
}

TEST(IntegerMatMul, IsExact) {
  for_each_seed(25, [](Generator& g) {
    const int64_t groups = g.size(g.pick({30, 30, 250}));
    const int64_t columns = g.size(groups > 30 ? 40 : 150);
    const Array x =
        g.array({2, g.size(groups > 30 ? 40 : 110), 4 * groups}, g.pick({0, 250}), 255, DType::U8);
    const Array w = g.array({g.integer(1, 2), 4 * groups, columns}, -128, 127, DType::I8);
    const auto packed = [&](Index i) {
      const int64_t column = (i[1] * kPanelWidth) + (i[3] / 4);
      return column < columns ? w[{i[0], (4 * i[2]) + (i[3] % 4), column}] : 0;
    };
    const Ints dims{w.dims[0], (columns + kPanelWidth - 1) / kPanelWidth, groups, 4 * kPanelWidth};
    expect_result({x, tabulate(dims, packed, DType::I8)}, IntegerMatMul{columns},
                  multiplied(x, w, DType::I32));
  });
}

// With zeros for padding.
Array convolved(const Sliding& s, const Array& x, const Array& w) {
  const int64_t batch = x.dims[0];
  const int64_t channels = x.dims.back();
  const int64_t filters = w.dims.back();
  const int64_t group_channels = w.dims.end()[-2];
  const int64_t group_filters = filters / (channels / group_channels);
  Array y{s.output(batch, filters)};
  for_each_index(s.output(batch, 1), [&](Index i) {
    y.values.resize(y.values.size() + filters);
    const std::span sums = std::span(y.values).last(filters);
    s.for_each_tap(i, [&](int64_t tap, int64_t pixel) {
      for (int64_t f = 0; f < filters; ++f) {
        const int64_t first = (pixel * channels) + (f / group_filters * group_channels);
        for (int64_t c = 0; c < group_channels; ++c) {
          sums[f] += x.values[first + c] * w.values[(((tap * group_channels) + c) * filters) + f];
        }
      }
    });
  });
  return y;
}

void expect_convolution(Generator& g, const Sliding& s, int64_t groups, int64_t group_channels,
                        int64_t group_filters, Encoding encoding = Encoding::Plain,
                        Scaling scaling = Scaling::None) {
  const int64_t batch = g.pick({1, 1, 2});
  const int64_t channels = groups * group_channels;
  const int64_t filters = groups * group_filters;
  const Array x = g.array(s.input(batch, channels));
  Ints dims = s.window.kernel;
  dims.insert(dims.end(), {group_channels, filters});
  const Array w = weights(g, dims, s.window.taps() * group_channels);
  const Array y = convolved(s, x, w);
  const Conv op{.window = s.window, .groups = groups, .encoding = encoding, .scaling = scaling};
  expect_product(g, op, x, w, y,
                 Tiling(op.window, Encoding::Winograd4).axes.size() == 2 ? 5e-5 : 1e-5);
}

void expect_exact_winograd(const Sliding& s, const Array& x, const Array& w, Encoding encoding,
                           double padding, bool gives_bytes) {
  const int64_t filters = w.dims.back();
  Array centred = x;
  for (double& value : centred.values) value -= padding;
  Array y = convolved(s, centred, w);
  y.dtype = gives_bytes ? DType::U8 : DType::I32;
  std::vector<double> sums(filters);
  for (size_t i = 0; i < w.values.size(); ++i) sums[i % filters] += w.values[i];
  for (size_t i = 0; i < y.values.size(); ++i) {
    const auto sum = static_cast<int32_t>(y.values[i] + (padding * sums[i % filters]));
    y.values[i] = gives_bytes ? static_cast<uint8_t>(sum) : sum;
  }
  const auto build = [&](Builder& b, const Values& in) {
    const ValueId planes = b.constant(cpu::encode_exact(w.tensor(), Tiling(s.window, encoding)));
    const IntegerConv op{.window = s.window, .columns = filters, .encoding = encoding};
    return b.cast(b.add(op, {in[0], planes, b.scalar(DType::U8, padding)}), y.dtype);
  };
  expect_result({x}, build, y);
}

TEST(IntegerConv, WinogradIsExact) {
  for_each_seed(24, [](Generator& g) {
    Sliding s;
    for (int64_t left = g.pick({1, 2, 2, 3}), rank = left; left != 0; --left) {
      const int64_t kernel = left == 1 || rank == 2 ? g.pick({2, 3, 3, 5}) : g.integer(1, 3);
      const int64_t extent = g.integer(1, rank == 1 ? 150 : left == 1 ? 18 : 5);
      const int64_t stride = left == 1 ? 1 : g.pick({1, 1, 2});
      const int64_t before = g.integer(0, kernel - 1);
      s.add_axis(extent, kernel, stride, 1, before, g.integer(0, kernel - 1));
    }
    const int64_t channels = 4 * g.size(g.pick({3, 18, s.window.taps() <= 5 ? 110 : 9}));
    const Array x = g.array(s.input(g.integer(1, 2), channels), 0, 255, DType::U8);
    Ints dims = s.window.kernel;
    dims.insert(dims.end(), {channels, g.size(40)});
    Array w = g.array(dims, -128, 127, DType::I8);
    w.dtype = DType::F32;
    const Encoding encoding = g.pick({Encoding::Winograd2, Encoding::Winograd4});
    const auto padding = static_cast<double>(g.integer(0, 255));
    expect_exact_winograd(s, x, w, encoding, padding, g.coin());
  });
}

// Planes then wrap around, and the inputs and weights of some are as large as they can be.
TEST(IntegerConv, WinogradIsExactUpToItsLimit) {
  Sliding s;
  for (int i = 0; i < 2; ++i) s.add_axis(6, 3, 1, 1, 0, 0);
  const IntegerConv op{.window = s.window, .encoding = Encoding::Winograd4};
  const int64_t channels = op.most_winograd_sum() / (int64_t{9} * 255 * 128) / 4 * 4;
  const Array w = tabulate({3, 3, channels, 2}, [](Index i) { return i[3] == 0 ? -128 : 127; });
  for (const unsigned pattern : {0b111111U, 0b000110U, 0b011000U, 0b010001U, 0b101010U}) {
    const auto byte = [&](Index i) {
      return (((pattern >> i[1]) ^ (pattern >> i[2])) & 1) != 0 ? 0 : 255;
    };
    expect_exact_winograd(s, tabulate(s.input(1, channels), byte, DType::U8), w, op.encoding, 0,
                          false);
  }
}

TEST(Conv, AnyWindow) {
  for_each_seed(45, [](Generator& g) {
    const Sliding s = Sliding::any(g, g.pick({1, 2, 2, 3}));
    const int64_t channels = g.size(g.pick({4, 36}));
    expect_convolution(g, s, 1, channels, g.size(80));
  });
}

TEST(Conv, DilatedIntoThePadding) {
  for_each_seed(12, [](Generator& g) {
    const int64_t dilation = g.pick({6, 12, 24});
    Sliding s;
    for (int i = 0; i < 2; ++i) s.add_axis(g.integer(7, 20), 3, 1, dilation, dilation, dilation);
    const Scaling scaling = g.pick({Scaling::None, Scaling::Balanced, Scaling::Int16});
    const int64_t channels = g.pick({20, 300});
    expect_convolution(g, s, 1, channels, 17, Encoding::Panels, scaling);
  });
}

TEST(Conv, Pointwise) {
  for_each_seed(12, [](Generator& g) {
    const Sliding s = Sliding::square(g, 15, 1, g.integer(1, 2));
    const int64_t channels = g.size(g.pick({40, 600}));
    expect_convolution(g, s, 1, channels, g.size(100));
  });
}

TEST(Conv, FewFilters) {
  for_each_seed(20, [](Generator& g) {
    const Sliding s = Sliding::any(g, g.integer(1, 2));
    const Ints sizes{g.integer(1, 2), 5 + g.size(60), g.integer(1, 4)};
    expect_convolution(g, s, sizes[0], sizes[1], sizes[2]);
  });
}

TEST(Conv, Grouped) {
  for_each_seed(25, [](Generator& g) {
    const Sliding s = Sliding::any(g, g.integer(1, 3));
    const Ints sizes{g.integer(2, 4), g.size(9), g.size(20)};
    expect_convolution(g, s, sizes[0], sizes[1], sizes[2]);
  });
}

TEST(Conv, Depthwise) {
  for_each_seed(70, [](Generator& g) {
    const int64_t kernel = g.pick({3, 3, 5, 7});
    const Sliding s = g.coin() ? Sliding::any(g, g.integer(1, 2))
                               : Sliding::square(g, 30, kernel, g.integer(1, 2));
    const int64_t size = g.pick({1, 1, 1, 1, 2, 4, 8});
    expect_convolution(g, s, (g.size(70) / size) + 2, size, size);
  });
}

TEST(Conv, EveryEncodingOfThreeByThree) {
  for (const Encoding encoding : {Encoding::Panels, Encoding::Winograd2, Encoding::Winograd4}) {
    for (const Scaling scaling : {Scaling::None, Scaling::Balanced, Scaling::Int16}) {
      for_each_seed(8, [&](Generator& g) {
        const Sliding s = Sliding::square(g, g.pick({6, 24}), 3, 1);
        const int64_t channels = 15 + g.size(40);
        expect_convolution(g, s, 1, channels, 15 + g.size(60), encoding, scaling);
      });
    }
  }
}

TEST(Conv, WinogradOfAnyWindow) {
  for_each_seed(90, [](Generator& g) {
    const int64_t rank = g.pick({1, 1, 2, 2, 3});
    Sliding s = Sliding::any(g, rank);
    while (!Conv{s.window}.suits_winograd()) s = Sliding::any(g, rank);
    const int64_t channels = 15 + g.size(rank == 1 && g.coin() ? 800 : 30);
    expect_convolution(g, s, 1, channels, 15 + g.size(30),
                       g.pick({Encoding::Winograd2, Encoding::Winograd4}),
                       g.pick({Scaling::None, Scaling::Balanced, Scaling::Int16}));
  });
}

TEST(Conv, WinogradAlongLongDilatedLines) {
  for_each_seed(20, [](Generator& g) {
    const int64_t length = 40 + g.size(400);
    const int64_t kernel = g.integer(2, 11);
    const int64_t dilation = g.pick({1, 3, 5, 64});
    Sliding s;
    s.add_axis(length, kernel, 1, dilation, (kernel - 1) * dilation, 0);
    expect_convolution(g, s, 1, 16, 20, Encoding::Winograd4);
  });
}

TEST(Conv, WinogradInGroups) {
  for_each_seed(16, [](Generator& g) {
    const Sliding s = Sliding::square(g, g.pick({6, 24}), 3, 1);
    const Ints sizes{g.integer(2, 9), g.size(26), g.size(36)};
    expect_convolution(g, s, sizes[0], sizes[1], sizes[2],
                       g.pick({Encoding::Winograd2, Encoding::Winograd4}));
  });
}

TEST(Conv, ChannelMultiplier) {
  for_each_seed(12, [](Generator& g) {
    const Sliding s = Sliding::any(g, g.integer(1, 2));
    const int64_t size = g.pick({1, 1, 2});
    expect_convolution(g, s, 1 + g.size(30), size, size * g.integer(2, 4));
  });
}

TEST(Conv, ScaledWeightsOfAnyWindow) {
  for_each_seed(24, [](Generator& g) {
    const Sliding s = Sliding::any(g, g.integer(1, 2));
    const int64_t channels = 15 + g.size(40);
    expect_convolution(g, s, 1, channels, 15 + g.size(60), Encoding::Panels,
                       g.pick({Scaling::Balanced, Scaling::Int16}));
  });
}

// The inputs are the queries, the keys, the values and the mask.
Array attended(const Attention& op, const std::vector<Array>& in) {
  const Ints& q = in[0].dims;
  const int64_t keys = in[1].dims[2];
  const int64_t width = in[2].dims[3];
  Array y{{q[0], q[2], q[1], width}};
  for_each_index({q[0], q[2], q[1]}, [&](Index i) {
    const int64_t shared = (i[0] * in[1].dims[1]) + (i[2] / (q[1] / in[1].dims[1]));
    const double* query = &in[0].values[((((i[0] * q[1]) + i[2]) * q[2]) + i[1]) * q[3]];
    std::vector<double> sums(width);
    double total = 0;
    for (int64_t k = 0; k < keys; ++k) {
      const int64_t row = (shared * keys) + k;
      double score = in.size() > 3 ? in[3][{i[0], i[2], i[1], k}] : 0;
      for (int64_t d = 0; d < q[3]; ++d) {
        score += op.scale * query[d] * in[1].values[(row * q[3]) + d];
      }
      total += std::exp(score);
      for (int64_t e = 0; e < width; ++e) {
        sums[e] += std::exp(score) * in[2].values[(row * width) + e];
      }
    }
    for (const double sum : sums) {
      y.values.push_back(total == 0 && op.zero_nan_rows ? 0 : sum / total);
    }
  });
  return y;
}

TEST(Attention, WithGroupsAndMasks) {
  for_each_seed(60, [](Generator& g) {
    const Attention op{0.3F, g.coin(), g.coin()};
    const Ints n{g.integer(1, 2), g.integer(1, 2), g.size(g.pick({2, 70, 140})),
                 g.size(g.pick({3, 70, 300})), g.size(66)};
    const auto [batch, groups, queries, keys, depth] = std::tie(n[0], n[1], n[2], n[3], n[4]);
    const int64_t heads = groups * g.integer(1, 2);
    std::vector inputs{g.array({batch, heads, queries, depth}),
                       g.array({batch, groups, keys, depth}),
                       g.array({batch, groups, keys, g.size(66)})};
    if (g.integer(0, 2) > 0) {
      Ints dims{batch, heads, queries, keys};
      for (int64_t& dim : dims) dim = g.integer(0, 2) > 0 ? dim : 1;
      for (double& value : inputs.emplace_back(g.array(dims, -3, 3)).values) {
        if (value < -1) value = -std::numeric_limits<double>::infinity();
      }
    }
    expect_result(inputs, op, attended(op, inputs), op.may_round ? 3e-4 : 5e-6);
  });
}

}  // namespace
}  // namespace ingot::test
