// Pooling, and the operators that undo a window: MaxUnpool, Col2Im and ConvTranspose.
#include "graph/ops/indexing.h"
#include "graph/ops/pool.h"
#include "graph/ops/products.h"
#include "onnx/control_flow.h"
#include "onnx/operators/arrange.h"
#include "onnx/operators/families.h"
#include "onnx/operators/spatial.h"

namespace ingot::importer {
namespace {

ValueId pool(OnnxNode& node, Pool::Kind kind, ValueId x) {
  Builder& b = node.builder();
  const auto [window, after] = window_of(node, b.shape(x), node.integers("kernel_shape"));
  return to_channels_first(b, b.add(Pool{kind, window, after}, {to_channels_last(b, x)}));
}

// ONNX counts over the whole input, and with storage_order, over the spatial axes backwards.
ValueId flat_indices(OnnxNode& node, Term within_image) {
  Builder& b = node.builder();
  const Shape& shape = node.shape(0);
  const int64_t rank = std::ssize(shape);
  Term index = within_image;
  if (node.flag("storage_order")) {
    index = size_term(b, 0);
    for (int64_t axis = rank - 1; axis >= 2; --axis) {
      const ValueId size = size_term(b, shape[axis]);
      index = (index * size) + within_image(Fn::Rem, size);
      within_image = within_image / size;
    }
  }
  const ValueId image = split_axis(b, iota(b, shape[0] * shape[1], rank - 2), 0, head(shape, 2));
  return index + (size_term(b, element_count(tail(shape, 2))) * image);
}

Values max_pool(OnnxNode& node) {
  Builder& b = node.builder();
  ValueId x = ranked_input(node, 0, 3);
  const DType dtype = b.dtype(x);
  if (size_of(dtype) == 1) x = b.cast(x, DType::F32);
  Values results{b.cast(pool(node, Pool::Kind::Max, x), dtype)};
  if (node.has_output(1)) {
    results.push_back(flat_indices(node, {b, pool(node, Pool::Kind::ArgMax, x)}));
  }
  return results;
}

Values average_pool(OnnxNode& node) {
  const bool counts_padding = node.flag("count_include_pad");
  return {pool(node, counts_padding ? Pool::Kind::MeanWithPadding : Pool::Kind::Mean,
               ranked_input(node, 0, 3))};
}

Values lp_pool(OnnxNode& node) {
  Builder& b = node.builder();
  const ValueId x = ranked_input(node, 0, 3);
  const auto p = static_cast<double>(node.integer("p", 2));
  if (p == 2) return {b.map(Fn::Sqrt, {pool(node, Pool::Kind::Sum, b.map(Fn::Mul, {x, x}))})};
  const auto power = [&](ValueId base, double exponent) {
    return p == 1 ? base : b.map(Fn::Pow, {base, b.scalar(b.dtype(x), exponent)});
  };
  return {power(pool(node, Pool::Kind::Sum, power(b.map(Fn::Abs, {x}), p)), 1 / p)};
}

// The window slides along the channels, so they are a Pool's one spatial axis.
Values lrn(OnnxNode& node) {
  Builder& b = node.builder();
  const Term x(b, ranked_input(node, 0, 2));
  const Shape& shape = b.shape(x);
  const int64_t size = node.integer("size");
  const ValueId squares = merge_axes(b, x * x, 2, b.rank(x));
  const Window window{{size}, {1}, {1}, {floor_div(Dim(size) - 1, 2)}, {shape[1]}};
  const Term sums(b, b.reshape(b.add(Pool{Pool::Kind::Sum, window}, {squares}), shape));
  const double gain = node.real("alpha", 1e-4F) / static_cast<double>(size);
  const Term base = (sums * gain) + node.real("bias", 1);
  const float beta = node.real("beta", 0.75F);
  if (beta != 0.75F) return {x * base(Fn::Pow, -beta)};
  // Nearly every model keeps this default, for which two roots are far cheaper than a power.
  const Term root = base(Fn::Sqrt);
  return {x / (root * root(Fn::Sqrt))};
}

// An attribute with `count` entries.
Ints list_of(const OnnxNode& node, std::string_view name, size_t count, int64_t fallback) {
  Ints list = node.integers(name, Ints(count, fallback));
  if (list.size() != count) {
    throw InvalidModel("{} must have {} entries, but is {}", name, count, to_string(list));
  }
  return list;
}

// The window that would have pooled or convolved an image to `slid`. Without padding or rounding,
// that image would have the sizes `reach`.
struct ReversedWindow {
  ReversedWindow(const OnnxNode& node, const Ints& kernel, const Shape& slid)
      : window{kernel,
               list_of(node, "strides", slid.size(), 1),
               list_of(node, "dilations", slid.size(), 1),
               {},
               slid} {
    const size_t rank = slid.size();
    if (kernel.size() != rank) {
      throw InvalidModel("the kernel {} does not fit {} spatial axes", to_string(kernel), rank);
    }
    const Ints pads = list_of(node, "pads", 2 * rank, 0);
    const Ints extra = list_of(node, "output_padding", rank, 0);
    for (size_t i = 0; i < rank; ++i) {
      reach.push_back(((slid[i] - 1) * window.strides[i]) +
                      ((Dim(kernel[i]) - 1) * window.dilations[i]) + 1 + extra[i]);
      window.pads_before.emplace_back(pads[i]);
      image.push_back(reach[i] - pads[i] - pads[rank + i]);
    }
  }

