#include "graph/ops/cache.h"

#include <algorithm>
#include <cstring>

#include "cpu/items.h"

namespace ingot::cpu {
namespace {

// The result may lie where the input does. Then an item that keeps all its rows costs nothing.
void compact(const Call& call, Range heads, std::byte* /*scratch*/) {
  const TensorRef& x = call.in[0];
  const TensorRef& y = call.out[0];
  const int64_t element = size_of(x.dtype);
  const int64_t row = x.dim(3) * element;
  const int64_t fresh = call.values[0];
  const int64_t old = x.dim(2) - fresh;
  for (int64_t head = heads.begin; head < heads.end; ++head) {
    const std::byte* from = x.data + (offset_of(head, x, 0, 2) * element);
    std::byte* to = y.data + (offset_of(head, y, 0, 2) * element);
    const int64_t asked = call.in[1].as<int64_t>()[head / x.dim(1)];
    const int64_t kept = std::clamp<int64_t>(asked, 0, std::min(old, y.dim(2)));
    const int64_t end = std::min(kept + fresh, y.dim(2));
    if (from != to) std::copy_n(from, kept * row, to);
    std::memmove(to + (kept * row), from + (old * row), (end - kept) * row);
    std::memset(to + (end * row), 0, (y.dim(2) - end) * row);
  }
}

}  // namespace

template <>
void lower(const CompactCache& op, Lowering& l) {
  const Operand x = l.input(0);
  const Operand y = l.output(0);
  const bool is_in_place = x.buffer == y.buffer && x.offset == y.offset;
  emit_items(l, {"CompactCache", {is_in_place ? x : l.dense(x), l.dense_input(1)}, {y}, {op.fresh}},
             x.dim(0) * x.dim(1), floor_div((is_in_place ? op.fresh : op.length) * x.dim(3), 4),
             compact);
}

}  // namespace ingot::cpu
