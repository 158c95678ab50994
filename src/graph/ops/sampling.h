// Primitives that read F32 images at positions which are data.
#pragma once

#include "graph/op.h"

namespace ingot {

// x [batch, channels, spatial...] at points [batch, count, spatial axes], over up to three axes.
// Gives [batch, channels, count].
struct Sample {
  enum class Filter : uint8_t { Linear, Nearest, Cubic };
  enum class Outside : uint8_t { Zero, Edge, Reflect };
  // What -1 and 1 stand for: the image's edges, the centres of its end pixels, or pixel numbers.
  enum class Scale : uint8_t { Edges, Centres, Pixels };

  static constexpr std::string_view kName = "Sample";
  Filter filter = Filter::Linear;
  Outside outside = Outside::Zero;
  Scale scale = Scale::Pixels;

  auto fields() { return std::tie(filter, outside, scale); }
  Types infer(Inference& in) const;
};
constexpr Sample::Filter last_value(Sample::Filter /*tag*/) { return Sample::Filter::Cubic; }
constexpr Sample::Outside last_value(Sample::Outside /*tag*/) { return Sample::Outside::Reflect; }
constexpr Sample::Scale last_value(Sample::Scale /*tag*/) { return Sample::Scale::Pixels; }

// Pools regions of x [batch, height, width, channels] to [regions, rows, columns, channels]. The
// other inputs are the regions [regions, 4] as x1, y1, x2, y2, and their I64 batch items [regions].
struct RegionPool {
  enum class Kind : uint8_t {
    SampledMean,
    SampledMax,  // of the weighted corners of the samples, as ONNX has it
    PixelMax,    // of the whole pixels that a bin touches
  };

  static constexpr std::string_view kName = "RegionPool";
  Kind kind = Kind::SampledMean;
  int64_t rows = 1;
  int64_t columns = 1;
  float scale = 1;         // from the units of the regions to pixels
  int64_t samples = 0;     // along each side of a bin; 0 for about one a pixel
  bool half_pixel = true;  // if not, regions are not shifted, and span at least one pixel

  auto fields() { return std::tie(kind, rows, columns, scale, samples, half_pixel); }
  Types infer(Inference& in) const;
};
constexpr RegionPool::Kind last_value(RegionPool::Kind /*tag*/) {
  return RegionPool::Kind::PixelMax;
}

}  // namespace ingot
