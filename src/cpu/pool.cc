// Pool and Col2Im. Both see every window as one over three axes, the first of which may be trivial.
#include "graph/ops/pool.h"

#include "core/checked.h"
#include "cpu/items.h"
#include "cpu/reducers.h"
#include "cpu/simd/blend.h"

namespace ingot::cpu {
namespace {

// The i from 0 to `count` for which start + i * step lies in `bounds`.
Range steps_within(Range bounds, int64_t start, int64_t step, int64_t count) {
  const auto reaching = [&](int64_t position) {
    if (position <= start) return int64_t{0};
    if (step == 1) return std::min(position - start, count);
    return position - start > (count - 1) * step ? count : ceil_div(position - start, step);
  };
  const int64_t begin = reaching(bounds.begin);
  return {begin, std::max(begin, reaching(bounds.end))};
}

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

// The call's values are the pads before, then the pads after.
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

Shape pads_of(const Window& window, Shape after = {}) {
  after.resize(window.rank(), 0);
  after.insert(after.begin(), window.pads_before.begin(), window.pads_before.end());
  return after;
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
// the same taps inside the input. An item is one pixel of the result, and the value after the pads
// is the distance between those.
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

// An item is one pixel of the image, which gathers its terms in the order of their taps.
void col2im(const Window& window, const Blenders& blend, const Call& call, Range items) {
  const TensorRef& x = call.in[0];
  const std::array<Axis, 3> axes = axes_of(window, call.out[0], x, call);
  const std::array<int64_t, 3> strides = spatial_strides(x, window.rank());
  const Axis& last = axes[2];
  const int64_t channels = x.dim(-1);
  // Short enough to stay in the first cache while the taps pass over it.
  const int64_t piece = std::max(4 * last.stride, 4096 / channels);
  const auto add_row = [&](const float* from, Range columns, float* to) {
    for (int64_t tap = 0; tap < last.kernel; ++tap) {
      const Range sources = last.positions_within(columns, tap);
      if (sources.size() == 0) continue;
      blend.add(from + (sources.begin * strides[2]) + (tap * x.stride(-2)),
                {sources.size(), channels, strides[2], last.stride * channels},
                to + (last.at(sources.begin, tap) * channels));
    }
  };
  for_each_row(items, last.extent, [&](int64_t row, Range all_columns) {
    const auto [batch, depth, height] = locate_row(row, axes[0].extent, axes[1].extent);
    float* to = call.out[0].as<float>() + (row * last.extent * channels);
    for (int64_t begin = all_columns.begin; begin < all_columns.end; begin += piece) {
      const Range columns{begin, std::min(begin + piece, all_columns.end)};
      std::fill_n(to + (begin * channels), columns.size() * channels, 0.0F);
      for (int64_t i = 0; i < axes[0].kernel; ++i) {
        const Range d = axes[0].positions_within({depth, depth + 1}, i);
        for (int64_t j = 0; j < axes[1].kernel && d.size() > 0; ++j) {
          const Range h = axes[1].positions_within({height, height + 1}, j);
          if (h.size() == 0) continue;
          add_row(x.as<float>() + (batch * x.stride(0)) + (d.begin * strides[0]) +
                      (h.begin * strides[1]) +
                      (((i * axes[1].kernel) + j) * last.kernel * x.stride(-2)),
                  columns, to);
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
  Shape values = pads_of(op.window, op.pads_after);
  values.push_back(l.reshaped(y, {pixels, y.dim(-1)}).strides[0]);
  emit_items(l, {"Pool", {x}, {y}, values}, pixels,
             (op.window.taps() + 2) * ceil_div(x.dim(-1), is_arg ? 1 : 12),
             x.dtype == DType::F32 ? loop(0.0F) : loop(0.0));
}

template <>
void lower(const Col2Im& op, Lowering& l) {
  const Operand x = l.dense_rows(l.input(0));
  const Operand y = l.output(0);
  const Dim pixels = size_between(y.shape, 0, y.rank() - 1);
  const Dim terms = ceil_div(size_between(x.shape, 0, x.rank() - 1), max(pixels, 1));
  emit_items(l, {"Col2Im", {x}, {y}, pads_of(op.window)}, pixels,
             (terms + 1) * ceil_div(y.dim(-1), 6),
             [window = op.window, blend = blenders()](const Call& call, Range items, std::byte*) {
               col2im(window, blend, call, items);
             });
}

}  // namespace ingot::cpu
