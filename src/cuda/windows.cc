// Pool, Col2Im and Conv.
#include <algorithm>

#include "cuda/products.h"

namespace ingot::cuda {
namespace {

using Kind = OpGraph::Kind;
using Place = OpGraph::Tensor::Place;

Dim span_of(const Window& window, int64_t axis) {
  return (Dim(window.kernel[axis] - 1) * window.dilations[axis]) + 1;
}

// The loops over the taps under one position of a window. `close_taps` ends them.
struct Taps {
  Index taps;
  Index pixel;  // the batch item and the place in the image
  std::string is_inside = "true";
};

Taps open_taps(Writer& w, const Window& window, const Operand& x, const Index& index) {
  Taps loops{.pixel = {index[0]}};
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    w.reach((window.output[axis] * window.strides[axis]) + span_of(window, axis));
    const std::string tap = loops.taps.emplace_back(w.loop({window.kernel[axis]})[0]);
    const std::string at = loops.pixel.emplace_back(
        w.let("const I", "{} * {} + {} * {} - {}", index[axis + 1], w.size(window.strides[axis]),
              tap, w.size(window.dilations[axis]), w.size(window.pads_before[axis])));
    loops.is_inside += fmt::format(" && {0} >= 0 && {0} < {1}", at, w.size(x.dim(axis + 1)));
  }
  return loops;
}

void close_taps(Writer& w, const Window& window) {
  for (int64_t axis = 0; axis < window.rank(); ++axis) w.close();
}

// The weights are [filters, kernel..., channels of a group].
std::string write_sum(Writer& w, const Window& window, int64_t groups, const Pointer& x,
                      const Pointer& weights, const Index& index) {
  const Dim& depth = weights.operand.dim(-1);
  const std::string sum = w.let("float", "0");
  const std::string first =
      w.let("const I", "{} / {} * {}", index.back(),
            w.size(max(floor_div(weights.operand.dim(0), groups), 1)), w.size(depth));
  const Taps loops = open_taps(w, window, x.operand, index);
  const std::string channel = w.loop({depth})[0];
  const Index pixel = joined(loops.pixel, {w.let("const I", "{} + {}", first, channel)});
  const Index weight = joined(joined({index.back()}, loops.taps), {channel});
  w.line("{0} = fmaf({1} ? {2} : 0.0F, {3}, {0});", sum, loops.is_inside, w.load(x, pixel).text,
         w.load(weights, weight).text);
  w.close();
  close_taps(w, window);
  return sum;
}

// Dense and channels-last, with the axes in cuDNN's order and at least two spatial ones.
OpGraph::Tensor image_of(Place place, DType dtype, std::span<const int64_t> stored) {
  Ints dims(stored.begin(), stored.end());
  if (dims.size() == 3) dims.insert(dims.begin() + 1, 1);
  Ints strides = to_ints(dense_strides(to_shape(dims)));
  for (Ints* list : {&dims, &strides}) std::rotate(list->begin() + 1, list->end() - 1, list->end());
  return {place, dtype, std::move(dims), std::move(strides)};
}

std::optional<LibraryCall> describe_conv(const Window& window, const Call& call,
                                         const Fused& fused) {
  const TensorRef& y = call.out[0];
  if (call.in[0].size() == 0) return std::nullopt;
  GraphCall conv;
  const auto with_two_axes = [](const Ints& values, int64_t neutral) {
    return values.size() == 1 ? Ints{neutral, values[0]} : values;
  };
  conv.graph.strides = with_two_axes(window.strides, 1);
  conv.graph.dilations = with_two_axes(window.dilations, 1);
  conv.graph.pads = with_two_axes(to_ints(window.pads_before), 0);
  const auto add = [&](const TensorRef& x, std::span<const int64_t> dims) {
    return conv.add(image_of(Place::Memory, x.dtype, dims), x.data);
  };
  const OpGraph::Tensor between = image_of(Place::Virtual, DType::F32, y.dims);
  int64_t value = conv.apply(
      Kind::Conv, {add(call.in[0], call.in[0].dims), add(call.in[1], call.in[1].dims)}, between);
  if (fused.residual != nullptr) {
    value = conv.apply(Kind::Add, {value, add(*fused.residual, y.dims)}, between);
  }
  if (fused.bias != nullptr) {
    Ints dims(y.rank(), 1);
    dims.back() = y.dim(-1);
    value = conv.apply(Kind::Add, {value, add(*fused.bias, dims)}, between);
  }
  if (fused.activation == Activation::Relu) conv.apply(Kind::Relu, {value}, between);
  return std::move(conv).finish(image_of(Place::Memory, y.dtype, y.dims), y.data);
}

// Whether the same known padding at both ends gives the window's output, as cuDNN needs.
bool is_symmetric(const Window& window, const Operand& x) {
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const Dim& pad = window.pads_before[axis];
    const Dim room = x.dim(axis + 1) + (2 * pad) - span_of(window, axis);
    const Dim output = floor_div(room, window.strides[axis]) + 1;
    if (pad.known().value_or(-1) < 0 || max(output, 0) != max(window.output[axis], 0)) return false;
  }
  return true;
}

// Moves the window's padding into a copy of its input.
Operand padded(Window& window, const Operand& x, Lowering& l) {
  Shape shape = x.shape;
  Shape before(x.rank(), 0);
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    shape[axis + 1] =
        max(((window.output[axis] - 1) * window.strides[axis]) + span_of(window, axis), 0);
    before[axis + 1] = std::exchange(window.pads_before[axis], 0);
  }
  Operand result = l.temporary({x.dtype, shape});
  lower_pad(Pad::Mode::Constant, before, x, std::nullopt, result, l);
  return result;
}

