// Reduce, and the primitives that pool, pad, resample and gather.
#include <cmath>
#include <limits>

#include "core/checked.h"
#include "graph/ops/movement.h"
#include "graph/ops/pad.h"
#include "graph/ops/pool.h"
#include "graph/ops/reduce.h"
#include "graph/ops/resize.h"
#include "graph/ops/sampling.h"
#include "harness.h"
#include "runtime/evaluate.h"
#include "windows.h"

namespace ingot::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double fold(Reduce::Kind kind, const std::vector<double>& values) {
  constexpr std::array<double, 5> kIdentities{0, 0, 1, kInfinity, -kInfinity};
  double total = kIdentities.at(static_cast<size_t>(kind));
  for (const double value : values) {
    if (std::isnan(value)) return value;
    switch (kind) {
      case Reduce::Kind::Product: total *= value; break;
      case Reduce::Kind::Min: total = std::min(total, value); break;
      case Reduce::Kind::Max: total = std::max(total, value); break;
      default: total += value;
    }
  }
  return kind == Reduce::Kind::Mean ? total / static_cast<double>(values.size()) : total;
}

void expect_reduction(const Array& x, const Reduce& op, double tolerance) {
  Ints kept = x.dims;
  Ints reduced(x.rank(), 1);
  for (const int64_t axis : op.axes) std::swap(kept[axis], reduced[axis]);
  const auto expected = [&](Ints at) {
    return fold(op.kind, tabulate(reduced, [&](Index i) {
                           for (const int64_t axis : op.axes) at[axis] = i[axis];
                           return x[at];
                         }).values);
  };
  expect_result({x}, op, tabulate(kept, expected, x.dtype), tolerance);
}

TEST(Reduce, AnyAxes) {
  for_each_seed(80, [](Generator& g) {
    Ints dims = g.dims(g.integer(1, 4), 7);
    dims[g.integer(0, std::ssize(dims) - 1)] =
        g.pick<int64_t>({0, g.size(20), g.size(150), g.size(300)});
    Reduce op{static_cast<Reduce::Kind>(g.integer(0, 4)), identity_permutation(std::ssize(dims))};
    std::erase_if(op.axes, [&](int64_t) { return g.coin(); });
    Array x = g.array(dims, 0.97, 1.03, g.pick({DType::F32, DType::F32, DType::F64}));
    if (!x.values.empty() && g.coin()) x.values[x.values.size() / 2] = std::nan("");
    expect_reduction(x, op, 1e-5);
  });
}

TEST(Reduce, LongAxesStayAccurate) {
  Generator g(1);
  expect_reduction(g.array({2, 70001}, 0, 1), {Reduce::Kind::Mean, {1}}, 3e-7);
  expect_reduction(g.array({1, 57, 55, 35}, 0, 1), {Reduce::Kind::Mean, {1, 2}}, 5e-7);
  expect_reduction(g.array({70001}, -99, 99, DType::I64), {Reduce::Kind::Sum, {0}}, 0);
}

TEST(Pool, AnyWindow) {
  for_each_seed(70, [](Generator& g) {
    const Sliding s = Sliding::any(g, g.pick({1, 2, 2, 3}));
    const Pool op{static_cast<Pool::Kind>(g.integer(0, 4)), s.window, to_shape(s.pads_after)};
    const int64_t channels = g.size(g.pick({4, 120}));
    const bool is_of_bytes = op.kind == Pool::Kind::Max && g.coin();
    const Array x = is_of_bytes ? g.array(s.input(2, channels), 0, 255, DType::U8)
                                : g.array(s.input(2, channels), -2, 1,
                                          g.pick({DType::F32, DType::F32, DType::F64}));
    const auto expected = [&](Index i) -> double {
      std::vector<double> values(is_of_bytes ? 1 : 0);
      Ints pixels;
      s.for_each_tap(i, [&](int64_t, int64_t pixel) {
        values.push_back(x.values[(pixel * channels) + i.back()]);
        pixels.push_back(pixel % checked_product(s.image));
      });
      const double sum = fold(Reduce::Kind::Sum, values);
      switch (op.kind) {
        case Pool::Kind::Max: return fold(Reduce::Kind::Max, values);
        case Pool::Kind::Sum: return sum;
        case Pool::Kind::Mean: return values.empty() ? 0 : fold(Reduce::Kind::Mean, values);
        case Pool::Kind::MeanWithPadding: return sum / s.window.taps();
        default:
          return values.empty() ? -1 : pixels[std::ranges::max_element(values) - values.begin()];
      }
    };
    const DType dtype = op.kind == Pool::Kind::ArgMax ? DType::I64 : x.dtype;
    expect_result({x}, op, tabulate(s.output(2, channels), expected, dtype), 2e-6);
  });
}

TEST(Col2Im, AnyWindow) {
  for_each_seed(30, [](Generator& g) {
    const Sliding s = Sliding::any(g, g.integer(1, 3));
    const int64_t channels = g.size(g.pick({3, 70}));
    Ints dims = s.output(2, s.window.taps());
    dims.push_back(channels);
    const Array x = g.array(dims);
    Array y = tabulate(s.input(2, channels), [](Index) { return 0; });
    const double* column = x.values.data();
    for_each_index(s.output(2, 1), [&](Index i) {
      s.for_each_tap(i, [&](int64_t tap, int64_t pixel) {
        for (int64_t c = 0; c < channels; ++c) {
          y.values[(pixel * channels) + c] += column[(tap * channels) + c];
        }
      });
      column += s.window.taps() * channels;
    });
    expect_result({x}, Col2Im{s.window, to_shape(s.image)}, y, 2e-6);
  });
}

