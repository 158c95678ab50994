// Operators that pad, resize and sample images.
#include <algorithm>
#include <cmath>

#include "graph/ops/movement.h"
#include "graph/ops/pad.h"
#include "graph/ops/products.h"
#include "graph/ops/resize.h"
#include "graph/ops/sampling.h"
#include "onnx/operators/arrange.h"
#include "onnx/operators/families.h"
#include "onnx/operators/spatial.h"
#include "onnx/scope.h"

namespace ingot::importer {
namespace {

// Exporters often pass an empty tensor for an input that they mean to leave out.
bool has_elements(const OnnxNode& node, int64_t index) {
  return node.has_input(index) && element_count(node.shape(index)) != 0;
}

bool is_fed(const OnnxNode& node, int64_t index) {
  const GraphDef& graph = node.scope().session().model->graph;
  const std::string& name = node.def().inputs[index];
  return node.scope().call() == nullptr && !graph.initializers.contains(name) &&
         std::ranges::contains(graph.inputs, name, &ValueDef::name);
}

Values pad(OnnxNode& node) {
  Builder& b = node.builder();
  Values inputs{node.moved_input(0)};
  const int64_t rank = node.rank(0);
  const DType dtype = b.dtype(inputs[0]);
  const Shape amounts = node.has("pads") ? to_shape(node.integers("pads")) : node.dims(1);
  const Ints axes =
      node.has_input(3) ? resolve_axes(node.constant_ints(3), rank) : identity_permutation(rank);
  if (amounts.size() != 2 * axes.size()) {
    throw InvalidModel("the pads {} do not fit {} axes", to_string(amounts), axes.size());
  }
  Pad op{static_cast<Pad::Mode>(node.choice("mode", {"constant", "reflect", "edge", "wrap"})),
         Shape(rank, 0), Shape(rank, 0)};
  for (size_t i = 0; i < axes.size(); ++i) {
    op.before[axes[i]] = amounts[i];
    op.after[axes[i]] = amounts[axes.size() + i];
  }
  if (amounts == Shape(amounts.size(), 0)) return inputs;
  if (op.mode == Pad::Mode::Constant) {
    inputs.push_back(has_elements(node, 2) ? b.cast(b.reshape(node.moved_input(2), {}), dtype)
                                           : b.scalar(dtype, node.real("value", 0)));
  }
  return {b.add(op, inputs)};
}

// floor(size * scale), taking the scale for the simplest fraction that rounds to it: 0.7f is a
// little less than 0.7, but ten elements become seven.
Dim scaled(const Dim& size, float scale) {
  constexpr int64_t kSimple = 4096;
  constexpr double kLargest = 0x1p30;
  if (!(scale > 0 && scale < kLargest)) throw InvalidModel("cannot resize by {}", scale);
  const auto numerator = [&](int64_t denominator) {
    return std::round(static_cast<double>(denominator) * scale);
  };
  int64_t denominator = 1;
  while (denominator < kLargest &&
         static_cast<float>(numerator(denominator) / denominator) != scale) {
    denominator += denominator < kSimple ? 1 : denominator;
  }
  return floor_div(size * static_cast<int64_t>(numerator(denominator)), denominator);
}

// The first elements of a vector, as far as they are known. Exporters join constant scales for
// batch and channels to others that they compute from sizes.
std::vector<float> known_front(const Graph& graph, ValueId vector) {
  if (graph.made_by<Concat>(vector) != nullptr) vector = graph.producer(vector)->inputs[0];
  const Tensor* tensor = graph.constant(vector);
  if (tensor == nullptr) return {};
  return {tensor->values<float>().begin(), tensor->values<float>().end()};
}

// What the listed axes become, and their F32 scales.
struct Target {
  Shape sizes;
  ValueId scales;
};

Target target_by_scales(OnnxNode& node, const Shape& extents, ValueId scales) {
  Builder& b = node.builder();
  const int64_t count = std::ssize(extents);
  scales = b.reshape(b.cast(scales, DType::F32), {count});
  Shape sizes;
  for (const float scale : known_front(b.graph(), scales)) {
    sizes.push_back(scaled(extents.at(sizes.size()), scale));
  }
  const int64_t known = std::ssize(sizes);
  if (known == count) return {sizes, scales};
  const ValueId rest =
      b.map(Fn::Mul, {b.cast(b.dims(tail(extents, known), {count - known}), DType::F32),
                      b.slice(scales, 0, known, count - known)});
  return {joined({sizes, b.elements(b.cast(rest, DType::I64), node.symbols(), kAnySize)}), scales};
}

Target target_by_sizes(OnnxNode& node, const Shape& extents) {
  Builder& b = node.builder();
  Shape sizes = node.dims(3, kAnySize);
  if (sizes.size() != extents.size()) {
    throw InvalidModel("the sizes {} do not fit {} axes", to_string(sizes), extents.size());
  }
  const Shape list{sizes.size()};
  const size_t policy =
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == 0 || sizes.empty()) return {sizes, filled(b, DType::F32, 0, list)};
  // Rounding keeps the order of scales, so the extreme scale gives the extreme size on every axis.
  const Shape wanted = sizes;
  ValueId scale{};
  for (size_t j = 0; j < wanted.size(); ++j) {
    const ValueId ratio =
        size_term(b, wanted[j]).cast(DType::F32) / size_term(b, extents[j]).cast(DType::F32);
    scale = j == 0 ? ratio : b.map(policy == 1 ? Fn::Min : Fn::Max, {scale, ratio});
    for (size_t i = 0; i < sizes.size(); ++i) {
      const Dim size = floor_div((2 * wanted[j] * extents[i]) + extents[j], 2 * extents[j]);
      sizes[i] = j == 0 ? size : (policy == 1 ? min(sizes[i], size) : max(sizes[i], size));
    }
  }
  return {sizes, b.expand(scale, list)};
}

// Leaves out the axes that stay as they are.
ValueId add_resize(OnnxNode& node, Resize op, const Ints& axes, const Target& target) {
  Builder& b = node.builder();
  const ValueId x = op.is_nearest() ? node.moved_input(0) : node.input(0);
  const bool crops = op.mapping == Resize::Mapping::Crop;
  const std::vector<float> scales = known_front(b.graph(), target.scales);
  Ints changed;
  for (size_t i = 0; i < axes.size(); ++i) {
    const bool is_unscaled = i < scales.size() && (scales[i] == 0 || scales[i] == 1);
    if (is_unscaled && target.sizes[i] == b.shape(x)[axes[i]] && !crops) continue;
    changed.push_back(static_cast<int64_t>(i));
  }
  if (changed.empty()) return x;
  op.axes = permuted(axes, changed);
  op.sizes = permuted(target.sizes, changed);
  const DType dtype = op.is_nearest() ? b.dtype(x) : DType::F32;
  Values inputs{b.cast(x, dtype),
                b.add(Gather{}, {target.scales, b.constant(Tensor::of(changed))})};
  if (crops) {
    inputs.push_back(b.cast(node.input(1), DType::F32));
    inputs.push_back(b.scalar(dtype, node.real("extrapolation_value", 0)));
  }
  ValueId y = b.add(op, inputs);
  if (dtype != b.dtype(x) && is_integer(b.dtype(x))) y = b.map(Fn::Round, {y});
  return b.cast(y, b.dtype(x));
}

// Upsample, and Resize in opset 10.
Values upsample(OnnxNode& node) {
  Builder& b = node.builder();
  const ValueId scales =
      node.has("scales") ? b.constant(Tensor::of(node.reals("scales"))) : node.input(1);
  Resize op{.filter = Resize::Filter::Linear, .mapping = Resize::Mapping::Asymmetric};
  if (node.choice("mode", {"nearest", "linear", "bilinear"}) == 0) {
    op.filter = Resize::Filter::FloorUnlessShrinking;
  }
  return {add_resize(node, op, identity_permutation(node.rank(0)),
                     target_by_scales(node, node.shape(0), scales))};
}

Values resize(OnnxNode& node) {
  if (node.opset() < 11) return upsample(node);
  const size_t mode = node.choice("mode", {"nearest", "linear", "cubic"});
  const size_t rounding =
      node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const size_t mapping =
      node.choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  const Resize op{.filter = mode == 0
                                ? static_cast<Resize::Filter>(rounding)
                                : (mode == 1 ? Resize::Filter::Linear : Resize::Filter::Cubic),
                  .mapping = static_cast<Resize::Mapping>(mapping),
                  .cubic_coefficient = node.real("cubic_coeff_a", -0.75F),
                  .antialias = node.flag("antialias"),
                  .exclude_outside = node.flag("exclude_outside")};
  const Ints axes =
      resolve_axes(node.integers("axes", identity_permutation(node.rank(0))), node.rank(0));
  const Shape extents = permuted(node.shape(0), axes);
  if (has_elements(node, 3)) return {add_resize(node, op, axes, target_by_sizes(node, extents))};
  Target target = target_by_scales(node, extents, node.input(2));
  // Exporters mean the corners of the rounded size, and ONNX's reference those of the unrounded
  // one. No exporter leaves the scales to the caller.
  if (op.mapping == Resize::Mapping::AlignCorners && !is_fed(node, 2)) {
    target.scales = filled(node.builder(), DType::F32, 0, {axes.size()});
  }
  return {add_resize(node, op, axes, target)};
}

Values affine_grid(OnnxNode& node) {
  Builder& b = node.builder();
  const Shape size = node.dims(1, kAnySize);
  const int64_t axes = std::ssize(size) - 2;
  if (axes != 2 && axes != 3) throw InvalidModel("the size must have 4 or 5 elements");
  const ValueId theta = b.expand(ranked_input(node, 0, 3, 3), {size[0], axes, axes + 1});
  const auto column = [&](int64_t index) {
    const Shape shape = joined({{size[0]}, Shape(axes, 1), {axes}});
    return Term(b, b.reshape(b.slice(theta, 2, index, 1), shape));
  };
  const auto real = [&](const Term& whole) { return whole.cast(b.dtype(theta)); };
  Term grid = column(axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Dim& extent = size[axis + 2];
    const Dim span = max(extent - (node.flag("align_corners") ? 1 : 0), 1);
    const Term twice = (iota(b, extent, axes - axis) * 2.0) - size_term(b, extent - 1);
    grid = grid + (column(axes - 1 - axis) * (real(twice) / real(size_term(b, span))));
  }
  return {grid};
}

Values grid_sample(OnnxNode& node) {
  Builder& b = node.builder();
  const ValueId x = ranked_input(node, 0, 3);
  const ValueId grid = ranked_input(node, 1, b.rank(x), b.rank(x));
  constexpr std::array kFilters{Sample::Filter::Linear, Sample::Filter::Nearest,
                                Sample::Filter::Cubic, Sample::Filter::Linear,
                                Sample::Filter::Cubic};
  const Sample op{
      kFilters[node.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"})],
      static_cast<Sample::Outside>(node.choice("padding_mode", {"zeros", "border", "reflection"})),
      node.flag("align_corners") ? Sample::Scale::Centres : Sample::Scale::Edges};
  const Shape& shape = b.shape(grid);
  const Shape image = tail(head(shape, b.rank(x) - 1), 1);
  const ValueId points =
      b.reshape(b.cast(grid, DType::F32), {shape[0], element_count(image), shape.back()});
  ValueId y = b.add(op, {b.cast(x, DType::F32), reversed(b, points, 2)});
  return {b.cast(b.reshape(y, joined({head(b.shape(y), 2), image})), b.dtype(x))};
}

// Where each tap of each result would read without offsets: F32 [taps, axes, results].
ValueId tap_positions(Builder& b, const Window& window) {
  const int64_t rank = window.rank();
  const Shape grid = joined({to_shape(window.kernel), window.output});
  Values coordinates;
  for (int64_t i = 0; i < rank; ++i) {
    const auto times = [&](int64_t axis, int64_t step) {
      return positions(b, grid[axis], axis, 2 * rank) * size_term(b, step);
    };
    const Term start = times(i, window.dilations[i]) - size_term(b, window.pads_before[i]);
    const Term position = (start + times(rank + i, window.strides[i])).cast(DType::F32);
    coordinates.push_back(
        b.reshape(b.expand(position, grid), {window.taps(), 1, element_count(window.output)}));
  }
  return b.add(Concat{1}, coordinates);
}

// Samples the columns of the convolution, and multiplies them by the weights.
Values deform_conv(OnnxNode& node) {
  Builder& b = node.builder();
  const auto f32 = [&](ValueId value) { return b.cast(value, DType::F32); };
  const ValueId x = ranked_input(node, 0, 3);
  const ValueId w = f32(ranked_input(node, 1, b.rank(x), b.rank(x)));
  const Shape& shape = b.shape(x);
  const Window window = window_of(node, shape, to_ints(tail(b.shape(w), 2))).window;
  const int64_t taps = window.taps();
  const int64_t groups = node.integer("group", 1);
  const int64_t offset_groups = node.integer("offset_group", 1);
  const Dim pixels = element_count(window.output);
  const Dim fields = shape[0] * offset_groups;
  const Dim field_channels = floor_div(shape[1], offset_groups);

  const ValueId offsets = b.reshape(f32(node.input(2)), {fields, taps, window.rank(), pixels});
  const ValueId moved =
      b.transpose(b.map(Fn::Add, {offsets, tap_positions(b, window)}), {0, 2, 1, 3});
  const ValueId points =
      b.transpose(b.reshape(moved, {fields, window.rank(), taps * pixels}), {0, 2, 1});
  ValueId columns = b.add(
      Sample{}, {b.reshape(f32(x), joined({{fields, field_channels}, tail(shape, 2)})), points});
  if (node.has_input(4)) {
    columns = b.map(Fn::Mul, {columns, b.reshape(f32(node.input(4)), {fields, 1, taps * pixels})});
  }
  const Dim& filters = b.shape(w)[0];
  const Dim depth = b.shape(w)[1] * taps;
  ValueId y = b.add(MatMul{}, {b.reshape(w, {1, groups, floor_div(filters, groups), depth}),
                               b.reshape(columns, {shape[0], groups, depth, pixels})});
  y = b.reshape(y, joined({{shape[0], filters}, window.output}));
  if (node.has_input(3)) y = b.map(Fn::Add, {y, per_channel(b, f32(node.input(3)), b.rank(y))});
  return {b.cast(y, b.dtype(x))};
}

ValueId pool_regions(OnnxNode& node, const RegionPool& op, ValueId regions, ValueId items) {
  Builder& b = node.builder();
  const ValueId x = ranked_input(node, 0, 4, 4);
  const ValueId y = b.add(op, {to_channels_last(b, b.cast(x, DType::F32)),
                               b.cast(regions, DType::F32), b.cast(items, DType::I64)});
  return b.cast(to_channels_first(b, y), b.dtype(x));
}

Values roi_align(OnnxNode& node) {
  const size_t mapping =
      node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"});
  const RegionPool op{static_cast<RegionPool::Kind>(node.choice("mode", {"avg", "max"})),
                      node.integer("output_height", 1),
                      node.integer("output_width", 1),
                      node.real("spatial_scale", 1),
                      node.integer("sampling_ratio", 0),
                      node.opset() >= 16 && mapping == 0};
  return {pool_regions(node, op, node.input(1), node.input(2))};
}

Values max_roi_pool(OnnxNode& node) {
  Builder& b = node.builder();
  const Ints bins = node.integers("pooled_shape");
  if (bins.size() != 2) throw InvalidModel("pooled_shape {} needs 2 entries", to_string(bins));
  const RegionPool op{RegionPool::Kind::PixelMax, bins[0], bins[1], node.real("spatial_scale", 1)};
  const ValueId regions = ranked_input(node, 1, 2, 2);
  return {
      pool_regions(node, op, b.slice(regions, 1, 1, 4), flattened(b, b.slice(regions, 1, 0, 1)))};
}

}  // namespace

OperatorTable resampling_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"AffineGrid", affine_grid},
      {"DeformConv", deform_conv},
      {"GridSample", grid_sample},
      {"MaxRoiPool", max_roi_pool},
      {"Pad", pad},
      {"Resize", resize},
      {"RoiAlign", roi_align},
      {"Upsample", upsample},
  });
  return kTable;
}

}  // namespace ingot::importer