bool is_pointwise(const Conv& op, const Operand& x) {
  const Window& window = op.window;
  return op.groups == 1 && window.taps() == 1 && window.strides == Ints(window.rank(), 1) &&
         window.pads_before == Shape(window.rank(), 0) &&
         window.output == part(x.shape, 1, x.rank() - 1);
}

}  // namespace

bool lower(const Conv& op, Lowering& l, Precision precision) {
  if (op.encoding != Encoding::Plain || !is_supported(op.epilogue, l, {DType::F32})) return false;
  const Shape& shape = l.output_type(0).shape;
  const Operand x = l.input(0);
  Ints order = identity_permutation(x.rank());
  std::ranges::rotate(order, order.end() - 1);
  const Operand weights = l.input(1).transposed(order);
  const Dim& depth = weights.dim(-1);
  const Dim flops = 2 * element_count(shape) * depth * op.window.taps();

  if (is_pointwise(op, x)) {
    const Operand a = l.reshaped(x, {1, element_count(part(shape, 0, x.rank() - 1)), depth});
    const Operand b = l.reshaped(l.input(1), {1, depth, shape.back()});
    lower_with_epilogue(matrix_product(a, b, 1, l), op.epilogue, precision, l);
  } else if ((op.groups > 1 && depth == 1) || op.window.rank() > 3) {
    // A depthwise convolution waits for memory, so one kernel that has the epilogue does best.
    Writer w("Conv direct");
    w.launch().flops = flops;
    const Pointer image = w.input(x);
    const Pointer filters = w.input(weights);
    const Epilogue epilogue(op.epilogue, l, w);
    const Pointer y = w.output(l.output_rows(0));
    const Index index = w.for_each(shape);
    const std::string sum = write_sum(w, op.window, op.groups, image, filters, index);
    w.line("{} = {};", w.at(y, index), epilogue(sum, index));
    w.emit(l);
  } else {
    Window window = op.window;
    const Operand image = is_symmetric(window, x) ? l.dense(x) : padded(window, x, l);
    Product product{"Conv",           image,          l.dense(weights), shape, flops,
                    Activation::Relu, kCudnnWorkspace};
    product.describe = [window](const Call& call, const Fused& fused) {
      return describe_conv(window, call, fused);
    };
    product.sum = [&](Writer& w, const Pointer& a, const Pointer& b, const Index& index) {
      return write_sum(w, window, op.groups, a, b, index);
    };
    lower_with_epilogue(product, op.epilogue, precision, l);
  }
  return true;
}

bool lower(const Pool& op, Lowering& l) {
  if (op.kind == Pool::Kind::ArgMax || !is_float(l.input(0).dtype)) return false;
  Writer w("Pool");
  const Pointer x = w.input(l.input(0));
  const Pointer y = w.output(l.output_rows(0));
  const DType dtype = y.operand.dtype;
  const bool is_max = op.kind == Pool::Kind::Max;
  const Index index = w.for_each(y.operand.shape);
  const std::string total =
      w.let(type_name(dtype), "{}", is_max ? fmt::format("lowest<{}>()", type_name(dtype)) : "0");
  const std::string count = w.let("int64_t", "0");

  const Taps loops = open_taps(w, op.window, x.operand, index);
  const std::string tap = w.load(x, joined(loops.pixel, {index.back()})).text;
  w.line("if ({}) {} = {};", loops.is_inside, total,
         combined(is_max ? Fn::Max : Fn::Add, dtype, total, tap));
  if (op.kind == Pool::Kind::Mean) w.line("{} += {};", count, loops.is_inside);
  if (op.kind == Pool::Kind::MeanWithPadding) {
    std::string is_padded = "true";
    for (int64_t axis = 0; axis < op.window.rank(); ++axis) {
      is_padded += fmt::format(" && {} < {}", loops.pixel[axis + 1],
                               w.size(x.operand.dim(axis + 1) + op.pads_after[axis]));
    }
    w.line("{} += {};", count, is_padded);
  }
  close_taps(w, op.window);
  w.line("{0} = {2} > 1 ? {1} / {2} : {1};", w.at(y, index), total, count);
  w.emit(l);
  return true;
}

// Each pixel collects its own taps, so no two threads write one place.
bool lower(const Col2Im& op, Lowering& l) {
  const Window& window = op.window;
  Writer w("Col2Im");
  const Pointer columns = w.input(l.input(0));
  const Pointer y = w.output(l.output(0));
  const Index index = w.for_each(y.operand.shape);
  const std::string sum = w.let("float", "0");
  Index from{index[0]};
  std::string number = "0";
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    w.reach(span_of(window, axis));
    const std::string tap = w.loop({window.kernel[axis]})[0];
    const std::string stride = w.size(window.strides[axis]);
    const std::string start =
        w.let("const I", "{} + {} - {} * {}", index[axis + 1], w.size(window.pads_before[axis]),
              tap, w.size(window.dilations[axis]));
    from.push_back(w.let("const I", "{} / {}", start, stride));
    w.line("if ({0} < 0 || {0} % {1} != 0 || {2} >= {3}) continue;", start, stride, from.back(),
           w.size(window.output[axis]));
    number = w.let("const I", "{} * {} + {}", number, w.size(window.kernel[axis]), tap);
  }
  w.line("{} += {};", sum, w.load(columns, joined(from, {number, index.back()})).text);
  close_taps(w, window);
  w.line("{} = {};", w.at(y, index), sum);
  w.emit(l);
  return true;
}

}  // namespace ingot::cuda