// Steps back into 0 to `size` - 1, one border at a time.
int64_t brought_inside(Pad::Mode mode, int64_t i, int64_t size) {
  while (i < 0 || i >= size) {
    if (mode == Pad::Mode::Wrap) {
      i += i < 0 ? size : -size;
    } else if (mode == Pad::Mode::Edge || size == 1) {
      i = i < 0 ? 0 : size - 1;
    } else {
      i = i < 0 ? -i : (2 * (size - 1)) - i;
    }
  }
  return i;
}

TEST(Pad, AllModesAndNegativeAmounts) {
  for_each_seed(50, [](Generator& g) {
    Ints dims = g.dims(g.integer(1, 4), 6);
    dims.back() = g.size(300);
    const Array x = g.array(dims, 0, 50, g.pick({DType::F32, DType::U8, DType::I64}));
    Pad op{static_cast<Pad::Mode>(g.integer(0, 3))};
    for (int64_t& dim : dims) {
      const int64_t most_cut = (dim - 1) / 2;
      for (Shape* side : {&op.before, &op.after}) {
        dim += side->emplace_back(g.coin() ? 0 : g.integer(-std::min<int64_t>(most_cut, 3), 5))
                   .value();
      }
    }
    const auto expected = [&](Ints i) {
      for (int64_t a = 0; a < x.rank(); ++a) {
        const int64_t cut = std::max<int64_t>(-op.before[a].value(), 0);
        const int64_t size = x.dims[a] - cut + std::min<int64_t>(op.after[a].value(), 0);
        const int64_t at = i[a] - op.before[a].value() - cut;
        if (op.mode == Pad::Mode::Constant && (at < 0 || at >= size)) return 77.0;
        i[a] = cut + brought_inside(op.mode, at, size);
      }
      return x[i];
    };
    std::vector inputs{x};
    if (op.mode == Pad::Mode::Constant) inputs.push_back({{}, {77}, x.dtype});
    expect_result(inputs, op, tabulate(dims, expected, x.dtype));
  });
}

TEST(Resize, NearestAndLinearInBothLayouts) {
  for_each_seed(40, [](Generator& g) {
    const bool is_linear = g.coin();
    const Ints axes = g.coin() ? Ints{1, 2} : Ints{3, 2};
    Array y = g.coin() ? g.array({2, g.size(20), g.size(20), g.size(70)})
                       : g.array({1, 2, g.size(5), g.integer(130, 600)});
    const Array x = y;
    Resize op{axes, {}, is_linear ? Resize::Filter::Linear : Resize::Filter::Floor};
    for (const int64_t axis : axes) {
      // These ratios keep positions exact, so that rounding cannot pick another neighbour.
      const int64_t last = x.dims[axis] - 1;
      Ints dims = y.dims;
      dims[axis] = last % 2 == 1 && g.coin() ? dims[axis] / 2 : dims[axis] * g.pick({1, 2, 4});
      op.sizes.emplace_back(dims[axis]);
      y = tabulate(dims, [&](Ints i) {
        const double at =
            std::clamp<double>(((i[axis] + 0.5) * (last + 1) / dims[axis]) - 0.5, 0, last);
        i[axis] = static_cast<int64_t>(at);
        const double low = y[i];
        i[axis] = std::min(i[axis] + 1, last);
        return is_linear ? std::lerp(low, y[i], at - std::floor(at)) : low;
      });
    }
    expect_result({x, {{2}, {0, 0}}}, op, y, is_linear ? 1e-6 : 0);
  });
}

TEST(Sample, LinearWithZerosOutside) {
  for_each_seed(15, [](Generator& g) {
    const int64_t side = g.pick({9, 24});  // so that indices pass one byte
    const Array x = g.array({2, g.size(20), g.integer(1, side), g.integer(1, side)});
    const Array points = g.array({2, g.size(400), 2}, -2, side + 1);
    const auto expected = [&](Index i) {
      const double row = points[{i[0], i[2], 0}];
      const double column = points[{i[0], i[2], 1}];
      double sum = 0;
      for_each_index({x.dims[2], x.dims[3]}, [&](Index p) {
        const double weight =
            std::max(0.0, 1 - std::abs(row - p[0])) * std::max(0.0, 1 - std::abs(column - p[1]));
        if (weight > 0) sum += weight * x[{i[0], i[1], p[0], p[1]}];
      });
      return sum;
    };
    expect_result({x, points}, Sample{}, tabulate({2, x.dims[1], points.dims[1]}, expected), 1e-6);
  });
}

TEST(Gather, AnyAxisAndWidth) {
  for_each_seed(30, [](Generator& g) {
    Ints dims = g.dims(g.integer(1, 4), 12);
    const Array x = g.array(dims, 0, 50, g.pick({DType::F32, DType::U8, DType::I64}));
    const int64_t axis = g.integer(0, x.rank() - 1);
    const int64_t extent = std::exchange(dims[axis], g.size(100));
    const Array picks =
        g.array({dims[axis]}, -extent, extent - 1, g.pick({DType::I32, DType::I64}));
    const auto expected = [&](Ints i) {
      i[axis] = (static_cast<int64_t>(picks.values[i[axis]]) + extent) % extent;
      return x[i];
    };
    expect_result({x, picks}, Gather{axis}, tabulate(dims, expected, x.dtype));
  });
}

TEST(Gather, AnIndexOutOfRangeFailsTheRun) {
  for (const int64_t index : {int64_t{3}, int64_t{-4}, std::numeric_limits<int64_t>::min()}) {
    const std::array inputs{Tensor::zeros(DType::F32, {3, 2}), Tensor::of(Ints{0, index})};
    EXPECT_THROW(evaluate_op(Gather{}, inputs), RunError);
  }
}

}  // namespace
}  // namespace ingot::test
