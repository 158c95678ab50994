#include "graph/ops/indexing.h"

#include "cpu/combine.h"
#include "cpu/indices.h"
#include "cpu/items.h"

namespace ingot::cpu {
namespace {

// Calls `visit(offset in data, number)` for a range of the elements of `indices`, or else
// `visit_run(offset in data, number, count)` for neighbours that share one index.
template <class Visit, class VisitRun>
void for_each_indexed(const TensorRef& data, const TensorRef& indices, int64_t axis, Range items,
                      const Visit& visit, const VisitRun& visit_run) {
  const int64_t last = data.rank() - 1;
  std::array<int64_t, kMaxRank> strides{};
  std::ranges::copy(data.strides, strides.begin());
  const int64_t stride = std::exchange(strides[axis], 0);
  const int64_t extent = data.dim(axis);
  const int64_t step = strides[last];
  const int64_t index_step = indices.stride(last);
  const Indices values(indices);
  for_each_row(items, indices.dim(last), [&](int64_t row, Range columns) {
    const int64_t base = offset_of(row, indices.dims.first(last), strides);
    const int64_t first_index = offset_of(row, indices, 0, last);
    const int64_t number = row * indices.dim(last);
    if (index_step == 0 && step == 1) {
      visit_run(base + (resolve_index(values[first_index], extent) * stride) + columns.begin,
                number + columns.begin, columns.size());
      return;
    }
    values.visit([=](const auto* typed) {
      const auto walk = [=](int64_t index_stride, int64_t along,
                            int64_t across) __attribute__((always_inline)) {
#pragma GCC unroll 4
        for (int64_t i = columns.begin; i < columns.end; ++i) {
          const int64_t index = resolve_index(typed[first_index + (i * index_stride)], extent);
          visit(base + (index * along) + (i * across), number + i);
        }
      };
      // With constants, for dense indices along the last axis.
      if (index_step == 1 && stride == 1 && step == 0) return walk(1, 1, 0);
      walk(index_step, stride, step);
    });
  });
}

template <class T>
void gather_elements(int64_t axis, const Call& call, Range items) {
  const T* x = call.in[0].as<T>();
  T* y = call.out[0].as<T>();
  for_each_indexed(
      call.in[0], call.in[1], axis, items, [=](int64_t from, int64_t to) { y[to] = x[from]; },
      [=](int64_t from, int64_t to, int64_t count) { std::copy_n(x + from, count, y + to); });
}

// An item is everything at one position of the axes before `axis`, so no two write the same place.
Range updates_of(int64_t axis, const TensorRef& updates, Range items) {
  const int64_t each = updates.size(axis, updates.rank());
  return {items.begin * each, items.end * each};
}

template <class T>
void scatter(const Scatter& op, const Call& call, Range items) {
  const T* x = call.in[1].as<T>();
  T* y = call.out[0].as<T>();
  for_each_indexed(
      call.out[0], call.in[0], op.axis, updates_of(op.axis, call.in[1], items),
      [=](int64_t to, int64_t from) { y[to] = x[from]; },
      [=](int64_t to, int64_t from, int64_t count) { std::copy_n(x + from, count, y + to); });
}

template <class T>
void scatter_combining(const Scatter& op, const Call& call, Range items) {
  const T* x = call.in[1].as<T>();
  T* y = call.out[0].as<T>();
  const auto update = visit_kind(op.kind, []<Reduce::Kind kKind>() {
    return +[](const T* from, int64_t count, T* to) {
      for (int64_t i = 0; i < count; ++i) to[i] = combine<kKind>(to[i], from[i]);
    };
  });
  for_each_indexed(
      call.out[0], call.in[0], op.axis, updates_of(op.axis, call.in[1], items),
      [=](int64_t to, int64_t from) { update(x + from, 1, y + to); },
      [=](int64_t to, int64_t from, int64_t count) { update(x + from, count, y + to); });
}

void flat_index(const Call& call, Range items, std::byte* /*scratch*/) {
  const Indices coordinates(call.in[0]);
  const int64_t axes = call.in[0].dim(-1);
  for (int64_t i = items.begin; i < items.end; ++i) {
    uint64_t position = 0;
    for (int64_t axis = 0; axis < axes; ++axis) {
      const int64_t extent = call.values[axis];
      position = (position * extent) + resolve_index(coordinates[(i * axes) + axis], extent);
    }
    call.out[0].as<uint64_t>()[i] = position;
  }
}

}  // namespace

template <>
void lower(const GatherElements& op, Lowering& l) {
  const Operand y = l.output(0);
  const auto kernel = visit_width(y.dtype, []<class T>() { return &gather_elements<T>; });
  emit_items(
      l, {"GatherElements", {l.input(0), l.input(1)}, {y}}, element_count(y.shape), 3,
      [kernel, op](const Call& call, Range items, std::byte*) { kernel(op.axis, call, items); });
}

template <>
void lower(const Scatter& op, Lowering& l) {
  const Operand y = l.output(0);
  const Operand updates = l.dense_input(2);
  l.copy(l.input(0), y);
  const auto kernel = op.combines
                          ? visit_dtype(y.dtype, []<class T>() { return &scatter_combining<T>; })
                          : visit_width(y.dtype, []<class T>() { return &scatter<T>; });
  const Dim each = size_between(updates.shape, op.axis, y.rank());
  emit_items(l, {"Scatter", {l.input(1).expanded(updates.shape), updates}, {y}},
             size_between(updates.shape, 0, op.axis) * min(each, 1), each * 2,
             [kernel, op](const Call& call, Range items, std::byte*) { kernel(op, call, items); });
}

template <>
void lower(const FlatIndex& op, Lowering& l) {
  const Operand y = l.output(0);
  emit_items(l, {"FlatIndex", {l.dense_input(0)}, {y}, op.extents}, element_count(y.shape),
             3 * op.extents.size(), flat_index);
}

template <>
void lower(const BitCast& op, Lowering& l) {
  Operand x = l.input(0);
  x.dtype = op.dtype;
  l.copy(x, l.output(0));
}

}  // namespace ingot::cpu
