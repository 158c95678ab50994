#include <array>
#include <utility>

#include "core/checked.h"
#include "cpu/items.h"
#include "cpu/reducers.h"

namespace ingot::cpu {
namespace {

// Columns that one item reduces: whole cache lines, so that threads never write the same one.
constexpr int64_t kColumns = 16;

// The input as [outer, reduced, inner], dense along the last of these that is not 1. Strides alone
// give that for a run of axes, in whatever order they are stored; anything else is copied.
Operand as_three_axes(const Operand& x, const Ints& axes, Lowering& l) {
  Ints kept = identity_permutation(x.rank());
  std::erase_if(kept, [&](int64_t axis) { return std::ranges::binary_search(axes, axis); });
  const auto arrange = [&](int64_t outer_axes) {
    Ints order = kept;
    order.insert(order.begin() + outer_axes, axes.begin(), axes.end());
    const Operand moved = x.transposed(order);
    const int64_t end = outer_axes + std::ssize(axes);
    return std::pair(moved, Shape{size_between(moved.shape, 0, outer_axes),
                                  size_between(moved.shape, outer_axes, end),
                                  size_between(moved.shape, end, x.rank())});
  };
  for (int64_t outer_axes = std::ssize(kept); outer_axes >= 0; --outer_axes) {
    const auto [moved, shape] = arrange(outer_axes);
    const std::optional<Operand> view = moved.reshaped(shape);
    const int64_t last = shape[2] == 1 ? 1 : 2;
    if (view && (shape[last] == 1 || view->strides[last] == 1)) return *view;
  }
  const int64_t trailing = axes.empty() ? 0 : x.rank() - 1 - axes.back();
  const auto [moved, shape] = arrange(std::ssize(kept) - trailing);
  return l.reshaped(l.dense(moved), shape);
}

// x [outer, reduced, inner] to y [outer, blocks, inner]. The values are the length of a block and
// the divisor.
template <class T>
void reduce(const Reducers<T>& loops, bool along, const Call& call, Range items) {
  const TensorRef& x = call.in[0];
  const int64_t block = call.values[0];
  const int64_t divisor = call.values[1];
  const int64_t blocks = call.out[0].dim(1);
  const int64_t inner = x.dim(2);
  T* y = call.out[0].as<T>();
  if (along && blocks == 1) {
    loops.along(x.as<T>() + (items.begin * x.stride(0)), {items.size(), block, x.stride(0), 1},
                divisor, y + items.begin);
    return;
  }
  for_each_row(items, ceil_div(inner, kColumns), [&](int64_t row, Range groups) {
    const int64_t first = row % blocks * block;
    const int64_t count = std::min(block, x.dim(1) - first);
    const int64_t column = groups.begin * kColumns;
    const T* from = x.as<T>() + (row / blocks * x.stride(0)) + (first * x.stride(1)) + column;
    T* to = y + (row * inner) + column;
    if (along) return loops.along(from, {.width = count}, divisor, to);
    const int64_t width = std::min(inner, groups.end * kColumns) - column;
    loops.across(from, {{1, 1, count}, {0, 0, x.stride(1)}}, {.width = width}, divisor, to);
  });
}

void emit_reduce(Reduce::Kind kind, const Operand& x, const Operand& y, const Dim& block,
                 const Dim& divisor, Lowering& l) {
  const bool along = x.dim(2) == 1;
  const Dim items = y.dim(0) * y.dim(1) * ceil_div(y.dim(2), kColumns);
  const Dim cycles = 8 + (along ? floor_div(block, 8) : block * 4);
  ItemLoop loop = visit_dtype(x.dtype, [&]<class T>() -> ItemLoop {
    return [along, loops = reducers<T>(kind)](const Call& call, Range range, std::byte*) {
      reduce(loops, along, call, range);
    };
  });
  emit_items(l, {"Reduce", {x}, {y}, {block, divisor}}, items, cycles, std::move(loop));
}

// So few elements would leave most of a vector idle, so each is an argument of a program.
bool lower_short_rows(Reduce::Kind kind, const Operand& x, Lowering& l) {
  const int64_t width = x.dim(1).known().value_or(0);
  if (x.dtype != DType::F32 || x.dim(2) != 1 || width < 2 || width > 4 ||
      kind == Reduce::Kind::Mean) {
    return false;
  }
  constexpr std::array kByKind{Fn::Add, Fn::Add, Fn::Mul, Fn::Min, Fn::Max};
  Program program{.inputs = width};
  std::vector<Operand> columns;
  for (int64_t i = 0; i < width; ++i) {
    columns.push_back(l.reshaped(x.sliced(1, i, 1), {x.dim(0)}));
    if (i != 0)
      program.code.push_back({kByKind[std::to_underlying(kind)], x.dtype, {program.result(), i}});
  }
  lower_program(program, std::move(columns), l.reshaped(l.output(0), {x.dim(0)}), l);
  return true;
}

}  // namespace

template <>
void lower(const Reduce& op, Lowering& l) {
  Operand x = as_three_axes(l.input(0), op.axes, l);
  if (lower_short_rows(op.kind, x, l)) return;
  const Dim divisor = op.kind == Reduce::Kind::Mean ? x.dim(1) : 1;
  // A long axis goes in two rounds: threads can then share it, and sums lose less to rounding.
  // Rows go in an even number of blocks, so that threads tend to read those that they made.
  constexpr int64_t kLeastRows = 24;
  const bool has_rows = x.dim(2) != 1;
  const Dim blocks = min(max(2 * floor_div(x.dim(1), 2 * kLeastRows), 1), 16);
  const Dim block = has_rows ? min(max(ceil_div(x.dim(1), blocks), 1), 512) : Dim(16384);
  if (has_rows ? x.dim(1).bounds().hi >= 2 * kLeastRows : x.dim(1).known() > 2 * block.value()) {
    const Operand partial = l.temporary({x.dtype, {x.dim(0), ceil_div(x.dim(1), block), x.dim(2)}});
    emit_reduce(op.kind, x, partial, min(x.dim(1), block), 1, l);
    x = partial;
  }
  emit_reduce(op.kind, x, l.reshaped(l.output(0), {x.dim(0), 1, x.dim(2)}), x.dim(1), divisor, l);
}

}  // namespace ingot::cpu
