#pragma once

#include "graph/op.h"

namespace ingot {

// Resamples `axes` to `sizes`. The nearest filters take any dtype, and the others F32.
// Inputs: the data; F32 scales [axes], where 0 stands for the ratio of the sizes; and for Crop, the
// F32 region [2, axes] and the value, of rank 0, of what lies outside the data.
struct Resize {
  // The first five pick the nearest element, and differ in how they round.
  enum class Filter : uint8_t {
    HalfDown,
    HalfUp,
    Floor,
    Ceil,
    FloorUnlessShrinking,
    Linear,
    Cubic
  };
  // How a position in the result maps to one in the data.
  enum class Mapping : uint8_t {
    HalfPixel,
    HalfPixelSymmetric,
    HalfPixelOrFirst,  // a result of size 1 takes the first element
    AlignCorners,
    Asymmetric,
    HalfPixelUnshifted,
    Crop,
  };

  static constexpr std::string_view kName = "Resize";
  Ints axes;
  Shape sizes;
  Filter filter = Filter::HalfDown;
  Mapping mapping = Mapping::HalfPixel;
  float cubic_coefficient = -0.75F;
  bool antialias = false;        // widens the filter when shrinking
  bool exclude_outside = false;  // taps outside the data get no weight, instead of the edge's value

  auto fields() {
    return std::tie(axes, sizes, filter, mapping, cubic_coefficient, antialias, exclude_outside);
  }
  Types infer(Inference& in) const;

  bool is_nearest() const { return filter < Filter::Linear; }
  // The same operation for an input whose axis i is the old axis p[i].
  Resize permuted(const Ints& p) const {
    Resize result = *this;
    result.axes = ingot::permuted(inverse_permutation(p), axes);
    return result;
  }
};
constexpr Resize::Filter last_value(Resize::Filter /*tag*/) { return Resize::Filter::Cubic; }
constexpr Resize::Mapping last_value(Resize::Mapping /*tag*/) { return Resize::Mapping::Crop; }

}  // namespace ingot
