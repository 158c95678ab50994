// ArgExtreme, TopK, CountTrue, FindTrue and Unique.
#include "graph/ops/search.h"

#include <bit>
#include <compare>

#include "cpu/combine.h"
#include "cpu/items.h"
#include "cpu/simd/reduce.h"

namespace ingot::cpu {
namespace {

// x [outer, extent, inner] with dense rows. An item is one result.
template <class T, bool kLargest>
void arg_extreme(const Call& call, Range items, std::byte* /*scratch*/) {
  constexpr int64_t kColumns = 256;
  const TensorRef& x = call.in[0];
  const int64_t extent = x.dim(1);
  const int64_t stride = x.stride(1);
  const auto beats = [](T value, T best) {
    return !(kLargest ? value <= best : value >= best) && !is_nan(best);
  };
  for_each_row(items, x.dim(2), [&](int64_t outer, Range columns) {
    const T* from = x.as<T>() + (outer * x.stride(0));
    int64_t* to = call.out[0].as<int64_t>() + (outer * x.dim(2));
    if (x.dim(2) == 1) {
      T best = *from;
      *to = 0;
      for (int64_t i = 1; i < extent; ++i) {
        if (beats(from[i * stride], best)) [[unlikely]] {
          best = from[i * stride];
          *to = i;
        }
      }
      return;
    }
    for (int64_t first = columns.begin; first < columns.end; first += kColumns) {
      const int64_t count = std::min(kColumns, columns.end - first);
      std::array<T, kColumns> best;
      std::array<int64_t, kColumns> where{};
      std::copy_n(from + first, count, best.begin());
      for (int64_t i = 1; i < extent; ++i) {
        const T* row = from + (i * stride) + first;
        for (int64_t c = 0; c < count; ++c) {
          const bool is_better = beats(row[c], best[c]);
          best[c] = is_better ? row[c] : best[c];
          where[c] = is_better ? i : where[c];
        }
      }
      std::copy_n(where.begin(), count, to + first);
    }
  });
}

// For dense F32 rows, two vectorised passes beat one that is not.
void arg_extreme_of_rows(const Reducers<float>& loops, const Call& call, Range rows) {
  constexpr int64_t kBlock = 128;
  const TensorRef& x = call.in[0];
  const int64_t extent = x.dim(1);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* from = x.as<float>() + (row * x.stride(0));
    float best = 0;
    loops.along(from, {.width = extent}, 1, &best);
    const auto is_best = [best](float value) { return value == best || std::isnan(value); };
    int64_t first = 0;
    for (float local = 0; first + kBlock < extent; first += kBlock) {
      loops.along(from + first, {.width = kBlock}, 1, &local);
      if (is_best(local)) break;
    }
    call.out[0].as<int64_t>()[row] = std::find_if(from + first, from + extent - 1, is_best) - from;
  }
}

// Keys order as the values do, so that one sort serves all dtypes.
template <class T>
uint64_t key_of(T value) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return ~uint64_t{0};
    const auto bits = std::bit_cast<int64_t>(static_cast<double>(value) + 0.0);  // -0 becomes 0
    return static_cast<uint64_t>(bits) ^ (static_cast<uint64_t>(bits >> 63) | kSign);
  } else {
    return static_cast<uint64_t>(value) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

struct Ranked {
  uint64_t key;
  int64_t index;

  bool operator<(const Ranked& other) const {
    return key < other.key || (key == other.key && index < other.index);
  }
};

// Appends the elements from `next` on that beat `bar`, or all if it is null, until `room` is full.
// Returns how many. The best have the smallest keys.
template <class T>
int64_t collect(const TensorRef& x, int64_t row, bool largest, const Ranked* bar, int64_t& next,
                std::span<Ranked> room) {
  const T* from = x.as<T>() + row;
  const int64_t extent = x.dim(-1);
  const int64_t stride = x.stride(-1);
  const uint64_t flip = largest ? ~uint64_t{0} : 0;
  const T worst = bar != nullptr ? from[bar->index * stride] : T{};
  size_t count = 0;
  int64_t i = next;
  for (; count < room.size(); ++i) {
    if (bar != nullptr && largest) {
      while (i < extent && from[i * stride] <= worst) ++i;
    } else if (bar != nullptr) {
      while (i < extent && from[i * stride] >= worst) ++i;
    }
    if (i == extent) break;
    room[count++] = {key_of(from[i * stride]) ^ flip, i};
  }
  next = i;
  return static_cast<int64_t>(count);
}

// Moves the best k to the front, with the worst of them last. The first `kept` came from here
// before.
void keep_best(std::span<Ranked> candidates, int64_t kept, int64_t k) {
  constexpr int64_t kFew = 32;
  if (k > kFew) {
    return std::nth_element(candidates.begin(), candidates.begin() + (k - 1), candidates.end());
  }
  for (int64_t i = kept; i < std::ssize(candidates); ++i) {
    const Ranked candidate = candidates[i];
    int64_t place = std::min(i, k);
    for (; place > 0 && candidate < candidates[place - 1]; --place) {
      candidates[place] = candidates[place - 1];
    }
    candidates[place] = candidate;
  }
}

// Whenever the candidates fill the scratch, the best k stay and the last of them is the bar for the
// rest. That takes linear time for any k and any order.
void top_k(const TopK& op, const Call& call, Range rows, std::byte* scratch) {
  const TensorRef& x = call.in[0];
  const int64_t k = call.out[0].dim(-1);
  const std::span room(reinterpret_cast<Ranked*>(scratch), call.values[0]);
  const auto fill = visit_dtype(x.dtype, []<class T>() { return &collect<T>; });
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t offset = offset_of(row, x, 0, x.rank() - 1);
    for (int64_t next = 0, held = 0; next < x.dim(-1); held = k) {
      const Ranked* bar = held == 0 ? nullptr : &room[k - 1];
      const int64_t added = fill(x, offset, op.largest, bar, next, room.subspan(held));
      keep_best(room.first(held + added), held, k);
    }
    std::sort(room.begin(), room.begin() + k);
    std::ranges::transform(room.first(k), call.out[0].as<int64_t>() + (row * k), &Ranked::index);
  }
}

