// Primitives that compute where each element comes from, or goes to.
#include <fmt/ranges.h>

#include "cuda/lower.h"

namespace ingot::cuda {
namespace {

using Filter = Resize::Filter;
using Mapping = Resize::Mapping;

struct Resampled {
  std::string scale;
  std::string position;  // in the data
};

// The very float32 operations of the CPU's kernel, so that ties fall alike.
Resampled resample(Writer& w, Mapping mapping, const std::string& given, const std::string& i,
                   const Dim& from, const Dim& to) {
  const std::string extent = w.let("const float", "{}", w.size(from));
  const std::string size = w.let("const float", "{}", w.size(to));
  const std::string scale = w.let("const float", "{0} > 0 ? {0} : {1} / {2}", given, size, extent);
  const std::string length = fmt::format("({0} > 0 ? {0} * {1} : {2})", given, extent, size);
  std::string unshifted = fmt::format("(float({}) + 0.5F) / {}", i, scale);
  std::string centred = fmt::format("({} - 0.5F)", unshifted);
  const auto position = [&]() -> std::string {
    switch (mapping) {
      case Mapping::HalfPixel: return centred;
      case Mapping::HalfPixelSymmetric:
        return fmt::format("{} / 2 * (1 - {} / {}) + {}", extent, size, length, centred);
      case Mapping::HalfPixelOrFirst: return fmt::format("{} > 1 ? {} : 0", size, centred);
      case Mapping::AlignCorners:
        return fmt::format("{} > 1 ? float({}) * ({} - 1) / ({} - 1) : 0", size, i, extent, length);
      case Mapping::Asymmetric: return fmt::format("float({}) / {}", i, scale);
      default: return unshifted;
    }
  };
  return {scale, w.let("const float", "{}", position())};
}

// Whether a nearest filter takes the element above.
std::string rounds_up(Filter filter, const std::string& fraction, const std::string& scale) {
  switch (filter) {
    case Filter::HalfDown: return fraction + " > 0.5F";
    case Filter::HalfUp: return fraction + " >= 0.5F";
    case Filter::Ceil: return fraction + " > 0";
    case Filter::FloorUnlessShrinking: return fmt::format("{} > 0 && {} < 1", fraction, scale);
    default: return "false";
  }
}

}  // namespace

bool lower(const Gather& op, Lowering& l) {
  Writer w("Gather");
  const Pointer x = w.input(l.input(0));
  const Pointer indices = w.input(l.input(1));
  const Pointer y = w.output(l.output(0));
  const Index index = w.for_each(y.operand.shape);
  const int64_t end = op.axis + indices.operand.rank();
  Index from = part(index, 0, op.axis);
  from.push_back(w.resolve(w.load(indices, part(index, op.axis, end)), x.operand.dim(op.axis)));
  w.line("{} = {};", w.at(y, index), w.at(x, joined(from, part(index, end, y.operand.rank()))));
  w.emit(l);
  return true;
}

bool lower(const GatherElements& op, Lowering& l) {
  Writer w("GatherElements");
  const Pointer x = w.input(l.input(0));
  const Pointer indices = w.input(l.input(1));
  const Pointer y = w.output(l.output(0));
  const Index index = w.for_each(y.operand.shape);
  Index from = index;
  from[op.axis] = w.resolve(w.load(indices, index), x.operand.dim(op.axis));
  w.line("{} = {};", w.at(y, index), w.at(x, from));
  w.emit(l);
  return true;
}

// A thread takes all the updates along the axis, so they land in order and no two threads meet.
bool lower(const Scatter& op, Lowering& l) {
  l.copy(l.input(0), l.output(0));
  Writer w("Scatter");
  const Pointer updates = w.input(l.input(2));
  Shape lines = updates.operand.shape;
  const Pointer indices = w.input(l.input(1).expanded(lines));
  const Pointer y = w.output(l.output(0));
  const Dim count = std::exchange(lines[op.axis], 1);
  Index from = w.for_each(lines);
  from[op.axis] = w.loop({count})[0];
  Index to = from;
  to[op.axis] = w.resolve(w.load(indices, from), y.operand.dim(op.axis));
  const std::string update = w.load(updates, from).text;
  w.line(
      "{} = {};", w.at(y, to),
      op.combines ? combined(fn_of(op.kind), y.operand.dtype, w.load(y, to).text, update) : update);
  w.emit(l);
  return true;
}

bool lower(const FlatIndex& op, Lowering& l) {
  Writer w("FlatIndex");
  const Pointer coordinates = w.input(l.input(0));
  const Pointer y = w.output(l.output(0));
  const Index index = w.for_each(y.operand.shape);
  const std::string position = w.let("uint64_t", "0");
  for (size_t axis = 0; axis < op.extents.size(); ++axis) {
    const Expression given = w.load(coordinates, joined(index, {std::to_string(axis)}));
    const std::string resolved = w.resolve(given, op.extents[axis]);
    w.line("{0} = {0} * {1} + {2};", position, w.size(op.extents[axis]), resolved);
  }
  w.line("{} = {};", w.at(y, index), position);
  w.emit(l);
  return true;
}

void lower_pad(Pad::Mode mode, const Shape& before, const Operand& x,
               const std::optional<Operand>& value, const Operand& y, Lowering& l) {
  Writer w("Pad");
  const Pointer data = w.input(x);
  const Pointer result = w.output(y);
  const Index index = w.for_each(y.shape);
  Index from = index;
  std::vector<std::string> is_inside{"true"};
  for (int64_t axis = 0; axis < y.rank(); ++axis) {
    if (before[axis] == 0 && x.dim(axis) == y.dim(axis)) continue;
    // What negative amounts leave of the data: from `first`, `count` elements.
    const Dim first = max(-before[axis], 0);
    const std::string count = w.size(min(x.dim(axis), y.dim(axis) - before[axis]) - first);
    std::string i = w.let("const I", "{} - {}", index[axis], w.size(max(before[axis], 0)));
    if (mode == Pad::Mode::Constant) {
      is_inside.push_back(fmt::format("{0} >= 0 && {0} < {1}", i, count));
    } else if (mode == Pad::Mode::Edge) {
      i = fmt::format("clamp({}, 0, {} - 1)", i, count);
    } else {
      i = fmt::format("{}({}, {})", mode == Pad::Mode::Wrap ? "wrapped" : "reflected", i, count);
    }
    from[axis] = w.let("const I", "{} + {}", w.size(first), i);
  }
  w.line("{} = {} ? {} : {};", w.at(result, index), fmt::join(is_inside, " && "),
         w.load(data, from).text,
         value ? w.load(w.input(*value), {}).text : fmt::format("{}()", type_name(y.dtype)));
  w.emit(l);
}

bool lower(const Pad& op, Lowering& l) {
  const bool has_value = op.mode == Pad::Mode::Constant;
  lower_pad(op.mode, op.before, l.input(0), has_value ? std::optional(l.input(1)) : std::nullopt,
            l.output(0), l);
  return true;
}

bool lower(const Resize& op, Lowering& l) {
  if (op.filter == Filter::Cubic || op.mapping == Mapping::Crop || op.antialias ||
      (op.exclude_outside && !op.is_nearest())) {
    return false;
  }
  Writer w("Resize");
  const Pointer x = w.input(l.input(0));
  const Pointer scales = w.input(l.reshaped(l.input(1), {op.axes.size()}));
  const Pointer y = w.output(l.output(0));
  const Index index = w.for_each(y.operand.shape);
  const std::string sum = op.is_nearest() ? "" : w.let("float", "0");
  std::string weight = "1";
  Index from = index;
  for (size_t i = 0; i < op.axes.size(); ++i) {
    const Dim& extent = x.operand.dim(op.axes[i]);
    const auto [scale, position] = resample(w, op.mapping, w.load(scales, {std::to_string(i)}).text,
                                            index[op.axes[i]], extent, op.sizes[i]);
    const std::string below = w.let("const float", "floor({})", position);
    const std::string fraction = w.let("const float", "{} - {}", position, below);
    const std::string above =
        op.is_nearest() ? rounds_up(op.filter, fraction, scale) : w.loop({2})[0];
    if (!op.is_nearest()) {
      weight = w.let("const float", "{0} * ({1} ? {2} : 1 - {2})", weight, above, fraction);
      w.line("if ({} == 0) continue;", weight);  // or it would spread an infinity
    }
    from[op.axes[i]] = w.let("const I", "clamp(int64_t(convert<int32_t>({})) + ({}), 0, {})", below,
                             above, w.size(extent - 1));
  }
  if (!op.is_nearest()) {
    w.line("{} += {} * {};", sum, weight, w.load(x, from).text);
    for (size_t i = 0; i < op.axes.size(); ++i) w.close();
  }
  w.line("{} = {};", w.at(y, index), op.is_nearest() ? w.at(x, from) : sum);
  w.emit(l);
  return true;
}

}  // namespace ingot::cuda
