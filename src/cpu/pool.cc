// Pool and Col2Im. Both see every window as one over three axes, the first of which may be trivial.
#include "graph/ops/pool.h"

#include <numeric>

#include "core/checked.h"
#include "cpu/items.h"
#include "cpu/reducers.h"

namespace ingot::cpu {
namespace {

struct Axis {
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
  int64_t extent = 1;     // of the image
  int64_t positions = 1;  // of the window

  int64_t at(int64_t position, int64_t tap) const {
    return (position * stride) + (tap * dilation) - pad_before;
  }
  Range taps_within(Range bounds, int64_t position) const {
    return steps_within(bounds, at(position, 0), dilation, kernel);
  }
  Range positions_within(Range bounds, int64_t tap) const {
    return steps_within(bounds, at(0, tap), stride, positions);
  }
};

// The call's values are those of values_of.
std::array<Axis, 3> axes_of(const Window& window, const TensorRef& image, const TensorRef& slid,
                            const Call& call) {
  std::array<Axis, 3> axes;
  const int64_t rank = window.rank();
  for (int64_t i = 0; i < rank; ++i) {
    axes[3 - rank + i] = {window.kernel[i], window.strides[i],     window.dilations[i],
                          call.values[i],   call.values[rank + i], image.dim(i + 1),
                          slid.dim(i + 1)};
  }
  return axes;
}

// The pads before, the pads after, and the distance between the pixels of the result.
Shape values_of(const Window& window, Shape after, const Operand& y) {
  Shape values = window.pads_before;
  after.resize(window.rank(), 0);
  values.append_range(after);
  values.push_back(y.as_rows()->strides[0]);
  return values;
}

std::array<int64_t, 3> spatial_strides(const TensorRef& x, int64_t rank) {
  std::array<int64_t, 3> strides{};
  std::ranges::copy(x.strides.subspan(1, rank), strides.end() - rank);
  return strides;
}

// The batch item, and the position along the first two axes.
std::array<int64_t, 3> locate_row(int64_t row, int64_t depth, int64_t height) {
  return {row / height / depth, row / height % depth, row % height};
}

// Calls `reduce(x offset, taps, strip, divisor, y offset)` for runs of results whose windows have
// the same taps inside the input. An item is one pixel of the result.
template <class Body>
void for_each_strip(const Pool& op, const Call& call, Range items, const Body& reduce) {
  const TensorRef& x = call.in[0];
  const std::array<Axis, 3> axes = axes_of(op.window, x, call.out[0], call);
  const std::array<int64_t, 3> strides = spatial_strides(x, op.window.rank());
  const Axis& last = axes[2];
  const int64_t y_step = call.values[2 * op.window.rank()];
  const Range whole{last.positions_within({0, last.extent}, 0).begin,
                    last.positions_within({0, last.extent}, last.kernel - 1).end};
  for_each_row(items, last.positions, [&](int64_t row, Range columns) {
    const auto [batch, depth, height] = locate_row(row, axes[0].positions, axes[1].positions);
    for (int64_t column = columns.begin; column < columns.end;) {
      const std::array position{depth, height, column};
      Taps taps;
      int64_t offset = batch * x.stride(0);
      int64_t divisor = 1;
      for (int i = 0; i < 3; ++i) {
        const Axis& axis = axes[i];
        const Range inside = axis.taps_within({0, axis.extent}, position[i]);
        taps.counts[i] = inside.size();
        taps.steps[i] = axis.dilation * strides[i];
        if (inside.size() > 0) offset += axis.at(position[i], inside.begin) * strides[i];
        if (op.kind == Pool::Kind::Mean) divisor *= inside.size();
        if (op.kind == Pool::Kind::MeanWithPadding) {
          const Range padded{-axis.pad_before, axis.extent + axis.pad_after};
          divisor *= axis.taps_within(padded, position[i]).size();
        }
      }
      const bool is_whole = column >= whole.begin && column < whole.end;
      const int64_t count = is_whole ? std::min(whole.end, columns.end) - column : 1;
      reduce(offset, taps, Strip{count, x.dim(-1), last.stride * strides[2], y_step},
             std::max<int64_t>(divisor, 1), ((row * last.positions) + column) * y_step);
      column += count;
    }
  });
}

template <class T>
ItemLoop pool_loop(const Pool& op) {
  const auto kind = op.kind == Pool::Kind::Max ? Reduce::Kind::Max : Reduce::Kind::Sum;
  return [op, across = reducers<T>(kind).across](const Call& call, Range items, std::byte*) {
    for_each_strip(
        op, call, items,
        [&](int64_t from, const Taps& taps, const Strip& strip, int64_t divisor, int64_t to) {
          across(call.in[0].as<T>() + from, taps, strip, divisor, call.out[0].as<T>() + to);
        });
  };
}

// The input is dense, so an offset tells its position.
template <class T>
ItemLoop arg_max_loop(const Pool& op) {
  return [op](const Call& call, Range items, std::byte*) {
    const TensorRef& input = call.in[0];
    const T* x = input.as<T>();
    const int64_t image = input.size(1, input.rank());
    for_each_strip(
        op, call, items,
        [&](int64_t from, const Taps& taps, const Strip& strip, int64_t, int64_t to) {
          const bool is_empty = std::ranges::min(taps.counts) == 0;
          for (int64_t i = 0; i < strip.count; ++i, from += strip.x_step, to += strip.y_step) {
            for (int64_t c = 0; c < strip.width; ++c) {
              int64_t best = from + c;
              taps.for_each([&](int64_t tap) {
                const T value = x[from + c + tap];
                if (!(value <= x[best]) && !is_nan(x[best])) best = from + c + tap;
              });
              call.out[0].as<int64_t>()[to + c] = is_empty ? -1 : best % image / strip.width;
            }
          }
        });
  };
}

// The taps that land on one pixel along an axis. They are evenly spaced, and so are their
// positions, which descend.
class Landing {
 public:
  Landing(const Axis& axis, int64_t position_stride, int64_t tap_stride)
      : axis_(axis),
        tap_step_(axis.stride / std::gcd(axis.stride, axis.dilation)),
        position_step_(axis.dilation * tap_step_ / axis.stride),
        position_stride_(position_stride),
        tap_stride_(tap_stride) {}