void count_true(const Call& call, Range /*items*/, std::byte* /*scratch*/) {
  const auto* x = call.in[0].as<uint8_t>();
  const int64_t size = call.in[0].size();
  *call.out[0].as<int64_t>() = size - std::count(x, x + size, 0);
}

void find_true(const Call& call, Range /*items*/, std::byte* /*scratch*/) {
  const TensorRef& x = call.in[0];
  const int64_t count = call.out[0].dim(1);
  const int64_t last = x.rank() - 1;
  const int64_t length = x.dim(last);
  const int64_t rows = length == 0 ? 0 : x.size(0, last);
  auto* y = call.out[0].as<int64_t>();
  int64_t* columns = y + (last * count);
  int64_t found = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const uint8_t* from = x.as<uint8_t>() + (row * length);
    const int64_t first = found;
    // Writing every candidate avoids a branch that the data would make unpredictable.
    for (int64_t i = 0; i < length && found < count; ++i) {
      columns[found] = i;
      found += static_cast<int64_t>(from[i] != 0);
    }
    for (int64_t axis = last - 1, rest = row; axis >= 0 && found > first; rest /= x.dim(axis--)) {
      std::fill(y + (axis * count) + first, y + (axis * count) + found, rest % x.dim(axis));
    }
  }
  if (found < count) throw RunError("{} elements are true, not {}", found, count);
}

