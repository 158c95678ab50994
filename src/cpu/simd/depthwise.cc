#include "cpu/simd/depthwise.h"

#include <algorithm>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/depthwise.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPixels = 8;
using Sums = Vector[kPixels][1];

// Adds one line's taps to neighbouring outputs. Only the inputs from `first` to `last` count.
// With a constant stride, each input is loaded once for all the outputs that read it: of all the
// taps if they are a constant too, and otherwise of three at a time.
template <int kTaps, int kStride, bool kIsEdge, class Read>
HWY_INLINE void add_line(const DepthwiseLine& p, const Read& read, const float* w, int64_t first,
                         int64_t last, int64_t lanes, Sums& sums) {
  const auto counts = [&](int64_t i) {
    return !kIsEdge || static_cast<uint64_t>(i - first) < static_cast<uint64_t>(last - first);
  };
  if constexpr (kStride == 0) {
    for (int64_t t = 0; t < p.taps; ++t) {
      const Vector weight = load(w + (t * p.tap_stride), lanes);
      unrolled<kPixels>([&](int o) INLINED {
        const int64_t i = (o * p.stride) + (t * p.dilation);
        if (counts(i)) sums[o][0] = hn::MulAdd(read(i), weight, sums[o][0]);
      });
    }
  } else if constexpr (kTaps == 0) {
    const auto add_from = [&]<int kSome>(int64_t t) INLINED {
      add_line<kSome, kStride, kIsEdge>(
          p, [&](int64_t i) INLINED { return read(t + i); }, w + (t * p.tap_stride), first - t,
          last - t, lanes, sums);
    };
    int64_t t = 0;
    for (; t + 3 <= p.taps; t += 3) add_from.template operator()<3>(t);
    for (; t < p.taps; ++t) add_from.template operator()<1>(t);
  } else {
    Vector weights[kTaps];
    unrolled<kTaps>([&](int t) INLINED { weights[t] = load(w + (t * p.tap_stride), lanes); });
    unrolled<((kPixels - 1) * kStride) + kTaps>([&](int i) INLINED {
      if (!counts(i)) return;
      const Vector v = read(i);
      unrolled<kPixels>([&](int o) INLINED {
        const int t = i - (o * kStride);
        if (t >= 0 && t < kTaps) sums[o][0] = hn::MulAdd(v, weights[t], sums[o][0]);
      });
    });
  }
}

template <int kTaps, int kStride, bool kInGroups, bool kIsEdge>
HWY_INLINE void convolve_tile(const DepthwiseLine& p, int64_t pixel, int64_t count, int64_t channel,
                              int64_t lanes, int64_t first, int64_t last) {
  Sums sums;
  unrolled<kPixels>([&](int o) INLINED { sums[o][0] = hn::Zero(Floats()); });
  const float* x = p.x + ((p.left + (pixel * p.stride)) * p.pixel_stride) + channel;
  const float* w = p.weights + strip_at(channel, p.panel_stride);
  const int64_t member_stride = p.tap_stride >> std::countr_zero<uint64_t>(p.group_size);
#pragma GCC unroll 1
  for (int64_t line = 0; line < p.lines; ++line) {
    if constexpr (kInGroups) {
      // Each member of a group in turn is copied to all the group's lanes.
      const hn::RebindToSigned<Floats> di;
      const int64_t size = p.group_size;
      for (int64_t member = 0; member < size; ++member) {
        const float* from = x + (member / kLanes * kLanes) - (channel & (size - 1));
        const auto lane =
            hn::Or(hn::And(hn::Iota(di, 0), hn::Set(di, -size)), hn::Set(di, member % kLanes));
        const auto read = [&](int64_t i) INLINED {
          return hn::TableLookupLanes(load(from + (i * p.pixel_stride), lanes),
                                      hn::IndicesFromVec(Floats(), lane));
        };
        add_line<kTaps, kStride, kIsEdge>(p, read, w + (member * member_stride), first, last, lanes,
                                          sums);
      }
    } else {
      const auto read = [&](int64_t i) INLINED { return load(x + (i * p.pixel_stride), lanes); };
      add_line<kTaps, kStride, kIsEdge>(p, read, w, first, last, lanes, sums);
    }
    x += p.line_stride;
    w += p.taps * p.tap_stride;
  }
  finish_tile(sums, p.finish, pixel, channel, p.y, p.y_stride, count, lanes);
}

template <int kTaps, int kStride, bool kInGroups = false>
void convolve_line(const DepthwiseLine& line) {
  const DepthwiseLine p = line;  // a copy that stores cannot alias
  const int64_t whole = p.channels / kLanes * kLanes;
  for (int64_t pixel = 0; pixel < p.pixels; pixel += kPixels) {
    const int64_t count = std::min<int64_t>(kPixels, p.pixels - pixel);
    const int64_t left = p.left + (pixel * p.stride);
    const int64_t span = ((count - 1) * p.stride) + ((p.taps - 1) * p.dilation) + 1;
    const int64_t first = std::max<int64_t>(-left, 0);
    const int64_t last = std::max(std::min(span, p.width - left), first);
    if (count == kPixels && first == 0 && last == span) {
      for (int64_t c = 0; c < whole; c += kLanes) {
        convolve_tile<kTaps, kStride, kInGroups, false>(p, pixel, kPixels, c, kLanes, first, last);
      }
    } else {
      for (int64_t c = 0; c < whole; c += kLanes) {
        convolve_tile<kTaps, kStride, kInGroups, true>(p, pixel, count, c, kLanes, first, last);
      }
    }
    if (whole != p.channels) {
      convolve_tile<kTaps, kStride, kInGroups, true>(p, pixel, count, whole, p.channels % kLanes,
                                                     first, last);
    }
  }
}

DepthwiseFunction pick_depthwise(int64_t taps, int64_t stride, int64_t dilation,
                                 int64_t group_size) {
  if constexpr (HWY_NATIVE_FMA) {
    if (dilation == 1 && stride == 1 && taps == 3 && group_size != 1) {
      return convolve_line<3, 1, true>;
    }
    if (dilation == 1 && stride <= 2 && group_size == 1) {
      if (taps == 3) return stride == 1 ? convolve_line<3, 1> : convolve_line<3, 2>;
      if (taps == 5) return stride == 1 ? convolve_line<5, 1> : convolve_line<5, 2>;
      if (taps == 7 && stride == 1) return convolve_line<7, 1>;
      return stride == 1 ? convolve_line<0, 1> : convolve_line<0, 2>;
    }
  }
  return group_size == 1 ? convolve_line<0, 0> : convolve_line<0, 0, true>;
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_depthwise);
DepthwiseFunction depthwise_function(int64_t taps, int64_t stride, int64_t dilation,
                                     int64_t group_size) {
  return HWY_DYNAMIC_DISPATCH(pick_depthwise)(taps, stride, dilation, group_size);
}

}  // namespace ingot::cpu
#endif
