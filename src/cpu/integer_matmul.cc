#include "core/checked.h"
#include "cpu/items.h"
#include "cpu/simd/integer_product.h"
#include "graph/ops/numeric.h"
#include "graph/ops/products.h"

namespace ingot::cpu {
namespace {

// An item is one block of the result.
constexpr int64_t kRows = 96;
constexpr int64_t kColumns = 4 * kPanelWidth;

void multiply_blocks(IntegerMultiplier multiply, const Call& call, Range items) {
  const TensorRef& a = call.in[0];
  const TensorRef& b = call.in[1];
  const TensorRef& c = call.out[0];
  const int64_t bands = ceil_div(c.dim(1), kRows);
  for_each_row(items, ceil_div(c.dim(2), kColumns), [&](int64_t band, Range blocks) {
    const int64_t batch = band / bands;
    const int64_t row = band % bands * kRows;
    const int64_t column = blocks.begin * kColumns;
    multiply({.a = a.as<uint8_t>() + (batch * a.stride(0)) + (row * a.stride(1)),
              .b = b.as<int8_t>() + (batch * b.stride(0)) + (column / kPanelWidth * b.stride(1)),
              .c = c.as<int32_t>() + (batch * c.stride(0)) + (row * c.stride(1)) + column,
              .rows = std::min(kRows, c.dim(1) - row),
              .columns = std::min(blocks.end * kColumns, c.dim(2)) - column,
              .groups = b.dim(2),
              .c_stride = c.dim(2)});
  });
}

}  // namespace

template <>
void lower(const IntegerMatMul& /*op*/, Lowering& l) {
  const Operand a = l.dense_input(0);
  const Operand c = l.output(0);
  emit_items(l,
             {.name = "IntegerMatMul",
              .in = {a, l.dense_input(1)},
              .out = {c},
              .flops = 2 * element_count(a.shape) * c.dim(2),
              .arithmetic = {"int8", 4}},
             c.dim(0) * ceil_div(c.dim(1), kRows) * ceil_div(c.dim(2), kColumns),
             (min(c.dim(1), kRows) + 4) * ceil_div(a.dim(2), 2),
             [multiply = integer_multiplier()](const Call& call, Range items, std::byte*) {
               multiply_blocks(multiply, call, items);
             });
}

}  // namespace ingot::cpu
