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

// Applies a transform down the columns of a square and then along its rows.
template <int kIn, int kOut, class Read, class Transform, class Write>
HWY_INLINE void both_ways(const Read& read, const Transform& transform, const Write& write_row) {
  Vector half[kOut][kIn];
  unrolled<kIn>([&](int j) HWY_ATTR {
    Vector in[kIn];
    Vector out[kOut];
    unrolled<kIn>([&](int i) HWY_ATTR { [[clang::always_inline]] in[i] = read(i, j); });
    [[clang::always_inline]] transform(in, out);
    unrolled<kOut>([&](int i) HWY_ATTR { half[i][j] = out[i]; });
  });
  unrolled<kOut>([&](int i) HWY_ATTR {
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

template <int kSide>
void transform_input(const WinogradInput& tile) {
  const WinogradInput p = tile;
  const float* corner = p.image + (p.top * p.line_stride) + (p.left * p.pixel_stride);
  const auto transform = [](const auto& in, auto& out) HWY_ATTR { spread(in, out); };
  int64_t c = 0;
  if (p.top >= 0 && p.left >= 0 && p.top + kSide <= p.height && p.left + kSide <= p.width) {
    for (; c + kLanes <= p.channels; c += kLanes) {
      const auto read = [&](int i, int j) HWY_ATTR {
        return load(corner + c + (i * p.line_stride) + (j * p.pixel_stride));
      };
      both_ways<kSide, kSide>(read, transform, row_writer<kSide>(p.planes + c, p.plane_stride));
    }
    if (c == p.channels) return;
  }
  // At an edge, the padding is read from a vector of zeros at an index that stays 0.
  HWY_ALIGN static constexpr float kZeros[kLanes] = {};
  const float* from[kSide][kSide];
  int64_t moves[kSide][kSide];
  for (int i = 0; i < kSide; ++i) {
    for (int j = 0; j < kSide; ++j) {
      const bool is_inside = static_cast<uint64_t>(p.top + i) < static_cast<uint64_t>(p.height) &&
                             static_cast<uint64_t>(p.left + j) < static_cast<uint64_t>(p.width);
      from[i][j] = is_inside ? corner + (i * p.line_stride) + (j * p.pixel_stride) : kZeros;
      moves[i][j] = is_inside ? -1 : 0;
    }
  }
  const int64_t first = c;
  for_each_vector(p.channels - first, [&](int64_t i, int64_t lanes) HWY_ATTR {
    c = first + i;
    const auto read = [&](int y, int x)
                          HWY_ATTR { return load(from[y][x] + (c & moves[y][x]), lanes); };
    both_ways<kSide, kSide>(read, transform, row_writer<kSide>(p.planes + c, p.plane_stride));
  });
}

template <int kSide>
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
      finish_tile(pixels, p.finish, p.row + (i * p.width), c, p.y, p.y_stride, p.pixels, lanes);
    };
    both_ways<kSide, kM>(read, [](const auto& in, auto& out) HWY_ATTR { gather(in, out); }, write);
  });
}

template <int kSide>
void transform_weights(const float* taps, int64_t tap_stride, float* planes, int64_t plane_stride,
                       int64_t count) {
  for (int64_t c = 0; c < count; c += kLanes) {
    const auto read = [&](int i, int j)
                          HWY_ATTR { return load(taps + c + (((i * 3) + j) * tap_stride)); };
    both_ways<3, kSide>(
        read, [](const auto& in, auto& out) HWY_ATTR { weigh(in, out); },
        row_writer<kSide>(planes + c, plane_stride));
  }
}

WinogradFunctions pick_winograd(int64_t m) {
  if (m == 2) return {transform_input<4>, transform_output<4>, transform_weights<4>};
  return {transform_input<6>, transform_output<6>, transform_weights<6>};
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_winograd);
WinogradFunctions winograd_functions(int64_t m) { return HWY_DYNAMIC_DISPATCH(pick_winograd)(m); }

}  // namespace ingot::cpu
#endif
