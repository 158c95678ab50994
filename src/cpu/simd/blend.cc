#include "cpu/simd/blend.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/blend.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

void add(const float* x, int64_t count, float* y) {
  for_each_vector(count, [=](int64_t i, int64_t n)
                             INLINED { store(hn::Add(load(x + i, n), load(y + i, n)), y + i, n); });
}

// Only a single vector may be partial: `width` is the number of its lanes.
template <int kVectors>
HWY_INLINE void blend_tile(const float* x, int64_t x_step, TapTable table, int64_t width,
                           float* y) {
  const Floats d;
  Vector sums[kVectors];
#pragma GCC unroll 16
  for (Vector& sum : sums) sum = hn::Zero(d);
  for (int64_t tap = 0; tap < table.taps; ++tap) {
    const int64_t index = table.indices[tap * table.pitch];
    if (index < 0) continue;
    const Vector weight = hn::Set(d, table.weights[tap * table.pitch]);
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      const float* from = x + (index * x_step) + (v * kLanes);
      sums[v] = hn::MulAdd(weight, load(from, width), sums[v]);
    }
  }
#pragma GCC unroll 16
  for (int v = 0; v < kVectors; ++v) store(sums[v], y + (v * kLanes), width);
}

void blend_rows(const float* x, TapTable table, const Strip& strip, float* y) {
  const auto [count, width, x_step, y_step] = strip;
  for (int64_t i = 0; i < count; ++i, y += y_step, table = table.from(1)) {
    int64_t c = 0;
    for (; c + (4 * kLanes) <= width; c += 4 * kLanes) {
      blend_tile<4>(x + c, x_step, table, kLanes, y + c);
    }
    for (; c < width; c += kLanes) {
      blend_tile<1>(x + c, x_step, table, HWY_MIN(kLanes, width - c), y + c);
    }
  }
}

void blend_points(const float* x, TapTable table, int64_t count, float* y) {
  const Floats d;
  const hn::RebindToSigned<Floats> di;
  for (int64_t i = 0; i < count; i += kLanes) {
    const int64_t width = HWY_MIN(kLanes, count - i);
    Vector sum = hn::Zero(d);
    for (int64_t tap = 0; tap < table.taps; ++tap) {
      const int64_t entry = (tap * table.pitch) + i;
      const auto index = hn::LoadNOr(hn::Set(di, -1), di, table.indices + entry, width);
      const auto inside = hn::RebindMask(d, hn::Ge(index, hn::Zero(di)));
      // Not ZeroIfNegative, which on AVX2 looks at the sign of each byte of an integer.
      const Vector values = hn::MaskedGatherIndex(inside, d, x, hn::Max(index, hn::Zero(di)));
      sum = hn::MulAdd(hn::LoadN(d, table.weights + entry, width), values, sum);
    }
    store(sum, y + i, width);
  }
}

Blenders pick_blenders() { return {add, blend_rows, blend_points}; }

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_blenders);

Blenders blenders() { return HWY_DYNAMIC_DISPATCH(pick_blenders)(); }

}  // namespace ingot::cpu
#endif