// The fifth output is working memory.
void unique(const Unique& op, const Call& call) {
  const TensorRef& x = call.in[0];
  const int64_t rows = x.dim(0);
  const int64_t width = x.dim(1);
  auto* order = call.out[4].as<Ranked>();
  auto* keys = reinterpret_cast<uint64_t*>(order + rows);
  visit_dtype(x.dtype,
              [&]<class T>() { std::transform(x.as<T>(), x.as<T>() + x.size(), keys, key_of<T>); });
  for (int64_t i = 0; i < rows; ++i) order[i] = {width > 0 ? keys[i * width] : 0, i};
  const auto compare = [&](const Ranked& a, const Ranked& b) {
    if (a.key != b.key || width <= 1) return a.key <=> b.key;
    const uint64_t* p = keys + (a.index * width);
    const uint64_t* q = keys + (b.index * width);
    return std::lexicographical_compare_three_way(p, p + width, q, q + width);
  };
  std::sort(order, order + rows, [&](const Ranked& a, const Ranked& b) {
    const auto relation = compare(a, b);
    return std::is_neq(relation) ? std::is_lt(relation) : a.index < b.index;
  });

  auto* numbers = call.out[0].as<int64_t>();
  auto* firsts = call.out[1].as<int64_t>();
  auto* counts = call.out[2].as<int64_t>();
  std::fill_n(firsts, rows, 0);
  std::fill_n(counts, rows, 0);
  int64_t distinct = 0;
  for (int64_t i = 0; i < rows; ++i) {
    if (i == 0 || std::is_neq(compare(order[i - 1], order[i]))) firsts[distinct++] = order[i].index;
    numbers[order[i].index] = op.sorted ? distinct - 1 : firsts[distinct - 1];
  }
  // Until here, an unsorted row's number is its first equal.
  for (int64_t i = 0, next = 0; i < rows && !op.sorted; ++i) {
    if (numbers[i] == i) firsts[next] = i;
    numbers[i] = numbers[i] == i ? next++ : numbers[numbers[i]];
  }
  for (int64_t i = 0; i < rows; ++i) ++counts[numbers[i]];
  *call.out[3].as<int64_t>() = distinct;
}

}  // namespace

template <>
void lower(const ArgExtreme& op, Lowering& l) {
  const Operand x = l.dense_rows(around_axis(l, l.input(0), op.axis));
  ItemLoop loop = visit_dtype(x.dtype, [&]<class T>() {
    return op.largest ? &arg_extreme<T, true> : &arg_extreme<T, false>;
  });
  if (x.dtype == DType::F32 && x.dim(2) == 1 && x.strides[1] == 1 &&
      !always_at_most(x.dim(1), 16)) {
    const auto loops = simd_reducers(op.largest ? Reduce::Kind::Max : Reduce::Kind::Min);
    loop = [loops](const Call& call, Range rows, std::byte*) {
      arg_extreme_of_rows(loops, call, rows);
    };
  }
  emit_items(l, {"ArgExtreme", {x}, {l.output(0)}}, x.dim(0) * x.dim(2), x.dim(1), std::move(loop));
}

template <>
void lower(const TopK& op, Lowering& l) {
  const Operand x = l.input(0);
  const Dim room = min((2 * op.k) + 4, x.dim(-1));
  emit_items(
      l, {"TopK", {x}, {l.output(0)}, {room}, room * sizeof(Ranked)},
      size_between(x.shape, 0, x.rank() - 1), (2 * x.dim(-1)) + (100 * op.k),
      [op](const Call& call, Range rows, std::byte* scratch) { top_k(op, call, rows, scratch); });
}

template <>
void lower(const CountTrue& /*op*/, Lowering& l) {
  emit_single(l, {"CountTrue", {l.dense_input(0)}, {l.output(0)}}, count_true);
}

template <>
void lower(const FindTrue& /*op*/, Lowering& l) {
  emit_single(l, {"FindTrue", {l.dense_input(0)}, {l.output(0)}}, find_true);
}

template <>
void lower(const Unique& op, Lowering& l) {
  const Operand x = l.dense_input(0);
  const Dim bytes = x.dim(0) * (sizeof(Ranked) + (x.dim(1) * sizeof(uint64_t)));
  const Operand work = l.temporary({DType::U8, {bytes}});
  emit_single(l, {"Unique", {x}, {l.output(0), l.output(1), l.output(2), l.output(3), work}},
              [op](const Call& call, Range, std::byte*) { unique(op, call); });
}

}  // namespace ingot::cpu
