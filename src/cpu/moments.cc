// Moments in one pass over the data: blocks of rows are measured, and then pooled in float64.
#include <cmath>

#include "cpu/items.h"
#include "cpu/simd/rows.h"
#include "graph/ops/rows.h"

namespace ingot::cpu {
namespace {

constexpr int64_t kBlockRows = 128;

Range rows_of_block(int64_t block, int64_t rows) {
  return {block * kBlockRows, std::min((block + 1) * kBlockRows, rows)};
}

// x [batch, rows, C] to [batch, blocks, 2, C]. An item is one block.
void measure(const RowFunctions& functions, const Call& call, Range items) {
  const TensorRef& x = call.in[0];
  const int64_t blocks = call.out[0].dim(1);
  const int64_t channels = x.dim(2);
  for (int64_t item = items.begin; item < items.end; ++item) {
    const Range rows = rows_of_block(item % blocks, x.dim(1));
    functions.measure_columns(
        {rows.size(), channels,
         x.as<float>() + (item / blocks * x.stride(0)) + (rows.begin * x.stride(1)), x.stride(1),
         call.out[0].as<float>() + (item * 2 * channels), channels});
  }
}

// An item is one group. The first value is the number of rows.
void pool(const Moments& op, const Call& call, Range items) {
  const int64_t rows = call.values[0];
  const int64_t blocks = call.in[0].dim(1);
  const int64_t channels = call.in[0].dim(3);
  const int64_t members = channels / op.groups;
  for (int64_t item = items.begin; item < items.end; ++item) {
    const auto average = [&](const auto& term) {
      const float* means = call.in[0].as<float>() + (item / op.groups * blocks * 2 * channels) +
                           (item % op.groups * members);
      double sum = 0;
      for (int64_t block = 0; block < blocks; ++block, means += 2 * channels) {
        const auto weight = static_cast<double>(rows_of_block(block, rows).size());
        for (int64_t c = 0; c < members; ++c) sum += weight * term(means[c], means[channels + c]);
      }
      return sum / static_cast<double>(rows * members);
    };
    const double mean = average([](double own, double /*variance*/) { return own; });
    const double variance =
        average([&](double own, double inside) { return inside + ((own - mean) * (own - mean)); });
    std::fill_n(call.out[0].as<float>() + (item * members), members, static_cast<float>(mean));
    std::fill_n(call.out[1].as<float>() + (item * members), members,
                static_cast<float>(1 / std::sqrt(variance + op.epsilon)));
  }
}

}  // namespace

template <>
void lower(const Moments& op, Lowering& l) {
  Operand x = l.dense_rows(l.input(0));
  x = l.reshaped(x, {x.dim(0), size_between(x.shape, 1, x.rank() - 1), x.dim(-1)});
  const Dim blocks = ceil_div(x.dim(1), kBlockRows);
  const Operand parts = l.temporary({DType::F32, {x.dim(0), blocks, 2, x.dim(2)}});
  emit_items(l, {"Moments", {x}, {parts}}, x.dim(0) * blocks, x.dim(2) * (kBlockRows / 4),
             [functions = row_functions()](const Call& call, Range items, std::byte* /*scratch*/) {
               measure(functions, call, items);
             });
  emit_items(
      l, {"Moments", {parts}, {l.output(0), l.output(1)}, {x.dim(1)}}, x.dim(0) * op.groups,
      8 * blocks * floor_div(x.dim(2), op.groups),
      [op](const Call& call, Range items, std::byte* /*scratch*/) { pool(op, call, items); });
}

}  // namespace ingot::cpu
