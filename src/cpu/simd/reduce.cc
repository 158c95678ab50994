#include "cpu/simd/reduce.h"

#include <algorithm>
#include <utility>

#include "cpu/combine.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/reduce.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

using Kind = Reduce::Kind;

template <Kind kKind, class V>
HWY_INLINE V merge(V a, V b) {
  if constexpr (kKind == Kind::Sum) return hn::Add(a, b);
  if constexpr (kKind == Kind::Product) return hn::Mul(a, b);
  return kKind == Kind::Min ? minimum(a, b) : maximum(a, b);
}

template <Kind kKind>
HWY_INLINE Vector merge_vectors(const float* x, int64_t width) {
  // Summing in blocks keeps the rounding error of long rows small.
  constexpr int64_t kBlock = 8192;
  const Vector none = splat(identity<kKind, float>());
  const int64_t whole = width & ~((4 * kLanes) - 1);
  Vector total = none;
  int64_t i = 0;
  while (i < whole) {
    Vector parts[4] = {none, none, none, none};
    for (const int64_t end = std::min(whole, i + kBlock); i < end; i += 4 * kLanes) {
      unrolled<4>([&](int v)
                      INLINED { parts[v] = merge<kKind>(parts[v], load(x + i + (v * kLanes))); });
    }
    total = merge<kKind>(
        total, merge<kKind>(merge<kKind>(parts[0], parts[1]), merge<kKind>(parts[2], parts[3])));
  }
  for (; i + kLanes <= width; i += kLanes) total = merge<kKind>(total, load(x + i));
  return i == width ? total : merge<kKind>(total, hn::LoadNOr(none, Floats(), x + i, width - i));
}

// The lanes of as many rows as a vector has lanes are merged together.
template <Kind kKind>
void reduce_along(const float* x, const Strip& shared_strip, int64_t divisor, float* y) {
  const Strip strip = shared_strip;
  const auto merge_two = [](Vector a, Vector b) INLINED { return merge<kKind>(a, b); };
  for (int64_t first = 0; first < strip.count; first += kLanes) {
    const int64_t rows = std::min(kLanes, strip.count - first);
    Vector totals[kLanes];
    for (int64_t r = 0; r < rows; ++r, x += strip.x_step)
      totals[r] = merge_vectors<kKind>(x, strip.width);
    Vector lone[] = {totals[0]};  // gives the same bits sooner
    if (rows != 1) std::fill(totals + rows, totals + kLanes, lone[0]);
    const Vector results =
        rows == 1 ? across_lanes(lone, merge_two) : across_lanes(totals, merge_two);
    store(results / splat(static_cast<float>(divisor)), y + first, rows);
  }
}

// Only a single vector may be partial: `width` is the number of its lanes.
template <Kind kKind, int kVectors>
HWY_INLINE void reduce_tile(const float* x, int64_t ahead, const Taps& taps, int64_t width,
                            int64_t divisor, float* y) {
  const Floats d;
  Vector totals[kVectors];
#pragma GCC unroll 16
  for (Vector& total : totals) total = hn::Set(d, identity<kKind, float>());
  taps.for_each([&](int64_t tap) HWY_ATTR {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      const float* from = x + tap + (v * kLanes);
      if (ahead != 0) __builtin_prefetch(from + ahead);
      totals[v] = merge<kKind>(totals[v], load(from, width));
    }
  });
#pragma GCC unroll 16
  for (int v = 0; v < kVectors; ++v) {
    if (kKind == Kind::Sum && divisor != 1) {
      totals[v] = hn::Div(totals[v], hn::Set(d, static_cast<float>(divisor)));
    }
    store(totals[v], y + (v * kLanes), width);
  }
}