  struct Terms {
    int64_t count = 0;
    int64_t offset = 0;            // of the first in the columns
    int64_t repeats = kUnbounded;  // pixels a stride apart that have these terms, one position on
  };

  int64_t step() const { return (tap_step_ * tap_stride_) - (position_step_ * position_stride_); }

  Terms terms(int64_t pixel) const {
    const int64_t padded = pixel + axis_.pad_before;
    int64_t tap = 0;
    int64_t position = padded;
    int64_t taps = axis_.kernel;
    if (axis_.stride > 1) {
      if (axis_.dilation == 1) tap = padded - (floor_div(padded, axis_.stride) * axis_.stride);
      while (tap < taps && (padded - (tap * axis_.dilation)) % axis_.stride != 0) ++tap;
      if (tap >= taps) return {};
      position = (padded - (tap * axis_.dilation)) / axis_.stride;
      taps = ceil_div(taps - tap, tap_step_);
    }
    const Range inside = steps_within({1 - axis_.positions, 1}, -position, position_step_, taps);
    if (inside.size() == 0) return {.repeats = 1};
    return {inside.size(),
            (position * position_stride_) + (tap * tap_stride_) + (inside.begin * step()),
            inside.size() == taps ? axis_.positions - position : 1};
  }

 private:
  Axis axis_;
  int64_t tap_step_;
  int64_t position_step_;
  int64_t position_stride_;
  int64_t tap_stride_;
};

// An item is one pixel of the image, which sums its terms in the order of their taps.
void col2im(const Window& window, const Reducers<float>& sum, const Call& call, Range items) {
  const TensorRef& x = call.in[0];
  const std::array<Axis, 3> axes = axes_of(window, call.out[0], x, call);
  const std::array<int64_t, 3> strides = spatial_strides(x, window.rank());
  const Axis& last = axes[2];
  const std::array landings{
      Landing(axes[0], strides[0], axes[1].kernel * last.kernel * x.stride(-2)),
      Landing(axes[1], strides[1], last.kernel * x.stride(-2)),
      Landing(last, strides[2], x.stride(-2))};
  Taps taps{.steps = {landings[0].step(), landings[1].step(), landings[2].step()}};
  const int64_t y_step = call.values[2 * window.rank()];
  // Pixels a stride apart go together, in pieces that stay in the cache for the others.
  const int64_t piece = last.stride * std::max<int64_t>(4, 512 / x.dim(-1));
  const std::array rows{x.dim(0), axes[0].extent, axes[1].extent};
  Odometer at(items.begin / last.extent, rows);
  for_each_row(items, last.extent, [&](int64_t row, Range columns) {
    const Landing::Terms depth = landings[0].terms(at[1]);
    const Landing::Terms height = landings[1].terms(at[2]);
    const float* from = x.as<float>() + (at[0] * x.stride(0)) + depth.offset + height.offset;
    at.advance();
    for (int64_t begin = columns.begin; begin < columns.end; begin += piece) {
      const int64_t size = std::min(piece, columns.end - begin);
      for (int64_t phase = 0; phase < std::min(last.stride, size); ++phase) {
        int64_t column = begin + phase;
        for (int64_t left = steps_within({0, size}, phase, last.stride, size).end; left > 0;) {
          const Landing::Terms width = landings[2].terms(column);
          const int64_t count = std::min(width.repeats, left);
          taps.counts = {depth.count, height.count, width.count};
          sum.across(from + width.offset, taps,
                     {count, x.dim(-1), strides[2], last.stride * y_step}, 1,
                     call.out[0].as<float>() + (((row * last.extent) + column) * y_step));
          column += count * last.stride;
          left -= count;
        }
      }
    }
  });
}

}  // namespace

template <>
void lower(const Pool& op, Lowering& l) {
  const bool is_arg = op.kind == Pool::Kind::ArgMax;
  const Operand x = is_arg ? l.dense_input(0) : l.dense_rows(l.input(0));
  const Operand y = l.output_rows(0);
  const Dim pixels = size_between(y.shape, 0, y.rank() - 1);
  const auto loop = [&]<class T>(T) { return is_arg ? arg_max_loop<T>(op) : pool_loop<T>(op); };
  Launch launch{"Pool", {x}, {y}, values_of(op.window, op.pads_after, y)};
  if (!is_arg) launch.rowwise = rows_under(op.window, x, false);
  emit_items(l, std::move(launch), pixels,
             (op.window.taps() + 2) * ceil_div(x.dim(-1), is_arg ? 1 : 48 / size_of(x.dtype)),
             x.dtype == DType::U8    ? pool_loop<uint8_t>(op)
             : x.dtype == DType::F32 ? loop(0.0F)
                                     : loop(0.0));
}

template <>
void lower(const Col2Im& op, Lowering& l) {
  const Operand x = l.dense_rows(l.input(0));
  const Operand y = l.output_rows(0);
  const Dim pixels = size_between(y.shape, 0, y.rank() - 1);
  const Dim terms = ceil_div(size_between(x.shape, 0, x.rank() - 1), max(pixels, 1));
  emit_items(l, {"Col2Im", {x}, {y}, values_of(op.window, {}, y)}, pixels,
             (terms + 1) * ceil_div(y.dim(-1), 8),
             [window = op.window, sum = reducers<float>(Reduce::Kind::Sum)](
                 const Call& call, Range items, std::byte*) { col2im(window, sum, call, items); });
}

}  // namespace ingot::cpu
