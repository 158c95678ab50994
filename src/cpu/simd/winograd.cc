// The interpolation points are 0 and infinity, with 1 and -1 for m = 2. For m = 4 they are plus and
// minus 2/3 and 3/2, which magnify rounding errors less than half as much as the usual 1 and 2.
#include "cpu/simd/winograd.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/winograd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

constexpr float kLow = 2.F / 3;
constexpr float kHigh = 1.5F;

HWY_INLINE Vector plus_times(Vector a, float factor, Vector b) {
  return hn::MulAdd(splat(factor), b, a);
}

HWY_INLINE void spread(const Vector (&d)[4], Vector (&t)[4]) {
  t[0] = d[0] - d[2];
  t[1] = d[1] + d[2];
  t[2] = d[2] - d[1];
  t[3] = d[1] - d[3];
}

HWY_INLINE void spread(const Vector (&d)[6], Vector (&t)[6]) {
  const Vector even_low = plus_times(d[4], -kHigh * kHigh, d[2]);
  const Vector odd_low = plus_times(d[3], -kHigh * kHigh, d[1]);
  const Vector even_high = plus_times(d[4], -kLow * kLow, d[2]);
  const Vector odd_high = plus_times(d[3], -kLow * kLow, d[1]);
  t[0] = plus_times(d[0] + d[4], -(kLow * kLow) - (kHigh * kHigh), d[2]);
  t[1] = plus_times(even_low, kLow, odd_low);
  t[2] = plus_times(even_low, -kLow, odd_low);
  t[3] = plus_times(even_high, kHigh, odd_high);
  t[4] = plus_times(even_high, -kHigh, odd_high);
  t[5] = plus_times(d[1] + d[5], -(kLow * kLow) - (kHigh * kHigh), d[3]);
}

HWY_INLINE void gather(const Vector (&t)[4], Vector (&y)[2]) {
  y[0] = t[0] + t[1] + t[2];
  y[1] = t[1] - t[2] - t[3];
}

HWY_INLINE void gather(const Vector (&t)[6], Vector (&y)[4]) {
  const Vector even_low = t[1] + t[2];
  const Vector odd_low = t[1] - t[2];
  const Vector even_high = t[3] + t[4];
  const Vector odd_high = t[3] - t[4];
  y[0] = plus_times(plus_times(t[0], kHigh, even_low), kLow, even_high);
  y[1] = odd_low + odd_high;
  y[2] = plus_times(even_low * splat(kLow), kHigh, even_high);
  y[3] = plus_times(plus_times(t[5], kLow * kLow, odd_low), kHigh * kHigh, odd_high);
}

HWY_INLINE void weigh(const Vector (&g)[3], Vector (&t)[4]) {
  t[0] = g[0];
  t[1] = (g[0] + g[2] + g[1]) * splat(0.5F);
  t[2] = (g[0] + g[2] - g[1]) * splat(0.5F);
  t[3] = g[2];
}

HWY_INLINE void weigh(const Vector (&g)[3], Vector (&t)[6]) {
  // Each plane carries a factor of its point, which spares `gather` some multiplications.
  const auto at = [&](float point, float other) HWY_ATTR {
    const Vector value = plus_times(plus_times(g[0], point * point, g[2]), point, g[1]);
    return value * splat(1 / (2 * std::abs(point) * ((point * point) - (other * other))));
  };
  t[0] = g[0];
  t[1] = at(kLow, kHigh);
  t[2] = at(-kLow, kHigh);
  t[3] = at(kHigh, kLow);
  t[4] = at(-kHigh, kLow);
  t[5] = g[2];
}

// Applies a transform down the columns of a square and then along its rows, or along one row.
template <int kAxes, int kIn, int kOut, class Read, class Transform, class Write>
HWY_INLINE void each_way(const Read& read, const Transform& transform, const Write& write_row) {
  constexpr int kLines = kAxes == 2 ? kOut : 1;
  Vector half[kLines][kIn];
  unrolled<kIn>([&](int j) HWY_ATTR {
    if constexpr (kAxes == 2) {
      Vector in[kIn];
      Vector out[kOut];
      unrolled<kIn>([&](int i) HWY_ATTR { [[clang::always_inline]] in[i] = read(i, j); });
      [[clang::always_inline]] transform(in, out);
      unrolled<kOut>([&](int i) HWY_ATTR { half[i][j] = out[i]; });
    } else {
      [[clang::always_inline]] half[0][j] = read(0, j);
    }
  });
  unrolled<kLines>([&](int i) HWY_ATTR {
    Vector out[kOut];
    [[clang::always_inline]] transform(half[i], out);
    [[clang::always_inline]] write_row(i, out);
  });
}