  // Whether the windows lie side by side and cover the image exactly.
  bool tiles_image() const {
    for (int64_t i = 0; i < window.rank(); ++i) {
      if (window.kernel[i] != window.strides[i] || window.dilations[i] != 1 ||
          window.pads_before[i] != 0 || image[i] != window.output[i] * window.strides[i]) {
        return false;
      }
    }
    return true;
  }

  Window window;
  Shape reach;
  Shape image;
};

// Whether each index of the last channel lies in its window, if the indices count in `shape`.
Term lie_in_windows(Builder& b, ValueId indices, const Window& window, const Shape& shape) {
  const ValueId planes = merge_axes(b, indices, 0, 2);
  const Dim count = b.shape(planes)[0];
  const Dim last = max(count - 1, 0);
  Term rest = Term(b, b.slice(planes, 0, last, count - last)) -
              size_term(b, last * element_count(tail(shape, 2)));
  Term inside(b, b.scalar(DType::Bool, 1));
  for (int64_t i = window.rank() - 1; i >= 0; --i) {
    const Term size = size_term(b, shape[i + 2]);
    const Term start =
        positions(b, window.output[i], i + 1, window.rank() + 1) * size_term(b, window.strides[i]);
    const Term tap =
        (i == 0 ? rest : rest(Fn::Mod, size)) + size_term(b, window.pads_before[i]) - start;
    inside = inside(Fn::And, tap.number(0) <= tap)(Fn::And, tap < size_term(b, window.kernel[i]));
    rest = rest / size;
  }
  const Term all = reduce(b, Reduce::Kind::Min, flattened(b, inside.cast(DType::I32)), {0});
  return all.cast(DType::Bool);
}

ValueId unpooled(Builder& b, ValueId x, ValueId indices, const Shape& shape) {
  const ValueId blank = filled(b, b.dtype(x), 0, {element_count(shape)});
  return b.reshape(b.add(Scatter{}, {blank, flattened(b, indices), flattened(b, x)}), shape);
}

// MaxPool's indices count in the shape of its input, which is output_shape. ONNX's reference counts
// them in the shape that the attributes imply, and then adds zeros. That reading holds only for
// indices that fit it and that no pooling of output_shape could give.
Values max_unpool(OnnxNode& node) {
  Builder& b = node.builder();
  const ValueId x = ranked_input(node, 0, 3);
  const ValueId indices = b.reshape(node.input(1), b.shape(x));
  const ReversedWindow undone(node, node.integers("kernel_shape"), tail(b.shape(x), 2));
  const Shape implied = joined({head(b.shape(x), 2), undone.image});
  const Shape wanted = node.has_input(2) ? node.dims(2, kAnySize) : implied;
  if (wanted == implied) return {unpooled(b, x, indices, implied)};
  if (wanted.size() != implied.size()) {
    throw InvalidModel("output_shape {} does not fit {}", to_string(wanted), b.type(x));
  }
  const Term is_implied = lie_in_windows(b, indices, undone.window, implied)(
      Fn::And, lie_in_windows(b, indices, undone.window, wanted)(Fn::Not));
  const auto branch = [&](Scope& scope, bool side, bool /*is_inlined*/) -> Items {
    Builder& inner = scope.builder();
    const auto seen = [&](ValueId v) { return scope.region().capture(v, node.scope().region()); };
    ValueId y = unpooled(inner, seen(x), seen(indices), side ? implied : wanted);
    for (size_t axis = 0; axis < wanted.size(); ++axis) {
      y = zero_extended(inner, y, axis, wanted[axis]);
    }
    return {tensor_item(inner, y)};
  };
  return choose(node.scope(), is_implied, branch, nullptr)[0].values;
}

// Each channel is a batch item of its own, so that nothing has to be transposed, unless the lines
// of the image are too short for vectors.
Values col2im(OnnxNode& node) {
  constexpr int64_t kShortLine = 16;
  Builder& b = node.builder();
  const ValueId x = ranked_input(node, 0, 3, 3);
  const Shape image = node.dims(1, kAnySize);
  const Window window = window_of(node, joined({{1, 1}, image}), node.constant_ints(2)).window;
  const Dim& batch = b.shape(x)[0];
  const Dim channels = floor_div(b.shape(x)[1], window.taps());
  const Dim inner = image.back().typical() <= kShortLine ? channels : 1;
  const Dim outer = inner == 1 ? batch * channels : batch;
  const ValueId planes = b.reshape(x, joined({{outer, inner, window.taps()}, window.output}));
  const ValueId columns = to_channels_last(b, b.move_axis(planes, 2, window.rank() + 2));
  const ValueId y =
      to_channels_first(b, b.add(Col2Im{window, image}, {b.cast(columns, DType::F32)}));
  return {b.cast(b.reshape(y, joined({{batch, channels}, image})), b.dtype(x))};
}

// Applies auto_pad and output_shape, which choose the image and leave the padding to follow.
void fit_image(const OnnxNode& node, ReversedWindow& undone) {
  const AutoPad mode = auto_pad_of(node);
  const Ints wanted = node.integers("output_shape");
  Window& window = undone.window;
  const int64_t rank = window.rank();
  if (wanted.empty() && !pads_to_same(mode)) return;
  if (!wanted.empty() && std::ssize(wanted) < rank) {
    throw InvalidModel("output_shape {} does not fit {} spatial axes", to_string(wanted), rank);
  }
  for (int64_t i = 0; i < rank; ++i) {
    undone.image[i] =
        wanted.empty() ? window.output[i] * window.strides[i] : wanted.end()[i - rank];
    // An output_shape past the reach stands for output_padding, which only adds at the end.
    const Dim excess = undone.reach[i] - undone.image[i];
    const Dim total = wanted.empty() ? excess : max(excess, 0);
    window.pads_before[i] = mode == AutoPad::SameUpper ? floor_div(total, 2) : ceil_div(total, 2);
  }
}

// x [batch, spatial..., C] and w [C, filters of a group, kernel...] give what each pixel adds at
// each tap: [batch, spatial..., taps * filters].
ValueId contributions(Builder& b, ValueId x, ValueId w, int64_t groups, int64_t taps) {
  const Shape pixels = head(b.shape(x), b.rank(x) - 1);
  const Dim& channels = b.shape(w)[0];
  const Dim& filters = b.shape(w)[1];
  const Shape result = joined({pixels, {taps * filters * groups}});
  w = b.transpose(b.reshape(w, {channels, filters, taps}), {0, 2, 1});
  if (groups == 1) {
    return b.reshape(b.add(MatMul{}, {x, b.reshape(w, {channels, taps * filters})}), result);
  }
  const Dim count = element_count(pixels);
  const Dim depth = floor_div(channels, groups);
  if (depth == 1) {
    return b.reshape(
        b.map(Fn::Mul, {b.reshape(x, {count, 1, groups, 1}), b.transpose(w, {1, 0, 2})}), result);
  }
  const ValueId products =
      b.add(MatMul{}, {b.transpose(b.reshape(x, {count, groups, depth}), {1, 0, 2}),
                       b.reshape(w, {groups, depth, taps * filters})});
  return b.reshape(b.transpose(b.reshape(products, {groups, count, taps, filters}), {1, 2, 0, 3}),
                   result);
}

// From [batch, spatial..., taps * filters] to the image that those windows tile.
ValueId spread_taps(Builder& b, ValueId columns, const ReversedWindow& undone, const Dim& filters) {
  const int64_t rank = undone.window.rank();
  const Shape pixels = head(b.shape(columns), rank + 1);
  Ints order{0};
  for (int64_t axis = 1; axis <= rank; ++axis) order.insert(order.end(), {axis, rank + axis});
  order.push_back((2 * rank) + 1);
  const ValueId taps =
      b.reshape(columns, joined({pixels, to_shape(undone.window.kernel), {filters}}));
  return b.reshape(b.transpose(taps, order), joined({{pixels[0]}, undone.image, {filters}}));
}

Values conv_transpose(OnnxNode& node) {
  Builder& b = node.builder();
  const ValueId x = ranked_input(node, 0, 3);
  const ValueId w = ranked_input(node, 1, b.rank(x), b.rank(x));
  const int64_t groups = node.integer("group", 1);
  if (groups < 1) throw InvalidModel("a convolution cannot have {} groups", groups);
  ReversedWindow undone(node, to_ints(tail(b.shape(w), 2)), tail(b.shape(x), 2));
  fit_image(node, undone);
  const Window& window = undone.window;
  std::optional<ValueId> bias;
  if (node.has_input(2)) bias = ranked_input(node, 2, 1, 1);
  ValueId columns = contributions(b, to_channels_last(b, x), w, groups, window.taps());
  const Shape tap_shape{window.taps(), b.shape(w)[1] * groups};
  if (undone.tiles_image()) {
    // Each pixel gets exactly one tap, so the product can add the bias, and the rest only moves.
    if (bias) columns = b.map(Fn::Add, {columns, flattened(b, b.expand(*bias, tap_shape))});
    return {to_channels_first(b, spread_taps(b, columns, undone, tap_shape[1]))};
  }
  columns = split_axis(b, b.cast(columns, DType::F32), b.rank(x) - 1, tap_shape);
  const ValueId y = b.cast(b.add(Col2Im{window, undone.image}, {columns}), b.dtype(x));
  return {to_channels_first(b, bias ? b.map(Fn::Add, {y, *bias}) : y)};
}

}  // namespace

OperatorTable pool_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"AveragePool", average_pool},
      {"Col2Im", col2im},
      {"ConvTranspose", conv_transpose},
      {"LRN", lrn},
      {"LpPool", lp_pool},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
  });
  return kTable;
}

}  // namespace ingot::importer
