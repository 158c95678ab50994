// Type rules of the primitives that pool, pad and resample images.
#include <algorithm>

#include "graph/ops/offsets.h"
#include "graph/ops/pad.h"
#include "graph/ops/pool.h"
#include "graph/ops/resize.h"
#include "graph/ops/sampling.h"

namespace ingot {
namespace {

void require_small_window(const Window& window, Inference& in) {
  if (window.rank() > 3) {
    throw Unsupported("a window over {} axes is past the limit of 3", window.rank());
  }
  window.taps();
  require_modest(window.pads_before, in);
}

}  // namespace

Types Pool::infer(Inference& in) const {
  in.require_count(1);
  in.require_rank(0, 3);
  const bool is_of_bytes = kind == Kind::Max && in[0].dtype == DType::U8;
  if (!is_of_bytes && in[0].dtype != DType::F64) in.require_dtype(0, DType::F32);
  const Shape shape = window.infer(in[0], in[0].dim(-1));
  require_small_window(window, in);
  if (kind == Kind::MeanWithPadding && std::ssize(pads_after) != window.rank()) {
    throw InvalidModel("the padding {} does not fit {}", to_string(pads_after), in[0]);
  }
  require_modest(pads_after, in);
  return {{kind == Kind::ArgMax ? DType::I64 : in[0].dtype, shape}};
}

Types Col2Im::infer(Inference& in) const {
  in.require_count(1);
  in.require_dtype(0, DType::F32);
  in.require_rank(0, window.rank() + 3, window.rank() + 3);
  TensorType result{DType::F32, {in[0].dim(0)}};
  result.shape.append_range(image);
  result.shape.push_back(in[0].dim(-1));
  const Shape slid = window.infer(result, window.taps());
  require_small_window(window, in);
  for (size_t axis = 1; axis < slid.size(); ++axis) {
    in.require_equal(in[0].shape[axis], slid[axis], "the sizes of the columns and the window");
  }
  return {result};
}

Types Pad::infer(Inference& in) const {
  in.require_count(mode == Mode::Constant ? 2 : 1);
  TensorType result = in[0];
  if (mode == Mode::Constant) {
    in.require_dtype(1, result.dtype);
    in.require_rank(1, 0, 0);
  }
  for (const Shape* amounts : {&before, &after}) {
    in.require_rank(0, std::ssize(*amounts), std::ssize(*amounts));
    require_modest(*amounts, in);
  }
  for (size_t axis = 0; axis < before.size(); ++axis) {
    Dim& size = result.shape[axis];
    const Dim kept = size + min(before[axis], 0) + min(after[axis], 0);
    size = size + before[axis] + after[axis];
    if (mode != Mode::Constant) {
      in.require_at_most(min(size, 1), kept, "an axis has no elements to pad with");
    }
  }
  return {result};
}

Types Resize::infer(Inference& in) const {
  in.require_count(mapping == Mapping::Crop ? 4 : 2);
  TensorType result = in[0];
  if (!is_nearest()) in.require_dtype(0, DType::F32);
  if (axes.empty() || axes.size() != sizes.size()) {
    throw InvalidModel("cannot resize the axes {} to {}", to_string(axes), to_string(sizes));
  }
  in.require_dtype(1, DType::F32);
  in.require_equal(element_count(in[1].shape), axes.size(), "the numbers of scales and axes");
  if (mapping == Mapping::Crop) {
    in.require_dtype(2, DType::F32);
    in.require_equal(element_count(in[2].shape), 2 * axes.size(), "the region's size and need");
    in.require_dtype(3, result.dtype);
    in.require_rank(3, 0, 0);
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    in.require_axis(0, axes[i]);
    if (std::ranges::count(axes, axes[i]) > 1) throw InvalidModel("axis {} repeats", axes[i]);
    const Dim& extent = in[0].dim(axes[i]);
    in.require_at_most(min(sizes[i], 1), extent, "an empty axis cannot grow");
    in.require_at_most(extent, kMostOffset, "an axis is too long to resize");
    result.shape[axes[i]] = sizes[i];
  }
  return {result};
}

Types Sample::infer(Inference& in) const {
  in.require_count(2);
  in.require_dtype(0, DType::F32);
  in.require_dtype(1, DType::F32);
  in.require_rank(0, 3, 5);
  in.require_rank(1, 3, 3);
  const Dim pixels = element_count(std::span(in[0].shape).subspan(2));
  in.require_at_most(pixels, kMostOffset, "the image is too large to sample");
  in.require_equal(in[1].dim(2), in[0].rank() - 2, "the numbers of coordinates and axes");
  const Dim batch = in.require_equal(in[0].dim(0), in[1].dim(0), "the batches of image and points");
  return {{DType::F32, {batch, in[0].dim(1), in[1].dim(1)}}};
}

Types RegionPool::infer(Inference& in) const {
  constexpr int64_t kMostSamples = 1024;
  in.require_count(3);
  in.require_dtype(0, DType::F32);
  in.require_dtype(1, DType::F32);
  in.require_dtype(2, DType::I64);
  in.require_rank(0, 4, 4);
  in.require_rank(1, 2, 2);
  in.require_rank(2, 1, 1);
  if (samples < 0 || samples > kMostSamples) {
    throw InvalidModel("the sampling ratio must be from 0 to {}, not {}", kMostSamples, samples);
  }
  in.require_at_most(in[0].dim(1) * in[0].dim(2), kMostOffset, "the image is too large to sample");
  in.require_equal(in[1].dim(1), 4, "the size of a region and four");
  const Dim regions = in.require_equal(in[1].dim(0), in[2].dim(0), "the numbers of regions");
  return {{DType::F32, {regions, rows, columns, in[0].dim(3)}}};
}

}  // namespace ingot