template <int kSide>
HWY_INLINE auto row_writer(float* planes, int64_t stride) {
  return [=](int i, const Vector(&row)[kSide]) HWY_ATTR {
    unrolled<kSide>([&](int j) HWY_ATTR { store(row[j], planes + (((i * kSide) + j) * stride)); });
  };
}

template <int kAxes, int kSide>
void transform_input(const WinogradInput& tile) {
  constexpr int kLines = kAxes == 2 ? kSide : 1;
  const WinogradInput p = tile;
  const auto spread_at = [&](int64_t c, const auto& read) HWY_ATTR {
    each_way<kAxes, kSide, kSide>(
        read, [](const auto& in, auto& out) HWY_ATTR { spread(in, out); },
        row_writer<kSide>(p.planes + c, p.plane_stride));
  };
  const auto at = [&](int i, int j) {
    return p.corner + (i * p.line_stride) + (j * p.pixel_stride);
  };
  int64_t first = 0;
  if (p.lines.size() == kLines && p.pixels.size() == kSide) {
    for (; first + kLanes <= p.channels; first += kLanes) {
      [[clang::always_inline]] spread_at(
          first, [&](int i, int j) HWY_ATTR { return load(at(i, j) + first); });
    }
    if (first == p.channels) return;
  }
  // At an edge, the padding is read from a vector of zeros at an index that stays 0.
  HWY_ALIGN static constexpr float kZeros[kLanes] = {};
  const float* from[kLines][kSide];
  int64_t moves[kLines][kSide];
  for (int i = 0; i < kLines; ++i) {
    for (int j = 0; j < kSide; ++j) {
      const bool is_inside =
          i >= p.lines.begin && i < p.lines.end && j >= p.pixels.begin && j < p.pixels.end;
      from[i][j] = is_inside ? at(i, j) : kZeros;
      moves[i][j] = is_inside ? -1 : 0;
    }
  }
  for_each_vector(p.channels - first, [&](int64_t rest, int64_t lanes) HWY_ATTR {
    const int64_t c = first + rest;
    [[clang::always_inline]] spread_at(
        c, [&](int i, int j) HWY_ATTR { return load(from[i][j] + (c & moves[i][j]), lanes); });
  });
}

template <int kAxes, int kSide>
void transform_output(const WinogradOutput& tile) {
  constexpr int kM = kSide - 2;
  const WinogradOutput p = tile;
  for_each_vector(p.channels, [&](int64_t c, int64_t lanes) HWY_ATTR {
    const auto read = [&](int i, int j) HWY_ATTR {
      return load(p.planes + c + (((i * kSide) + j) * p.plane_stride));
    };
    const auto write = [&](int i, const Vector(&line)[kM]) HWY_ATTR {
      if (i >= p.lines) return;
      Vector pixels[kM][1];
      unrolled<kM>([&](int j) HWY_ATTR { pixels[j][0] = line[j]; });
      Finish finish = p.finish;
      finish.addend += i * p.addend_line_stride;
      finish_tile(pixels, finish, 0, c, p.corner + (i * p.line_stride), p.pixel_stride, p.pixels,
                  lanes);
    };
    each_way<kAxes, kSide, kM>(
        read, [](const auto& in, auto& out) HWY_ATTR { gather(in, out); }, write);
  });
}

template <int kAxes, int kSide>
void transform_weights(const float* taps, int64_t tap_stride, float* planes, int64_t plane_stride,
                       int64_t count) {
  for (int64_t c = 0; c < count; c += kLanes) {
    const auto read = [&](int i, int j)
                          HWY_ATTR { return load(taps + c + (((i * 3) + j) * tap_stride)); };
    each_way<kAxes, 3, kSide>(
        read, [](const auto& in, auto& out) HWY_ATTR { weigh(in, out); },
        row_writer<kSide>(planes + c, plane_stride));
  }
}

template <int kAxes, int kSide>
WinogradFunctions functions_for() {
  return {transform_input<kAxes, kSide>, transform_output<kAxes, kSide>,
          transform_weights<kAxes, kSide>};
}

WinogradFunctions pick_winograd(const Tiling& tiling) {
  if (tiling.axes.size() == 1)
    return tiling.size == 2 ? functions_for<1, 4>() : functions_for<1, 6>();
  return tiling.size == 2 ? functions_for<2, 4>() : functions_for<2, 6>();
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_winograd);
WinogradFunctions winograd_functions(const Tiling& tiling) {
  return HWY_DYNAMIC_DISPATCH(pick_winograd)(tiling);
}

}  // namespace ingot::cpu
#endif
