#include "cpu/indices.h"
#include "cpu/items.h"
#include "graph/ops/movement.h"

namespace ingot::cpu {
namespace {

constexpr int64_t kRowsAhead = 8;

// The start of a row, as the processor cannot foresee which one of a large table comes next.
template <class T>
void fetch_row(const T* table, int64_t index, int64_t extent, int64_t length) {
  constexpr int64_t kLine = 64 / sizeof(T);
  if (index < 0 || index >= extent) return;
  for (int64_t i = 0; i < std::min(length, 4 * kLine); i += kLine) {
    __builtin_prefetch(table + (index * length) + i);
  }
}

// The data is [outer..., extent, inner...], with at least one inner axis. An item is one index at
// one outer position.
template <class T>
void gather(const Call& call, int64_t axis, Range items) {
  const TensorRef& x = call.in[0];
  const Indices indices(call.in[1]);
  const int64_t extent = x.dim(axis);
  const int64_t stride = x.stride(axis);
  const int64_t rows = x.size(axis + 1, x.rank() - 1);
  const int64_t length = x.dim(-1);
  const int64_t step = x.stride(-1);
  for_each_row(items, call.in[1].size(), [&](int64_t outer, Range picks) {
    const T* from = x.as<T>() + offset_of(outer, x, 0, axis);
    T* to = call.out[0].as<T>() + (((outer * call.in[1].size()) + picks.begin) * rows * length);
    if (rows * length == 1) {
      for (int64_t i = picks.begin; i < picks.end; ++i) {
        *to++ = from[resolve_index(indices[i], extent) * stride];
      }
      return;
    }
    if (rows == 1 && step == 1 && stride == length) {
      // Neighbouring rows, as windows pick them, go in one copy.
      for (int64_t i = picks.begin; i < picks.end;) {
        fetch_row(from, indices[std::min(i + kRowsAhead, picks.end - 1)], extent, length);
        const int64_t first = resolve_index(indices[i++], extent);
        int64_t end = first + 1;
        for (; i < picks.end && end < extent && indices[i] == end; ++i) ++end;
        to = std::copy(from + (first * length), from + (end * length), to);
      }
      return;
    }
    for (int64_t i = picks.begin; i < picks.end; ++i) {
      const T* block = from + (resolve_index(indices[i], extent) * stride);
      for (int64_t r = 0; r < rows; ++r, to += length) {
        const T* row = block + offset_of(r, x, axis + 1, x.rank() - 1);
        if (step == 1) {
          std::copy_n(row, length, to);
        } else {
          for (int64_t j = 0; j < length; ++j) to[j] = row[j * step];
        }
      }
    }
  });
}

}  // namespace

void throw_out_of_range(int64_t index, int64_t extent) {
  throw RunError("index {} is out of range for an axis of size {}", index, extent);
}

template <>
void lower(const Gather& op, Lowering& l) {
  Operand x = l.input(0);
  const Operand indices = l.dense_input(1);
  const Dim inner = size_between(x.shape, op.axis + 1, x.rank());
  const Dim items = size_between(x.shape, 0, op.axis) * element_count(indices.shape);
  Shape merged(x.shape.begin(), x.shape.begin() + op.axis + 1);
  merged.push_back(inner);
  // Data that is read over and over is worth making dense once.
  const bool is_reread = element_count(indices.shape).typical() / 2 >= x.dim(op.axis).typical();
  x = is_reread && inner != 1 ? l.dense_rows(l.reshaped(x, merged))
                              : x.reshaped(merged).value_or(x);
  const auto kernel = visit_width(x.dtype, []<class T>() { return &gather<T>; });
  const Dim traffic = 2 * size_of(x.dtype) * items * inner;
  emit_items(
      l, {.name = "Gather", .in = {x, indices}, .out = {l.output(0)}, .traffic = traffic}, items,
      2 + floor_div(inner, 4),
      [kernel, op](const Call& call, Range range, std::byte*) { kernel(call, op.axis, range); });
}

}  // namespace ingot::cpu
