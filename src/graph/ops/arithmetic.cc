// Type rules of Map, the row operators, Reduce and the products.
#include <algorithm>

#include "core/checked.h"
#include "graph/ops/map.h"
#include "graph/ops/offsets.h"
#include "graph/ops/products.h"
#include "graph/ops/reduce.h"
#include "graph/ops/rows.h"

namespace ingot {

Types Map::infer(Inference& in) const {
  Shape shape;
  std::vector<DType> dtypes;
  for (int64_t i = 0; i < in.size(); ++i) {
    shape = in.broadcast(shape, in[i].shape);
    dtypes.push_back(in[i].dtype);
  }
  return {{program.register_dtypes(dtypes)[program.result()], shape}};
}

namespace {

TensorType after_epilogue(const Program& epilogue, TensorType result, Inference& in,
                          int64_t first_input) {
  std::vector<DType> dtypes{result.dtype};
  for (int64_t i = first_input; i < in.size(); ++i) {
    in.require_broadcasts_to(in[i].shape, result.shape);
    dtypes.push_back(in[i].dtype);
  }
  result.dtype = epilogue.register_dtypes(dtypes)[epilogue.result()];
  return result;
}

}  // namespace

TensorType infer_epilogue(const Program& epilogue, TensorType result, Inference& in,
                          int64_t first_input) {
  const DType last = after_epilogue(epilogue, result, in, first_input).dtype;
  if (!epilogue.code.empty() && (last != DType::F32 || result.dtype != DType::F32)) {
    throw InvalidModel("an epilogue must take and give float32");
  }
  return result;
}

Types Softmax::infer(Inference& in) const {
  in.require_count(1);
  in.require_dtype(0, DType::F32);
  in.require_rank(0, 1);
  return {in[0]};
}

Types Normalize::infer(Inference& in) const {
  in.require_dtype(0, DType::F32);
  in.require_rank(0, 1);
  return {infer_epilogue(epilogue, in[0], in, 1)};
}

Types Moments::infer(Inference& in) const {
  in.require_count(1);
  in.require_dtype(0, DType::F32);
  in.require_rank(0, 3);
  TensorType result = in[0];
  const int64_t channels = result.dim(-1).known().value_or(0);
  if (groups < 1 || channels < 1 || channels % groups != 0) {
    throw InvalidModel("the channels of {} do not make {} groups", result, groups);
  }
  std::fill(result.shape.begin() + 1, result.shape.end() - 1, 1);
  return {result, result};
}

Types Reduce::infer(Inference& in) const {
  in.require_count(1);
  TensorType result = in[0];
  if (is_storage_only(result.dtype)) throw InvalidModel("cannot reduce {}", result);
  if (std::ranges::adjacent_find(axes, std::greater_equal()) != axes.end()) {
    throw InvalidModel("the axes {} do not ascend", to_string(axes));
  }
  for (const int64_t axis : axes) {
    in.require_axis(0, axis);
    result.shape[axis] = 1;
  }
  return {result};
}

int64_t Window::taps() const { return checked_product(kernel); }

Shape Window::infer(const TensorType& x, const Dim& channels) const {
  // Keeps the index arithmetic of kernels far from overflow.
  constexpr int64_t kMost = int64_t{1} << 30;
  if (rank() < 1 || x.rank() != rank() + 2) {
    throw InvalidModel("a window over {} axes does not fit {}", rank(), x);
  }
  for (const size_t count : {strides.size(), dilations.size(), pads_before.size(), output.size()}) {
    if (count != kernel.size()) throw InvalidModel("a window's fields differ in length");
  }
  for (const Ints* field : {&kernel, &strides, &dilations}) {
    if (std::ranges::min(*field) < 1 || std::ranges::max(*field) > kMost) {
      throw InvalidModel("a window's sizes, strides and dilations must be from 1 to {}, not {}",
                         kMost, to_string(*field));
    }
  }
  Shape shape{x.dim(0)};
  shape.append_range(output);
  shape.push_back(channels);
  return shape;
}

namespace {

// Of F32, or of I8 that U8 multiplies. The depth counts words.
void require_panels(Inference& in, DType dtype, const Dim& groups, const Dim& columns,
                    const Dim& depth) {
  in.require_dtype(0, dtype == DType::I8 ? DType::U8 : DType::F32);
  in.require_dtype(1, dtype);
  in.require_rank(1, 4, 4);
  const Shape expected{groups, ceil_div(columns, kPanelWidth), depth,
                       kPanelWidth * (dtype == DType::I8 ? kBytesPerWord : 1)};
  for (int64_t axis = 0; axis < 4; ++axis) {
    in.require_equal(in[1].dim(axis), expected[axis], "the sizes of the input and the weights");
  }
}

void require_scaled(Inference& in, Encoding encoding, Scaling scaling, const Dim& depth,
                    int64_t columns, int64_t planes = 1) {
  constexpr int64_t kMost = int64_t{1} << 28;
  if (encoding == Encoding::Plain || columns < 1 || columns > kMost || depth.value() < 1 ||
      depth.value() > kMost / planes) {
    throw InvalidModel("weights of {} x {} in this encoding cannot be scaled", depth, columns);
  }
  in.require_dtype(1, DType::F32);
  in.require_rank(1, 1, 1);
  in.require_equal(in[1].dim(0), ScaledLayout(scaling, depth.value(), columns, planes).size(),
                   "the sizes of the input and the weights");
}

// Rounding errors grow with the length of a sum, and Winograd's transform magnifies them. Along one
// axis blocks are short, as models of speech magnify those errors far more again.
int64_t most_block_depth(Scaling scaling, int64_t planes) {
  constexpr int64_t kMostLinePlanes = 6;
  constexpr int64_t kMostLineDepth = 129;
  if (scaling == Scaling::Int16) return ScaledLayout::kMostInt16Depth;
  return planes != 1 && planes <= kMostLinePlanes ? kMostLineDepth : ScaledLayout::kMostDepth;
}

// Of one group.
Dim share_of(Inference& in, const Dim& all, int64_t groups, std::string_view what) {
  if (groups < 1) throw InvalidModel("a convolution cannot have {} groups", groups);
  const Dim share = floor_div(all, groups);
  in.require_equal(share * groups, all, fmt::format("the {} in whole groups and in all", what));
  return share;
}

}  // namespace

ScaledLayout::ScaledLayout(Scaling scaling, int64_t depth, int64_t columns, int64_t planes)
    : panels(ceil_div(columns, kPanelWidth)),
      plane_blocks(ceil_div(depth, most_block_depth(scaling, planes))),
      blocks(planes * plane_blocks),
      block_words(round_up(ceil_div(depth, plane_blocks * (scaling == Scaling::Int16 ? 2 : 1)), 3)),
      block_depth(block_words * (scaling == Scaling::Int16 ? 2 : 1)) {}

int64_t ScaledLayout::factors(int64_t block) const {
  return (panels * panel_stride()) + (block * round_up(block_depth, kPanelWidth));
}

Tiling::Tiling(const Window& window, Encoding encoding)
    : size(tile_size(encoding)), pieces(window.kernel), tiles(window.output) {
  for (int64_t axis = window.rank() - 1; size != 1 && axis >= 0 && axes.size() < 2; --axis) {
    if (window.kernel[axis] == 1 || window.strides[axis] != 1) continue;
    axes.insert(axes.begin(), axis);
    pieces[axis] = ceil_div(pieces[axis], 3);
    // A tile's results are a dilation apart, and that many tiles interleave.
    const int64_t step = window.dilations[axis];
    const Dim whole = floor_div(tiles[axis], size * step) * step;
    tiles[axis] =
        step == 1 ? ceil_div(tiles[axis], size) : whole + min(tiles[axis] - (whole * size), step);
  }
}

int64_t Tiling::planes() const { return checked_product(Ints(axes.size(), size + 2)); }
int64_t Tiling::piece_count() const { return checked_product(pieces); }

Types MatMul::infer(Inference& in) const {
  in.require_rank(0, 2);
  const TensorType& a = in[0];
  const TensorType& b = in[1];
  const bool has_halves = encoding == Encoding::Panels && scaling == Scaling::None &&
                          (b.dtype == DType::F16 || b.dtype == DType::BF16);
  if (!has_halves) in.require_dtype(1, a.dtype);
  if (is_storage_only(a.dtype) || size_of(a.dtype) < 4) {
    throw Unsupported("cannot multiply matrices of {}", a.dtype);
  }
  Shape shape(a.shape.begin(), a.shape.end() - 2);
  if (tile_size(encoding) != 1) throw InvalidModel("a matrix product cannot take Winograd weights");
  if (scaling != Scaling::None) {
    require_scaled(in, encoding, scaling, a.dim(-1), columns);
  } else if (encoding == Encoding::Plain) {
    if (b.rank() != 2) in.require_rank(1, a.rank(), a.rank());
    if (a.dim(-1) != b.dim(-2)) {
      in.require_equal(a.dim(-1), b.dim(-2), fmt::format("the inner sizes of {} and {}", a, b));
    }
    shape = in.broadcast(shape, {b.shape.begin(), b.shape.end() - 2});
  } else {
    require_panels(in, has_halves ? b.dtype : DType::F32, 1, columns, a.dim(-1));
  }
  shape.push_back(a.dim(-2));
  shape.push_back(encoding == Encoding::Plain ? b.dim(-1) : columns);
  return {infer_epilogue(epilogue, {a.dtype, shape}, in, 2)};
}

bool Conv::is_depthwise(int64_t channels, int64_t filters) const {
  const int64_t size = channels / groups;
  return groups > 1 && channels == filters && size * groups == channels && size > 0 &&
         8 % size == 0 && window.rank() <= 2;
}

bool Conv::suits_winograd() const {
  const Tiling tiling(window, Encoding::Winograd2);
  return !tiling.axes.empty() && (groups == 1 || tiling.piece_count() == 1);
}

bool Conv::suits_late_winograd() const {
  return groups == 1 && window.kernel == Ints{3, 3} && window.strides == Ints{1, 1};
}

Types Conv::infer(Inference& in) const {
  in.require_dtype(0, DType::F32);
  in.require_dtype(1, DType::F32);
  in.require_rank(1, 1);
  const Dim filters = encoding == Encoding::Plain ? in[1].dim(-1) : columns;
  const Shape shape = window.infer(in[0], filters);
  require_modest(window.pads_before, in);
  const Dim& channels = in[0].dim(-1);
  const Dim group_filters = share_of(in, filters, groups, "filters");

  const bool is_winograd = tile_size(encoding) != 1;
  if ((is_winograd && !suits_winograd()) ||
      (tile_size(late_encoding) != 1 && !suits_late_winograd())) {
    throw InvalidModel("this window cannot take Winograd weights");
  }
  const bool is_plain = encoding == Encoding::Plain && scaling == Scaling::None;
  if (late_encoding != Encoding::Plain && !(is_plain && groups == 1 && is_constant(in[1].shape))) {
    throw InvalidModel("these weights cannot be encoded in each run");
  }

  const Tiling tiling(window, encoding);
  if (scaling != Scaling::None) {
    if (groups != 1) throw InvalidModel("weights in groups cannot be scaled");
    require_scaled(in, encoding, scaling, channels * tiling.piece_count(), columns,
                   tiling.planes());
  } else if (encoding == Encoding::Plain) {
    in.require_rank(1, window.rank() + 2, window.rank() + 2);
    for (int64_t axis = 0; axis < window.rank(); ++axis) {
      in.require_equal(in[1].dim(axis), window.kernel[axis], "the sizes of window and weights");
    }
    in.require_equal(channels, in[1].dim(-2) * groups, "the channels of input and weights");
  } else if (!is_winograd && in[1].dim(0) == 1 && is_depthwise(columns, columns)) {
    in.require_equal(channels, columns, "the channels of input and weights");
    require_panels(in, DType::F32, 1, columns, group_filters * window.taps());
  } else {
    const Dim group_channels = share_of(in, channels, groups, "channels");
    require_panels(in, DType::F32, groups, group_filters,
                   group_channels * tiling.piece_count() * tiling.planes());
  }
  return {infer_epilogue(epilogue, {DType::F32, shape}, in, 2)};
}

Types IntegerMatMul::infer(Inference& in) const {
  in.require_rank(0, 3, 3);
  in.require_rank(1, 4, 4);
  const TensorType& a = in[0];
  require_panels(in, DType::I8, in[1].dim(0), columns, in[1].dim(2));
  in.require_equal(a.dim(2), kBytesPerWord * in[1].dim(2), "the inner sizes");
  in.require_broadcasts_to({in[1].dim(0)}, {a.dim(0)});
  return {after_epilogue(epilogue, {DType::I32, {a.dim(0), a.dim(1), columns}}, in, 2)};
}

bool IntegerConv::suits_winograd() const {
  return groups == 1 && window.kernel.back() != 1 && window.strides.back() == 1 &&
         std::ranges::max(window.dilations) == 1;
}

// The transform along each axis leaves the sums 2 or 24 times too large, modulo 2^32. Dividing by 3
// loses nothing there, but each factor of 2 loses a bit.
int64_t IntegerConv::most_winograd_sum() const {
  const int64_t lost_bits = encoding == Encoding::Winograd4 ? 3 : 1;
  return (int64_t{1} << (31 - (lost_bits * std::ssize(Tiling(window, encoding).axes)))) - 1;
}

Types IntegerConv::infer(Inference& in) const {
  const Shape shape = window.infer(in[0], columns);
  require_modest(window.pads_before, in);
  const Dim filters = share_of(in, columns, groups, "filters");
  const Dim words = share_of(in, in[0].dim(-1), checked_mul(groups, kBytesPerWord), "channels");
  if (encoding == Encoding::Panels) {
    require_panels(in, DType::I8, groups, filters, words * window.taps());
  } else {
    if (!suits_winograd()) throw InvalidModel("this window cannot take Winograd weights");
    const Tiling tiling(window, encoding);
    in.require_dtype(0, DType::U8);
    require_scaled(in, encoding, Scaling::Int16, in[0].dim(-1) * tiling.piece_count(),
                   columns.value(), tiling.planes());
  }
  in.require_dtype(2, DType::U8);
  in.require_rank(2, 0, 0);
  return {after_epilogue(epilogue, {DType::I32, shape}, in, 3)};
}

Types Attention::infer(Inference& in) const {
  in.require_count(3, 4);
  for (int64_t i = 0; i < in.size(); ++i) {
    in.require_dtype(i, DType::F32);
    in.require_rank(i, 4, 4);
  }
  const TensorType& q = in[0];
  const TensorType& k = in[1];
  const TensorType& v = in[2];
  for (const TensorType* other : {&k, &v}) {
    in.require_equal(q.dim(0), other->dim(0), "the batches of queries, keys and values");
  }
  in.require_equal(k.dim(1), v.dim(1), "the heads of keys and values");
  in.require_equal(floor_div(q.dim(1), k.dim(1)) * k.dim(1), q.dim(1),
                   "the query heads in whole groups and in all");
  in.require_equal(k.dim(2), v.dim(2), "the numbers of keys and values");
  in.require_equal(q.dim(3), k.dim(3), "the sizes of queries and keys");
  if (in.size() == 4) {
    in.require_broadcasts_to(in[3].shape, {q.dim(0), q.dim(1), q.dim(2), k.dim(2)});
  }
  return {{DType::F32, {q.dim(0), q.dim(2), q.dim(1), v.dim(3)}}};
}

}  // namespace ingot
