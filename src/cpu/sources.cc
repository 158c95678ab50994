// Dims and Iota.
#include "graph/ops/sources.h"

#include <numeric>

#include "cpu/items.h"

namespace ingot::cpu {

template <>
void lower(const Dims& op, Lowering& l) {
  emit_single(l, {.name = "Dims", .out = {l.output(0)}, .values = op.elements},
              [](const Call& call, Range, std::byte*) {
                const TensorRef& y = call.out[0];
                visit_dtype(y.dtype, [&]<class T>() {
                  std::ranges::transform(call.values.first(y.size()), y.as<T>(),
                                         convert<T, int64_t>);
                });
              });
}

template <>
void lower(const Iota& op, Lowering& l) {
  emit_items(l, {.name = "Iota", .out = {l.output(0)}}, op.length, 1,
             [](const Call& call, Range items, std::byte*) {
               auto* y = call.out[0].as<int64_t>();
               std::iota(y + items.begin, y + items.end, items.begin);
             });
}

}  // namespace ingot::cpu
