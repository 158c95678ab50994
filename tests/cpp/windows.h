// Generated windows, and the plain walk over their taps.
#pragma once

#include "graph/ops/window.h"
#include "harness.h"

namespace ingot::test {

struct Sliding {
  Window window;
  Ints image;  // the spatial sizes of the input
  Ints pads_after;

  void add_axis(int64_t extent, int64_t kernel, int64_t stride, int64_t dilation, int64_t before,
                int64_t after) {
    const int64_t reach = ((kernel - 1) * dilation) + 1;
    image.push_back(std::max(extent, reach - before - after));
    window.kernel.push_back(kernel);
    window.strides.push_back(stride);
    window.dilations.push_back(dilation);
    window.pads_before.emplace_back(before);
    window.output.emplace_back(((image.back() + before + after - reach) / stride) + 1);
    pads_after.push_back(after);
  }

  static Sliding any(Generator& g, int64_t rank) {
    Sliding s;
    while (s.window.rank() < rank) {
      const int64_t kernel = g.integer(1, rank == 3 ? 3 : 5);
      const int64_t extent = g.integer(1, rank == 1 ? 90 : 36 / (rank * (rank - 1)));
      const int64_t stride = g.pick({1, 1, 2, 3});
      const int64_t dilation = g.pick({1, 1, 1, 2});
      const int64_t before = g.integer(0, kernel - 1);
      s.add_axis(extent, kernel, stride, dilation, before, g.integer(0, kernel - 1));
    }
    return s;
  }

  static Sliding square(Generator& g, int64_t most, int64_t kernel, int64_t stride) {
    Sliding s;
    const int64_t pad = g.pick<int64_t>({0, kernel / 2, kernel / 2});
    for (int i = 0; i < 2; ++i) s.add_axis(g.integer(most / 4, most), kernel, stride, 1, pad, pad);
    return s;
  }

  static Ints around(int64_t batch, Ints spatial, int64_t channels) {
    spatial.insert(spatial.begin(), batch);
    spatial.push_back(channels);
    return spatial;
  }
  Ints input(int64_t batch, int64_t channels) const { return around(batch, image, channels); }
  Ints output(int64_t batch, int64_t channels) const {
    return around(batch, to_ints(window.output), channels);
  }

  // Calls `visit(tap, pixel)` for the taps inside the input of the result at [batch, position...].
  // Both are numbered in row-major order, the pixel over the batch too.
  void for_each_tap(Index result, const std::function<void(int64_t, int64_t)>& visit) const {
    int64_t tap = 0;
    for_each_index(window.kernel, [&](Index t) {
      int64_t pixel = result[0];
      bool inside = true;
      for (int64_t i = 0; i < window.rank(); ++i) {
        const int64_t at = (result[i + 1] * window.strides[i]) + (t[i] * window.dilations[i]) -
                           window.pads_before[i].value();
        inside = inside && at >= 0 && at < image[i];
        pixel = (pixel * image[i]) + at;
      }
      if (inside) visit(tap, pixel);
      ++tap;
    });
  }
};

}  // namespace ingot::test
