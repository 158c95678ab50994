#include "graph/ops/pad.h"

#include "cpu/items.h"

namespace ingot::cpu {
namespace {

// One axis: the positions of the result that copy the input, and the input's first of those.
struct PaddedAxis {
  PaddedAxis() = default;
  PaddedAxis(int64_t before, int64_t extent, int64_t size)
      : first(std::max<int64_t>(-before, 0)),
        copied{std::clamp<int64_t>(before, 0, size),
               std::clamp<int64_t>(before + extent, 0, size)} {}

  // Where a position of the result comes from, or -1 for the constant.
  int64_t source(Pad::Mode mode, int64_t position) const {
    const int64_t count = copied.size();
    const int64_t i = position - copied.begin;
    if (i >= 0 && i < count) return first + i;
    if (mode == Pad::Mode::Constant) return -1;
    if (mode == Pad::Mode::Edge || count == 1) return first + std::clamp<int64_t>(i, 0, count - 1);
    const int64_t period = mode == Pad::Mode::Wrap ? count : 2 * (count - 1);
    int64_t phase = i < 0 ? i + period : i;
    if (phase < 0 || phase >= period) phase = ((i % period) + period) % period;
    return first + (phase < count ? phase : period - phase);
  }

  int64_t first = 0;
  Range copied;
};

// Both tensors are [outer..., padded, block], dense in the last two. An item is one block.
template <class T>
void pad(Pad::Mode mode, const Call& call, Range items) {
  const TensorRef& x = call.in[0];
  const TensorRef& y = call.out[0];
  const T value = mode == Pad::Mode::Constant ? *call.in[1].as<T>() : T{};
  const int64_t last = x.rank() - 2;
  const int64_t block = x.dim(-1);
  std::array<PaddedAxis, kMaxRank> axes;
  for (int64_t a = 0; a <= last; ++a) axes[a] = PaddedAxis(call.values[a], x.dim(a), y.dim(a));
  const PaddedAxis along = axes[last];
  Odometer position(items.begin / y.dim(last), y.dims.first(last));
  for_each_row(items, y.dim(last), [&](int64_t row, Range columns) {
    T* to = y.as<T>() + (row * y.dim(last) * block);
    const auto fill = [&](Range part) {
      std::fill(to + (part.begin * block), to + (part.end * block), value);
    };
    const T* from = x.as<T>();
    bool is_inside = true;
    for (int64_t a = 0; a < last && is_inside; ++a) {
      const int64_t source = axes[a].source(mode, position[a]);
      is_inside = source >= 0;
      if (is_inside) from += source * x.stride(a);
    }
    position.advance();
    if (!is_inside) return fill(columns);
    const Range middle{std::clamp(along.copied.begin, columns.begin, columns.end),
                       std::clamp(along.copied.end, columns.begin, columns.end)};
    if (middle.size() > 0) {
      std::copy_n(from + (along.source(mode, middle.begin) * block), middle.size() * block,
                  to + (middle.begin * block));
    }
    for (const Range edge : {Range{columns.begin, middle.begin}, Range{middle.end, columns.end}}) {
      if (mode == Pad::Mode::Constant) {
        fill(edge);
        continue;
      }
      for (int64_t i = edge.begin; i < edge.end; ++i) {
        const T* source = from + (along.source(mode, i) * block);
        if (block == 1) {
          to[i] = *source;
        } else {
          std::copy_n(source, block, to + (i * block));
        }
      }
    }
  });
}

}  // namespace

template <>
void lower(const Pad& op, Lowering& l) {
  int64_t rank = std::ssize(op.before);
  while (rank > 0 && op.before[rank - 1] == 0 && op.after[rank - 1] == 0) --rank;
  if (rank == 0) return l.copy(l.input(0), l.output(0));
  const Operand y = in_blocks(l, l.output(0), rank);
  Launch launch{"Pad", {in_blocks(l, l.dense_input(0), rank)}, {y}, op.before};
  if (op.mode == Pad::Mode::Constant) launch.in.push_back(l.input(1));
  const auto kernel = visit_width(y.dtype, []<class T>() { return &pad<T>; });
  emit_items(l, std::move(launch), size_between(y.shape, 0, rank), ceil_div(y.dim(-1), 4),
             [kernel, mode = op.mode](const Call& call, Range items, std::byte*) {
               kernel(mode, call, items);
             });
}

}  // namespace ingot::cpu