// With one channel, a vector would have a single lane.
template <Kind kKind>
HWY_INLINE void reduce_singles(const float* x, const Taps& taps, const Strip& strip,
                               int64_t divisor, float* y) {
  if (strip.count == 1) {
    float total = identity<kKind, float>();
    taps.for_each([&](int64_t tap) { total = combine<kKind>(total, x[tap]); });
    *y = divisor == 1 ? total : total / static_cast<float>(divisor);
    return;
  }
  const auto for_each_result = [&](const auto& update) {
    for (int64_t i = 0; i < strip.count; ++i) update(y[i * strip.y_step], i * strip.x_step);
  };
  for_each_result([](float& total, int64_t) { total = identity<kKind, float>(); });
  taps.for_each([&](int64_t tap) {
    for_each_result([&](float& total, int64_t at) { total = combine<kKind>(total, x[at + tap]); });
  });
  if (divisor != 1) for_each_result([&](float& total, int64_t) { total /= divisor; });
}

template <Kind kKind>
void reduce_across(const float* x, const Taps& shared_taps, const Strip& shared_strip,
                   int64_t divisor, float* y) {
  // Copies, since vector stores may alias anything.
  const Taps taps = shared_taps;
  Strip strip = shared_strip;
  if (strip.x_step == strip.width && strip.y_step == strip.width) {
    strip.width *= std::exchange(strip.count, 1);
  }
  if (strip.width == 1) return reduce_singles<kKind>(x, taps, strip, divisor, y);
  // The processor cannot foresee loads that leave gaps this wide.
  int64_t ahead = strip.x_step >= 4 * strip.width ? 16 * strip.x_step : 0;
  if (taps.counts[2] > 16 && taps.steps[2] >= 256) ahead = 8 * kLanes;
  for (int64_t i = 0; i < strip.count; ++i, x += strip.x_step, y += strip.y_step) {
    int64_t c = 0;
    for (; c + (4 * kLanes) <= strip.width; c += 4 * kLanes) {
      reduce_tile<kKind, 4>(x + c, ahead, taps, kLanes, divisor, y + c);
    }
    for (; c + (2 * kLanes) <= strip.width; c += 2 * kLanes) {
      reduce_tile<kKind, 2>(x + c, ahead, taps, kLanes, divisor, y + c);
    }
    for (; c < strip.width; c += kLanes) {
      reduce_tile<kKind, 1>(x + c, ahead, taps, std::min(kLanes, strip.width - c), divisor, y + c);
    }
  }
}

void largest_bytes(const uint8_t* x, const Taps& shared_taps, const Strip& shared_strip,
                   int64_t /*divisor*/, uint8_t* y) {
  const hn::ScalableTag<uint8_t> d;
  constexpr int64_t kCount = hn::MaxLanes(d);
  const Taps taps = shared_taps;
  const Strip strip = shared_strip;
  for (int64_t i = 0; i < strip.count; ++i, x += strip.x_step, y += strip.y_step) {
    for (int64_t c = 0; c < strip.width; c += kCount) {
      const int64_t count = std::min(kCount, strip.width - c);
      auto largest = hn::Zero(d);
      taps.for_each([&](int64_t tap) HWY_ATTR {
        const uint8_t* from = x + tap + c;
        largest =
            hn::Max(largest, count == kCount ? hn::LoadU(d, from) : hn::LoadN(d, from, count));
      });
      store_first(largest, y + c, count);
    }
  }
}
decltype(Reducers<uint8_t>::across) pick_largest_bytes() { return largest_bytes; }

Reducers<float> pick_reducers(Kind kind) {
  return visit_kind(kind, []<Kind kKind>() {
    return Reducers<float>{reduce_along<kKind>, reduce_across<kKind>};
  });
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_reducers);

Reducers<float> simd_reducers(Reduce::Kind kind) {
  return HWY_DYNAMIC_DISPATCH(pick_reducers)(kind);
}

HWY_EXPORT(pick_largest_bytes);
decltype(Reducers<uint8_t>::across) largest_bytes_function() {
  return HWY_DYNAMIC_DISPATCH(pick_largest_bytes)();
}

}  // namespace ingot::cpu
#endif
