// The interpolation points are 0 and infinity, with 1 and -1 for m = 2. For m = 4 they are plus and
// minus 2/3 and 3/2, which magnify rounding errors less than half as much as the usual 1 and 2.
//
// The exact transforms take the usual ones, and weights that are 2 or 24 times too large along each
// axis. An input is then at most 17,340 in size and a weight 6,272, so their sum fits 16 bits.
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

template <class V>
HWY_INLINE void spread(const V (&d)[4], V (&t)[4]) {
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

HWY_INLINE void spread(const ShortVector (&d)[6], ShortVector (&t)[6]) {
  const ShortVector even_one = d[4] - hn::ShiftLeft<2>(d[2]);
  const ShortVector odd_one = d[3] - hn::ShiftLeft<2>(d[1]);
  const ShortVector even_two = d[4] - d[2];
  const ShortVector odd_two = hn::ShiftLeft<1>(d[3] - d[1]);
  t[0] = hn::ShiftLeft<2>(d[0] - d[2]) + even_two;
  t[1] = even_one + odd_one;
  t[2] = even_one - odd_one;
  t[3] = even_two + odd_two;
  t[4] = even_two - odd_two;
  t[5] = d[5] - d[3] - odd_two - odd_two;
}

template <class V>
HWY_INLINE void gather(const V (&t)[4], V (&y)[2]) {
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

HWY_INLINE void gather(const WordVector (&t)[6], WordVector (&y)[4]) {
  const WordVector even_one = hn::ShiftLeft<2>(t[1] + t[2]);
  const WordVector odd_one = t[1] - t[2];
  const WordVector even_two = t[3] + t[4];
  const WordVector odd_two = hn::ShiftLeft<1>(t[3] - t[4]);
  y[0] = t[0] + even_one + even_two;
  y[1] = hn::ShiftLeft<2>(odd_one) + odd_two;
  y[2] = even_one + hn::ShiftLeft<2>(even_two);
  y[3] = hn::ShiftLeft<2>(odd_one + odd_two + t[5]);
}

HWY_INLINE void weigh(const Vector (&g)[3], Vector (&t)[4]) {
  t[0] = g[0];
  t[1] = (g[0] + g[2] + g[1]) * splat(0.5F);
  t[2] = (g[0] + g[2] - g[1]) * splat(0.5F);
  t[3] = g[2];
}

HWY_INLINE void weigh(const Vector (&g)[3], Vector (&t)[6]) {
  // Each plane carries a factor of its point, which spares `gather` some multiplications.
  const auto at = [&](float point, float other) INLINED {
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

HWY_INLINE void weigh_exactly(const Vector (&g)[3], Vector (&t)[4]) {
  weigh(g, t);
  unrolled<4>([&](int i) INLINED { t[i] = t[i] + t[i]; });
}

// `gather` multiplies the planes of 1, -1 and infinity by a further 4.
HWY_INLINE void weigh_exactly(const Vector (&g)[3], Vector (&t)[6]) {
  const auto at = [&](float point) INLINED {
    return plus_times(plus_times(g[0], point * point, g[2]), point, g[1]);
  };
  t[0] = g[0] * splat(6);
  t[1] = hn::Neg(at(1));
  t[2] = hn::Neg(at(-1));
  t[3] = at(2);
  t[4] = at(-2);
  t[5] = g[2] * splat(6);
}

// Undoes the factor of exact weights.
template <int kAxes, int kSide>
HWY_INLINE WordVector unweighed(WordVector sum) {
  if constexpr (kSide == 4) return hn::ShiftRight<kAxes>(sum);
  constexpr uint32_t kThird = 0xaaaaaaab;  // modulo 2^32
  constexpr auto kFactor = static_cast<int32_t>(kAxes == 2 ? kThird * kThird : kThird);
  return hn::ShiftRight<3 * kAxes>(sum * hn::Set(Words(), kFactor));
}

// Applies a transform down the columns of a square and then along its rows, or along one row.
template <int kAxes, int kIn, int kOut, class Read, class Transform, class Write>
HWY_INLINE void each_way(const Read& read, const Transform& transform, const Write& write_row) {
  constexpr int kLines = kAxes == 2 ? kOut : 1;
  using V = decltype(read(0, 0));
  V half[kLines][kIn];
  unrolled<kIn>([&](int j) INLINED {
    if constexpr (kAxes == 2) {
      V in[kIn];
      V out[kOut];
      unrolled<kIn>([&](int i) INLINED { in[i] = read(i, j); });
      transform(in, out);
      unrolled<kOut>([&](int i) INLINED { half[i][j] = out[i]; });
    } else {
      half[0][j] = read(0, j);
    }
  });
  unrolled<kLines>([&](int i) INLINED {
    V out[kOut];
    transform(half[i], out);
    write_row(i, out);
  });
}

template <int kSide>
HWY_INLINE auto row_writer(float* planes, int64_t stride) {
  return [=](int i, const auto& row) INLINED {
    unrolled<kSide>([&](int j) INLINED {
      store(hn::BitCast(Floats(), row[j]), planes + (((i * kSide) + j) * stride));
    });
  };
}

HWY_INLINE Vector load_channels(const float* from, int64_t count) { return load(from, count); }
HWY_INLINE ShortVector load_channels(const uint8_t* from, int64_t count) {
  const hn::Rebind<uint8_t, Shorts> d;
  return hn::PromoteTo(Shorts(),
                       count >= 2 * kLanes ? hn::LoadU(d, from) : hn::LoadN(d, from, count));
}

template <int kAxes, int kSide, class T>
void transform_input(const WinogradInput& tile) {
  constexpr int kLines = kAxes == 2 ? kSide : 1;
  constexpr int64_t kInWord = sizeof(T) == 1 ? 2 : 1;
  constexpr int64_t kChannels = kInWord * kLanes;
  const WinogradInput p = tile;
  const auto spread_at = [&](int64_t c, const auto& read) INLINED {
    each_way<kAxes, kSide, kSide>(
        read, [](const auto& in, auto& out) INLINED { spread(in, out); },
        row_writer<kSide>(p.planes + (c / kInWord), p.plane_stride));
  };
  const auto at = [&](int i, int j) {
    return reinterpret_cast<const T*>(p.corner) + (i * p.line_stride) + (j * p.pixel_stride);
  };
  int64_t c = 0;
  if (p.lines.size() == kLines && p.pixels.size() == kSide) {
    for (; c + kChannels <= p.channels; c += kChannels) {
      spread_at(c, [&](int i, int j) INLINED { return load_channels(at(i, j) + c, kChannels); });
    }
    if (c == p.channels) return;
  }
  // At an edge, the padding is read from one vector at an index that stays 0.
  HWY_ALIGN T padding[kChannels];
  std::fill_n(padding, kChannels, p.padding);
  const T* from[kLines][kSide];
  int64_t moves[kLines][kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kLines; ++i) {
#pragma GCC unroll 16
    for (int j = 0; j < kSide; ++j) {
      const bool is_inside =
          i >= p.lines.begin && i < p.lines.end && j >= p.pixels.begin && j < p.pixels.end;
      from[i][j] = is_inside ? at(i, j) : padding;
      moves[i][j] = is_inside ? -1 : 0;
    }
  }
  const auto spread_edge = [&](int64_t count) INLINED {
    spread_at(c, [&](int i, int j)
                     INLINED { return load_channels(from[i][j] + (c & moves[i][j]), count); });
  };
  for (; c + kChannels <= p.channels; c += kChannels) spread_edge(kChannels);
  if (c < p.channels) spread_edge(p.channels - c);
}

template <int kAxes, int kSide, bool kIsExact>
void transform_output(const WinogradOutput& tile) {
  constexpr int kM = kSide - 2;
  const WinogradOutput p = tile;
  for_each_vector(p.channels, [&](int64_t c, int64_t lanes) INLINED {
    const auto read = [&](int i, int j) INLINED {
      return hn::BitCast(std::conditional_t<kIsExact, Words, Floats>(),
                         load(p.planes + c + (((i * kSide) + j) * p.plane_stride)));
    };
    const auto write = [&](int i, const auto& line) INLINED {
      if (i >= p.lines) return;
      Vector pixels[kM][1];
      if constexpr (kIsExact) {
        const auto* offsets = reinterpret_cast<const float*>(p.finish.offset);
        const WordVector offset =
            as_words(offsets != nullptr ? load(offsets + c, lanes) : splat(0));
        unrolled<kM>([&](int j) INLINED {
          pixels[j][0] = as_floats(unweighed<kAxes, kSide>(line[j]) + offset);
        });
        if (p.finish.converts) convert_tile(pixels, p.finish, c, lanes);
      } else {
        unrolled<kM>([&](int j) INLINED { pixels[j][0] = line[j]; });
      }
      Finish finish = p.finish;
      finish.addend += i * p.addend_line_stride;
      finish_tile<kIsExact>(pixels, finish, 0, c, p.corner + (i * p.line_stride), p.pixel_stride,
                            p.pixels, lanes);
    };
    each_way<kAxes, kSide, kM>(
        read, [](const auto& in, auto& out) INLINED { gather(in, out); }, write);
  });
}

template <int kAxes, int kSide, bool kIsExact>
void transform_weights(const float* taps, int64_t tap_stride, float* planes, int64_t plane_stride,
                       int64_t count) {
  for (int64_t c = 0; c < count; c += kLanes) {
    const auto read = [&](int i, int j)
                          INLINED { return load(taps + c + (((i * 3) + j) * tap_stride)); };
    each_way<kAxes, 3, kSide>(
        read,
        [](const auto& in, auto& out)
            INLINED { kIsExact ? weigh_exactly(in, out) : weigh(in, out); },
        row_writer<kSide>(planes + c, plane_stride));
  }
}

template <int kAxes, int kSide>
WinogradFunctions functions_for(bool is_exact) {
  if (is_exact) {
    return {transform_input<kAxes, kSide, uint8_t>, transform_output<kAxes, kSide, true>,
            transform_weights<kAxes, kSide, true>};
  }
  return {transform_input<kAxes, kSide, float>, transform_output<kAxes, kSide, false>,
          transform_weights<kAxes, kSide, false>};
}

WinogradFunctions pick_winograd(const Tiling& tiling, bool is_exact) {
  if (tiling.axes.size() == 1) {
    return (tiling.size == 2 ? functions_for<1, 4> : functions_for<1, 6>)(is_exact);
  }
  return (tiling.size == 2 ? functions_for<2, 4> : functions_for<2, 6>)(is_exact);
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_winograd);
WinogradFunctions winograd_functions(const Tiling& tiling, bool is_exact) {
  return HWY_DYNAMIC_DISPATCH(pick_winograd)(tiling, is_exact);
}

}  // namespace ingot::cpu
#endif
